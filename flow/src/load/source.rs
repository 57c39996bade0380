//! The text that a workflow was read from, kept so that it can be read again anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::MOST_BYTES;
use crate::{Error, Result};

/// A workflow file and the files that it includes, as they were when it was read. Each deployed
/// version keeps one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    path: PathBuf,
    /// By the path that each was asked for: the one that it has without links, and its text.
    files: BTreeMap<PathBuf, (PathBuf, Arc<str>)>,
    /// The deployed workflows that they name.
    pub(super) deployed: BTreeSet<String>,
}

impl Source {
    pub(super) fn empty(path: &Path) -> Self {
        Self { path: path.to_owned(), files: BTreeMap::new(), deployed: BTreeSet::new() }
    }

    /// The workflow's own file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The text of the workflow's own file.
    pub fn text(&self) -> &str {
        self.files.get(&self.path).map_or("", |(_, text)| text)
    }

    /// The same whichever folder the file was named from.
    pub(super) fn settled(mut self) -> Self {
        if let Some((real, text)) = self.files.remove(&self.path) {
            self.files.insert(real.clone(), (real.clone(), text));
            self.path = real;
        }
        self
    }

    pub(super) fn read(&mut self, path: &Path, reads_disk: bool) -> Result<(PathBuf, Arc<str>)> {
        if let Some(known) = self.files.get(path) {
            return Ok(known.clone());
        }
        let read = if reads_disk { from_disk(path) } else { Err(io::ErrorKind::NotFound.into()) };
        let file = read.map_err(Error::io("read", path))?;
        self.files.insert(path.to_owned(), file.clone());
        Ok(file)
    }
}

fn from_disk(path: &Path) -> io::Result<(PathBuf, Arc<str>)> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MOST_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MOST_BYTES >> 20)));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    let whole = std::path::absolute(path)?;
    let folder = whole.parent().unwrap_or(&whole);
    // Windows gives a form of path here that many programs cannot work in.
    let folder = if cfg!(windows) { folder.to_owned() } else { folder.canonicalize()? };
    Ok((
        folder.join(whole.file_name().unwrap_or_default()),
        text.trim_start_matches('\u{feff}').into(),
    ))
}
