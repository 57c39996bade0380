//! `workchain schedules`.

use anyhow::Result;
use serde_json::json;
use workchain_flow::Length;

use crate::app::{App, Exit};
use crate::output::{timestamp, zoned_clock};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let definitions = queue.definitions().await?;
        let (mut answer, mut rows) = (Vec::new(), Vec::new());
        for schedule in queue.schedules().await? {
            let is_off =
                |name| definitions.iter().any(|saved| saved.name() == name && !saved.is_enabled());
            let enabled = schedule.is_enabled() && !schedule.definition().is_some_and(is_off);
            let ((cron, zone), every) = (schedule.cron().unzip(), schedule.interval().map(Length));
            let timing = every.map_or_else(
                || format!("{} ({})", cron.unwrap_or_default(), zone.unwrap_or_default()),
                |every| format!("every {every}"),
            );
            let last = schedule.history().next_back();
            let last = last.map(|slot| (slot.last_slot(), slot.outcome().to_string()));
            let next = schedule
                .next_slot()
                .map_or_else(|| if enabled { "ended" } else { "disabled" }.to_owned(), zoned_clock);
            rows.push([
                schedule.name().to_owned(),
                timing,
                next,
                last.as_ref()
                    .map(|(slot, outcome)| format!("{}: {outcome}", zoned_clock(*slot)))
                    .unwrap_or_default(),
            ]);
            let (last_slot, last_outcome) =
                last.map(|(slot, outcome)| (timestamp(slot), outcome)).unzip();
            answer.push(json!({
        "name": schedule.name(), "cron": cron, "zone": zone, "every": every, "enabled": enabled,
        "next_slot": schedule.next_slot().map(timestamp), "last_slot": last_slot, "last_outcome": last_outcome,
    }));
        }
        app.out
            .list(&answer, ["NAME", "WHEN", "NEXT", "LAST"], rows, "no schedules")
            .map(|()| Exit::Done)
    }
}
