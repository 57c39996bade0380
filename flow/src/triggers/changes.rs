//! Telling whether a watched file was changed by the run that it had started.

use serde_json::Value;
use workchain::{Listing, Queue, RunInfo, WorkInfo};

use crate::file::Step;
use crate::stamp::nanoseconds;
use crate::{Result, Role};

pub(super) enum Writer {
    /// A task that has the file under its `writes` was running.
    Run,
    /// No task that uses the file was running.
    Other,
    /// A task that uses it was running, and does not say that it writes it.
    Unknown,
}

/// Who has changed the file at this time, in nanoseconds since 1970. The run has its path as `param`.
pub(super) async fn writer_at(
    queue: &Queue,
    run: &RunInfo,
    param: &str,
    changed: i64,
) -> Result<Writer> {
    // The clock that stamps files lags a little, and the queue keeps whole milliseconds.
    let was_running = |work: &WorkInfo| {
        work.started_at().zip(work.finished_at()).is_some_and(|(start, end)| {
            (nanoseconds(start) - 20_000_000..nanoseconds(end) + 1_000_000).contains(&changed)
        })
    };
    let mut tasks = Vec::from_iter(queue.list(Listing::new(run.id()).limit(usize::MAX)).await?);
    tasks.retain(|work| matches!(Role::of(work), Role::Task(_)));
    if !tasks.iter().any(was_running) {
        return Ok(Writer::Other);
    }
    let (mut any_names_it, mut running_names_it) = (false, false);
    for work in &tasks {
        let Some(task) = queue.get(work.id()).await? else { continue };
        let writes = task.input::<Step>().unwrap_or_default().writes;
        if was_running(work) && writes.iter().any(|path| path.as_one_name() == Some(param)) {
            return Ok(Writer::Run);
        }
        let names_it = task.input::<Value>()?.to_string().contains(param);
        any_names_it |= names_it;
        running_names_it |= names_it && was_running(work);
    }
    // If no task names it, they all leave it to their programs to read the variable.
    Ok(if running_names_it || !any_names_it { Writer::Unknown } else { Writer::Other })
}
