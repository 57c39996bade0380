//! Linux: a timerfd on the real-time clock.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub(super) struct Timer(OwnedFd);

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC)?))
    }

    pub(super) fn set(&self, since_1970: Duration) -> io::Result<()> {
        let it_value = since_1970.try_into().map_err(io::Error::other)?;
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        Ok(timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &once).map(drop)?)
    }

    pub(super) fn wait(&self) -> io::Result<()> {
        Ok(rustix::io::read(&self.0, &mut [0_u8; 8]).map(drop)?)
    }
}
