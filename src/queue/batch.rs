//! Several changes in one commit.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;

use super::Queue;
use super::checked::{self, Apply, Checked};
use crate::engine::Txn;
use crate::host::lock;
use crate::model::{
    Backfill, Chain, Definition, DefinitionInfo, Filter, Json, Limit, Plan, Receipt, Retention,
    RunId, Schedule, ScheduleInfo, Scope, Signal, Signalled, Updated, VersionDetail, Work, WorkId,
};
use crate::{Error, Result};

/// A list of changes that [`Queue::commit`] stores together: either all of them or none.
///
/// Each method adds the change that the [`Queue`] method of the same name would make. Nothing happens until you commit
/// the batch. The queue then makes the changes in the order in which you added them, and each change sees the ones
/// before it. Adding a change never fails. Instead, the commit returns the error of the first change that is refused.
///
/// ```
/// use workchain::{Batch, Definition, Schedule, Work};
///
/// # fn main() -> workchain::Result<()> {
/// # let queue = workchain::blocking::Queue::temporary()?;
/// let mut batch = Batch::new();
/// let version = batch.define(Definition::new("report", Work::named("render")));
/// batch.schedule(Schedule::cron("nightly", "0 3 * * *", "UTC").definition("report", ()));
/// let first_run = batch.start("report", ());
/// queue.commit(batch)?;
///
/// assert_eq!(version.take()?, 1);
/// assert!(queue.get_run(first_run.take()?.run())?.is_some());
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "a batch does nothing until it is committed"]
pub struct Batch {
    preconditions: Vec<Precondition>,
    changes: Vec<Change>,
    /// The runs to enqueue. They are kept apart because middleware sees them first, and the changes refer to them by
    /// index.
    plans: Vec<Plan>,
    /// The number of runs of definitions that it starts.
    starts: usize,
    /// Roughly the memory that the changes hold, in bytes.
    pub(super) weight: usize,
    has_cancel: bool,
    /// The first argument that was refused.
    error: Option<Error>,
}

