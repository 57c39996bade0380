//! `workchain add`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use workchain::{Backoff, Enqueued, Existing, Queue, Work, WorkId};
use workchain_flow::{Added, Length};

use crate::app::{App, Exit, TOKEN_VARIABLES};
use crate::foreground::print_enqueued;
use crate::target::Target;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Run it when this run or task has succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<i64>,
    /// A name that only one run has at a time
    #[arg(long, value_name = "NAME")]
    unique: Option<String>,
    /// What to do if the name is in use [default: keep]
    #[arg(long, requires = "unique", ignore_case = true)]
    policy: Option<Policy>,
    /// How often it is tried again after a failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// The wait before the first retry, which then doubles
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    backoff: Length,
    /// How long it waits before it starts
    #[arg(long, value_name = "DURATION")]
    delay: Option<Length>,
    /// How long one attempt may take
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Length>,
    /// Keep the machine from going to sleep while it runs
    #[arg(long)]
    keep_awake: bool,
    /// What the machine must offer, such as network or charging
    #[arg(long, value_name = "CONDITION", value_delimiter = ',', value_parser = device_condition)]
    requires: Vec<String>,
    /// Only a worker with this --group runs it
    #[arg(long, value_parser = crate::foreground::group)]
    group: Option<String>,
    /// Higher starts first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// What becomes of it after a crash, a reboot or the end of its worker
    #[arg(long, value_name = "WHAT", default_value = "rerun", ignore_case = true)]
    on_interrupt: OnInterrupt,
    /// Store this variable on a server too, although it looks like a secret
    #[arg(long = "env", value_name = "NAME", value_delimiter = ',')]
    variables: Vec<String>,
    /// Run it with the worker's environment, and store none of yours
    #[arg(long, conflicts_with = "variables")]
    no_env: bool,
    /// The program and its arguments, or one line for bash (on Windows, for PowerShell)
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnInterrupt {
    /// It starts again from its beginning
    Rerun,
    /// It fails
    Fail,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// Keep the unfinished run, and add nothing
    Keep,
    /// Cancel the unfinished run
    Replace,
    /// Run after it, and fail with it
    Append,
    /// Run after it, unless it has failed
    #[value(alias = "append_or_replace", alias = "appendorreplace")]
    AppendOrReplace,
    /// Take the place of one that has not started
    Coalesce,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let added = self.added(app)?;
        let queue = app.open_or_create().await?;
        let parents = self.parents(&queue).await?;
        let mut chain = added.chain(|work| {
            let work =
                if self.on_interrupt == OnInterrupt::Fail { work.at_most_once() } else { work };
            let work = work
                .max_attempts(self.retries.saturating_add(1))
                .backoff(Backoff::exponential(self.backoff.0));
            let work = if self.keep_awake { work.keep_awake() } else { work };
            let work = work.priority(self.priority).delay(self.delay.unwrap_or_default().0);
            let work = self.timeout.iter().fold(work, |work, timeout| work.timeout(timeout.0));
            self.requires
                .iter()
                .chain(&self.group)
                .fold(parents.into_iter().fold(work, Work::after), |work, it| {
                    work.requires(it.as_str())
                })
        });
        if let Some(name) = self.unique {
            chain = chain.unique(name, self.policy.map_or(Existing::Keep, Into::into));
        }
        let receipt = queue.enqueue(chain).await?;
        if receipt.outcome() == Enqueued::Kept {
            app.out.note(format_args!(
                "note: nothing was added, since run {} has that name and has not finished",
                receipt.run()
            ));
        }
        print_enqueued(app, &queue, receipt.run()).await
    }

    fn added(&self, app: &App) -> Result<Added> {
        let (program, dir) = (&self.command[0], std::env::current_dir()?);
        let is_found = which::which(program).is_ok();
        let is_for_shell =
            |character: char| character.is_whitespace() || "|&;<>$`*".contains(character);
        let is_shell_line = self.command.len() == 1 && program.contains(is_for_shell) && !is_found;
        // The program may be on another machine, or an earlier task may create it.
        let may_exist_later = self.group.is_some()
            || !self.after.is_empty()
            || self.unique.is_some() && program.contains('/')
            || self.no_env;
        if !(is_found || is_shell_line || may_exist_later) {
            match Path::new(program).is_file() {
                true if program.contains('/') => bail!("`{program}` is not executable"),
                true => bail!("there is no program `{program}` on the path; write `./{program}`"),
                false if program.contains(' ') => bail!(
                    "there is no program `{program}`; give a line for the shell as one argument"
                ),
                false => bail!("there is no program `{program}`"),
            }
        }
        if let Some(name) = self.variables.iter().find(|name| std::env::var_os(name).is_none()) {
            bail!("there is no variable `{name}` to store");
        }
        let environment = (!self.no_env).then(own_environment);
        let words = self.command.clone();
        let mut added = Added { words, is_shell_line, dir, environment, withheld: Vec::new() };
        if app.url().is_some() {
            added.withheld = added.secrets();
            added.withheld.retain(|name| !self.variables.contains(name));
            let named = added
                .withheld
                .iter()
                .filter(|it| !["WORKCHAIN_DB", "PGPASSWORD"].contains(&it.as_str()));
            let named = Vec::from_iter(named.cloned()).join(", ");
            if !named.is_empty() {
                app.out.note(format_args!(
                    "note: these look like secrets, so the worker's own values are used, unless you name them with --env: {named}"
                ));
            }
        }
        Ok(added)
    }

    /// The works that `--after` names. The id of a run means all of its tasks, unless it has
    /// succeeded.
    async fn parents(&self, queue: &Queue) -> Result<Vec<WorkId>> {
        let mut parents = Vec::new();
        for &id in &self.after {
            match Target::find(queue, id, None).await? {
                Target { task: Some(task), .. } => parents.push(task.id()),
                Target { run, .. } if run.state() == workchain::State::Succeeded => {}
                Target { run, .. } => parents.extend(run.works()),
            }
        }
        Ok(parents)
    }
}

/// This process's environment, without the variables that a shell or a worker sets for each
/// command.
fn own_environment() -> BTreeMap<String, String> {
    let is_per_command = |name: &str| {
        ["_", "PWD", "OLDPWD", "SHLVL"].contains(&name)
            || TOKEN_VARIABLES.contains(&name)
            || (name.starts_with("WORKCHAIN_") && name != "WORKCHAIN_DB")
    };
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    variables.filter(|(name, _)| !is_per_command(name)).collect()
}

impl From<Policy> for Existing {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::Keep => Self::Keep,
            Policy::Replace => Self::Replace,
            Policy::Append => Self::Append,
            Policy::AppendOrReplace => Self::AppendOrReplace,
            Policy::Coalesce => Self::Coalesce,
        }
    }
}

fn device_condition(typed: &str) -> Result<String> {
    anyhow::ensure!(
        !matches!(typed.into(), workchain::Condition::Named { .. }),
        "give network, unmetered, charging, battery-not-low, storage-not-low or idle; --group chooses workers by a name of your own"
    );
    Ok(typed.to_owned())
}
