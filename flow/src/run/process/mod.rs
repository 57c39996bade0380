//! Running a task's program: its folders, its environment, its output, and its end.

#[cfg_attr(not(unix), path = "no_account.rs")]
mod account;
#[cfg(unix)]
mod background;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod child;
#[cfg(feature = "http")]
mod detached;
mod lookup;
mod outputs;
#[cfg(unix)]
mod reaper;
mod resources;
mod script;
#[cfg(unix)]
mod tree;
mod workspace;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::Context as _;
use tokio::process::Command;
use workchain::{Failure, StopReason};

pub(super) use self::account::Account;
use self::child::Child;
#[cfg(feature = "http")]
pub(crate) use self::detached::Detached;
pub(crate) use self::lookup::find as find_program;
#[cfg(any(test, fuzzing))]
pub(crate) use self::outputs::fuzz::check as check_outputs;
use self::outputs::{OutputCapture, Stream};
pub(crate) use self::script::{mentions, relies_on, sets_itself};
use self::workspace::Workspace;
pub(super) use self::workspace::{AttemptPaths, end_recorded};
use super::Task;
use crate::file::Flaw;

/// Linux refuses to start a program with a longer variable or argument.
pub(crate) const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;

/// The most bytes of a task's values in the environment. The systems' limits, which also count the
/// arguments and the worker's own variables, are 2 MiB on Linux and 1 MiB on macOS.
const MAX_ENVIRONMENT_BYTES: usize = if cfg!(target_os = "linux") { 1536 << 10 } else { 640 << 10 };

const TOO_LARGE: &str = "is too large for the environment, alone or with the other values, or holds a NUL; read it from the file $WORKCHAIN_INPUT";
const SAME_BUT_FOR_CASE: &str = "is not in the environment, since Windows ignores letter case there and has a variable of that name; rename it, or read it from the file $WORKCHAIN_INPUT";

/// How a task can leave a program running. macOS has no `setsid`.
const LEFT_RUNNING: &str = match cfg!(target_os = "macos") {
    true => "what it left running was ended; `wait` for that, or start it after `set -m`",
    false => "what it left running was ended; `wait` for that, or start it with `setsid`",
};

pub(crate) const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// The most that is read of a program's [answer](Process::answer).
const MAX_ANSWER_BYTES: u64 = 16 << 20;

/// A program that a task is about to run. The attempt's folders already exist.
///
/// The program runs in its own process group, as the task's `user`, with the task's values in its
/// environment. What it prints goes to the task's log, and it can set the task's outputs.
#[derive(Debug)]
#[must_use = "nothing is started until it is run"]
pub struct Process<'a> {
    task: &'a Task,
    workspace: Workspace,
    environment: Vec<(OsString, OsString)>,
    /// The names of the values that cannot be in the environment, each with the reason.
    left_out: Vec<(&'a str, &'static str)>,
    has_run: bool,
    printed: Vec<u8>,
}

impl<'a> Process<'a> {
    pub(super) async fn prepare(task: &'a Task, with_resources: bool) -> Result<Self, Failure> {
        task.shared.worker_dir.end_orphans(&task.shared.files).await?;
        let workspace = Workspace::make(&task.paths, &task.shared.worker_dir)
            .context("could not make the scratch folder")?;
        let mut process = Self {
            task,
            workspace,
            environment: Vec::new(),
            left_out: Vec::new(),
            has_run: false,
            printed: Vec::new(),
        };
        if task.paths.is_kept {
            let scratch = task.paths.scratch();
            task.log(format_args!("[workchain] the scratch folder is kept: {}", scratch.display()));
        }
        if with_resources {
            task.unless_stopped(resources::fetch(task)).await?;
        }
        process.write(&task.paths.input(), &serde_json::to_vec(&task.whole_input())?)?;

        process
            .environment
            .extend(task.variables.iter().map(|(name, value)| (name.into(), value.into())));
        let values = task.values.iter().map(|(name, value)| (name, &value.text));
        let (mut all, mut room) =
            (Vec::from_iter(values.chain(&task.secrets)), MAX_ENVIRONMENT_BYTES);
        all.retain(|(name, value)| task.secrets.get(*name).is_none_or(|secret| secret == *value));
        all.sort_by_key(|(_, value)| value.len());
        for (name, value) in all {
            let length = name.len() + 1 + value.len();
            // The system counts a pointer and a NUL for each.
            room = room.saturating_sub(if length > MAX_VARIABLE_BYTES { 0 } else { length + 9 });
            if length > MAX_VARIABLE_BYTES || room == 0 || value.contains('\0') {
                process.left_out.push((name, TOO_LARGE));
            } else if cfg!(windows) && would_replace_by_case(name) {
                process.left_out.push((name, SAME_BUT_FOR_CASE));
            } else {
                process = process.env(name, value);
            }
        }
        let context = task.context();
        Ok(process
            .env("WORKCHAIN_SCRATCH", task.paths.scratch())
            .env("WORKCHAIN_RUN_DIR", task.run_folder()?)
            .env("WORKCHAIN_INPUT", task.paths.input())
            .env("WORKCHAIN_OUTPUT", task.paths.output())
            .env("WORKCHAIN_RUN", context.run().to_string())
            .env("WORKCHAIN_TASK", context.label())
            .env("WORKCHAIN_ATTEMPT", context.attempt().to_string()))
    }

