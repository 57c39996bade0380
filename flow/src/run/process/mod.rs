//! Running a task's program: its folders, its environment, its output, and its end.

#[cfg_attr(not(unix), path = "no_account.rs")]
mod account;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod child;
mod outputs;
mod resources;
#[cfg(unix)]
mod tree;
mod workspace;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::Context as _;
use tokio::process::Command;
use workchain::{Failure, StopReason};

pub(super) use self::account::Account;
use self::child::Child;
use self::outputs::Printed;
use self::workspace::Workspace;
pub(super) use self::workspace::{Places, end_recorded};
use super::Task;
use crate::text::has_word;

/// Linux refuses to start a program with a longer variable or argument.
pub(crate) const LONGEST_VARIABLE: usize = (128 << 10) - 1;

/// A program that is about to be run for a task. Its folders are there already.
///
/// It runs in its own process group, as the task's `user`, with the task's values in its
/// environment. Its output goes to the log, and it sets the task's outputs.
#[derive(Debug)]
#[must_use = "nothing is started until it is run"]
pub struct Process<'a> {
    task: &'a Task,
    workspace: Workspace,
    environment: Vec<(OsString, OsString)>,
    /// Values that no environment can hold.
    left_out: Vec<&'a str>,
}

impl<'a> Process<'a> {
    pub(super) async fn prepare(task: &'a Task) -> Result<Self, Failure> {
        task.shop.desk.end_orphans(&task.shop.files).await?;
        let workspace = Workspace::make(&task.places, &task.shop.desk)
            .context("could not make the scratch folder")?;
        let mut process = Self { task, workspace, environment: Vec::new(), left_out: Vec::new() };
        task.unless_stopped(resources::fetch(task)).await?;
        process.write(&task.places.input(), &serde_json::to_vec(&task.whole_input())?)?;

        for (name, value) in task.values.iter().chain(&task.secrets) {
            if name.len() + 1 + value.len() > LONGEST_VARIABLE || value.contains('\0') {
                process.left_out.push(name);
            } else {
                process = process.env(name, value);
            }
        }
        let context = task.context();
        Ok(process
            .env("WORKCHAIN_SCRATCH", task.places.scratch())
            .env("WORKCHAIN_RUN_DIR", task.run_folder()?)
            .env("WORKCHAIN_INPUT", task.places.input())
            .env("WORKCHAIN_OUTPUT", task.places.output())
            .env("WORKCHAIN_RUN", context.run().to_string())
            .env("WORKCHAIN_TASK", context.label())
            .env("WORKCHAIN_ATTEMPT", context.attempt().to_string()))
    }

    /// The attempt's private folder, `$WORKCHAIN_SCRATCH`.
    pub fn scratch(&self) -> PathBuf {
        self.task.places.scratch()
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Writes a file of this name for the program to read, outside its scratch folder.
    ///
    /// # Errors
    /// If it cannot be written, or it names a value that is too large for the environment.
    pub fn script(&self, name: &str, text: &str) -> Result<PathBuf, Failure> {
        let spellings = |name: &str| {
            [
                format!("${name}"),
                format!("${{{name}"),
                format!("environ[\"{name}\"]"),
                format!("environ['{name}']"),
            ]
        };
        if let Some(name) =
            self.left_out.iter().find(|name| spellings(name).iter().any(|it| has_word(text, it)))
        {
            return Err(super::for_good(format!("`{name}` {}", Self::LEFT_OUT)));
        }
        let path = self.task.places.folder.join(name);
        self.write(&path, text.as_bytes()).map(|()| path)
    }

    const LEFT_OUT: &'static str = "is over 128 KiB or holds a NUL, so it is not in the environment; read it from the file $WORKCHAIN_INPUT";

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), Failure> {
        Ok(std::fs::write(path, bytes)
            .with_context(|| format!("could not write {}", path.display()))?)
    }

    /// Runs the program to its end. What it leaves running in its process group is ended too.
    ///
    /// # Errors
    /// If it cannot be started, does not exit with 0, or the task is stopped. By then it has ended.
    pub async fn run(
        self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<(), Failure> {
        let (task, mut program) = (self.task, PathBuf::from(program.as_ref()));
        // Systems differ on which folder a relative path counts from.
        if program.components().count() > 1 {
            program = task.dir().join(program);
        }
        self.left_out
            .iter()
            .for_each(|name| task.warn(format_args!("`{name}` {}", Self::LEFT_OUT)));
        let mut command = Command::new(&program);
        command.args(arguments).current_dir(task.dir()).stdin(Stdio::null());
        if let Some(account) = &task.places.account {
            account
                .hand_over(&task.places, &mut command)
                .context("could not give the scratch folder to the user")?;
        }
        for variable in task.foreign_secret_variables() {
            command.env_remove(variable);
        }
        command.envs(self.environment.iter().map(|(name, value)| (name, value)));
        let mut child = Child::spawn(command, task.places.scratch())
            .map_err(|error| not_started(task, &program, &error))?;
        self.workspace.record(child.id())?;

        let mut printed = Printed::new(task);
        let outcome = tokio::select! {
            biased;
            reason = task.context().stopped() => Err(reason),
            status = child.wait(&mut printed) => Ok(status),
        };
        if let Err(error) = child.end(outcome.is_err(), &mut printed).await {
            self.workspace.abandon();
            task.warn(&error);
            return Err(error.into());
        }
        let last_line = printed.finish();
        let judged = judge(outcome, &last_line).and_then(|()| outputs::read_file(task));
        if task.places.is_kept {
            task.log(format_args!(
                "[workchain] the scratch folder is kept: {}",
                task.places.scratch().display()
            ));
        }
        self.workspace.remove().await.unwrap_or_else(|error| task.warn(error));
        judged
    }
}

fn not_started(task: &Task, program: &Path, error: &io::Error) -> String {
    let program = program.display();
    match error.kind() {
        _ if !task.dir().is_dir() => format!("its folder {} does not exist", task.dir().display()),
        io::ErrorKind::NotFound => format!("could not start `{program}`: there is no such program"),
        _ => format!("could not start `{program}` in {}: {error}", task.dir().display()),
    }
}

/// A program that was told to stop has not succeeded, whatever it exits with.
fn judge(
    outcome: Result<io::Result<ExitStatus>, StopReason>,
    last_line: &str,
) -> Result<(), Failure> {
    let status = outcome??;
    let how = match status.code() {
        Some(0) => return Ok(()),
        Some(141) => "exited with code 141, as when `head` cuts a pipe short".to_owned(),
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by {status}"),
    };
    Err(if last_line.is_empty() { how } else { format!("{how}: {last_line}") }.into())
}
