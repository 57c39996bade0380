//! Changing stored jobs. Each call can be made from any process, and its change is on disk when it returns.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Queue, checked};
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::engine::{Control, PrunePass, look};
use crate::model::{Filter, Limit, Position, Retention, RunId, Scope, Updated, Work, WorkId};

/// How many jobs one transaction of a prune deletes.
const PRUNED_AT_ONCE: usize = 4096;

impl Queue {
    /// Cancels a job, a run, or the unfinished jobs that match a [`Filter`], together with their dependents.
    ///
    /// It returns the number of jobs that were selected for cancelling, without the dependents that follow from them.
    /// If nothing matches, it returns 0.
    ///
    /// The handler of a running job is told to stop, and the job stays `running` until the handler has ended. If you
    /// pass the id of a finished job, its unfinished dependents are still cancelled, and are counted.
    pub async fn cancel(&self, target: impl Into<Filter>) -> Result<u64> {
        // A job whose worker has died would otherwise show as stopping until the next worker starts.
        self.engine.look_for_dead_workers();
        self.engine.control(Control::Cancel(target.into())).await
    }

    /// Runs the matching failed or cancelled jobs again, and returns how many jobs it has reset.
    ///
    /// It also resets the jobs that failed or were cancelled because of them. A job that is reset counts its attempts
    /// from 1 again, and loses its checkpoint. If its handler is still stopping, the job starts again when that handler
    /// has ended.
    ///
    /// Descendants that wait for [`AllFinished`](crate::When::AllFinished) or [`AnyFailed`](crate::When::AnyFailed) run
    /// again too, even if they succeeded. Other jobs that succeeded do not run again.
    ///
    /// # Errors
    /// - [`Error::UnknownWork`] or [`Error::UnknownRun`] if the job or run is not stored.
    /// - [`Error::NameHeld`] if you give a job or a run by its id, and another run has taken its unique name. Any other
    ///   filter leaves such jobs out.
    /// - [`Error::NotRetryable`] if the job failed or was cancelled only because of another job that is not being
    ///   retried, if one of its parents has been pruned, or if a job that comes after it is running.
    pub async fn retry(&self, target: impl Into<Filter>) -> Result<u64> {
        self.engine.control(Control::Retry(target.into())).await
    }

    /// Ends the delay, backoff or snooze of the matching jobs early, and returns how many jobs that affected.
    pub async fn run_now(&self, target: impl Into<Filter>) -> Result<u64> {
        self.engine.control(Control::RunNow(target.into())).await
    }

    /// Changes part of an unfinished job and keeps the rest.
    ///
    /// The function `edit` receives the job as it is stored, and returns the changed job. If another caller changes the
    /// job in the meantime, `edit` is called again.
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
    /// Fails with the same errors as [`update`](Self::update).
    pub async fn edit(&self, id: WorkId, mut edit: impl FnMut(Work) -> Work) -> Result<Updated> {
        loop {
            let (stored, updates) = self.engine.read(move |store| look::request(store, id)).await?;
            let (own_fields_win, merger) = (stored.own_fields_win, stored.options.merger.clone());
            let mut work = edit(stored);
            // A new input does not change how the parents' outputs are merged into it.
            work.own_fields_win |= own_fields_win && work.options.merger == merger;
            let weight = checked::weight_of_update(&work)?;
            if let Some(updated) =
                self.engine.write(weight, move |txn| txn.edit(id, updates, &work)).await?
            {
                return Ok(updated);
            }
        }
    }

    /// Replaces the kind, the input and all options of an unfinished job. To change only some of them, use
    /// [`edit`](Self::edit).
    ///
    /// The job keeps its id, state, attempts, checkpoint, parents, dependents and unique name. A new delay counts from
    /// when the old one began. If this is the first job of its run and the run has the same label, the run gets the
    /// job's new label too, unless it was started from a definition.
    ///
    /// # Errors
    /// Fails with the same errors as [`enqueue`](Self::enqueue), and with [`Error::UnknownWork`] if the job is not
    /// stored. Returns [`Error::Invalid`] if `work`:
    ///
    /// - uses `after`;
    /// - changes the named queue or the key of a running job;
    /// - gives an enqueued or running job a `when` that its parents do not meet;
    /// - changes the signal that a [`Work::signal`] job waits for.
    pub async fn update(&self, id: WorkId, work: Work) -> Result<Updated> {
        self.make(checked::update(id, work)?).await
    }

    /// Moves a due job to another position among the due jobs of its named queue, even during a pause.
    ///
    /// The job takes the priority of the job that it is put next to, and nothing else about it changes. Among jobs of
    /// the same priority, a worker still takes the different kinds in turn.
    ///
    /// # Errors
    /// - [`Error::UnknownWork`] if either job is not stored.
    /// - [`Error::Invalid`] if either job is blocked, delayed, running or finished, or if the two are in different
    ///   named queues.
    /// - [`Error::TooLarge`] if more than 100,000 jobs are due in the named queue.
    pub async fn reorder(&self, id: WorkId, position: Position) -> Result<()> {
        self.engine.write(0, move |txn| txn.reorder(id, position)).await
    }

