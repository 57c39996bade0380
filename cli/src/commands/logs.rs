//! `workchain logs`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use workchain::{Listing, Queue, State, WorkId, WorkInfo};

use crate::app::{App, Exit};
use crate::log_reader::{LogReader, is_outage};
use crate::output::one_line;
use crate::target::{RunOrTask, Target};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    target: RunOrTask,
    /// Keep printing until the run or task has finished. With --json, each part of a log is an
    /// object on its own line
    #[arg(long, short)]
    follow: bool,
    /// Start at the last N lines of each task's log
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = if self.follow { app.open().await? } else { app.open_to_read().await? };
        let target = self.target.find(&queue).await?;
        let works = async || queue.list(Listing::new(target.filter()).limit(usize::MAX)).await;
        let (at_start, mut logs) = (works().await?, LogReader::of(&queue));
        if let Some(lines) = self.tail {
            for work in &at_start {
                logs.skip_to_last(work.id(), lines).await?;
            }
        }
        let only_task = Some(at_start).filter(|works| works.len() == 1).map(|works| works[0].id());
        let mut printer = Printer {
            app,
            logs,
            only_task,
            is_stream: self.follow,
            parts: Vec::new(),
            has_printed: false,
        };
        if self.follow {
            printer.follow(&queue, &target).await?;
        }
        let at_end = works().await?;
        for work in &at_end {
            printer.print(work, true).await?;
        }
        if !printer.has_printed && !at_end.iter().any(WorkInfo::has_log) {
            app.out.note(why_empty(&target, &at_end));
        }
        if app.out.is_json && !self.follow {
            app.out.json(&printer.parts)?;
        }
        Ok(Exit::Done)
    }
}

/// The sentence for a run or a task that has no log.
fn why_empty(target: &Target, works: &[WorkInfo]) -> String {
    let run = format!("run {}", target.run.id());
    let task = target.task.as_ref().map(|task| format!("task {} of {run}", one_line(task.label())));
    let has_started = works.iter().any(|work| work.starts() > 0);
    let reason = match (has_started, works.iter().all(|work| work.state().is_finished())) {
        (true, true) => "printed nothing",
        (true, false) => "has printed nothing so far",
        (false, true) => "never started, so it has no log",
        (false, false) => "has not started, so it has no log yet",
    };
    format!("{} {reason}", task.unwrap_or(run))
}

struct Printer<'a> {
    app: &'a App,
    logs: LogReader,
    /// Set if only one task is selected. Its log is printed as it is, while the lines of several
    /// tasks are each prefixed with the task's name.
    only_task: Option<WorkId>,
    is_stream: bool,
    parts: Vec<serde_json::Value>,
    has_printed: bool,
}

impl Printer<'_> {
    async fn follow(&mut self, queue: &Queue, target: &Target) -> Result<()> {
        let (mut changes, mut running) = (queue.watch(target.filter()), BTreeMap::new());
        let mut finished = std::pin::pin!(queue.wait(target.run.id()));
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        while !self.app.out.is_closed() {
            tokio::select! {
                finished = &mut finished => return Ok(finished.map(drop)?),
                work = changes.try_next() => {
                    let Some(work) = work? else { break };
                    self.print_unless_unreachable(&work, work.state() != State::Running).await?;
                    match work.state() {
                        State::Running => drop(running.insert(work.id(), work)),
                        state if state.is_finished() && target.task.is_some() => break,
                        _ => drop(running.remove(&work.id())),
                    }
                }
                _ = ticks.tick(), if !running.is_empty() => {
                    for work in running.values() {
                        self.print_unless_unreachable(work, false).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Ignores an outage of the server. What could not be read is printed by a later call.
    async fn print_unless_unreachable(
        &mut self,
        work: &WorkInfo,
        with_partial_line: bool,
    ) -> Result<()> {
        match self.print(work, with_partial_line).await {
            Err(error) if is_outage(&error) => Ok(()),
            printed => printed,
        }
    }

    async fn print(&mut self, work: &WorkInfo, with_partial_line: bool) -> Result<()> {
        let (out, is_only_task) = (&self.app.out, self.only_task == Some(work.id()));
        let chunk = self
            .logs
            .read_new(work.id(), with_partial_line || (is_only_task && !out.is_json), u64::MAX)
            .await?
            .bytes;
        self.has_printed |= !chunk.is_empty();
        let part = || json!({ "id": work.id(), "name": work.label(), "log": String::from_utf8_lossy(&chunk) });
        match (out.is_json, self.is_stream) {
            _ if chunk.is_empty() => {}
            (true, true) => out.bytes(format!("{}\n", part()).as_bytes()),
            (true, false) => self.parts.push(part()),
            _ if is_only_task => out.bytes(&chunk),
            _ => {
                let prefix = format!("{} | ", one_line(work.label()));
                let lines =
                    chunk.strip_suffix(b"\n").unwrap_or(&chunk).split(|&byte| byte == b'\n');
                out.bytes(
                    &lines
                        .flat_map(|line| [prefix.as_bytes(), line, b"\n"])
                        .collect::<Vec<_>>()
                        .concat(),
                );
            }
        }
        Ok(())
    }
}
