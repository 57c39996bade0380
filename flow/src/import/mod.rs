//! Turning an export of Apache DolphinScheduler 3, or a crontab, into workflow files.

mod common;
mod condition;
mod crontab;
mod engines;
mod export;
mod logic;
mod placeholders;
mod programs;
mod python;
mod quartz;
mod shell;
mod statements;
mod task;
mod workflow;

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;

pub use self::crontab::CrontabForm;
pub(crate) use self::crontab::import as import_crontab;
use self::export::Export;
use self::workflow::Converted;
use crate::Error;
use crate::load::{Source, load_edited};
use crate::run::Registry;
use crate::text::Mistake;

/// One workflow of an export or a crontab, as a file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Imported {
    /// The workflow's name.
    pub name: String,
    /// What the other files of the export call its file.
    pub file_name: String,
    /// The file, which starts with its notes.
    pub text: String,
    /// All that its user must know.
    pub notes: Vec<Note>,
    /// The values of its secrets, each by the name of the file that it is read from. Those files
    /// belong beside its own, and only their owner should be able to read them.
    pub secret_files: BTreeMap<String, String>,
}

/// Something about an imported workflow that its user should check.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// What it asks of its reader.
    pub kind: NoteKind,
    /// The task that it is about, if it is about one.
    pub task: Option<String>,
    /// What is the matter.
    pub message: String,
}

/// What a [`Note`] asks of its reader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NoteKind {
    /// It could not be converted. Such a task fails when it runs.
    NotConverted,
    /// The export only names it, such as a data source, so the user must supply it.
    ToMap,
    /// It is converted, and does not do quite the same.
    Differs,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            NoteKind::NotConverted => "not converted: ",
            NoteKind::ToMap => "to map: ",
            NoteKind::Differs => "differs: ",
        })?;
        self.task.iter().try_for_each(|task| write!(f, "{task}: "))?;
        f.write_str(
            &self
                .message
                .replace(|it: char| it.is_control() || matches!(it, '\u{2028}' | '\u{2029}'), " "),
        )
    }
}

/// A result whose error says why a task cannot be converted.
type ConversionResult<T> = Result<T, String>;

pub(crate) fn import(registry: &Registry, text: &str) -> Result<Vec<Imported>, Mistake> {
    let export = Export::read(text)?;
    export.workflows.iter().map(|workflow| valid_file(registry, &export, workflow)).collect()
}

/// Renders a file that loads. Each part that the loader refuses is left out and noted, until it
/// refuses none.
fn valid_file(
    registry: &Registry,
    export: &Export,
    workflow: &export::Workflow,
) -> Result<Imported, Mistake> {
    let mut refused = BTreeMap::new();
    loop {
        let (text, parts) = Converted::of(export, workflow, &refused, false).render();
        let problems = match load_edited(registry, Source::new(&workflow.file_name, &text)) {
            Ok(_) => break,
            Err(Error::InvalidWorkflow(problems)) => problems,
            Err(error) => return Err(Mistake::new(format!("{}: {error}", workflow.name))),
        };
        let earlier: HashSet<_> = refused.keys().cloned().collect();
        for problem in problems.iter() {
            match parts.range(..=problem.place().0).next_back().and_then(|(_, part)| part.as_ref())
            {
                Some(part) if !earlier.contains(part) => {
                    refused.entry(part.clone()).or_insert_with(|| problem.message().to_owned());
                }
                _ => return Err(Mistake::new(format!("{}: {}", workflow.name, problem.message()))),
            }
        }
    }
    let converted = Converted::of(export, workflow, &refused, true);
    Ok(Imported {
        name: workflow.name.clone(),
        file_name: workflow.file_name.clone(),
        text: converted.render().0,
        notes: converted.notes.into_iter().collect(),
        secret_files: BTreeMap::new(),
    })
}
