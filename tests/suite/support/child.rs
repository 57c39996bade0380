//! Real child processes. A test runs this same binary again, filtered to itself, and the copy sees
//! that it has a role to play.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};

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
        let test = std::thread::current().name().unwrap().to_owned();
        let exe = std::env::current_exe().unwrap().into_os_string();
        let mut words = wrapper.iter().map(Into::into).chain([exe]);
        let mut process = Command::new(words.next().unwrap())
            .args(words)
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

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// SIGKILL.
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
