//! Registering and removing a queue's wake-up, and what the woken program asks.

use std::path::Path;

use super::Engine;
use super::off_thread::off_thread;
use super::wake_up::{self, Occasion, WakeUpRecord};
use crate::host::paths;
use crate::host::service::Entry;
use crate::model::{Condition, WorkFilter};
use crate::service::{Service, failure};
use crate::{Error, Result};

/// The FNV-1a hash of the queue's path. So the service can be found when the queue's file has been replaced.
fn owner_at(path: &str) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    path.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// The wake-up that the system has for the queue at this path, whatever the file there holds.
pub(super) fn registered_at(path: &Path) -> Option<WakeUpRecord> {
    let path = paths::canonicalize(path).ok()?;
    let owner = owner_at(path.to_str()?);
    Some(WakeUpRecord { entry: Entry::of_owner(owner)?, owner, path, at: None, left_over: 0 })
}

impl Engine {
    /// `None` if it has none, or has only the record of the queue that it is a copy of.
    pub(crate) async fn wake_up(&self) -> Result<Option<WakeUpRecord>> {
        let record = self.read(wake_up::stored).await?;
        Ok(record.filter(|it| {
            Some(&*it.path) == self.database().path() && it.entry.belongs_to(it.owner)
        }))
    }

    pub(crate) async fn register_wake_up(&self, service: Service) -> Result<()> {
        let path = match self.database().path() {
            None => Err(
                "other machines could not set this one's timer, so a queue on a server needs a running worker",
            ),
            Some(_) if self.is_temporary() => {
                Err("a temporary queue is gone when its program ends")
            }
            Some(path) => path.to_str().ok_or("the queue's path is not Unicode"),
        };
        let path = path.map_err(|reason| Error::invalid("wake-up", reason))?;
        let (old, owner, path) = (self.wake_up().await?, owner_at(path), path.into());
        let (description, entry) = (service.description(Some(owner))?, service.entry);
        let record = WakeUpRecord { entry: entry.clone(), owner, path, at: None, left_over: 0 };
        let (was_there, coordination) =
            (entry.file().is_ok_and(|file| file.exists()), self.coordination().clone());

        let registered = self.write(0, move |txn| {
            let before = wake_up::stored(txn.store)?;
            let mut outcome = record.entry.install(&description);
            if outcome.is_ok() {
                txn.save_wake_up(Some(record.clone()))?;
                outcome = txn.set_wake_up_timer(&coordination, Occasion::Renewal)?;
            }
            if outcome.is_err() {
                txn.save_wake_up(before)?;
            }
            Ok(outcome)
        });
        let outcome = registered.await?.map_err(|error| failure(&entry, "register", error));
        let unused = match outcome {
            Ok(()) => old.map(|old| old.entry).filter(|old| *old != entry),
            Err(_) => (!was_there).then_some(entry),
        };
        off_thread(move || Ok(unused.map(|entry| entry.remove()))).await?;
        outcome
    }

    pub(crate) async fn remove_wake_up(&self) -> Result<bool> {
        let Some(WakeUpRecord { entry, .. }) = self.wake_up().await? else { return Ok(false) };
        let removed = self.write(0, move |txn| match entry.remove() {
            Ok(()) => txn.save_wake_up(None).map(|()| Ok(true)),
            Err(error) => Ok(Err(failure(&entry, "remove", error))),
        });
        removed.await?
    }

    pub(crate) async fn set_worker_needed(&self, is_needed: bool) -> Result<()> {
        self.write(0, move |txn| txn.set_worker_needed(is_needed)).await
    }

    /// Stores a wake-up that the system has already, and sets its timer for this queue's jobs.
    pub(super) async fn adopt_wake_up(&self, record: WakeUpRecord) -> Result<()> {
        let coordination = self.coordination().clone();
        self.write(0, move |txn| {
            txn.save_wake_up(Some(record.clone()))?;
            txn.renew_wake_up_timer(&coordination)
        })
        .await
    }

    /// Whether a live worker takes all that one with this filter and these conditions would. If so, this sets the
    /// timer that has just fired anew.
    pub(crate) async fn leave_to_open_application(
        &self,
        filter: WorkFilter,
        met: Vec<Condition>,
    ) -> Result<bool> {
        let coordination = self.coordination().clone();
        self.write(0, move |txn| {
            let is_open = (wake_up::live_workers(txn.store, &coordination)?.iter()).any(|it| {
                !it.is_leaving
                    && it.filter.includes(&filter)
                    && !met.iter().any(|condition| it.lacks(condition))
            });
            if is_open {
                txn.renew_wake_up_timer(&coordination)?;
            }
            Ok(is_open)
        })
        .await
    }
}
