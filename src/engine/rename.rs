//! Renaming a definition. Stored runs keep the name that they had, and its record tells which were its own.

use super::define::{definition, version, version_name};
use super::{Txn, catalog, look};
use crate::model::{DefinitionInfo, RunRow, Scheduled, VersionDetail};
use crate::store::{LockKey, Section, Snapshot};
use crate::{Error, Result};

impl Txn<'_> {
    /// `versions` take the place of those that are stored.
    pub(crate) fn rename_definition(
        &mut self,
        from: &str,
        to: &str,
        versions: Option<&[VersionDetail]>,
    ) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        let mut schedules = self.schedules_of(from)?;
        let mut record = definition(self.store, from)?;
        if self.store.record(Section::Definition, to)?.is_some() {
            return Err(Error::invalid("name", format!("there is a definition {to:?} already")));
        }
        for new in schedules.iter().filter_map(|old| renamed_schedule(old, from, to)) {
            if self.store.schedule(&new)?.is_some() {
                return Err(Error::invalid("name", format!("there is a schedule {new:?} already")));
            }
        }
        let count = record.saved_at.len();
        if let Some(given) = versions.map(<[_]>::len).filter(|&given| given != count) {
            let reason = format!("{from:?} has {count} now, and {given} were given");
            return Err(Error::invalid("versions", reason));
        }

        for (place, number) in (0..count).zip(1..) {
            let version = match versions {
                Some(versions) => &versions[place].0,
                None => &version(self.store, from, number)?,
            };
            catalog::set(self.store, Section::Version, &version_name(to, number), version)?;
            self.store.set_record(Section::Version, &version_name(from, number), None)?;
        }
        for old in std::mem::take(&mut schedules) {
            let new = renamed_schedule(&old, from, to).unwrap_or_else(|| old.clone());
            self.point_schedule(&old, &new, to)?;
            schedules.insert(new);
        }
        let next_id = self.store.next_id_and_turn()?.0;
        record.former_names.push((from.to_owned(), record.named_at..next_id));
        (record.named_at, record.schedules) = (next_id, Some(schedules));
        catalog::set(self.store, Section::Definition, to, &record)?;
        self.store.set_record(Section::Definition, from, None)
    }

    /// Saves the schedule `old` as `new`, starting this definition. It keeps its slots and overlap group.
    fn point_schedule(&mut self, old: &str, new: &str, definition: &str) -> Result<()> {
        let (mut record, mut starts) = (self.schedule(old)?, self.started_by(old)?);
        record.rules.definition = Some(definition.to_owned());
        if let Scheduled::Definition { name, .. } = &mut starts {
            definition.clone_into(name);
        }
        self.store.set_schedule(old, None)?;
        self.store.set_record(Section::Scheduled, old, None)?;
        catalog::set(self.store, Section::Scheduled, new, &starts)?;
        self.store.set_schedule(new, Some(&record))
    }
}

/// The new name of a schedule that is named after its definition, as `report` and `report#2` are.
fn renamed_schedule(schedule: &str, from: &str, to: &str) -> Option<String> {
    let rest = schedule.strip_prefix(from)?;
    (rest.is_empty() || rest.starts_with('#')).then(|| format!("{to}{rest}"))
}

/// The definition that a run was started from, whatever its name is now, unless it has been removed.
pub(crate) fn definition_of(
    store: &mut dyn Snapshot,
    run: &RunRow,
) -> Result<Option<DefinitionInfo>> {
    let origin = run.details().origin.as_ref();
    let Some((name, _)) = origin.and_then(|it| it.definition.as_ref()) else { return Ok(None) };
    if let Some(same) = look::definition(store, name)?.filter(|it| it.record.named_at <= run.id.0) {
        return Ok(Some(same));
    }
    Ok(look::definitions(store)?.into_iter().find(|it| it.record.had_name(name, run.id)))
}
