//! What every command has: the queue's place, and somewhere to print.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use etcetera::BaseStrategy;
use workchain::{Queue, State};

use crate::output::Output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Refused = 2,
    /// As a shell reports a program that Ctrl-C has ended.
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
    pub out: Output,
}

impl App {
    pub fn new(db: Option<PathBuf>, is_json: bool) -> Self {
        Self { db, out: Output::new(is_json) }
    }

    pub fn db(&self) -> Result<PathBuf> {
        if let Some(db) = &self.db {
            if db.to_string_lossy().contains("://") {
                bail!("--db takes the path of a SQLite file, not a URL");
            }
            return Ok(std::path::absolute(db)?);
        }
        let folders = etcetera::base_strategy::choose_native_strategy()
            .context("there is no home folder; name a queue with --db")?;
        Ok(folders.data_dir().join("workchain").join("queue.db"))
    }

    pub async fn open_or_create(&self) -> Result<Queue> {
        Ok(Queue::open(self.db()?).await?)
    }

    /// A path that was mistyped must not become an empty queue.
    pub async fn open(&self) -> Result<Queue> {
        if self.db.is_none() {
            return self.open_or_create().await;
        }
        Ok(Queue::builder().must_exist().open(self.db()?).await?)
    }

    /// A command line to suggest, on the same queue.
    pub fn command(&self, words: impl std::fmt::Display) -> String {
        let Some(db) = self.db.as_ref().and_then(|db| std::path::absolute(db).ok()) else {
            return format!("workchain {words}");
        };
        let db = db.to_string_lossy();
        format!("workchain {words} --db {}", shlex::try_quote(&db).unwrap_or_default())
    }
}
