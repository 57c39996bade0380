//! Windows: a waitable timer with an absolute time.

#![allow(unsafe_code, reason = "three calls into the Windows API")]

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
use windows_sys::Win32::System::Threading::{
    CreateWaitableTimerW, INFINITE, SetWaitableTimer, WaitForSingleObject,
};

const FROM_1601_TO_1970: Duration = Duration::from_secs(11_644_473_600);

pub(super) struct Timer(OwnedHandle);

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and the result is null or a handle that nothing else owns.
        let handle =
            unsafe { HandleOrNull::from_raw_handle(CreateWaitableTimerW(null(), 0, null())) };
        handle.try_into().map(Self).map_err(|_| io::Error::last_os_error())
    }

    pub(super) fn set(&self, since_1970: Duration) -> io::Result<()> {
        let due = (FROM_1601_TO_1970 + since_1970).as_nanos() / 100;
        let due = i64::try_from(due).map_err(io::Error::other)?;
        // SAFETY: the handle is open, and the time is a live integer.
        match unsafe { SetWaitableTimer(self.0.as_raw_handle(), &due, 0, None, null(), 0) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub(super) fn wait(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        match unsafe { WaitForSingleObject(self.0.as_raw_handle(), INFINITE) } {
            WAIT_OBJECT_0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
