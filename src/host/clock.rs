//! The two clocks behind every timer: the wall clock for what is stored, and a steady one for
//! timeouts and grace periods.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

#[derive(Debug, Clone)]
pub(crate) enum Clock {
    /// Where the steady clock began, and a server's time if the wall clock is to be that.
    System(Instant, Arc<Mutex<Option<Reading>>>),
    Fake(Arc<Mutex<FakeTime>>),
}

use super::lock;

/// A server's time, and when it arrived here. What is worked out from it is never ahead.
type Reading = (SystemTime, Instant);

#[derive(Debug, Clone, Copy)]
pub(crate) struct FakeTime {
    pub wall: SystemTime,
    pub elapsed: Duration,
}

impl Clock {
    pub(crate) fn system() -> Self {
        Self::System(Instant::now(), Arc::default())
    }

    pub(crate) fn fake(wall: SystemTime) -> Self {
        Self::Fake(Arc::new(Mutex::new(FakeTime { wall, elapsed: Duration::ZERO })))
    }

    pub(crate) fn now(&self) -> SystemTime {
        match self {
            Self::System(_, server) => match *lock(server) {
                Some((time, arrived)) => time + arrived.elapsed(),
                None => SystemTime::now(),
            },
            Self::Fake(time) => lock(time).wall,
        }
    }

    /// From now on the wall clock counts from this reading, whatever this machine's says.
    #[cfg(feature = "postgres")]
    pub(crate) fn follow(&self, time: SystemTime) {
        if let Self::System(_, server) = self {
            *lock(server) = Some((time, Instant::now()));
        }
    }

    /// For another queue: a fake clock is shared, and what a server has said is not.
    pub(crate) fn afresh(&self) -> Self {
        if self.runs() { Self::system() } else { self.clone() }
    }

    /// The steady clock, which setting the time does not move.
    pub(crate) fn elapsed(&self) -> Duration {
        match self {
            Self::System(origin, _) => origin.elapsed(),
            Self::Fake(time) => lock(time).elapsed,
        }
    }

    /// Whether it moves without being told to.
    pub(crate) fn runs(&self) -> bool {
        matches!(self, Self::System(..))
    }

    /// Does nothing to the system's clock.
    pub(crate) fn adjust(&self, change: impl FnOnce(&mut FakeTime)) {
        if let Self::Fake(time) = self {
            change(&mut lock(time));
        }
    }
}
