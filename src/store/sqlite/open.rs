//! Opening a file: what is refused, and what is made.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::ErrorCode;
use rusqlite::config::DbConfig;

use super::connection::{Connection, connect};
use super::migrate;
use crate::host::paths;
use crate::store::Durability;
use crate::{Error, Result};

const SMALLEST_PAGE: u64 = 512;
const LARGEST_PAGE: u64 = 65_536;
/// For a new file; any other keeps its own. A commit writes whole pages, so at half of SQLite's
/// usual size a small commit writes half as much.
const NEW_PAGE: u32 = 2048;

pub(super) fn open(
    path: &Path,
    durability: Durability,
    patience: Duration,
    must_exist: bool,
) -> Result<(PathBuf, Connection)> {
    check_sqlite(rusqlite::version_number(), rusqlite::version())?;
    if must_exist && matches!(path.try_exists(), Ok(false)) {
        return Err(Error::NoQueue(path.display().to_string()));
    }
    let resolved = ensure_file(path)?;
    let started = Instant::now();
    loop {
        // SQLite does not call the busy handler for every lock that an open takes.
        match prepare(&resolved, durability, must_exist) {
            Ok(writer) => return Ok((resolved, writer)),
            Err(Error::Busy) if started.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..10)));
            }
            Err(error) => return Err(error),
        }
    }
}

/// Through 3.51.2 a checkpoint that races a write can lose commits. Two older lines got the fix.
fn check_sqlite(number: i32, version: &str) -> Result<()> {
    match number {
        3_051_003.. | 3_050_007..3_051_000 | 3_044_006..3_045_000 => Ok(()),
        _ => Err(Error::OldSqlite(version.to_owned())),
    }
}

fn ensure_file(path: &Path) -> Result<PathBuf> {
    let name = path.to_string_lossy();
    if name == ":memory:" || (name.starts_with("file:") && name.contains("memory")) {
        return Err(Error::InMemory);
    }
    if name.is_empty() {
        return Err(Error::invalid("path", "it is empty"));
    }
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => {
            Error::ReadOnly(path.to_owned())
        }
        _ => Error::io(format!("open {}", path.display()), error),
    };
    if path.is_dir() || name.ends_with(std::path::is_separator) {
        return Err(Error::IsFolder(path.to_owned()));
    }
    let is_new = !path.try_exists().map_err(failed)?;
    if is_new {
        create_private(path).map_err(failed)?;
    }
    let resolved = fs::canonicalize(path).map_err(failed)?;
    // These two first, since another process may be making the file at this moment.
    let (journal, log) = (beside(&resolved, "-journal"), beside(&resolved, "-wal"));
    let file = fs::metadata(&resolved).map_err(failed)?;
    // SQLite would take a one-byte file for an empty database, and overwrite it. But with a
    // journal it is a first write that was torn, which SQLite undoes.
    if !file.is_file() || ((1..SMALLEST_PAGE).contains(&file.len()) && journal.is_none()) {
        return Err(Error::NotADatabase(path.to_owned()));
    }
    if !is_new && log.is_some_and(|log| was_emptied(&file, &log)) {
        let path = resolved.display();
        return Err(Error::Corrupt(format!(
            "{path} is empty, but {path}-wal has commits to it; delete both to start afresh"
        )));
    }
    if file.permissions().readonly() {
        return Err(Error::ReadOnly(path.to_owned()));
    }
    Ok(resolved)
}

/// The log or journal, if there is one and it holds anything.
fn beside(database: &Path, suffix: &str) -> Option<fs::Metadata> {
    fs::metadata(paths::with_suffix(database, suffix)).ok().filter(|file| file.len() > 0)
}

/// SQLite deletes the log of an empty file. That is right only for a log older than the file,
/// which is left from a database that someone deleted.
fn was_emptied(file: &fs::Metadata, log: &fs::Metadata) -> bool {
    file.len() == 0
        && matches!((file.created(), log.modified()), (Ok(made), Ok(logged)) if made < logged)
}

/// Makes the file under another name first. Closing a descriptor of the database itself would
/// drop the locks of any connection that this process opened meanwhile.
fn create_private(path: &Path) -> std::io::Result<()> {
    let path = paths::final_target(path)?;
    let folder = path.parent().unwrap_or(&path);
    paths::create_folder(folder)?;
    match tempfile::NamedTempFile::new_in(folder)?.into_temp_path().persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn prepare(path: &Path, durability: Durability, must_exist: bool) -> Result<Connection> {
    let named = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => Error::NotADatabase(path.to_owned()),
        Some(ErrorCode::ReadOnly) => Error::ReadOnly(path.to_owned()),
        Some(ErrorCode::Unknown) if error.to_string() == "unsupported file format" => {
            Error::NotADatabase(path.to_owned())
        }
        _ => error.into(),
    };
    let mut sqlite = connect(path).map_err(named)?;
    // A file that is refused is left as it was: nothing is written until it has been looked at,
    // and closing does not fold its log into it.
    let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    sqlite.set_db_config(keep_log, beside(path, "-wal").is_some())?;
    sqlite
        .execute_batch("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 0; PRAGMA schema_version")
        .map_err(named)?;
    check_length(&sqlite, path)?;
    let format = migrate::stored_format(&sqlite)?;
    sqlite.execute_batch("COMMIT")?;
    if must_exist && format.is_none() {
        return Err(Error::NoQueue(path.display().to_string()));
    }
    if sqlite.is_readonly("main")? {
        return Err(Error::ReadOnly(path.to_owned()));
    }
    sqlite.set_db_config(keep_log, false)?;
    durability.apply(&sqlite)?;
    sqlite.pragma_update(None, "page_size", NEW_PAGE)?;
    let mode: String =
        sqlite.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)).map_err(named)?;
    if mode != "wal" {
        return Err(Error::invalid(
            "path",
            format!("{} cannot be put in WAL mode", path.display()),
        ));
    }
    migrate::bring_up_to_date(&mut sqlite, format)?;
    Connection::writer(sqlite, durability)
}

/// SQLite reads the missing end of a page as zeros, and with a log it misses whole pages too.
/// Call it in a transaction.
fn check_length(sqlite: &rusqlite::Connection, path: &Path) -> Result<()> {
    let pragma = |name| sqlite.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let needed = u64::from(pragma("page_count")?) * u64::from(pragma("page_size")?);
    // The log first, since pages move from it to the file. One page, at 1 GiB, is never written.
    let logged = beside(path, "-wal").map_or(0, |log| log.len() + LARGEST_PAGE);
    let file =
        fs::metadata(path).map_err(|error| Error::io(format!("open {}", path.display()), error))?;
    if file.len() + logged < needed {
        let (path, length) = (path.display(), file.len());
        return Err(Error::Corrupt(format!(
            "{path} has been cut short, to {length} of {needed} bytes"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sqlite_without_the_wal_fix_is_refused() {
        for number in [3_040_001, 3_044_005, 3_045_000, 3_050_006, 3_051_000, 3_051_002] {
            assert!(matches!(check_sqlite(number, "3.x"), Err(Error::OldSqlite(_))), "{number}");
        }
        for number in [3_044_006, 3_050_007, 3_051_003, 3_053_000, 3_055_000] {
            assert!(check_sqlite(number, "3.x").is_ok(), "{number}");
        }
    }
}
