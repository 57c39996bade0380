//! Reading `.env` files.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context as _, Result, bail};
use dotenv_ng_core::{EnvLoader, EnvSequence, Error};
use regex::Regex;

const MAX_BYTES: u64 = 1 << 20;
/// Stands in for a variable that is not set. No file is likely to hold this character.
const UNSET: &str = "\u{fdd0}";

/// Adds the variables of a file to those of earlier files. A path that ends in `?` may be missing. No error shows
/// any of the file's values.
pub(crate) fn read(path: &Path, variables: &mut BTreeMap<String, String>) -> Result<()> {
    let optional = path.to_str().and_then(|path| path.strip_suffix('?')).map(Path::new);
    if optional.is_some_and(|path| !path.exists()) {
        return Ok(());
    }
    let (path, shown) = (optional.unwrap_or(path), optional.unwrap_or(path).display());
    let text = std::fs::File::open(path)
        .and_then(|file| std::io::read_to_string(file.take(MAX_BYTES + 1)))
        .with_context(|| format!("could not read the variables in {shown}"))?;
    if text.len() as u64 > MAX_BYTES {
        bail!("{shown} is over {} MiB", MAX_BYTES >> 20);
    }
    let loader = EnvLoader::with_reader(text.as_bytes()).sequence(EnvSequence::InputOnly);
    let loaded = loader.substitution(true).substitutions(named_in(&text, variables)).load();
    let loaded = match loaded {
        Err(Error::Parse(error, _)) => bail!("{shown}, line {}: {}", error.line(), error.kind()),
        loaded => BTreeMap::from_iter(loaded?),
    };
    // A shell would drop the end of a password such as `pa$word`, and say nothing.
    if let Some((name, _)) = loaded.iter().find(|(_, value)| value.contains(UNSET)) {
        let is_its_line = |line: &str| {
            line.split('=').next().and_then(|it| it.split_whitespace().last()) == Some(name)
        };
        let line = text.trim_start_matches('\u{feff}').lines().position(is_its_line).unwrap_or(0);
        bail!(
            "{shown}, line {}: a `$` in {name} names a variable that is not set; put the value in single quotes if it is plain text",
            line + 1
        );
    }
    variables.extend(loaded);
    Ok(())
}

/// The values of the variables that a file refers to. One that is not set is [`UNSET`], unless the file gives a default.
fn named_in(text: &str, earlier: &BTreeMap<String, String>) -> Vec<(String, String)> {
    static NAME: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$(?:\{([A-Za-z0-9_.]+)(\})?|([A-Za-z0-9_]+))").ok());
    let mut has_default = BTreeMap::<&str, bool>::new();
    for found in NAME.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        let Some(name) = found.get(1).or(found.get(3)) else { continue };
        *has_default.entry(name.as_str()).or_default() |=
            found.get(1).is_some() && found.get(2).is_none();
    }
    let with_value = |(name, has_default): (&str, bool)| {
        let value = earlier.get(name).cloned().or_else(|| std::env::var(name).ok());
        Some((name.to_owned(), value.or((!has_default).then(|| UNSET.to_owned()))?))
    };
    has_default.into_iter().filter_map(with_value).collect()
}
