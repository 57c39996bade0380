//! The run folders: making them, and removing them when no run needs them.
//!
//! A run of only some tasks starts with a copy of the folder of the run that it builds on. So a folder is kept while its
//! run could be retried or is the latest of its workflow, and while a later run has yet to copy it.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::{fs, io};

use workchain::{Filter, Queue, RunId, RunInfo, RunListing, State};

use super::Files;
use super::copy::copy_contents;
use super::disk::{private_file, private_folders, remove_now};
use super::files::{folder_name, run_id_in};
use super::process::Account;
use crate::Result;
use crate::file::{RunContext, Values};

/// How many runs of one name are looked at to find that of one folder.
const MAX_RUNS: usize = 1000;
/// How many runs can lie between a folder and a run that has yet to copy it.
const MAX_BETWEEN: usize = 10;

/// The folders that a run's own can start as a copy of, in the order in which they are tried.
fn originals(run_context: &RunContext) -> impl Iterator<Item = &String> {
    let names = run_context.within.partial.iter().flat_map(|partial| &partial.folders);
    // The names come from the queue, and must not lead out of our folder.
    names.filter(|name| {
        run_id_in(name).is_some() && name.bytes().all(|it| it.is_ascii_digit() || it == b'-')
    })
}

fn replace_path(values: &mut Values, old: &Path, new: &Path) {
    let (old, new) = (old.to_string_lossy(), new.to_string_lossy());
    for value in values.values_mut().filter(|value| value.text.contains(&*old)) {
        value.text = value.text.replace(&*old, &new);
    }
}

/// Makes the paths that lead into the folder which a run builds on lead into the run's own. It goes by
/// the folder's name alone, since the rest of a path differs between machines and is escaped in JSON.
fn replace_original(values: &mut Values, run: &RunInfo, run_context: &RunContext) {
    let end = |name: &str| PathBuf::from(format!("{MAIN_SEPARATOR}{name}"));
    if let Some(original) = originals(run_context).next() {
        replace_path(values, &end(original), &end(&folder_name(run)));
    }
}

/// The latest run of the workflow with this name and folder, or the latest before a run.
pub(crate) async fn latest_run(
    queue: &Queue,
    name: &str,
    dir: &Path,
    before: Option<RunId>,
) -> Result<Option<(RunInfo, RunContext)>> {
    let mut listing =
        before.into_iter().fold(RunListing::new().label(name).limit(1), RunListing::before);
    for _ in 0..MAX_RUNS {
        let Some(run) = queue.list_runs(listing.clone()).await?.pop() else { break };
        match queue.params::<RunContext>(run.id()).await {
            Ok(run_context) if run_context.settings.dir == dir => {
                return Ok(Some((run, run_context)));
            }
            _ => listing = listing.before(run.id()),
        }
    }
    Ok(None)
}

impl Files {
    fn link_to_run_folder(&self, name: &str) -> PathBuf {
        self.root().join("runs").join(name)
    }

    pub(crate) fn has_run_folder(&self, name: &str) -> bool {
        self.link_to_run_folder(name).exists()
    }

    fn run_folder_named(&self, name: &str) -> PathBuf {
        let path = self.link_to_run_folder(name);
        fs::read_link(&path).unwrap_or(path)
    }

    pub(super) fn run_folder(&self, run: &RunInfo) -> PathBuf {
        self.run_folder_named(&folder_name(run))
    }

    /// The names of the folders that a run which builds on this one can copy.
    pub(crate) fn folders_to_copy(&self, run: &RunInfo, run_context: &RunContext) -> Vec<String> {
        let own = folder_name(run);
        let has_copied = run.state() == State::Succeeded || self.has_run_folder(&own);
        let others = originals(run_context).take(if has_copied { 0 } else { MAX_BETWEEN });
        [own].into_iter().chain(others.cloned()).collect()
    }

    /// Prepares the outputs of a run for a later run, by making them name its run folder in one way only.
    pub(crate) fn hand_on(&self, outputs: &mut Values, run: &RunInfo, run_context: &RunContext) {
        replace_original(outputs, run, run_context);
        replace_path(outputs, &self.run_folder(run), &self.link_to_run_folder(&folder_name(run)));
    }

    /// If the run builds on another, gives it its copy of that run's folder, and makes the paths in
    /// `values` lead into the copy.
    pub(super) async fn take_over(
        &self,
        values: &mut Values,
        run: &RunInfo,
        run_context: &RunContext,
    ) -> anyhow::Result<()> {
        if originals(run_context).next().is_none() {
            return Ok(());
        }
        let (files, own_run, own_context) = (self.clone(), run.clone(), run_context.clone());
        let make = move || files.make_run_folder(&own_run, &own_context);
        let folder = tokio::task::spawn_blocking(make).await??;
        replace_original(values, run, run_context);
        replace_path(values, &self.link_to_run_folder(&folder_name(run)), &folder);
        Ok(())
    }

