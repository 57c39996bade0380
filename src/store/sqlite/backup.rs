//! A copy of the whole file, made while it is in use.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::connection::{Durability, connect};
use crate::{Error, Result};

/// The copy gets its name only when it is whole and on the disk.
pub(super) fn copy(source: &Connection, to: &Path) -> Result<()> {
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid("backup path", format!("{} already exists", to.display()))
        }
        _ => Error::io(format!("write the backup {}", to.display()), error),
    };
    if to.exists() {
        return Err(failed(ErrorKind::AlreadyExists.into()));
    }
    let to = std::path::absolute(to).map_err(failed)?;
    let folder = to.parent().unwrap_or(&to);
    fs::create_dir_all(folder).map_err(failed)?;
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?.into_temp_path();
    let mut copy = connect(&draft)?;
    Durability::PowerLoss.apply(&copy)?;
    // In one step, because a copy in several starts over whenever the source is written.
    if Backup::new(source, &mut copy)?.step(-1)? != StepResult::Done {
        return Err(Error::Busy);
    }
    copy.close().map_err(|(_, error)| error)?;
    draft.persist_noclobber(&to).map_err(|failure| failed(failure.error))?;
    #[cfg(unix)]
    fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
    Ok(())
}
