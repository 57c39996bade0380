//! A copy of the whole file, made while it is in use.

use std::io::ErrorKind;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::connection::connect;
use crate::host::paths;
use crate::store::Durability;
use crate::{Error, Result};

/// `fill` writes a draft, which gets its name only when it is whole and on the disk.
pub(crate) fn write_backup(to: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid("backup path", format!("{} already exists", to.display()))
        }
        _ => Error::io(format!("write the backup {}", to.display()), error),
    };
    if to.exists() {
        return Err(failed(ErrorKind::AlreadyExists.into()));
    }
    // SQLite would play another database's log into the copy.
    let logs = ["-wal", "-journal"].map(|suffix| paths::with_suffix(to, suffix));
    if let Some(log) = logs.iter().find(|log| log.metadata().is_ok_and(|log| log.len() > 0)) {
        let reason =
            format!("{} is left from another database, and would damage the copy", log.display());
        return Err(Error::invalid("backup path", reason));
    }
    let to = std::path::absolute(to).map_err(failed)?;
    let folder = to.parent().unwrap_or(&to);
    paths::create_folder(folder).map_err(failed)?;
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?.into_temp_path();
    fill(&draft)?;
    draft.persist_noclobber(&to).map_err(|failure| failed(failure.error))?;
    paths::sync_folder(folder).map_err(failed)
}

pub(super) fn copy(source: &Connection, draft: &Path) -> Result<()> {
    let mut copy = connect(draft)?;
    Durability::PowerLoss.apply(&copy)?;
    // A draft that fails is thrown away, and its journal would be left behind.
    copy.pragma_update(None, "journal_mode", "OFF")?;
    // In one step, because a copy in several starts over whenever the source is written.
    if Backup::new(source, &mut copy)?.step(-1)? != StepResult::Done {
        return Err(Error::Busy);
    }
    Ok(copy.close().map_err(|(_, error)| error)?)
}
