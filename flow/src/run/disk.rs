//! Making private files and folders, and removing them.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

pub(crate) fn random_name() -> String {
    format!(
        "{:016x}",
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
    )
}

pub(super) fn private_folders(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

pub(super) fn private_file() -> OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Removes a folder with its contents, and never follows a link.
pub(super) async fn remove(folder: PathBuf) -> Result<()> {
    let path = folder.clone();
    let removed = tokio::task::spawn_blocking(move || remove_now(&path)).await;
    removed.map_err(io::Error::other).flatten().map_err(Error::io("remove", &folder))
}

pub(super) fn remove_now(folder: &Path) -> io::Result<()> {
    match unless_missing(fs::remove_dir_all(folder)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            unlock(folder);
            unless_missing(fs::remove_dir_all(folder)).map(drop)
        }
        removed => removed.map(drop),
    }
}

/// Makes all folders under this one writable, since some tools leave read-only ones.
fn unlock(folder: &Path) {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        if fs::symlink_metadata(&folder).is_ok_and(|it| it.is_dir()) {
            #[cfg(unix)]
            let _ =
                fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
            folders.extend(entries(&folder).unwrap_or_default());
        }
    }
}

pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    unless_missing(paths).map(Option::unwrap_or_default).map_err(Error::io("read", folder))
}

pub(super) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
