//! Opening a file: what is refused, and what is made.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{ErrorCode, OpenFlags};

use super::connect::{Key, connect, connect_with};
use super::connection::Connection;
use super::open_guard::{OpenGuard, take_side};
use super::raw::{self, Header};
use super::stale_log::{self, OpenBackup, beside};
use super::{migrate, space};
use crate::host::paths;
use crate::store::{Durability, EncryptionKey, StoreOptions};
use crate::{Error, Result};

const SMALLEST_PAGE: u64 = 512;
const LARGEST_PAGE: u64 = 65_536;
/// For a new file; any other keeps its own. A commit writes whole pages, so at half of SQLite's
/// usual size a small commit writes half as much.
const NEW_PAGE: u32 = 2048;

pub(super) fn open_or_read_only(
    path: &Path,
    options: &StoreOptions,
) -> Result<(PathBuf, Connection)> {
    options.encryption_key.iter().try_for_each(EncryptionKey::check)?;
    match open(path, options) {
        Err(Error::DiskFull) if options.allows_full_disk => {
            open_to_read(path, options.encryption_key.as_ref())
        }
        opened => opened,
    }
}

pub(super) fn open(path: &Path, options: &StoreOptions) -> Result<(PathBuf, Connection)> {
    check_sqlite(rusqlite::version_number(), rusqlite::version())?;
    if options.must_exist && matches!(path.try_exists(), Ok(false)) {
        return Err(Error::NoQueue(path.display().to_string()));
    }
    let resolved = ensure_file(path)?;
    let mut side = take_side(&resolved)?;
    let started = Instant::now();
    loop {
        // SQLite does not call the busy handler for every lock that an open takes.
        match prepare(&resolved, options) {
            Ok((mut writer, backup)) => {
                side.confirm();
                let guard = OpenGuard { _backup: backup, _side: side, is_read_only: false };
                writer.open_guard = Some(Arc::new(guard));
                return Ok((resolved, writer));
            }
            Err(Error::Busy) if started.elapsed() < options.busy_timeout => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..10)));
            }
            Err(error) => return Err(error),
        }
    }
}

