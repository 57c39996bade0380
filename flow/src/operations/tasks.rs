//! Tasks: many in brief, or one in full.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use workchain::{AttemptEnd, Filter, Listing, State, WorkDetail, WorkId, WorkInfo};

use super::passwords::{overwrite_passwords, value_without_passwords};
use super::values::page_limit;
use super::{Approval, Operations, TaskStep, Time, without_passwords};
use crate::stored::{
    is_polled, kinds_of_alerts, of_kind_or_type, spec_of, type_of, was_up_to_date,
};
use crate::{Result, Role};

/// The most of an error or a progress that a task in a list has.
const BRIEF_CHARS: usize = 500;

/// One task of a workflow, or one work of a program. Lists and graphs leave out its `interruptions`,
/// `output`, `steps` and `approval`, and have only the start of its `error`.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Task {
    /// Its id. Runs and tasks share one sequence of ids.
    pub id: i64,
    /// The id of its run.
    pub run: i64,
    /// Its name in the workflow, or a work's label.
    pub name: String,
    /// A task's type, or a work's kind.
    #[serde(rename = "type")]
    pub task_type: String,
    /// The kind of work that it is stored as.
    pub kind: String,
    /// Its named queue.
    pub queue: String,
    /// Its state.
    #[cfg_attr(feature = "openapi", schema(value_type = super::StateSchema))]
    pub state: State,
    /// It was cancelled, and its handler has not ended.
    pub stopping: bool,
    /// It has failed or was cancelled without counting against its run, as `may_fail` allows.
    pub excused: bool,
    /// It has succeeded without running, because its files, its text and its values had not changed.
    pub up_to_date: bool,
    /// How many attempts it has used.
    pub attempts: u32,
    /// How many of its starts a crash or a shutdown cut short. They use no attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruptions: Option<usize>,
    /// The outputs that a workflow's task has set, or the output of any other work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Value))]
    pub output: Option<Box<RawValue>>,
    /// The latest attempt's error, unless it has succeeded since.
    pub error: Option<String>,
    /// The task that it failed or was cancelled with, or the switch that skipped it.
    pub cause: Option<i64>,
    /// The start of its progress, as text.
    pub progress: Option<String>,
    /// When it was stored.
    pub created_at: Time,
    /// When its delay or its backoff ends, or its next poll is due.
    pub due_at: Option<Time>,
    /// When its latest attempt started.
    pub started_at: Option<Time>,
    /// When it finished.
    pub finished_at: Option<Time>,
    /// Whether it is blocked in a sleep, a wait or a call of its own.
    pub parked: bool,
    /// The latest 20 steps that its handler has recorded, and then those that it waits in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<TaskStep>,
    /// How many steps it has recorded before those.
    #[serde(skip_serializing_if = "is_zero")]
    #[cfg_attr(feature = "openapi", schema(required = false))]
    pub earlier_steps: u64,
    /// For an `approval`, its question and the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// In a [`RunReport`](super::RunReport): the name of the task that is its `cause`.
    #[serde(skip)]
    pub cause_name: Option<String>,
    /// In a [`RunReport`](super::RunReport): what it waits for, or that its switch has chosen again.
    #[serde(skip)]
    pub remark: Option<String>,
    /// It is a wait or a remote task, each of whose attempts is one poll.
    #[serde(skip)]
    pub(super) is_polled: bool,
    /// Its handler has been resumed after a wait.
    #[serde(skip)]
    pub(super) is_resumed: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn brief(text: &str) -> String {
    let mut text = without_passwords(text);
    if let Some((end, _)) = text.char_indices().nth(BRIEF_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}

impl Task {
    /// The view of a stored work.
    pub fn of(work: &WorkInfo) -> Self {
        let progress = work.progress::<Value>().ok().flatten();
        Self {
            id: work.id().into(),
            run: work.run().into(),
            name: without_passwords(work.label()),
            task_type: type_of(work).to_owned(),
            kind: work.kind().to_owned(),
            queue: work.queue().to_owned(),
            state: work.state(),
            stopping: work.is_stopping(),
            excused: work.is_excused(),
            up_to_date: was_up_to_date(work),
            attempts: work.attempts(),
            interruptions: None,
            output: None,
            error: work.error().map(brief),
            cause: work.cause().map(Into::into),
            progress: progress.map(|it| it.as_str().map_or_else(|| brief(&it.to_string()), brief)),
            created_at: work.created_at().into(),
            due_at: work.due_at().map(Time::from),
            started_at: work.started_at().map(Time::from),
            finished_at: work.finished_at().map(Time::from),
            parked: work.pending_steps().next().is_some(),
            steps: Vec::new(),
            earlier_steps: 0,
            approval: None,
            is_resumed: work.has_steps() && work.starts() > work.attempts(),
            cause_name: None,
            remark: None,
            is_polled: is_polled(work),
        }
    }

    /// The name of its state, or `stopping`.
    pub fn status(&self) -> &'static str {
        if self.stopping { "stopping" } else { self.state.as_str() }
    }

    /// As [`status`](Self::status), or `up to date`.
    pub fn outcome(&self) -> &'static str {
        if self.up_to_date { "up to date" } else { self.status() }
    }

    /// Whether it has failed or was cancelled.
    pub fn can_retry(&self) -> bool {
        matches!(self.state, State::Failed | State::Cancelled)
    }

    /// Whether it is in a delay or a backoff. Between its polls, a wait or a remote task is in neither.
    pub fn can_run_now(&self) -> bool {
        let is_between_polls = self.is_polled && self.started_at.is_some() && self.error.is_none();
        self.due_at.is_some() && !is_between_polls
    }

    /// How long its last attempt took, or has taken so far. A wait or a remote task has no such time,
    /// since its last attempt is only its last poll. Nor has a job that was resumed after a wait.
    pub fn took(&self, now: Time) -> Option<Duration> {
        let end = self.finished_at.or((self.state == State::Running).then_some(now))?;
        let start =
            self.started_at.filter(|_| !self.is_polled && !self.is_resumed && self.attempts > 0)?;
        Some(Duration::from_millis(
            (end.0.as_millisecond() - start.0.as_millisecond()).max(0) as u64
        ))
    }
}

