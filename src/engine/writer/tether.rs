//! Stopping a server's handlers before their worker's lease ends.
//!
//! The lookout's thread does it, since the writer may be waiting on the very network that has gone.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::engine::Control;
use crate::host::lock;
use crate::model::StopReason;
use crate::store::News;

#[derive(Clone, Default)]
pub(super) struct Tether(Arc<Mutex<Tied>>);

#[derive(Default)]
struct Tied {
    is_leased: bool,
    attempts: Vec<Weak<Control>>,
}

impl Tether {
    pub(super) fn is_leased(&self) -> bool {
        self.tied().is_leased
    }

    pub(super) fn tie(&self, attempt: &Arc<Control>) {
        let mut tied = self.tied();
        // It was claimed while the lease still held.
        if !tied.is_leased {
            attempt.stop(StopReason::CutOff);
            attempt.order_drop();
        }
        if tied.attempts.len() == tied.attempts.capacity() {
            tied.attempts.retain(|attempt| attempt.strong_count() > 0);
            let going = tied.attempts.len();
            tied.attempts.reserve(going);
        }
        tied.attempts.push(Arc::downgrade(attempt));
    }

    pub(super) fn hear(&self, news: News) {
        let mut tied = self.tied();
        tied.is_leased = news == News::Leased;
        for attempt in tied.attempts.iter().filter(|_| !tied.is_leased).filter_map(Weak::upgrade) {
            attempt.stop(StopReason::CutOff);
            if news == News::Lapsed {
                attempt.order_drop();
            }
        }
    }

    fn tied(&self) -> MutexGuard<'_, Tied> {
        lock(&self.0)
    }
}
