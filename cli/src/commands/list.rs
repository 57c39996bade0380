//! `workchain list`.

use anyhow::Result;
use workchain::{Filter, RunListing, State};

use crate::app::{App, Exit};
use crate::output::{duration, local_time, zoned_time};
use crate::possible_values::Offering;
use crate::selection::states;

const STATES: &[&str] = &["enqueued", "running", "unfinished", "succeeded", "failed", "cancelled"];

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Show only runs in this state. `unfinished` means enqueued or running, and `running`
    /// includes the runs that have begun and are waiting
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = Offering(states, STATES))]
    states: Vec<&'static [State]>,
    /// Show only runs of this workflow
    #[arg(long)]
    name: Option<String>,
    /// Show only runs that are older than this run
    #[arg(long, value_name = "RUN")]
    before: Option<i64>,
    /// The most runs to show
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open_to_read().await?;
        let listing = self.states.concat().into_iter().fold(RunListing::new(), RunListing::state);
        let listing = self.name.iter().fold(listing, RunListing::label);
        let listing = self.before.map(Into::into).into_iter().fold(listing, RunListing::before);
        let (operations, mut runs, mut rows) = (app.operations(&queue), Vec::new(), Vec::new());
        let stored = operations.list_runs(listing, self.limit).await?;
        let begun = stored.iter().filter(|run| run.state() == State::Running);
        let begun = Vec::from_iter(begun.map(|run| run.id()));
        let busy = operations.works_of_runs(&begun, Filter::all().state(State::Running), 1).await?;
        for (run, took) in operations.timed_runs(&stored).await? {
            let is_idle = busy.get(&run.run.into()).is_none_or(Vec::is_empty);
            let is_waiting = run.state == State::Running && !run.paused && is_idle;
            rows.push([
                run.run.to_string(),
                run.name.clone(),
                if is_waiting { "waiting" } else { run.status() }.to_owned(),
                local_time(run.created_at),
                took.map(duration).unwrap_or_default(),
                run.scheduled_for.map(zoned_time).unwrap_or_default(),
            ]);
            runs.push(run);
        }
        let heading = ["RUN", "NAME", "STATE", "CREATED", "TOOK", "SCHEDULED FOR"];
        app.out.list(&runs, heading, rows, "no runs")?;
        for warning in crate::warnings::all(&queue).await? {
            if self.name.is_none() || self.name == warning.workflow {
                app.out.note(format_args!("warning: {}", warning.text));
            }
        }
        Ok(Exit::Done)
    }
}
