//! The two clocks behind every timer: the wall clock for what is stored, and a steady one for
//! timeouts and grace periods. The steady one stands still while the machine sleeps.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

#[derive(Debug, Clone)]
pub(crate) enum Clock {
    /// Where the steady clock began, and a server's time if the wall clock is to be that.
    System(Origin, Arc<Mutex<Option<Reading>>>),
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
        Self::System(Origin::now(), Arc::default())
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

/// Where a steady clock began. On Linux and macOS, `Instant` leaves out sleep by itself.
#[cfg(not(windows))]
type Origin = Instant;

/// On Windows, `Instant` counts sleep.
#[cfg(windows)]
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    instant: Instant,
    awake: Duration,
}

#[cfg(windows)]
impl Origin {
    fn now() -> Self {
        Self { instant: Instant::now(), awake: Self::time_awake() }
    }

    /// The time awake is coarse, so it only bounds the fine clock.
    fn elapsed(&self) -> Duration {
        const TWO_TICKS: Duration = Duration::from_millis(32);
        self.instant.elapsed().min(Self::time_awake().saturating_sub(self.awake) + TWO_TICKS)
    }

    #[allow(unsafe_code, reason = "one call into the Windows API")]
    fn time_awake() -> Duration {
        let mut tenths_of_micros = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe {
            windows_sys::Win32::System::WindowsProgramming::QueryUnbiasedInterruptTime(
                &mut tenths_of_micros,
            )
        };
        Duration::from_micros(tenths_of_micros / 10)
    }
}
