//! Saving definitions, and starting runs from them.

use std::collections::{BTreeMap, BTreeSet};

use super::enqueue::Placement;
use super::{Txn, catalog};
use crate::model::{
    Chain, DefinitionRecord, Json, Millis, Origin, OverlapGroup, Plan, Receipt, VersionDetail,
    VersionRecord,
};
use crate::store::{LockKey, Section, Snapshot};
use crate::{Error, Result};

/// A chain that is ready to be stored, once or for many slots.
pub(super) struct Template {
    pub plan: Plan,
    pub params: Option<Json>,
    pub origin: Origin,
}

impl Template {
    pub(super) fn placement(&self) -> Placement {
        let mut placement = Placement { params: self.params.clone(), ..Placement::default() };
        placement.details.origin = Some(self.origin.clone());
        placement
    }

    pub(super) fn for_slot(
        &self,
        slot: Millis,
        overlap_group: OverlapGroup,
        width: Option<u32>,
    ) -> Placement {
        let mut placement = Placement { overlap_group: Some(overlap_group), ..self.placement() };
        placement.details.width = width;
        placement.details.origin.get_or_insert_default().slot = Some(slot);
        placement
    }
}

impl Txn<'_> {
    /// Returns the version that is current afterwards.
    pub(crate) fn define(&mut self, name: &str, version: &VersionRecord) -> Result<u32> {
        self.lock(LockKey::Catalog)?;
        let mut record = match catalog::get(self.store, Section::Definition, name)? {
            Some(record) => record,
            None => DefinitionRecord {
                schedules: Some(BTreeSet::new()),
                named_at: self.store.next_id_and_turn()?.0,
                ..DefinitionRecord::default()
            },
        };
        let text = catalog::text(version)?;
        // The latest counts too, or a program that defines at each start would undo a rollback.
        let mut is_known = false;
        for known in [record.current, record.saved_at.len() as u32] {
            is_known |= self.store.record(Section::Version, &version_name(name, known))?.as_ref()
                == Some(&text);
        }
        if !is_known {
            record.saved_at.push(self.now);
            record.current = record.saved_at.len() as u32;
            let current = version_name(name, record.current);
            self.store.set_record(Section::Version, &current, Some(&text))?;
            catalog::set(self.store, Section::Definition, name, &record)?;
            self.follow_definition(name)?;
        }
        Ok(record.current)
    }

    /// As [`define`](Self::define), but it also undoes a rollback from this version.
    pub(crate) fn define_as_current(&mut self, name: &str, new: &VersionRecord) -> Result<u32> {
        let current = self.define(name, new)?;
        let latest = definition(self.store, name)?.saved_at.len() as u32;
        if current == latest
            || catalog::text(&version(self.store, name, current)?)? == catalog::text(new)?
        {
            return Ok(current);
        }
        self.roll_back(name, latest).map(|()| latest)
    }

    pub(crate) fn roll_back(&mut self, name: &str, version: u32) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        let mut record = definition(self.store, name)?;
        check_version(name, &record, version)?;
        record.current = version;
        if catalog::set(self.store, Section::Definition, name, &record)? {
            self.follow_definition(name)?;
        }
        Ok(())
    }

    pub(crate) fn set_definition_enabled(&mut self, name: &str, enabled: bool) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        let record = DefinitionRecord { disabled: !enabled, ..definition(self.store, name)? };
        if !catalog::set(self.store, Section::Definition, name, &record)? {
            return Ok(());
        }
        for schedule in self.schedules_of(name)? {
            let mut record = self.schedule(&schedule)?;
            self.arm(&schedule, &mut record, self.now - 1)?;
        }
        Ok(())
    }

    /// Returns whether it existed. Its runs go on.
    pub(crate) fn remove_definition(&mut self, name: &str) -> Result<bool> {
        self.lock(LockKey::Catalog)?;
        let record: Option<DefinitionRecord> = catalog::get(self.store, Section::Definition, name)?;
        let Some(record) = record else { return Ok(false) };
        for schedule in self.schedules_of(name)? {
            self.remove_schedule(&schedule)?;
        }
        for number in 1..=record.saved_at.len() as u32 {
            self.store.set_record(Section::Version, &version_name(name, number), None)?;
        }
        self.store.set_record(Section::Definition, name, None).map(|()| true)
    }

    /// The schedules that start a definition. The catalog must be locked.
    pub(super) fn schedules_of(&mut self, name: &str) -> Result<BTreeSet<String>> {
        if let Some(schedules) = definition(self.store, name)?.schedules {
            return Ok(schedules);
        }
        // One search serves all the records that lack them.
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for (schedule, record) in self.store.schedules(None)? {
            found.entry(record.rules.definition).or_default().insert(schedule);
        }
        for (name, record) in catalog::all(self.store, Section::Definition)? {
            let schedules = Some(found.remove(&Some(name.clone())).unwrap_or_default());
            let record = DefinitionRecord { schedules, ..record };
            catalog::set(self.store, Section::Definition, &name, &record)?;
        }
        Ok(definition(self.store, name)?.schedules.unwrap_or_default())
    }

    /// Notes that a schedule starts another definition than before, or none.
    pub(super) fn move_schedule(
        &mut self,
        schedule: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<()> {
        for name in from.into_iter().chain(to).filter(|_| from != to) {
            let mut schedules = self.schedules_of(name)?;
            schedules.remove(schedule);
            schedules.extend((to == Some(name)).then(|| schedule.to_owned()));
            let record =
                DefinitionRecord { schedules: Some(schedules), ..definition(self.store, name)? };
            catalog::set(self.store, Section::Definition, name, &record)?;
        }
        Ok(())
    }

    pub(crate) fn start_definition(
        &mut self,
        name: &str,
        params: Option<&Json>,
    ) -> Result<Receipt> {
        let template = startable(self.store, name, params)?;
        let receipt = self.store_run(&template.plan, template.placement())?;
        self.keep_within_bounds(&template.plan, receipt)
    }

    pub(crate) fn chain_of_definition(
        &mut self,
        name: &str,
        params: Option<&Json>,
    ) -> Result<Chain> {
        chain(self.store, name, params)
    }
}

