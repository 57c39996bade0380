//! Printing text or JSON. Colour is used only on a terminal, and a closed pipe is not an error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use console::{StyledObject, style};
use serde::Serialize;
use workchain::State;
use workchain_flow::operations::{Time, without_passwords};

#[derive(Debug)]
pub struct Output {
    pub is_json: bool,
    failure: OnceLock<io::ErrorKind>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let wants_colour =
            std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb();
        console::set_colors_enabled(wants_colour && io::stdout().is_terminal());
        console::set_colors_enabled_stderr(wants_colour && io::stderr().is_terminal());
        Self { is_json, failure: OnceLock::new() }
    }

    /// Whether the output is a terminal on which lines can be redrawn.
    pub fn is_live(&self) -> bool {
        !self.is_json && io::stdout().is_terminal() && !is_dumb()
    }

    pub fn is_closed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn bytes(&self, bytes: &[u8]) {
        let mut out = io::stdout().lock();
        if !self.is_closed()
            && let Err(error) = out.write_all(bytes).and_then(|()| out.flush())
        {
            let _ = self.failure.set(error.kind());
        }
    }

    /// Prints a line of text, unless `--json` was given.
    pub fn line(&self, line: impl Display) {
        if !self.is_json {
            self.bytes(format!("{line}\n").as_bytes());
        }
    }

    pub fn json(&self, value: &impl Serialize) -> Result<()> {
        self.bytes((serde_json::to_string_pretty(value)? + "\n").as_bytes());
        Ok(())
    }

    /// Prints the value with `--json`, and the line without it.
    pub fn json_or_line(&self, value: &impl Serialize, line: impl Display) -> Result<()> {
        self.line(line);
        if self.is_json { self.json(value) } else { Ok(()) }
    }

    pub fn table<const N: usize>(
        &self,
        head: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows = rows.into_iter().map(|row| row.map(|cell| one_line(&cell)).to_vec());
        let rows = Vec::from_iter([head.map(str::to_owned).to_vec()].into_iter().chain(rows));
        // A pipe gets every cell whole.
        let size = io::stdout().is_terminal().then(|| console::Term::stdout().size_checked());
        self.line(crate::table::render(&rows, size.flatten().map(|(_, width)| width.into())));
    }

    /// Prints the value with `--json`. Without it, prints the table, or `none` if there are no
    /// rows.
    pub fn list<const N: usize>(
        &self,
        value: &impl Serialize,
        head: [&str; N],
        rows: Vec<[String; N]>,
        none: &str,
    ) -> Result<()> {
        if self.is_json || rows.is_empty() {
            return self.json_or_line(value, none);
        }
        self.table(head, rows);
        Ok(())
    }

    /// Prints to standard error, so that a pipe receives only the result.
    pub fn note(&self, note: impl Display) {
        let _ = writeln!(io::stderr(), "{note}");
    }

    pub fn error(&self, error: &anyhow::Error) {
        match error.downcast_ref() {
            Some(workchain_flow::Error::InvalidWorkflow(problems)) => {
                self.note(problems.render(console::colors_enabled_stderr()))
            }
            _ => {
                let error = without_logins(&format!("{error:#}"));
                self.note(format_args!("{} {error}", style("error:").red().bold().for_stderr()));
            }
        }
    }

    /// Reports a failed write. A closed pipe is not an error, but a full disk is.
    pub fn finish(&self) -> Result<()> {
        match self.failure.get() {
            None | Some(io::ErrorKind::BrokenPipe) => Ok(()),
            Some(kind) => anyhow::bail!("could not write the output: {kind}"),
        }
    }
}

/// A URL that was typed in place of a file or a name comes back in the error. It may be malformed, so
/// this hides more than [`without_passwords`] does, but it keeps the placeholder `user:password@`.
fn without_logins(text: &str) -> String {
    let hidden = |word: &str| {
        let (scheme, rest) = word.split_once("://")?;
        let (login, host) = rest.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        let password = if password.eq_ignore_ascii_case("password") { password } else { "***" };
        Some(format!("{scheme}://{user}:{password}@{}", without_passwords(host)))
    };
    let words = text.split(' ').map(|word| hidden(word).unwrap_or_else(|| without_passwords(word)));
    Vec::from_iter(words).join(" ")
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Makes a name, an error or a line of a log safe to print: it cannot control the terminal, and shows
/// no password of a URL.
pub fn one_line(text: &str) -> String {
    without_passwords(&console::strip_ansi_codes(text)).replace(char::is_control, " ")
}

pub fn coloured<T>(state: State, text: T) -> StyledObject<T> {
    match state {
        State::Succeeded => style(text).green(),
        State::Failed => style(text).red(),
        State::Running => style(text).cyan(),
        State::Cancelled => style(text).yellow(),
        _ => style(text).dim(),
    }
}

/// The time in this machine's zone.
pub fn local_time(time: impl Into<Time>) -> String {
    time.into().0.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// The same with the zone's name, for a time beside a schedule, which may have another zone.
pub fn zoned_time(time: impl Into<Time>) -> String {
    time.into().0.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f32()),
        seconds => workchain_flow::Length::seconds(seconds).to_string(),
    }
}
