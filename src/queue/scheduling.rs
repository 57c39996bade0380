//! Definitions, schedules and backfills.

use std::collections::HashSet;
use std::time::SystemTime;

use serde::Serialize;

use super::Queue;
use crate::engine::{define, look, rename};
use crate::model::{
    Backfill, Chain, Definition, DefinitionInfo, Json, Receipt, RunId, RunInfo, Schedule,
    ScheduleInfo, VersionDetail, bounds, json, time,
};
use crate::{Error, Result, host};

impl Queue {
    /// Saves a definition and returns its current version. One that equals the current or the latest
    /// version changes nothing, so a program can save it at each start without undoing a rollback.
    /// Runs stay on their version, but a schedule's runs that have not started are replaced.
    ///
    /// # Errors
    /// Those of [`enqueue`](Self::enqueue), and [`Error::Invalid`] if the chain uses `unique` or
    /// `after`, or a parameter is declared twice.
    pub async fn define(&self, definition: Definition) -> Result<u32> {
        let (name, version, weight) = definition.into_version()?;
        self.engine.write(weight, move |txn| txn.define(&name, &version)).await
    }

    /// Starts a run of a definition's current version. `params` is an object, or `()` for none.
    ///
    /// # Errors
    /// [`Error::UnknownName`] for the definition or a parameter, [`Error::Invalid`] if a required
    /// parameter is missing, and [`Error::Disabled`].
    pub async fn start(
        &self,
        definition: impl Into<String>,
        params: impl Serialize,
    ) -> Result<Receipt> {
        let (name, params) = (definition.into(), json::encode("the parameters", &params)?);
        if !self.middleware.is_empty() {
            let chain = self.engine.read(move |store| define::chain(store, &name, params.as_ref()));
            return self.enqueue(chain.await?).await;
        }
        let weight = params.as_ref().map_or(0, Json::len);
        self.engine.write(weight, move |txn| txn.start_definition(&name, params.as_ref())).await
    }

    /// The chain that [`start`](Self::start) would store, to give it a slot or a unique name first,
    /// or for a [worker to enqueue](crate::Worker::enqueue).
    ///
    /// # Errors
    /// Those of [`start`](Self::start).
    pub async fn chain_of_definition(
        &self,
        definition: impl Into<String>,
        params: impl Serialize,
    ) -> Result<Chain> {
        let (name, params) = (definition.into(), json::encode("the parameters", &params)?);
        self.engine.read(move |store| define::chain(store, &name, params.as_ref())).await
    }

    /// One version of a definition: its parameters, its works and its source.
    ///
    /// # Errors
    /// [`Error::UnknownName`], and [`Error::Invalid`] if there is no such version.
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
    /// [`Error::UnknownName`], and [`Error::Invalid`] if there is no such version.
    pub async fn rollback(&self, definition: impl Into<String>, version: u32) -> Result<()> {
        let name = definition.into();
        self.engine.write(0, move |txn| txn.roll_back(&name, version)).await
    }

    /// A disabled definition cannot be started, and its schedules rest. The slots of that time do
    /// not count as missed. Runs that have begun go on.
    ///
    /// # Errors
    /// [`Error::UnknownName`].
    pub async fn set_definition_enabled(
        &self,
        definition: impl Into<String>,
        enabled: bool,
    ) -> Result<()> {
        let name = definition.into();
        self.engine.write(0, move |txn| txn.set_definition_enabled(&name, enabled)).await
    }

    /// Every definition, sorted by name.
    pub async fn definitions(&self) -> Result<Vec<DefinitionInfo>> {
        self.engine.read(look::definitions).await
    }

    /// The definition of this name, if there is one.
    pub async fn definition(&self, name: impl Into<String>) -> Result<Option<DefinitionInfo>> {
        let name = name.into();
        self.engine.read(move |store| look::definition(store, &name)).await
    }

