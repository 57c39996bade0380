//! `workchain run`.

use anyhow::Result;
use jiff::tz::TimeZone;
use workchain::{Filter, Listing, Queue, RunListing, State, Waiting};
use workchain_flow::{Flow, Moment};

use crate::app::{App, Exit};
use crate::foreground::{Foreground, Options, announce};
use crate::target::{Params, definition, is_file};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A workflow file, or the name of a deployed workflow
    #[arg(value_name = "FILE|NAME")]
    workflow: String,
    #[command(flatten)]
    params: Params,
    /// The time that the run stands for, which its dates are worked out from. It starts now
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,
    /// Only enqueue it, and print its id
    #[arg(long, short, conflicts_with_all = ["concurrency", "groups", "debug"])]
    detach: bool,
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (flow, params) = (Flow::new(), self.params.values());
        let (queue, mut chain, workflow) = if is_file(&self.workflow) {
            let workflow = flow.load_given(&self.workflow, self.params.names())?;
            let chain = workflow.chain(&params)?;
            (app.open_or_create().await?, chain, Some(workflow))
        } else {
            let queue = app.open().await?;
            let version = definition(&queue, &self.workflow).await?.version();
            let workflow = flow.deployed(&queue, &self.workflow, version).await?;
            workflow.iter().try_for_each(|workflow| workflow.check_params(&params))?;
            let chain = queue.chain_of_definition(&self.workflow, &params).await?;
            (queue, chain, workflow)
        };
        if let Some(at) = &self.at {
            let zone = workflow.as_ref().map_or_else(TimeZone::system, |workflow| workflow.zone());
            chain = chain.scheduled_for(at.start(&zone)?.try_into()?);
        }
        if self.detach {
            return announce(app, &queue, queue.enqueue(chain).await?.run()).await;
        }
        note_if_abandoned(
            app,
            &queue,
            workflow.as_ref().map_or(&self.workflow, |workflow| workflow.name()),
        )
        .await?;
        Foreground::start(app, &queue, &self.options).await?.work_new(chain).await
    }
}

/// Whoever runs a file again after a crash may have meant to go on with the old run.
async fn note_if_abandoned(app: &App, queue: &Queue, name: &str) -> Result<()> {
    let last = queue.list_runs(RunListing::new().label(name).limit(1)).await?.pop();
    let Some(last) = last.filter(|last| last.state() == State::Running) else { return Ok(()) };
    let going = Filter::all().run(last.id()).state(State::Running).state(State::Enqueued);
    for work in queue.list(Listing::new(going).limit(1)).await? {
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
