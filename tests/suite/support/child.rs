//! Real child processes. A test runs this same binary again, filtered to itself, and the copy sees
//! that it has a role to play.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};

use super::symlink;

const MARK: &str = "@@ ";

/// In a child: its role, and the path that it was given.
pub fn role() -> Option<(String, PathBuf)> {
    Some((
        std::env::var("WORKCHAIN_TEST_ROLE").ok()?,
        std::env::var_os("WORKCHAIN_TEST_PATH")?.into(),
    ))
}

/// In a child: sends a line to the parent.
pub fn say(line: impl std::fmt::Display) {
    println!("\n{MARK}{line}");
}

/// In a child: ends when the parent closes its standard input, or dies.
pub async fn until_dismissed() {
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

/// It is killed when it is dropped.
pub struct Child {
    process: std::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Call it on the test's own thread, which has the test's name.
    pub fn spawn(role: &str, path: &Path) -> Self {
        Self::spawn_under(&[], role, path)
    }

    /// `wrapper` is a command to put in front, such as `unshare --net`.
    pub fn spawn_under(wrapper: &[&str], role: &str, path: &Path) -> Self {
        let exe = std::env::current_exe().unwrap().into_os_string();
        // A binary for another processor needs its emulator.
        let emulator = std::env::var_os("WORKCHAIN_TEST_EMULATOR");
        let mut words = wrapper.iter().map(Into::into).chain(emulator).chain([exe]);
        Self::spawn_as(Command::new(words.next().unwrap()).args(words), role, path)
    }

    /// Under another file name, which is made in `folder`.
    pub fn spawn_named(name: &str, folder: &Path, role: &str, path: &Path) -> Self {
        let exe = folder.join(name).with_extension(std::env::consts::EXE_EXTENSION);
        if !exe.exists() {
            let own = std::env::current_exe().unwrap();
            if cfg!(unix) { symlink(own, &exe) } else { std::fs::copy(own, &exe).map(drop) }
                .unwrap();
        }
        let mut words = std::env::var_os("WORKCHAIN_TEST_EMULATOR").into_iter().chain([exe.into()]);
        Self::spawn_as(Command::new(words.next().unwrap()).args(words), role, path)
    }

    fn spawn_as(command: &mut Command, role: &str, path: &Path) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut process = command
            .args([&test, "--exact", "--nocapture", "--include-ignored"])
            .env("WORKCHAIN_TEST_ROLE", role)
            .env("WORKCHAIN_TEST_PATH", path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// The next line that it says, or `None` once it has ended.
    pub fn hear(&mut self) -> Option<String> {
        self.lines.find_map(|line| Some(line.ok()?.strip_prefix(MARK)?.to_owned()))
    }

    #[allow(dead_code, reason = "only the fault tests use it")]
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Stops all its threads where they are, or lets them go on.
    #[cfg(unix)]
    pub fn set_stopped(&self, is_stopped: bool) {
        use rustix::process::{Pid, Signal, kill_process};

        kill_process(
            Pid::from_child(&self.process),
            if is_stopped { Signal::STOP } else { Signal::CONT },
        )
        .unwrap();
    }

    #[cfg(windows)]
    #[allow(unsafe_code)]
    pub fn set_stopped(&self, is_stopped: bool) {
        use std::os::windows::io::{AsRawHandle, RawHandle};

        #[link(name = "ntdll")]
        unsafe extern "system" {
            fn NtSuspendProcess(process: RawHandle) -> i32;
            fn NtResumeProcess(process: RawHandle) -> i32;
        }
        let call = if is_stopped { NtSuspendProcess } else { NtResumeProcess };
        // SAFETY: the handle is open.
        assert_eq!(unsafe { call(self.process.as_raw_handle()) }, 0);
    }

    /// Whether a process that has ended was [killed](Self::kill).
    #[allow(dead_code, reason = "only the fault tests use it")]
    pub fn was_killed(status: ExitStatus) -> bool {
        #[cfg(unix)]
        return std::os::unix::process::ExitStatusExt::signal(&status) == Some(9);
        #[cfg(windows)]
        return status.code() == Some(1);
    }

    /// SIGKILL, or `TerminateProcess`.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Closes its standard input, and waits for its end. Returns what else it said.
    pub fn finish(&mut self) -> (ExitStatus, Vec<String>) {
        drop(self.process.stdin.take());
        let said = std::iter::from_fn(|| self.hear()).collect();
        (self.process.wait().unwrap(), said)
    }

    #[track_caller]
    pub fn succeed(&mut self) -> Vec<String> {
        let (status, said) = self.finish();
        assert!(status.success(), "the child ended with {status}, after saying {said:?}");
        said
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
