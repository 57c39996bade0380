//! The connection and the life of a transaction: beginning it, committing it, splitting a batch that
//! failed, and waiting before the next try.

use std::time::{Duration, Instant};

use super::clock_watch::ClockWatch;
use super::metrics::Metrics;
use super::pace::Runner;
use super::parts::Parts;
use super::pending_writes::WriteBatch;
use crate::engine::Txn;
use crate::engine::catalog::RulesCache;
use crate::host::Clock;
use crate::model::{Version, error_chain, time};
use crate::store::{Connection, StoreOptions};
use crate::{Error, Result};

/// Each refusal that has written makes its batch begin again. After this many, the batch is split.
const MOST_REFUSALS: usize = 16;
/// An async caller leaves a result to the writer's thread if storing it reads more jobs than this.
const MOST_READS_ON_CALLER: usize = 256;

pub(super) struct Committer {
    connection: Box<dyn Connection>,
    clock: Clock,
    busy_timeout: Duration,
    /// The commits that it has seen, and the rules as of those. A failed transaction leaves none.
    known: Option<(Version, RulesCache)>,
    random: fastrand::Rng,
    metrics: Metrics,
    clock_watch: ClockWatch,
    outage: Option<Outage>,
}

/// The time since the last round that succeeded.
struct Outage {
    began: Instant,
    retry_at: Option<Instant>,
    is_logged: bool,
}

/// Why a transaction was not committed.
enum CommitError {
    /// It could not begin, so nothing in the batch is the cause.
    NotBegun(Error),
    /// A request was refused after it had written. The batch leaves it out from now on.
    Refused,
    /// It is not for a caller's thread, since it would wait, take long, or drop a worker's handlers.
    LeftToWriter,
    Failed(Error),
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Committer {
    pub(super) fn new(
        connection: Box<dyn Connection>,
        options: &StoreOptions,
        seed: Option<u64>,
    ) -> Self {
        Self {
            connection,
            clock: options.clock.clone(),
            busy_timeout: options.busy_timeout,
            known: None,
            random: seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            metrics: Metrics::default(),
            clock_watch: ClockWatch::default(),
            outage: None,
        }
    }

    pub(super) fn connection(&self) -> &dyn Connection {
        &*self.connection
    }

    pub(super) fn do_upkeep(&mut self) {
        self.connection.do_upkeep();
    }

    pub(super) fn has_outage(&self) -> bool {
        self.outage.is_some()
    }

    /// Whether a commit may call the system's service manager, which can take seconds.
    pub(super) fn may_set_system_timer(&self) -> bool {
        self.known.as_ref().is_none_or(|(_, rules)| matches!(rules.wake_up, Some(Some(_))))
    }

    /// After a failure, no round begins before this.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.outage.as_ref()?.retry_at
    }

    pub(super) fn retry_at_once_if(&mut self, has_caller: bool) {
        if let Some(outage) = self.outage.as_mut().filter(|_| has_caller) {
            outage.retry_at = None;
        }
    }

    /// Whether the wall clock has been set, and the next transaction is to adjust for that.
    pub(super) fn has_clock_stepped(&self) -> bool {
        self.outage.is_none()
            && self.clock_watch.has_stepped(time::instant(self.clock.now()), self.clock.elapsed())
    }

    /// A server's connection tells its peers of several commits at once, at this time.
    pub(super) fn notify_at(&self) -> Option<Instant> {
        self.connection.notify_at()
    }

    pub(super) fn notify_peers(&mut self, is_closing: bool) {
        if self.notify_at().is_some_and(|at| is_closing || at <= Instant::now()) {
            self.connection.notify_peers();
        }
    }

    /// Commits all that waits. Returns an error only if the queue can never be written again.
    pub(super) fn run_round(&mut self, parts: &mut Parts, mut runner: Runner) -> Result<()> {
        let mut outcome = parts.writes.resolve_unknown(|| self.connection.has_landed());
        for batch in parts.begin_round() {
            outcome = match outcome {
                Ok(()) => self.commit_or_split(parts, batch, &mut runner),
                Err(error) => Err(parts.put_back(batch, error)),
            };
        }
        match &outcome {
            Ok(()) if self.outage.take().is_some() => tracing::info!("the queue can write again"),
            Ok(()) => {}
            Err(error) => self.back_off(parts, error),
        }
        parts.end_round();
        outcome.or_else(|error| if error.is_final() { Err(error) } else { Ok(()) })
    }

    /// Returns an error that is the store's, and not that of one request or result.
    fn commit_or_split(
        &mut self,
        parts: &mut Parts,
        mut batch: WriteBatch,
        runner: &mut Runner,
    ) -> Result<()> {
        // When two transactions wait for each other, one fails as busy, and the other is soon done.
        let (mut may_be_deadlock, mut refusals) = (batch.claims, 0);
        loop {
            match self.commit(parts, &mut batch, *runner) {
                Ok(()) => return Ok(()),
                Err(CommitError::LeftToWriter) => {
                    parts.leave_to_writer(batch);
                    return Ok(());
                }
                Err(CommitError::Refused) if refusals < MOST_REFUSALS => refusals += 1,
                Err(CommitError::Refused) => return self.commit_one_by_one(parts, batch, runner),
                Err(CommitError::Failed(Error::Busy)) if may_be_deadlock => may_be_deadlock = false,
                Err(
                    CommitError::NotBegun(error)
                    | CommitError::Failed(error @ Error::Unreachable { .. }),
                ) => {
                    return Err(parts.put_back(batch, error));
                }
                Err(CommitError::Failed(error)) => {
                    batch.skips_locks = matches!(error, Error::Busy);
                    return self.commit_one_by_one(parts, batch, runner);
                }
            }
        }
    }