    /// The definition that a run was started from, under the name that it has now. There is none
    /// once it has been removed, even if another has taken its name.
    pub async fn definition_of(&self, run: &RunInfo) -> Result<Option<DefinitionInfo>> {
        let run = run.row.clone();
        self.engine.read(move |store| rename::definition_of(store, &run)).await
    }

    /// Removes a definition with its versions and the schedules that start it, in one commit, and
    /// returns whether there was one. Its runs stay, and go on.
    pub async fn remove_definition(&self, definition: impl Into<String>) -> Result<bool> {
        let name = definition.into();
        self.engine.write(0, move |txn| txn.remove_definition(&name)).await
    }

    /// Renames a definition, in one commit. It keeps its versions and its schedules, and those
    /// that have its name, alone or before a `#`, are renamed too, so no slot is repeated or lost. Stored runs keep
    /// the old name, and are [listed](crate::RunListing::label) under both.
    ///
    /// # Errors
    /// [`Error::UnknownName`], and [`Error::Invalid`] if the new name is taken or cannot be used.
    pub async fn rename_definition(
        &self,
        definition: impl Into<String>,
        to: impl Into<String>,
    ) -> Result<()> {
        self.rename(definition.into(), to.into(), None).await
    }

    /// [`rename_definition`](Self::rename_definition) for a definition whose versions hold its name.
    /// `versions` are copies of them all, oldest first, which take their place in the same commit.
    ///
    /// # Errors
    /// Those of [`rename_definition`](Self::rename_definition), and [`Error::Invalid`] if it has
    /// another number of versions.
    pub async fn rename_definition_with(
        &self,
        definition: impl Into<String>,
        to: impl Into<String>,
        versions: Vec<VersionDetail>,
    ) -> Result<()> {
        self.rename(definition.into(), to.into(), Some(versions)).await
    }

    async fn rename(
        &self,
        from: String,
        to: String,
        versions: Option<Vec<VersionDetail>>,
    ) -> Result<()> {
        bounds::check_name("definition name", &to)?;
        let weight = versions.iter().flatten().map(|version| version.0.plan.weight()).sum();
        self.engine
            .write(weight, move |txn| txn.rename_definition(&from, &to, versions.as_deref()))
            .await
    }

    /// Saves a schedule under its name. Saving the same one again changes nothing, so a program can
    /// do it at each start. A changed interval counts from the last slot. If it starts other work
    /// than before, its runs that have not started are replaced.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a cron expression, interval or option that is wrong, or that can never
    /// fire; [`Error::UnknownName`] for a zone, weekday, month, definition or parameter; and those
    /// of [`enqueue`](Self::enqueue) for its chain.
    pub async fn schedule(&self, schedule: Schedule) -> Result<()> {
        let (name, rules, scheduled) = schedule.check()?;
        self.engine
            .write(scheduled.weight(), move |txn| {
                txn.save_schedule(&name, &rules, &scheduled, None)
            })
            .await
    }

    /// Saves these schedules, and removes those that this program listed before and lists no more,
    /// all in one commit. Other programs' schedules stay, as do those saved by [`schedule`](Self::schedule).
    ///
    /// The program is known by its file name. To choose the name, use
    /// [`set_schedules_of`](Self::set_schedules_of).
    ///
    /// # Errors
    /// Those of [`schedule`](Self::schedule), and [`Error::Invalid`] if two have one name.
    pub async fn set_schedules(&self, schedules: impl IntoIterator<Item = Schedule>) -> Result<()> {
        self.set_schedules_of(host::program_name(), schedules).await
    }

    /// [`set_schedules`](Self::set_schedules) for the list of this owner: for a program whose file
    /// name changes, or for parts of one program that each have a list. A schedule that is in several
    /// lists stays until the last drops it.
    ///
    /// # Errors
    /// Those of [`set_schedules`](Self::set_schedules).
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

    /// Removes a schedule, and returns whether there was one. Runs that it started go on.
    pub async fn remove_schedule(&self, schedule: impl Into<String>) -> Result<bool> {
        let name = schedule.into();
        self.engine.write(0, move |txn| txn.remove_schedule(&name)).await
    }

