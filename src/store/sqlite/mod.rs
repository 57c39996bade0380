//! The store on SQLite. All SQL about jobs is in this folder and in `schema.sql`.

mod ahead;
mod backup;
mod catalog;
mod commits;
mod connection;
mod effects;
mod errors;
mod find;
mod finishes;
mod lanes;
mod members;
mod migrate;
mod open;
#[cfg(test)]
mod plans;
mod runs;
mod session;
mod values;
mod work_writes;
mod works;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use scheduled_thread_pool::ScheduledThreadPool;

pub(crate) use connection::Connection;
pub use connection::Durability;
pub(crate) use effects::Effect;

use super::Store;
use crate::{Error, Result};
use session::{Cache, Ending, Session};

/// A queue's file, and the connections that read it.
pub(crate) struct Database {
    /// Absolute, with links resolved, so that every process derives the same side files.
    path: PathBuf,
    readers: OnceLock<r2d2::Pool<Readers>>,
}

impl Database {
    /// Opens or creates the queue, and returns its one writing connection too.
    pub(crate) fn open(
        path: &Path,
        durability: Durability,
        patience: Duration,
        must_exist: bool,
    ) -> Result<(Self, Connection)> {
        let (path, writer) = open::open(path, durability, patience, must_exist)?;
        Ok((Self { path, readers: OnceLock::new() }, writer))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Reads one snapshot. It blocks.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&mut dyn Store) -> Result<T>) -> Result<T> {
        self.with_reader(|reader| look(&mut reader.begin_reading()?))
    }

    pub(crate) fn back_up(&self, to: &Path) -> Result<()> {
        self.with_reader(|reader| backup::copy(reader.sqlite(), to))
    }

    /// Writes, all or nothing, within the application's open transaction.
    pub(crate) fn write_within<T>(
        &self,
        theirs: &rusqlite::Connection,
        change: impl FnOnce(&mut dyn Store) -> Result<T>,
    ) -> Result<T> {
        let their_path = theirs.path().and_then(|path| std::fs::canonicalize(path).ok());
        if their_path.as_deref() != Some(&self.path) {
            let reason = format!("it is not on the queue's file, {}", self.path.display());
            return Err(Error::invalid("transaction", reason));
        }
        if theirs.is_autocommit() {
            return Err(Error::invalid("transaction", "the connection has none open"));
        }
        let mut cache = Cache::default();
        let mut session = Session::begin(theirs, &mut cache, Ending::Savepoint)?;
        let value = change(&mut session)?;
        session.commit()?;
        Ok(value)
    }

    fn with_reader<T>(&self, task: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        // Built on first use: a program that only enqueues starts no pool thread.
        let pool = self.readers.get_or_init(|| {
            let thread = ScheduledThreadPool::builder()
                .num_threads(1)
                .thread_name_pattern("workchain-pool")
                .build();
            r2d2::Pool::builder()
                .max_size(4)
                .min_idle(Some(0))
                .idle_timeout(None)
                .max_lifetime(None)
                .connection_timeout(Duration::from_secs(3600))
                .test_on_check_out(false)
                .thread_pool(Arc::new(thread))
                .build_unchecked(Readers)
        });
        let mut slot = pool.get().map_err(|error| Error::storage("get a connection", error))?;
        match &mut *slot {
            Some(reader) => task(reader),
            None => task(slot.insert(Connection::reader(&self.path)?)),
        }
    }
}

/// Hands out empty places, which the borrower fills. r2d2 would retry a failed connect until its
/// timeout, and then hide the cause.
struct Readers;

impl r2d2::ManageConnection for Readers {
    type Connection = Option<Connection>;
    type Error = Error;

    fn connect(&self) -> Result<Self::Connection> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Self::Connection) -> Result<()> {
        Ok(())
    }

    fn has_broken(&self, reader: &mut Self::Connection) -> bool {
        reader.as_ref().is_some_and(|reader| !reader.sqlite().is_autocommit())
    }
}
