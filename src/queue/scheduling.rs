//! Definitions, schedules and backfills.

use std::collections::HashSet;
use std::time::SystemTime;

use serde::Serialize;

use super::{Queue, checked};
use crate::engine::{define, look, rename};
use crate::model::{
    Backfill, Chain, Definition, DefinitionInfo, Json, Receipt, RunId, RunInfo, Schedule,
    ScheduleInfo, VersionDetail, bounds, time,
};
use crate::{Error, Result, host};

impl Queue {
    /// Saves a definition, and returns the number of its current version.
    ///
    /// If the definition equals the current or the latest version, nothing changes. Your program can therefore save it
    /// at every start without undoing a rollback.
    ///
    /// Stored runs keep their version. The exception is a schedule's run that has not started yet, which is replaced
    /// with a run of the new version.
    ///
    /// # Errors
    /// Fails with the same errors as [`enqueue`](Self::enqueue). Returns [`Error::Invalid`] if the chain uses `unique`
    /// or `after`, or if a parameter is declared twice.
    pub async fn define(&self, definition: Definition) -> Result<u32> {
        self.make(checked::define(definition)?).await
    }

    /// Starts a run of a definition's current version. `params` must serialize to a JSON object, or be `()` for no
    /// parameters.
    ///
    /// # Errors
    /// - [`Error::UnknownName`] if the definition or a parameter is unknown.
    /// - [`Error::Invalid`] if a required parameter is missing.
    /// - [`Error::Disabled`] if the definition is disabled.
    pub async fn start(
        &self,
        definition: impl Into<String>,
        params: impl Serialize,
    ) -> Result<Receipt> {
        if !self.middleware.is_empty() {
            let chain = self.chain_of_definition(definition, params).await?;
            return self.enqueue(chain).await;
        }
        let (name, params) = (definition.into(), checked::params(&params)?);
        let weight = params.as_ref().map_or(0, Json::len);
        self.engine.write(weight, move |txn| txn.start_definition(&name, params.as_ref())).await
    }

    /// Returns the chain that [`start`](Self::start) would store. You can give it a slot or a unique name before you
    /// enqueue it, or [enqueue it through a worker](crate::Worker::enqueue).
    ///
    /// # Errors
    /// Fails with the same errors as [`start`](Self::start).
    pub async fn chain_of_definition(
        &self,
        definition: impl Into<String>,
        params: impl Serialize,
    ) -> Result<Chain> {
        let (name, params) = (definition.into(), checked::params(&params)?);
        self.engine.read(move |store| define::chain(store, &name, params.as_ref())).await
    }

    /// Returns one version of a definition, with its parameters, its jobs and its source.
    ///
    /// # Errors
    /// Returns [`Error::UnknownName`] if the definition is unknown, and [`Error::Invalid`] if it has no such version.
    pub async fn version(
        &self,
        definition: impl Into<String>,
        number: u32,
    ) -> Result<VersionDetail> {
        let name = definition.into();
        self.engine.read(move |store| define::detail(store, &name, number)).await
    }

    /// Makes an existing version the one that new runs use.
    ///
    /// # Errors
    /// Returns [`Error::UnknownName`] if the definition is unknown, and [`Error::Invalid`] if it has no such version.
    pub async fn rollback(&self, definition: impl Into<String>, version: u32) -> Result<()> {
        let name = definition.into();
        self.engine.write(0, move |txn| txn.roll_back(&name, version)).await
    }

    /// Enables or disables a definition.
    ///
    /// A disabled definition cannot be started, directly or by its schedules. Slots that pass while it is disabled do
    /// not count as missed. Runs that have already started continue.
    ///
    /// # Errors
    /// Returns [`Error::UnknownName`] if the definition is unknown.
    pub async fn set_definition_enabled(
        &self,
        definition: impl Into<String>,
        enabled: bool,
    ) -> Result<()> {
        let name = definition.into();
        self.engine.write(0, move |txn| txn.set_definition_enabled(&name, enabled)).await
    }

    /// Returns all definitions, sorted by name.
    pub async fn definitions(&self) -> Result<Vec<DefinitionInfo>> {
        self.engine.read(look::definitions).await
    }

    /// Returns the definition that has this name, if there is one.
    pub async fn definition(&self, name: impl Into<String>) -> Result<Option<DefinitionInfo>> {
        let name = name.into();
        self.engine.read(move |store| look::definition(store, &name)).await
    }

    /// Returns the definition that a run was started from, under its current name.
    ///
    /// It returns `None` if that definition has been removed, even if a new definition has taken its name.
    pub async fn definition_of(&self, run: &RunInfo) -> Result<Option<DefinitionInfo>> {
        let run = run.row.clone();
        self.engine.read(move |store| rename::definition_of(store, &run)).await
    }

