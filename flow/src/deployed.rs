//! What is done to definitions, whether a file gave them or a program.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::Value;
use workchain::{Chain, Queue, Receipt, Schedule};

use crate::text::system_time;
use crate::{Flow, Mistake, Moment, Result, Source, Workflow, load};

impl Flow {
    /// A version of a deployed workflow, or `None` for a definition that no file gave.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue) if there is no such version, and
    /// [`Error::InvalidWorkflow`](crate::Error::InvalidWorkflow) if it uses what this `Flow` lacks.
    pub async fn deployed(
        &self,
        queue: &Queue,
        name: &str,
        version: u32,
    ) -> Result<Option<Workflow>> {
        let source = Source::of(&queue.version(name, version).await?);
        source.map(|source| load::load_source(&self.kit, source)).transpose()
    }

    async fn current(&self, queue: &Queue, name: &str) -> Result<Option<Workflow>> {
        let saved = queue.definition(name).await?;
        self.deployed(queue, name, saved.map_or(1, |saved| saved.version())).await
    }

    /// The chain of one run of a definition's current version. `at` is the time that the run stands
    /// for, in the workflow's zone.
    ///
    /// # Errors
    /// Those of [`deployed`](Self::deployed), [`Workflow::check_params`] and
    /// [`Queue::chain_of_definition`].
    pub async fn chain_of_deployed(
        &self,
        queue: &Queue,
        name: &str,
        params: &BTreeMap<String, Value>,
        at: Option<&Moment>,
    ) -> Result<Chain> {
        let workflow = self.current(queue, name).await?;
        if let Some(workflow) = &workflow {
            // `null` is no value, for a parameter that there is.
            let known = workflow.params();
            let given =
                params.iter().filter(|(name, it)| !it.is_null() || !known.contains_key(&***name));
            workflow
                .check_params(&given.map(|(name, _)| (name.clone(), String::new())).collect())?;
        }
        let chain = queue.chain_of_definition(name, params).await?;
        let Some(at) = at else { return Ok(chain) };
        let zone = workflow.map_or_else(TimeZone::system, |workflow| workflow.zone());
        Ok(chain.scheduled_for(system_time(at.start(&zone)?)?))
    }

    /// Makes an earlier version of a definition the current one, with the schedule that it had.
    ///
    /// # Errors
    /// Those of [`deployed`](Self::deployed).
    pub async fn rollback(&self, queue: &Queue, name: &str, version: u32) -> Result<()> {
        let workflow = self.deployed(queue, name, version).await?;
        queue.rollback(name, version).await?;
        match workflow {
            Some(workflow) => workflow.save_schedule(queue).await,
            None => Ok(()),
        }
    }

    /// Enables the definition and the schedule of this name, whichever of them was disabled.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue) if there is neither, and
    /// [`Error::Invalid`](crate::Error::Invalid) if the schedule starts another definition that is disabled.
    pub async fn enable(&self, queue: &Queue, name: &str) -> Result<()> {
        let schedule = queue.schedules().await?.into_iter().find(|it| it.name() == name);
        let other = schedule.as_ref().and_then(|it| it.definition()).filter(|&it| it != name);
        if let Some(other) = other
            && queue.definition(other).await?.is_some_and(|it| !it.is_enabled())
        {
            let mistake = Mistake::new(format!("`{name}` starts `{other}`, which is disabled"));
            return Err(mistake.help("enable that first").into());
        }
        if schedule.is_none() || queue.definition(name).await?.is_some() {
            queue.set_definition_enabled(name, true).await?;
        }
        if schedule.is_some() {
            queue.set_schedule_enabled(name, true).await?;
        }
        Ok(())
    }

    /// Stores a run for each slot of a schedule or a definition, from the start of `from` to the end
    /// of `to` in its zone. A definition with no schedule has a slot each midnight.
    ///
    /// # Errors
    /// Those of [`Queue::backfill`], and [`Error::Invalid`](crate::Error::Invalid) if there is no slot.
    pub async fn backfill(
        &self,
        queue: &Queue,
        name: &str,
        from: &Moment,
        to: &Moment,
        at_once: u32,
    ) -> Result<Vec<Receipt>> {
        let schedule = queue.schedules().await?.into_iter().find(|saved| saved.name() == name);
        let zone = match &schedule {
            Some(schedule) if let Some((_, zone)) = schedule.cron() => {
                TimeZone::get(zone).map_err(|error| Mistake::new(error.to_string()))?
            }
            Some(schedule) if schedule.definition() != Some(name) => TimeZone::system(),
            _ => self.current(queue, name).await?.map_or_else(TimeZone::system, |it| it.zone()),
        };
        let (from, to) = (system_time(from.start(&zone)?)?, system_time(to.end(&zone)?)?);
        let receipts = if schedule.is_some() {
            queue.backfill(name, from, to, at_once).await?
        } else {
            let daily = format!("{name} (backfill {:08x})", fastrand::u32(..));
            // It starts too late ever to fire, in case this process dies before it is removed.
            let never = queue.now() + Duration::from_secs(50 * 365 * 86_400);
            let midnights = Schedule::cron(&daily, "0 0 * * *", zone.iana_name().unwrap_or("UTC"));
            queue.schedule(midnights.starting(never).definition(name, ())).await?;
            let receipts = queue.backfill(&daily, from, to, at_once).await;
            queue.remove_schedule(daily).await.and(receipts)?
        };
        if receipts.is_empty() {
            return Err(Mistake::new(format!("{name} has no slot in that range")).into());
        }
        Ok(receipts)
    }
}
