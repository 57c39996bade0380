//! Copying the contents of a folder.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::disk::{private_file, private_folders};

/// Copies all files, folders and links in `from` into the empty folder `to`, and leaves out pipes and sockets.
pub(super) fn copy_contents(from: &Path, to: &Path) -> io::Result<()> {
    // A folder gets its permissions after its contents, since they may forbid writing.
    for entry in WalkDir::new(from).min_depth(1).contents_first(true) {
        let entry = entry?;
        copy_entry(&entry, from, to).map_err(|error| {
            let reason = format!("could not copy {}: {error}", entry.path().display());
            io::Error::new(error.kind(), reason)
        })?;
    }
    Ok(())
}

fn copy_entry(entry: &DirEntry, from: &Path, to: &Path) -> io::Result<()> {
    let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
    private_folders(copy.parent().unwrap_or(to))?;
    if entry.file_type().is_dir() {
        private_folders(&copy)?;
        copy_access(&entry.metadata()?, &copy)
    } else if entry.file_type().is_file() {
        // The owner is that of the open file, even if another account has replaced the path by a link.
        let mut original = File::open(entry.path())?;
        let metadata = original.metadata()?;
        let mut file = private_file().write(true).create_new(true).open(&copy)?;
        io::copy(&mut original, &mut file)?;
        file.set_modified(metadata.modified()?)?;
        copy_access(&metadata, &copy)
    } else if entry.file_type().is_symlink() {
        let target = fs::read_link(entry.path())?;
        // A link to another file of the folder must lead to the copy of that file.
        let target = match target.strip_prefix(from) {
            Ok(rest) => {
                let up = (1..entry.depth()).fold(PathBuf::from("."), |path, _| path.join(".."));
                up.join(rest)
            }
            Err(_) => target.clone(),
        };
        #[cfg(unix)]
        let link = std::os::unix::fs::symlink;
        #[cfg(windows)]
        let link = |target: PathBuf, copy: PathBuf| match entry.path().is_dir() {
            true => std::os::windows::fs::symlink_dir(target, copy),
            false => std::os::windows::fs::symlink_file(target, copy),
        };
        link(target, copy)
    } else {
        Ok(())
    }
}

fn copy_access(original: &Metadata, copy: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, lchown};
        // Only root can give a file away.
        let _ = lchown(copy, Some(original.uid()), Some(original.gid()));
    }
    fs::set_permissions(copy, original.permissions())
}
