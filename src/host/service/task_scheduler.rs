//! Task Scheduler: one task, with a trigger for the login and one for each time. `schtasks` takes the
//! settings that matter only as XML, a copy of which is kept, so that the times can be replaced in it.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};

use super::tools::{self, xml};
use super::{Description, Manager, Timer};

const BEFORE_TIMES: &str = "</LogonTrigger>\n";
const AFTER_TIMES: &str = "  </Triggers>";
const EVERY_MINUTE: &str = "    <TimeTrigger><StartBoundary>2020-01-01T00:00:00Z</StartBoundary>\
                            <Repetition><Interval>PT1M</Interval></Repetition></TimeTrigger>\n";

pub(super) struct TaskScheduler;

fn variable(name: &str) -> io::Result<String> {
    std::env::var(name).map_err(|_| io::Error::other(format!("the variable {name} is not set")))
}

/// A login over SSH can name the workgroup, which has no accounts, in place of the machine.
fn account() -> io::Result<String> {
    let domain = variable("USERDOMAIN")?;
    let domain =
        if domain.eq_ignore_ascii_case("WORKGROUP") { variable("COMPUTERNAME")? } else { domain };
    Ok(format!("{domain}\\{}", variable("USERNAME")?))
}

/// All users of a machine share the names of tasks.
fn task_name(name: &str) -> io::Result<String> {
    Ok(format!("{name}-{}", variable("USERNAME")?))
}

/// As a program's start-up code splits its command line.
fn quoted(word: &str) -> String {
    let (mut quoted, mut backslashes) = (String::from('"'), 0);
    for character in word.chars() {
        if character == '"' {
            quoted += &"\\".repeat(backslashes + 1);
        }
        backslashes = if character == '\\' { backslashes + 1 } else { 0 };
        quoted.push(character);
    }
    quoted + &"\\".repeat(backslashes) + "\""
}

/// Task Scheduler makes up for a missed time only if its trigger has an end.
fn time_trigger(at: &Timestamp) -> String {
    let end = at.checked_add(SignedDuration::from_hours(24 * 3650)).unwrap_or(Timestamp::MAX);
    format!(
        "    <TimeTrigger><StartBoundary>{at}</StartBoundary><EndBoundary>{end:.0}</EndBoundary></TimeTrigger>\n"
    )
}

impl TaskScheduler {
    fn register(&self, name: &str, text: &str) -> io::Result<()> {
        let (file, units) =
            (self.file(name)?, "\u{feff}".encode_utf16().chain(text.encode_utf16()));
        tools::write_private(&file, &Vec::from_iter(units.flat_map(u16::to_le_bytes)))?;
        tools::run(
            Command::new("schtasks")
                .args(["/Create", "/F", "/TN", &task_name(name)?, "/XML"])
                .arg(file),
        )
    }
}

impl Manager for TaskScheduler {
    fn file(&self, name: &str) -> io::Result<PathBuf> {
        Ok(tools::own_folder()?.join(format!("{name}.xml")))
    }

    fn text(&self, _: &str, description: &Description) -> io::Result<String> {
        if let Some((name, _)) = description.variables.first() {
            return Err(tools::invalid(format!(
                "Task Scheduler cannot give a program the variable {name}"
            )));
        }
        let mut words = description.words.iter();
        let program = words.next().map(|program| quoted(program)).unwrap_or_default();
        let arguments = Vec::from_iter(words.map(|word| quoted(word))).join(" ");
        if [&program, &arguments].iter().any(|text| text.matches('%').count() > 1) {
            return Err(tools::invalid(
                "Task Scheduler would take the text between two % for a variable",
            ));
        }
        let user = xml(&account()?)?;
        // A start is ignored while the program runs, so this starts it again after it has ended.
        let again = match description.timer_owner {
            None => EVERY_MINUTE,
            Some(_) => "",
        };
        // By default a task does not start on battery, is ended after 3 days, and has a low priority.
        Ok(format!(
            r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.3" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{}</Description></RegistrationInfo>
  <Triggers>
    <LogonTrigger><UserId>{user}</UserId>{BEFORE_TIMES}{again}{AFTER_TIMES}
  <Principals>
    <Principal id="User"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="User">
    <Exec><Command>{}</Command><Arguments>{}</Arguments></Exec>
  </Actions>
</Task>
"#,
            description.title(),
            xml(&program)?,
            xml(&arguments)?,
        ))
    }

    fn read(&self, name: &str) -> io::Result<String> {
        let bytes = fs::read(self.file(name)?)?;
        let units = bytes.as_chunks().0.iter().skip(1).map(|&pair| u16::from_le_bytes(pair));
        String::from_utf16(&Vec::from_iter(units)).map_err(io::Error::other)
    }

    fn install(&self, name: &str, description: &Description) -> io::Result<()> {
        self.register(name, &self.text(name, description)?)
    }

    fn set_timer(&self, name: &str, timer: &Timer) -> io::Result<()> {
        let text = self.read(name)?;
        let ((start, _), (_, end)) =
            (text.split_once(BEFORE_TIMES).zip(text.split_once(AFTER_TIMES)))
                .ok_or_else(|| io::Error::other("the task's file has been edited"))?;
        let times = String::from_iter(timer.times.iter().map(time_trigger));
        self.register(name, &[start, BEFORE_TIMES, &times, AFTER_TIMES, end].concat())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let deleted =
            tools::run(Command::new("schtasks").args(["/Delete", "/F", "/TN", &task_name(name)?]));
        fs::remove_file(self.file(name)?)?;
        // A task that someone has deleted by hand is as good as removed.
        let exists = || {
            Ok(tools::run(Command::new("schtasks").args(["/Query", "/TN", &task_name(name)?]))
                .is_ok())
        };
        deleted
            .or_else(|error| exists().and_then(|exists| if exists { Err(error) } else { Ok(()) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_backslashes_before_a_quote_are_doubled() {
        assert_eq!(quoted(r"C:\a b\"), r#""C:\a b\\""#);
        assert_eq!(quoted(r#"say \"x" \\y"#), r#""say \\\"x\" \\y""#);
    }
}
