//! A queue's local folder, which has the folders of runs and the records of each worker's
//! processes.
//!
//! ```text
//! jobs.db-flow/
//!   copy.lock               held while a run folder is copied
//!   folders/                a mark for each workflow's folder that this machine has had
//!   jobs/                   a record and a folder for each program that outlives its worker
//!   kept/<run>/             the scratch folders that debugging keeps; until the run is pruned
//!   runs/<run>/             $WORKCHAIN_RUN_DIR; while a run can be retried, or is its workflow's latest
//!   runs/copy/              a run folder while it is being copied from that of an earlier run
//!   undeletable/            what tasks left and the worker could not delete
//!   workers/<name>/         a lock, and a record and a folder for each running process
//!   workflows/<name>/       where tasks run if their workflow's own folder is on another machine
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tokio::sync::watch;
use workchain::{Queue, RunId, RunInfo};

use super::disk::{entries, private_file, private_folders, random_name, remove, unless_missing};
use super::process::{Account, end_recorded};
use crate::{Error, Result};

/// The folders that a queue's workflow runs use on this machine, such as their shared and scratch folders.
#[derive(Debug, Clone)]
pub struct Files {
    root: PathBuf,
    pub(super) queue: Queue,
}

impl Files {
    /// Returns the folders in this queue's [local folder](Queue::local_folder). Nothing is created
    /// until a task needs it.
    pub fn of(queue: &Queue) -> Self {
        Self { root: queue.local_folder("flow"), queue: queue.clone() }
    }

    /// Hands the runs' folders over to `other`, after the queue has been [moved](Queue::move_to) there.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn move_to(&self, other: &Self) -> Result<()> {
        let (old, new) = (self.root.join("runs"), other.root.join("runs"));
        if !old.exists() || new.exists() {
            return Ok(());
        }
        // A link, since the two may be on different disks, and stored outputs may name the old paths.
        #[cfg(unix)]
        let link = std::os::unix::fs::symlink;
        #[cfg(windows)]
        let link = fs::rename;
        private_folders(&other.root)
            .and_then(|()| link(&old, &new))
            .map_err(Error::io("make", &new))
    }

    /// Ends the processes that crashed workers left running, and removes their folders. Each worker
    /// does this when it starts, and before it starts each process.
    ///
    /// # Errors
    /// [`Error::Io`] if a file cannot be used, or if a process does not end.
    pub async fn end_orphans(&self) -> Result<()> {
        self.end_orphans_beside(None).await
    }

    async fn end_orphans_beside(&self, own: Option<&Path>) -> Result<()> {
        for worker_dir in entries(&self.root.join("workers"))?
            .into_iter()
            .filter(|worker_dir| Some(&**worker_dir) != own)
        {
            // The lock is shared, so that two concurrent callers both find that the worker has
            // exited, and both wait for its processes to end.
            let lock = File::open(worker_dir.join(WorkerDir::LOCK));
            if lock.is_ok_and(|lock| lock.try_lock_shared().is_ok()) {
                let records = entries(&worker_dir)?
                    .into_iter()
                    .filter(|path| path.extension().is_some_and(|it| it == "json"));
                futures_util::future::try_join_all(records.map(end_recorded)).await?;
                self.remove_or_set_aside(worker_dir).await?;
            }
        }
        Ok(())
    }

    /// Removes a folder, or moves it aside if that fails. `sudo` and containers can leave files
    /// that the worker cannot delete, which must not block other tasks.
    async fn remove_or_set_aside(&self, folder: PathBuf) -> Result<()> {
        let Err(error) = remove(folder.clone()).await else { return Ok(()) };
        let left = self.root.join("undeletable");
        tracing::warn!(?error, "moving a folder that cannot be deleted to {}", left.display());
        let moved =
            private_folders(&left).and_then(|()| fs::rename(&folder, left.join(random_name())));
        unless_missing(moved).map(drop).map_err(Error::io("move aside", &folder))
    }

    /// Removes the run folders that no run needs any more, and all remaining files of pruned
    /// runs. Once a day, it also removes the queue's records about files that no longer exist.
    ///
    /// # Errors
    /// [`Error::Io`] and [`Error::Queue`].
    pub async fn tidy(&self) -> Result<()> {
        for folder in entries(&self.root.join("runs"))? {
            self.tidy_run_folder(&folder.file_name().unwrap_or_default().to_string_lossy()).await?;
        }
        for folder in entries(&self.root.join("kept"))? {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            if run_id_in(&name).is_some() && self.run_named(&name).await?.is_none() {
                self.remove_run_folder(folder, true).await?;
            }
        }
        crate::sweep::sweep(&self.queue).await
    }

    /// The run that a folder is named after, unless that has been pruned.
    pub(super) async fn run_named(&self, name: &str) -> Result<Option<RunInfo>> {
        let Some(id) = run_id_in(name) else { return Ok(None) };
        Ok(self.queue.get_run(id).await?.filter(|run| folder_name(run) == name))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// `has_own_links` says that no task writes in it, so a link there is one that we made.
    pub(super) async fn remove_run_folder(&self, path: PathBuf, has_own_links: bool) -> Result<()> {
        let inner = if has_own_links { entries(&path)? } else { Vec::new() };
        for link in [path.clone()].into_iter().chain(inner) {
            // The link is ours, and points into a folder that we made for another account.
            if let Some(made) = fs::read_link(link).ok().as_deref().and_then(Account::made_for) {
                remove(made).await?;
            }
        }
        self.remove_or_set_aside(path).await
    }

    pub(super) fn jobs(&self) -> PathBuf {
        self.root.join("jobs")
    }

    pub(super) fn kept_of(&self, run: &RunInfo) -> PathBuf {
        self.root.join("kept").join(folder_name(run))
    }

    /// Records that this machine has a workflow's folder, and returns whether it has ever had it.
    pub(crate) fn has_had(&self, folder: &Path) -> io::Result<bool> {
        // Only a queue on a server has other machines.
        if self.queue.path().is_some() {
            return Ok(true);
        }
        let name = super::location::percent_encoded(&folder.to_string_lossy());
        let marks = self.root.join("folders");
        let mark = marks.join(&name[name.len().saturating_sub(200)..]);
        match (mark.try_exists()?, folder.try_exists()) {
            (false, Ok(true)) => private_folders(&mark).map(|()| true),
            (false, Ok(false)) => Ok(false),
            _ => Ok(true),
        }
    }

    /// Makes the folder that tasks run in when their workflow's own is on another machine. It is
    /// never removed, since tasks leave their results there.
    pub(super) fn make_fallback_folder(&self, workflow: &str) -> io::Result<PathBuf> {
        let name = super::location::percent_encoded(workflow).replace('.', "%2E");
        let path = self.root.join("workflows").join(&name[..name.len().min(200)]);
        private_folders(&path).map(|()| path)
    }
}

