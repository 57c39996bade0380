//! `workchain pause`.

use anyhow::Result;
use serde_json::json;
use workchain::{Queue, RunInfo, Scope};
use workchain_flow::operations::Operations;

use crate::app::{App, Exit};
use crate::selection::{self, ids_of, in_words};

#[derive(Debug, clap::Args)]
#[group(id = "scope", required = true, multiple = false)]
pub struct Arguments {
    /// The ids of runs
    #[arg(value_name = "RUN", value_parser = crate::target::id)]
    ids: Vec<i64>,
    /// The name of a named queue
    #[arg(long)]
    queue: Option<String>,
    /// The whole queue. This pause is separate from the pauses of runs and of named queues
    #[arg(long)]
    all: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let runs = self.runs(&queue).await?;
        self.set_paused(&queue, &runs, true).await?;
        self.print(app, &runs, true).map(|()| Exit::Done)
    }

    /// The runs that the arguments name. If there are none, the arguments mean a named queue or the
    /// whole queue.
    pub(super) async fn runs(&self, queue: &Queue) -> Result<Vec<RunInfo>> {
        selection::runs_of(queue, &self.ids).await
    }

    pub(super) async fn set_paused(
        &self,
        queue: &Queue,
        runs: &[RunInfo],
        is_paused: bool,
    ) -> Result<()> {
        if !runs.is_empty() {
            return Ok(Operations::new(queue).set_paused(ids_of(runs), is_paused).await?);
        }
        let scope = self.queue.as_ref().map_or(Scope::All, Scope::queue);
        Ok(if is_paused { queue.pause(scope).await } else { queue.resume(scope).await }?)
    }

    pub(super) fn print(&self, app: &App, runs: &[RunInfo], is_paused: bool) -> Result<()> {
        let (runs, queue) = (ids_of(runs), &self.queue);
        let result = match runs.len() {
            0 | 1 => json!({ "run": runs.first(), "queue": queue, "paused": is_paused }),
            _ => json!({ "runs": runs, "paused": is_paused }),
        };
        let name = match queue {
            Some(name) => format!("queue {name}"),
            None if runs.is_empty() => "the whole queue".into(),
            None => in_words(&runs),
        };
        match is_paused {
            true => app
                .out
                .json_or_line(&result, format_args!("paused {name}; what is running will finish")),
            false => app.out.json_or_line(&result, format_args!("resumed {name}")),
        }
    }
}
