//! Warnings about schedules that do not fire and alerts that were not sent.

use anyhow::Result;
use workchain::{Filter, Listing, Queue, RunId, ScheduleInfo, SlotOutcome, State, WorkInfo};
use workchain_flow::operations::{Operations, Schedule};
use workchain_flow::{Role, counted};

use crate::output::{one_line, zoned_time};

pub struct Warning {
    /// The run that causes it, if there is one.
    pub run: Option<RunId>,
    /// The workflow that it concerns.
    pub workflow: Option<String>,
    pub text: String,
}

pub async fn all(queue: &Queue) -> Result<Vec<Warning>> {
    let mut all = Vec::new();
    for schedule in queue.schedules().await?.iter().filter(|it| it.is_enabled()) {
        all.extend(of_schedule(queue, schedule).await?);
    }
    for alert in &Operations::new(queue).failed_alerts(5).await? {
        let run = queue.get_run(alert.run()).await?;
        let workflow = run.and_then(|run| run.label().map(str::to_owned));
        all.extend(of_failed_alert(alert).map(|text| Warning {
            run: Some(alert.run()),
            workflow,
            text,
        }));
    }
    Ok(all)
}

async fn of_schedule(queue: &Queue, schedule: &ScheduleInfo) -> Result<Vec<Warning>> {
    let (name, mut all) = (schedule.name(), Vec::new());
    let mut add = |run, text| all.push(Warning { run, workflow: Some(name.to_owned()), text });
    if let Some(slot) = schedule.next_slot().filter(|_| Schedule::of(schedule, queue.now()).overdue)
    {
        let slot = zoned_time(slot);
        add(None, format!("no worker has fired the schedule {name}, which was due at {slot}"));
    }
    let outcomes = || schedule.history().rev().map(|slot| slot.outcome());
    if let Some(outcome @ SlotOutcome::Refused(_)) = outcomes().next() {
        add(None, format!("the last slot of the schedule {name} was {outcome}"));
    }
    let since_last_run = outcomes().take_while(|it| !matches!(it, SlotOutcome::Started(_)));
    let skips = since_last_run.filter(|it| **it == SlotOutcome::Overlapped).count();
    if skips > 0 {
        let unfinished = workchain::RunListing::new().state(State::Running).state(State::Enqueued);
        let unfinished = queue.list_runs(unfinished.limit(usize::MAX)).await?;
        if let Some(run) =
            unfinished.iter().rfind(|run| run.schedule() == Some(name)).map(|it| it.id())
        {
            let skips = counted(skips, "slot");
            add(
                Some(run),
                format!("the schedule {name} has skipped {skips}, as run {run} has not finished"),
            );
        }
    }
    Ok(all)
}

fn of_failed_alert(work: &WorkInfo) -> Option<String> {
    let (Role::Alert(channel), Some(error)) = (Role::of(work), work.error()) else { return None };
    let (run, label) = (work.run(), work.label());
    Some(one_line(&format!("{label} of run {run} could not be sent by {channel}: {error}")))
}

/// The warnings about one run: the slots that it blocks, and its alerts that failed.
pub async fn of_run(queue: &Queue, run: &workchain::RunInfo) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for schedule in queue.schedules().await?.iter().filter(|it| it.is_enabled()) {
        if [run.schedule(), run.label()].contains(&Some(schedule.name())) {
            let problems = of_schedule(queue, schedule).await?.into_iter();
            texts.extend(
                problems.filter(|it| it.run.is_none_or(|it| it == run.id())).map(|it| it.text),
            );
        }
    }
    let failed = queue
        .list(Listing::new(Filter::from(run.id()).state(State::Failed)).limit(usize::MAX))
        .await?;
    texts.extend(failed.iter().filter_map(of_failed_alert).take(5));
    Ok(texts)
}
