//! Following the changes to the work that matches a filter.
//!
//! A watcher only reads, from the log of commits, so it can never hold the queue up. If it falls
//! behind the log, it finds what it missed by the commit that each row last changed in.

use std::collections::{HashMap, HashSet, VecDeque};

use super::look;
use crate::Result;
use crate::model::{Filter, Version, WorkId, WorkInfo};
use crate::store::{ALL_IDS, NO_LIMIT, Store};

const BATCH: usize = 256;

#[derive(Debug)]
pub(crate) struct Cursor {
    filter: Filter,
    /// The commits whose changes are in `pending` or have been told.
    seen: Option<Version>,
    pending: VecDeque<WorkId>,
    /// Unfinished work that has been told of, and the change that was told. It is followed to its
    /// end, even if it stops matching.
    open: HashMap<WorkId, i64>,
}

impl Cursor {
    pub(crate) fn new(filter: Filter) -> Self {
        Self { filter, seen: None, pending: VecDeque::new(), open: HashMap::new() }
    }

    /// Whether there may be more to read without waiting for a commit.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_midway() || self.seen.is_none()
    }

    /// Whether the next read only goes on with changes that it has found already.
    pub(crate) fn is_midway(&self) -> bool {
        !self.pending.is_empty()
    }

    /// After an error it can be called again, and loses nothing.
    pub(crate) fn read(&mut self, store: &mut dyn Store) -> Result<Vec<WorkInfo>> {
        if self.pending.is_empty() {
            self.pending = self.changed(store)?.into();
            self.seen = Some(store.version());
        }
        let batch = self.pending.len().min(BATCH);
        store.expect(&Vec::from_iter(self.pending.range(..batch).copied()), &[])?;
        let (mut changes, version) = (Vec::new(), store.version());
        for &id in self.pending.range(..batch) {
            let Some(row) = store.work(id)? else {
                self.open.remove(&id);
                continue;
            };
            // A finish that came after `seen` is told with that commit's changes, and so only once.
            // A number beyond the present is from another server, whose dump this one restored.
            let comes_later = row.phase.is_finished()
                && version.sees(row.changed)
                && self.seen.as_ref().is_some_and(|seen| !seen.sees(row.changed));
            if comes_later {
                self.open.entry(id).or_insert(0);
            } else if self.open.get(&id) != Some(&row.changed) {
                changes.push(look::info(store, row)?);
            }
        }
        self.pending.drain(..batch);
        for WorkInfo { row, .. } in &changes {
            if row.phase.is_finished() {
                self.open.remove(&row.id)
            } else {
                self.open.insert(row.id, row.changed)
            };
        }
        Ok(changes)
    }

    fn changed(&self, store: &mut dyn Store) -> Result<Vec<WorkId>> {
        let mut filter = Filter { changed_after: self.seen.clone(), ..self.filter.clone() };
        let logged = self.seen.as_ref().map(|seen| store.changes(seen)).transpose()?.flatten();
        let mut changed: Vec<WorkId> = match logged {
            Some(mut ids) => {
                let followed =
                    ids.iter().copied().filter(|id| self.open.contains_key(id)).collect();
                if let Some(wanted) = &filter.ids {
                    let wanted: HashSet<_> = wanted.iter().collect();
                    ids.retain(|id| wanted.contains(id));
                }
                filter.ids = Some(ids);
                followed
            }
            None => self.open.keys().copied().collect(),
        };
        changed
            .extend(store.find(&filter, ALL_IDS, false, NO_LIMIT)?.into_iter().map(|(id, _)| id));
        changed.sort_unstable();
        changed.dedup();
        Ok(changed)
    }
}