    /// Removes a definition, its versions and the schedules that start it, in one commit. Returns whether the
    /// definition existed.
    ///
    /// The definition's runs stay stored, and unfinished ones continue.
    pub async fn remove_definition(&self, definition: impl Into<String>) -> Result<bool> {
        let name = definition.into();
        self.engine.write(0, move |txn| txn.remove_definition(&name)).await
    }

    /// Renames a definition, in one commit.
    ///
    /// The definition keeps its versions and its schedules, and no slot is repeated or lost. If the old name is `old`,
    /// those of its schedules that are named `old` or begin with `old#` are renamed too. Stored runs keep the old name,
    /// and are [listed](crate::RunListing::label) under both names.
    ///
    /// # Errors
    /// Returns [`Error::UnknownName`] if the definition is unknown, and [`Error::Invalid`] if the new name is taken or
    /// invalid.
    pub async fn rename_definition(
        &self,
        definition: impl Into<String>,
        to: impl Into<String>,
    ) -> Result<()> {
        self.make(checked::rename_definition(definition.into(), to.into(), None)?).await
    }

    /// Renames a definition whose versions contain its name, for example in their source.
    ///
    /// Pass changed copies of all its versions, oldest first. They replace the stored versions in the same commit.
    /// Everything else is as in [`rename_definition`](Self::rename_definition).
    ///
    /// # Errors
    /// Fails with the same errors as [`rename_definition`](Self::rename_definition). Returns [`Error::Invalid`] if the
    /// definition has a different number of versions.
    pub async fn rename_definition_with(
        &self,
        definition: impl Into<String>,
        to: impl Into<String>,
        versions: Vec<VersionDetail>,
    ) -> Result<()> {
        self.make(checked::rename_definition(definition.into(), to.into(), Some(versions))?).await
    }

    /// Saves a schedule under its name.
    ///
    /// Saving the same schedule again changes nothing, so your program can do it at every start. If you change the
    /// interval, the new interval counts from the last slot. If you change which jobs the schedule starts, the queue
    /// replaces those of its runs that have not started.
    ///
    /// # Errors
    /// - [`Error::Invalid`] if the cron expression, the interval or an option is invalid, or if the schedule could
    ///   never fire.
    /// - [`Error::UnknownName`] if a time zone, weekday, month, definition or parameter is unknown.
    /// - Any error that [`enqueue`](Self::enqueue) would return for the schedule's chain.
    pub async fn schedule(&self, schedule: Schedule) -> Result<()> {
        self.make(checked::schedule(schedule)?).await
    }

    /// Replaces this program's list of schedules, in one commit.
    ///
    /// It saves these schedules, and removes those that the program listed before but no longer lists. It leaves alone
    /// the schedules of other programs, and those that were saved with [`schedule`](Self::schedule).
    ///
    /// The queue identifies the program by its file name. To choose the name yourself, use
    /// [`set_schedules_of`](Self::set_schedules_of).
    ///
    /// # Errors
    /// Fails with the same errors as [`schedule`](Self::schedule). Returns [`Error::Invalid`] if two of the schedules
    /// have the same name.
    pub async fn set_schedules(&self, schedules: impl IntoIterator<Item = Schedule>) -> Result<()> {
        self.set_schedules_of(host::program_name(), schedules).await
    }

    /// Replaces the list of schedules that belongs to `owner`, as [`set_schedules`](Self::set_schedules) does for this
    /// program.
    ///
    /// Use it if your program's file name changes, or if several parts of one program each have a list. A schedule that
    /// is in several lists stays until it has been removed from all of them.
    ///
    /// # Errors
    /// Fails with the same errors as [`set_schedules`](Self::set_schedules).
    pub async fn set_schedules_of(
        &self,
        owner: impl Into<String>,
        schedules: impl IntoIterator<Item = Schedule>,
    ) -> Result<()> {
        let owner = owner.into();
        bounds::check_name("owner", &owner)?;
        let (mut all, mut names, mut weight) = (Vec::new(), HashSet::new(), 0);
        for schedule in schedules {
            let is_listed = !schedule.is_unlisted;
            let (name, rules, scheduled) = schedule.check()?;
            if !names.insert(name.clone()) {
                return Err(Error::invalid("schedules", format!("two are named {name:?}")));
            }
            weight += scheduled.weight();
            all.push((name, rules, scheduled, is_listed));
        }
        self.engine
            .write(weight, move |txn| {
                for (name, rules, scheduled, is_listed) in &all {
                    txn.save_schedule(name, rules, scheduled, is_listed.then_some(&owner))?;
                }
                txn.unlist_schedules(&owner, |name| names.contains(name))
            })
            .await
    }

