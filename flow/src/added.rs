//! A run of one command, as `workchain add` stores it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use workchain::{Chain, Work};

use crate::file::{Edition, Environment, RunContext, Settings, Step, kind_of};
use crate::run::looks_secret;
use crate::text::Template;

/// The tag of a command that is stored with variables which look like secrets.
pub const HOLDS_SECRETS: &str = "holds-secrets";

/// One command, and where it runs.
#[derive(Debug, Clone)]
pub struct Added {
    /// A program and its arguments, which are taken as they are, or one line for the shell. That is bash, and on
    /// Windows PowerShell.
    pub words: Vec<String>,
    /// Whether `words` is a line for the shell.
    pub is_shell_line: bool,
    /// The folder that it runs in.
    pub dir: PathBuf,
    /// The environment that replaces the worker's own.
    pub environment: Option<BTreeMap<String, String>>,
    /// The names of variables that are not stored, for which the worker's own values are used.
    pub withheld: Vec<String>,
}

impl Added {
    /// The names of those of its variables that look like secrets.
    pub fn secrets(&self) -> Vec<String> {
        let variables = self.environment.iter().flatten();
        variables.filter(|(name, value)| looks_secret(name, value)).map(|it| it.0.clone()).collect()
    }

    /// The chain that runs the command. `options` can change its one work, which has a single
    /// attempt.
    pub fn chain(self, options: impl FnOnce(Work) -> Work) -> Chain {
        let (name, secrets) = (self.name(), self.secrets());
        let (task_type, spec) = match self.is_shell_line {
            true => {
                (if cfg!(windows) { "powershell" } else { "shell" }, self.words.join(" ").into())
            }
            false => {
                ("command", self.words.iter().map(|it| Template::literal(it).to_string()).collect())
            }
        };
        let mut work = Step { spec, ..Step::default() }.work(kind_of(task_type), &name);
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

    fn name(&self) -> String {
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
