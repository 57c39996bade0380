//! The two clocks behind every timer: the wall clock for what is stored, and a steady one for
//! timeouts and grace periods.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

#[derive(Debug, Clone)]
pub(crate) enum Clock {
    System(Instant),
    Fake(Arc<Mutex<FakeTime>>),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct FakeTime {
    pub wall: SystemTime,
    pub elapsed: Duration,
}

impl Clock {
    pub(crate) fn system() -> Self {
        Self::System(Instant::now())
    }

    pub(crate) fn fake(wall: SystemTime) -> Self {
        Self::Fake(Arc::new(Mutex::new(FakeTime { wall, elapsed: Duration::ZERO })))
    }

    pub(crate) fn now(&self) -> SystemTime {
        match self {
            Self::System(_) => SystemTime::now(),
            Self::Fake(time) => time.lock().unwrap_or_else(PoisonError::into_inner).wall,
        }
    }

    /// The steady clock, which setting the time does not move.
    pub(crate) fn elapsed(&self) -> Duration {
        match self {
            Self::System(origin) => origin.elapsed(),
            Self::Fake(time) => time.lock().unwrap_or_else(PoisonError::into_inner).elapsed,
        }
    }

    /// Whether it moves without being told to.
    pub(crate) fn runs(&self) -> bool {
        matches!(self, Self::System(_))
    }

    /// Does nothing to the system's clock.
    pub(crate) fn adjust(&self, change: impl FnOnce(&mut FakeTime)) {
        if let Self::Fake(time) = self {
            change(&mut time.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }
}