/// For a disk with no room for the `-shm` file. SQLite then keeps the log's index in memory, for
/// every connection of this process, until another process has made that file. It still takes its
/// locks, so a writer that comes meanwhile is safe.
fn open_to_read(path: &Path, key: Key<'_>) -> Result<(PathBuf, Connection)> {
    let path = paths::canonicalize(path).map_err(|_| Error::DiskFull)?;
    let mut side = take_side(&path)?;
    let sqlite = connect_with(&path, key, "readonly_shm=1", OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    sqlite.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    match inspect(&sqlite, &path, key) {
        Ok(Some(migrate::FORMAT)) => {}
        // Making the tables, or bringing them up to date, would take room.
        Ok(_) | Err(Error::Storage { .. } | Error::ReadOnly(_)) => return Err(Error::DiskFull),
        Err(error) => return Err(error),
    }
    side.confirm();
    let mut connection = Connection::writer(sqlite, Durability::PowerLoss)?;
    connection.open_guard =
        Some(Arc::new(OpenGuard { _backup: None, _side: side, is_read_only: true }));
    Ok((path, connection))
}

/// Through 3.51.2 a checkpoint that races a write can lose commits. Two older series got the fix.
fn check_sqlite(number: i32, version: &str) -> Result<()> {
    match number {
        3_051_003.. | 3_050_007..3_051_000 | 3_044_006..3_045_000 => Ok(()),
        _ => Err(Error::OldSqlite(version.to_owned())),
    }
}

/// Refuses what cannot be the path of a queue's file.
pub(super) fn check_path(path: &Path) -> Result<()> {
    let name = path.to_string_lossy();
    if name == ":memory:" || (name.starts_with("file:") && name.contains("memory")) {
        return Err(Error::InMemory);
    }
    if name.is_empty() {
        return Err(Error::invalid("path", "it is empty"));
    }
    if path.is_dir() || name.ends_with(std::path::is_separator) {
        return Err(Error::IsFolder(path.to_owned()));
    }
    Ok(())
}

fn ensure_file(path: &Path) -> Result<PathBuf> {
    check_path(path)?;
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => {
            Error::ReadOnly(path.to_owned())
        }
        _ => Error::io(format!("open {}", path.display()), error),
    };
    let is_new = !path.try_exists().map_err(failed)?;
    if is_new {
        create_private(path).map_err(failed)?;
    }
    let resolved = paths::canonicalize(path).map_err(failed)?;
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
    #[cfg(unix)]
    remove_stale_log_index(&path, folder)?;
    match tempfile::NamedTempFile::new_in(folder)?.into_temp_path().persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// A process that still has a deleted database open keeps its `-shm` file in use, and SQLite would
/// share that with the new database. Windows deletes no database that is open.
#[cfg(unix)]
fn remove_stale_log_index(database: &Path, folder: &Path) -> std::io::Result<()> {
    let index = paths::with_suffix(database, "-shm");
    if !index.exists() {
        return Ok(());
    }
    // Without the lock, this could remove the index of a database that another opener has just made.
    let lock = fs::File::open(folder)?;
    lock.lock()?;
    if database.try_exists()? {
        return Ok(());
    }
    match fs::remove_file(index) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn naming(path: &Path) -> impl Fn(rusqlite::Error) -> Error + Copy {
    move |error| match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => Error::NotADatabase(path.to_owned()),
        Some(ErrorCode::ReadOnly) => Error::ReadOnly(path.to_owned()),
        Some(ErrorCode::Unknown) if error.to_string() == "unsupported file format" => {
            Error::NotADatabase(path.to_owned())
        }
        _ => error.into(),
    }
}

/// The format of the queue in the file, if it has one. It refuses damage, and writes nothing.
pub(super) fn inspect(
    sqlite: &rusqlite::Connection,
    path: &Path,
    key: Key<'_>,
) -> Result<Option<i64>> {
    if key.is_some() && Header::of(sqlite).is_some() {
        let reason = format!("{} is not encrypted, so it takes no key", path.display());
        return Err(Error::invalid("encryption key", reason));
    }
    stale_log::refuse_by_header(sqlite, path)?;
    let read_format = || {
        sqlite
            .execute_batch("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 0; PRAGMA schema_version")
            .map_err(naming(path))?;
        // A restore had the lock that this waited for, and has put another file at the path.
        if raw::has_moved(sqlite) {
            return Err(Error::Busy);
        }
        check_length(sqlite, path)?;
        stale_log::refuse_by_contents(sqlite, path, key)?;
        let format = migrate::stored_format(sqlite)?;
        sqlite.execute_batch("COMMIT")?;
        Ok(format)
    };
    read_format().map_err(|error| match error {
        Error::Corrupt(_) if stale_log::is_to_blame(path, key) => Error::StaleLog(path.to_owned()),
        // Each encrypted file has a salt of its own, so it cannot decrypt a page of another's log.
        Error::NotADatabase(path) if key.is_some() => match stale_log::is_to_blame(&path, key) {
            true => Error::StaleLog(path),
            false => Error::WrongKey(path),
        },
        error => error,
    })
}

fn prepare(path: &Path, options: &StoreOptions) -> Result<(Connection, Option<OpenBackup>)> {
    let StoreOptions { durability, must_exist, .. } = *options;
    let (named, key) = (naming(path), options.encryption_key.as_ref());
    let mut sqlite = connect(path, key).map_err(named)?;
    // A file that is refused is left as it was: nothing is written until it has been looked at,
    // and closing does not fold its log into it.
    let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    sqlite.set_db_config(keep_log, beside(path, "-wal").is_some())?;
    let format = inspect(&sqlite, path, key)?;
    let is_backup =
        format.is_some() && Header::of(&sqlite).is_some_and(|it| it.is_in_rollback_mode());
    if must_exist && format.is_none() {
        return Err(Error::NoQueue(path.display().to_string()));
    }
    if sqlite.is_readonly("main")? {
        return Err(Error::ReadOnly(path.to_owned()));
    }
    sqlite.set_db_config(keep_log, false)?;
    // Until the file is in WAL mode, a power cut could damage it under anything less.
    Durability::PowerLoss.apply(&sqlite)?;
    // An encrypted file does not tell its page size, so it has the one that all SQLCipher's tools assume.
    if key.is_none() {
        sqlite.pragma_update(None, "page_size", NEW_PAGE)?;
    }
    space::set_up_if_new(&sqlite).map_err(named)?;
    let mode: String =
        sqlite.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)).map_err(named)?;
    if mode != "wal" {
        let reason = format!("{} cannot be put in WAL mode", path.display());
        return Err(Error::invalid("path", reason));
    }
    durability.apply(&sqlite)?;
    // It holds no lock until it has read in WAL mode. Meanwhile a restore may have come, or the
    // last reader of a backup may have changed the mode back.
    sqlite.execute_batch("PRAGMA schema_version")?;
    if raw::has_moved(&sqlite) || Header::of(&sqlite).is_some_and(|it| it.is_in_rollback_mode()) {
        return Err(Error::Busy);
    }
    migrate::bring_up_to_date(&mut sqlite, format)?;
    Ok((Connection::writer(sqlite, durability)?, is_backup.then(|| OpenBackup::at(path))))
}

/// SQLite reads the missing end of a page as zeros, and with a log it misses whole pages too.
/// Call it in a transaction.
fn check_length(sqlite: &rusqlite::Connection, path: &Path) -> Result<()> {
    let pages: u32 = sqlite.pragma_query_value(None, "page_count", |row| row.get(0))?;
    let needed = u64::from(pages) * space::page_size(sqlite)?.unsigned_abs();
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
