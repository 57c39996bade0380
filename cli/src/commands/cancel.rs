//! `workchain cancel`.

use anyhow::{Result, bail};
use serde_json::json;
use workchain::{Filter, Queue, RunId, State};
use workchain_flow::counted;

use crate::app::{App, Exit};
use crate::selection::{self, RUNS_AT_ONCE, UNFINISHED, ids_of, in_words, runs_among, state_among};
use crate::target::Target;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Arguments {
    /// The ids of runs or tasks, or a run's id followed by the name of one of its tasks
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<String>,
    /// Cancel every run in this state
    #[arg(long = "state", value_name = "STATE", group = "which", value_delimiter = ',')]
    #[arg(value_parser = state_among(&["enqueued", "running", "unfinished"]))]
    states: Vec<&'static [State]>,
    /// Cancel every unfinished run
    #[arg(long, group = "which")]
    all: bool,
    /// Cancel every unfinished run of the backfill that this run belongs to
    #[arg(long, conflicts_with_all = ["states", "all"])]
    backfill: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        if self.backfill && self.ids.len() > 1 {
            bail!("--backfill takes the id of one run");
        }
        let queue = app.open().await?;
        let operations = app.operations(&queue);
        let targets = match self.ids.is_empty() {
            true => Target::whole(selection::runs_in(app, &queue, &self.states, UNFINISHED).await?),
            false => selection::targets(&queue, &self.ids).await?,
        };
        let runs = ids_of(&runs_among(&targets));
        let (count, what, whole) = match (self.backfill, &runs[..]) {
            (true, &[run]) => {
                (operations.cancel_backfill(run).await?, "run", "the backfill".into())
            }
            _ => (cancel(app, &queue, &targets).await?, "task", in_words(&runs)),
        };
        let line = if count == 0 {
            "there was nothing left to cancel".to_owned()
        } else {
            format!("cancelled {} of {whole}", counted(count, what))
        };
        let result = match &targets[..] {
            [only] if !self.ids.is_empty() => json!({ "run": only.run.id(), "cancelled": count }),
            _ => json!({ "runs": runs, "cancelled": count }),
        };
        app.out.json_or_line(&result, line)?;
        if operations.has_unstopped_remote_job().await? {
            let worker = app.command("worker --until-idle");
            app.out.note(format_args!(
                "note: no worker is alive, so a remote job runs on until `{worker}` stops it"
            ));
        }
        Ok(Exit::Done)
    }
}

/// Returns how many tasks the cancellation applied to.
async fn cancel(app: &App, queue: &Queue, targets: &[Target]) -> Result<u64> {
    let (tasks, mut runs): (Vec<_>, Vec<_>) = targets.iter().partition(|it| it.task.is_some());
    // Running runs are cancelled last, or a worker would start the others in their place.
    runs.sort_by_key(|it| it.run.state() == State::Running);
    let runs: Vec<RunId> = runs.iter().map(|it| it.run.id()).collect();
    let ids = Vec::from_iter(tasks.iter().filter_map(|it| Some(it.task.as_ref()?.id())));
    let of_tasks = (!ids.is_empty()).then(|| Filter::all().ids(ids));
    let of_runs =
        runs.chunks(RUNS_AT_ONCE).map(|it| it.iter().copied().fold(Filter::all(), Filter::run));
    let mut count = 0;
    for filter in of_runs.chain(of_tasks) {
        count += app.operations(queue).cancel(filter).await?;
    }
    Ok(count)
}
