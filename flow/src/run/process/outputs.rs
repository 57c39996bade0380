//! What a program prints, and the outputs that it sets by printing or by its file.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use anyhow::Context as _;
use serde_json::value::RawValue;
use workchain::Failure;

use crate::file::{REMOTE, Values, kind_of};
use crate::run::Task;
use crate::run::disk::unless_missing;
use crate::text::{TaskValue, did_you_mean};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_WARNINGS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Output,
    Errors,
}

/// A program's output on its way to the log.
pub(super) struct OutputCapture<'a> {
    task: &'a Task,
    /// For each stream: the bytes that are held back as the possible start of a secret, and its
    /// marker parser.
    streams: [(Vec<u8>, Markers); 2],
    warnings: usize,
    end: Vec<u8>,
    end_of_errors: Vec<u8>,
    is_logged: bool,
}

impl<'a> OutputCapture<'a> {
    pub(super) fn new(task: &'a Task) -> Self {
        let (streams, end, end_of_errors) = Default::default();
        Self { task, streams, warnings: 0, end, end_of_errors, is_logged: true }
    }

    /// For a client program, whose output matters only if it fails.
    pub(super) fn unlogged(task: &'a Task) -> Self {
        Self { is_logged: false, ..Self::new(task) }
    }

    pub(super) fn take(&mut self, stream: Stream, bytes: &[u8]) {
        let (unmasked, markers) = &mut self.streams[stream as usize];
        unmasked.extend_from_slice(bytes);
        let found = if self.is_logged { markers.feed(bytes) } else { Vec::new() };
        self.pass_on(stream, false);
        for found in found {
            let set = found.and_then(|text| match text.split_once('=') {
                Some((name, value)) => set_by_marker(self.task, name.trim(), value),
                None => Err("a `setValue` has no `=`, and is ignored".to_owned()),
            });
            if let (Err(warning), ..MAX_WARNINGS) = (set, self.warnings) {
                self.warnings += 1;
                self.task.warn(warning);
            }
        }
    }

    /// Returns a summary for an error message, and the end of the output. The summary is the last
    /// line of standard error, or else of all output, or the last few lines if they were not
    /// logged.
    pub(super) fn finish(mut self) -> (String, Vec<u8>) {
        for stream in [Stream::Output, Stream::Errors] {
            self.pass_on(stream, true);
            if self.streams[stream as usize].1.open.is_some() {
                self.task.warn(Markers::UNCLOSED);
            }
        }
        let max = if self.is_logged { 300 } else { 1000 };
        let has_errors = self.is_logged && !self.end_of_errors.trim_ascii().is_empty();
        let end = if has_errors { &self.end_of_errors } else { &self.end };
        let end = String::from_utf8_lossy(&end[end.len().saturating_sub(max)..]);
        let mut lines = end.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        let said = match self.is_logged {
            true => lines.next_back().unwrap_or("").to_owned(),
            false => Vec::from_iter(lines).join(" "),
        };
        // The shell names a script by its path, which is gone with the attempt.
        let own_folder =
            format!("{}{}", self.task.paths.folder.display(), std::path::MAIN_SEPARATOR);
        (plain(said.replace(&format!("{own_folder}script: "), "").as_bytes()), self.end)
    }

    fn pass_on(&mut self, stream: Stream, is_all: bool) {
        let bytes = self.task.mask.drain(&mut self.streams[stream as usize].0, is_all);
        if self.is_logged && !bytes.is_empty() {
            self.task.context().log_bytes(&bytes);
        }
        keep_end(&mut self.end, &bytes, 64 << 10);
        if stream == Stream::Errors {
            keep_end(&mut self.end_of_errors, &bytes, 1 << 10);
        }
    }
}

fn keep_end(end: &mut Vec<u8>, bytes: &[u8], kept: usize) {
    end.extend_from_slice(&bytes[bytes.len().saturating_sub(kept)..]);
    if end.len() > 2 * kept {
        end.drain(..end.len() - kept);
    }
}

/// As text, without a terminal's escape codes.
pub(super) fn plain(printed: &[u8]) -> String {
    anstream::adapter::strip_str(&String::from_utf8_lossy(printed)).to_string()
}

fn undeclared(task: &Task, name: &str) -> Option<String> {
    if task.output_names().iter().any(|declared| declared == name) {
        return None;
    }
    let help = did_you_mean(name, task.output_names().iter().map(String::as_str));
    let help = help.map(|help| format!(" ({help})")).unwrap_or_default();
    Some(format!("`{:.100}` is not in the task's `outputs`{help}", task.masked(name)))
}

