//! `workchain backfill`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use serde_json::json;
use workchain::{Receipt, Schedule};
use workchain_flow::{Flow, Moment};

use crate::app::{App, Exit};
use crate::explain::note_if_unworked;
use crate::output::counted;
use crate::target::definition;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A deployed workflow, or a schedule. A workflow with no schedule has a slot each midnight
    name: String,
    /// The first day or time, in the schedule's zone
    #[arg(long, value_name = "DAY")]
    from: Moment,
    /// The last day or time, which is included
    #[arg(long, value_name = "DAY")]
    to: Moment,
    /// How many runs go at a time
    #[arg(long, value_name = "N", default_value_t = 1)]
    parallel: u32,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (queue, name) = (app.open().await?, &self.name);
        let schedule =
            queue.schedules().await?.into_iter().find(|schedule| schedule.name() == name);
        let zone = match (
            schedule.as_ref().and_then(|schedule| schedule.cron()),
            definition(&queue, name).await,
        ) {
            (Some((_, zone)), _) => TimeZone::get(zone)?,
            (None, Ok(saved)) => Flow::new()
                .deployed(&queue, name, saved.version())
                .await?
                .map_or_else(TimeZone::system, |it| it.zone()),
            (None, Err(_)) if schedule.is_some() => TimeZone::system(),
            (None, Err(error)) => return Err(error),
        };
        let (from, to) = (self.from.start(&zone)?.try_into()?, self.to.end(&zone)?.try_into()?);
        let receipts = if schedule.is_some() {
            queue.backfill(name, from, to, self.parallel).await?
        } else {
            // It starts too late ever to fire, in case this process dies before it is removed.
            let (daily, never) = (
                format!("{name} (backfill {})", std::process::id()),
                SystemTime::now() + Duration::from_secs(50 * 365 * 86_400),
            );
            let midnights = Schedule::cron(&daily, "0 0 * * *", zone.iana_name().unwrap_or("UTC"));
            queue.schedule(midnights.starting(never).definition(name, ())).await?;
            let receipts = queue.backfill(&daily, from, to, self.parallel).await;
            queue.remove_schedule(daily).await.and(receipts)?
        };
        let runs: Vec<_> = receipts.iter().map(Receipt::run).collect();
        let Some(&first) = runs.first() else { bail!("{name} has no slot in that range") };
        app.out.either(
            &json!({ "runs": runs }),
            format_args!("enqueued {} of {name}, from run {first} on", counted(runs.len(), "run")),
        )?;
        note_if_unworked(app, &queue, first).await.map(|()| Exit::Done)
    }
}
