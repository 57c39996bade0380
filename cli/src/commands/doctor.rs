//! `workchain doctor`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use workchain::{Error, Filter, Listing, Queue, Scope, State, Waiting};
use workchain_flow::counted;

use crate::app::{App, Exit};
use crate::output::{coloured, one_line};
use crate::warnings;

#[derive(Debug, clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let checked = async {
            let queue = app.open_to_read().await?;
            queue.check().await?;
            let problems =
                Vec::from_iter(warnings::all(&queue).await?.into_iter().map(|it| it.text));
            anyhow::Ok((queue.counts(Filter::all()).await?, problems, warnings(&queue).await?))
        };
        let path = app.address()?;
        match checked.await {
            Ok((counts, problems, mut warnings)) => {
                let verdict = if problems.is_empty() {
                    "is sound"
                } else {
                    "is undamaged, but needs attention"
                };
                warnings.extend(problems);
                let (tasks, unfinished) = (counts.total(), counts.unfinished());
                let result = json!({ "address": path, "sound": true, "tasks": tasks, "unfinished": unfinished, "warnings": warnings });
                let tasks = counted(tasks, "task");
                app.out.json_or_line(
                    &result,
                    format_args!("{path} {verdict}: {tasks}, {unfinished} unfinished"),
                )?;
                for warning in warnings {
                    app.out.line(format_args!(
                        "{} {}",
                        coloured(State::Cancelled, "warning:"),
                        one_line(&warning)
                    ));
                }
                Ok(Exit::Done)
            }
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(Error::Corrupt(_) | Error::NotADatabase(_))
                ) =>
            {
                let result = json!({ "address": path, "sound": false, "error": error.to_string() });
                app.out
                    .json_or_line(
                        &result,
                        format_args!(
                            "{error}; the queue is left as it is, so restore a backup of it with `{}`",
                            app.command("restore FILE")
                        ),
                    )
                    .map(|()| Exit::Failed)
            }
            Err(error) => Err(error),
        }
    }
}

/// Problems that will not go away by themselves, as far as the oldest unfinished work shows them.
async fn warnings(queue: &Queue) -> Result<BTreeSet<String>> {
    let (mut warnings, has_wake_up) = (BTreeSet::new(), queue.wake_up().await?.is_some());
    if queue.is_paused(Scope::All).await? {
        warnings.insert("the whole queue is paused".to_owned());
    }
    for work in queue
        .list(Listing::new(Filter::all().state(State::Enqueued).state(State::Running)).limit(1000))
        .await?
    {
        for reason in queue.why(work.id()).await.unwrap_or_default() {
            match reason {
                Waiting::NoWorker(_)
                    if has_wake_up && work.due_at().is_some_and(|due| due > queue.now()) =>
                {
                    false
                }
                Waiting::NoWorker(kind) if kind.starts_with("flow.") => {
                    warnings.insert("tasks are waiting, and no worker is alive".to_owned())
                }
                Waiting::NoWorker(_)
                | Waiting::DeadWorker
                | Waiting::NoMerger(_)
                | Waiting::QueueNotServed(_) => warnings.insert(format!("a task {reason}")),
                _ => false,
            };
        }
    }
    #[cfg(unix)]
    if let Some(path) = queue.path()
        && std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o002 != 0
    {
        warnings
            .insert("anybody can write to the file, and so make a worker run commands".to_owned());
    }
    Ok(warnings)
}