fn set(task: &Task, name: &str, value: TaskValue) -> Result<(), String> {
    match undeclared(task, name) {
        Some(reason) => Err(format!("{reason}, and is ignored")),
        None => {
            task.store_output(name, value);
            Ok(())
        }
    }
}

/// What a task prints can be other people's data, so a marker counts only if the task writes one for
/// that name itself, or asks for them. A remote job has no other way to set an output.
fn set_by_marker(task: &Task, name: &str, value: &str) -> Result<(), String> {
    let is_written = || {
        let spec = task.step.spec.to_string();
        let is_of_name = |after: &str| {
            let written = after
                .trim_start()
                .split(|it: char| !it.is_alphanumeric() && !"_-.".contains(it))
                .next();
            let rest = &after.trim_start()[written.map_or(0, str::len)..];
            // A name that the script works out can be any.
            written == Some(name) || !rest.trim_start().starts_with('=')
        };
        spec.split("setValue(").skip(1).any(is_of_name)
    };
    let is_remote = task.context().kind().starts_with(&kind_of(REMOTE));
    if task.step.printed_outputs || is_remote || !task.is_current() || is_written() {
        return set(task, name, value.into());
    }
    Err(format!(
        "a `setValue` for `{:.100}` is ignored, as the task does not write one itself; `printed_outputs: true` takes it",
        task.masked(name)
    ))
}

/// Finds `${setValue(...)}` and `#{setValue(...)}` in a stream, in bounded memory.
#[derive(Default)]
struct Markers {
    /// The last bytes so far, which may be the start of a marker.
    carried: Vec<u8>,
    /// What the open marker holds so far, and in how many lines.
    open: Option<(Vec<u8>, usize)>,
}

impl Markers {
    const SIGNS: [&str; 3] = ["${setValue(", "#{setValue(", ")}"];
    const MAX_BYTES: usize = 1 << 20;
    const MAX_LINES: usize = 1024;
    const UNCLOSED: &str =
        "a `setValue` is not closed within 1,024 lines and 1 MiB, and is ignored";

    /// Parses more bytes, and returns the content of each marker that they complete, or a warning.
    fn feed(&mut self, bytes: &[u8]) -> Vec<Result<String, String>> {
        static SIGNS: LazyLock<Option<AhoCorasick>> =
            LazyLock::new(|| AhoCorasick::new(Markers::SIGNS).ok());
        let mut text = std::mem::take(&mut self.carried);
        text.extend_from_slice(bytes);
        let (mut found, mut from) = (Vec::new(), 0);
        for sign in SIGNS.iter().flat_map(|signs| signs.find_iter(&text)) {
            self.gather(&text[from..sign.start()], &mut found);
            from = sign.end();
            if sign.len() == 2 {
                found.extend(
                    self.open.take().map(|(inside, _)| {
                        Ok(String::from_utf8_lossy(&inside).replace("\r\n", "\n"))
                    }),
                );
            } else if self.open.replace(Default::default()).is_some() {
                found.push(Err(Self::UNCLOSED.to_owned()));
            }
        }
        let sure = text.len().saturating_sub(Self::SIGNS[0].len() - 1).max(from);
        self.gather(&text[from..sure], &mut found);
        self.carried = text[sure..].to_vec();
        found
    }

    fn gather(&mut self, bytes: &[u8], found: &mut Vec<Result<String, String>>) {
        let Some((inside, lines)) = &mut self.open else { return };
        inside.extend_from_slice(bytes);
        *lines += memchr::memchr_iter(b'\n', bytes).count();
        if inside.len() > Self::MAX_BYTES || *lines > Self::MAX_LINES {
            self.open = None;
            found.push(Err(Self::UNCLOSED.to_owned()));
        }
    }
}

/// Reads `$WORKCHAIN_OUTPUT`, whose values override printed ones.
pub(super) fn read_file(task: &Task, path: &Path) -> Result<(), Failure> {
    let read = std::fs::metadata(path).and_then(|found| {
        if !found.is_file() || found.len() > MAX_FILE_BYTES {
            return Err(std::io::Error::other(format!(
                "it must be a file of at most {} MiB",
                MAX_FILE_BYTES >> 20
            )));
        }
        std::io::read_to_string(std::fs::File::open(path)?.take(MAX_FILE_BYTES))
    });
    let text =
        unless_missing(read).context("could not read $WORKCHAIN_OUTPUT")?.unwrap_or_default();
    let check = |name: &str| undeclared(task, name).filter(|_| task.is_current());
    let values = parse_file(&text, check)
        .map_err(|reason| format!("could not read $WORKCHAIN_OUTPUT: {reason}"))?;
    let warnings: Vec<_> =
        values.into_iter().filter_map(|(name, value)| set(task, &name, value).err()).collect();
    warnings.iter().take(MAX_WARNINGS).for_each(|warning| task.warn(warning));
    Ok(())
}