    /// Makes the run folder if it is missing. Another account cannot reach our folders, so
    /// with a `first_user` it is made where that user can, and is linked from here.
    pub(super) fn make_run_folder(
        &self,
        run: &RunInfo,
        run_context: &RunContext,
    ) -> anyhow::Result<PathBuf> {
        let path = self.link_to_run_folder(&folder_name(run));
        if !path.exists() {
            private_folders(&self.root().join("runs"))?;
            // If the account cannot be used, only the tasks that run as it should fail.
            let first_user = run_context.settings.first_user.as_ref();
            let account = first_user.and_then(|user| Account::named(user).ok()?);
            match (originals(run_context).find(|name| self.has_run_folder(name)), account) {
                (Some(original), account) => self.make_copy(original, &path, account)?,
                (None, Some(account)) => account.share_folder(&path, &|_| Ok(()))?,
                (None, None) => private_folders(&path)?,
            }
        }
        Ok(self.run_folder(run))
    }

    /// The copy appears at `path` only when it is whole, so an attempt that is interrupted leaves none.
    fn make_copy(&self, original: &str, path: &Path, account: Option<Account>) -> io::Result<()> {
        let lock = self.root().join("copy.lock");
        let lock = private_file().write(true).create(true).truncate(false).open(lock)?;
        lock.lock()?;
        if path.exists() {
            return Ok(());
        }
        let fill = |folder: &Path| copy_contents(&self.run_folder_named(original), folder);
        if let Some(account) = account {
            return account.share_folder(path, &fill);
        }
        let unfinished = self.link_to_run_folder("copy");
        remove_now(&unfinished)?;
        private_folders(&unfinished)?;
        fill(&unfinished).inspect_err(|_| drop(remove_now(&unfinished)))?;
        fs::rename(unfinished, path)
    }

    /// Removes the run folders of a finished run and of the run before it, unless they are still needed.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io) and [`Error::Queue`](crate::Error::Queue).
    pub async fn tidy_run(&self, run: &RunInfo) -> Result<()> {
        let Ok(run_context) = self.queue.params::<RunContext>(run.id()).await else {
            return Ok(());
        };
        let settings = &run_context.settings;
        self.tidy_run_folder(&folder_name(run)).await?;
        if !settings.dir.as_os_str().is_empty()
            && let Some((before, _)) =
                latest_run(&self.queue, &settings.name, &settings.dir, Some(run.id())).await?
        {
            self.tidy_run_folder(&folder_name(&before)).await?;
        }
        Ok(())
    }

    pub(super) async fn tidy_run_folder(&self, name: &str) -> Result<()> {
        let folder = self.link_to_run_folder(name);
        if run_id_in(name).is_none() || fs::symlink_metadata(&folder).is_err() {
            return Ok(());
        }
        if let Some(run) = self.run_named(name).await?
            && (self.could_go_on(&run).await? || self.could_be_copied(&run, name).await?)
        {
            return Ok(());
        }
        self.remove_run_folder(folder, false).await
    }

    /// Whether any of its tasks is unfinished, or could be retried.
    async fn could_go_on(&self, run: &RunInfo) -> Result<bool> {
        // A retry may have come since the run was read.
        let retryable =
            Filter::from(run.id()).unfinished().state(State::Failed).state(State::Cancelled);
        Ok(run.state() != State::Succeeded || self.queue.counts(retryable).await?.total() > 0)
    }

    /// Whether the run is its workflow's latest and has left files, or a later run has yet to copy its folder.
    async fn could_be_copied(&self, run: &RunInfo, folder: &str) -> Result<bool> {
        let settings = self.queue.params::<RunContext>(run.id()).await.unwrap_or_default().settings;
        // A command that was added has no file.
        if settings.dir.as_os_str().is_empty() {
            return Ok(false);
        }
        let has_files =
            fs::read_dir(self.link_to_run_folder(folder)).is_ok_and(|mut it| it.next().is_some());
        let mut before = None;
        for _ in 0..if has_files { MAX_BETWEEN } else { 1 } {
            let latest = latest_run(&self.queue, &settings.name, &settings.dir, before).await?;
            let Some((later, its)) = latest else { break };
            if later.id() <= run.id() {
                return Ok(later.id() == run.id() && before.is_none() && has_files);
            } else if self.folders_to_copy(&later, &its).iter().any(|name| name == folder) {
                return Ok(true);
            }
            before = Some(later.id());
        }
        Ok(false)
    }
}
