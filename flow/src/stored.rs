//! Stored work, as those who look at a queue or add one command to it need to know it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;
use workchain::{Chain, Parent, Work, WorkDetail, WorkInfo};

use crate::file::{END, Frame, JUDGE, NEXT, Outcome, Settings, Step, kind_of};
use crate::text::Template;

/// What a stored work is to a workflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role<'a> {
    /// A task of this type. The type of an item or a round is `group`.
    Task(&'a str),
    /// An alert on this channel.
    Alert(&'a str),
    /// Work that the file does not name, and that is worth showing only if it fails.
    Plumbing,
    /// The work of some other program.
    Foreign,
}

impl<'a> Role<'a> {
    /// That of this work.
    pub fn of(work: &'a WorkInfo) -> Self {
        match work.kind().strip_prefix("flow.") {
            None => Self::Foreign,
            Some(name)
                if [END, NEXT, JUDGE].contains(&work.kind()) || name.ends_with("/clean-up") =>
            {
                Self::Plumbing
            }
            Some(name) => name.strip_prefix("alert.").map_or(Self::Task(name), Self::Alert),
        }
    }
}

/// The outputs that a task has set. It must be a workflow's, and not [`Role::Foreign`].
pub fn outputs_of(task: &Parent) -> BTreeMap<String, String> {
    task.output::<Outcome>().unwrap_or_default().outputs
}

/// What a `wait` task last said that it waits for, such as `waits for the file /data/done`.
pub fn awaited_by(task: &WorkDetail) -> Option<String> {
    let said = task.checkpoint::<(Value, String)>().ok().flatten();
    said.filter(|_| Role::of(task) == Role::Task("wait")).map(|(_, awaited)| awaited)
}

/// A run of one command, in this folder. Its words are taken as they are, and `options` can change
/// its work, which has one attempt.
pub fn command(words: &[String], dir: PathBuf, options: impl FnOnce(Work) -> Work) -> Chain {
    let line: String = words
        .join(" ")
        .chars()
        .map(|it| if it.is_control() { ' ' } else { it })
        .take(100)
        .collect();
    let name = if line.is_empty() { "command".to_owned() } else { line };
    let step = Step {
        spec: words.iter().map(|word| Template::literal(word).to_string()).collect(),
        ..Step::default()
    };
    let mut frame = Frame {
        settings: Settings { name: name.clone(), ..Settings::default() },
        ..Frame::default()
    };
    // As a folder that was asked for, which no other machine may stand in for.
    frame.within.dir = Some(dir);
    Chain::from(options(step.work(kind_of("command"), &name))).label(name).params(frame)
}
