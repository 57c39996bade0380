//! Giving the file's free pages back to the file system.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::connect::{Key, connect};
use super::sql::Sql;
use crate::Result;
use crate::store::Durability;

/// This much stays free, or a quarter of the file, so that steady load reuses pages and moves none.
const KEPT_BYTES: i64 = 1 << 20;
/// Bounds how long one transaction takes, and how much it adds to the log.
const PAGES_AT_ONCE: i64 = 512;
/// The value of `auto_vacuum` under which a file can shrink a little at a time.
const INCREMENTAL: i64 = 2;

fn pragma(sqlite: &Connection, name: &str) -> rusqlite::Result<i64> {
    sqlite.pragma_query_value(None, name, |row| row.get(0))
}

/// `PRAGMA page_size` itself gives text on an encrypted file.
pub(super) fn page_size(sqlite: &Connection) -> rusqlite::Result<i64> {
    sqlite.pragma_query_value(None, "page_size", |row| match row.get_ref(0)?.as_str() {
        Ok(text) => Ok(text.parse().unwrap_or_default()),
        Err(_) => row.get(0),
    })
}

/// A file that has anything in it keeps its own setting.
pub(super) fn set_up_if_new(sqlite: &Connection) -> rusqlite::Result<()> {
    match pragma(sqlite, "page_count")? {
        0 => sqlite.pragma_update(None, "auto_vacuum", INCREMENTAL),
        _ => Ok(()),
    }
}

/// Returns whether it gave any pages back. The file gets shorter at the next checkpoint.
pub(super) fn release(db: &Sql<'_>) -> Result<bool> {
    let read = |name| pragma(db.connection, name);
    let kept = (KEPT_BYTES / page_size(db.connection)?.max(1)).max(read("page_count")? / 4);
    let pages = (read("freelist_count")? - kept).min(PAGES_AT_ONCE);
    if pages <= 0 || read("auto_vacuum")? != INCREMENTAL {
        return Ok(false);
    }
    db.count_write();
    // It frees one page for each row that is read.
    db.connection.pragma(None, "incremental_vacuum", pages, |_| Ok(()))?;
    Ok(true)
}

/// Rewrites the whole file, and returns by how many bytes it has shrunk.
pub(super) fn compact(path: &Path, key: Key<'_>, busy_timeout: Duration) -> Result<u64> {
    let sqlite = connect(path, key)?;
    sqlite.busy_timeout(busy_timeout.min(Duration::from_millis(i32::MAX as u64)))?;
    Durability::PowerLoss.apply(&sqlite)?;
    let before = pragma(&sqlite, "page_count")?;
    sqlite.pragma_update(None, "auto_vacuum", INCREMENTAL)?;
    sqlite.execute_batch("VACUUM")?;
    let freed = (before - pragma(&sqlite, "page_count")?) * page_size(&sqlite)?;
    // This keeps writers out while it waits for readers. If it gives up, a later checkpoint does it.
    sqlite.busy_timeout(Duration::from_secs(1))?;
    sqlite.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    Ok(freed.max(0).unsigned_abs())
}