/// Chooses tasks. All that is given must match.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct TaskFilter {
    /// The id of their run.
    pub run: Option<i64>,
    /// Their state.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<super::StateSchema>))]
    pub state: Option<State>,
    /// Their named queue.
    pub queue: Option<String>,
    /// Their kind or their type.
    pub kind: Option<String>,
    /// One of their tags.
    pub tag: Option<String>,
}

impl From<TaskFilter> for Filter {
    fn from(TaskFilter { run, state, queue, kind, tag }: TaskFilter) -> Self {
        let filter = run.map(Into::into).into_iter().fold(Self::all(), Self::run);
        let filter = state.into_iter().fold(filter, Self::state);
        let filter = queue.into_iter().fold(filter, Self::queue);
        tag.into_iter().fold(kind.into_iter().fold(filter, of_kind_or_type), Self::tag)
    }
}

/// Tasks, oldest first.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TaskPage {
    /// Those of this page.
    pub tasks: Vec<Task>,
    /// The `after` of the next page.
    pub next: Option<i64>,
}

/// All that is known of one task.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TaskDetail {
    /// The task with its result.
    #[serde(flatten)]
    pub task: Task,
    /// Why it is in its state, as a clause that follows its name.
    pub why: String,
    /// What the file says under its type, or a work's own input.
    pub input: Value,
    /// What its handler has saved to go on from.
    pub checkpoint: Value,
    /// `null` is no limit.
    pub max_attempts: Option<u32>,
    /// Higher starts first.
    pub priority: i32,
    /// Its tags.
    pub tags: Vec<String>,
    /// The conditions and the group that a worker must have.
    pub requires: Vec<String>,
    /// Tasks with one key are limited together.
    pub key: Option<String>,
    /// Its latest 100 attempts that failed or were interrupted, oldest first.
    pub history: Vec<Attempt>,
    /// The length of its log, in bytes.
    pub log_length: u64,
}

/// An attempt that went wrong.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// `failed`, `timed-out`, `interrupted`, `crashed` or `cancelled`.
    pub end: &'static str,
    /// When it started.
    pub started_at: Time,
    /// When it ended.
    pub ended_at: Time,
    /// The error, and then its causes.
    pub errors: Vec<String>,
}

