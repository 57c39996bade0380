//! The attempts that run in this process: stopping them, their timers, and their updates, which
//! are their progress and their logs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::Result;
use crate::engine::finish::AttemptResult;
use crate::engine::{AttemptControl, AttemptId, Claim, Txn};
use crate::host::{Awake, Clock, KeepAwake};
use crate::model::{Json, LaneKey, Log, Millis, StopReason, WorkerId, time};

/// Updates are stored at most this often.
const UPDATE_PAUSE: Duration = Duration::from_millis(100);

/// An attempt stays here until its result has been committed.
pub(super) struct RunningAttempts {
    by_id: foldhash::HashMap<AttemptId, RunningAttempt>,
    clock: Clock,
    keep_awake: KeepAwake,
    /// When their updates are next to be stored, and when they last were.
    store_at: Option<Instant>,
    stored_at: Option<Instant>,
    /// `on_timers` has found that time come, and has taken the updates from the handlers.
    is_collected: bool,
}

/// Durations are instants on the steady clock, except for `grace`.
pub(super) struct RunningAttempt {
    pub lane: Arc<LaneKey>,
    pub is_suspect: bool,
    pub batch: Option<AttemptId>,
    has_ended: bool,
    control: Arc<AttemptControl>,
    grace: Duration,
    timeout_at: Option<Duration>,
    deadline_at: Option<Millis>,
    drop_at: Option<Duration>,
    sleeps: Vec<(Duration, oneshot::Sender<()>)>,
    /// Progress that has been taken from the handler, and is not committed yet.
    progress: Option<Option<Json>>,
    /// The same of its log, and how many bytes come before that.
    log: Vec<u8>,
    log_start: i64,
    _awake: Option<Awake>,
}

impl RunningAttempt {
    /// Takes the handler's new updates. Returns whether any is not committed.
    fn collect(&mut self) -> bool {
        self.progress = self.control.take_progress().or(self.progress.take());
        self.control.log().hand_over(&mut self.log);
        self.has_updates()
    }

    fn has_updates(&self) -> bool {
        self.progress.is_some() || !self.log.is_empty()
    }

    fn store_updates(&self, id: AttemptId, with_progress: bool, txn: &mut Txn<'_>) -> Result<()> {
        if let Some(progress) = self.progress.as_ref().filter(|_| with_progress) {
            txn.progress(id, progress.as_ref())?;
        }
        if self.log.is_empty() { Ok(()) } else { txn.log(id, self.log_start, &self.log) }
    }

    fn stop(&mut self, reason: StopReason, drop_at: Duration) {
        if !self.has_ended {
            self.control.stop(reason);
            self.drop_at = Some(self.drop_at.map_or(drop_at, |earlier| earlier.min(drop_at)));
            (self.timeout_at, self.deadline_at) = (None, None);
            self.sleeps.clear();
        }
    }

    fn has_timer(&self) -> bool {
        self.timeout_at.or(self.drop_at).is_some()
            || self.deadline_at.is_some()
            || !self.sleeps.is_empty()
    }
}

