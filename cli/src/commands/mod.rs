//! The commands, one to a file.

mod add;
mod alerts;
mod answer;
mod backfill;
mod backup;
mod cancel;
mod check;
mod completions;
mod deploy;
mod doctor;
mod edit;
mod enable;
mod graph;
mod help;
mod import;
mod list;
mod logs;
mod migrate;
mod parallel;
mod pause;
mod prune;
mod remove;
mod rename;
mod reorder;
mod rerun;
mod restore;
mod resume;
mod retention;
mod retry;
mod rollback;
mod run;
mod run_now;
mod schedules;
mod schema;
mod serve;
mod service;
mod signal;
mod status;
mod triggers;
mod versions;
mod wait;
mod why;
mod worker;
mod workers;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

use crate::app::{App, Exit};

/// Durable commands and workflow files, in one SQLite file, or on PostgreSQL for many machines.
///
/// Exit codes: 0 done, 1 the work failed or was cancelled, 2 bad usage or a bad file.
#[derive(Debug, clap::Parser)]
#[command(name = "workchain", version, max_term_width = 100)]
pub struct Arguments {
    /// The queue: a file, or a postgres:// URL. The default is a file in your data folder
    #[arg(
        long,
        global = true,
        env = "WORKCHAIN_DB",
        hide_env_values = true,
        value_name = "PATH|URL"
    )]
    pub db: Option<PathBuf>,
    /// A file with the key of an encrypted queue. The key can also be in WORKCHAIN_KEY
    #[arg(long, global = true, env = "WORKCHAIN_KEY_FILE", value_name = "PATH")]
    pub key_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

/// The whole command line, with the examples of its help and the hints of its completions.
fn command_line() -> clap::Command {
    help::complete(Arguments::command())
}

pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Arguments, clap::Error> {
    let mut line = command_line();
    let matches = line.try_get_matches_from_mut(words)?;
    Arguments::from_arg_matches(&matches).map_err(|error| error.format(&mut line))
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Start a workflow, and work it in the foreground
    Run(run::Arguments),
    /// Enqueue or schedule one command, to run in this folder
    Add(add::Arguments),
    /// Change the text, the name or the priority of a command that waits
    Edit(edit::Arguments),
    /// Give a command that waits another place in its queue
    Move(reorder::Arguments),
    /// Show or set how many tasks of a named queue run at once
    Parallel(parallel::Arguments),
    /// Work the queue
    Worker(worker::Arguments),
    /// List the workers of every machine
    Workers(workers::Arguments),
    /// Serve the dashboard, the editor and the HTTP API
    Serve(serve::Arguments),
    /// Show a run and its tasks, or what is going on in the whole queue
    Status(status::Arguments),
    /// List runs, newest first
    List(list::Arguments),
    /// Print the logs of a run's tasks
    Logs(logs::Arguments),
    /// Wait until runs have finished
    Wait(wait::Arguments),
    /// Say why a run or a task stands as it does
    Why(why::Arguments),
    /// Draw a workflow or a run
    Graph(graph::Arguments),
    /// Cancel runs, tasks and those that need them, or a backfill
    Cancel(cancel::Arguments),
    /// Let nothing new start in some runs, a named queue or everything
    Pause(pause::Arguments),
    /// Lift a pause, or release a command that was added on hold
    Resume(resume::Arguments),
    /// Try again what failed or was cancelled, and keep what succeeded
    Retry(retry::Arguments),
    /// End a delay or a backoff now
    RunNow(run_now::Arguments),
    /// Let an approval task succeed
    Approve(answer::Arguments),
    /// Make an approval task fail
    Reject(answer::Arguments),
    /// Send a signal to a program's job
    Signal(signal::Arguments),
    /// Start a new run of all the same tasks
    Rerun(rerun::Arguments),
    /// Delete finished runs, with their logs
    Prune(prune::Arguments),
    /// Show or set how long finished runs are kept
    Retention(retention::Arguments),
    /// Check workflow files without running them
    Check(check::Arguments),
    /// Turn a crontab, or an export of Apache DolphinScheduler, into workflow files
    Import(import::Arguments),
    /// Save workflow files in the queue, with their schedules
    Deploy(deploy::Arguments),
    /// List deployed workflows and their versions
    Versions(versions::Arguments),
    /// Go back to an earlier version of a deployed workflow
    Rollback(rollback::Arguments),
    /// Give a deployed workflow another name, with its versions and its schedule
    Rename(rename::Arguments),
    /// Remove a deployed workflow and its schedule, and keep its runs
    Remove(remove::Arguments),
    /// Let a deployed workflow or a schedule start runs again
    Enable(enable::Arguments),
    /// Keep a deployed workflow or a schedule from starting runs
    Disable(enable::Arguments),
    /// List schedules, with their next slots
    Schedules(schedules::Arguments),
    /// List the watched folders, webhooks and other triggers of deployed workflows
    Triggers(triggers::Arguments),
    /// Show or set the alerts that every run of the queue has
    Alerts(alerts::Arguments),
    /// Enqueue a run for each slot of a range of days
    Backfill(backfill::Arguments),
    /// Have the system run a worker: always, or whenever work is due
    Service(service::Arguments),
    /// Copy the queue while it is in use
    Backup(backup::Arguments),
    /// Put a backup in the queue's place, and keep the old files aside
    Restore(restore::Arguments),
    /// Move the queue to PostgreSQL, whole
    Migrate(migrate::Arguments),
    /// Check the queue, and look for work that is stuck
    Doctor(doctor::Arguments),
    /// Print the JSON Schema of workflow files
    Schema(schema::Arguments),
    /// Print a script that completes these commands in a shell
    Completions(completions::Arguments),
}

