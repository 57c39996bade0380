//! `workchain worker`.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::json;
use workchain::{Filter, Listing, Queue, State, WorkInfo, Worker};
use workchain_flow::operations::{Task, Time, is_shown};
use workchain_flow::{Files, Triggers, counted};

use crate::app::{App, Exit};
use crate::output::{coloured, local_time, one_line};
use crate::signals::Signals;
use crate::worker_options::WorkerOptions;

/// The longest wait for a retry that `--until-idle` stays for.
const SHORT_BACKOFF: Duration = Duration::from_secs(60);
/// How soon a woken worker notices that no workflow watches a folder any more.
const WATCH_CHECK: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Exit when no task is running, due, or waiting for a retry within the next minute. The exit
    /// code is 1 if a task failed, unless its run allows that
    #[arg(long)]
    until_idle: bool,
    /// Run the tasks that are due and exit, or exit at once if another worker is alive. Stay
    /// while a workflow watches a folder. `service install --on-demand` uses this option
    #[arg(long, conflicts_with = "until_idle")]
    woken: bool,
    /// Close the console window that Task Scheduler opens
    #[arg(long, hide = true)]
    no_console: bool,
    #[command(flatten)]
    options: WorkerOptions,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        if self.no_console {
            close_console();
        }
        if self.woken {
            return self.work_woken(app).await;
        }
        let (queue, mut signals) = (app.open_or_create().await?, Signals::catch()?);
        let began = queue.now();
        if self.until_idle {
            return self.work_until_idle(app, &queue, signals).await;
        }
        let worker = self.options.worker(app, &queue).await?.start().await?;
        app.out.line(format_args!("working {}", queue.address()));
        let ended: Result<()> = tokio::select! {
            stopped = worker.stopped() => stopped.map_err(Into::into),
            failed = print_finished_tasks(app, &queue, began) => failed.map(|never| match never {}),
            never = attend(app, &queue) => match never {},
            _ = signals.next() => Ok(()),
        };
        // The shutdown also follows an error, so that no task's process outlives the program.
        signals.shut_down(worker).await?;
        ended?;
        Files::of(&queue).tidy().await?;
        Ok(Exit::Done)
    }

    /// A task that fails is no failure of the service, so it exits with 0.
    async fn work_woken(&self, app: &App) -> Result<Exit> {
        let (queue, mut signals) = (app.open().await?, Signals::catch()?);
        let mut is_watching = Triggers::update_wake_up(&queue).await?;
        if !is_watching && !fire_triggers(&queue, &mut signals).await? {
            return Ok(Exit::Done);
        }
        loop {
            let builder = self.options.worker(app, &queue).await?;
            // Another worker may fire no triggers, as that of `run` does not.
            let worker = match is_watching {
                true => Some(builder.start().await?),
                false => builder.start_woken().await?,
            };
            let Some(worker) = worker else {
                app.out.line("another worker is alive");
                return Ok(Exit::Done);
            };
            let has_left: Result<bool> = tokio::select! {
                left = leave_when_unneeded(app, &queue, &worker) => left.map(|()| true),
                never = Triggers::of(&queue).run() => match never {},
                _ = signals.next() => Ok(false),
            };
            signals.shut_down(worker).await?;
            // A watch may have been deployed while the last tasks ran.
            is_watching = has_left? && Triggers::update_wake_up(&queue).await?;
            if !is_watching {
                break;
            }
        }
        Files::of(&queue).tidy().await?;
        Ok(Exit::Done)
    }

    async fn work_until_idle(
        &self,
        app: &App,
        queue: &Queue,
        mut signals: Signals,
    ) -> Result<Exit> {
        let began = queue.now();
        if !fire_triggers(queue, &mut signals).await? {
            return Ok(Exit::Done);
        }
        let remaining = loop {
            let worker = self.options.worker(app, queue).await?.start().await?;
            let remaining = tokio::select! {
                remaining = worker.leave_when_idle() => remaining.map(Some),
                _ = signals.next() => Ok(None),
            };
            signals.shut_down(worker).await?;
            let Some(remaining) = remaining? else { return Ok(Exit::Done) };
            let Some(retry) = next_retry(queue, began).await? else { break remaining };
            let due = remaining.next_due().map_or(retry, |due| due.min(retry));
            tokio::select! {
                () = tokio::time::sleep(due.duration_since(queue.now()).unwrap_or_default()) => {}
                _ = signals.next() => return Ok(Exit::Done),
            }
        };
        Files::of(queue).tidy().await?;
        let since = || Filter::all().finished_since(began);
        let ended = queue.counts(since()).await?;
        let (succeeded, failed, unfinished) =
            (ended.of(State::Succeeded), ended.of(State::Failed), remaining.unfinished());
        let next = remaining.next_due().map(|due| format!("; more is due at {}", local_time(due)));
        app.out.json_or_line(
            &json!({ "succeeded": succeeded, "failed": failed, "unfinished": unfinished, "next_due": remaining.next_due().map(Time::from) }),
            format_args!("{} succeeded, {failed} failed, {unfinished} unfinished{}", counted(succeeded, "task"), next.unwrap_or_default()),
        )?;
        let failed =
            queue.list(Listing::new(since().state(State::Failed)).limit(usize::MAX)).await?;
        for run in
            BTreeSet::from_iter(failed.iter().filter(|it| !it.is_excused()).map(|it| it.run()))
        {
            // The run's state decides, since a task nested in a `may_fail` task is excused with it.
            if queue.get_run(run).await?.is_some_and(|run| run.state() != State::Succeeded) {
                return Ok(Exit::Failed);
            }
        }
        Ok(Exit::Done)
    }
}