    /// Removes a schedule, and returns whether it existed. Runs that it has already started continue.
    pub async fn remove_schedule(&self, schedule: impl Into<String>) -> Result<bool> {
        let name = schedule.into();
        self.engine.write(0, move |txn| txn.remove_schedule(&name)).await
    }

    /// Enables or disables a schedule.
    ///
    /// A disabled schedule does not fire, and stays disabled if you save it again. Slots that pass while it is disabled
    /// do not count as missed.
    ///
    /// # Errors
    /// Returns [`Error::UnknownName`] if the schedule is unknown.
    pub async fn set_schedule_enabled(
        &self,
        schedule: impl Into<String>,
        enabled: bool,
    ) -> Result<()> {
        let name = schedule.into();
        self.engine.write(0, move |txn| txn.set_schedule_enabled(&name, enabled)).await
    }

    /// Starts a run of a schedule now, for example for a "Sync now" button.
    ///
    /// The schedule's slots do not move, and the schedule may be disabled.
    ///
    /// The new run never overlaps the schedule's other runs. If one of them is in progress, the new run starts when
    /// that one has finished. If one of them has not started yet or is waiting to be tried again, the queue ends that
    /// wait and stores no new run. The outcome is then [`Kept`](crate::Enqueued::Kept). Any number of calls therefore
    /// leave at most one run waiting.
    ///
    /// # Errors
    /// Returns [`Error::UnknownName`] if the schedule is unknown, and [`Error::Disabled`] if it starts a definition
    /// that is disabled.
    pub async fn run_schedule_now(&self, schedule: impl Into<String>) -> Result<Receipt> {
        let name = schedule.into();
        self.engine.write(0, move |txn| txn.run_schedule_now(&name)).await
    }

    /// Returns all schedules, sorted by name.
    pub async fn schedules(&self) -> Result<Vec<ScheduleInfo>> {
        self.engine.read(look::schedules).await
    }

    /// Returns the sorted names of the schedules whose own [chain](Schedule::chain) has a job with this tag.
    pub async fn schedules_tagged(&self, tag: impl Into<String>) -> Result<Vec<String>> {
        let tag = tag.into();
        self.engine.read(move |store| look::schedules_tagged(store, &tag)).await
    }

    /// Stores a run for each slot of a saved schedule from `from` to `to`, both included. At most `at_once` of the runs
    /// are in progress at a time.
    ///
    /// This is a short form of [`start_backfill`](Self::start_backfill).
    ///
    /// # Errors
    /// Fails with the same errors as [`start_backfill`](Self::start_backfill).
    pub async fn backfill(
        &self,
        schedule: impl Into<String>,
        from: SystemTime,
        to: SystemTime,
        at_once: u32,
    ) -> Result<Vec<Receipt>> {
        self.start_backfill(Backfill::new(schedule, from, to).at_once(at_once)).await
    }

    /// Stores the runs of a backfill, which start oldest first.
    ///
    /// Unless the schedule's overlap is [`Parallel`](crate::Overlap::Parallel), they wait for the schedule's unfinished
    /// runs, and count as its previous run when a slot comes. A slot never cancels them.
    ///
    /// # Errors
    /// - [`Error::UnknownName`] if the schedule or a parameter is unknown.
    /// - [`Error::Disabled`] if the schedule starts a definition that is disabled.
    /// - [`Error::Invalid`] if the range runs backwards or has a slot in the future, if a required parameter is
    ///   missing, or if `at_once` is zero.
    /// - [`Error::TooLarge`] if there are more than 100,000 slots or 1,000,000 jobs, or if `at_once` is over 1,000.
    pub async fn start_backfill(&self, backfill: Backfill) -> Result<Vec<Receipt>> {
        self.make(checked::start_backfill(backfill)?).await
    }

    /// Returns the slots that [`start_backfill`](Self::start_backfill) would store runs for, but stores nothing.
    ///
    /// # Errors
    /// Fails with the same errors as [`start_backfill`](Self::start_backfill).
    pub async fn slots_of_backfill(&self, backfill: Backfill) -> Result<Vec<SystemTime>> {
        let request = backfill.check()?;
        let slots = self.engine.write(0, move |txn| Ok(txn.check_backfill(&request)?.slots));
        Ok(slots.await?.into_iter().map(time::system_time).collect())
    }

    /// Cancels the unfinished runs of the backfill that `run` is part of, in one commit, and returns
    /// how many there were.
    ///
    /// # Errors
    /// Returns [`Error::UnknownRun`] if the run is not stored, and [`Error::Invalid`] if it is not part of a backfill.
    pub async fn cancel_backfill(&self, run: RunId) -> Result<u64> {
        self.engine.write(0, move |txn| txn.cancel_backfill(run)).await
    }
}
