//! `workchain backfill`.

use anyhow::{Result, bail};
use serde_json::json;
use workchain::{Batch, Overlap, Queue, Receipt};
use workchain_flow::{BackfillPlan, Flow, Moment, counted};

use crate::app::{App, Exit};
use crate::explain::note_if_no_worker;
use crate::foreground::{Foreground, WorkHere};
use crate::outdated::note_if_definition_outdated;
use crate::output::one_line;
use crate::target::{Params, find};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A deployed workflow, or a schedule. A workflow with no schedule gets one run for each midnight
    name: String,
    /// The first day or time, in the schedule's time zone
    #[arg(long, value_name = "DAY")]
    from: Moment,
    /// The last day or time, which is included
    #[arg(long, value_name = "DAY")]
    to: Moment,
    /// How many of the runs can be in progress at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    parallel: u32,
    #[command(flatten)]
    params: Params,
    /// Only print how many runs would be enqueued
    #[arg(long, conflicts_with = "work")]
    dry_run: bool,
    /// Confirm a backfill of more than 100 runs
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
    #[command(flatten)]
    work_here: WorkHere,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (queue, name) = (app.open().await?, &self.name);
        let params = self.params.values().into_iter();
        let params = params.map(|(name, value)| (name, value.into())).collect();
        let plan = Flow::new().plan_backfill(&queue, name, (&self.from, &self.to), &params).await?;
        let slots = plan.slots();
        let (Some(first), Some(last)) = (slots.first(), slots.last()) else {
            return Ok(Exit::Done);
        };
        let [from, to] = [first, last].map(|slot| slot.strftime("%F %T %Z"));
        let count = format!("{name} has {} from {from} to {to}", counted(slots.len(), "slot"));
        note_other_schedules(app, &queue, name).await?;
        if self.dry_run {
            let result = json!({ "count": slots.len(), "first": first.timestamp(), "last": last.timestamp() });
            return app.out.json_or_line(&result, count).map(|()| Exit::Done);
        }
        if plan.is_large() && !self.yes {
            bail!("{count}; to enqueue a run for each, give `--yes`");
        }
        app.out.line(count);
        if let Some(saved) = queue.definition(name).await? {
            note_if_definition_outdated(app, &queue, &saved).await?;
        }

        if self.work_here.work {
            return self.work(app, &queue, plan).await;
        }
        let receipts = plan.start(&queue, self.parallel).await?;
        let runs: Vec<_> = receipts.iter().map(Receipt::run).collect();
        let Some(&first) = runs.first() else { return Ok(Exit::Done) };
        let cancel = app.command(format_args!("cancel {first} --backfill"));
        app.out.json_or_line(
            &json!({ "runs": runs }),
            format_args!("enqueued {} of {name}, from run {first} on", counted(runs.len(), "run")),
        )?;
        app.out.line(format_args!("to cancel them all: {cancel}"));
        let schedule = queue.schedules().await?.into_iter().find(|it| it.name() == name);
        if schedule.is_some_and(|it| it.next_slot().is_some() && it.overlap() == Overlap::Skip) {
            app.out
                .note("note: its `overlap` is `skip`, so a slot that comes meanwhile is skipped");
        }
        note_if_no_worker(app, &queue, first).await.map(|()| Exit::Done)
    }

    /// The runs are stored paused, and resumed once they are reserved, so that no other worker takes one.
    async fn work(&self, app: &App, queue: &Queue, plan: BackfillPlan) -> Result<Exit> {
        let foreground = Foreground::start(app, queue, &self.work_here.options).await?;
        let (mut runs, mut release) = (Vec::new(), Batch::new());
        for receipt in plan.paused().start(queue, self.parallel).await? {
            runs.push(find(queue, receipt.run()).await?);
            release.resume(receipt.run());
        }
        foreground.work_all(&runs, false, async { Ok(queue.commit(release).await?) }).await
    }
}

/// A backfill covers one schedule. A workflow's name means its first schedule, so this points to
/// the others.
async fn note_other_schedules(app: &App, queue: &Queue, name: &str) -> Result<()> {
    for other in queue.schedules().await? {
        if other.definition() == Some(name) && other.name() != name {
            let other = one_line(other.name());
            app.out.note(format_args!(
                "note: its schedule `{other}` has other slots; backfill that by its own name"
            ));
        }
    }
    Ok(())
}
