//! Waiting for the writer to see something happen.

use std::time::Duration;

use tokio::sync::watch;

use super::Engine;
use crate::Result;
use crate::engine::writer::{BulkWait, Message};
use crate::model::{RunId, RunInfo};

impl Engine {
    /// `first_step` is that of a change which this handle has just begun. Returns how many jobs it
    /// has revived, if that is known.
    pub(in crate::engine) async fn until_bulk_change_ends(
        &self,
        first_step: Option<u64>,
    ) -> Result<Option<u64>> {
        self.ask(|reply| Message::BulkChange(BulkWait::End(first_step), reply)).await
    }

    pub(crate) async fn wait(&self, run: RunId) -> Result<RunInfo> {
        self.ask(|reply| Message::Wait(run, reply)).await
    }

    /// Changes with each commit, by any process, or says why there will be no more.
    pub(crate) fn commits(&self) -> watch::Receiver<Result<()>> {
        let commits = self.0.commits.clone();
        self.send(Message::Listen);
        commits
    }

    /// Returns how far the clock must move before more can happen.
    pub(crate) async fn until_idle(&self) -> Result<Option<Duration>> {
        self.ask(Message::WhenIdle).await
    }
}
