//! Reading secrets on the worker, and keeping them out of all that is stored.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::time::Instant;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Context as _, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use workchain::{Queue, RunListing, State};

use super::location::percent_encoded;
use crate::file::{RunContext, Secret, Settings};
use crate::home::in_home;

const STARS: &[u8] = b"***";
const MAX_BYTES: u64 = 64 << 10;
/// How many of the newest unfinished runs are asked for their secrets.
const MAX_RUNS: usize = 1000;

/// `dotenv` has the variables that come before the worker's own.
pub(crate) fn read(
    name: &str,
    secret: &Secret,
    dir: &Path,
    dotenv: &BTreeMap<String, String>,
) -> Result<String> {
    if let Some(variable) = secret.variable(name) {
        // The library's error would show a value that is not Unicode.
        let value = dotenv.get(variable).cloned().or_else(|| std::env::var(variable).ok());
        return value.with_context(|| {
            format!("the secret `{name}` needs the worker's environment variable {variable}")
        });
    }
    let path = dir.join(in_home(secret.file.as_deref().unwrap_or_default()));
    let text = std::fs::File::open(&path)
        .and_then(|file| std::io::read_to_string(std::io::Read::take(file, MAX_BYTES + 1)));
    let text = text
        .with_context(|| format!("could not read the secret `{name}` from {}", path.display()))?;
    if text.len() as u64 > MAX_BYTES {
        bail!("the secret `{name}` is over {} KiB", MAX_BYTES >> 10);
    }
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

/// Whether an environment variable is likely to hold a secret, by its name or by its value.
pub(crate) fn looks_secret(name: &str, value: &str) -> bool {
    let is_secret_url = |url: url::Url| {
        url.password().is_some()
            || (url.has_host() && url.query_pairs().any(|(key, it)| is_named_secret(&key, &it)))
    };
    let has_password = url::Url::parse(value).is_ok_and(is_secret_url)
        || value.to_ascii_lowercase().contains("password=")
        || value.contains("PRIVATE KEY");
    has_password || is_named_secret(name, value)
}

fn is_named_secret(name: &str, value: &str) -> bool {
    const WITHIN_WORDS: [&str; 7] =
        ["SECRET", "TOKEN", "PASSW", "PASSPHRASE", "CREDENTIAL", "APIKEY", "COOKIE"];
    const WORDS: [&str; 7] = ["PASS", "SSHPASS", "PW", "PWD", "JWT", "DSN", "WEBHOOK"];
    /// These also name other things, such as the key to sort by.
    const WEAK_WORDS: [&str; 4] = ["KEY", "KEYS", "PAT", "AUTH"];
    let name = name.to_ascii_uppercase();
    let has_word = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    let is_ordinary_word =
        value.len() <= 12 && value.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    let is_named = WITHIN_WORDS.iter().any(|word| name.contains(word))
        || has_word(&WORDS)
        || (has_word(&WEAK_WORDS) && !is_ordinary_word);
    let is_plain = value.is_empty()
        || ["true", "false", "0", "1"].contains(&value)
        || Path::new(value).has_root() && Path::new(value).exists();
    is_named && !is_plain
}

/// The worker's variables that any deployed workflow, or any run so far or waiting, takes a secret from.
#[derive(Debug, Default)]
pub(crate) struct SecretVariables(tokio::sync::Mutex<Found>);

#[derive(Debug, Default)]
struct Found {
    variables: BTreeSet<String>,
    versions: HashSet<(String, u32)>,
    labels: HashSet<String>,
    next_search: Option<Instant>,
}

impl SecretVariables {
    /// The known variables, and those of this run. It searches for new workflows so rarely that
    /// this takes at most a fiftieth of the time.
    pub(super) async fn with(
        &self,
        queue: &Queue,
        own: &Settings,
    ) -> workchain::Result<BTreeSet<String>> {
        let (mut found, began) = (self.0.lock().await, Instant::now());
        found.variables.extend(own.secret_variables.iter().cloned());
        if found.next_search.is_none_or(|next| next <= began) {
            let definitions = queue.definitions().await?;
            let waiting = RunListing::new().state(State::Enqueued).state(State::Running);
            let waiting = queue.list_runs(waiting.limit(MAX_RUNS)).await?;
            let alerts = super::queue_alerts::stored(queue).await?;
            found.variables.extend(alerts.into_iter().flat_map(|it| it.settings.secret_variables));
            found.next_search = Some(began + began.elapsed() * 50);
            // The runs of one file have one label, and mostly the same secrets.
            for run in waiting {
                if run.label().is_some_and(|label| found.labels.insert(label.to_owned()))
                    && let Ok(of_run) = queue.params::<RunContext>(run.id()).await
                {
                    found.variables.extend(of_run.settings.secret_variables);
                }
            }
            for saved in definitions {
                let key = (saved.name().to_owned(), saved.version());
                if !found.versions.contains(&key)
                    && let Ok(version) = queue.version(&key.0, key.1).await
                {
                    let settings = version.params().find(|(name, _)| *name == RunContext::SETTINGS);
                    let settings = settings.and_then(|it| Settings::deserialize(it.1?).ok());
                    found.variables.extend(settings.unwrap_or_default().secret_variables);
                    found.versions.insert(key);
                }
            }
        }
        Ok(found.variables.clone())
    }
}

/// Finds secrets as they are, and as a URL, JSON or base64 would write them. It works a line at a time, so
/// that a finished line is never held back.
#[derive(Debug, Default)]
pub(super) struct Mask(Option<AhoCorasick>);

impl Mask {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut patterns = BTreeSet::new();
        for secret in secrets {
            // A short line such as `{` reveals nothing, and masking it would hide every other such
            // line.
            let shortest = if secret.contains('\n') { 4 } else { 1 };
            let lines = secret.lines().map(str::trim).filter(|line| line.len() >= shortest);
            let json = serde_json::to_string(secret)?;
            patterns.extend(lines.map(str::to_owned).chain(within_base64(secret)));
            let in_form = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            patterns.extend([percent_encoded(secret), in_form, json[1..json.len() - 1].to_owned()]);
        }
        patterns.remove("");
        let build =
            || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&patterns);
        Ok(Self((!patterns.is_empty()).then(build).transpose()?))
    }

    pub(super) fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.drain(&mut text.as_bytes().to_vec(), true)).into_owned()
    }

    /// Removes and returns the masked bytes of `pending` that can be shown. Unless `is_all` is set,
    /// an end that may be the start of a secret stays there.
    pub(super) fn drain(&self, pending: &mut Vec<u8>, is_all: bool) -> Vec<u8> {
        let Some(patterns) = &self.0 else { return std::mem::take(pending) };
        let last_line = memchr::memrchr(b'\n', pending).map_or(0, |end| end + 1);
        let unsure = last_line.max((pending.len() + 1).saturating_sub(patterns.max_pattern_len()));
        let safe = if is_all { pending.len() } else { unsure };
        let (mut shown, mut from) = (Vec::with_capacity(safe), 0);
        for found in patterns.find_iter(&pending[..]).take_while(|found| found.start() < safe) {
            shown.extend_from_slice(&pending[from..found.start()]);
            shown.extend_from_slice(STARS);
            from = found.end();
        }
        shown.extend_from_slice(&pending[from..safe.max(from)]);
        pending.drain(..safe.max(from));
        shown
    }
}

