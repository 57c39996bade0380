//! `workchain service`: having systemd, launchd or Task Scheduler run a worker.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use workchain::{Service, ServiceManager};
use workchain_flow::native_quoted;

use crate::app::{App, Exit, KEY_VARIABLE};
use crate::offer::{DEFAULT_SERVICE, start_command};
use crate::worker_options::WorkerOptions;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The service manager. The default is launchd on macOS, task-scheduler on Windows and systemd
    /// elsewhere
    #[arg(long, global = true, ignore_case = true)]
    manager: Option<Manager>,
    /// The name of the service. Each queue needs a service with its own name
    #[arg(long, global = true, default_value = DEFAULT_SERVICE)]
    name: String,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Have the system start a worker on this queue when you log in, and keep it running
    Install {
        /// Instead of keeping a worker running, start one whenever a task is due. That worker exits
        /// when it is done
        #[arg(long, conflicts_with = "print")]
        on_demand: bool,
        /// Only print the service's file
        #[arg(long)]
        print: bool,
        #[command(flatten)]
        options: WorkerOptions,
    },
    /// Remove the service
    Uninstall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Manager {
    Systemd,
    Launchd,
    TaskScheduler,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let Self { action, manager, name } = self;
        let manager = manager.map_or_else(ServiceManager::default, |manager| match manager {
            Manager::Systemd => ServiceManager::Systemd,
            Manager::Launchd => ServiceManager::Launchd,
            Manager::TaskScheduler => ServiceManager::TaskScheduler,
        });
        let service = Service::new(&name).manager(manager);
        let file = service.file()?;
        let shown = native_quoted(&file.to_string_lossy());
        let Action::Install { on_demand, print, options } = action else {
            service.uninstall()?;
            let stop = match manager {
                ServiceManager::Systemd => {
                    format!("\nto stop it now: systemctl --user stop {name}")
                }
                ServiceManager::TaskScheduler => {
                    "\na worker that is running goes on until you log out".into()
                }
                _ => String::new(),
            };
            app.out
                .json_or_line(&json!({ "removed": file }), format_args!("removed {shown}{stop}"))?;
            return Ok(Exit::Done);
        };

        if app.key()?.is_some() {
            if app.key_file.is_none() {
                bail!(
                    "a service cannot keep {KEY_VARIABLE} secret; put the key in a file, and give --key-file"
                );
            } else if !print {
                // A wrong key is refused now, and not at each start of the service.
                app.open_or_create().await?;
            }
        }
        let is_replaced = file.exists();
        let service = service.program(own_path()?).args(arguments(app, &options)?);
        let service = match manager {
            ServiceManager::TaskScheduler => for_task_scheduler(service, app)?,
            _ => (environment(app, print)?.into_iter())
                .fold(service, |it, (name, value)| it.env(name, value)),
        };
        if print {
            let text = service.text()?;
            app.out.json_or_line(&json!({ "file": file, "text": text }), text.trim_end())?;
            return Ok(Exit::Done);
        }
        let what = if on_demand {
            app.open_or_create().await?.register_wake_up(service.args(["--woken"])).await?;
            "whenever a task is due".to_owned()
        } else {
            service.install()?;
            format!("when you log in\nto start it now: {}", start_command(manager, &name, &shown))
        };
        if is_replaced {
            app.out.note(format_args!(
                "note: this replaces the service `{name}`; each queue needs a --name of its own"
            ));
        }
        let linger = (manager == ServiceManager::Systemd)
            .then_some("\nto start it at boot, before you log in: loginctl enable-linger");
        app.out.json_or_line(
            &json!({ "file": file }),
            format_args!(
                "wrote {shown}, which starts a worker {what}{}",
                linger.unwrap_or_default()
            ),
        )?;
        Ok(Exit::Done)
    }
}

/// A Task Scheduler task gets only the user's own environment, so everything else must be in its arguments.
fn for_task_scheduler(service: Service, app: &App) -> Result<Service> {
    let service = service.args(["--no-console"]);
    if app.url().is_none() {
        return Ok(service);
    }
    app.out.note(r"note: the service is given no password, and reads it from %APPDATA%\postgresql\pgpass.conf");
    Ok(service.args(["--db".into(), app.address()?]))
}

/// The path by which the program was called, if that resolves to this executable. A package manager
/// keeps such a link through an upgrade, but not its target.
fn own_path() -> Result<PathBuf> {
    let real = std::env::current_exe()?;
    let called = std::env::args_os().next().and_then(|name| which::which(name).ok());
    let called = called.and_then(|path| std::path::absolute(path).ok());
    Ok(called.filter(|path| path.canonicalize().ok() == real.canonicalize().ok()).unwrap_or(real))
}

fn arguments(
    app: &App,
    WorkerOptions { concurrency, groups, max_cpu, max_memory, debug }: &WorkerOptions,
) -> Result<Vec<String>> {
    let text = |path: PathBuf| {
        path.to_str()
            .map(str::to_owned)
            .with_context(|| format!("{} is not Unicode", path.display()))
    };
    let mut words = vec!["worker".into()];
    if app.url().is_none() {
        words.extend(["--db".into(), text(std::path::absolute(app.db()?)?)?]);
    }
    if let Some(file) = &app.key_file {
        words.extend(["--key-file".into(), text(std::path::absolute(file)?)?]);
    }
    words.extend(concurrency.map(|max| format!("--concurrency={max}")));
    words.extend(groups.iter().map(|group| format!("--group={group}")));
    words.extend(max_cpu.map(|percent| format!("--max-cpu={percent}")));
    words.extend(max_memory.map(|percent| format!("--max-memory={percent}")));
    words.extend(debug.then(|| "--debug".into()));
    Ok(words)
}

/// The service's environment. The queue's URL is passed here because every user of the machine can
/// read a command line. If the file is only printed, the password is left out.
fn environment(app: &App, is_printed: bool) -> Result<Vec<(&'static str, String)>> {
    let mut variables = vec![("PATH", std::env::var("PATH").unwrap_or_default())];
    if let Some(url) = app.url() {
        let shown = app.address()?;
        variables.push(("WORKCHAIN_DB", if is_printed { shown } else { url.into() }));
        let names = ["PGSSLMODE"].into_iter().chain((!is_printed).then_some("PGPASSWORD"));
        variables.extend(names.filter_map(|name| Some((name, std::env::var(name).ok()?))));
        for name in ["PGPASSFILE", "PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY"] {
            match std::env::var(name) {
                Ok(word) if word.is_empty() || word == "system" => variables.push((name, word)),
                Ok(path) => {
                    variables.push((name, std::path::absolute(path)?.display().to_string()))
                }
                Err(_) => {}
            }
        }
    }
    Ok(variables)
}
