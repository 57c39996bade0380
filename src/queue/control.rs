//! Acting on stored work. All of it works from any process, and is on disk when it returns.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Queue;
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::engine::{Control, PrunePass, look};
use crate::model::{
    Filter, Limit, Plan, Position, Retention, RunId, Scope, Updated, Work, WorkId, bounds, time,
};

/// How many works one transaction of a prune deletes.
const PRUNED_AT_ONCE: usize = 4096;

impl Queue {
    /// Cancels a work, a run, or whatever unfinished work a [`Filter`] matches, and with it the work
    /// that depends on it. Returns how many works it was aimed at; matching nothing is no error.
    ///
    /// A running work is told to stop, and shows as running until its handler has ended. The id of
    /// a finished work still reaches its dependents.
    pub async fn cancel(&self, target: impl Into<Filter>) -> Result<u64> {
        // Work whose worker has died would otherwise show as stopping until the next worker starts.
        self.engine.look_for_dead_workers();
        self.engine.control(Control::Cancel(target.into())).await
    }

    /// Revives the failed or cancelled work that matches, and what fell with it, with fresh attempts
    /// and no checkpoint. Returns how many works were revived. Work whose handler is still stopping
    /// starts again when that has ended.
    ///
    /// Descendants that wait for [`AllFinished`](crate::When::AllFinished) or
    /// [`AnyFailed`](crate::When::AnyFailed) will run again too. Other work that succeeded will not.
    ///
    /// # Errors
    /// [`Error::UnknownWork`] and [`Error::UnknownRun`]. [`Error::NameHeld`] if another run has taken
    /// the name of a work or run that is given by id; any other filter passes over such work.
    /// [`Error::NotRetryable`] if the work only fell with another that is not being retried, a
    /// parent has been pruned, or work that comes after it is running.
    pub async fn retry(&self, target: impl Into<Filter>) -> Result<u64> {
        self.engine.control(Control::Retry(target.into())).await
    }

    /// Cuts short the delay, backoff or snooze of the work that matches, and returns how many.
    pub async fn run_now(&self, target: impl Into<Filter>) -> Result<u64> {
        self.engine.control(Control::RunNow(target.into())).await
    }

    /// Changes part of an unfinished work and keeps the rest. `edit` is given the work as it is stored,
    /// and is called again if another caller changes that meanwhile.
    ///
    /// ```
    /// # #[derive(serde::Serialize, serde::Deserialize, workchain::Job)]
    /// # #[job(kind = "upload")] struct Upload { path: String }
    /// # async fn example(queue: workchain::Queue, id: workchain::WorkId) -> workchain::Result<()> {
    /// queue.edit(id, |work| work.priority(5)).await?;
    /// queue.edit(id, |work| work.edit_job(|job: &mut Upload| job.path = "new.jpg".into())).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`update`](Self::update).
    pub async fn edit(&self, id: WorkId, mut edit: impl FnMut(Work) -> Work) -> Result<Updated> {
        loop {
            let (stored, updates) = self.engine.read(move |store| look::request(store, id)).await?;
            let (own_fields_win, merger) = (stored.own_fields_win, stored.options.merger.clone());
            let mut work = edit(stored);
            // A new input does not change how the parents' outputs are merged into it.
            work.own_fields_win |= own_fields_win && work.options.merger == merger;
            let weight = Plan::detached(work.clone().into(), "update")?.weight();
            if let Some(updated) =
                self.engine.write(weight, move |txn| txn.edit(id, updates, &work)).await?
            {
                return Ok(updated);
            }
        }
    }

    /// Replaces the kind, input and all options of unfinished work; [`edit`](Self::edit) changes only some. It keeps its id, state, attempts,
    /// checkpoint, parents, children and name. A new delay counts from when the old one began.
    /// A run that has the label of its first work gets that work's new label, unless a definition started it.
    ///
    /// # Errors
    /// Those of [`enqueue`](Self::enqueue); [`Error::UnknownWork`]; [`Error::Invalid`] if the new
    /// work uses `after`, would move running work to another queue or key, or gives enqueued or
    /// running work a `when` that its parents do not meet.
    pub async fn update(&self, id: WorkId, work: Work) -> Result<Updated> {
        let weight = Plan::detached(work.clone().into(), "update")?.weight();
        self.engine.write(weight, move |txn| txn.update(id, &work)).await
    }

    /// Moves a due work to another place among the due work of its named queue, paused or not. It
    /// takes the priority of the work that it is put next to, and keeps all else. Kinds still take turns
    /// at one priority.
    ///
    /// # Errors
    /// [`Error::UnknownWork`]; [`Error::Invalid`] if either work is blocked, delayed, running or
    /// finished, or they are in different queues; [`Error::TooLarge`] if over 100,000 are due there.
    pub async fn reorder(&self, id: WorkId, position: Position) -> Result<()> {
        self.engine.write(0, move |txn| txn.reorder(id, position)).await
    }

    /// Lets nothing new start in a run, a named queue or everything. Running work finishes.
    ///
    /// # Errors
    /// [`Error::UnknownRun`], and [`Error::Invalid`] for a queue name that is empty.
    pub async fn pause(&self, scope: impl Into<Scope>) -> Result<()> {
        self.set_paused(scope.into(), true).await
    }

