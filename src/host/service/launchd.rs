//! launchd: an agent for the program, and a second one that starts it at given times. launchd ends a
//! program when its agent is loaded anew, so the times cannot be in the program's own.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::tools::{self, xml};
use super::{Description, Manager, Timer};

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

impl Launchd {
    /// It fails if the agent is not loaded, which is as good.
    fn unload(&self, label: &str) {
        let _ = tools::run(
            Command::new("launchctl").args(["bootout", &format!("{}/{label}", domain())]),
        );
    }

    fn load(&self, label: &str) -> io::Result<()> {
        tools::run(Command::new("launchctl").args(["bootstrap", &domain()]).arg(self.file(label)?))
    }

    fn is_loaded(&self, label: &str) -> bool {
        tools::run(Command::new("launchctl").args(["print", &format!("{}/{label}", domain())]))
            .is_ok()
    }

    fn remove_timer(&self, name: &str) -> io::Result<()> {
        if fs::remove_file(self.file(&timer_label(name))?).is_ok() {
            self.unload(&timer_label(name));
        }
        Ok(())
    }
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
  <key>ExitTimeOut</key><integer>30</integer>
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
            return self.remove_timer(name);
        }
        if has_changed && !has_started_us(name) {
            self.unload(name);
        }
        if self.is_loaded(name) { Ok(()) } else { self.load(name) }
    }

    fn set_timer(&self, name: &str, timer: &Timer) -> io::Result<()> {
        self.remove_timer(name)?;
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
        tools::write_private(&self.file(&label)?, text.as_bytes())?;
        self.load(&label)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.remove_timer(name)?;
        fs::remove_file(self.file(name)?)?;
        if !has_started_us(name) {
            self.unload(name);
        }
        Ok(())
    }
}
