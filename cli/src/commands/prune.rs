//! `workchain prune`.

use anyhow::{Result, bail};
use serde_json::json;
use workchain::{Queue, RunId, State};
use workchain_flow::{Files, Length, counted};

use crate::app::{App, Exit};
use crate::selection::{self, ids_of, in_words, state_among};
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The ids of the finished runs to delete. If you select no runs, those past the retention
    /// period are deleted
    #[arg(value_name = "RUN", value_parser = crate::target::id)]
    #[arg(conflicts_with_all = ["states", "all", "older_than"])]
    ids: Vec<i64>,
    /// Delete the runs in this state, whatever the retention period
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',')]
    #[arg(value_parser = state_among(&["succeeded", "failed", "cancelled"]))]
    states: Vec<&'static [State]>,
    /// Delete every finished run
    #[arg(long, conflicts_with_all = ["states", "older_than"])]
    all: bool,
    /// Delete the runs that finished at least this long ago, whatever the retention period. 0 means
    /// all finished runs
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Length>,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        if self.all || !self.ids.is_empty() || !self.states.is_empty() {
            return prune_runs(app, &queue, self.chosen(app, &queue).await?).await;
        }
        let (count, which) = match self.older_than {
            Some(age) => (queue.prune(age.0).await?, format!("that finished over {age} ago")),
            None => (queue.prune_expired().await?, "past the retention".into()),
        };
        Files::of(&queue).tidy().await?;
        let line = format!("deleted {} {which}", counted(count, "run"));
        app.out.json_or_line(&json!({ "deleted": count }), line).map(|()| Exit::Done)
    }

    async fn chosen(&self, app: &App, queue: &Queue) -> Result<Vec<RunId>> {
        if self.ids.is_empty() {
            let finished = [State::Succeeded, State::Failed, State::Cancelled];
            let mut runs = selection::runs_in(app, queue, &self.states, &finished).await?;
            if let Some(Length(age)) = self.older_than {
                let latest = queue.now().checked_sub(age);
                runs.retain(|run| run.finished_at() <= latest);
            }
            return Ok(ids_of(&runs));
        }
        let mut runs = Vec::new();
        for Target { run, task } in selection::targets_of(queue, &self.ids).await? {
            if let Some(task) = task {
                bail!(
                    "{} is a task of run {}, and only a whole run can be deleted",
                    task.id(),
                    run.id()
                );
            }
            if !run.state().is_finished() {
                let cancel = app.command(format_args!("cancel {}", run.id()));
                bail!("run {} has not finished; to stop it first: {cancel}", run.id());
            }
            runs.push(run.id());
        }
        Ok(runs)
    }
}

async fn prune_runs(app: &App, queue: &Queue, mut runs: Vec<RunId>) -> Result<Exit> {
    let deleted = queue.prune_runs(runs.iter().copied()).await?;
    Files::of(queue).tidy().await?;
    runs.retain(|run| deleted.binary_search(run).is_err());
    let result = json!({ "deleted": deleted.len(), "runs": deleted, "kept": runs });
    app.out.json_or_line(&result, format_args!("deleted {}", in_words(&deleted)))?;
    if !runs.is_empty() {
        app.out.line(format_args!(
            "kept {}, which a run that is unfinished or can be retried still needs",
            in_words(&runs)
        ));
    }
    Ok(Exit::Done)
}