    /// Keeps new jobs from starting in a run, a named queue or the whole queue. Jobs that are already running finish.
    ///
    /// # Errors
    /// Returns [`Error::UnknownRun`] if the run is not stored, and [`Error::Invalid`] if the name of the named queue is
    /// empty.
    pub async fn pause(&self, scope: impl Into<Scope>) -> Result<()> {
        self.set_paused(scope.into(), true).await
    }

    /// Ends the [pause](Self::pause) of this scope. Pauses of other scopes stay in force.
    ///
    /// # Errors
    /// Fails with the same errors as [`pause`](Self::pause).
    pub async fn resume(&self, scope: impl Into<Scope>) -> Result<()> {
        self.set_paused(scope.into(), false).await
    }

    /// Returns whether this scope itself is paused. A pause of a wider scope, such as the whole queue, does not count.
    ///
    /// # Errors
    /// Returns [`Error::UnknownRun`] if the run is not stored.
    pub async fn is_paused(&self, scope: impl Into<Scope>) -> Result<bool> {
        let scope = scope.into();
        self.engine.read(move |store| look::is_paused(store, &scope)).await
    }

    async fn set_paused(&self, scope: Scope, paused: bool) -> Result<()> {
        match scope {
            Scope::Run(run) => self.engine.control(Control::SetPaused(run, paused)).await.map(drop),
            scope => self.make(checked::set_paused(scope, paused)?).await,
        }
    }

    /// Replaces the limits of a named queue. To remove them, pass [`Limit::new`].
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if a count or a period is zero.
    pub async fn set_limit(&self, queue: impl Into<String>, limit: Limit) -> Result<()> {
        self.make(checked::set_limit(queue.into(), limit)?).await
    }

    /// Returns the limits of a named queue.
    pub async fn limit(&self, queue: impl Into<String>) -> Result<Limit> {
        let queue = queue.into();
        self.engine.read(move |store| look::limit(store, &queue)).await
    }

    /// Sets how long finished runs are kept. Any running worker prunes the runs that are older.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if the duration is over 1,000 years.
    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        self.make(checked::set_retention(retention)?).await
    }

    /// Keeps the runs that have this [label](crate::Chain::label) for at least this long after they finish, even if the
    /// retention is shorter.
    ///
    /// If you call this several times for one label, the longest time applies. A call with a time of zero removes the
    /// rule. [`prune`](Self::prune) ignores the rule.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if the duration is over 1,000 years.
    pub async fn keep_runs(&self, label: impl Into<String>, at_least: Duration) -> Result<()> {
        self.make(checked::keep_runs(label.into(), at_least)?).await
    }

    /// Returns the retention, which says how long finished runs are kept.
    pub async fn retention(&self) -> Result<Retention> {
        self.engine.read(look::retention).await
    }

    /// Deletes the runs that finished at least this long ago, whatever the retention, and returns how many it deleted.
    ///
    /// A run is kept if its outputs are needed by a job that is unfinished or can be retried.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if the duration is over 1,000 years.
    pub async fn prune(&self, older_than: Duration) -> Result<u64> {
        let retention = Retention::new(older_than);
        retention.validate()?;
        self.prune_by(Some(retention)).await
    }

    /// Deletes these runs, whatever their age, and returns the ids of those that it deleted, oldest first.
    ///
    /// A run is kept if it has not finished, or if another run that is kept may still need its outputs. Unknown ids are
    /// ignored.
    pub async fn prune_runs(&self, runs: impl IntoIterator<Item = RunId>) -> Result<Vec<RunId>> {
        let (mut kept, mut all_deleted) = (BTreeSet::from_iter(runs), Vec::new());
        // Dependents are newer, and are deleted first. But the run of a child job is needed by an older run, so it
        // takes another pass.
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

    /// Deletes the runs whose [retention](Self::retention) has passed, and returns how many it deleted. A running
    /// worker does this by itself.
    pub async fn prune_expired(&self) -> Result<u64> {
        self.prune_by(None).await
    }

    /// Rewrites the queue's file without its free space, and returns by how many bytes it shrank.
    ///
    /// From then on, the file shrinks by itself after pruning. A file that workchain created does that from the start.
    ///
    /// This runs SQLite's `VACUUM`. It also rewrites your application's tables, holds the write lock throughout, and
    /// needs free disk space of twice the size of the remaining data. On PostgreSQL it does nothing.
    ///
    /// # Errors
    /// Can fail with [`Error::Busy`] or [`Error::DiskFull`]. Both leave the data unchanged.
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