impl Command {
    pub async fn run(self, app: &App) -> Result<Exit> {
        match self {
            Self::Run(arguments) => arguments.run(app).await,
            Self::Add(arguments) => arguments.run(app).await,
            Self::Edit(arguments) => arguments.run(app).await,
            Self::Move(arguments) => arguments.run(app).await,
            Self::Parallel(arguments) => arguments.run(app).await,
            Self::Worker(arguments) => arguments.run(app).await,
            Self::Workers(arguments) => arguments.run(app).await,
            Self::Serve(arguments) => arguments.run(app).await,
            Self::Status(arguments) => arguments.run(app).await,
            Self::List(arguments) => arguments.run(app).await,
            Self::Logs(arguments) => arguments.run(app).await,
            Self::Wait(arguments) => arguments.run(app).await,
            Self::Why(arguments) => arguments.run(app).await,
            Self::Graph(arguments) => arguments.run(app).await,
            Self::Cancel(arguments) => arguments.run(app).await,
            Self::Pause(arguments) => arguments.run(app).await,
            Self::Resume(arguments) => arguments.run(app).await,
            Self::Retry(arguments) => arguments.run(app).await,
            Self::RunNow(arguments) => arguments.run(app).await,
            Self::Approve(arguments) => arguments.run(app, true).await,
            Self::Reject(arguments) => arguments.run(app, false).await,
            Self::Signal(arguments) => arguments.run(app).await,
            Self::Rerun(arguments) => arguments.run(app).await,
            Self::Prune(arguments) => arguments.run(app).await,
            Self::Import(arguments) => arguments.run(app),
            Self::Retention(arguments) => arguments.run(app).await,
            Self::Check(arguments) => arguments.run(app),
            Self::Deploy(arguments) => arguments.run(app).await,
            Self::Versions(arguments) => arguments.run(app).await,
            Self::Rollback(arguments) => arguments.run(app).await,
            Self::Rename(arguments) => arguments.run(app).await,
            Self::Remove(arguments) => arguments.run(app).await,
            Self::Enable(arguments) => arguments.run(app, true).await,
            Self::Disable(arguments) => arguments.run(app, false).await,
            Self::Schedules(arguments) => arguments.run(app).await,
            Self::Triggers(arguments) => arguments.run(app).await,
            Self::Alerts(arguments) => arguments.run(app).await,
            Self::Backfill(arguments) => arguments.run(app).await,
            Self::Service(arguments) => arguments.run(app).await,
            Self::Backup(arguments) => arguments.run(app).await,
            Self::Restore(arguments) => arguments.run(app).await,
            Self::Migrate(arguments) => arguments.run(app).await,
            Self::Doctor(arguments) => arguments.run(app).await,
            Self::Schema(arguments) => arguments.run(app),
            Self::Completions(arguments) => arguments.run(app, command_line()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_of_every_command_has_examples_of_it_that_parse() {
        let line = command_line();
        let mut unvisited =
            Vec::from_iter(line.get_subcommands().map(|it| (vec![it.get_name()], it)));
        assert!(unvisited.len() > 40);
        while let Some((path, command)) = unvisited.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples =
                Vec::from_iter(help.lines().filter_map(|it| it.strip_prefix("  workchain ")));
            assert!(!examples.is_empty(), "{path:?} has no example");
            for example in examples {
                let words = shlex::split(&format!("workchain {example}")).unwrap();
                assert!(words[1..=path.len()] == path, "{example} is no example of {path:?}");
                let words = words.into_iter().take_while(|word| word != ">").map(OsString::from);
                parse(words).unwrap_or_else(|error| panic!("{example}: {error}"));
            }
            let inner = command.get_subcommands();
            unvisited.extend(inner.map(|it| ([&path[..], &[it.get_name()]].concat(), it)));
        }
    }
}
