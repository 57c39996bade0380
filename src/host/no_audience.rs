//! Where the system cannot say who listens to the doorbell, it is always rung.

use std::io;
use std::path::Path;

pub(super) struct Presence;

impl Presence {
    pub(super) fn at(_: &Path) -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn is_alone(&self) -> bool {
        false
    }
}
