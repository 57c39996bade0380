//! A program that the system's service manager starts.

use std::io;
use std::path::PathBuf;

use crate::host::service::{Description, Entry, ServiceManager};
use crate::{Error, Result};

/// A program for systemd, launchd or Task Scheduler to start for this user.
///
/// [`Queue::register_wake_up`](crate::Queue::register_wake_up) has it started whenever work is due, and
/// [`install`](Self::install) has it kept running. [The guide](crate::guide::background) has an example.
#[derive(Debug, Clone)]
#[must_use]
pub struct Service {
    pub(crate) entry: Entry,
    program: Option<PathBuf>,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Service {
    /// The system lists it under this name, such as `com.example.uploader`. The name can have letters,
    /// digits, `-`, `_` and `.`, and a service that already has it is replaced.
    pub fn new(name: impl Into<String>) -> Self {
        let entry = Entry { manager: ServiceManager::default(), name: name.into() };
        Self { entry, program: None, arguments: Vec::new(), variables: Vec::new() }
    }

    /// The default is the program that is running, or the AppImage that it came from.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Adds arguments. The program starts in a folder of the system's choice, so paths must be absolute.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable. Task Scheduler cannot, and refuses the service.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The default is the manager of the system that the program is built for.
    pub fn manager(mut self, manager: ServiceManager) -> Self {
        self.entry.manager = manager;
        self
    }

    /// The file that has its description once it is installed or registered.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a bad name.
    pub fn file(&self) -> Result<PathBuf> {
        self.entry.file().map_err(|error| failure(&self.entry, "find", error))
    }

    /// What [`install`](Self::install) writes into that file.
    ///
    /// # Errors
    /// [`Error::Invalid`] for what the manager cannot be given.
    pub fn text(&self) -> Result<String> {
        let description = self.description(None)?;
        self.entry.text(&description).map_err(|error| failure(&self.entry, "describe", error))
    }

    /// Has the program started at each login, and again whenever it ends. Only Task Scheduler also starts it now. It blocks.
    ///
    /// # Errors
    /// Those of [`text`](Self::text), and [`Error::Storage`] with what the system said.
    pub fn install(&self) -> Result<()> {
        let description = self.description(None)?;
        self.entry.install(&description).map_err(|error| failure(&self.entry, "install", error))
    }

    /// Removes the service of this name, whether it was installed or registered. It blocks. Only launchd
    /// also ends the program.
    ///
    /// # Errors
    /// [`Error::Storage`], also if there is no such service.
    pub fn uninstall(&self) -> Result<()> {
        self.entry.remove().map_err(|error| failure(&self.entry, "remove", error))
    }

    pub(crate) fn description(&self, timer_owner: Option<u64>) -> Result<Description> {
        let program = self.program.clone().map_or_else(own_program, std::path::absolute);
        let program =
            program.map_err(|error| failure(&self.entry, "find the program of", error))?;
        let program = program.into_os_string().into_string();
        let program = program.map_err(|path| {
            Error::invalid("service", format!("{} is not Unicode", path.display()))
        })?;
        let words = Vec::from_iter([program].into_iter().chain(self.arguments.iter().cloned()));
        let variables = self.variables.iter().flat_map(|(name, value)| [name, value]);
        if words.iter().chain(variables).any(|text| text.contains('\0')) {
            return Err(Error::invalid("service", "an argument or a variable holds a NUL"));
        }
        Ok(Description { words, variables: self.variables.clone(), timer_owner })
    }
}

/// An AppImage runs from a folder that is gone when it has exited. Its variables also reach the programs that it starts.
fn own_program() -> io::Result<PathBuf> {
    let program = std::env::current_exe()?;
    let is_in_image = std::env::var_os("APPDIR").is_some_and(|folder| program.starts_with(folder));
    Ok(std::env::var_os("APPIMAGE").filter(|_| is_in_image).map_or(program, PathBuf::from))
}

pub(crate) fn failure(entry: &Entry, action: &str, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidInput => Error::invalid("service", error.to_string()),
        _ => Error::io(format!("{action} the service {}", entry.name), error),
    }
}
