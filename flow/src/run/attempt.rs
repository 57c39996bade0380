//! The handlers of a worker: what happens before and after a task type's own code.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use workchain::{Context, Failure, Queue, RunId, RunInfo, Verdict, WorkId};

use super::freshness::run_unless_up_to_date;
use super::inherit::OutputCache;
use super::queue_alerts::AlertedRuns;
use super::remote::{self, Tracked};
use super::secrets::SecretVariables;
use super::{Entry, Files, Registry, Shape, Task, Watchers, WorkerDir, lock, permanent_failure};
use crate::file::{Outcome, RunContext, Step};

/// What the attempts of one worker share.
pub(crate) struct WorkerShared {
    pub registry: Arc<Registry>,
    pub queue: Queue,
    pub files: Files,
    pub worker_dir: WorkerDir,
    pub keeps_scratch: bool,
    pub masked: Vec<String>,
    pub withheld: Vec<String>,
    pub replaced: Vec<(String, Option<String>)>,
    pub secret_variables: SecretVariables,
    pub outputs: OutputCache,
    /// The run of the last attempt, as it stood at some time.
    pub last_run: Mutex<Option<RunInfo>>,
    pub queue_alerts: AlertedRuns,
    /// The runs whose folder this worker will remove when they succeed.
    pub watched: Mutex<HashSet<RunId>>,
    /// The tasks that it has recently postponed, each with the reason that was logged.
    pub postponed: Mutex<HashSet<(WorkId, String)>>,
}

impl WorkerShared {
    /// For what never changes in a run.
    pub(super) async fn run(&self, id: RunId) -> Result<RunInfo, Failure> {
        if let Some(run) = lock(&self.last_run).as_ref().filter(|run| run.id() == id) {
            return Ok(run.clone());
        }
        let run = self.queue.get_run(id).await?.ok_or("its run is no longer stored")?;
        Ok(lock(&self.last_run).insert(run).clone())
    }
}

/// The handler of every kind of task.
pub(crate) async fn attempt(
    shared: Arc<WorkerShared>,
    watchers: Arc<Watchers>,
    entry: Entry,
    context: Context,
    step: Step,
) -> Result<Option<Outcome>, Failure> {
    let run_context: RunContext = context.params().map_err(permanent_failure)?;
    if !step.is_lenient {
        shared.queue_alerts.watch(&shared.queue, context.run(), &run_context).await?;
    }
    let task = match Task::prepare(shared.clone(), entry.shape, context.clone(), run_context, step)
        .await
    {
        Err(failure) if entry.shape == Shape::Remote => {
            return Err(remote::keep_track(&context, failure).await);
        }
        Err(failure) => return Err(postpone_if_exhausted(&shared, &context, failure)),
        Ok(task) => task,
    };
    if task.is_skipped {
        context.skip();
        return Ok(None);
    } else if let Some(folder) = task.missing_folder() {
        let reason = format!("waits for a worker whose machine has {}", folder.display());
        return Err(postpone(&shared, &context, reason));
    }
    let ran = async {
        if task.step.has_files() {
            return run_unless_up_to_date(&task, entry).await;
        }
        (entry.run)(&task).await?;
        task.complete_outputs(entry.shape)
    };
    if let Err(failure) = ran.await {
        let failure = task.masked_failure(failure);
        let failure = if task.has_begun() {
            failure
        } else {
            postpone_if_exhausted(&shared, &context, failure)
        };
        watchers.watch_if_asked(task, entry);
        return Err(failure);
    }
    Ok(task.into_outcome())
}

/// The handler of the stand-in for a task that is left out of a run. It is needed only after a task that does run.
pub(crate) async fn reuse(context: Context, step: Step) -> Result<Outcome, Failure> {
    context.already_done();
    Ok(Outcome { lacks_upstream: step.inherits, ..step.reused.unwrap_or_default().outcome })
}

/// The clean-up of every kind of task that has one.
pub(crate) async fn clean_up(
    shared: Arc<WorkerShared>,
    entry: Entry,
    context: Context,
    checkpoint: Option<Value>,
) -> Result<(), Failure> {
    shared.worker_dir.end_orphans(&shared.files).await?;
    let (Some(clean_up), Some(checkpoint)) = (entry.clean_up, checkpoint) else {
        return Ok(());
    };
    let tracked: Tracked = serde_json::from_value(checkpoint).map_err(permanent_failure)?;
    let (run_context, step) = (tracked.run_context.clone(), tracked.step.clone());
    let task = Task::prepare(shared, entry.shape, context, run_context, step).await?;
    clean_up(&task, tracked).await.map_err(|failure| task.masked_failure(failure))
}

/// Postpones a task that could not begin because the worker is out of descriptors, processes or
/// memory. The clients pass the system's error on only as text.
fn postpone_if_exhausted(shared: &WorkerShared, context: &Context, failure: Failure) -> Failure {
    #[cfg(unix)]
    {
        use nix::errno::Errno;

        let message = format!("{failure:?}");
        let shortages = [Errno::EMFILE, Errno::ENFILE, Errno::EAGAIN, Errno::ENOMEM];
        let errors = shortages.map(|errno| std::io::Error::from(errno).to_string());
        if let Some(error) = errors.iter().find(|error| message.contains(*error)) {
            return postpone(
                shared,
                context,
                format!("waits, as the worker is short of resources: {error}"),
            );
        }
    }
    #[cfg(not(unix))]
    let _ = (shared, context);
    failure
}

/// Returns the task to the queue without using an attempt. The pause is random, so that the same
/// worker does not always take it again.
fn postpone(shared: &WorkerShared, context: &Context, reason: String) -> Failure {
    const REMEMBERED: usize = 10_000;
    let mut logged = lock(&shared.postponed);
    if logged.len() == REMEMBERED {
        logged.clear();
    }
    let line = format!("[workchain] {reason}");
    let is_first = logged.insert((context.id(), reason));
    if is_first {
        context.log(line);
    }
    Verdict::snooze(Duration::from_millis(fastrand::u64(if is_first { 0..200 } else { 500..2000 })))
        .into()
}