impl Operations {
    /// The stored work with this id.
    ///
    /// # Errors
    /// [`UnknownWork`](workchain::Error::UnknownWork).
    pub async fn find_task(&self, id: i64) -> Result<WorkDetail> {
        Ok(self.queue.get(id.into()).await?.ok_or(workchain::Error::UnknownWork(id.into()))?)
    }

    /// Those of these works that are stored, oldest first.
    pub(super) async fn works(&self, ids: Vec<WorkId>) -> Result<Vec<WorkInfo>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let listing = Listing::new(Filter::all().ids(ids)).limit(usize::MAX);
        Ok(self.queue.list(listing).await?.into_iter().collect())
    }

    /// One page of the tasks that match, from the one that follows the id `after`.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) unless `limit` is from 1 to 1,000.
    pub async fn tasks(
        &self,
        filter: TaskFilter,
        after: Option<i64>,
        limit: usize,
    ) -> Result<TaskPage> {
        let listing = Listing::new(filter).limit(page_limit(limit)?);
        let listing = after.map(Into::into).into_iter().fold(listing, Listing::after);
        let page = self.queue.list(listing).await?;
        let next = page.next_page().and(page.last()).map(|last| last.id().into());
        Ok(TaskPage { tasks: page.iter().map(Task::of).collect(), next })
    }

    /// The latest alerts on this crate's own channels that could not be sent, newest first.
    pub async fn failed_alerts(&self, max: usize) -> Result<Vec<WorkInfo>> {
        let failed = Filter::all().state(State::Failed);
        let failed = Listing::new(kinds_of_alerts().into_iter().fold(failed, Filter::kind));
        Ok(self.queue.list(failed.newest_first().limit(max)).await?.into_iter().collect())
    }

    /// Up to `max` bytes of a task's log, from the byte `from` on. Each byte of a password is a `*`.
    pub async fn log(&self, task: i64, from: u64, max: u64) -> Result<Vec<u8>> {
        // It reads past both ends, to recognize a password that one of them cuts from its URL.
        const MARGIN: u64 = 4096;
        let start = from.saturating_sub(MARGIN);
        let mut log = self.queue.log(task.into(), start, max.saturating_add(2 * MARGIN)).await?;
        overwrite_passwords(&mut log);
        log.drain(..log.len().min((from - start) as usize));
        log.truncate(max.try_into().unwrap_or(usize::MAX));
        Ok(log)
    }

    /// All that is known of one task.
    ///
    /// # Errors
    /// Those of [`find_task`](Self::find_task).
    pub async fn task_detail(&self, id: i64) -> Result<TaskDetail> {
        let work = self.find_task(id).await?;
        let input = match Role::of(&work) {
            Role::Foreign => work.input()?,
            // No file has written their input.
            Role::Plumbing | Role::Task("group") => Value::Null,
            _ => spec_of(&work).unwrap_or_default(),
        };
        let output = self.queue.outputs([work.id()]).await?;
        let cause = self.works(Vec::from_iter(work.cause())).await?;
        let attempt = |attempt: &workchain::Attempt| Attempt {
            end: match attempt.end() {
                AttemptEnd::TimedOut => "timed-out",
                AttemptEnd::Interrupted => "interrupted",
                AttemptEnd::Crashed => "crashed",
                AttemptEnd::Cancelled => "cancelled",
                _ => "failed",
            },
            started_at: attempt.started_at().into(),
            ended_at: attempt.ended_at().into(),
            errors: attempt.errors().iter().map(|error| without_passwords(error)).collect(),
        };
        Ok(TaskDetail {
            task: self.task_with_result(&work, output.first(), cause.first()).await?,
            why: brief(&self.why(&work).await?),
            input: value_without_passwords(input),
            checkpoint: value_without_passwords(work.checkpoint()?.unwrap_or_default()),
            max_attempts: work.max_attempts(),
            priority: work.priority(),
            tags: work.tags().to_vec(),
            requires: work.requires().iter().map(ToString::to_string).collect(),
            key: work.key().map(str::to_owned),
            history: work.history().iter().map(attempt).collect(),
            log_length: work.log_length(),
        })
    }
}
