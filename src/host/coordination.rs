//! The folder beside the database that holds the workers' locks, and the file that writers touch
//! to notify their peers. For a queue on a server it is
//! in the user's data folder, and its locks only tell of a death sooner than a lease.
//!
//! They are not on the database itself because closing any descriptor of it would drop SQLite's
//! own locks.

use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(Debug, Clone)]
pub(crate) struct CoordinationDir {
    /// For a server, only the start of the names of this machine's folders.
    database: PathBuf,
    is_of_server: bool,
    pub(super) folder: PathBuf,
    pub(super) notify_file: PathBuf,
    /// The file that was watched has gone, even if another process has made a new one.
    pub(super) has_lost_watch: Arc<AtomicBool>,
}

impl CoordinationDir {
    /// `database` must have its links resolved, so that every process arrives at the same folder.
    pub(crate) fn of(database: &Path) -> Self {
        let folder = super::paths::with_suffix(database, "-workchain");
        let (database, notify_file) = (database.to_owned(), folder.join("bell"));
        Self { database, is_of_server: false, folder, notify_file, has_lost_watch: Arc::default() }
    }

    /// The machine is in the name, since a home folder can be shared where its locks are not.
    #[cfg(feature = "postgres")]
    pub(crate) fn of_server(queue: &str, scratch: Option<&Path>) -> Self {
        let root =
            scratch.map(Path::to_owned).or_else(super::paths::data_folder).unwrap_or_default();
        let machine =
            super::machine_id().replace(|it: char| !it.is_alphanumeric() && it != '-', "_");
        Self { is_of_server: true, ..Self::of(&root.join("servers").join(machine + "-" + queue)) }
    }

    pub(crate) fn database(&self) -> &Path {
        &self.database
    }

    pub(crate) fn is_of_server(&self) -> bool {
        self.is_of_server
    }

    /// Such as `jobs.db-flow` for `flow`.
    pub(crate) fn named(&self, name: &str) -> PathBuf {
        super::paths::with_suffix(&self.database, &format!("-{name}"))
    }

    /// Opens one of its files for writing, making it and the folder if need be. They are private,
    /// unless the database's owner has opened it to others; then they are open to the same.
    pub(super) fn create(&self, path: &Path) -> io::Result<std::fs::File> {
        if self.is_of_server {
            let mut folders = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
            folders.recursive(true).create(&self.folder)?;
            return std::fs::File::create(path);
        }
        let database = std::fs::metadata(&self.database)?;
        let inner = path.parent().filter(|inner| *inner != self.folder);
        for folder in [self.folder.as_path()].into_iter().chain(inner) {
            match DirBuilder::new().create(folder) {
                Ok(()) => share_like(&database, folder)?,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        match OpenOptions::new().write(true).create_new(true).open(path) {
            Ok(file) => share_like(&database, path).map(|()| file),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                OpenOptions::new().write(true).open(path)
            }
            Err(error) => Err(error),
        }
    }
}

/// Gives a file or folder the owner and the access of the database.
#[cfg(unix)]
pub(crate) fn share_like(database: &std::fs::Metadata, path: &Path) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let access = database.mode() & 0o666;
    let search = if path.is_dir() { (access & 0o444) >> 2 } else { 0 };
    // Only root can give a file away, and only files made by root need it.
    let _ = std::os::unix::fs::chown(path, Some(database.uid()), Some(database.gid()));
    std::fs::set_permissions(path, PermissionsExt::from_mode(access | search))
}

/// New files take the access rules of their folder, as the database did.
#[cfg(not(unix))]
pub(crate) fn share_like(_: &std::fs::Metadata, _: &Path) -> io::Result<()> {
    Ok(())
}
