//! Letting the user change a text in their editor.

use std::io::{IsTerminal, Write};
use std::process::Command;

use anyhow::{Context as _, Result, bail};

/// The program and the arguments that `VISUAL` or `EDITOR` names.
pub struct Editor(Vec<String>);

impl Editor {
    pub fn find() -> Result<Self> {
        let named = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
        let line = match named.into_iter().find(|line| !line.trim().is_empty()) {
            Some(line) => line,
            None if cfg!(windows) => "notepad".to_owned(),
            None if std::io::stdin().is_terminal() => "vi".to_owned(),
            None => bail!("there is no editor; set VISUAL or EDITOR, or give the new command"),
        };
        if which::which(&line).is_ok() {
            return Ok(Self(vec![line]));
        }
        let words = shlex::split(&line).filter(|words| !words.is_empty());
        words.map(Self).with_context(|| format!("the editor `{line}` is not a command"))
    }

    /// Blocks until the editor has exited, and returns the text without the space around it.
    pub fn edit(&self, text: &str) -> Result<String> {
        // Only this user can read the file, whose text may hold a password.
        let ending = if cfg!(windows) { ".ps1" } else { ".sh" };
        let mut file = tempfile::Builder::new().prefix("workchain-").suffix(ending).tempfile()?;
        writeln!(file, "{text}")?;
        let (path, program) = (file.into_temp_path(), &self.0[0]);
        let status = Command::new(which::which(program).unwrap_or_else(|_| program.into()))
            .args(&self.0[1..])
            .arg(&path)
            .status()
            .with_context(|| format!("could not start the editor `{program}`"))?;
        if !status.success() {
            bail!("the editor has failed ({status}), so nothing is changed");
        }
        let edited =
            std::fs::read_to_string(&path).context("could not read what the editor saved")?;
        Ok(edited.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim().to_owned())
    }
}
