//! Counting the runs of a backfill, and then starting just those.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde_json::Value;
use workchain::{Backfill, Batch, Queue, Receipt, Schedule};

use crate::deployed::check_given;
use crate::deployment::{read_definition, retry_on_conflict};
use crate::load::zone_name;
use crate::text::system_time;
use crate::{Flow, Mistake, Moment, Result};

/// A backfill whose slots have been counted, but whose runs are not stored yet.
///
/// A *backfill* starts one run for each past time, or *slot*, of a schedule.
/// [`Flow::plan_backfill`] returns this plan.
#[derive(Debug)]
#[must_use = "nothing is stored until it is started"]
pub struct BackfillPlan {
    backfill: Backfill,
    slots: Vec<ZonedDateTime>,
    /// Holds the preconditions that the schedule and the definition have not changed.
    batch: Batch,
}

impl BackfillPlan {
    /// Returns the slots in the schedule's time zone, oldest first. There is at least one.
    pub fn slots(&self) -> &[ZonedDateTime] {
        &self.slots
    }

    /// Returns whether the backfill has more than 100 runs. The program and the HTTP API ask the
    /// user to confirm such a backfill.
    pub fn is_large(&self) -> bool {
        self.slots.len() > 100
    }

    /// Makes the plan store its runs paused, so that one worker can reserve them before another starts any.
    pub fn paused(self) -> Self {
        Self { backfill: self.backfill.paused(), ..self }
    }

    /// Stores a run for each slot. Up to `at_once` of the runs are in progress at a time.
    ///
    /// # Errors
    /// A [conflict](crate::Error::is_conflict) if the schedule or the definition has changed since
    /// the slots were counted. Also the errors of [`Queue::start_backfill`].
    pub async fn start(mut self, queue: &Queue, at_once: u32) -> Result<Vec<Receipt>> {
        let receipts = self.batch.start_backfill(self.backfill.at_once(at_once));
        queue.commit(self.batch).await?;
        Ok(receipts.take()?)
    }
}

impl Flow {
    /// Plans a backfill of a schedule or a definition, and stores nothing.
    ///
    /// The backfill covers the time from the start of `from` to the end of `to`, in the schedule's
    /// time zone. A definition with no schedule has a slot each midnight.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the range has no slot, or if the midnights are
    /// those of this machine's time zone and that has no name. Also the errors of
    /// [`Queue::slots_of_backfill`] and [`Workflow::check_params`](crate::Workflow::check_params).
    pub async fn plan_backfill(
        &self,
        queue: &Queue,
        name: &str,
        (from, to): (&Moment, &Moment),
        params: &BTreeMap<String, Value>,
    ) -> Result<BackfillPlan> {
        let mut batch = Batch::new();
        let schedule = queue.schedules().await?.into_iter().find(|saved| saved.name() == name);
        batch.require_schedule(name, schedule.as_ref());
        let mut workflow = None;
        if let Some(name) = schedule.as_ref().map_or(Some(name), |it| it.definition()) {
            let saved = read_definition(queue, &mut batch, name).await?;
            workflow = self.deployed(queue, name, saved.map_or(1, |it| it.version())).await?;
        }
        if let Some(workflow) = &workflow {
            // The runs also get what their schedule gives.
            let mut given = workflow.params_of_schedule_named(name);
            given.extend(params.clone());
            check_given(workflow, &given)?;
        }
        let zone = match schedule.as_ref().and_then(|schedule| schedule.cron()) {
            Some((_, zone)) => TimeZone::get(zone).map_err(|it| Mistake::new(it.to_string()))?,
            None => workflow.map_or_else(TimeZone::system, |workflow| workflow.zone()),
        };
        let (from, to) = (system_time(from.start(&zone)?)?, system_time(to.end(&zone)?)?);
        let backfill = match schedule {
            Some(_) => Backfill::new(name, from, to),
            None => {
                let help = "give the workflow a `zone`, or set TZ to a name such as Europe/Berlin";
                let zone = zone_name(&zone).map_err(|mistake| mistake.help(help))?;
                let midnights = Schedule::cron(name, "@daily", zone);
                Backfill::of_unsaved(midnights.definition(name, ()), from, to)
            }
        };
        let backfill = backfill.params(params);
        let slots = queue.slots_of_backfill(backfill.clone()).await?;
        if slots.is_empty() {
            return Err(Mistake::new(format!("{name} has no slot in that range")).into());
        }
        let slots = slots.into_iter().filter_map(|slot| Timestamp::try_from(slot).ok());
        let slots = slots.map(|slot| slot.to_zoned_datetime(zone.clone())).collect();
        Ok(BackfillPlan { backfill, slots, batch })
    }

    /// [Plans](Self::plan_backfill) a backfill with no parameters, and starts it.
    ///
    /// # Errors
    /// The same as for [`plan_backfill`](Self::plan_backfill) and [`Queue::start_backfill`].
    pub async fn backfill(
        &self,
        queue: &Queue,
        name: &str,
        from: &Moment,
        to: &Moment,
        at_once: u32,
    ) -> Result<Vec<Receipt>> {
        retry_on_conflict(|| async {
            let plan = self.plan_backfill(queue, name, (from, to), &BTreeMap::new()).await?;
            plan.start(queue, at_once).await
        })
        .await
    }
}