/// A function that masks these secrets in a text.
pub(crate) fn mask_of(secrets: &[String]) -> Result<impl Fn(&str) -> String + use<>> {
    let mask = Mask::new(secrets.iter().map(String::as_str))?;
    Ok(move |text: &str| mask.text(text))
}

/// The base64 forms of a secret at each alignment in a longer text, such as `user:password` in a
/// header.
fn within_base64(secret: &str) -> impl Iterator<Item = String> {
    (0..3).filter(|_| secret.len() >= 6).map(move |before: usize| {
        let encoded = BASE64_STANDARD.encode([&[0; 2][..before], secret.as_bytes()].concat());
        encoded[(before * 4).div_ceil(3)..(before + secret.len()) * 4 / 3].to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_the_output_is_cut() {
        let mask =
            Mask::new(["p@ss word", "p@ss word 2", "{\n  first-line\n}", ""].into_iter()).unwrap();
        let text = b"a p@ss word 2 b\np%40ss%20word {\nfirst-line p@ss word";
        assert_eq!(mask.text(&BASE64_STANDARD.encode("me:p@ss word")), "bWU6***");
        assert_eq!(mask.text(&BASE64_STANDARD.encode("you:p@ss word")), "eW91On***A==");
        for size in 1..=text.len() {
            let (mut pending, mut shown) = (Vec::new(), Vec::new());
            for chunk in text.chunks(size) {
                pending.extend_from_slice(chunk);
                shown.extend(mask.drain(&mut pending, false));
                assert!(!pending.contains(&b'\n'));
            }
            shown.extend(mask.drain(&mut pending, true));
            assert_eq!(
                String::from_utf8(shown).unwrap(),
                "a *** b\n*** {\n*** ***",
                "chunks of {size}"
            );
        }
    }
}
