//! `workchain prune`.

use anyhow::Result;
use serde_json::json;
use workchain_flow::{Files, Length};

use crate::app::{App, Exit};
use crate::output::counted;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Only runs that finished at least this long ago. 0 is all that have finished
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    older_than: Length,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let count = queue.prune(self.older_than.0).await?;
        Files::of(&queue).tidy().await?;
        let line =
            format!("deleted {} that finished over {} ago", counted(count, "run"), self.older_than);
        app.out.either(&json!({ "deleted": count }), line).map(|()| Exit::Done)
    }
}
