//! What one attempt knows of its steps, and when it is to park.
//!
//! A sleep, a wait or a call that cannot end yet is *blocked*. In async code it then stays pending until
//! none of the attempt's steps is at work, which a step is until its write has been answered. Then the
//! runner drops the handler. Where there is no runner, as in a pulled job, the blocked steps return
//! [`Error::Parked`], and so does every later step. In blocking code they do that at once. Either way the
//! attempt ends as parked, whatever the handler returns.
//!
//! Steps that run side by side give their results in the order of their records, so that a race between
//! them has the same winner in each replay. A step whose turn has not come only yields, and does not
//! wait, since the handler may never come to the earlier one.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use tokio::sync::{Notify, OnceCell};

use super::step_cache::Recorded;
use crate::engine::AttemptOutcome;
use crate::host::{lock, yield_once};
use crate::model::{StepInfo, bounds};
use crate::{Error, Result};

/// How often a step yields to earlier ones. The handler may keep one of those, and never poll it again.
const MOST_YIELDS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// The steps of earlier attempts, which are read at the first step of this one.
    pub(crate) recorded: OnceCell<Arc<Recorded>>,
    state: Mutex<State>,
    ended: Notify,
    /// Where there is no runner, it tells the blocked steps that the attempt may be able to park, or has ended.
    may_park: Notify,
}

#[derive(Debug, Default)]
struct State {
    names: foldhash::HashSet<String>,
    /// The number and the size of the steps that this attempt has added.
    added: (usize, usize),
    at_work: usize,
    /// How far the handler has come among the steps of earlier attempts.
    replayed: usize,
    /// The places of the steps that are yielding to earlier ones in a replay.
    replays: BTreeSet<usize>,
    /// The writes of steps that have yet to give their results, in the order in which they were sent.
    writes: BTreeSet<usize>,
    /// A sleep or a wait was refused for running beside another step, and so is each later one.
    has_raced: bool,
    /// Rises whenever a step begins or ends.
    changes: u64,
    blocked: Vec<String>,
    /// The task that runs an async handler, and can drop it.
    runner: Option<Waker>,
    has_runner: bool,
    /// The changes at the last poll in which the handler could have been parked.
    quiet_at: Option<u64>,
    interruption: Option<Interruption>,
    has_ended: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Interruption {
    Parked,
    /// The test kit has asked for it.
    Crashed,
}

/// A step that has begun, and is neither blocked nor over.
pub(super) struct AtWork<'a>(&'a Journal);

impl Drop for AtWork<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.at_work -= 1);
    }
}

/// A step's place among `replays` or `writes`, until it has given its result.
struct Place<'a> {
    journal: &'a Journal,
    among: fn(&mut State) -> &mut BTreeSet<usize>,
    number: usize,
}

impl Place<'_> {
    async fn yield_to_earlier(&self) {
        for _ in 0..MOST_YIELDS {
            if (self.among)(&mut self.journal.state()).first().is_none_or(|&it| it >= self.number) {
                break;
            }
            yield_once().await;
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        (self.among)(&mut self.journal.state()).remove(&self.number);
    }
}

/// A step that cannot end yet, for as long as the handler waits for it.
struct Blocked<'a>(&'a Journal, &'a str);

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.0.change(|state| {
            if state.interruption.is_none() {
                state.blocked.retain(|name| name != self.1);
            }
        });
    }
}

