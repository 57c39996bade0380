//! Suggesting a command that starts a worker for the queue, now and in future.

use std::path::{Path, PathBuf};

use anyhow::Result;
use workchain::{Queue, Service, ServiceManager};
use workchain_flow::native_quoted;

use crate::app::{App, default_queue};

/// What a service is called unless it is given a `--name`.
pub const DEFAULT_SERVICE: &str = "workchain";

/// Prints the suggestion for a queue with no live worker, unless the system already starts one.
pub async fn offer_worker(app: &App, queue: &Queue, group: Option<&str>) -> Result<()> {
    if app.out.is_json || queue.wake_up().await?.is_some() {
        return Ok(());
    }
    let group = group.map(|group| format!(" --group {}", native_quoted(group))).unwrap_or_default();
    // A service takes a key only from a file.
    let can_have_service =
        has_service_manager() && (app.key_file.is_some() || app.key()?.is_none());
    let (until, command) = match can_have_service.then(|| service_command(app, &group)).flatten() {
        Some(command) => ("from now on", command),
        None if cfg!(unix) => {
            let worker = app.command(format_args!("worker{group}"));
            ("until this machine stops", format!("nohup {worker} >/dev/null 2>&1 &"))
        }
        None => ("while this window is open", app.command(format_args!("worker{group}"))),
    };
    app.out.note(format_args!("note: no worker is alive; to have tasks run {until}: {command}"));
    Ok(())
}

/// The line that installs a service for this queue, or starts the one that it has.
fn service_command(app: &App, group: &str) -> Option<String> {
    let (name, file, is_installed) = service_for(app)?;
    let manager = ServiceManager::default();
    let start = start_command(manager, &name, &native_quoted(&file.to_string_lossy()));
    if is_installed {
        return Some(start);
    }
    let name = if name == DEFAULT_SERVICE { String::new() } else { format!(" --name {name}") };
    if app.url().is_none() {
        return Some(app.command(format_args!("service install --on-demand{name}{group}")));
    }
    // Other machines could not set this one's timer, so a queue on a server needs a worker that stays.
    let install = app.command(format_args!("service install{name}{group}"));
    Some(match manager {
        ServiceManager::TaskScheduler => install,
        ServiceManager::Launchd => format!("{install} && {{ {start}; }}"),
        _ => format!("{install} && {start}"),
    })
}

/// The name and the file of this queue's service, and whether that is installed to stay running. It
/// never has the name of another queue's service, which it would replace.
fn service_for(app: &App) -> Option<(String, PathBuf, bool)> {
    let address = app.address().ok()?;
    let is_default = default_queue().is_some_and(|it| it == Path::new(&address));
    // The name of the file, or of the database.
    let stem = Path::new(address.split('?').next()?).file_stem()?.to_string_lossy();
    let stem = String::from_iter(stem.chars().filter(char::is_ascii_alphanumeric).take(40));
    let own = format!("{DEFAULT_SERVICE}-{}", if stem.is_empty() { "queue" } else { &stem });
    let numbered = (2..100).map(|number| format!("{own}-{number}"));
    for name in [DEFAULT_SERVICE.to_owned(), own.clone()].into_iter().chain(numbered) {
        let file = Service::new(&name).file().ok()?;
        let text = std::fs::read_to_string(&file).unwrap_or_default();
        // The address ends an argument of systemd, or an element of XML.
        let is_ours = ['"', '<'].iter().any(|end| text.contains(&format!("{address}{end}")));
        if is_ours || !file.exists() && (is_default || name != DEFAULT_SERVICE) {
            return Some((name, file, is_ours && !text.contains("--woken")));
        }
    }
    None
}

/// On Linux, containers and some distributions have no systemd for the user.
fn has_service_manager() -> bool {
    #[cfg(unix)]
    if ServiceManager::default() == ServiceManager::Systemd {
        let usual = || {
            let user = std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").ok()?);
            Some(format!("/run/user/{user}").into())
        };
        let folder = std::env::var_os("XDG_RUNTIME_DIR").or_else(usual);
        return folder.is_some_and(|folder| Path::new(&folder).join("systemd").is_dir());
    }
    true
}

/// The line that starts an installed service now. `file` is its file, quoted.
pub fn start_command(manager: ServiceManager, name: &str, file: &str) -> String {
    match manager {
        ServiceManager::Launchd => {
            format!(
                "launchctl bootout gui/$UID/{name} 2>/dev/null; until launchctl bootstrap gui/$UID {file}; do sleep 2; done"
            )
        }
        ServiceManager::TaskScheduler => {
            let task = format!("{name}-{}", std::env::var("USERNAME").unwrap_or_default());
            format!("schtasks /Run /TN {}", native_quoted(&task))
        }
        _ => format!("systemctl --user daemon-reload && systemctl --user restart {name}"),
    }
}
