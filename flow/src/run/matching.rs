//! Finding the files that match a pattern.

use std::io;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};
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
    matching_with(dir, pattern, max, AS_A_SHELL)
}

/// It walks the folders itself, since the walk of `glob` passes over names that are not UTF-8.
pub(crate) fn matching_with(
    dir: &Path,
    pattern: &Pattern,
    max: usize,
    options: MatchOptions,
) -> io::Result<Vec<PathBuf>> {
    let (start, parts) = split_at_wildcard(dir, pattern);
    let compiled = |text: &str| Pattern::new(text).map_err(io::Error::other);
    let whole = compiled(&parts.join("/"))?;
    let levels = parts.iter().take_while(|part| *part != "**").map(|part| compiled(part));
    let levels = levels.collect::<io::Result<Vec<_>>>()?;
    let names_hidden = parts[levels.len()..].iter().any(|part| part.starts_with('.'));
    let may_lead_to_match = |path: &Path, depth: usize| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match depth.checked_sub(1).map(|level| levels.get(level)) {
            None => true,
            Some(Some(level)) => level.matches_with(&name, options),
            Some(None) => names_hidden || !name.starts_with('.'),
        }
    };
    let (root, mut found) = (dir.join(&start), Vec::new());
    let depth = if levels.len() < parts.len() { usize::MAX } else { parts.len() };
    let walk = WalkDir::new(&root).follow_links(true).max_depth(depth).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|it| may_lead_to_match(it.path(), it.depth())) {
        let path = match entry.map(DirEntry::into_path) {
            Ok(path) => path,
            Err(error) if leads_nowhere(&error) => continue,
            Err(error) if error.path().is_some_and(|it| !may_lead_to_match(it, error.depth())) => {
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let rest = path.strip_prefix(&root).unwrap_or(&path);
        if rest.as_os_str().is_empty() == parts.is_empty()
            && whole.matches_with(&rest.to_string_lossy(), options)
            && (!pattern.as_str().ends_with('/') || path.is_dir())
        {
            found.push(PathBuf::from_iter(start.components().chain(rest.components())));
        }
        if found.len() == max {
            break;
        }
    }
    Ok(found)
}

/// Whether the path is missing, or is a link that is broken or leads back to a folder above it.
fn leads_nowhere(error: &walkdir::Error) -> bool {
    let kinds = [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory];
    error.io_error().is_none_or(|error| kinds.contains(&error.kind()))
}

/// The folder that a pattern starts with, and its other parts. Brackets in the name of a folder that exists are plain text.
pub(crate) fn split_at_wildcard(dir: &Path, pattern: &Pattern) -> (PathBuf, Vec<String>) {
    let (mut start, mut parts) = (PathBuf::new(), Vec::new());
    for part in Path::new(pattern.as_str()).components().filter(|it| *it != Component::CurDir) {
        let text = part.as_os_str().to_string_lossy();
        // A value's own brackets have been escaped.
        let name = text.replace("[]]", "]").replace("[[]", "[");
        let is_plain = || {
            !text.contains(['*', '?'])
                && (!text.contains('[') || dir.join(&start).join(&name).is_dir())
        };
        match parts.is_empty() && is_plain() {
            true => start.push(name),
            false => parts.push(text.into_owned()),
        }
    }
    (start, parts)
}

/// The text of a path that is to be a task's value.
pub(crate) fn text_of(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| {
        io::Error::other(format!("the name of {} is not UTF-8; rename it", path.display()))
    })
}
