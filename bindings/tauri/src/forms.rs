//! What goes to and from a page. `guest-js/index.ts` has the same as types, and says what each field means.
//!
//! The names are those of the package for Node.js. Times and their lengths are in milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use workchain::{Chain, Existing, Filter, State, Work, WorkDetail, WorkId, WorkInfo};

use crate::error::Error;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct EnqueueOptions {
    label: Option<String>,
    tags: Vec<String>,
    priority: Option<i32>,
    delay: Option<u64>,
    unique: Option<String>,
    existing: Option<Existing>,
}

impl EnqueueOptions {
    pub(crate) fn applied_to(self, work: Work, kind: &str) -> Chain {
        let work =
            self.tags.into_iter().fold(self.label.into_iter().fold(work, Work::label), Work::tag);
        let work = self.priority.into_iter().fold(work, Work::priority);
        let work = self.delay.map(Duration::from_millis).into_iter().fold(work, Work::delay);
        let existing = self.existing.unwrap_or(Existing::Keep);
        match self.unique {
            // With the kind in the name, a page cannot replace a job that is outside its scope.
            Some(name) => work.unique(format!("{kind}:{name}"), existing),
            None => work.into(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Selection {
    id: Option<WorkId>,
    /// A job can be in any of these.
    state: Vec<State>,
    tag: Option<String>,
}

impl Selection {
    pub(crate) fn within(self, filter: Filter) -> Filter {
        let filter = self.id.into_iter().fold(filter, Filter::id);
        self.state.into_iter().fold(self.tag.into_iter().fold(filter, Filter::tag), Filter::state)
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobInfo {
    id: WorkId,
    state: State,
    label: String,
    tags: Vec<String>,
    attempts: u32,
    progress: Option<Value>,
    error: Option<String>,
    created_at: u128,
    due_at: Option<u128>,
    finished_at: Option<u128>,
}

impl JobInfo {
    pub(crate) fn of(work: &WorkInfo) -> Result<Self, Error> {
        let millis =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        Ok(Self {
            id: work.id(),
            state: work.state(),
            label: work.label().to_owned(),
            tags: work.tags().to_vec(),
            attempts: work.attempts(),
            progress: work.progress()?,
            error: work.error().map(str::to_owned),
            created_at: millis(work.created_at()),
            due_at: work.due_at().map(millis),
            finished_at: work.finished_at().map(millis),
        })
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct JobDetail {
    #[serde(flatten)]
    job: JobInfo,
    input: Value,
    output: Value,
}

impl JobDetail {
    pub(crate) fn of(work: &WorkDetail) -> Result<Self, Error> {
        let output = if work.state() == State::Succeeded { work.output()? } else { Value::Null };
        Ok(Self { job: JobInfo::of(work)?, input: work.input()?, output })
    }
}

/// One message of a watch.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Change {
    Job(JobInfo),
    /// The last message. It has the error, if there was one.
    End(Option<Error>),
}
