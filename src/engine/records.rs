//! The records that programs keep in the queue.

use serde_json::Value;

use super::Txn;
use super::preconditions::unchanged;
use crate::Result;
use crate::store::{LockKey, Section, Snapshot};

pub(crate) fn get(store: &mut dyn Snapshot, name: &str) -> Result<Option<String>> {
    store.record(Section::Record, name)
}

pub(crate) fn starting_with(
    store: &mut dyn Snapshot,
    prefix: &str,
) -> Result<Vec<(String, String)>> {
    store.records_with_prefix(Section::Record, prefix)
}

impl Txn<'_> {
    pub(crate) fn require_record(&mut self, name: &str, seen: Option<&str>) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        let stored = get(self.store, name)?;
        // The keys of an object can come in any order.
        let value = |text: Option<&str>| text.map(|it| serde_json::from_str::<Value>(it).ok());
        unchanged(value(stored.as_deref()) == value(seen), "record", name)
    }

    pub(crate) fn set_record(&mut self, name: &str, text: &str) -> Result<()> {
        self.lock(LockKey::Catalog)?;
        self.store.set_record(Section::Record, name, Some(text))
    }

    pub(crate) fn remove_record(&mut self, name: &str) -> Result<bool> {
        self.lock(LockKey::Catalog)?;
        if get(self.store, name)?.is_none() {
            return Ok(false);
        }
        self.store.set_record(Section::Record, name, None).map(|()| true)
    }
}