impl Journal {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// A step may be polled by another task than the handler's, so the runner is woken to look.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        state.changes += 1;
        let may_park =
            state.interruption.is_some() || (state.at_work == 0 && !state.blocked.is_empty());
        let (runner, has_runner) = (state.runner.take_if(|_| may_park), state.has_runner);
        drop(state);
        runner.into_iter().for_each(Waker::wake);
        if may_park && !has_runner {
            self.may_park.notify_waiters();
        }
    }

    pub(super) fn begin(&self, name: &str) -> Result<AtWork<'_>> {
        bounds::check_name("name of a step", name)
            .map_err(|it| Error::in_step(name, it.to_string()))?;
        let mut state = self.state();
        if state.interruption.is_some() || state.has_ended {
            return Err(Error::Parked);
        }
        if !state.names.insert(name.to_owned()) {
            let reason = format!(
                "another step has this name. In a loop, put the index in the name, as in \"{name}-1\""
            );
            return Err(Error::in_step(name, reason));
        }
        (state.at_work, state.changes) = (state.at_work + 1, state.changes + 1);
        Ok(AtWork(self))
    }

    /// Yields once if steps that were recorded before `place` have not been replayed yet, so that they return first.
    pub(super) async fn replay_in_order(&self, place: usize) {
        if place > self.state().replayed {
            self.state().replays.insert(place);
            let place = Place { journal: self, among: |state| &mut state.replays, number: place };
            // The steps beside it begin meanwhile.
            yield_once().await;
            place.yield_to_earlier().await;
        }
        let replayed = &mut self.state().replayed;
        *replayed = (place + 1).max(*replayed);
    }

    /// Makes a write that may record a step, and lets the steps of earlier writes go first.
    pub(super) async fn write_in_order<T>(&self, write: impl Future<Output = T>) -> T {
        let sent = {
            let writes = &mut self.state().writes;
            let number = writes.last().map_or(0, |last| last + 1);
            writes.insert(number);
            Place { journal: self, among: |state| &mut state.writes, number }
        };
        let outcome = write.await;
        sent.yield_to_earlier().await;
        outcome
    }

    /// Call it before a sleep or a wait for a signal begins. Where no runner sees which steps the handler
    /// still waits for, one that had lost a race would park the job all the same, perhaps for ever.
    pub(super) async fn refuse_race(&self, name: &str) -> Result<()> {
        if self.state().has_runner {
            return Ok(());
        }
        // The steps beside it begin meanwhile.
        yield_once().await;
        let mut state = self.state();
        state.has_raced |= state.at_work + state.blocked.len() > 1;
        let reason = "a sleep or a wait for a signal cannot run beside another step here. Await them \
                      one after the other, or give the wait a timeout in place of a race";
        if state.has_raced { Err(Error::in_step(name, reason)) } else { Ok(()) }
    }

    /// A step whose code has failed can be tried again under its name.
    pub(super) fn release(&self, name: &str) {
        self.state().names.remove(name);
    }

    /// Refuses a step that the job has no room for. Call it before the step's code runs too.
    pub(super) fn check_room(&self, name: &str, bytes: usize) -> Result<()> {
        let (earlier, added) = (self.recorded.get(), self.state().added);
        let count = earlier.map_or(0, |it| it.count) + added.0 + 1;
        let bytes = earlier.map_or(0, |it| it.bytes) + added.1 + bytes;
        bounds::check("the number of the job's steps", count, bounds::STEPS, "steps")
            .and(bounds::check("the sum of the job's steps", bytes, bounds::STEP_BYTES, "bytes"))
            .map_err(|error| Error::in_step(name, error.to_string()))
    }

    pub(super) fn count(&self, step: &StepInfo) {
        let added = &mut self.state().added;
        *added = (added.0 + 1, added.1 + step.weight());
    }

    /// For a step that cannot end yet. With `may_stay_pending` and a runner, it gives its error only if the
    /// attempt has ended, to a task that has outlived the handler.
    pub(super) async fn block(
        &self,
        name: &str,
        at_work: AtWork<'_>,
        may_stay_pending: bool,
    ) -> Error {
        let ended = self.ended.notified();
        let (mut stays_pending, mut has_runner) = (false, false);
        self.change(|state| {
            state.blocked.push(name.to_owned());
            (stays_pending, has_runner) = (may_stay_pending && !state.has_ended, state.has_runner);
            if !stays_pending {
                state.interruption.get_or_insert(Interruption::Parked);
            }
        });
        let _blocked = Blocked(self, name);
        drop(at_work);
        if stays_pending && has_runner {
            ended.await;
        } else if stays_pending {
            self.park_after_other_steps().await;
        }
        Error::Parked
    }

    /// Does for a blocked step what a runner would. Its error may make the handler drop the steps beside it,
    /// so it waits until each of those has been recorded or is blocked too.
    async fn park_after_other_steps(&self) {
        let mut quiet_at = None;
        loop {
            let may_park = self.may_park.notified();
            {
                let mut state = self.state();
                if state.has_ended || state.interruption.is_some() {
                    return;
                }
                if quiet_at == Some(state.changes) {
                    state.interruption = Some(Interruption::Parked);
                    return;
                }
                quiet_at = (state.at_work == 0).then_some(state.changes);
            }
            match quiet_at {
                // A step is not known before its first poll, so the handler gets one more.
                Some(_) => yield_once().await,
                None => may_park.await,
            }
        }
    }

    /// Ends the attempt as the death of its process would.
    pub(super) async fn crash(&self, may_stay_pending: bool) -> Error {
        let ended = self.ended.notified();
        self.change(|state| state.interruption = Some(Interruption::Crashed));
        if may_stay_pending && self.state().has_runner {
            ended.await;
        }
        Error::Parked
    }

    pub(super) fn expect_runner(&self) {
        self.state().has_runner = true;
    }

    /// The runner calls it whenever the handler is pending, and drops the handler if it says so.
    pub(super) fn must_interrupt(&self, runner: &Waker) -> bool {
        let mut state = self.state();
        if !state.has_runner {
            return false;
        }
        if state.interruption == Some(Interruption::Crashed) {
            return true;
        }
        if state.at_work > 0 || state.blocked.is_empty() {
            state.runner = Some(runner.clone());
            return false;
        }
        // A set of futures may have yielded before it has polled all, so the handler gets one more poll.
        let changes = state.changes;
        if state.quiet_at.replace(changes) != Some(changes) {
            runner.wake_by_ref();
            return false;
        }
        state.interruption = Some(Interruption::Parked);
        true
    }

    /// Returns how the attempt has ended, if that is not for the handler to say.
    pub(super) fn end(&self) -> Option<AttemptOutcome> {
        let mut state = self.state();
        (state.has_ended, state.runner) = (true, None);
        let outcome = state.interruption.map(|interruption| match interruption {
            Interruption::Parked => AttemptOutcome::Parked(state.blocked.clone()),
            Interruption::Crashed => AttemptOutcome::Crashed,
        });
        let has_waiters = !state.names.is_empty();
        drop(state);
        if has_waiters {
            self.ended.notify_waiters();
            self.may_park.notify_waiters();
        }
        outcome
    }
}
