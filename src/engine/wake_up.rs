//! Keeping the system's timer set for the next time at which a closed application has a job to run.
//!
//! The timer is set within the transaction that needs it. So the write lock puts all processes' changes of it
//! in order, and no crash can leave a job stored and the timer unset.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::workers::liveness;
use super::{Txn, catalog};
use crate::Result;
use crate::host::service::Entry;
use crate::host::{CoordinationDir, Liveness};
use crate::model::time::{self, SECOND};
use crate::model::{Millis, Phase, WorkerRecord};
use crate::store::{Section, Snapshot};

const RECORD: &str = "wake-up";
/// The record that exists while the queue needs a worker even if no job is due.
const WORKER_NEEDED: &str = "worker-needed";
/// How often the program looks at a job that waits for a condition, or that a live worker may drop in a crash.
const SLOW_PERIOD: Millis = 300 * SECOND;
/// A live worker keeps its own time, so then the timer is set at least this far ahead, and seldom.
const LEAST_LEAD: Millis = 60 * SECOND;
/// The timer counts as passed only after this, so that a stream of enqueues cannot keep putting it off.
const TIME_TO_START: Millis = 5 * SECOND;

/// What a queue stores of its wake-up. The command is not here, but only with the system.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct WakeUpRecord {
    pub entry: Entry,
    /// The number that the entry has too, until another queue takes its name.
    pub owner: u64,
    /// A copy of the queue has another path, and must leave the timer alone.
    pub path: PathBuf,
    pub at: Option<Millis>,
    /// How many ready jobs the program could not run when it last looked.
    pub left_over: i64,
}

/// Why the timer is looked at.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// The queue has changed. The timer is moved only if it is too late or has passed.
    Change { has_own_worker: bool },
    /// A worker leaves because it can run nothing more, and has found this to be the next due time.
    Drained(Option<Millis>),
    /// The timer is set whatever is stored of it.
    Renewal,
}

/// The jobs that are due or running.
#[derive(Default)]
struct Due {
    /// It is ready for any worker.
    open: i64,
    /// It is running, or is reserved for one worker.
    held: i64,
}

pub(super) fn stored(store: &mut dyn Snapshot) -> Result<Option<WakeUpRecord>> {
    catalog::get(store, Section::Housekeeping, RECORD)
}

pub(super) fn live_workers(
    store: &mut dyn Snapshot,
    coordination: &CoordinationDir,
) -> Result<Vec<WorkerRecord>> {
    let live =
        store.workers()?.into_iter().filter(|it| liveness(it, coordination) == Liveness::Alive);
    Ok(live.map(|worker| worker.record).collect())
}

