//! `workchain run-now`.

use anyhow::Result;
use serde_json::json;
use workchain_flow::counted;

use crate::app::{App, Exit};
use crate::explain::note_if_no_worker;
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
        let (run, count) = (target.run.id(), queue.run_now(target.filter()).await?);
        let line = if count == 0 {
            "nothing there is waiting for a time".to_owned()
        } else {
            format!("made {} of run {run} due now", counted(count, "task"))
        };
        app.out.json_or_line(&json!({ "run": run, "due": count }), line)?;
        note_if_no_worker(app, &queue, run).await.map(|()| Exit::Done)
    }
}
