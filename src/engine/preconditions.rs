//! The checks by which a batch makes sure that what its caller read is still stored.

use super::{Txn, look};
use crate::model::{DefinitionInfo, ScheduleInfo};
use crate::store::LockKey;
use crate::{Error, Result};

impl Txn<'_> {
    pub(crate) fn require_definition(
        &mut self,
        name: &str,
        seen: Option<&DefinitionInfo>,
    ) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        let stored = look::definition(self.store, name)?;
        // The times tell a definition from one that was removed and defined again.
        let [stored, seen] = [stored.as_ref(), seen]
            .map(|it| it.map(|it| (it.record.current, &it.record.saved_at, it.record.named_at)));
        unchanged(stored == seen, "definition", name)
    }

    pub(crate) fn require_schedule(
        &mut self,
        name: &str,
        seen: Option<&ScheduleInfo>,
    ) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        let stored = self.store.schedule(name)?;
        let [stored, seen] = [stored.as_ref(), seen.map(|it| &it.record)]
            .map(|it| it.map(|it| (&it.rules, it.anchor)));
        unchanged(stored == seen, "schedule", name)
    }
}

pub(super) fn unchanged(is_same: bool, what: &'static str, name: &str) -> Result<()> {
    if is_same { Ok(()) } else { Err(Error::Changed { what, name: name.to_owned() }) }
}
