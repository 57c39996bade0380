//! A server's URL. Nothing here shows its password.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::password_file;
use super::tls::Tls;
use crate::model::error_chain;
use crate::{Error, Result};

/// A `postgres://` URL, which can have libpq's TLS options and the `schema` of a queue. It is displayed without its
/// password.
///
/// ```
/// let url: workchain::postgres::Url = "postgres://app:secret@db/shop?sslmode=require".parse()?;
/// assert_eq!(url.to_string(), "postgres://app@db/shop?sslmode=require");
/// # Ok::<(), workchain::Error>(())
/// ```
#[derive(Clone)]
pub struct Url {
    /// It has no hosts, so that each can be tried on its own.
    pub(super) config: Config,
    pub(super) hosts: Vec<Endpoint>,
    /// The place of the host that answered last, which all clones share.
    pub(super) last_host: Arc<AtomicUsize>,
    pub(super) tls: Tls,
    pub(super) password_file: Option<PathBuf>,
    /// `None` leaves it to be found out.
    pub(super) pool_mode: Option<PoolMode>,
    schema: Option<String>,
    shown: String,
}

/// For how long a connection keeps one session of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PoolMode {
    Session,
    Transaction,
}

impl PoolMode {
    fn named(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "session" => Ok(Self::Session),
            "transaction" => Ok(Self::Transaction),
            _ => Err(Error::unknown_name("pool_mode", name, ["session", "transaction"])),
        }
    }
}

/// One of a URL's hosts.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub host: Host,
    /// Its `hostaddr`, which saves looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Endpoint {
    fn all_of(config: &Config) -> Result<Vec<Self>> {
        let (addresses, ports) = (config.get_hostaddrs(), config.get_ports());
        let hosts = match config.get_hosts() {
            [] => Vec::from_iter(addresses.iter().map(|it| Host::Tcp(it.to_string()))),
            hosts => hosts.to_vec(),
        };
        if ![0, hosts.len()].contains(&addresses.len()) {
            return Err(invalid("give a hostaddr for each host, or for none"));
        }
        if ![0, 1, hosts.len()].contains(&ports.len()) {
            return Err(invalid("give one port for each host, as in HOST:PORT"));
        }
        let each = hosts.into_iter().enumerate().map(|(place, host)| Self {
            host,
            address: addresses.get(place).copied(),
            port: ports.get(place).or(ports.first()).copied().unwrap_or(5432),
        });
        Ok(each.collect())
    }

    pub(super) fn is_socket(&self) -> bool {
        !matches!(self.host, Host::Tcp(_)) && self.address.is_none()
    }

    /// That of the machine, or the folder of the socket.
    pub(super) fn name(&self) -> String {
        match &self.host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        }
    }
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
        let (mut password_file, mut pool_mode) = (None, None);
        let (mut for_driver, mut of_hosts, mut shown) = (Vec::new(), Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| invalid("an option lacks `=`"))?;
            let name = percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase();
            // The name is written into a URL again, where any other character could have a meaning.
            if !name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_') {
                return Err(invalid("an option's name has only letters, digits and `_`"));
            }
            let decoded = percent_decode_str(value).decode_utf8_lossy();
            let pair = format!("{name}={value}");
            match &*name {
                "schema" => schema = Some(checked_schema(&decoded)?.to_owned()),
                "passfile" => password_file = Some(PathBuf::from(&*decoded)),
                "pool_mode" => pool_mode = Some(PoolMode::named(&decoded)?),
                "host" | "hostaddr" | "port" => of_hosts.push(pair.clone()),
                _ if tls.set(&name, &decoded)? => {}
                _ => for_driver.push(pair.clone()),
            }
            shown.extend((!name.contains("password")).then_some(pair));
        }
        let join = |login: &str, place: &str, options: &[String]| {
            let (at, mark) = (
                ["@", ""][usize::from(login.is_empty())],
                ["?", ""][usize::from(options.is_empty())],
            );
            format!("postgres://{login}{at}{place}{mark}{}", options.join("&"))
        };
        let parse = |text: String| {
            text.parse::<Config>().map_err(|error| invalid(error_chain(&error)[1..].join(": ")))
        };
        let hosts = Endpoint::all_of(&parse(join("", place, &of_hosts))?)?;
        let database = place.find('/').map_or("/", |slash| &place[slash..]);
        let mut config = parse(join(login, database, &for_driver))?;
        if config.get_application_name().is_none() {
            config.application_name("workchain");
        }
        let shown = join(login.split(':').next().unwrap_or_default(), place, &shown);
        let last_host = Arc::default();
        Ok(Self { config, hosts, last_host, tls, password_file, pool_mode, schema, shown })
    }
}

/// It is written into statements, in quotes of both kinds.
pub(super) fn checked_schema(name: &str) -> Result<&str> {
    if !(1..=63).contains(&name.len()) || name.contains(['"', '\'', '\\', '\0']) {
        let reason = "its name is 1 to 63 bytes, with no quote or backslash";
        return Err(Error::invalid("schema", reason));
    }
    Ok(name)
}

impl Url {
    pub(crate) fn of_queue(text: &str) -> Result<Self> {
        text.parse::<Self>()?.or_environment()
    }

    /// Fills in what the URL leaves out from the variables `PGPASSWORD`, `PGSSLMODE`, `PGSSLROOTCERT`, `PGSSLCERT` and
    /// `PGSSLKEY`, as opening a queue does.
    ///
    /// If the URL still has no password, each connection looks for one in the file that `PGPASSFILE` names, or else in
    /// `~/.pgpass`.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if the `sslmode` is unknown.
    pub fn or_environment(mut self) -> Result<Self> {
        let password = std::env::var("PGPASSWORD").ok().filter(|it| !it.is_empty());
        if let (None, Some(password)) = (self.config.get_password(), password) {
            self.config.password(password);
        }
        self.password_file = self.password_file.or_else(password_file::of_environment);
        self.tls = self.tls.or_environment()?;
        Ok(self)
    }

    /// Resolves the relative paths of the URL's certificates and password file against this folder.
    #[must_use]
    pub fn within(mut self, folder: &Path) -> Self {
        self.tls.within(folder);
        self.password_file = self.password_file.map(|path| folder.join(path));
        self
    }

    /// Returns the value of the URL's option `schema`, which only a queue uses.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    pub(super) fn in_schema(self, schema: String) -> Self {
        let mark = if self.shown.contains('?') { '&' } else { '?' };
        Self { shown: format!("{self}{mark}schema={schema}"), schema: Some(schema), ..self }
    }

    /// How long each address gets to accept a login.
    pub(super) fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(5))
    }

    pub(super) fn asks_for_standby(&self) -> bool {
        self.config.get_target_session_attrs() == TargetSessionAttrs::ReadOnly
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