    /// Lifts the [pause](Self::pause) of just this scope.
    ///
    /// # Errors
    /// Those of [`pause`](Self::pause).
    pub async fn resume(&self, scope: impl Into<Scope>) -> Result<()> {
        self.set_paused(scope.into(), false).await
    }

    /// Whether just this scope is paused.
    ///
    /// # Errors
    /// [`Error::UnknownRun`].
    pub async fn is_paused(&self, scope: impl Into<Scope>) -> Result<bool> {
        let scope = scope.into();
        self.engine.read(move |store| look::is_paused(store, &scope)).await
    }

    async fn set_paused(&self, scope: Scope, paused: bool) -> Result<()> {
        match &scope {
            Scope::Run(run) => {
                return self.engine.control(Control::SetPaused(*run, paused)).await.map(drop);
            }
            Scope::Queue(name) => bounds::check_name("queue name", name)?,
            Scope::All => {}
        }
        self.engine.write(0, move |txn| txn.set_paused(&scope, paused)).await
    }

    /// Replaces the limits of a named queue. [`Limit::new`] removes them.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a count or a period of zero.
    pub async fn set_limit(&self, queue: impl Into<String>, limit: Limit) -> Result<()> {
        let queue = queue.into();
        bounds::check_name("queue name", &queue)?;
        limit.validate()?;
        self.engine.write(0, move |txn| txn.set_limit(&queue, limit)).await
    }

    /// The limits of a named queue.
    pub async fn limit(&self, queue: impl Into<String>) -> Result<Limit> {
        let queue = queue.into();
        self.engine.read(move |store| look::limit(store, &queue)).await
    }

    /// Sets how long finished runs are kept. Any live worker prunes by it.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a duration over 1,000 years.
    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        retention.validate()?;
        self.engine.write(0, move |txn| txn.set_retention(retention)).await
    }

    /// Keeps the runs with this [label](crate::Chain::label) for at least this long after they
    /// have finished, even if the retention is shorter. The longest time that was asked for holds,
    /// until a call with zero ends it. [`prune`](Self::prune) deletes them all the same.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a duration over 1,000 years.
    pub async fn keep_runs(&self, label: impl Into<String>, at_least: Duration) -> Result<()> {
        let (label, length) = (label.into(), time::millis("retention", at_least)?);
        bounds::check_name("label", &label)?;
        self.engine.write(0, move |txn| txn.keep_runs(&label, length)).await
    }

    /// How long finished runs are kept.
    pub async fn retention(&self) -> Result<Retention> {
        self.engine.read(look::retention).await
    }

    /// Deletes the runs that finished at least this long ago, whatever the retention, and returns
    /// how many. A run stays if unfinished or retryable work needs its outputs.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a duration over 1,000 years.
    pub async fn prune(&self, older_than: Duration) -> Result<u64> {
        let retention = Retention::new(older_than);
        retention.validate()?;
        self.prune_by(Some(retention)).await
    }

    /// Deletes these runs, whatever their age, and returns those that it has deleted, oldest first.
    /// A run stays if it has not finished, or if a run that stays may still need its outputs.
    /// An unknown run is no error.
    pub async fn prune_runs(&self, runs: impl IntoIterator<Item = RunId>) -> Result<Vec<RunId>> {
        let (mut kept, mut all_deleted) = (BTreeSet::from_iter(runs), Vec::new());
        // Dependents are newer, and go first. But a called run is needed by an older one, so it takes another pass.
        loop {
            let (mut left, deleted_before) = (Vec::from_iter(kept.clone()), all_deleted.len());
            while !left.is_empty() {
                let start = left.len().saturating_sub(PRUNED_AT_ONCE);
                let part = left[start..].to_vec();
                let batch = self.engine.write(0, move |txn| txn.prune_runs(&part, PRUNED_AT_ONCE));
                let (undone, deleted) = batch.await?;
                left.truncate(start + undone);
                deleted.iter().for_each(|run| _ = kept.remove(run));
                all_deleted.extend(deleted);
            }
            if all_deleted.len() == deleted_before {
                break;
            }
        }
        while self.engine.write(0, |txn| txn.release_space()).await? {}
        all_deleted.sort_unstable();
        Ok(all_deleted)
    }

    /// Deletes the runs that are past the [retention](Self::retention), as a live worker does by
    /// itself, and returns how many.
    pub async fn prune_expired(&self) -> Result<u64> {
        self.prune_by(None).await
    }

    /// Rewrites the queue's file without its free space, and returns by how many bytes it shrank.
    /// From then on the file shrinks by itself after pruning, as one that the queue made always does.
    ///
    /// This is SQLite's `VACUUM`. It covers the application's own tables too, holds the write lock
    /// throughout, and needs free space of twice the remaining data. On PostgreSQL it does nothing.
    ///
    /// # Errors
    /// [`Error::Busy`] and [`Error::DiskFull`], which leave the data as it was.
    pub async fn compact(&self) -> Result<u64> {
        self.engine.compact().await
    }

    async fn prune_by(&self, retention: Option<Retention>) -> Result<u64> {
        let (mut sweep, mut goes_on) = (PrunePass::default(), true);
        while goes_on {
            let batch = self.engine.write(0, move |txn| {
                let mut sweep = sweep;
                txn.prune(&mut sweep, retention, PRUNED_AT_ONCE).map(|goes_on| (sweep, goes_on))
            });
            (sweep, goes_on) = batch.await?;
        }
        Ok(sweep.runs_deleted)
    }
}