impl RunningAttempts {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            by_id: Default::default(),
            clock,
            keep_awake: KeepAwake::default(),
            store_at: None,
            stored_at: None,
            is_collected: false,
        }
    }

    /// On the steady clock.
    pub(super) fn now(&self) -> Duration {
        self.clock.elapsed()
    }

    pub(super) fn begin(&mut self, claim: &Claim, grace: Duration) -> Arc<AttemptControl> {
        let control = Arc::new(AttemptControl::default());
        *control.log() = Log::after(claim.log_length.unsigned_abs());
        let attempt = RunningAttempt {
            lane: claim.info.lane.clone(),
            is_suspect: claim.is_suspect,
            batch: claim.batch,
            has_ended: false,
            control: control.clone(),
            grace,
            timeout_at: claim
                .info
                .options
                .timeout
                .map(|timeout| self.now() + time::duration(timeout)),
            deadline_at: claim.info.deadline_at,
            drop_at: None,
            sleeps: Vec::new(),
            progress: None,
            log: Vec::new(),
            log_start: claim.log_length,
            _awake: (claim.info.options.keeps_awake && self.clock.runs())
                .then(|| self.keep_awake.ask()),
        };
        self.by_id.insert(claim.info.attempt_id, attempt);
        control
    }

    /// Returns why it had been told to stop, or `None` if it is not known here.
    pub(super) fn end(&mut self, id: AttemptId) -> Option<Option<StopReason>> {
        let attempt = self.by_id.get_mut(&id)?;
        (attempt.has_ended, attempt.timeout_at, attempt.deadline_at, attempt.drop_at) =
            (true, None, None, None);
        attempt.sleeps.clear();
        attempt.control.log().close();
        attempt.collect();
        Some(attempt.control.reason().cloned())
    }

    pub(super) fn forget(&mut self, id: AttemptId) {
        self.by_id.remove(&id);
    }

    pub(super) fn forget_all_of(&mut self, worker: WorkerId) {
        self.by_id.retain(|id, _| id.worker != worker);
    }

    pub(super) fn contains(&self, id: AttemptId) -> bool {
        self.by_id.contains_key(&id)
    }

    /// Whether none of them can do anything until the clock moves.
    pub(super) fn are_all_asleep(&self) -> bool {
        let sleeps = |it: &&RunningAttempt| it.sleeps.iter().any(|(_, wake)| !wake.is_closed());
        // A batch's handler sleeps through the context of any one of its jobs.
        let batches =
            BTreeSet::from_iter(self.by_id.values().filter(sleeps).flat_map(|it| it.batch));
        self.by_id
            .values()
            .all(|it| sleeps(&it) || it.batch.is_some_and(|it| batches.contains(&it)))
    }

    pub(super) fn have_all_ended(&self, worker: WorkerId) -> bool {
        self.of(worker).all(|attempt| attempt.has_ended)
    }

    pub(super) fn of(&self, worker: WorkerId) -> impl Iterator<Item = &RunningAttempt> {
        self.by_id.iter().filter(move |(id, _)| id.worker == worker).map(|(_, attempt)| attempt)
    }

    /// Those that count against the concurrency: their handler is running, or `is_unstored` says that their
    /// result is not in the current transaction.
    pub(super) fn unfinished(
        &self,
        worker: WorkerId,
        is_unstored: impl Fn(AttemptId) -> bool,
    ) -> Vec<&RunningAttempt> {
        let own = self.by_id.iter().filter(|(id, _)| id.worker == worker);
        own.filter(|(id, attempt)| !attempt.has_ended || is_unstored(**id))
            .map(|(_, attempt)| attempt)
            .collect()
    }

    /// Oldest first, so that which of several ends first is the same in every run.
    fn in_order(
        &mut self,
        wanted: impl Fn(&RunningAttempt) -> bool,
    ) -> Vec<(&AttemptId, &mut RunningAttempt)> {
        let mut chosen: Vec<_> =
            self.by_id.iter_mut().filter(|(_, attempt)| wanted(attempt)).collect();
        chosen.sort_unstable_by_key(|(id, _)| **id);
        chosen
    }

    /// Stops those for which `reason` gives a reason and a grace period.
    pub(super) fn stop_where(
        &mut self,
        mut reason: impl FnMut(AttemptId, &LaneKey) -> Option<(StopReason, Duration)>,
    ) {
        let now = self.now();
        for (&id, attempt) in self.in_order(|_| true) {
            if let Some((reason, grace)) = reason(id, &attempt.lane) {
                attempt.stop(reason, now + grace);
            }
        }
    }

    pub(super) fn stop_all_of(&mut self, worker: WorkerId, reason: &StopReason, grace: Duration) {
        self.stop_where(|id, _| (id.worker == worker).then(|| (reason.clone(), grace)));
    }

    pub(super) fn cancel(&mut self, id: AttemptId) {
        let now = self.now();
        if let Some(attempt) =
            self.by_id.get_mut(&id).filter(|attempt| attempt.control.reason().is_none())
        {
            attempt.stop(StopReason::Cancelled, now + attempt.grace);
        }
    }

    /// Drops every handler, and forgets them all.
    pub(super) fn abandon(&mut self) {
        for attempt in std::mem::take(&mut self.by_id).into_values() {
            attempt.control.order_drop();
            attempt.control.stop(StopReason::Superseded);
        }
    }

    /// `wake` is dropped if the attempt is stopped first.
    pub(super) fn sleep(&mut self, id: AttemptId, length: Duration, wake: oneshot::Sender<()>) {
        let until = self.now() + length;
        if let Some(attempt) =
            self.by_id.get_mut(&id).filter(|it| it.control.reason().is_none() && !it.has_ended)
        {
            attempt.sleeps.retain(|(_, wake)| !wake.is_closed());
            attempt.sleeps.push((until, wake));
        }
    }

    /// After a step of the clock, which may have moved them.
    pub(super) fn stored_deadlines(&self, txn: &mut Txn<'_>) -> Result<Vec<(AttemptId, Millis)>> {
        let mut deadlines = Vec::new();
        for (&id, _) in self.by_id.iter().filter(|(_, attempt)| attempt.deadline_at.is_some()) {
            let stored = txn.held_by(id)?.and_then(|row| row.graph_state.deadline_at);
            deadlines.extend(stored.map(|deadline| (id, deadline)));
        }
        Ok(deadlines)
    }

    pub(super) fn move_deadlines(&mut self, deadlines: Vec<(AttemptId, Millis)>) {
        for (id, deadline) in deadlines {
            self.by_id.entry(id).and_modify(|attempt| attempt.deadline_at = Some(deadline));
        }
    }

    /// Without the `wall` clock's time, no deadline passes.
    pub(super) fn on_timers(&mut self, real: Instant, wall: Option<Millis>) {
        if self.store_at.is_some_and(|at| at <= real) {
            self.collect();
            self.is_collected = true;
        }
        let now = self.now();
        for (_, attempt) in self.in_order(RunningAttempt::has_timer) {
            // A sleep that ends before the timeout is woken, even if both have passed by now.
            let limit = attempt.timeout_at.map_or(now, |timeout| timeout.min(now));
            for (_, wake) in attempt.sleeps.extract_if(.., |(until, _)| *until <= limit) {
                let _ = wake.send(());
            }
            let reason = if attempt.deadline_at.is_some_and(|deadline| Some(deadline) <= wall) {
                Some(StopReason::Deadline)
            } else {
                attempt.timeout_at.filter(|&timeout| timeout <= now).map(|_| StopReason::Timeout)
            };
            if let Some(reason) = reason {
                // For a handler that never checks for a stop, grace would only stretch the limit.
                let grace =
                    if attempt.control.is_heeded() { attempt.grace } else { Duration::ZERO };
                attempt.stop(reason, now + grace);
            }
            if attempt.drop_at.take_if(|at| *at <= now).is_some() {
                attempt.control.order_drop();
            }
        }
    }

    /// On the steady clock.
    pub(super) fn next_timer(&self) -> Option<Duration> {
        let steady = self.by_id.values().flat_map(|attempt| {
            let sleeps = attempt.sleeps.iter().map(|(until, _)| *until);
            attempt.timeout_at.into_iter().chain(attempt.drop_at).chain(sleeps)
        });
        steady.min()
    }

    pub(super) fn next_deadline(&self) -> Option<Millis> {
        self.by_id.values().filter_map(|attempt| attempt.deadline_at).min()
    }

    /// Returns whether any has updates that are not committed yet.
    fn collect(&mut self) -> bool {
        self.by_id.values_mut().fold(false, |any, attempt| attempt.collect() | any)
    }

    pub(super) fn store_updates_soon(&mut self) {
        let earliest = self.stored_at.map(|last| last + UPDATE_PAUSE);
        self.store_at.get_or_insert(earliest.unwrap_or_else(Instant::now));
    }

    /// Returns whether there are any.
    pub(super) fn store_updates_in_next_round(&mut self) -> bool {
        let has_updates = self.collect();
        self.store_at = has_updates.then(Instant::now).or(self.store_at);
        has_updates
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.store_at.filter(|_| !self.by_id.is_empty())
    }

    pub(super) fn in_transaction(&self, txn: &mut Txn<'_>) -> Result<()> {
        if !self.is_collected {
            return Ok(());
        }
        let with_updates = || self.by_id.iter().filter(|(_, attempt)| attempt.has_updates());
        txn.store.lock_works(&Vec::from_iter(with_updates().map(|(id, _)| id.work)))?;
        with_updates().try_for_each(|(&id, attempt)| attempt.store_updates(id, true, txn))
    }

    /// Call it before the result is stored. Only an attempt that was stopped keeps its progress.
    pub(super) fn store_last_updates(
        &self,
        result: &AttemptResult,
        txn: &mut Txn<'_>,
    ) -> Result<()> {
        let Some(attempt) = self.by_id.get(&result.attempt_id) else { return Ok(()) };
        attempt.store_updates(result.attempt_id, result.stop.is_some(), txn)
    }

    pub(super) fn after_commit(&mut self) {
        if std::mem::take(&mut self.is_collected) {
            for attempt in self.by_id.values_mut() {
                attempt.progress = None;
                attempt.log_start += std::mem::take(&mut attempt.log).len() as i64;
            }
            (self.store_at, self.stored_at) = (None, Some(Instant::now()));
        }
    }
}
