//! Sending the queue's alerts about a run. They are a run of their own, which comes after all the tasks of the other, so
//! they survive a crash as any alert does.

use std::collections::HashSet;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use workchain::{Existing, Filter, Listing, Queue, Result, RunId};

use super::lock;
use crate::file::{Body, RunContext, Settings, Within};

pub(crate) const RECORD: &str = "flow/alerts";
/// They have a queue of their own, so that a pause or a limit of another does not hold them back.
const QUEUE: &str = "alerts";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub settings: Settings,
    pub body: Body,
    pub path: std::path::PathBuf,
    pub text: String,
}

pub(crate) async fn stored(queue: &Queue) -> Result<Option<Stored>> {
    queue.record(RECORD).await
}

fn unique_name(about: RunId) -> String {
    format!("alerts about run {about}")
}

/// The run that sends the queue's alerts about another.
pub(crate) async fn run_about(queue: &Queue, run: RunId) -> Result<Option<RunId>> {
    let first =
        queue.list(Listing::new(Filter::all().unique_name(unique_name(run))).limit(1)).await?;
    Ok(first.first().map(|work| work.run()))
}

/// The runs for which a worker has lately made sure of the queue's alerts.
#[derive(Debug, Default)]
pub(crate) struct AlertedRuns(Mutex<HashSet<RunId>>);

impl AlertedRuns {
    const MAX: usize = 10_000;

    /// Stores the alerts about a run before one of its tasks starts, unless they are stored already.
    pub(super) async fn watch(
        &self,
        queue: &Queue,
        run: RunId,
        run_context: &RunContext,
    ) -> Result<()> {
        if lock(&self.0).contains(&run) {
            return Ok(());
        }
        if let Some(Stored { settings, body, .. }) = stored(queue).await?
            && run_about(queue, run).await?.is_none()
            && let Some(whole) = queue.get_run(run).await?
        {
            let name = whole.label().unwrap_or(&run_context.settings.name).to_owned();
            let partial = run_context
                .within
                .partial
                .clone()
                .map(|it| crate::file::Partial { folders: Vec::new(), ..it });
            let within = Within { alerts_about: Some(run), partial, ..Within::default() };
            let own = RunContext {
                settings: Settings { name, ..settings },
                within,
                ..RunContext::default()
            };
            let chain = body.chain_about(&whole, &own).queue(QUEUE);
            queue.enqueue(chain.unique(unique_name(run), Existing::Keep)).await?;
        }
        let mut runs = lock(&self.0);
        if runs.len() == Self::MAX {
            runs.clear();
        }
        runs.insert(run);
        Ok(())
    }
}
