//! `workchain retry`.

use anyhow::Result;
use serde_json::json;
use workchain::{Batch, Queue, RunId, State};
use workchain_flow::counted;
use workchain_flow::operations::is_refused_retry;

use crate::app::{App, Exit};
use crate::explain::note_if_no_worker;
use crate::foreground::{Foreground, WorkHere};
use crate::output::one_line;
use crate::selection::{self, RUNS_AT_ONCE, ids_of, in_words, runs_among, state_among};
use crate::target::Target;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Arguments {
    /// The ids of runs or tasks, or a run's id followed by the name of one of its tasks
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<String>,
    /// Retry every run in this state
    #[arg(long = "state", value_name = "STATE", group = "which", value_delimiter = ',')]
    #[arg(value_parser = state_among(&["failed", "cancelled"]))]
    states: Vec<&'static [State]>,
    /// Retry every failed or cancelled run
    #[arg(long, group = "which")]
    all: bool,
    #[command(flatten)]
    work_here: WorkHere,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (queue, all) = (app.open().await?, [State::Failed, State::Cancelled]);
        let targets = match self.ids.is_empty() {
            true => Target::whole(selection::runs_in(app, &queue, &self.states, &all).await?),
            false => selection::targets(&queue, &self.ids).await?,
        };
        let (runs, is_one) = (runs_among(&targets), targets.len() == 1 && !self.ids.is_empty());
        // A run of a workflow has a label or a definition.
        for run in runs.iter().filter(|run| run.label().is_some() || run.definition().is_some()) {
            crate::outdated::note_if_run_outdated(app, &queue, run).await?;
        }
        if self.work_here.work && !runs.is_empty() {
            let retry = async { self.retry(app, &queue, &targets).await.map(drop) };
            let foreground = Foreground::start(app, &queue, &self.work_here.options).await?;
            let exit = foreground.work_all(&runs, is_one, retry).await?;
            // A run can succeed although a `may_fail` task has failed. The retry of that task must
            // still be reported as failed.
            for target in targets.iter().filter(|_| exit == Exit::Done) {
                if queue.counts(target.filter().state(State::Failed)).await?.total() > 0 {
                    return Ok(Exit::Failed);
                }
            }
            return Ok(exit);
        }
        let (count, passed_over) = self.retry(app, &queue, &targets).await?;
        let mut runs = ids_of(&runs);
        runs.retain(|run| passed_over.binary_search(run).is_err());
        let line = if count == 0 {
            "there is no failed or cancelled task to retry; `rerun` runs all tasks again".to_owned()
        } else {
            format!("retrying {} of {}", counted(count, "task"), in_words(&runs))
        };
        let result = match is_one {
            true => json!({ "run": runs.first(), "retried": count }),
            false => json!({ "runs": runs, "retried": count }),
        };
        app.out.json_or_line(&result, line)?;
        if let Some(&run) = runs.first() {
            note_if_no_worker(app, &queue, run).await?;
        }
        Ok(Exit::Done)
    }

    /// Returns how many tasks it has retried, and the runs that it has left out. Runs that were
    /// given by id are retried all together or not at all. `--state` and `--all` leave out the runs
    /// that cannot be retried.
    async fn retry(
        &self,
        app: &App,
        queue: &Queue,
        targets: &[Target],
    ) -> Result<(u64, Vec<RunId>)> {
        if !self.ids.is_empty() {
            return Ok((self.retry_together(queue, targets).await?, Vec::new()));
        }
        let (mut count, mut passed_over) = (0, Vec::new());
        for targets in targets.chunks(RUNS_AT_ONCE) {
            // With `--work`, each run is resumed in the commit that retries it.
            let together = targets.iter().filter(|_| !self.work_here.work).map(|it| &it.run);
            let (tasks, changed) = app.operations(queue).retry_runs(together).await?;
            count += tasks;
            // A run that is as it was gets a call of its own, whose error says why.
            for target in targets.iter().filter(|target| !changed.contains(&target.run.id())) {
                let run = target.run.id();
                match self.retry_together(queue, std::slice::from_ref(target)).await {
                    Err(error) if is_refused_retry(&error) => {
                        let error = one_line(&error.to_string());
                        app.out.note(format_args!("note: run {run} is not retried: {error}"));
                        passed_over.push(run);
                    }
                    retried => count += retried?,
                }
            }
        }
        Ok((count, passed_over))
    }

    async fn retry_together(&self, queue: &Queue, targets: &[Target]) -> workchain::Result<u64> {
        // Unlike a batch, this lets other writers in while it retries a very large run.
        if let ([only], false) = (targets, self.work_here.work) {
            return queue.retry(only.filter()).await;
        }
        let mut batch = Batch::new();
        let counts = Vec::from_iter(targets.iter().map(|target| batch.retry(target.filter())));
        for target in targets.iter().filter(|_| self.work_here.work) {
            batch.resume(target.run.id());
        }
        queue.commit(batch).await?;
        counts.into_iter().map(workchain::Deferred::take).sum()
    }
}
