//! Having the system's service manager start a program for this user: always, or at given times.
//!
//! Each manager is one rendering of the same [`Description`].

mod launchd;
mod systemd;
mod task_scheduler;
mod tools;

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// The seconds after its time at which a timer fires, until it is set anew. A start is lost if the last
/// one is still exiting, and the program can die before it has set the timer.
const TRIES: [i64; 8] = [0, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600];

/// The part of the operating system that starts a [`Service`](crate::Service).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ServiceManager {
    /// The user's own instance of systemd, on Linux.
    Systemd,
    /// launchd, on macOS.
    Launchd,
    /// Task Scheduler, on Windows.
    TaskScheduler,
}

impl Default for ServiceManager {
    /// Returns the manager of the system that the program is built for.
    fn default() -> Self {
        match () {
            () if cfg!(windows) => Self::TaskScheduler,
            () if cfg!(target_os = "macos") => Self::Launchd,
            () => Self::Systemd,
        }
    }
}

/// What is started, and how. It is started at each login too.
pub(crate) struct Description {
    /// The program, and then its arguments.
    pub words: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// `None` if it is to be kept running. Otherwise it has a timer, which only the queue that knows this number may
    /// set.
    pub timer_owner: Option<u64>,
}

impl Description {
    /// A line for people, by which a queue also knows the entry for its own.
    fn title(&self) -> String {
        self.timer_owner.map_or_else(|| "workchain worker".to_owned(), title_of_wake_up)
    }
}

fn title_of_wake_up(owner: u64) -> String {
    format!("workchain wake-up {owner:016x}")
}

/// When a timer fires. With no times, it does not.
#[derive(Default)]
struct Timer {
    times: Vec<Timestamp>,
    /// The first of them stands for "at once".
    is_due: bool,
}

trait Manager {
    /// The file that has the description.
    fn file(&self, name: &str) -> io::Result<PathBuf>;
    fn text(&self, name: &str, description: &Description) -> io::Result<String>;
    /// The text of the installed file.
    fn read(&self, name: &str) -> io::Result<String> {
        std::fs::read_to_string(self.file(name)?)
    }
    fn install(&self, name: &str, description: &Description) -> io::Result<()>;
    fn set_timer(&self, name: &str, timer: &Timer) -> io::Result<()>;
    /// It does not end a program that is running, unless the manager has no other way.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// One entry with a service manager.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub manager: ServiceManager,
    pub name: String,
}

impl Entry {
    /// This user's entry whose timer belongs to `owner`. Of several, it is the one that was written last.
    pub(crate) fn of_owner(owner: u64) -> Option<Self> {
        use ServiceManager::{Launchd, Systemd, TaskScheduler};

        let all = [Systemd, Launchd, TaskScheduler].into_iter().filter_map(Self::all_of).flatten();
        all.filter(|entry| entry.belongs_to(owner))
            .max_by_key(|entry| entry.file().and_then(|file| file.metadata()?.modified()).ok())
    }

    /// A manager keeps its entries in one folder, each in a file that is named after it.
    fn all_of(manager: ServiceManager) -> Option<impl Iterator<Item = Self>> {
        let example = Self { manager, name: "any".into() }.file().ok()?;
        let files = example.parent()?.read_dir().ok()?.flatten().map(|file| file.path());
        let files = files.filter(move |file| file.extension() == example.extension());
        Some(files.filter_map(move |file| {
            Some(Self { manager, name: file.file_stem()?.to_str()?.into() })
        }))
    }

    /// The name becomes part of paths and commands. It is checked at each use, since it is read from the queue too.
    fn manager(&self) -> io::Result<&'static dyn Manager> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
        if self.name.is_empty() || self.name.starts_with('-') || !self.name.chars().all(is_plain) {
            return Err(tools::invalid(
                "a service's name has only letters, digits, `-`, `_` and `.`, and does not start with `-`",
            ));
        }
        Ok(match self.manager {
            ServiceManager::Systemd => &systemd::Systemd,
            ServiceManager::Launchd => &launchd::Launchd,
            ServiceManager::TaskScheduler => &task_scheduler::TaskScheduler,
        })
    }

    pub(crate) fn file(&self) -> io::Result<PathBuf> {
        self.manager()?.file(&self.name)
    }

    pub(crate) fn text(&self, description: &Description) -> io::Result<String> {
        self.manager()?.text(&self.name, description)
    }

    /// If the manager refuses it, the file of the service that had the name is put back.
    pub(crate) fn install(&self, description: &Description) -> io::Result<()> {
        let file = self.file()?;
        let before = std::fs::read(&file);
        self.manager()?.install(&self.name, description).inspect_err(|_| {
            let _ = before.and_then(|bytes| tools::write_private(&file, &bytes));
        })
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        if !self.file()?.try_exists()? {
            return Err(io::Error::new(io::ErrorKind::NotFound, "this user has none of that name"));
        }
        self.manager()?.remove(&self.name)
    }

    /// Whether this user has the entry, and it has not been replaced by that of another queue.
    pub(crate) fn belongs_to(&self, owner: u64) -> bool {
        let text = self.manager().and_then(|manager| manager.read(&self.name));
        text.is_ok_and(|text| text.contains(&title_of_wake_up(owner)))
    }

    /// It changes only the times, so nothing that is stored in a queue ever becomes a command.
    pub(crate) fn set_timer(&self, at: Option<SystemTime>) -> io::Result<()> {
        let (now, mut timer) = (Timestamp::now(), Timer::default());
        // A time that no calendar has will never come.
        if let Some(at) = at.and_then(|at| Timestamp::try_from(at).ok()) {
            // A manager ignores a time that has passed when it reads it.
            let first = at.max(now + SignedDuration::from_secs(1));
            let second = first.as_second() + i64::from(first.subsec_nanosecond() > 0);
            timer
                .times
                .extend(TRIES.iter().flat_map(|later| Timestamp::from_second(second + later)));
            timer.is_due = at <= now;
        }
        self.manager()?.set_timer(&self.name, &timer)
    }
}
