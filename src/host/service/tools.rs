//! What the service managers share: their files, their commands, and XML.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A manager that hangs must not hold up the queue for ever.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason.into())
}

pub(super) fn home() -> io::Result<PathBuf> {
    std::env::home_dir().ok_or_else(|| io::Error::other("there is no home folder"))
}

/// For the files that the manager does not look for by itself.
pub(super) fn own_folder() -> io::Result<PathBuf> {
    let folder = crate::host::paths::data_folder().map(|folder| folder.join("services"));
    folder.ok_or_else(|| io::Error::other("there is no home folder"))
}

pub(super) fn user_id() -> u32 {
    #[cfg(unix)]
    return rustix::process::getuid().as_raw();
    #[cfg(not(unix))]
    0
}

/// Replaces the file whole. Only its owner can read it, since it can hold a password.
pub(super) fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes).and_then(|()| draft.as_file().sync_all())?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Runs one of the manager's commands. Its error has what the command printed.
pub(super) fn run(command: &mut Command) -> io::Result<()> {
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(
        command,
        windows_sys::Win32::System::Threading::CREATE_NO_WINDOW,
    );
    let program = command.get_program().display().to_string();
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child =
        child.map_err(|error| io::Error::other(format!("could not start {program}: {error}")))?;
    let began = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(2)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                return Err(io::Error::other(format!("{program} did not answer in {PATIENCE:?}")));
            }
        }
    };
    if status.success() {
        return Ok(());
    }
    let mut printed = Vec::new();
    child.stderr.iter_mut().try_for_each(|errors| errors.read_to_end(&mut printed).map(drop))?;
    Err(io::Error::other(format!(
        "{program} failed ({status}): {}",
        String::from_utf8_lossy(&printed).trim()
    )))
}

/// The text as the content of an element.
pub(super) fn xml(text: &str) -> io::Result<String> {
    if text.contains(|it: char| it.is_control() && !matches!(it, '\t' | '\n')) {
        return Err(invalid(
            "an argument or a variable has a control character, which XML cannot hold",
        ));
    }
    Ok(text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}
