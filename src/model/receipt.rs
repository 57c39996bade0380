//! What an operation reports back.

use std::time::SystemTime;

use super::{Counts, Millis, Node, RunId, WorkId, time};

/// What an enqueue did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Enqueued {
    /// It stored a new run that no other is ahead of.
    Stored,
    /// It stored nothing, because work under the name is unfinished.
    Kept,
    /// It stored a new run that follows the work under the name.
    Appended,
    /// It stored a new run, and cancelled or displaced what was unfinished under the name.
    Replaced,
}

/// What an enqueue did, with ids that exist. Under [`Enqueued::Kept`] they are those of the run
/// that was kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) outcome: Enqueued,
    pub(crate) run: RunId,
    pub(crate) size: u32,
}

impl Receipt {
    /// What happened.
    pub fn outcome(&self) -> Enqueued {
        self.outcome
    }

    /// The run, to [wait](crate::Queue::wait) for or to cancel.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// The run's last work: its only one, or the end of its chain.
    pub fn work(&self) -> WorkId {
        self.run.work(self.size - 1)
    }

    /// Every work of the run, in the order in which they were added to the chain.
    pub fn works(&self) -> impl ExactSizeIterator<Item = WorkId> + DoubleEndedIterator + use<> {
        let run = self.run;
        (0..self.size).map(move |index| run.work(index))
    }

    /// The id that a node was given, when its [`Graph`](crate::Graph) was the start of the chain.
    /// `None` if another run was kept in its place.
    pub fn work_of(&self, node: Node) -> Option<WorkId> {
        (self.outcome != Enqueued::Kept && node.index < self.size)
            .then(|| self.run.work(node.index))
    }
}

/// What an [update](crate::Queue::update) did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Updated {
    /// The work was waiting, and has been changed.
    Applied,
    /// The work is running. That attempt goes on as it began, and any later one gets the change.
    AppliedToNextAttempt,
    /// The work has finished or was cancelled, and is unchanged.
    TooLate,
}

/// What was left when [`run_until_idle`](crate::WorkerBuilder::run_until_idle) returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Remaining {
    pub(crate) counts: Counts,
    pub(crate) next_due: Option<Millis>,
}

impl Remaining {
    /// How many works in the whole queue are unfinished.
    pub fn unfinished(&self) -> u64 {
        self.counts.unfinished()
    }

    /// All the queue's work, by state.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// When the next delay, backoff, rate limit or deadline ends, or the next slot comes.
    pub fn next_due(&self) -> Option<SystemTime> {
        self.next_due.map(time::system_time)
    }
}
