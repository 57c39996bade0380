//! macOS: a timer in a kqueue. With these flags, `sys/event.h` says that it goes on through sleep
//! and counts from 1970.

use std::io;
use std::time::Duration;

use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};

pub(super) struct Timer(Kqueue);

fn event(micros: isize) -> KEvent {
    let how = libc::NOTE_USECONDS | libc::NOTE_ABSOLUTE | libc::NOTE_MACH_CONTINUOUS_TIME;
    let once = EvFlags::EV_ADD | EvFlags::EV_ONESHOT;
    KEvent::new(0, EventFilter::EVFILT_TIMER, once, FilterFlag::from_bits_retain(how), micros, 0)
}

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(Kqueue::new()?))
    }

    pub(super) fn set(&self, since_1970: Duration) -> io::Result<()> {
        let micros = since_1970.as_micros().try_into().map_err(io::Error::other)?;
        Ok(self.0.kevent(&[event(micros)], &mut [], None).map(drop)?)
    }

    pub(super) fn wait(&self) -> io::Result<()> {
        Ok(self.0.kevent(&[], &mut [event(0)], None).map(drop)?)
    }
}