pub(super) fn run_id_in(folder: &str) -> Option<RunId> {
    folder.split('-').next()?.parse().ok()
}

/// The name has the run's time, because a new queue in the same place starts its ids again and must
/// not find old files.
pub(super) fn folder_name(run: &RunInfo) -> String {
    format!(
        "{}-{}",
        run.id(),
        run.created_at().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
    )
}

/// One worker's folder. Its lock shows that the worker lives.
#[derive(Debug)]
pub(crate) struct WorkerDir {
    pub(super) path: PathBuf,
    _lock: File,
    open: watch::Sender<()>,
}

impl WorkerDir {
    const LOCK: &str = "lock";

    pub(crate) fn open(files: &Files) -> Result<Self> {
        let path = files.root.join("workers").join(random_name());
        let lock = || {
            private_folders(&path)?;
            // The file is locked before it gets its name, so that a new worker is never mistaken
            // for one that has exited.
            let lock = private_file().write(true).create_new(true).open(path.join("new"))?;
            lock.lock()?;
            fs::rename(path.join("new"), path.join(Self::LOCK)).map(|()| lock)
        };
        let lock = lock().map_err(Error::io("make", &path))?;
        Ok(Self { path, _lock: lock, open: watch::Sender::default() })
    }

    /// Completes when the worker is dropped, so that no background task keeps its queue open.
    pub(crate) fn closed(&self) -> impl Future<Output = ()> + use<> {
        let mut open = self.open.subscribe();
        async move { drop(open.changed().await) }
    }

    pub(crate) async fn end_orphans(&self, files: &Files) -> Result<()> {
        files.end_orphans_beside(Some(&self.path)).await
    }
}

impl Drop for WorkerDir {
    /// The folder stays if it still has a record, for the next worker to clean up.
    fn drop(&mut self) {
        if entries(&self.path).is_ok_and(|entries| entries.len() == 1) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
