//! Setting the system's timer in each transaction that needs it, if the queue has a wake-up.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::Result;
use crate::engine::Txn;
use crate::engine::wake_up::{Occasion, log_failure};
use crate::host::CoordinationDir;

/// A service manager that fails must not slow down every commit.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub(super) struct WakeUpTimer {
    coordination: CoordinationDir,
    /// Unlike a part's other state, it holds whether or not the transaction commits.
    failed_at: Cell<Option<Instant>>,
}

impl WakeUpTimer {
    pub(super) fn new(coordination: CoordinationDir) -> Self {
        Self { coordination, failed_at: Cell::new(None) }
    }

    pub(super) fn in_transaction(&self, txn: &mut Txn<'_>, occasion: Occasion) -> Result<()> {
        let is_paused = || {
            matches!(occasion, Occasion::Change { .. })
                && self.failed_at.get().is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILURE)
        };
        if txn.store.writes() > 0
            && !is_paused()
            && let Err(error) = txn.set_wake_up_timer(&self.coordination, occasion)?
        {
            log_failure(&error);
            self.failed_at.set(Some(Instant::now()));
        }
        Ok(())
    }
}
