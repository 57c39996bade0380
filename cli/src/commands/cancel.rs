//! `workchain cancel`.

use anyhow::Result;
use serde_json::json;
use workchain_flow::Files;

use crate::app::{App, Exit};
use crate::explain;
use crate::output::counted;
use crate::target::RunOrTask;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    target: RunOrTask,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let target = self.target.find(&queue).await?;
        // If its worker has died, nobody else is there to end what it left running.
        Files::of(&queue).end_orphans().await?;
        let (run, count) = (target.run.id(), queue.cancel(target.filter()).await?);
        let line = if count == 0 {
            "there was nothing left to cancel".to_owned()
        } else {
            format!("cancelled {} of run {run}", counted(count, "task"))
        };
        app.out.either(&json!({ "run": run, "cancelled": count }), line)?;
        explain::note_if_jobs_run_on(app, &queue).await.map(|()| Exit::Done)
    }
}
