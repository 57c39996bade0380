//! Pausing and resuming runs, including the pause that lasts only for an edit.

use workchain::{Batch, RunId};

use super::Operations;
use crate::Result;

impl Operations {
    /// Pauses or resumes these runs in one commit. If one of them is
    /// [held for an edit](Self::hold_for_edit), the end of that edit no longer resumes it.
    pub async fn set_paused(
        &self,
        runs: impl IntoIterator<Item = RunId>,
        is_paused: bool,
    ) -> Result<()> {
        let mut batch = Batch::new();
        for run in runs {
            batch.remove_record(record_of_hold(run));
            if is_paused { batch.pause(run) } else { batch.resume(run) }
        }
        Ok(self.queue.commit(batch).await?)
    }

    /// Pauses a run so that it cannot start while it is edited. Returns `None` if the run is
    /// paused already.
    pub async fn hold_for_edit(&self, run: RunId) -> Result<Option<EditHold>> {
        if self.queue.is_paused(run).await? {
            return Ok(None);
        }
        let mut batch = Batch::new();
        batch.pause(run);
        batch.set_record(record_of_hold(run), std::process::id());
        self.queue.commit(batch).await?;
        Ok(Some(EditHold(run)))
    }

    /// Keeps the end of an edit from resuming this run. Call it before you pause or resume the run
    /// through the queue, which splits a very large change into short commits.
    pub async fn forget_hold(&self, run: RunId) -> Result<()> {
        let mut batch = Batch::new();
        batch.remove_record(record_of_hold(run));
        Ok(self.queue.commit(batch).await?)
    }

    /// Resumes the run, unless it has been [paused or resumed](Self::set_paused) during the edit.
    pub async fn end_hold(&self, EditHold(run): EditHold) -> Result<()> {
        let mut batch = Batch::new();
        batch.require_record(record_of_hold(run), Some(&std::process::id()));
        batch.remove_record(record_of_hold(run));
        batch.resume(run);
        match self.queue.commit(batch).await {
            Err(workchain::Error::Changed { .. }) => Ok(()),
            ended => Ok(ended?),
        }
    }
}

/// The pause of a run that is being edited. Give it to [`Operations::end_hold`] after the edit.
#[derive(Debug)]
#[must_use]
pub struct EditHold(RunId);

fn record_of_hold(run: RunId) -> String {
    format!("program/edit-hold/{run}")
}
