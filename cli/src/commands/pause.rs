//! `workchain pause`.

use anyhow::Result;
use serde_json::json;
use workchain::{Batch, Queue, RunId, RunInfo, Scope};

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
            let mut batch = Batch::new();
            for run in ids_of(runs) {
                batch.remove_record(EditHold::record(run));
                if is_paused { batch.pause(run) } else { batch.resume(run) }
            }
            return Ok(queue.commit(batch).await?);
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

/// The pause that keeps a command from starting while it is edited. It has a record in the queue,
/// which `pause` and `resume` remove. So the edit lifts the pause only if that is still its own.
pub(super) struct EditHold(RunId);

impl EditHold {
    fn record(run: RunId) -> String {
        format!("program/edit-hold/{run}")
    }

    /// Returns `None` if the run is paused already.
    pub(super) async fn begin(queue: &Queue, run: RunId) -> Result<Option<Self>> {
        if queue.is_paused(run).await? {
            return Ok(None);
        }
        let mut batch = Batch::new();
        batch.pause(run);
        batch.set_record(Self::record(run), std::process::id());
        queue.commit(batch).await?;
        Ok(Some(Self(run)))
    }

    pub(super) async fn end(self, queue: &Queue) -> Result<()> {
        let mut batch = Batch::new();
        batch.require_record(Self::record(self.0), Some(&std::process::id()));
        batch.remove_record(Self::record(self.0));
        batch.resume(self.0);
        match queue.commit(batch).await {
            Err(workchain::Error::Changed { .. }) => Ok(()),
            ended => Ok(ended?),
        }
    }
}