pub(crate) fn chain(store: &mut dyn Snapshot, name: &str, params: Option<&Json>) -> Result<Chain> {
    let Template { plan, params, origin } = startable(store, name, params)?;
    Ok(plan.into_chain().with_heading(|it| (it.params, it.origin) = (params, Some(origin))))
}

pub(crate) fn detail(store: &mut dyn Snapshot, name: &str, number: u32) -> Result<VersionDetail> {
    check_version(name, &definition(store, name)?, number)?;
    version(store, name, number).map(VersionDetail)
}

fn startable(store: &mut dyn Snapshot, name: &str, params: Option<&Json>) -> Result<Template> {
    if definition(store, name)?.disabled {
        return Err(Error::Disabled(name.to_owned()));
    }
    template_of(store, name, params)
}

pub(super) fn template_of(
    store: &mut dyn Snapshot,
    name: &str,
    params: Option<&Json>,
) -> Result<Template> {
    let current = definition(store, name)?.current;
    let version = version(store, name, current)?;
    let origin = Origin { definition: Some((name.to_owned(), current)), ..Origin::default() };
    Ok(Template { params: version.resolve(params)?, plan: version.plan, origin })
}

pub(super) fn version(store: &mut dyn Snapshot, name: &str, number: u32) -> Result<VersionRecord> {
    catalog::get(store, Section::Version, &version_name(name, number))?
        .ok_or_else(|| Error::Corrupt(format!("version {number} of {name:?} is missing")))
}

fn check_version(name: &str, record: &DefinitionRecord, version: u32) -> Result<()> {
    let latest = record.saved_at.len() as u32;
    if (1..=latest).contains(&version) {
        return Ok(());
    }
    Err(Error::invalid("version", format!("{name:?} has versions 1 to {latest}, not {version}")))
}

pub(super) fn definition(store: &mut dyn Snapshot, name: &str) -> Result<DefinitionRecord> {
    match catalog::get(store, Section::Definition, name)? {
        Some(record) => Ok(record),
        None => {
            let known = store.records(Section::Definition)?.into_iter().map(|(name, _)| name);
            Err(Error::unknown_name("definition", name, known))
        }
    }
}

pub(super) fn version_name(name: &str, version: u32) -> String {
    format!("{version}:{name}")
}
