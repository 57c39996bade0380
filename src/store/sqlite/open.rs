//! Opening a file: what is refused, and what is made.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::ErrorCode;

use super::connection::{Connection, Durability, connect};
use super::migrate;
use crate::{Error, Result};

const SMALLEST_PAGE: u64 = 512;

pub(super) fn open(
    path: &Path,
    durability: Durability,
    patience: Duration,
) -> Result<(PathBuf, Connection)> {
    check_sqlite(rusqlite::version_number(), rusqlite::version())?;
    let resolved = ensure_file(path)?;
    let started = Instant::now();
    loop {
        // SQLite does not call the busy handler for every lock that an open takes.
        match prepare(&resolved, durability) {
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
    if !path.try_exists().map_err(failed)? {
        create_private(path).map_err(failed)?;
    }
    let file = fs::metadata(path).map_err(failed)?;
    // SQLite would take a one-byte file for an empty database, and overwrite it.
    if !file.is_file() || (1..SMALLEST_PAGE).contains(&file.len()) {
        return Err(Error::NotADatabase(path.to_owned()));
    }
    if file.permissions().readonly() {
        return Err(Error::ReadOnly(path.to_owned()));
    }
    fs::canonicalize(path).map_err(failed)
}

/// Makes the file under another name first. Closing a descriptor of the database itself would
/// drop the locks of any connection that this process opened meanwhile.
fn create_private(path: &Path) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let path = fs::read_link(path).map_or_else(|_| path.to_owned(), |target| folder.join(target));
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    match tempfile::NamedTempFile::new_in(folder)?.into_temp_path().persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn prepare(path: &Path, durability: Durability) -> Result<Connection> {
    let named = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => Error::NotADatabase(path.to_owned()),
        Some(ErrorCode::ReadOnly) => Error::ReadOnly(path.to_owned()),
        _ => error.into(),
    };
    let mut sqlite = connect(path).map_err(named)?;
    // Nothing is written before this, so a file that is refused is left as it was.
    sqlite.execute_batch("PRAGMA schema_version").map_err(named)?;
    let format = migrate::stored_format(&sqlite)?;
    if sqlite.is_readonly("main")? {
        return Err(Error::ReadOnly(path.to_owned()));
    }
    durability.apply(&sqlite)?;
    let mode: String =
        sqlite.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)).map_err(named)?;
    if mode != "wal" {
        return Err(Error::invalid(
            "path",
            format!("{} cannot be put in WAL mode", path.display()),
        ));
    }
    migrate::bring_up_to_date(&mut sqlite, format)?;
    Connection::writer(sqlite)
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
