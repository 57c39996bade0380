//! A run of one command, as `workchain add` stores it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value, json};
use workchain::{Batch, Chain, Queue, Schedule, Work, WorkDetail};

use crate::file::{Edition, Environment, RunContext, Settings, Step, kind_of};
use crate::load::{check_name, zone_name, zone_named};
use crate::run::{Entry, Registry, looks_secret};
use crate::text::{Template, native_command};
use crate::{Mistake, Result, Role};

/// The task type under which every added command is stored, even a line for the shell. Types take
/// turns on a worker, so commands of two types would not start in the order in which they were
/// added.
const COMMAND: &str = "command";

/// The tag of an added command whose stored environment variables look like secrets.
pub const HOLDS_SECRETS: &str = "holds-secrets";

/// A single command with its folder and environment, as `workchain add` stores it.
#[derive(Debug, Clone)]
pub struct Added {
    /// A program and its arguments, which are passed on unchanged, or one line for the shell. The
    /// shell is bash, or on Windows PowerShell.
    pub words: Vec<String>,
    /// Whether `words` is a line for the shell.
    pub is_shell_line: bool,
    /// The folder that the command runs in.
    pub dir: PathBuf,
    /// The command's environment variables, which replace the worker's. With `None`, the command
    /// gets the worker's environment.
    pub environment: Option<BTreeMap<String, String>>,
    /// The names of variables that are not stored. The command gets the worker's values for them.
    pub withheld: Vec<String>,
}

impl Added {
    /// Returns the names of the command's environment variables that look like secrets.
    pub fn secrets(&self) -> Vec<String> {
        let variables = self.environment.iter().flatten();
        variables.filter(|(name, value)| looks_secret(name, value)).map(|it| it.0.clone()).collect()
    }

    /// Returns the command that a stored task runs, or `None` if the task was not stored as an `Added`.
    ///
    /// # Errors
    /// The same as for [`Queue::params`].
    pub async fn of(queue: &Queue, task: &WorkDetail) -> Result<Option<Self>> {
        let (Role::Task(COMMAND), Ok(step)) = (Role::of(task), task.input::<Step>()) else {
            return Ok(None);
        };
        let RunContext { settings, within, .. } = queue.params(task.run()).await?;
        // A workflow has the folder of its file.
        let Some(dir) = within.dir.filter(|_| settings.dir.as_os_str().is_empty()) else {
            return Ok(None);
        };
        let line = line_in(&step.spec).map(|(_, line)| line);
        let words = match line {
            Some(line) => Vec::from_iter(line.as_str().map(str::to_owned)),
            None => {
                let words = Vec::<Template>::deserialize(&step.spec).unwrap_or_default();
                words.iter().filter_map(Template::as_literal).map(str::to_owned).collect()
            }
        };
        let mut withheld = Vec::new();
        let environment = within.environment.map(|Environment { variables, secrets }| {
            withheld.extend(secrets.into_iter().filter(|name| !variables.contains_key(name)));
            variables
        });
        Ok(Some(Self { words, is_shell_line: line.is_some(), dir, environment, withheld }))
    }

    /// Puts this command's words into `work`, which describes the job `stored`. Call this within
    /// [`Queue::edit`]. The stored folder and environment do not change.
    pub fn rewrite(&self, stored: &WorkDetail, work: Work) -> Work {
        work.input(Step { spec: self.spec(), ..stored.input().unwrap_or_default() })
    }

    fn spec(&self) -> Value {
        match self.is_shell_line {
            true => {
                json!({ if cfg!(windows) { "powershell" } else { "shell" }: self.words.join(" ") })
            }
            false => self.words.iter().map(|it| Template::literal(it).to_string()).collect(),
        }
    }

    /// Saves a schedule that runs the command at the times of a cron expression. The schedule and
    /// its runs are called `name`. Without a `zone`, the expression is read in this machine's time
    /// zone.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the name is not allowed, or if a schedule or a
    /// deployed workflow already has it. Also the errors of [`Queue::schedule`].
    pub async fn schedule(
        self,
        queue: &Queue,
        name: &str,
        (cron, zone): (&str, Option<&str>),
        options: impl FnOnce(Work) -> Work,
    ) -> Result<()> {
        check_name(name)?;
        let zone = match zone {
            Some(zone) => zone_named(zone)?,
            None => zone_name(&TimeZone::system())?.to_owned(),
        };
        let chain = self.chain(|work| options(work).label(name)).label(name);
        let mut batch = Batch::new();
        batch.require_definition(name, None);
        batch.require_schedule(name, None);
        batch.schedule(Schedule::cron(name, cron, zone).chain(chain));
        match queue.commit(batch).await {
            Err(workchain::Error::Changed { .. }) => {
                let reason = format!("there is a schedule or a deployed workflow `{name}` already");
                Err(Mistake::new(reason).help("choose another name, or `remove` that first").into())
            }
            saved => Ok(saved?),
        }
    }

    /// Returns a chain of one job that runs the command. The job has a single attempt, unless
    /// `options` changes that. `options` can set any other option of the job too.
    pub fn chain(self, options: impl FnOnce(Work) -> Work) -> Chain {
        let (name, secrets) = (self.name(), self.secrets());
        let mut work = Step { spec: self.spec(), ..Step::default() }.work(kind_of(COMMAND), &name);
        let settings =
            Settings { name: name.clone(), edition: Edition::CURRENT, ..Settings::default() };
        let mut run_context = RunContext { settings, ..RunContext::default() };
        run_context.within.dir = Some(self.dir);
        if let Some(mut variables) = self.environment {
            variables.retain(|name, _| !self.withheld.contains(name));
            if secrets.iter().any(|name| variables.contains_key(name)) {
                work = work.tag(HOLDS_SECRETS);
            }
            run_context.within.environment =
                Some(Environment { variables, secrets: secrets.into_iter().collect() });
        }
        Chain::from(options(work)).label(name).params(run_context)
    }

    /// Returns the whole command, as you would type it into this system's shell.
    pub(crate) fn native_line(&self) -> String {
        if self.is_shell_line { self.words.join(" ") } else { native_command(&self.words) }
    }

    /// Returns the whole command as a text to edit. No shell reads the words of a program, so they
    /// have POSIX quotes on every system, by which the edited text can be split into words again.
    pub fn line(&self) -> String {
        let quoted = shlex::try_join(self.words.iter().map(String::as_str)).ok();
        quoted.filter(|_| !self.is_shell_line).unwrap_or_else(|| self.words.join(" "))
    }

    /// Returns the name of the command's run and task, which is the start of the command's text.
    pub fn name(&self) -> String {
        let mut line = self.words.join(" ").replace(char::is_control, " ");
        if let Some((cut, _)) = line.char_indices().nth(100) {
            // A URL that is cut in two could show a password that would no longer be recognized and
            // hidden.
            let word = line[..cut].rfind(' ').unwrap_or(0);
            line.truncate(line[word..cut].find("://").map_or(cut, |scheme| word + scheme));
        }
        if line.is_empty() { "command".to_owned() } else { line }
    }
}

/// The shell's type and the line, if this is the spec of an added line.
fn line_in(spec: &Value) -> Option<(&String, &Value)> {
    spec.as_object()?.iter().next()
}

/// If the step is an added line for the shell, makes it one of the shell's type, and gives that type.
pub(crate) fn as_shell_task(registry: &Registry, kind: &str, step: &mut Step) -> Option<Entry> {
    let (shell, line) = line_in(&step.spec).filter(|_| kind == kind_of(COMMAND))?;
    let entry = *registry.task_types.get(shell.as_str())?;
    step.spec = line.clone();
    Some(entry)
}
