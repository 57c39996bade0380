//! A server's URL, and connecting by it. Nothing here shows its password.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{CancelToken, Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::errors;
use super::tls::{Mode, Tls};
use crate::model::error_chain;
use crate::{Error, Result};

/// What carries a client's messages. It must be polled for them to move.
pub(super) type Carrier =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// A `postgres://` URL with libpq's TLS options, and a queue's `schema`. It is shown without its
/// password.
///
/// ```
/// let url: workchain::postgres::Url = "postgres://app:secret@db/shop?sslmode=require".parse()?;
/// assert_eq!(url.to_string(), "postgres://app@db/shop?sslmode=require");
/// # Ok::<(), workchain::Error>(())
/// ```
#[derive(Clone)]
pub struct Url {
    pub(super) config: Config,
    tls: Tls,
    schema: Option<String>,
    shown: String,
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::invalid("URL", reason)
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (_, rest) = text.split_once("://").ok_or_else(|| invalid("it lacks postgres://"))?;
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Part of such a password would be taken for the host, and be shown as that.
        if login.contains(['@', '/', '?']) {
            return Err(invalid(
                "in a user, password or option, write @ as %40, / as %2F and ? as %3F",
            ));
        }
        let lowered = rest.to_ascii_lowercase();
        let (place, query) = lowered.split_once('?').unwrap_or((&lowered, ""));
        let values = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
        if values.chain([place]).any(|part| part.contains("password=")) {
            return Err(invalid("the first option follows a `?`, and each other a `&`"));
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut tls, mut schema) = (Tls::default(), None);
        let (mut for_driver, mut shown) = (Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| invalid("an option lacks `=`"))?;
            let name = percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase();
            let decoded = percent_decode_str(value).decode_utf8_lossy();
            let pair = format!("{name}={value}");
            if name == "schema" {
                schema = Some(checked_schema(&decoded)?.to_owned());
            } else if !tls.set(&name, &decoded)? {
                for_driver.push(pair.clone());
            }
            shown.extend((!name.contains("password")).then_some(pair));
        }
        let join = |login: &str, options: &[String]| {
            let (at, mark) = (
                ["@", ""][usize::from(login.is_empty())],
                ["?", ""][usize::from(options.is_empty())],
            );
            format!("postgres://{login}{at}{place}{mark}{}", options.join("&"))
        };
        let config = join(login, &for_driver).parse::<Config>();
        let mut config = config.map_err(|error| invalid(error_chain(&error)[1..].join(": ")))?;
        if config.get_application_name().is_none() {
            config.application_name("workchain");
        }
        let shown = join(login.split(':').next().unwrap_or_default(), &shown);
        Ok(Self { config, tls, schema, shown })
    }
}

/// It is written into statements, in quotes of both kinds.
pub(super) fn checked_schema(name: &str) -> Result<&str> {
    if !(1..=63).contains(&name.len()) || name.contains(['"', '\'', '\\', '\0']) {
        return Err(Error::invalid(
            "schema",
            "its name is 1 to 63 bytes, with no quote or backslash",
        ));
    }
    Ok(name)
}

impl Url {
    pub(crate) fn of_queue(text: &str) -> Result<Self> {
        text.parse::<Self>()?.or_environment()
    }

    /// Takes what it leaves out from `PGPASSWORD`, `PGSSLMODE`, `PGSSLROOTCERT`, `PGSSLCERT` and
    /// `PGSSLKEY`, as opening a queue does.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an unknown `sslmode`.
    pub fn or_environment(mut self) -> Result<Self> {
        if let (None, Ok(password)) = (self.config.get_password(), std::env::var("PGPASSWORD")) {
            self.config.password(password);
        }
        self.tls = self.tls.or_environment()?;
        Ok(self)
    }

    /// Has the relative paths of its certificates count from this folder.
    #[must_use]
    pub fn within(mut self, folder: &Path) -> Self {
        self.tls.within(folder);
        self
    }

    /// The value of its option `schema`, which only a queue heeds.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    pub(super) fn in_schema(self, schema: String) -> Self {
        let mark = if self.shown.contains('?') { '&' } else { '?' };
        Self { shown: format!("{self}{mark}schema={schema}"), schema: Some(schema), ..self }
    }

    /// A client whose connection is a task of the current tokio runtime.
    ///
    /// # Errors
    /// [`Error::Unreachable`], [`Error::Denied`], and [`Error::Invalid`] for a certificate's file.
    pub async fn connect(&self) -> Result<Client> {
        let (client, carrier) = self.dial().await?;
        tokio::spawn(carrier);
        Ok(client)
    }

    /// Asks the server to cancel the statement that a client of this URL is running.
    ///
    /// # Errors
    /// Those of [`connect`](Self::connect).
    pub async fn cancel(&self, token: &CancelToken) -> Result<()> {
        let cancelled = token.cancel_query(self.tls.connector()?).await;
        cancelled.map_err(|error| errors::of_connecting(self, &error))
    }

    pub(super) async fn dial(&self) -> Result<(Client, Carrier)> {
        let (mut config, tls) = (self.config.clone(), self.tls.connector()?);
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(invalid("it names no host"));
        }
        let each = config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(5));
        // The driver's own timeout ends when the socket is open, before the server has said a word.
        let patience = each.saturating_mul(2 * config.get_hosts().len().max(1) as u32);
        config.connect_timeout(each);
        let (first, second) = match self.tls.mode() {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            _ => (SslMode::Require, None),
        };
        let attempts = async {
            let outcome = config.ssl_mode(first).connect(tls.clone()).await;
            // The server's rules have no line for this kind of connection, but may for the other.
            let no_line = Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
            match (outcome, second) {
                (Err(error), Some(mode)) if error.code() == no_line => {
                    let outcome = config.ssl_mode(mode).connect(tls).await;
                    outcome.map_err(|second| if second.code() == no_line { error } else { second })
                }
                (outcome, _) => outcome,
            }
        };
        match tokio::time::timeout(patience, attempts).await {
            Ok(outcome) => outcome.map_err(|error| errors::of_connecting(self, &error)),
            Err(_) => Err(errors::unreachable(self, format!("no answer in {patience:?}"))),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Url").field(&self.shown).finish()
    }
}
