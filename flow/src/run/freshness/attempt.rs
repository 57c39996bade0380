//! An attempt of a task that can be up to date.

use std::sync::Arc;

use workchain::Failure;

use super::{Done, FileTask, Verdict};
use crate::file::Outcome;
use crate::run::{Entry, Task, permanent_failure};

/// Runs the task and records its success, or else gives it the outputs of its record.
pub(in crate::run) async fn run_unless_up_to_date(
    task: &Task,
    entry: Entry,
) -> Result<(), Failure> {
    let (queue, context, own_paths) = (task.queue(), task.context(), task.own_paths());
    let names = (task.name(), context.kind());
    let files =
        task.with_scope(|scope| FileTask::of(scope, names, entry, own_paths.clone(), Some(queue)))?;
    let (name, files) = (files.record.clone(), Arc::new(files));
    // A record that cannot be read, as from a later version, only means that the task runs.
    let stored = queue.record::<serde_json::Value>(&name).await?;
    let earlier = stored.as_ref().and_then(|it| serde::Deserialize::deserialize(it).ok());
    let earlier: Option<Done> = earlier.filter(|_| !task.run_context.within.is_forced);

    let (verdict, inputs) = {
        let (files, earlier) = (files.clone(), earlier.clone());
        on_a_thread(task, move || files.judge(earlier.as_ref())).await?
    };
    if let Verdict::UpToDate(done) = verdict {
        // With the new stamps, the files need not be read again.
        if Some(&done) != earlier.as_ref() {
            queue.set_record(name, &done).await?;
        }
        task.restore_outputs(done.outcome);
        context.already_done();
        return Ok(());
    }
    inputs
        .unmatched
        .iter()
        .for_each(|pattern| task.warn(format_args!("no file matches `{pattern}`")));
    let (begun, left_over) = files.record_of_start(earlier);
    queue.set_record(&name, begun).await?;

    (entry.run)(task).await?;
    task.complete_outputs(entry.shape)?;
    let outcome = Outcome { upstream: Default::default(), ..task.outcome() };
    // An output that names the folder of this run would be of no use to another.
    let is_lasting = |text: &str| own_paths.iter().all(|(path, _)| !text.contains(path));
    let is_lasting = outcome.outputs.values().all(|value| is_lasting(&value.text));
    files.refuse_left_over(&left_over).map_err(permanent_failure)?;
    let done = on_a_thread(task, move || files.record_of_success(inputs, outcome)).await?;
    if is_lasting {
        match queue.set_record(&name, done).await {
            Err(workchain::Error::TooLarge { .. }) => {
                task.warn("its files and outputs are too many to record, so it will run again");
            }
            stored => return Ok(stored?),
        }
    }
    Ok(queue.remove_record(name).await.map(drop)?)
}

async fn on_a_thread<T: Send + 'static>(
    task: &Task,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    task.unless_stopped(async { Ok(tokio::task::spawn_blocking(work).await??) }).await
}
