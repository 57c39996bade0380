//! Reading, starting, rolling back and enabling definitions, whether they came from a file or a
//! program.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde_json::Value;
use workchain::{Batch, Chain, Queue};

use crate::deployment::{read_definition, retry_on_conflict};
use crate::load::schedule_name;
use crate::text::system_time;
use crate::triggers::{self, Starters};
use crate::{Flow, Mistake, Moment, Result, Source, Workflow, load};

impl Flow {
    /// Loads one version of a deployed workflow. Returns `None` if the definition did not come from
    /// a workflow file.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue) if there is no such version.
    /// [`Error::InvalidWorkflow`](crate::Error::InvalidWorkflow) if the workflow uses something
    /// that this `Flow` lacks, such as a task type.
    pub async fn deployed(
        &self,
        queue: &Queue,
        name: &str,
        version: u32,
    ) -> Result<Option<Workflow>> {
        let source = Source::of(&queue.version(name, version).await?);
        source.map(|source| load::load_source(&self.registry, source)).transpose()
    }

    /// Returns the chain for one run of a definition's current version. `at` is the time from which
    /// the run's dates are calculated, and is read in the workflow's time zone.
    ///
    /// # Errors
    /// The same as for [`deployed`](Self::deployed), [`Workflow::check_params`] and
    /// [`Queue::chain_of_definition`].
    pub async fn chain_of_deployed(
        &self,
        queue: &Queue,
        name: &str,
        params: &BTreeMap<String, Value>,
        at: Option<&Moment>,
    ) -> Result<Chain> {
        let version = queue.definition(name).await?.map_or(1, |saved| saved.version());
        let workflow = self.deployed(queue, name, version).await?;
        workflow.iter().try_for_each(|workflow| check_given(workflow, params))?;
        let chain = queue.chain_of_definition(name, params).await?;
        let Some(at) = at else { return Ok(chain) };
        let zone = workflow.map_or_else(TimeZone::system, |workflow| workflow.zone());
        Ok(chain.scheduled_for(system_time(at.start(&zone)?)?))
    }

    /// Makes an earlier version of a definition the current one, and restores the schedules and
    /// triggers of that version. All of this is one commit.
    ///
    /// # Errors
    /// The same as for [`deployed`](Self::deployed).
    pub async fn rollback(&self, queue: &Queue, name: &str, version: u32) -> Result<()> {
        retry_on_conflict(|| async {
            let mut batch = Batch::new();
            read_definition(queue, &mut batch, name).await?;
            batch.rollback(name, version);
            if let Some(workflow) = self.deployed(queue, name, version).await? {
                Starters::save(queue, &mut batch, &workflow, name).await?;
            }
            triggers::commit(queue, batch).await
        })
        .await
    }

    /// Enables the definition and the schedule that have this name.
    ///
    /// If a disabled workflow has several schedules, those that were disabled individually stay
    /// disabled.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue) if no definition or schedule has the name.
    /// [`Error::Invalid`](crate::Error::Invalid) if the schedule starts another definition that is
    /// disabled.
    pub async fn enable(&self, queue: &Queue, name: &str) -> Result<()> {
        let schedules = queue.schedules().await?;
        let schedule = schedules.iter().find(|it| it.name() == name);
        let other = schedule.and_then(|it| it.definition()).filter(|&it| it != name);
        if let Some(other) = other
            && queue.definition(other).await?.is_some_and(|it| !it.is_enabled())
        {
            let mistake = Mistake::new(format!("`{name}` starts `{other}`, which is disabled"));
            return Err(mistake.help("enable that first").into());
        }
        let mut batch = Batch::new();
        let definition = queue.definition(name).await?;
        if schedule.is_none() || definition.is_some() {
            batch.set_definition_enabled(name, true);
        }
        let has_several = schedules.iter().any(|it| it.name() == schedule_name(name, 1));
        if schedule.is_some() && !(has_several && definition.is_some_and(|it| !it.is_enabled())) {
            batch.set_schedule_enabled(name, true);
        }
        triggers::commit(queue, batch).await
    }
}

pub(crate) fn check_given(workflow: &Workflow, params: &BTreeMap<String, Value>) -> Result<()> {
    // A `null` for a declared parameter counts as not given.
    let known = workflow.params();
    let given = params.iter().filter(|(name, it)| !it.is_null() || !known.contains_key(&***name));
    workflow.check_params(&given.map(|(name, _)| (name.clone(), String::new())).collect())
}