/// Stops the worker once no workflow watches a folder and no task is due.
async fn leave_when_unneeded(app: &App, queue: &Queue, worker: &Worker) -> Result<()> {
    while Triggers::any_watch(queue).await? {
        let unwatched = async {
            while Triggers::any_watch(queue).await? {
                tokio::time::sleep(WATCH_CHECK).await;
            }
            Triggers::update_wake_up(queue).await
        };
        tokio::select! {
            unwatched = unwatched => unwatched.map(drop)?,
            stopped = worker.stopped() => return Ok(stopped?),
            never = tidy_hourly(app, queue) => match never {},
        }
    }
    Ok(worker.leave_when_idle().await.map(drop)?)
}

#[allow(unsafe_code, reason = "calls into the Windows API")]
fn close_console() {
    // SAFETY: they take no pointers. Windows reuses the numbers of the handles that it has closed, so they are
    // replaced by null, to which the standard library writes nothing.
    #[cfg(windows)]
    unsafe {
        use windows_sys::Win32::System::Console::{
            FreeConsole, STD_ERROR_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle,
        };
        for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
            SetStdHandle(stream, std::ptr::null_mut());
        }
        FreeConsole();
    }
}

/// The time of the next retry of a job that was attempted after `since`, if that retry is soon.
async fn next_retry(queue: &Queue, since: SystemTime) -> Result<Option<SystemTime>> {
    let waiting =
        queue.list(Listing::new(Filter::all().state(State::Enqueued)).limit(usize::MAX)).await?;
    let is_retried = |work: &&WorkInfo| {
        // The queue keeps its times in whole milliseconds.
        let is_ours =
            work.started_at().is_some_and(|start| start + Duration::from_millis(1) > since);
        is_ours && work.error().is_some()
    };
    let next = waiting.iter().filter(is_retried).filter_map(WorkInfo::due_at).min();
    Ok(next.filter(|&due| due <= queue.now() + SHORT_BACKOFF))
}

async fn print_finished_tasks(app: &App, queue: &Queue, since: SystemTime) -> Result<Infallible> {
    let mut changes = queue.watch(Filter::all().finished_since(since));
    loop {
        let work = changes.next().await?;
        if let Some(end) =
            work.finished_at().filter(|_| is_shown(&work) && work.started_at().is_some())
        {
            let (state, error) = (
                coloured(work.state(), Task::of(&work).outcome()),
                work.error().map(|error| format!(": {error}")),
            );
            let what = one_line(&format!("{}{}", work.label(), error.unwrap_or_default()));
            app.out.line(format_args!("{} run {} {state} {what}", local_time(end), work.run()));
        }
    }
}

/// What a long-running worker does besides its tasks: it fires the triggers, and tidies up.
pub async fn attend(app: &App, queue: &Queue) -> Infallible {
    tokio::join!(Triggers::of(queue).run(), tidy_hourly(app, queue)).0
}

/// Fires the triggers for what is there now. Returns `false` if a signal came first.
async fn fire_triggers(queue: &Queue, signals: &mut Signals) -> Result<bool> {
    tokio::select! {
        fired = Triggers::of(queue).fire_once() => Ok(fired.map(|_| true)?),
        _ = signals.next() => Ok(false),
    }
}

async fn tidy_hourly(app: &App, queue: &Queue) -> Infallible {
    loop {
        if let Err(error) = Files::of(queue).tidy().await {
            app.out.error(&error.into());
        }
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
}
