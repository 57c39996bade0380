//! A child in a process group of its own, with both its streams in one pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::LazyLock;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;

use super::guardian::Ward;
use super::outputs::Printed;
use super::tree::Tree;
use super::workspace::Leader;

/// No pipe holds more, so what comes after this is from a process that has left the group.
const FULLEST_PIPE: u64 = 1 << 20;

pub(super) struct Child {
    process: tokio::process::Child,
    group: Pid,
    scratch: PathBuf,
    /// `None` at the end of the output.
    pipe: Option<Receiver>,
    has_ended: bool,
    _ward: Ward,
}

impl Child {
    /// Standard output goes to `answer`, if there is one.
    pub(super) fn spawn(
        mut command: Command,
        scratch: PathBuf,
        answer: Option<File>,
    ) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(Receiver::from_owned_fd(reader.into())?);
        match answer {
            Some(file) => command.stdout(file),
            None => command.stdout(writer.try_clone()?),
        };
        leave_our_group(command.stderr(writer));
        Ward::start_guardian();
        let process = command.spawn()?;
        let id = process.id().ok_or_else(|| io::Error::other("it has no process id"))?;
        Ok(Self {
            process,
            group: Pid::from_raw(id.cast_signed()),
            scratch,
            pipe,
            has_ended: false,
            _ward: Ward::of(id),
        })
    }

    pub(super) fn id(&self) -> u32 {
        self.group.as_raw().cast_unsigned()
    }

    pub(super) async fn wait(&mut self, printed: &mut Printed<'_>) -> io::Result<ExitStatus> {
        reading(&mut self.pipe, printed, self.process.wait()).await
    }

    /// Returns when nothing of it is left. A stop reaches all that it started. After an exit of its
    /// own, a daemon that has left the group is let be. Says whether it ended what had stayed.
    pub(super) async fn end(
        &mut self,
        is_stopped: bool,
        printed: &mut Printed<'_>,
    ) -> io::Result<bool> {
        let mut has_cut_short = false;
        if is_stopped {
            reading(
                &mut self.pipe,
                printed,
                Tree::of_child(self.group, self.scratch.clone()).end(),
            )
            .await?;
            self.process.try_wait()?;
        } else if killpg(self.group, None).is_ok() {
            has_cut_short =
                reading(&mut self.pipe, printed, Tree::left_in(self.group).end()).await?;
        }
        self.has_ended = true;
        if let Some(pipe) = self.pipe.take() {
            let mut rest = Vec::new();
            // It fails when the pipe is empty and still open, and has read all there is by then.
            let _ =
                File::from(pipe.into_nonblocking_fd()?).take(FULLEST_PIPE).read_to_end(&mut rest);
            printed.take(&rest);
        }
        Ok(has_cut_short)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = killpg(self.group, Signal::SIGKILL);
        }
    }
}

/// A program that asked at our terminal would be stopped for ever, so with one it gets a session of
/// its own, and fails at once. A plain group is quicker to start.
#[allow(unsafe_code, reason = "the standard library has no stable way to start a session")]
pub(super) fn leave_our_group(command: &mut Command) {
    static HAS_TERMINAL: LazyLock<bool> = LazyLock::new(|| File::open("/dev/tty").is_ok());
    if *HAS_TERMINAL {
        // SAFETY: `setsid` is one system call, and takes no lock and no memory.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    } else {
        command.process_group(0);
    }
}

/// Keeps the pipe empty until `work` is done, or a program could block in a write for ever.
async fn reading<T>(
    pipe: &mut Option<Receiver>,
    printed: &mut Printed<'_>,
    work: impl Future<Output = T>,
) -> T {
    let (mut work, mut buffer) = (std::pin::pin!(work), Vec::with_capacity(64 << 10));
    while let Some(open) = pipe {
        buffer.clear();
        tokio::select! {
            biased;
            done = &mut work => return done,
            read = open.read_buf(&mut buffer) => match read {
                Ok(1..) => printed.take(&buffer),
                _ => *pipe = None,
            },
        }
    }
    work.await
}

pub(super) async fn end_orphans(scratch: PathBuf, leader: Option<Leader>) -> io::Result<()> {
    Tree::of_record(scratch, leader).end().await.map(drop)
}
