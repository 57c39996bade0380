//! What a language is shown of stored things.

use serde::Serialize;
use workchain::{AttemptEnd, Context, RunId, ScheduleInfo, State, WorkDetail, WorkId, WorkInfo};

use crate::error::Result;
use crate::object::Json;
use crate::time::Time;

#[derive(Serialize)]
pub(crate) struct WorkView<'a> {
    id: WorkId,
    run: RunId,
    kind: &'a str,
    label: &'a str,
    queue: &'a str,
    state: State,
    tags: &'a [String],
    attempts: u32,
    error: Option<&'a str>,
    progress: Option<Json>,
    created_at: Time,
    due_at: Option<Time>,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl<'a> WorkView<'a> {
    pub(crate) fn of(work: &'a WorkInfo) -> Result<Self> {
        Ok(Self {
            id: work.id(),
            run: work.run(),
            kind: work.kind(),
            label: work.label(),
            queue: work.queue(),
            state: work.state(),
            tags: work.tags(),
            attempts: work.attempts(),
            error: work.error(),
            progress: work.progress()?,
            created_at: Time(work.created_at()),
            due_at: work.due_at().map(Time),
            started_at: work.started_at().map(Time),
            finished_at: work.finished_at().map(Time),
        })
    }
}

#[derive(Serialize)]
pub(crate) struct DetailView<'a> {
    #[serde(flatten)]
    work: WorkView<'a>,
    input: Json,
    output: Option<Json>,
    history: Vec<EndedAttemptView>,
}

#[derive(Serialize)]
struct EndedAttemptView {
    started_at: Time,
    ended_at: Time,
    end: AttemptEnd,
    error: String,
    count: u32,
}

impl<'a> DetailView<'a> {
    pub(crate) fn of(work: &'a WorkDetail) -> Result<Self> {
        let history = work.history().iter().map(|attempt| EndedAttemptView {
            started_at: Time(attempt.started_at()),
            ended_at: Time(attempt.ended_at()),
            end: attempt.end(),
            error: attempt.errors().join(": "),
            count: attempt.count(),
        });
        Ok(Self {
            work: WorkView::of(work)?,
            input: work.input()?,
            output: (work.state() == State::Succeeded).then(|| work.output()).transpose()?,
            history: history.collect(),
        })
    }
}

#[derive(Serialize)]
pub(crate) struct ScheduleView<'a> {
    name: &'a str,
    enabled: bool,
    next_slot: Option<Time>,
}

impl<'a> ScheduleView<'a> {
    pub(crate) fn of(schedule: &'a ScheduleInfo) -> Self {
        let next_slot = schedule.next_slot().map(Time);
        Self { name: schedule.name(), enabled: schedule.is_enabled(), next_slot }
    }
}

/// What a handler can know of its attempt.
#[derive(Serialize)]
pub(crate) struct AttemptView {
    id: WorkId,
    run: RunId,
    tags: Vec<String>,
    attempt: u32,
    is_last_attempt: bool,
    idempotency_key: String,
    scheduled_for: Option<Time>,
}

impl AttemptView {
    pub(crate) fn of(context: &Context) -> Self {
        Self {
            id: context.id(),
            run: context.run(),
            tags: context.tags().to_vec(),
            attempt: context.attempt(),
            is_last_attempt: context.is_last_attempt(),
            idempotency_key: context.idempotency_key(),
            scheduled_for: context.scheduled_for().map(Time),
        }
    }
}
