//! The file work of a restore: a private copy of the backup, which then takes the queue's place.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::connect::{Key, connect, connect_read_only, connect_without_log};
use super::{backup, open, open_guard, raw, stale_log};
use crate::host::{network_file_system, paths, share_like};
use crate::store::{EncryptionKey, StoreOptions};
use crate::{Error, Result};

/// A command that only looks at the queue has closed it by then.
const PATIENCE: Duration = Duration::from_secs(1);

/// A copy of a backup, in a folder that goes when this does.
pub(crate) struct Draft {
    path: PathBuf,
    key: Option<EncryptionKey>,
    _folder: tempfile::TempDir,
}

impl Draft {
    /// `folder` is where it is made. For a [`Target`], that must be [its own](Target::folder).
    pub(crate) fn of(backup: &Path, folder: &Path, key: Key<'_>) -> Result<Self> {
        key.map_or(Ok(()), EncryptionKey::check)?;
        let source = read_backup(backup, key)?;
        let failed = |error| Error::io(format!("copy the backup into {}", folder.display()), error);
        paths::create_folder(folder).map_err(failed)?;
        let (folder, path) = backup::new_draft(folder).map_err(failed)?;
        backup::copy(&source, &path, key)?;
        if key.is_some() {
            stale_log::end_as_backup(&connect(&path, key)?)?;
        }
        Ok(Self { path, key: key.cloned(), _folder: folder })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

/// Opens it so that nothing in it changes.
fn read_backup(given: &Path, key: Key<'_>) -> Result<Connection> {
    let path = paths::canonicalize(given).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NoQueue(given.display().to_string()),
        _ => Error::io(format!("open {}", given.display()), error),
    })?;
    if path.is_dir() {
        return Err(Error::IsFolder(given.to_owned()));
    }
    // A copy that was opened as a queue may have commits in its log, or be open still.
    let has_log = ["-wal", "-journal"].iter().any(|it| paths::with_suffix(&path, it).exists());
    let sqlite = match has_log {
        true => connect_read_only(&path, key)?,
        false => connect_without_log(&path, key)?,
    };
    match open::inspect(&sqlite, &path, key)? {
        Some(_) => Ok(sqlite),
        None => Err(Error::NoQueue(given.display().to_string())),
    }
}

/// The file that a backup is to take the place of. It need not exist.
pub(crate) struct Target(PathBuf);

impl Target {
    pub(crate) fn at(given: &Path, backup: &Path, options: &StoreOptions) -> Result<Self> {
        open::check_path(given)?;
        if let Some(kind) = network_file_system(given).filter(|_| !options.allows_network) {
            return Err(Error::NetworkFileSystem { path: given.to_owned(), kind });
        }
        let path = paths::canonicalize(given).or_else(|_| paths::final_target(given));
        let path = path.map_err(|error| Error::io(format!("open {}", given.display()), error))?;
        if is_same_file(&path, backup) {
            let reason = format!("{} is the queue's own file", backup.display());
            return Err(Error::invalid("backup", reason));
        }
        if fs::metadata(&path).is_ok_and(|file| !file.is_file()) {
            return Err(Error::NotADatabase(given.to_owned()));
        }
        Ok(Self(path))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    /// Returns the folder that has what was there before, if anything was.
    ///
    /// After a crash at any step, the path has the old queue, or the backup, or the backup beside
    /// the old log, which an open refuses.
    pub(crate) fn replace_with(&self, draft: &Draft) -> Result<Option<PathBuf>> {
        let failed = |error| Error::io(format!("replace {}", self.0.display()), error);
        let old = fs::metadata(&self.0).ok();
        if let Some(old) = &old {
            share_like(old, draft.path()).map_err(failed)?;
        }
        backup::finish_draft(draft.path(), draft.key.as_ref())?;
        let _side = old.is_some().then(|| open_guard::take_side(&self.0)).transpose()?;
        // The draft too, so that nobody opens it before the old log has gone.
        let locks = (old.is_some().then(|| self.lock()).transpose()?, lock(draft.path())?);
        // Windows moves no file that is open, and so it refuses by itself if another has come.
        let _locks = cfg!(unix).then_some(locks);
        self.swap(draft.path(), old.is_some()).map_err(failed)
    }

    fn lock(&self) -> Result<Connection> {
        let started = Instant::now();
        loop {
            match lock(&self.0) {
                Err(Error::Busy) if started.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(Error::Busy) => return Err(Error::InUse(self.0.clone())),
                outcome => return outcome,
            }
        }
    }

    fn swap(&self, draft: &Path, exists: bool) -> io::Result<Option<PathBuf>> {
        let is_there = |suffix: &&str| paths::with_suffix(&self.0, suffix).exists();
        let has_any = ["", "-wal", "-shm", "-journal"].iter().any(is_there);
        let kept = has_any.then(|| self.new_folder_for_the_old()).transpose()?;
        let set_aside = |suffix: &str, by: fn(&Path, &Path) -> io::Result<()>| {
            let file = paths::with_suffix(&self.0, suffix);
            match (&kept, file.file_name()) {
                (Some(kept), Some(name)) if is_there(&suffix) => by(&file, &kept.join(name)),
                _ => Ok(()),
            }
        };
        let rename = |from: &Path, to: &Path| fs::rename(from, to);
        let sync = || {
            let mut folders = kept.as_deref().into_iter().chain([self.folder()]);
            folders.try_for_each(paths::sync_folder)
        };
        if exists {
            // A link, so that there is no moment at which an opener would make an empty queue.
            set_aside("", |from, to| fs::hard_link(from, to).or_else(|_| fs::rename(from, to)))?;
        }
        // Unlike a log, a journal would be played into the backup unnoticed.
        set_aside("-journal", rename)?;
        sync()?;
        fs::rename(draft, &self.0)?;
        sync()?;
        set_aside("-wal", rename)?;
        set_aside("-shm", rename)?;
        sync()?;
        Ok(kept)
    }

    /// Such as `jobs.db-replaced-1`. The files keep their names in it, so they open as they did.
    fn new_folder_for_the_old(&self) -> io::Result<PathBuf> {
        let mut number = 1_u64;
        loop {
            let folder = paths::with_suffix(&self.0, &format!("-replaced-{number}"));
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                made => return made.map(|()| folder),
            }
        }
    }
}

fn lock(path: &Path) -> Result<Connection> {
    // It reads nothing, and so needs no key.
    let sqlite = connect(path, None)?;
    if sqlite.is_readonly("main")? {
        return Err(Error::ReadOnly(path.to_owned()));
    }
    raw::lock_exclusively(&sqlite)?;
    // Another restore has come between the open and the lock.
    if raw::has_moved(&sqlite) { Err(Error::Busy) } else { Ok(sqlite) }
}

/// It opens neither, since closing the queue's file would drop SQLite's locks.
#[cfg(unix)]
fn is_same_file(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

#[cfg(not(unix))]
fn is_same_file(one: &Path, other: &Path) -> bool {
    same_file::is_same_file(one, other).unwrap_or(false)
}
