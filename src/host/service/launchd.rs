//! launchd: an agent for the program, and a second one that starts it at given times. launchd ends a
//! program when its agent is loaded anew, so the times cannot be in the program's own.
//!
//! The second is not kept with the user's agents, since macOS tells the user of each change there. So it is
//! not loaded at a login, but the program is started then, and sets it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::tools::{self, xml};
use super::{Description, Manager, Timer};

/// How long launchd gives the program to stop. Its tasks alone may take 10 seconds.
const EXIT_SECONDS: u64 = 30;

pub(super) struct Launchd;

fn domain() -> String {
    format!("gui/{}", tools::user_id())
}

fn timer_label(name: &str) -> String {
    format!("{name}.timer")
}

fn string(text: &str) -> io::Result<String> {
    Ok(format!("<string>{}</string>", xml(text)?))
}

fn agent(label: &str, words: &[String], other_keys: &str) -> io::Result<String> {
    let words = words.iter().map(|word| string(word)).collect::<io::Result<String>>()?;
    Ok(format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key><array>{words}</array>
{other_keys}</dict>
</plist>
"#
    ))
}

/// launchd counts in whole minutes of local time.
fn calendar_interval(at: Timestamp) -> String {
    let at =
        TimeZone::system().to_datetime(at.checked_add(SignedDuration::from_secs(59)).unwrap_or(at));
    let fields =
        [("Month", at.month()), ("Day", at.day()), ("Hour", at.hour()), ("Minute", at.minute())];
    let fields = fields.map(|(key, number)| format!("<key>{key}</key><integer>{number}</integer>"));
    format!("    <dict>{}</dict>\n", fields.concat())
}

fn timer_file(name: &str) -> io::Result<PathBuf> {
    Ok(tools::own_folder()?.join(format!("{}.plist", timer_label(name))))
}

fn launchctl(verb: &str, label: &str) -> io::Result<()> {
    tools::run(Command::new("launchctl").args([verb, &format!("{}/{label}", domain())]))
}

fn is_loaded(label: &str) -> bool {
    launchctl("print", label).is_ok()
}

fn load(file: &Path) -> io::Result<()> {
    tools::run(Command::new("launchctl").args(["bootstrap", &domain()]).arg(file))
}

/// `bootout` returns before the agent has gone, and until then it cannot be loaded again.
fn unload(label: &str) -> io::Result<()> {
    // It fails if the agent is not loaded, which is as good.
    let (_, began) = (launchctl("bootout", label), Instant::now());
    while is_loaded(label) {
        if began.elapsed().as_secs() > EXIT_SECONDS + 5 {
            return Err(io::Error::other(format!("launchd did not unload {label}")));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn remove_timer(name: &str) -> io::Result<()> {
    if fs::remove_file(timer_file(name)?).is_ok() { unload(&timer_label(name)) } else { Ok(()) }
}

/// Unloading the agent would then end this very process.
fn has_started_us(name: &str) -> bool {
    std::env::var_os("XPC_SERVICE_NAME").is_some_and(|label| label == name)
}

impl Manager for Launchd {
    fn file(&self, name: &str) -> io::Result<PathBuf> {
        Ok(tools::home()?.join(format!("Library/LaunchAgents/{name}.plist")))
    }

    fn text(&self, name: &str, description: &Description) -> io::Result<String> {
        let variable = |(name, value): &(String, String)| {
            Ok(format!("<key>{}</key>{}", xml(name)?, string(value)?))
        };
        let variables =
            description.variables.iter().map(variable).collect::<io::Result<String>>()?;
        let log =
            string(&tools::home()?.join(format!("Library/Logs/{name}.log")).to_string_lossy())?;
        // By default launchd kills it 5 seconds after asking, throttles it, and allows 256 open files.
        let keys = format!(
            "  <!-- {} -->
  <key>EnvironmentVariables</key><dict>{variables}</dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><{}/>
  <key>ExitTimeOut</key><integer>{EXIT_SECONDS}</integer>
  <key>ProcessType</key><string>Interactive</string>
  <key>SoftResourceLimits</key><dict><key>NumberOfFiles</key><integer>4096</integer></dict>
  <key>StandardErrorPath</key>{log}
",
            description.title(),
            description.timer_owner.is_none(),
        );
        agent(name, &description.words, &keys)
    }

    fn install(&self, name: &str, description: &Description) -> io::Result<()> {
        let text = self.text(name, description)?;
        let has_changed = self.read(name).ok().as_ref() != Some(&text);
        tools::write_private(&self.file(name)?, text.as_bytes())?;
        if description.timer_owner.is_none() {
            return remove_timer(name);
        }
        if has_changed && !has_started_us(name) {
            unload(name)?;
        }
        if is_loaded(name) { Ok(()) } else { load(&self.file(name)?) }
    }

    fn set_timer(&self, name: &str, timer: &Timer) -> io::Result<()> {
        remove_timer(name)?;
        if timer.times.is_empty() {
            return Ok(());
        }
        let mut times = Vec::from_iter(timer.times.iter().copied().map(calendar_interval));
        times.dedup();
        let keys = format!(
            "  <key>RunAtLoad</key><{}/>\n  <key>StartCalendarInterval</key>\n  <array>\n{}  </array>\n",
            timer.is_due,
            times.concat(),
        );
        let (label, target) = (timer_label(name), format!("{}/{name}", domain()));
        let text = agent(&label, &["/bin/launchctl".into(), "kickstart".into(), target], &keys)?;
        tools::write_private(&timer_file(name)?, text.as_bytes())?;
        load(&timer_file(name)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        remove_timer(name)?;
        fs::remove_file(self.file(name)?)?;
        if !has_started_us(name) {
            unload(name)?;
        }
        Ok(())
    }
}