    /// A disabled schedule rests, also when it is saved again. The slots of that time do not count
    /// as missed.
    ///
    /// # Errors
    /// [`Error::UnknownName`].
    pub async fn set_schedule_enabled(
        &self,
        schedule: impl Into<String>,
        enabled: bool,
    ) -> Result<()> {
        let name = schedule.into();
        self.engine.write(0, move |txn| txn.set_schedule_enabled(&name, enabled)).await
    }

    /// Runs a schedule's work now, for a "Sync now" button. It never overlaps the schedule's other runs,
    /// and the slots stay as they are. It works on a disabled schedule too.
    ///
    /// Behind a run that is going, it starts when that has finished. If a run has yet to start, or waits
    /// to be tried again, its wait is ended and nothing is stored: the outcome is then
    /// [`Kept`](crate::Enqueued::Kept). So any number of calls leave at most one run waiting.
    ///
    /// # Errors
    /// [`Error::UnknownName`], and [`Error::Disabled`] if the definition that it starts is.
    pub async fn run_schedule_now(&self, schedule: impl Into<String>) -> Result<Receipt> {
        let name = schedule.into();
        self.engine.write(0, move |txn| txn.run_schedule_now(&name)).await
    }

    /// Every schedule, sorted by name.
    pub async fn schedules(&self) -> Result<Vec<ScheduleInfo>> {
        self.engine.read(look::schedules).await
    }

    /// The names of the schedules whose own [chain](Schedule::chain) has a work with this tag, sorted.
    pub async fn schedules_tagged(&self, tag: impl Into<String>) -> Result<Vec<String>> {
        let tag = tag.into();
        self.engine.read(move |store| look::schedules_tagged(store, &tag)).await
    }

    /// The short form of [`start_backfill`](Self::start_backfill), for a saved schedule's slots from
    /// `from` to `to`, both included.
    ///
    /// # Errors
    /// Those of [`start_backfill`](Self::start_backfill).
    pub async fn backfill(
        &self,
        schedule: impl Into<String>,
        from: SystemTime,
        to: SystemTime,
        at_once: u32,
    ) -> Result<Vec<Receipt>> {
        self.start_backfill(Backfill::new(schedule, from, to).at_once(at_once)).await
    }

    /// Stores the runs of a backfill, which go oldest first. Unless the schedule's overlap is
    /// [`Parallel`](crate::Overlap::Parallel), they wait for its unfinished runs, and count as its
    /// last run when a slot comes. A slot never cancels them.
    ///
    /// # Errors
    /// [`Error::UnknownName`] for the schedule or a parameter; [`Error::Disabled`] if the schedule's
    /// definition is; [`Error::Invalid`] if the range runs backwards or has a slot in the future, a
    /// required parameter is missing, or `at_once` is zero; [`Error::TooLarge`] past 100,000 slots,
    /// 1,000,000 works or 1,000 at once.
    pub async fn start_backfill(&self, backfill: Backfill) -> Result<Vec<Receipt>> {
        let request = backfill.check()?;
        self.engine.write(0, move |txn| txn.backfill(&request)).await
    }

    /// The slots that [`start_backfill`](Self::start_backfill) would store runs for. It stores nothing.
    ///
    /// # Errors
    /// Those of [`start_backfill`](Self::start_backfill).
    pub async fn slots_of_backfill(&self, backfill: Backfill) -> Result<Vec<SystemTime>> {
        let request = backfill.check()?;
        let slots = self.engine.write(0, move |txn| Ok(txn.check_backfill(&request)?.slots));
        Ok(slots.await?.into_iter().map(time::system_time).collect())
    }

    /// Cancels the unfinished runs of the backfill that `run` is part of, in one commit, and returns
    /// how many there were.
    ///
    /// # Errors
    /// [`Error::UnknownRun`], and [`Error::Invalid`] if no backfill stored it.
    pub async fn cancel_backfill(&self, run: RunId) -> Result<u64> {
        self.engine.write(0, move |txn| txn.cancel_backfill(run)).await
    }
}
