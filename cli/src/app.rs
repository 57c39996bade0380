//! What every command shares: where the queue is, and where to print.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use workchain::{EncryptionKey, Queue, QueueBuilder, State};
use workchain_flow::native_quoted;
use workchain_flow::operations::Operations;

use crate::output::Output;

/// The environment variable that has the key of an encrypted queue.
pub const KEY_VARIABLE: &str = "WORKCHAIN_KEY";

/// The environment variables from which `serve` takes its token and its read-only token.
pub const TOKEN_VARIABLES: [&str; 2] = ["WORKCHAIN_TOKEN", "WORKCHAIN_READ_ONLY_TOKEN"];

/// The program's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Refused = 2,
    /// The code by which a shell reports a program that Ctrl-C has ended.
    Interrupted = 130,
    Terminated = 143,
}

impl From<State> for Exit {
    fn from(state: State) -> Self {
        if matches!(state, State::Failed | State::Cancelled) { Self::Failed } else { Self::Done }
    }
}

#[derive(Debug)]
pub struct App {
    db: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub out: Output,
}

impl App {
    pub fn new(db: Option<PathBuf>, key_file: Option<PathBuf>, is_json: bool) -> Self {
        let db = db.map(|db| db.to_str().map_or_else(|| db.clone(), workchain_flow::in_home));
        Self { db, key_file, out: Output::new(is_json) }
    }

    /// The queue's path or URL. It may contain a password, so it must not be printed.
    pub fn db(&self) -> Result<PathBuf> {
        if let Some(db) = &self.db {
            return Ok(db.clone());
        }
        default_queue().context("there is no home folder; name a queue with --db")
    }

    /// The key of an encrypted queue. It is never an argument, which every user of the machine could read.
    pub fn key(&self) -> Result<Option<String>> {
        let Some(file) = &self.key_file else {
            let key = std::env::var_os(KEY_VARIABLE).map(|key| key.into_string().ok());
            return key
                .map(|key| key.with_context(|| format!("{KEY_VARIABLE} is not Unicode")))
                .transpose();
        };
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("could not read the key in {}", file.display()))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).to_owned()))
    }

    /// The options for opening the queue, which have its key.
    pub fn builder(&self) -> Result<QueueBuilder> {
        let key = self.key()?.map(EncryptionKey::passphrase);
        Ok(key.into_iter().fold(Queue::builder(), QueueBuilder::encryption_key))
    }

    /// The queue's absolute path, or its URL without the password.
    pub fn address(&self) -> Result<String> {
        match self.url() {
            #[cfg(feature = "postgres")]
            Some(url) => Ok(url.parse::<workchain::postgres::Url>()?.to_string()),
            #[cfg(not(feature = "postgres"))]
            Some(_) => anyhow::bail!("this build lacks the feature `postgres`"),
            None => Ok(std::path::absolute(self.db()?)?.to_string_lossy().into_owned()),
        }
    }

    pub fn url(&self) -> Option<&str> {
        self.db.as_ref()?.to_str().filter(|text| text.contains("://"))
    }

    /// The texts to mask in the logs of tasks: the queue's password or key, and the dashboard's tokens. A
    /// short, plain password such as `postgres` is masked only where it stands in a URL or a
    /// variable, since masking it everywhere would spoil unrelated output.
    pub fn passwords(&self) -> Vec<String> {
        let variable = std::env::var("WORKCHAIN_DB").ok();
        let urls = self.url().into_iter().chain(variable.as_deref());
        let mut found = Vec::new();
        for (_, rest) in urls.filter_map(|url| url.split_once("://")) {
            let login = rest.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
            found.extend(login.map(|(_, word)| (word.to_owned(), format!(":{word}@"))));
            let options = rest.split(['?', '&']).filter_map(|it| it.split_once('='));
            let options = options.filter(|(name, _)| name.eq_ignore_ascii_case("password"));
            found.extend(options.map(|(name, word)| (word.to_owned(), format!("{name}={word}"))));
        }
        let apart = std::env::var("PGPASSWORD").ok();
        found.extend(apart.map(|word| (word.clone(), format!("PGPASSWORD={word}"))));
        found.extend(
            self.key().ok().flatten().map(|key| (key.clone(), format!("{KEY_VARIABLE}={key}"))),
        );
        let is_distinct = |word: &str| {
            let is_only = |sort: fn(&u8) -> bool| word.as_bytes().iter().all(sort);
            let is_plain = is_only(u8::is_ascii_lowercase) || is_only(u8::is_ascii_digit);
            word.len() >= if is_plain { 12 } else { 6 }
        };
        let passwords = found
            .into_iter()
            .map(|(word, in_place)| if is_distinct(&word) { word } else { in_place });
        // A log can be read with the read-only token, so it must not reveal the full token.
        passwords
            .chain(TOKEN_VARIABLES.into_iter().filter_map(|name| std::env::var(name).ok()))
            .collect()
    }

    pub async fn open_or_create(&self) -> Result<Queue> {
        Ok(self.builder()?.open(self.db()?).await?)
    }

    /// Opens a queue that must exist, unless it is the default one. A mistyped path must not create
    /// an empty queue.
    pub async fn open(&self) -> Result<Queue> {
        if self.db.is_none() {
            return self.open_or_create().await;
        }
        Ok(self.builder()?.must_exist().open(self.db()?).await?)
    }

    /// Opens the queue unless there is none yet.
    pub async fn open_if_there(&self) -> Result<Option<Queue>> {
        match self.builder()?.must_exist().open(self.db()?).await {
            Err(workchain::Error::NoQueue(_)) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    /// Opens the queue for a command that only reads, which also works on a full disk.
    pub async fn open_to_read(&self) -> Result<Queue> {
        let builder = self.builder()?.allow_full_disk();
        let builder = if self.db.is_some() { builder.must_exist() } else { builder };
        Ok(builder.open(self.db()?).await?)
    }

    pub fn operations(&self, queue: &Queue) -> Operations {
        Operations::new(queue).worker_command(self.command("worker")).local_times()
    }

    /// A command line to suggest to the user, with the `--db` that selects this queue.
    pub fn command(&self, words: impl std::fmt::Display) -> String {
        let key_file = self
            .key_file
            .as_ref()
            .map(|file| format!(" --key-file {}", native_quoted(&file.to_string_lossy())));
        let words = format!("{words}{}", key_file.unwrap_or_default());
        // A printed URL has no password, so `--db` is left out if the variable has the whole URL.
        let is_given =
            self.url().is_some_and(|url| std::env::var("WORKCHAIN_DB").as_deref() == Ok(url));
        let Some(db) = self.address().ok().filter(|_| self.db.is_some() && !is_given) else {
            return format!("workchain {words}");
        };
        format!("workchain {words} --db {}", native_quoted(&db))
    }
}

/// Returns the path of the queue that is used if none is named. It needs a home folder.
pub fn default_queue() -> Option<PathBuf> {
    workchain::data_folder().map(|folder| folder.join("queue.db"))
}