impl Txn<'_> {
    pub(super) fn save_wake_up(&mut self, record: Option<WakeUpRecord>) -> Result<()> {
        let text = record.as_ref().map(catalog::text).transpose()?;
        self.store.set_record(Section::Housekeeping, RECORD, text.as_deref())?;
        self.rules_cache.wake_up = Some(record);
        Ok(())
    }

    pub(super) fn set_worker_needed(&mut self, is_needed: bool) -> Result<()> {
        if !self.store.is_shared() && self.is_worker_needed()? != is_needed {
            let text = is_needed.then_some("true");
            self.store.set_record(Section::Housekeeping, WORKER_NEEDED, text)?;
        }
        Ok(())
    }

    fn is_worker_needed(&mut self) -> Result<bool> {
        Ok(self.store.record(Section::Housekeeping, WORKER_NEEDED)?.is_some())
    }

    /// Call it last in a transaction that has written. The inner error is the service manager's.
    pub(super) fn set_wake_up_timer(
        &mut self,
        coordination: &CoordinationDir,
        occasion: Occasion,
    ) -> Result<io::Result<()>> {
        if self.store.is_shared() || self.moved_to.is_some() {
            return Ok(Ok(()));
        }
        let before = match &self.rules_cache.wake_up {
            Some(known) => known,
            None => self.rules_cache.wake_up.insert(stored(self.store)?),
        };
        let Some(before) = before.as_ref().filter(|it| it.path == coordination.database()).cloned()
        else {
            return Ok(Ok(()));
        };
        let (due, mut record) = (self.due_work()?, before.clone());
        record.left_over = match occasion {
            Occasion::Drained(_) => due.open,
            _ => due.open.min(record.left_over),
        };
        let wanted = self.next_wake_up(coordination, occasion, &due, record.left_over)?;
        let must_move = match (occasion, record.at) {
            (Occasion::Renewal, _) => true,
            // The system may have lost the timer, as launchd does at a logout.
            (Occasion::Drained(_), at) | (_, at @ None) => wanted.or(at).is_some(),
            (_, Some(at)) => {
                at + TIME_TO_START <= self.now || wanted.is_some_and(|wanted| wanted < at)
            }
        };
        if must_move {
            if !record.entry.belongs_to(record.owner) {
                let reason = "this user has no such service, or another queue has taken its name";
                return Ok(Err(io::Error::new(io::ErrorKind::NotFound, reason)));
            }
            if let Err(error) = record.entry.set_timer(wanted.map(time::system_time)) {
                return Ok(Err(error));
            }
            record.at = wanted;
        }
        if record != before {
            self.save_wake_up(Some(record))?;
        }
        Ok(Ok(()))
    }

    pub(super) fn renew_wake_up_timer(&mut self, coordination: &CoordinationDir) -> Result<()> {
        let outcome = self.set_wake_up_timer(coordination, Occasion::Renewal)?;
        outcome.unwrap_or_else(|error| log_failure(&error));
        Ok(())
    }

    fn due_work(&mut self) -> Result<Due> {
        let (lanes, mut due) = (self.store.lanes().active().to_vec(), Due::default());
        // The need for a worker moves the timer as a running job does, which must not be left without one.
        due.held += i64::from(self.is_worker_needed()?);
        let rules = self.rules()?;
        for lane in lanes {
            let is_paused = rules.settings.paused
                || rules.queues.get(&lane.key.queue).is_some_and(|it| it.paused);
            let ready = if is_paused { 0 } else { lane.count(Phase::Ready) };
            *if lane.key.worker.is_some() { &mut due.held } else { &mut due.open } += ready;
            due.held += lane.running();
        }
        Ok(due)
    }

    fn next_wake_up(
        &mut self,
        coordination: &CoordinationDir,
        occasion: Occasion,
        due: &Due,
        left_over: i64,
    ) -> Result<Option<Millis>> {
        let (has_worker, takes_any_work) = match occasion {
            Occasion::Change { has_own_worker: true } => (true, true),
            _ => {
                let live = live_workers(self.store, coordination)?;
                (!live.is_empty(), live.iter().any(|worker| !worker.filter.only_reserved))
            }
        };
        let (next, earliest) =
            (self.store.next_due()?, self.now + if takes_any_work { LEAST_LEAD } else { 0 });
        let is_stranded =
            (due.open > left_over && !takes_any_work) || (due.held > 0 && !has_worker);
        let (look_in, found_due) = match occasion {
            Occasion::Drained(next_due) => (SLOW_PERIOD, next_due),
            _ => (if is_stranded { 0 } else { SLOW_PERIOD }, None),
        };
        let look = (due.open + due.held > 0).then_some(self.now + look_in);
        Ok([next.work, next.slot, found_due, look]
            .into_iter()
            .flatten()
            .min()
            .map(|at| at.max(earliest)))
    }
}

/// For a timer that could not be set. The job is stored all the same, and the next login starts it.
pub(super) fn log_failure(error: &io::Error) {
    const MESSAGE: &str = "could not set the timer of the queue's wake-up";
    match error.kind() {
        io::ErrorKind::NotFound => tracing::warn!(%error, "{MESSAGE}"),
        _ => tracing::error!(%error, "{MESSAGE}"),
    }
}
