//! Other systems have no alarm. There the writer's safety check notices a resume.

use std::io;
use std::time::Duration;

pub(super) enum Timer {}

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn set(&self, _: Duration) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn wait(&self) -> io::Result<()> {
        match *self {}
    }
}