    /// Gives each result and request a transaction of its own, so that a bad one fails alone.
    fn commit_one_by_one(
        &mut self,
        parts: &mut Parts,
        mut batch: WriteBatch,
        runner: &mut Runner,
    ) -> Result<()> {
        // A result that is applied again changes nothing, but an enqueue would store its work twice.
        if let Some((error, before)) = batch.may_have_landed.take().filter(|_| batch.has_requests())
            && !self.connection.begin(false).is_ok_and(|store| store.version() == before)
        {
            batch.answer(Err(error));
        }
        // The requests must keep their order, so nothing more of this round is left to the writer's thread.
        *runner = Runner::Writer;
        let mut outcome: Result<()> = Ok(());
        for mut single in batch.split() {
            let committed = match &outcome {
                Err(error) if error.is_transient() => Err(CommitError::NotBegun(error.clone())),
                _ => match self.commit(parts, &mut single, *runner) {
                    Err(CommitError::Refused) => self.commit(parts, &mut single, *runner),
                    committed => committed,
                },
            };
            match committed {
                Ok(()) | Err(CommitError::Refused | CommitError::LeftToWriter) => {}
                Err(CommitError::Failed(Error::Busy)) => parts.set_aside(single),
                Err(CommitError::NotBegun(error) | CommitError::Failed(error)) => {
                    let is_its_own = single.take_blame(&error);
                    let error = parts.put_back(single, error);
                    outcome = if is_its_own { outcome } else { Err(error) };
                }
            }
        }
        outcome
    }

    fn commit(
        &mut self,
        parts: &mut Parts,
        batch: &mut WriteBatch,
        runner: Runner,
    ) -> Result<(), CommitError> {
        let is_async = runner == Runner::AsyncCaller;
        let mut store = match self.connection.begin(batch.skips_locks || is_async) {
            Err(Error::Busy) if is_async => return Err(CommitError::LeftToWriter),
            begun => begun.map_err(CommitError::NotBegun)?,
        };
        let before = store.version();
        let known = self.known.take().filter(|(version, _)| *version == before);
        let is_foreign = known.is_none();
        if is_foreign {
            parts.note_foreign_commit();
        }

        // The transaction works on copies, which are kept only if it commits.
        let mut rules = known.map(|(_, rules)| rules).unwrap_or_default();
        let (mut random, mut clock_watch) = (self.random.clone(), self.clock_watch);
        let steady = self.clock.elapsed();
        let mut txn = Txn::new(&mut *store, &mut rules, &mut random, self.clock.now());
        let has_stepped = clock_watch.before(&mut txn, steady)?;
        txn.reads_left = is_async.then_some(MOST_READS_ON_CALLER);
        let changes = match parts.in_transaction(&mut txn, batch, &before, has_stepped) {
            Err(Error::TooLarge { .. }) if is_async => return Err(CommitError::LeftToWriter),
            changes => changes?.ok_or(CommitError::Refused)?,
        };
        if changes.ends_a_worker() && runner != Runner::Writer {
            return Err(CommitError::LeftToWriter);
        }
        let metrics = self.metrics.after(&mut txn, changes.ends_a_worker())?;
        clock_watch.after(&mut txn)?;

        let wrote = store.writes() > 0;
        if wrote {
            parts.before_commit();
        }
        let version = store.commit().map_err(|error| {
            parts.commit_failed(batch, wrote && matches!(error, Error::Unreachable { .. }));
            let may_have_landed = matches!(error, Error::Storage { .. });
            batch.may_have_landed = may_have_landed.then(|| (error.clone(), before));
            error
        })?;
        self.known = Some((version, rules));
        (self.random, self.metrics, self.clock_watch) = (random, metrics, clock_watch);
        if wrote {
            self.connection.note_write();
        }
        parts.after_commit(batch, changes, is_foreign || wrote);
        Ok(())
    }

    fn back_off(&mut self, parts: &mut Parts, error: &Error) {
        let began = Instant::now();
        let outage = self.outage.get_or_insert(Outage { began, retry_at: None, is_logged: false });
        let length = outage.began.elapsed();
        let pause = match error {
            // It has waited for the lock already, and is to take it as soon as it is free.
            Error::Busy if length < Duration::from_secs(2) => Duration::ZERO,
            Error::Busy => Duration::from_millis(200),
            _ => (length / 2).clamp(Duration::from_millis(10), Duration::from_secs(1)),
        };
        outage.retry_at = Some(Instant::now() + pause);
        if !pause.is_zero() && !error.is_final() && !std::mem::replace(&mut outage.is_logged, true)
        {
            let (error, results_kept) =
                (error_chain(error).join(": "), parts.writes.results_kept());
            tracing::error!(%error, results_kept, "the queue cannot write, and will keep trying");
        }
        if matches!(error, Error::Corrupt(_)) {
            parts.fail_for_damage(error);
        } else if length >= self.busy_timeout && !error.is_final() {
            parts.fail_idle_waits(error);
        }
    }
}
