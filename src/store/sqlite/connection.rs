//! One connection: its settings, its transactions, and the size of the log that it writes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::OpenFlags;
use rusqlite::config::DbConfig;

use super::effects;
use super::session::{Cache, Ending, Session};
use crate::Result;
use crate::store::Store;

/// What an acknowledged write survives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// A power cut: each commit is synced to the disk before anyone hears of it.
    #[default]
    PowerLoss,
    /// A crash of the process. After a power cut the file is sound, but the latest enqueues may
    /// be gone and the latest finished work may run again.
    ProcessCrash,
}

impl Durability {
    pub(super) fn apply(self, sqlite: &rusqlite::Connection) -> rusqlite::Result<()> {
        // Only macOS heeds the two `fullfsync` settings; its plain fsync stops at the drive's cache.
        sqlite.execute_batch(match self {
            Self::PowerLoss => "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
            Self::ProcessCrash => "PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON",
        })
    }
}

/// Past this, readers have kept the log from starting over, and the writer waits for them.
const LONGEST_LOG: u64 = 32 << 20;

pub(crate) struct Connection {
    sqlite: rusqlite::Connection,
    cache: Cache,
    log: PathBuf,
    leave_log_until: Option<Instant>,
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    #[allow(unused_mut, reason = "older rusqlite versions borrow it shared")]
    let mut sqlite = rusqlite::Connection::open_with_flags(path, flags)?;
    sqlite.busy_handler(Some(wait_briefly))?;
    // Otherwise a statement is planned again whenever a new value is bound to it.
    sqlite.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    sqlite.set_prepared_statement_cache_capacity(128);
    Ok(sqlite)
}

/// Waits about a tenth of a second in all, so the writer can keep its timers between tries.
/// The first steps are short because the lock is usually held for one sync.
fn wait_briefly(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(if tries < 30 {
        40
    } else {
        fastrand::u64(500..1500)
    }));
    tries < 130
}

impl Connection {
    pub(super) fn writer(mut sqlite: rusqlite::Connection, path: &Path) -> Result<Self> {
        sqlite.execute_batch(
            "PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY",
        )?;
        effects::guard_transaction(&mut sqlite)?;
        Ok(Self::new(sqlite, path))
    }

    pub(super) fn reader(path: &Path) -> Result<Self> {
        let sqlite = connect(path)?;
        sqlite.busy_timeout(Duration::from_secs(30))?;
        // Whichever connection closes last copies the log into the database.
        Durability::PowerLoss.apply(&sqlite)?;
        sqlite.execute_batch("PRAGMA query_only = ON")?;
        Ok(Self::new(sqlite, path))
    }

    fn new(sqlite: rusqlite::Connection, path: &Path) -> Self {
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        Self { sqlite, cache: Cache::default(), log: log.into(), leave_log_until: None }
    }

    pub(super) fn sqlite(&self) -> &rusqlite::Connection {
        &self.sqlite
    }

    /// Takes the write lock, or fails as busy after about a tenth of a second.
    pub(crate) fn begin(&mut self) -> Result<impl Store + '_> {
        Session::begin(&self.sqlite, &mut self.cache, Ending::Commit)
    }

    pub(super) fn begin_reading(&mut self) -> Result<impl Store + '_> {
        Session::begin(&self.sqlite, &mut self.cache, Ending::Snapshot)
    }

    /// Call between transactions. Readers that always overlap would let the log grow without end.
    pub(crate) fn trim_log(&mut self) {
        if self.leave_log_until.is_some_and(|until| Instant::now() < until)
            || std::fs::metadata(&self.log).is_ok_and(|log| log.len() <= LONGEST_LOG)
        {
            return;
        }
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        let blocked = self.sqlite.query_row(sql, [], |row| row.get(0)).unwrap_or(true);
        // A reader that stays must not cost every commit a wait.
        self.leave_log_until = blocked.then(|| Instant::now() + Duration::from_millis(500));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Database;

    /// SQLite ignores a pragma that it does not know, so each is read back.
    #[test]
    fn every_setting_takes_effect() {
        let folder = tempfile::tempdir().unwrap();
        let pragmas = |durability, names: &[&str]| -> Vec<i64> {
            let path = folder.path().join("jobs.db");
            let (_, writer) = Database::open(&path, durability, Duration::ZERO).unwrap();
            let mode: String =
                writer.sqlite.query_row("PRAGMA journal_mode", [], |r| r.get(0)).unwrap();
            assert_eq!(mode, "wal");
            let read = |name| writer.sqlite.query_row(&format!("PRAGMA {name}"), [], |r| r.get(0));
            names.iter().map(|name| read(name).unwrap()).collect()
        };
        let names = ["synchronous", "fullfsync", "journal_size_limit", "cache_size", "temp_store"];
        assert_eq!(pragmas(Durability::default(), &names), [2, 1, 16 << 20, -8192, 2]);
        assert_eq!(
            pragmas(Durability::ProcessCrash, &["synchronous", "checkpoint_fullfsync"]),
            [1, 1]
        );
    }
}
