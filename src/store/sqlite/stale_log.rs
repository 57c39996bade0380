//! Noticing a log that is left from the file that a backup was copied over.
//!
//! Nothing in a log says which database it is of, and SQLite would play it into any. So backups
//! are kept in rollback-journal mode, in which a file never has a log. The mode of an encrypted file
//! cannot be read, so that is known for a backup by its schema version.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::Connection;

use super::connect::{Key, connect, connect_without_log};
use super::migrate;
use super::raw::Header;
use crate::host::paths;
use crate::store::Durability;
use crate::{Error, Result};

/// The schema version with which SQLite starts a backup. Any other file with a queue in it is past that.
const OF_BACKUP: i64 = 1;

/// The log or journal, if there is one and it holds anything.
pub(super) fn beside(database: &Path, suffix: &str) -> Option<fs::Metadata> {
    fs::metadata(paths::with_suffix(database, suffix)).ok().filter(|file| file.len() > 0)
}

/// Call it before the connection's first statement, which would read the log.
pub(super) fn refuse_by_header(sqlite: &Connection, path: &Path) -> Result<()> {
    let has_log = || beside(path, "-wal").is_some();
    // Before and after, since another process may be changing the mode either way.
    if has_log() && Header::of(sqlite).is_some_and(|it| it.is_in_rollback_mode()) && has_log() {
        return Err(Error::StaleLog(path.to_owned()));
    }
    Ok(())
}

/// A backup of the first release is in WAL mode. While it is unchanged, a log of its own is newer
/// than it. A copy can keep an old time, so then the two are checked together, which is costly but
/// rare. Call it in a transaction.
pub(super) fn refuse_by_contents(sqlite: &Connection, path: &Path, key: Key<'_>) -> Result<()> {
    // The file's time is read before its header, since a checkpoint changes both.
    let written = length_and_time(path).map(|(_, time)| time);
    let Some(log) = beside(path, "-wal") else { return Ok(()) };
    let log_is_older = || log.modified().is_ok_and(|logged| Some(logged) < written);
    let does_not_fit = || !is_sound(sqlite) && is_to_blame(path, key);
    let is_stale = match key {
        Some(_) => schema_version(sqlite)? == OF_BACKUP && does_not_fit(),
        None => {
            Header::of(sqlite).is_some_and(|it| it.is_of_fresh_backup())
                && (log_is_older() || does_not_fit())
        }
    };
    if is_stale {
        return Err(Error::StaleLog(path.to_owned()));
    }
    Ok(())
}

fn schema_version(sqlite: &Connection) -> rusqlite::Result<i64> {
    sqlite.pragma_query_value(None, "schema_version", |row| row.get(0))
}

/// For an encrypted copy that is about to become the queue, so that its later opens are spared the check.
pub(super) fn end_as_backup(sqlite: &Connection) -> rusqlite::Result<()> {
    sqlite.pragma_update(None, "schema_version", schema_version(sqlite)? + 1)
}

/// Whether a file that reads as damaged has a log, and holds a sound queue without it.
pub(super) fn is_to_blame(path: &Path, key: Key<'_>) -> bool {
    beside(path, "-wal").is_some() && queue_without_log(path, key).is_some_and(|it| is_sound(&it))
}

fn queue_without_log(path: &Path, key: Key<'_>) -> Option<Connection> {
    let alone = connect_without_log(path, key).ok()?;
    matches!(migrate::stored_format(&alone), Ok(Some(_))).then_some(alone)
}

fn is_sound(sqlite: &Connection) -> bool {
    let finding = sqlite.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
    finding.is_ok_and(|finding| finding == "ok")
}

/// A backup that has been opened as a queue, and so is in WAL mode for now. If it is only read,
/// dropping this after its connections puts it back in rollback-journal mode.
pub(super) struct OpenBackup {
    path: PathBuf,
    as_opened: Option<(u64, SystemTime)>,
}

impl OpenBackup {
    pub(super) fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), as_opened: length_and_time(path) }
    }
}

impl Drop for OpenBackup {
    fn drop(&mut self) {
        let is_closed = !paths::with_suffix(&self.path, "-wal").exists();
        if is_closed && length_and_time(&self.path) == self.as_opened {
            // If it fails, the file is as sound in WAL mode.
            let _ = connect(&self.path, None).and_then(|sqlite| {
                Durability::PowerLoss.apply(&sqlite)?;
                sqlite.pragma_update(None, "journal_mode", "DELETE")
            });
        }
    }
}

fn length_and_time(path: &Path) -> Option<(u64, SystemTime)> {
    let file = fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok()?))
}
