//! Cancelling tasks, and running them again.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;

use workchain::{Chain, Filter, Listing, RunId, RunInfo, State, Waiting};

use super::Operations;
use crate::run::time_of;
use crate::stored::stops_remote_job;
use crate::{Error, Files, Result};

/// Returns whether a retry was refused because of what it was given, so that other runs may still be retried.
pub fn is_refused_retry(error: &workchain::Error) -> bool {
    use workchain::Error::{NameHeld, NotRetryable, UnknownRun};
    matches!(error, NameHeld(_) | NotRetryable { .. } | UnknownRun(_))
}

impl Operations {
    /// Cancels tasks as [`Queue::cancel`](workchain::Queue::cancel) does.
    ///
    /// It first ends any processes that crashed workers left running on this machine, because there
    /// may be no other worker to end them.
    ///
    /// # Errors
    /// [`Error::Io`] if such a process does not end.
    pub async fn cancel(&self, target: impl Into<Filter>) -> Result<u64> {
        self.end_orphans().await?;
        Ok(self.queue.cancel(target).await?)
    }

    /// Cancels a backfill as [`Queue::cancel_backfill`](workchain::Queue::cancel_backfill) does.
    /// Like [`cancel`](Self::cancel), it first ends the processes of crashed workers.
    pub async fn cancel_backfill(&self, run: RunId) -> Result<u64> {
        self.end_orphans().await?;
        Ok(self.queue.cancel_backfill(run).await?)
    }

    async fn end_orphans(&self) -> Result<()> {
        match Files::of(&self.queue).end_orphans().await {
            // The workers run as another user, whose next worker ends the processes.
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome,
        }
    }

    /// Returns whether the remote job of a recently cancelled task is still running, because no
    /// worker is alive to stop it and the system will not start one.
    pub async fn has_unstopped_remote_job(&self) -> Result<bool> {
        let latest = Listing::new(Filter::all().state(State::Enqueued)).newest_first();
        let latest = self.queue.list(latest).await?;
        let Some(clean_up) = latest.iter().find(|it| stops_remote_job(it)) else {
            return Ok(false);
        };
        let reasons = self.queue.why(clean_up.id()).await?;
        Ok(reasons.iter().any(|it| matches!(it, Waiting::NoWorker(_)))
            && self.queue.wake_up().await?.is_none())
    }

    /// Retries the failed and cancelled runs among these in one call, and returns the number of
    /// retried tasks and the runs that have changed.
    ///
    /// If the retry is [refused](is_refused_retry) for one run, none changes. To learn why a run
    /// has not changed, retry it alone.
    pub async fn retry_runs(
        &self,
        runs: impl IntoIterator<Item = &RunInfo>,
    ) -> Result<(u64, HashSet<RunId>)> {
        let can_retry = |run: &&RunInfo| matches!(run.state(), State::Failed | State::Cancelled);
        let ends = runs.into_iter().filter(can_retry).map(|run| (run.id(), run.finished_at()));
        let ends = HashMap::<_, _>::from_iter(ends);
        let ids = Vec::from_iter(ends.keys().copied());
        if ids.is_empty() {
            return Ok(Default::default());
        }
        let tasks =
            match self.queue.retry(ids.iter().copied().fold(Filter::all(), Filter::run)).await {
                Err(error) if is_refused_retry(&error) => return Ok(Default::default()),
                retried => retried?,
            };
        // A run that has failed only because of another run stays as it is, without an error.
        let mut changed = self.queue.get_runs(ids).await?;
        changed.retain(|run| ends.get(&run.id()) != Some(&run.finished_at()));
        Ok((tasks, changed.iter().map(RunInfo::id).collect()))
    }

    /// Returns the chain for a new run with the same tasks, parameters and dates as `run`.
    pub async fn chain_of_rerun(&self, run: &RunInfo) -> Result<Chain> {
        Ok(self.queue.chain_of_run(run.id()).await?.scheduled_for(time_of(run)))
    }
}