    /// Returns the scratch folder, `$WORKCHAIN_SCRATCH`, which is private to this attempt.
    pub fn scratch(&self) -> PathBuf {
        self.task.paths.scratch()
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Writes a script with this file name for the program to read, and returns its path. The file
    /// is outside the scratch folder.
    ///
    /// # Errors
    /// If the file cannot be written. Also if the script uses a value that is too large for the
    /// environment, or an output that was not set or that held a secret.
    pub fn script(&self, name: &str, text: &str) -> Result<PathBuf, Failure> {
        if let Some((name, reason)) = self.left_out.iter().find(|it| script::mentions(text, it.0)) {
            return Err(super::permanent_failure(format!("`{name}` {reason}")));
        }
        let is_flawed = |(name, flaw): &(&String, &Flaw)| {
            (**flaw == Flaw::Masked || self.task.value(name).is_none())
                && !self.task.step.is_lenient
                && script::relies_on(text, name)
        };
        if let Some((name, flaw)) = self.task.flaws.iter().find(is_flawed) {
            return Err(super::permanent_failure(flaw.of(name)));
        }
        self.file(name, text)
    }

    /// Writes a file that the task's author did not write into the attempt's folder.
    pub(crate) fn file(&self, name: &str, text: &str) -> Result<PathBuf, Failure> {
        let path = self.task.paths.folder.join(name);
        self.write(&path, text.as_bytes()).map(|()| path)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), Failure> {
        Ok(std::fs::write(path, bytes)
            .with_context(|| format!("could not write {}", path.display()))?)
    }

    /// Runs the program until it exits, and then ends any processes that remain in its process group.
    ///
    /// # Errors
    /// If the program cannot be started, if its exit code is not 0, or if the task is stopped. The
    /// program has ended by the time the error is returned.
    pub async fn run(
        mut self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<(), Failure> {
        match self.step(program, arguments).await {
            Ok(()) => self.finish().await,
            failed => {
                self.remove().await;
                failed
            }
        }
    }

    /// Reads `$WORKCHAIN_OUTPUT` and removes the attempt's folders. Call this after the last
    /// [`step`](Self::step).
    ///
    /// # Errors
    /// If that file is malformed.
    pub async fn finish(self) -> Result<(), Failure> {
        let read = outputs::read_file(self.task, &self.task.paths.output());
        self.remove().await;
        read
    }

    /// Runs a program as [`run`](Self::run) does, but keeps the folders so that you can run another
    /// program in them.
    ///
    /// # Errors
    /// The same as for [`run`](Self::run).
    pub async fn step(
        &mut self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<(), Failure> {
        let task = self.task;
        self.left_out
            .iter()
            .for_each(|(name, reason)| task.warn(format_args!("`{name}` {reason}")));
        let (mut command, mut printed) =
            (self.command(program.as_ref())?, OutputCapture::new(task));
        command.args(arguments);
        let outcome = self.watch(command, None, &mut printed).await?;
        let last_line;
        (last_line, self.printed) = printed.finish();
        result_of(outcome, &last_line)
    }

    /// Returns the end of what the last [`step`](Self::step) printed, with secrets masked. At least
    /// the last 64 KiB are kept.
    pub fn printed(&self) -> String {
        outputs::plain(&self.printed)
    }

    /// Runs a program until it exits, and returns its standard output. Nothing goes to the task's
    /// log. Use this to query another system through its client.
    ///
    /// # Errors
    /// If the output is over 16 MiB. Also the errors of [`run`](Self::run), which here include the
    /// end of what the program printed.
    pub async fn answer(
        mut self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String, Failure> {
        let (path, mut answer) = (self.task.paths.folder.join("answer"), Vec::new());
        let (mut command, mut printed) =
            (self.command(program.as_ref())?, OutputCapture::unlogged(self.task));
        command.args(arguments);
        let outcome = self.watch(command, Some(File::create(&path)?), &mut printed).await?;
        File::open(&path)?.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut answer)?;
        self.remove().await;

        let program = Path::new(program.as_ref()).file_name().unwrap_or_default().display();
        if !matches!(&outcome, Ok(Ok(status)) if status.success()) {
            printed.take(Stream::Errors, &answer);
        }
        result_of(outcome, &printed.finish().0)
            .map_err(|failure| failure.map_message(|how| format!("`{program}` {how}")))?;
        if answer.len() as u64 > MAX_ANSWER_BYTES {
            return Err(format!("`{program}` printed over {} MiB", MAX_ANSWER_BYTES >> 20).into());
        }
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }

    fn locate(&self, program: &Path) -> Result<PathBuf, Failure> {
        let task = self.task;
        // Systems differ on which folder a relative path counts from.
        let is_path = program.components().count() > 1;
        let program = if is_path { task.dir().join(program) } else { program.to_owned() };
        if !cfg!(windows) {
            return Ok(program);
        }
        let of_caller = task.run_context.within.environment.iter().flat_map(|it| &it.variables);
        let variables = of_caller.map(|(name, value)| (OsStr::new(name), OsStr::new(value)));
        let variables =
            variables.chain(self.environment.iter().map(|(name, value)| (&**name, &**value)));
        let path = variables.rev().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
        let path = path.map(|(_, path)| path.to_owned()).or_else(|| std::env::var_os("PATH"));
        match lookup::find(&program, path.as_deref(), task.dir()) {
            None if lookup::is_unix_shell(&program) => {
                Err(format!("could not start `{}`: {}", program.display(), lookup::NO_BASH).into())
            }
            found => Ok(found.unwrap_or(program)),
        }
    }

    fn command(&mut self, program: &OsStr) -> Result<Command, Failure> {
        let (task, mut command) = (self.task, Command::new(self.locate(program.as_ref())?));
        command.current_dir(task.dir()).stdin(Stdio::null());
        if let Some(account) = &task.paths.account {
            if !std::mem::replace(&mut self.has_run, true) {
                account
                    .hand_over(&task.paths)
                    .context("could not give the scratch folder to the user")?;
            }
            account.assume(&mut command);
        }
        let of_caller = task.run_context.within.environment.as_ref();
        if let Some(environment) = of_caller {
            let of_worker = |name| Some((name, std::env::var_os(name)?));
            command.env_clear().envs(environment.secrets.iter().filter_map(of_worker));
        }
        // With no locale, as under cron, Java would turn each letter past ASCII into `?`.
        let is_unset = |name: &&str| match of_caller {
            Some(environment) => !environment.variables.contains_key(*name),
            None => std::env::var_os(name).is_none_or(|it| it.is_empty()),
        };
        if cfg!(target_os = "linux") && ["LC_ALL", "LC_CTYPE", "LANG"].iter().all(is_unset) {
            command.env("LANG", "C.UTF-8");
        }
        // Python would write to a pipe in the system's code page, and fail at a letter that it lacks.
        if cfg!(windows) && is_unset(&"PYTHONIOENCODING") {
            command.env("PYTHONIOENCODING", "utf-8");
        }
        for (variable, value) in task.replaced_variables() {
            match value.filter(|_| task.paths.account.is_none()) {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
        command.envs(of_caller.iter().flat_map(|environment| &environment.variables));
        command.envs(self.environment.iter().map(|(name, value)| (name, value)));
        Ok(command)
    }

    /// Starts the command, and returns when all of its processes have ended.
    async fn watch(
        &mut self,
        command: Command,
        answer: Option<File>,
        printed: &mut OutputCapture<'_>,
    ) -> Result<Outcome, Failure> {
        let (task, program) = (self.task, PathBuf::from(command.as_std().get_program()));
        let mut child = Child::spawn(command, task.paths.scratch(), answer)
            .map_err(|error| not_started(task, &program, &error))?;
        task.begin();
        self.workspace.record(child.id())?;
        let outcome = tokio::select! {
            biased;
            reason = task.context().stopped() => Err(reason),
            status = child.wait(printed) => Ok(status),
        };
        match child.end(outcome.is_err(), printed).await {
            Ok(true) if outcome.is_ok() => task.warn(LEFT_RUNNING),
            Ok(_) => {}
            Err(error) => {
                self.workspace.abandon();
                task.warn(&error);
                return Err(error.into());
            }
        }
        Ok(outcome)
    }

    async fn remove(self) {
        self.workspace.remove().await.unwrap_or_else(|error| self.task.warn(error));
    }
}

type Outcome = Result<io::Result<ExitStatus>, StopReason>;

/// A value called `path` or `temp` is not meant to replace `Path` or `TEMP`. One in capitals is.
fn would_replace_by_case(name: &str) -> bool {
    name.contains(char::is_lowercase)
        && std::env::vars_os().any(|(own, _)| own.eq_ignore_ascii_case(name) && own != name)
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
fn result_of(outcome: Outcome, last_line: &str) -> Result<(), Failure> {
    let status = outcome??;
    let how = match status.code() {
        Some(0) => return Ok(()),
        Some(141) => "exited with code 141, as when the reader of a pipe has gone".to_owned(),
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by {status}"),
    };
    Err(if last_line.is_empty() { how } else { format!("{how}: {last_line}") }.into())
}
