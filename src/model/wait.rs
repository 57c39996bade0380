//! Why a job is not running.

use std::fmt;
use std::time::SystemTime;

use super::{Condition, RunId, Scope, WorkId};

/// One reason why an unfinished job is not running.
///
/// `Display` writes the reason as a clause to put after the job's name, such as "waits because its workers are
/// overloaded".
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// These parents, or ancestors of theirs, have not finished.
    Parents(Vec<WorkId>),
    /// The job's expansion has not finished.
    Expansion,
    /// The job is parked until it is sent one of these signals.
    Signal(Vec<String>),
    /// The job is parked until this run of its child jobs has finished.
    Child(RunId),
    /// The job's delay, backoff, snooze or sleep ends at this time, or its wait for a signal times out then.
    Until(SystemTime),
    /// The job's run, its named queue or the whole queue is paused.
    Paused(Scope),
    /// This earlier run with the same unique name, schedule or backfill must finish first.
    EarlierRun(RunId),
    /// The job is in an expansion that [waits for its turn](crate::Context::expand_in_turn), because this many others
    /// are in progress.
    EarlierExpansions(u32),
    /// This job under the same unique name was cancelled, and its handler has not ended.
    StoppingHandler(WorkId),
    /// As many jobs with this key as the named queue allows are already running, or will start before this job.
    KeyLimit(String),
    /// This named queue is already running as many jobs as its limit allows.
    QueueLimit(String),
    /// The rate limit of the job's named queue allows no start before this time.
    RateLimit(SystemTime),
    /// This condition does not hold on the workers that could take the job.
    Condition(Condition),
    /// The workers that could take the job are over their limit for CPU or memory use.
    Overload,
    /// No running worker handles this kind.
    NoWorker(String),
    /// The job's input has this [version](crate::Job::VERSION), and the running workers for its kind know only earlier
    /// ones.
    NewerVersion(u32),
    /// No running worker for the job's kind serves this named queue.
    QueueNotServed(String),
    /// No running worker that could take the job has this custom merger.
    NoMerger(String),
    /// The worker that was running the job, or had reserved it, has died. The next worker to start recovers the job.
    DeadWorker,
    /// The job is ready, and waits only for the jobs that start before it.
    Turn,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moment = |time: &SystemTime| {
            jiff::Timestamp::try_from(*time)
                .map_or_else(|_| format!("{time:?}"), |at| at.to_string())
        };
        match self {
            Self::Parents(parents) => match parents.as_slice() {
                [only] => write!(f, "waits for its parent, job {only}"),
                _ => write!(f, "waits for {} of its parents", parents.len()),
            },
            Self::Expansion => f.write_str("waits for the jobs that it added"),
            Self::Signal(names) => {
                let names = Vec::from_iter(names.iter().map(|name| format!("{name:?}")));
                write!(f, "waits for the signal {}", names.join(" or "))
            }
            Self::Child(run) => write!(f, "waits for run {run}, which it has called"),
            Self::Until(time) => write!(f, "is due at {}", moment(time)),
            Self::Paused(Scope::All) => f.write_str("waits because the whole queue is paused"),
            Self::Paused(Scope::Queue(queue)) => {
                write!(f, "waits because queue {queue:?} is paused")
            }
            Self::Paused(Scope::Run(run)) => write!(f, "waits because run {run} is paused"),
            Self::EarlierRun(run) => write!(f, "waits for run {run} to finish"),
            Self::EarlierExpansions(at_once) => {
                write!(
                    f,
                    "waits for its turn, since its expansion is one of several that run {at_once} at a time"
                )
            }
            Self::StoppingHandler(work) => {
                write!(f, "waits for the handler of job {work} to stop")
            }
            Self::KeyLimit(key) => write!(f, "waits for other jobs with the key {key:?}"),
            Self::QueueLimit(queue) => write!(f, "waits because queue {queue:?} is at its limit"),
            Self::RateLimit(time) => write!(f, "is held by a rate limit until {}", moment(time)),
            Self::Condition(condition) => write!(f, "waits for the condition {condition}"),
            Self::Overload => f.write_str("waits because its workers are overloaded"),
            Self::NoWorker(kind) => write!(f, "has no live worker for the kind {kind:?}"),
            Self::NewerVersion(version) => {
                write!(f, "waits for a program that knows version {version} of its input")
            }
            Self::QueueNotServed(queue) => {
                write!(f, "has no live worker that serves the named queue {queue:?}")
            }
            Self::NoMerger(merger) => write!(f, "has no live worker with the merger {merger:?}"),
            Self::DeadWorker => f.write_str("lost its worker, and waits for another to recover it"),
            Self::Turn => f.write_str("is ready, and waits for its turn"),
        }
    }
}
