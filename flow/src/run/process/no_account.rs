//! Where a task cannot run as another account.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub(in crate::run) enum Account {}

impl Account {
    pub(in crate::run) fn named(name: &str) -> anyhow::Result<Option<Self>> {
        anyhow::bail!("a task cannot run as `{name}` on this system: `user` needs Unix")
    }

    pub(super) fn home(&self) -> PathBuf {
        match *self {}
    }

    pub(super) fn reachable(name: &str) -> PathBuf {
        std::env::temp_dir().join(name)
    }

    pub(in crate::run) fn made_for(_: &Path) -> Option<PathBuf> {
        None
    }

    pub(in crate::run) fn share_folder(
        &self,
        _: &Path,
        _: &dyn Fn(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn hand_over(&self, _: &super::AttemptPaths) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn assume(&self, _: &mut tokio::process::Command) {
        match *self {}
    }
}