/// Parses the file of outputs. `objection` says what is wrong with a line that has this name; such
/// a line is most often the continuation of a value.
fn parse_file(text: &str, objection: impl Fn(&str) -> Option<String>) -> Result<Values, String> {
    const SEVERAL_LINES: &str = "put a value of several lines between `name<<END` and `END`";
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('{') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)
            .map_err(|error| format!("it is not one JSON object: {error}"))?;
        return Ok(fields
            .into_iter()
            .map(|(name, it)| (name, TaskValue::from_json(it.get())))
            .collect());
    }
    let (mut values, mut lines) = (BTreeMap::new(), text.lines().zip(1..));
    while let Some((line, number)) = lines.next() {
        if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = match (line.split_once('='), line.split_once("<<")) {
            (_, Some((name, end))) if !name.contains('=') => {
                let length = lines.clone().position(|(line, _)| line == end.trim());
                let length = length
                    .ok_or_else(|| format!("the value that starts on line {number} never ends"))?;
                let inside: Vec<_> =
                    lines.by_ref().take(length + 1).map(|(line, _)| line).collect();
                (name, inside[..length].join("\n"))
            }
            (Some((name, value)), _) => (name, value.to_owned()),
            _ => {
                return Err(format!("line {number} is not `name=value`; {SEVERAL_LINES}"));
            }
        };
        if let Some(objection) = objection(name.trim()) {
            return Err(format!("in line {number}, {objection}; {SEVERAL_LINES}"));
        }
        // This catches a further line of a value such as `dt=dt=1`, which `ls` prints for a
        // partitioned table.
        let is_own_name = |earlier: TaskValue| earlier.text.starts_with(&format!("{name}="));
        if values.insert(name.trim().to_owned(), value.into()).is_some_and(is_own_name) {
            return Err(format!("line {number} sets `{name}` again; {SEVERAL_LINES}"));
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn markers(text: &[u8], size: usize) -> Vec<String> {
        let mut markers = Markers::default();
        let found = text.chunks(size).flat_map(|chunk| markers.feed(chunk));
        found.map(|found| found.unwrap_or_else(|_| "unclosed".into())).collect()
    }

    #[test]
    fn markers_are_found_however_the_output_is_cut() {
        let text = b"INFO: #{setValue(a=1)} x ${setValue(name=name=tom)} )}\n${setValue(b=l1\r\nl2\n)}${setValue(c= )}\xff${setValue(lost ${setValue(d=)}";
        for size in 1..=text.len() {
            assert_eq!(
                markers(text, size),
                ["a=1", "name=name=tom", "b=l1\nl2\n", "c= ", "unclosed", "d="],
                "chunks of {size}"
            );
        }
    }

    /// DolphinScheduler report 15264: it buffers until memory runs out.
    #[test]
    fn an_unclosed_marker_is_dropped_by_lines_and_by_bytes_and_later_ones_count() {
        for filler in ["\n".repeat(1025), "x".repeat(2 << 20)] {
            let text = format!("${{setValue(a={filler})}} ${{setValue(b=2)}}");
            assert_eq!(markers(text.as_bytes(), 4096), ["unclosed", "b=2"]);
        }
    }

    #[test]
    fn the_file_is_lines_or_one_object_and_values_stay_as_written() {
        let texts =
            |values: Values| BTreeMap::from_iter(values.into_iter().map(|it| (it.0, it.1.text)));
        let read = |text| parse_file(text, |_| None).map(|values| format!("{:?}", texts(values)));
        let lines = "\u{feff}a=1\r\n\r\n# note\nb = x=y<<z \nc<<END\n1\n\n2\nEND\na=007\n";
        assert_eq!(read(lines).unwrap(), r#"{"a": "007", "b": " x=y<<z ", "c": "1\n\n2"}"#);
        let object = r#" {"a": 1.10, "b": "x\n", "c": [1, 2], "d": null}"#;
        assert_eq!(read(object).unwrap(), r#"{"a": "1.10", "b": "x\n", "c": "[1, 2]", "d": ""}"#);
        assert!(read("a=1\n2\n").unwrap_err().contains("line 2"));
        assert!(read("dt=dt=1\ndt=2\n").unwrap_err().contains("line 2 sets `dt` again"));
        assert!(read("a<<END\n1\n").unwrap_err().contains("never ends"));
    }
}
