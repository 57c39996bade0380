//! `workchain workers`.

use anyhow::Result;

use crate::app::{App, Exit};
use crate::report::{WORKER_COLUMNS, worker_row};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open_to_read().await?;
        let workers = app.operations(&queue).workers().await?;
        let rows = workers.iter().map(|worker| worker_row(worker, queue.now().into())).collect();
        app.out.list(&workers, WORKER_COLUMNS, rows, "no workers").map(|()| Exit::Done)
    }
}
