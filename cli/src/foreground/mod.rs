//! Running the tasks of one run in this process, and showing their progress.

mod progress;

use anyhow::{Context as _, Result};
use workchain::{Chain, Queue, RunId, RunInfo, Worker, WorkerBuilder};
use workchain_flow::{Files, Flow, Mistake, check_group};

use self::progress::Progress;
use crate::app::{App, Exit, KEY_VARIABLE, TOKEN_VARIABLES};
use crate::explain;
use crate::log_reader::is_outage;
use crate::report::headline;
use crate::signals::Signals;

/// How this process works tasks.
#[derive(Debug, clap::Args)]
pub struct WorkerOptions {
    /// The most tasks that run at once. The default is the number of cores, and at least 4
    #[arg(long, short = 'j', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// Also take the tasks of this group
    #[arg(long = "group", value_name = "GROUP", value_delimiter = ',', value_parser = group)]
    pub groups: Vec<String>,
    /// Start nothing while more of the machine's CPU time is in use
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..=100))]
    pub max_cpu: Option<u8>,
    /// Start nothing while more of the machine's memory is in use
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..=100))]
    pub max_memory: Option<u8>,
    /// Keep each attempt's scratch folder, and name it in the log
    #[arg(long)]
    pub debug: bool,
}

pub fn group(typed: &str) -> Result<String, Mistake> {
    check_group(typed).map(|()| typed.to_owned())
}

impl WorkerOptions {
    pub async fn worker(&self, app: &App, queue: &Queue) -> Result<WorkerBuilder> {
        let mut flow = Flow::new()
            .keep_scratch(self.debug)
            .mask(app.passwords())
            .withhold(TOKEN_VARIABLES)
            .replace_variable(KEY_VARIABLE, None);
        // Tasks must not inherit the queue's password.
        if app.url().is_some() {
            let address = std::env::var_os("WORKCHAIN_DB").map(|_| app.address()).transpose()?;
            flow =
                flow.replace_variable("PGPASSWORD", None).replace_variable("WORKCHAIN_DB", address);
        }
        let worker = flow.worker(queue).await?;
        let worker =
            self.groups.iter().fold(worker, |worker, group| worker.condition(group.as_str(), true));
        let share = |percent: u8| f32::from(percent) / 100.0;
        let worker = self.max_cpu.map(share).into_iter().fold(worker, WorkerBuilder::max_cpu);
        let worker = self.max_memory.map(share).into_iter().fold(worker, WorkerBuilder::max_memory);
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let wanted = self.concurrency.unwrap_or(cores.max(4));
        let allowed = crate::open_files::raise_limit_for(wanted);
        if allowed < wanted {
            app.out.note(format_args!("note: the limit on open files allows {allowed} tasks at once; `ulimit -n` raises it"));
        }
        Ok(worker.concurrency(allowed as usize))
    }
}

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    worker: WorkerOptions,
    /// Show only what goes wrong, and not the tasks' output
    #[arg(long, short)]
    quiet: bool,
}

/// The options of a command that lets a stored run continue.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Working the run")]
pub struct WorkHere {
    /// Work the run here and now, as `run` does
    #[arg(long)]
    pub work: bool,
    #[command(flatten)]
    pub options: Options,
}

/// A worker that takes one run and no other.
pub struct Foreground<'a> {
    app: &'a App,
    queue: &'a Queue,
    worker: Worker,
    signals: Signals,
    is_quiet: bool,
}

impl<'a> Foreground<'a> {
    pub async fn start(app: &'a App, queue: &'a Queue, options: &Options) -> Result<Self> {
        let signals = Signals::catch()?;
        let worker = options.worker.worker(app, queue).await?.only_reserved().start().await?;
        Ok(Self { app, queue, worker, signals, is_quiet: options.quiet })
    }

    pub async fn work_new(self, chain: Chain) -> Result<Exit> {
        let run = self.worker.enqueue(chain).await?.run();
        let progress =
            Progress::new(self.app, self.queue, &find(self.queue, run).await?, self.is_quiet);
        self.work(run, progress).await
    }

    /// Runs the tasks of a stored run. `release` resumes or retries it, and is awaited once the run
    /// is reserved, so that no other worker takes it.
    pub async fn work_stored(
        self,
        run: &RunInfo,
        release: impl Future<Output = Result<()>>,
    ) -> Result<Exit> {
        let mut progress = Progress::new(self.app, self.queue, run, self.is_quiet);
        progress.skip_history().await?;
        self.worker.reserve(run.id()).await?;
        release.await?;
        self.work(run.id(), progress).await
    }

    async fn work(self, run: RunId, mut progress: Progress<'_>) -> Result<Exit> {
        let Self { app, queue, worker, mut signals, .. } = self;
        let follow = async {
            let error = progress.follow().await.map_or_else(|error| error, |never| match never {});
            if !is_outage(&error) {
                return Err::<std::convert::Infallible, _>(error);
            }
            // The worker keeps its results until the server is back, so the program must not exit.
            app.out.note(format_args!("note: {error}; the run goes on once it is back"));
            std::future::pending().await
        };
        let signal = tokio::select! {
            finished = queue.wait(run) => finished.map(|_| None).map_err(Into::into),
            failed = follow => failed.map(|never| match never {}),
            signal = signals.next() => Ok(Some(signal)),
        };
        let signal = match signal {
            Ok(signal) => signal,
            // No task's process may outlive the program.
            Err(error) => return signals.shut_down(worker).await.and(Err(error)),
        };
        // Only Ctrl-C pauses the run. After another signal, as at a reboot, the next worker
        // continues it.
        if signal == Some(Exit::Interrupted) {
            queue.pause(run).await?;
        }
        // A cancel or a timeout leaves clean-ups, which stop remote jobs.
        if signal.is_none() {
            tokio::select! { left = worker.leave_when_idle() => { left?; } _ = signals.next() => {} }
        }
        signals.shut_down(worker).await?;
        progress.finish().await?;

        let run = find(queue, run).await?;
        Files::of(queue).tidy_run(&run).await?;
        let exit = print_outcome(app, queue, &run).await?;
        if run.state().is_finished() {
            return Ok(exit);
        }
        app.out.note(format_args!(
            "to continue it: {}",
            app.command(format_args!("resume {} --work", run.id()))
        ));
        Ok(signal.unwrap_or(exit))
    }
}

pub async fn find(queue: &Queue, run: RunId) -> Result<RunInfo> {
    queue.get_run(run).await?.with_context(|| format!("run {run} has been pruned"))
}

/// Prints how the run ended, and returns the exit code for that.
pub async fn print_outcome(app: &App, queue: &Queue, run: &RunInfo) -> Result<Exit> {
    if app.out.is_json {
        app.out.json(&app.operations(queue).run_report(run).await?)?;
    } else {
        app.out.line(headline(&app.operations(queue), run).await?);
    }
    Ok(run.state().into())
}

/// Prints a run that was enqueued for another worker. The text form is the id alone, for scripts.
pub async fn print_enqueued(app: &App, queue: &Queue, run: RunId) -> Result<Exit> {
    if app.out.is_json {
        app.out.json(&app.operations(queue).run_report(&find(queue, run).await?).await?)?;
    }
    app.out.line(run);
    explain::note_if_no_worker(app, queue, run).await.map(|()| Exit::Done)
}
