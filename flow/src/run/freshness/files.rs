//! Finding the files that a task reads or writes, and telling whether they have changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use glob::Pattern;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::digest;
use crate::run::disk::unless_missing;
use crate::run::matching_now;
use crate::stamp::Stamp;
use crate::text::{Mistake, Piece, has_wildcard, pattern_of};

/// The most files under a task's `reads`, and under its `writes`. Its record must stay within 16 MiB.
const MAX_FILES: usize = 100_000;

/// One entry of `reads` or `writes`, with its values put in.
#[derive(Debug, Clone)]
pub(super) struct Declared {
    pub text: String,
    pattern: Option<Pattern>,
}

impl Declared {
    pub(super) fn of(pieces: &[Piece]) -> Result<Self, Mistake> {
        let pattern = has_wildcard(pieces).then(|| pattern_of(pieces)).transpose()?;
        Ok(Self { text: pieces.iter().map(Piece::as_str).collect(), pattern })
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }
}

/// The files that some entries stand for. A folder stands for all the files in it.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub files: BTreeMap<PathBuf, Stamp>,
    /// The entries that stand for nothing.
    pub missing: Vec<Declared>,
}

impl Found {
    /// `ignored` are the queue's own files, which change with every run.
    pub(super) fn of(
        entries: &[Declared],
        dir: &Path,
        ignored: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let mut found = Self::default();
        for entry in entries {
            let paths = match &entry.pattern {
                Some(pattern) => matching_now(dir, pattern, MAX_FILES + 1)?,
                None => vec![PathBuf::from(&entry.text)],
            };
            let mut exists = false;
            for path in paths.iter().map(|path| PathBuf::from_iter(dir.join(path).components())) {
                let added = if entry.is_pattern() && ignored(&path) {
                    Ok(false)
                } else {
                    found.add(&path, ignored)
                };
                exists |= added.with_context(|| format!("could not read {}", path.display()))?;
            }
            found.missing.extend((!exists).then(|| entry.clone()));
        }
        Ok(found)
    }

    /// Returns whether there is anything at the path.
    fn add(&mut self, path: &Path, ignored: &dyn Fn(&Path) -> bool) -> Result<bool> {
        let Some(first) = unless_missing(fs::metadata(path))? else { return Ok(false) };
        let (mut unread, mut folders) = (vec![(path.to_owned(), first)], HashSet::new());
        while let Some((path, metadata)) = unread.pop() {
            if metadata.is_file() {
                self.files.insert(path, Stamp::of(&metadata));
            // A link can lead back to a folder that it is in.
            } else if metadata.is_dir() && folders.insert(path.canonicalize()?) {
                for entry in fs::read_dir(&path)? {
                    let path = entry?.path();
                    if !ignored(&path) {
                        unread.extend(unless_missing(fs::metadata(&path))?.map(|it| (path, it)));
                    }
                }
            }
            if self.files.len() > MAX_FILES {
                bail!("a task can read or write at most {MAX_FILES} files");
            }
        }
        Ok(true)
    }
}

/// What is kept of one file: a digest of its name with its stamp, and one of its name with its contents. The first is
/// empty if the stamp could stay the same through a change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint(String, String);

/// The fingerprints of an earlier run.
pub(super) struct Known<'a>(HashMap<&'a str, &'a str>);

impl<'a> Known<'a> {
    pub(super) fn of(earlier: impl IntoIterator<Item = &'a Fingerprint>) -> Self {
        Self(
            earlier
                .into_iter()
                .map(|Fingerprint(stamp, contents)| (&**stamp, &**contents))
                .collect(),
        )
    }

    /// The fingerprint of a file whose stamp has not changed.
    pub(super) fn get(&self, name: &str, stamp: &Stamp) -> Option<Fingerprint> {
        let stamp = digest::of(&(name, stamp));
        self.0.get(&*stamp).map(|&contents| Fingerprint(stamp.clone(), contents.to_owned()))
    }
}

impl Fingerprint {
    /// Reads the whole file. With `syncs`, it is also made to survive a power cut, which could otherwise leave its
    /// stamp and lose its contents.
    pub(super) fn read(name: &str, path: &Path, stamp: &Stamp, syncs: bool) -> io::Result<Self> {
        let mut file = File::open(path)?;
        if syncs {
            // Windows syncs only a file that is open for writing, and some file systems sync none.
            #[cfg(windows)]
            let _ = File::options().write(true).open(path).and_then(|file| file.sync_data());
            #[cfg(not(windows))]
            let _ = file.sync_data();
        }
        let is_settled = stamp.settles();
        #[cfg(unix)]
        let is_executable = std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o100 != 0;
        #[cfg(not(unix))]
        let is_executable = false;
        let mut hasher = Sha256::new_with_prefix(name).chain_update([0, is_executable.into()]);
        let mut buffer =
            vec![0; usize::try_from(stamp.size).unwrap_or(usize::MAX).clamp(512, 1 << 18)];
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        let stamp = if is_settled { digest::of(&(name, stamp)) } else { String::new() };
        Ok(Self(stamp, digest::finish(hasher)))
    }

    pub(super) fn contents(&self) -> &str {
        &self.1
    }
}