type Precondition = Box<dyn Fn(&mut Txn<'_>) -> Result<()> + Send>;
/// The writer applies a change again if its transaction fails, so a change does not hand over its
/// result itself. It returns a function that does, which is called after the commit.
type Change =
    Box<dyn FnMut(&mut Txn<'_>, &mut Enqueues) -> Result<Box<dyn FnOnce() + Send>> + Send>;

/// The runs of a batch, and the receipts of those that the current transaction has stored.
struct Enqueues {
    plans: Vec<Plan>,
    /// By the index of the plan.
    receipts: BTreeMap<usize, Receipt>,
    starts: Starts,
}

/// How the batch starts runs of definitions.
enum Starts {
    /// There is no middleware, so they are stored directly.
    Direct,
    /// In a trial, their plans are collected for the middleware.
    Collected(Vec<Plan>),
    /// The middleware has seen their plans, and the first one has this index.
    Planned(usize),
}

impl Enqueues {
    fn store(&mut self, txn: &mut Txn<'_>, place: usize) -> Result<Receipt> {
        txn.enqueue(&self.plans[place]).inspect(|&receipt| _ = self.receipts.insert(place, receipt))
    }
}

/// A batch that is being committed.
struct Commit {
    preconditions: Vec<Precondition>,
    changes: Vec<Change>,
    enqueues: Enqueues,
}

impl Commit {
    fn apply(&mut self, txn: &mut Txn<'_>) -> Result<Vec<Box<dyn FnOnce() + Send>>> {
        self.preconditions.iter().try_for_each(|check| check(txn))?;
        self.changes.iter_mut().map(|change| change(txn, &mut self.enqueues)).collect()
    }
}

/// The result of one change of a [`Batch`], which is available after the commit.
#[derive(Debug)]
pub struct Deferred<T>(Arc<Mutex<Option<T>>>);

impl<T> Deferred<T> {
    /// Returns the value that the [`Queue`] method of the same name would have returned.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] unless [`Queue::commit`] has returned `Ok` for the batch.
    pub fn take(self) -> Result<T> {
        lock(&self.0).take().ok_or_else(|| Error::invalid("call", "the batch is not committed"))
    }
}

impl Queue {
    /// Stores all the changes of a batch in one commit, or none of them.
    ///
    /// # Errors
    /// Returns [`Error::Changed`] if a precondition does not hold. Otherwise it returns the error of the first change
    /// that is refused.
    pub async fn commit(&self, batch: Batch) -> Result<()> {
        let Batch { preconditions, changes, plans, starts, mut weight, has_cancel, error } = batch;
        error.map_or(Ok(()), Err)?;
        if has_cancel {
            // A job whose worker has died would otherwise show as stopping until a worker starts.
            self.engine.look_for_dead_workers();
        }
        let enqueues = Enqueues { plans, receipts: BTreeMap::new(), starts: Starts::Direct };
        let mut commit = Commit { preconditions, changes, enqueues };
        if starts > 0 && !self.middleware.is_empty() {
            let started;
            (commit, started) = self.plan_starts(commit, weight).await?;
            weight += started.iter().map(Plan::weight).sum::<usize>();
            commit.enqueues.starts = Starts::Planned(commit.enqueues.plans.len());
            commit.enqueues.plans.extend(started);
        }
        let listeners = self.middleware.before_enqueues(&mut commit.enqueues.plans)?;
        let committed = self.engine.write(weight, move |txn| {
            Ok((commit.apply(txn)?, std::mem::take(&mut commit.enqueues.receipts)))
        });
        let committed = committed.await;
        for (place, listeners) in listeners.into_iter().enumerate() {
            listeners.tell(committed.as_ref().map(|(_, receipts)| &receipts[&place]));
        }
        committed?.0.into_iter().for_each(|hand_over| hand_over());
        Ok(())
    }

    /// Returns the plans of the runs that the batch starts, which middleware must see before they are stored. They
    /// depend on the changes before them, so the batch is tried in a transaction that is rolled back.
    async fn plan_starts(&self, commit: Commit, weight: usize) -> Result<(Commit, Vec<Plan>)> {
        let shared = Arc::new(Mutex::new((Some(commit), None)));
        let trial = shared.clone();
        let outcome = self.engine.write(weight, move |txn| {
            let (commit, started) = &mut *lock(&trial);
            *started = None;
            if let Some(commit) = commit {
                commit.enqueues.starts = Starts::Collected(Vec::new());
                commit.apply(txn)?;
                if let Starts::Collected(plans) = &mut commit.enqueues.starts {
                    *started = Some(std::mem::take(plans));
                }
            }
            Err::<Infallible, _>(Error::invalid("batch", "this was only a trial"))
        });
        let Err(error) = outcome.await;
        let (commit, started) = std::mem::take(&mut *lock(&shared));
        commit.zip(started).ok_or(error)
    }
}

impl Batch {
    /// Creates an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the precondition that a definition has not changed since you read it.
    ///
    /// The commit fails with [`Error::Changed`] unless [`Queue::definition`] still returns `seen` for this name. The
    /// definition must have the same versions and the same current version, or must not exist if `seen` is `None`. The
    /// queue checks all preconditions before it makes any change of the batch.
    pub fn require_definition(&mut self, name: impl Into<String>, seen: Option<&DefinitionInfo>) {
        let (name, seen) = (name.into(), seen.cloned());
        self.require(move |txn| txn.require_definition(&name, seen.as_ref()));
    }

    /// Adds the precondition that a schedule has not changed since you read it with [`Queue::schedules`].
    ///
    /// The commit fails with [`Error::Changed`] unless the schedule's timing and options are as in `seen`, or the
    /// schedule does not exist and `seen` is `None`. Slots that have fired in the meantime do not count as a change.
    pub fn require_schedule(&mut self, name: impl Into<String>, seen: Option<&ScheduleInfo>) {
        let (name, seen) = (name.into(), seen.cloned());
        self.require(move |txn| txn.require_schedule(&name, seen.as_ref()));
    }

    pub(super) fn require(&mut self, check: impl Fn(&mut Txn<'_>) -> Result<()> + Send + 'static) {
        self.preconditions.push(Box::new(check));
    }

    /// See [`Queue::enqueue`].
    pub fn enqueue(&mut self, chain: impl Into<Chain>) -> Deferred<Receipt> {
        let place = Plan::new(chain.into()).map(|plan| {
            self.weight += plan.weight();
            self.plans.push(plan);
            self.plans.len() - 1
        });
        self.add_with_runs(place, |txn, &place, enqueues| enqueues.store(txn, place))
    }

    /// See [`Queue::send`].
    pub fn send(&mut self, signal: Signal) -> Deferred<Signalled> {
        self.add_checked(checked::send(signal))
    }

    /// See [`Queue::cancel`].
    pub fn cancel(&mut self, target: impl Into<Filter>) -> Deferred<u64> {
        self.has_cancel = true;
        self.add_filtered(target.into(), |txn, filter| txn.cancel(filter))
    }

    /// See [`Queue::retry`].
    pub fn retry(&mut self, target: impl Into<Filter>) -> Deferred<u64> {
        self.add_filtered(target.into(), |txn, filter| txn.retry(filter))
    }

    /// See [`Queue::run_now`].
    pub fn run_now(&mut self, target: impl Into<Filter>) -> Deferred<u64> {
        self.add_filtered(target.into(), |txn, filter| txn.run_now(filter))
    }

    /// See [`Queue::update`].
    pub fn update(&mut self, id: WorkId, work: Work) -> Deferred<Updated> {
        self.add_checked(checked::update(id, work))
    }

    /// See [`Queue::pause`].
    pub fn pause(&mut self, scope: impl Into<Scope>) {
        self.add_checked(checked::set_paused(scope.into(), true));
    }

    /// See [`Queue::resume`].
    pub fn resume(&mut self, scope: impl Into<Scope>) {
        self.add_checked(checked::set_paused(scope.into(), false));
    }

    /// See [`Queue::set_limit`].
    pub fn set_limit(&mut self, queue: impl Into<String>, limit: Limit) {
        self.add_checked(checked::set_limit(queue.into(), limit));
    }

    /// See [`Queue::set_retention`].
    pub fn set_retention(&mut self, retention: Retention) {
        self.add_checked(checked::set_retention(retention));
    }

    /// See [`Queue::keep_runs`].
    pub fn keep_runs(&mut self, label: impl Into<String>, at_least: Duration) {
        self.add_checked(checked::keep_runs(label.into(), at_least));
    }

    /// See [`Queue::define`].
    pub fn define(&mut self, definition: Definition) -> Deferred<u32> {
        self.add_checked(checked::define(definition))
    }

    /// Saves a definition as [`define`](Self::define) does, but always makes it the current version. That holds even if
    /// it equals the latest version and a rollback has made an earlier version current.
    pub fn define_as_current(&mut self, definition: Definition) -> Deferred<u32> {
        self.add_checked(checked::define_as_current(definition))
    }

    /// See [`Queue::start`].
    pub fn start(
        &mut self,
        definition: impl Into<String>,
        params: impl Serialize,
    ) -> Deferred<Receipt> {
        let (name, params, number) = (definition.into(), checked::params(&params), self.starts);
        self.starts += 1;
        self.weight += params.iter().flatten().map(Json::len).sum::<usize>();
        self.add_with_runs(params, move |txn, params, enqueues| {
            match &mut enqueues.starts {
                Starts::Direct => {}
                Starts::Collected(plans) => {
                    plans.push(Plan::new(txn.chain_of_definition(&name, params.as_ref())?)?);
                }
                &mut Starts::Planned(first) => return enqueues.store(txn, first + number),
            }
            txn.start_definition(&name, params.as_ref())
        })
    }

    /// See [`Queue::rollback`].
    pub fn rollback(&mut self, definition: impl Into<String>, version: u32) {
        self.add(Ok(definition.into()), move |txn, name| txn.roll_back(name, version));
    }

    /// See [`Queue::set_definition_enabled`].
    pub fn set_definition_enabled(&mut self, definition: impl Into<String>, enabled: bool) {
        self.add(Ok(definition.into()), move |txn, name| txn.set_definition_enabled(name, enabled));
    }

    /// See [`Queue::remove_definition`].
    pub fn remove_definition(&mut self, definition: impl Into<String>) -> Deferred<bool> {
        self.add(Ok(definition.into()), |txn, name| txn.remove_definition(name))
    }

    /// See [`Queue::rename_definition`].
    pub fn rename_definition(&mut self, definition: impl Into<String>, to: impl Into<String>) {
        self.add_checked(checked::rename_definition(definition.into(), to.into(), None));
    }

    /// See [`Queue::rename_definition_with`].
    pub fn rename_definition_with(
        &mut self,
        definition: impl Into<String>,
        to: impl Into<String>,
        versions: Vec<VersionDetail>,
    ) {
        self.add_checked(checked::rename_definition(definition.into(), to.into(), Some(versions)));
    }

    /// See [`Queue::schedule`].
    pub fn schedule(&mut self, schedule: Schedule) {
        self.add_checked(checked::schedule(schedule));
    }

    /// See [`Queue::remove_schedule`].
    pub fn remove_schedule(&mut self, schedule: impl Into<String>) -> Deferred<bool> {
        self.add(Ok(schedule.into()), |txn, name| txn.remove_schedule(name))
    }

    /// See [`Queue::set_schedule_enabled`].
    pub fn set_schedule_enabled(&mut self, schedule: impl Into<String>, enabled: bool) {
        self.add(Ok(schedule.into()), move |txn, name| txn.set_schedule_enabled(name, enabled));
    }

    /// See [`Queue::start_backfill`].
    pub fn start_backfill(&mut self, backfill: Backfill) -> Deferred<Vec<Receipt>> {
        self.add_checked(checked::start_backfill(backfill))
    }

    /// See [`Queue::cancel_backfill`].
    pub fn cancel_backfill(&mut self, run: RunId) -> Deferred<u64> {
        self.add(Ok(run), |txn, &run| txn.cancel_backfill(run))
    }

    fn add_checked<T: Send + 'static>(
        &mut self,
        change: Result<Checked<impl Apply<T>>>,
    ) -> Deferred<T> {
        self.weight += change.as_ref().map_or(0, |change| change.weight);
        self.add(change, |txn, change| (change.apply)(txn))
    }

    fn add_filtered(
        &mut self,
        filter: Filter,
        apply: fn(&mut Txn<'_>, &Filter) -> Result<u64>,
    ) -> Deferred<u64> {
        self.weight += filter.weight();
        self.add(Ok(filter), apply)
    }

    /// Adds a change, or keeps the error for the commit if its argument was refused.
    pub(super) fn add<A: Send + 'static, T: Send + 'static>(
        &mut self,
        argument: Result<A>,
        apply: impl Fn(&mut Txn<'_>, &A) -> Result<T> + Send + 'static,
    ) -> Deferred<T> {
        self.add_with_runs(argument, move |txn, argument, _| apply(txn, argument))
    }

    fn add_with_runs<A: Send + 'static, T: Send + 'static>(
        &mut self,
        argument: Result<A>,
        apply: impl Fn(&mut Txn<'_>, &A, &mut Enqueues) -> Result<T> + Send + 'static,
    ) -> Deferred<T> {
        let result = Arc::new(Mutex::new(None));
        let deferred = Deferred(result.clone());
        match argument {
            Ok(argument) => self.changes.push(Box::new(move |txn, enqueues| {
                let (value, result) = (apply(txn, &argument, enqueues)?, result.clone());
                Ok(Box::new(move || *lock(&result) = Some(value)))
            })),
            Err(error) => _ = self.error.get_or_insert(error),
        }
        deferred
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("changes", &self.changes.len()).finish_non_exhaustive()
    }
}
