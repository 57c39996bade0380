//! The options that users give, and what they become in the library.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use workchain::{
    Backoff, Chain, Condition, Durability, Filter, Merger, Missed, Overlap, Queue, QueueBuilder,
    RunId, Schedule, State, When, Work, WorkId, WorkerBuilder,
};

use crate::error::{Error, Result};
use crate::time::{Seconds, Time};

/// Calls a builder's method with each value of an option, which can have none.
trait With: Sized {
    fn with<T>(self, values: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }

    fn with_length(
        self,
        length: Option<Seconds>,
        set: fn(Self, std::time::Duration) -> Self,
    ) -> Self {
        self.with(length.map(|it| it.0), set)
    }

    fn when_set(self, is_set: bool, set: fn(Self) -> Self) -> Self {
        if is_set { set(self) } else { self }
    }
}

impl<T> With for T {}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueueOptions {
    durability: Option<Durability>,
    busy_timeout: Option<Seconds>,
}

impl QueueOptions {
    pub(crate) fn builder(self) -> QueueBuilder {
        Queue::builder()
            .with(self.durability, QueueBuilder::durability)
            .with_length(self.busy_timeout, QueueBuilder::busy_timeout)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WorkOptions {
    label: Option<String>,
    tags: Vec<String>,
    queue: Option<String>,
    key: Option<String>,
    priority: Option<i32>,
    requires: Vec<Condition>,
    max_attempts: Option<u32>,
    at_most_once: bool,
    may_fail: bool,
    keep_awake: bool,
    backoff: Option<BackoffOptions>,
    delay: Option<Seconds>,
    run_at: Option<Time>,
    expires_after: Option<Seconds>,
    timeout: Option<Seconds>,
    deadline: Option<Seconds>,
    when: Option<When>,
    merger: Option<MergerName>,
    /// The field that gets the list of the parents' outputs.
    parents: Option<String>,
    after: Vec<WorkId>,
}

/// The mergers that an option can name. The library's type would also accept `custom` and `collect`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum MergerName {
    Overwrite,
    Arrays,
    None,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a Backoff, which has a `wait`")]
struct BackoffOptions {
    wait: Seconds,
    growth: Growth,
    cap: Option<Seconds>,
    jitter: Option<f64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Growth {
    Exponential,
    Linear,
    Fixed,
}

impl From<BackoffOptions> for Backoff {
    fn from(BackoffOptions { wait, growth, cap, jitter }: BackoffOptions) -> Self {
        let backoff = match growth {
            Growth::Exponential => Self::exponential(wait.0),
            Growth::Linear => Self::linear(wait.0),
            Growth::Fixed => Self::fixed(wait.0),
        };
        backoff.with_length(cap, Self::cap).with(jitter, Self::jitter)
    }
}

impl WorkOptions {
    pub(crate) fn applied_to(&self, work: Work) -> Result<Work> {
        if self.parents.is_some() && self.merger.is_some() {
            let reason = "`parents` and `merger` both say what becomes of the parents' outputs";
            return Err(Error::Invalid(format!("{reason}, so give only one of them")));
        }
        let merger = self.merger.map(|name| match name {
            MergerName::Overwrite => Merger::Overwrite,
            MergerName::Arrays => Merger::Arrays,
            MergerName::None => Merger::None,
        });
        let work = work
            .with(&self.label, Work::label)
            .with(&self.tags, Work::tag)
            .with(&self.queue, Work::queue)
            .with(&self.key, Work::key)
            .with(self.priority, Work::priority)
            .with(self.requires.iter().cloned(), Work::requires)
            .with(self.max_attempts, Work::max_attempts)
            .when_set(self.at_most_once, Work::at_most_once)
            .when_set(self.may_fail, Work::may_fail)
            .when_set(self.keep_awake, Work::keep_awake)
            .with(self.backoff.map(Backoff::from), Work::backoff)
            .with_length(self.delay, Work::delay)
            .with(self.run_at.map(|it| it.0), Work::run_at)
            .with_length(self.expires_after, Work::expires_after)
            .with_length(self.timeout, Work::timeout)
            .with_length(self.deadline, Work::deadline)
            .with(self.when, Work::when)
            .with(
                self.parents.as_ref().map(Merger::collect).into_iter().chain(merger),
                Work::merger,
            )
            .with(self.after.iter().copied(), Work::after);
        Ok(work)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Selection {
    id: Option<WorkId>,
    run: Option<RunId>,
    kind: Option<String>,
    queue: Option<String>,
    tag: Option<String>,
    unique_name: Option<String>,
    state: Option<State>,
}

impl From<Selection> for Filter {
    fn from(selection: Selection) -> Self {
        Self::all()
            .with(selection.id, Self::id)
            .with(selection.run, Self::run)
            .with(selection.kind, Self::kind)
            .with(selection.queue, Self::queue)
            .with(selection.tag, Self::tag)
            .with(selection.unique_name, Self::unique_name)
            .with(selection.state, Self::state)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScheduleOptions {
    name: String,
    every: Option<Seconds>,
    cron: Option<String>,
    zone: Option<String>,
    missed: Option<MissedName>,
    overlap: Option<Overlap>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected \"latest\", \"none\" or the most slots to run")]
enum MissedName {
    Named(Missed),
    AtMost(u32),
}

/// Returns the IANA name of this machine's zone. A machine that has no zone set counts as UTC.
fn name_of_system_zone() -> Option<String> {
    let zone = TimeZone::system();
    let is_utc = || {
        zone.following(Timestamp::UNIX_EPOCH).next().is_none()
            && zone.to_offset(Timestamp::UNIX_EPOCH).seconds() == 0
    };
    zone.iana_name().or_else(|| is_utc().then_some("UTC")).map(str::to_owned)
}

impl ScheduleOptions {
    pub(crate) fn schedule_of(self, chain: Chain) -> Result<Schedule> {
        let invalid = |reason: &str| Error::Invalid(format!("invalid schedule: {reason}"));
        let schedule = match (self.every, self.cron) {
            (Some(every), None) => {
                Schedule::every(self.name, every.0).with(self.zone, Schedule::days_in)
            }
            (None, Some(cron)) => {
                let zone = self.zone.or_else(name_of_system_zone);
                let zone = zone
                    .ok_or_else(|| invalid("this machine's zone has no name, so give a `zone`"))?;
                Schedule::cron(self.name, cron, zone)
            }
            _ => return Err(invalid("it has either `every` or `cron`")),
        };
        let missed = self.missed.map(|missed| match missed {
            MissedName::Named(missed) => missed,
            MissedName::AtMost(slots) => Missed::All(slots),
        });
        Ok(schedule
            .chain(chain)
            .with(missed, Schedule::missed)
            .with(self.overlap, Schedule::overlap))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WorkerOptions {
    kinds: Vec<String>,
    concurrency: Option<usize>,
    queues: Option<Vec<String>>,
    /// The named conditions that it meets.
    conditions: Vec<Condition>,
    grace: Option<Seconds>,
}

impl WorkerOptions {
    pub(crate) fn builder(self, queue: &Queue) -> WorkerBuilder {
        queue
            .worker()
            .with(self.kinds, WorkerBuilder::pull)
            .with(self.concurrency, WorkerBuilder::concurrency)
            .with(self.queues, WorkerBuilder::queues)
            .with(self.conditions, |worker, condition| worker.condition(condition, true))
            .with_length(self.grace, WorkerBuilder::grace)
    }
}
