//! `workchain backfill`.

use anyhow::Result;
use serde_json::json;
use workchain::Receipt;
use workchain_flow::{Flow, Moment};

use crate::app::{App, Exit};
use crate::explain::note_if_unworked;
use crate::output::counted;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A deployed workflow, or a schedule. A workflow with no schedule has a slot each midnight
    name: String,
    /// The first day or time, in the schedule's zone
    #[arg(long, value_name = "DAY")]
    from: Moment,
    /// The last day or time, which is included
    #[arg(long, value_name = "DAY")]
    to: Moment,
    /// How many runs go at a time
    #[arg(long, value_name = "N", default_value_t = 1)]
    parallel: u32,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (queue, name) = (app.open().await?, &self.name);
        let receipts =
            Flow::new().backfill(&queue, name, &self.from, &self.to, self.parallel).await?;
        let runs: Vec<_> = receipts.iter().map(Receipt::run).collect();
        let Some(&first) = runs.first() else { return Ok(Exit::Done) };
        app.out.either(
            &json!({ "runs": runs }),
            format_args!("enqueued {} of {name}, from run {first} on", counted(runs.len(), "run")),
        )?;
        note_if_unworked(app, &queue, first).await.map(|()| Exit::Done)
    }
}
