//! Tasks whose job runs on another system: submit, poll, fetch logs, cancel.

mod follow;

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use workchain::Failure;

pub(crate) use self::follow::{Tracked, clean_up, follow, keep_track};
use super::Task;
use super::disk::random_name;
use crate::text::Mistake;

/// A type of task whose job runs on another system. It is read as a [`TaskType`](crate::TaskType) is.
///
/// The job is named, and the name is stored, before it is submitted. Each poll is an attempt of
/// its own, which any worker can make, and the task holds no slot between them. Once a job may
/// exist, an error from any of these methods is logged and the call is made again later: only
/// [`poll`](Self::poll) says that a job has failed. A call other than `submit` has five minutes.
pub trait RemoteType: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// Its key in a task. Work is stored under the kind `flow.remote.<NAME>`.
    const NAME: &'static str;
    /// Whether it is submitted through [`Task::process`], which fetches the task's `resources`.
    const TAKES_RESOURCES: bool = false;
    /// How long the system knows of a job after its end. Past that, a job that is not found may
    /// have run, and is not submitted again.
    const MEMORY: Duration = Duration::from_secs(7 * 86_400);

    /// Checks what its fields' types cannot, when a file is read.
    ///
    /// # Errors
    /// What is to be shown at its place in the file.
    fn check(&self) -> Result<(), Mistake> {
        Ok(())
    }

    /// Whatever of the worker's own settings says where a job goes, such as a client's current
    /// context. It is stored as the job's [place](RemoteJob::place), since the settings can change.
    fn place(&self, task: &Task) -> impl Future<Output = Result<Vec<String>, Failure>> + Send {
        let _ = task;
        async { Ok(Vec::new()) }
    }

    /// The id of the job that has this [name](RemoteJob::name), if there is one. It is also called
    /// before the first submission, when an error fails the attempt.
    fn find(
        &self,
        task: &Task,
        job: &RemoteJob,
    ) -> impl Future<Output = Result<Option<String>, Failure>> + Send;

    /// Starts the job so that [`find`](Self::find) finds it. After an error, `find` decides whether
    /// it was started.
    fn submit(
        &self,
        task: &Task,
        job: &RemoteJob,
    ) -> impl Future<Output = Result<Submitted, Failure>> + Send;

    /// The job's current state. It can [set outputs](Task::set_output).
    fn poll(
        &self,
        task: &Task,
        job: &RemoteJob,
    ) -> impl Future<Output = Result<RemoteState, Failure>> + Send;

    /// Adds to the task's log, after each poll. What it returns is the next call's `from`, which
    /// starts at 0.
    fn fetch_logs(
        &self,
        task: &Task,
        job: &RemoteJob,
        from: u64,
        has_ended: bool,
    ) -> impl Future<Output = Result<u64, Failure>> + Send {
        let _ = (task, job, has_ended);
        async move { Ok(from) }
    }

    /// Stops the job. That it has ended or gone already is no error.
    fn cancel(
        &self,
        task: &Task,
        job: &RemoteJob,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Removes what the job has left, once its result is stored or it is cancelled.
    fn release(
        &self,
        task: &Task,
        job: &RemoteJob,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        let _ = (task, job);
        async { Ok(()) }
    }
}

/// What came of a [submission](RemoteType::submit).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Submitted {
    /// The system has the job, under this id.
    As(String),
    /// All was done at once, and there is no job to follow.
    Finished,
    /// It has failed for this reason. Whatever part of it was started is cancelled.
    Refused(String),
    /// The answer was this error, and the job may yet appear. It is looked for during a minute.
    Unsure(String),
}

/// What a [poll](RemoteType::poll) found. Each text goes after the job's id, as `is pending` does.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemoteState {
    /// It has not ended.
    Going(String),
    /// It has succeeded.
    Succeeded,
    /// The system does not know it. After three such polls in a row it has failed.
    Gone,
    /// It has failed. A retry submits a new job.
    Failed(String),
    /// It ended with its machine, and the task's `on_interrupt` says what follows.
    Interrupted(String),
}

/// One job of a [`RemoteType`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteJob {
    name: String,
    number: u64,
    named_at: SystemTime,
    machine: Option<String>,
    /// That machine's folder for the queue, which stays the same when a Mac's name changes.
    #[serde(default)]
    local_folder: Option<String>,
    place: Vec<String>,
    id: Option<String>,
}

impl RemoteJob {
    /// Names a new job. The random part distinguishes it from those of other queues, and of a run
    /// that is retried.
    fn new(task: &Task) -> Self {
        let lower = task.name().to_ascii_lowercase();
        let words = lower.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let slug: String = words.flat_map(|word| word.chars().chain(['-'])).take(16).collect();
        let number = u64::from_str_radix(&random_name()[..12], 16).unwrap_or_default();
        let (context, start) = (task.context(), format!("wc-{slug}"));
        let (work, attempt) = (context.id(), context.attempt());
        Self {
            name: format!("{}-{work}-{attempt}-{number:012x}", start.trim_end_matches('-')),
            number,
            named_at: context.now(),
            machine: sysinfo::System::host_name().ok(),
            local_folder: Some(local_folder(task)),
            place: Vec::new(),
            id: None,
        }
    }

    /// A name that no other job has: lower-case letters, digits and hyphens, at most 63.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The random end of its name, for a system that names jobs by number.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// When it was named, which bounds a search for it.
    pub fn named_at(&self) -> SystemTime {
        self.named_at
    }

    /// What [`place`](RemoteType::place) gave when it was named.
    pub fn place(&self) -> &[String] {
        &self.place
    }

    /// The id that [`submit`](RemoteType::submit) or [`find`](RemoteType::find) gave, and until
    /// then its name.
    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.name)
    }

    /// The machine that named it, unless that is this one. Only a queue on a server has others.
    #[cfg(feature = "http")]
    pub(super) fn other_machine(&self, task: &Task) -> Option<&str> {
        let is_here = task.queue().path().is_some()
            || self.machine == sysinfo::System::host_name().ok()
            || self.local_folder == Some(local_folder(task));
        self.machine.as_deref().filter(|_| !is_here)
    }
}

fn local_folder(task: &Task) -> String {
    task.queue().local_folder("flow").to_string_lossy().into_owned()
}
