//! Running as another account.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use nix::unistd::{Uid, User};
use tokio::process::Command;

use super::AttemptPaths;
use crate::run::disk::{private_folders, random_name, remove_now};

/// The prefix of folders that every account can reach, and that survive a reboot.
const REACHABLE: &str = "/var/tmp/workchain-";

/// An account other than the worker's.
#[derive(Debug)]
pub(in crate::run) struct Account(User);

impl Account {
    /// The account with this name or id, or `None` if it is the worker's own.
    pub(in crate::run) fn named(name: &str) -> anyhow::Result<Option<Self>> {
        let user = name
            .parse()
            .map_or_else(|_| User::from_name(name), |id| User::from_uid(Uid::from_raw(id)))?;
        let user = user.with_context(|| format!("there is no user `{name}` on this machine"))?;
        if user.uid == Uid::effective() {
            return Ok(None);
        }
        if !Uid::effective().is_root() {
            bail!("only a worker that runs as root can run a task as `{name}`");
        }
        Ok(Some(Self(user)))
    }

    pub(super) fn home(&self) -> PathBuf {
        self.0.dir.clone()
    }

    /// The path of a folder that any account can reach. `name` must be impossible to guess.
    pub(super) fn reachable(name: &str) -> PathBuf {
        format!("{REACHABLE}{name}").into()
    }

    /// Makes a folder for the account and its group, and `link` to it, unless another task did so
    /// first. `fill` gets the folder before the account can reach it.
    pub(in crate::run) fn share_folder(
        &self,
        link: &Path,
        fill: &dyn Fn(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let outer = Self::reachable(&random_name());
        let folder = outer.join("run");
        for path in [&outer, &folder] {
            DirBuilder::new().mode(0o700).create(path)?;
        }
        fill(&folder).inspect_err(|_| drop(remove_now(&outer)))?;
        for (path, mode) in [(&outer, 0o711), (&folder, 0o2770)] {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        self.give(&folder)?;
        // The system may have cleared away an earlier one.
        if !link.exists() {
            let _ = fs::remove_file(link);
        }
        match symlink(&folder, link) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => remove_now(&outer),
            linked => linked,
        }
    }

    /// The folder that [`share_folder`](Self::share_folder) made, if a link's target is in one.
    pub(in crate::run) fn made_for(target: &Path) -> Option<PathBuf> {
        target
            .parent()
            .filter(|outer| outer.to_string_lossy().starts_with(REACHABLE))
            .map(Path::to_owned)
    }

    /// Gives the attempt's files to the account. The folder itself stays ours, so the account
    /// cannot replace a file that we read afterwards with a link.
    pub(super) fn hand_over(&self, paths: &AttemptPaths) -> io::Result<()> {
        fs::write(paths.output(), "")?;
        if paths.is_kept {
            // The link lets the folder be removed when the run is pruned.
            paths.kept_at.parent().map_or(Ok(()), private_folders)?;
            symlink(paths.scratch(), &paths.kept_at)?;
        }
        let mut folders = vec![paths.folder.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                if folder == paths.folder {
                    fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
                }
                self.give(&entry.path())?;
                folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
            }
        }
        fs::set_permissions(&paths.folder, Permissions::from_mode(0o711))
    }

    pub(super) fn assume(&self, command: &mut Command) {
        let User { name, uid, gid, dir, .. } = &self.0;
        // The worker's environment holds its secrets, and paths that are not this account's.
        let is_shared = |name: &str| {
            ["PATH", "LANG", "TZ", "JAVA_HOME"].contains(&name) || name.starts_with("LC_")
        };
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_shared)));
        command
            .uid(uid.as_raw())
            .gid(gid.as_raw())
            .env("HOME", dir)
            .env("USER", name)
            .env("LOGNAME", name);
    }

    fn give(&self, path: &Path) -> io::Result<()> {
        lchown(path, Some(self.0.uid.as_raw()), Some(self.0.gid.as_raw()))
    }
}
