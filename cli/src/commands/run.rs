//! `workchain run`.

use anyhow::Result;
use workchain::{Chain, Filter, Listing, Queue, RunListing, State, Waiting};
use workchain_flow::{Flow, Moment, Plan, Start, Workflow};

use crate::app::{App, Exit};
use crate::dry_run;
use crate::foreground::{Foreground, Options};
use crate::outdated::note_if_definition_outdated;
use crate::output::{local_time, one_line};
use crate::report::print_enqueued;
use crate::target::{Params, definition, find, is_file};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A workflow file, or the name of a deployed workflow
    #[arg(value_name = "FILE|NAME")]
    workflow: String,
    #[command(flatten)]
    params: Params,
    /// Calculate the run's dates from this time. The run still starts now
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,
    /// Run only this task, using the outputs, run folder, parameters and dates of the latest run
    #[arg(long, value_name = "TASK")]
    only: Vec<String>,
    /// Like --only, but also run all the tasks that come after this one
    #[arg(long, value_name = "TASK")]
    from: Vec<String>,
    /// Also run the tasks that are up to date
    #[arg(long)]
    force: bool,
    /// Only show what would run, with the values filled in. Nothing is started or stored
    #[arg(long, short = 'n', conflicts_with = "detach")]
    dry_run: bool,
    /// Enqueue the run, print its id and exit, so that a worker runs it
    #[arg(long, short, conflicts_with_all = ["concurrency", "groups", "debug"])]
    detach: bool,
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (flow, name) = (Flow::new(), &self.workflow);
        if is_file(name) {
            let workflow = flow.load_given(name, self.params.names())?;
            return self.run_planned(app, &flow, &workflow, app.open_if_there().await?).await;
        }
        let queue = app.open().await?;
        let saved = definition(&queue, name).await?;
        note_if_definition_outdated(app, &queue, &saved).await?;
        if self.force || self.dry_run || !self.only.is_empty() || !self.from.is_empty() {
            let workflow = flow.current_workflow(&queue, &saved).await?;
            return self.run_planned(app, &flow, &workflow, Some(queue)).await;
        }
        let params = self.params.values().into_iter().map(|(name, it)| (name, it.into())).collect();
        let chain = flow.chain_of_deployed(&queue, name, &params, self.at.as_ref()).await?;
        self.start(app, &queue, chain, name).await
    }

    /// `queue` is `None` if there is none yet. It is made only once there is a run to store.
    async fn run_planned(
        &self,
        app: &App,
        flow: &Flow,
        workflow: &Workflow,
        queue: Option<Queue>,
    ) -> Result<Exit> {
        let mut start = Start::default();
        (start.params, start.at, start.force) = (self.params.values(), self.at.clone(), self.force);
        (start.only, start.from) = (self.only.clone(), self.from.clone());
        let mut plan = flow.plan(queue.as_ref(), workflow, &start).await?;
        if !start.only.is_empty() || !start.from.is_empty() {
            note_what_is_reused(app, queue.as_ref(), &plan, workflow).await?;
        }
        if self.dry_run {
            return dry_run::print(app, workflow, &plan).await;
        } else if !self.detach {
            plan.settle_up_to_date().await?;
        }
        let queue = match queue {
            Some(queue) => queue,
            None => app.open_or_create().await?,
        };
        self.start(app, &queue, plan.chain(), workflow.name()).await
    }

    async fn start(&self, app: &App, queue: &Queue, chain: Chain, name: &str) -> Result<Exit> {
        if self.detach {
            return print_enqueued(app, queue, queue.enqueue(chain).await?.run()).await;
        }
        note_if_abandoned(app, queue, name).await?;
        Foreground::start(app, queue, &self.options).await?.work_new(chain).await
    }
}

/// Says which run the chosen tasks build on, and what that run lacks.
async fn note_what_is_reused(
    app: &App,
    queue: Option<&Queue>,
    plan: &Plan,
    workflow: &Workflow,
) -> Result<()> {
    let missing = one_line(&Vec::from_iter(plan.unfinished().iter().take(20).cloned()).join(", "));
    let Some((queue, run)) = queue.zip(plan.earlier()) else {
        if !missing.is_empty() {
            let name = one_line(workflow.name());
            app.out.note(format_args!(
                "note: {name} has no earlier run, so there is nothing from {missing}"
            ));
        }
        return Ok(());
    };
    let run = find(queue, run).await?;
    let (id, time) = (run.id(), local_time(run.created_at()));
    app.out.note(format_args!(
        "using the outputs, the run folder and the parameters of run {id}, from {time}"
    ));
    if !missing.is_empty() {
        app.out.note(format_args!(
            "note: run {id} has nothing from {missing}, which did not succeed there"
        ));
    }
    if plan.has_lost_folder() {
        app.out.note(format_args!(
            "note: the folder of run {id} is not on this machine, so it starts empty"
        ));
    }
    Ok(())
}

/// Points to an unfinished earlier run, since a user who runs a file again after a crash may have
/// meant to continue that one.
async fn note_if_abandoned(app: &App, queue: &Queue, name: &str) -> Result<()> {
    let last = queue.list_runs(RunListing::new().label(name).limit(1)).await?.pop();
    let Some(last) = last.filter(|last| last.state() == State::Running) else { return Ok(()) };
    let unfinished = Filter::all().run(last.id()).state(State::Running).state(State::Enqueued);
    for work in queue.list(Listing::new(unfinished).limit(1)).await? {
        let is_stranded = |reason: &Waiting| {
            matches!(reason, Waiting::NoWorker(_) | Waiting::DeadWorker | Waiting::Paused(_))
        };
        if queue.why(work.id()).await?.iter().any(is_stranded) {
            let command = app.command(format_args!("resume {} --work", last.id()));
            app.out.note(format_args!(
                "note: this is a new run, and run {} has not finished; to continue that: {command}",
                last.id()
            ));
        }
    }
    Ok(())
}
