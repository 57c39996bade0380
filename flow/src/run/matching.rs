//! Finding the files that match a pattern.

use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use workchain::Failure;

/// As in a shell, a wildcard does not match the dot that starts a hidden name.
pub(crate) const AS_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// Up to `max` matching paths, in the order of their names. They are relative to `dir` if the
/// pattern is.
pub(crate) async fn matching(
    dir: &Path,
    pattern: &Pattern,
    max: usize,
) -> Result<Vec<PathBuf>, Failure> {
    let (dir, pattern) = (dir.to_owned(), pattern.clone());
    Ok(tokio::task::spawn_blocking(move || matching_now(&dir, &pattern, max)).await??)
}

/// As [`matching`], on the caller's thread.
pub(crate) fn matching_now(dir: &Path, pattern: &Pattern, max: usize) -> io::Result<Vec<PathBuf>> {
    let typed = Path::new(pattern.as_str());
    let base = if typed.is_absolute() { PathBuf::new() } else { dir.to_owned() };
    // Collecting the parts drops each `.`, which would be missing from the paths that are found.
    let whole = Path::new(&Pattern::escape(&base.to_string_lossy())).join(typed);
    let whole = PathBuf::from_iter(whole.components()).to_string_lossy().into_owned();
    let wants_folders = pattern.as_str().ends_with('/');
    let strict = Pattern::new(&whole).map_err(io::Error::other)?;
    let is_wanted = |path: &PathBuf| {
        strict.matches_path_with(&PathBuf::from_iter(path.components()), AS_A_SHELL)
            && (!wants_folders || path.is_dir())
    };
    let paths = glob::glob(&whole).map_err(io::Error::other)?;
    let found = paths.filter(|path| path.as_ref().map_or(true, is_wanted)).take(max);
    let relative = |path: PathBuf| path.strip_prefix(&base).unwrap_or(&path).to_owned();
    found.map(|path| path.map(relative).map_err(io::Error::other)).collect()
}
