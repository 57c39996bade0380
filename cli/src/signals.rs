//! The signals that ask the program to stop.

use anyhow::Result;
use tokio::sync::mpsc;
use workchain::Worker;

use crate::app::Exit;

/// The signals that have been received. Once this exists, a signal no longer ends the process.
pub struct Signals(mpsc::UnboundedReceiver<Exit>);

impl Signals {
    #[cfg(unix)]
    pub fn catch() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        let (sender, receiver) = mpsc::unbounded_channel();
        let mut kinds = vec![
            (SignalKind::interrupt(), Exit::Interrupted),
            (SignalKind::terminate(), Exit::Terminated),
            (SignalKind::quit(), Exit::Terminated),
        ];
        if !ignores_hang_ups() {
            kinds.push((SignalKind::hangup(), Exit::Terminated));
        }
        for (kind, exit) in kinds {
            let (mut signals, sender) = (signal(kind)?, sender.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() && sender.send(exit).is_ok() {}
            });
        }
        Ok(Self(receiver))
    }

    #[cfg(windows)]
    pub fn catch() -> Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_logoff, ctrl_shutdown};

        let (sender, receiver) = mpsc::unbounded_channel();
        // Each kind of event has a type of its own.
        macro_rules! forward {
            ($($listen:ident => $exit:ident),*) => {$(
                let (mut signals, sender_of_kind) = ($listen()?, sender.clone());
                tokio::spawn(async move {
                    while signals.recv().await.is_some() && sender_of_kind.send(Exit::$exit).is_ok() {}
                });
            )*};
        }
        forward!(ctrl_c => Interrupted, ctrl_break => Interrupted);
        forward!(ctrl_close => Terminated, ctrl_logoff => Terminated, ctrl_shutdown => Terminated);
        Ok(Self(receiver))
    }

    /// Waits for the next signal, and returns the exit code for it.
    pub async fn next(&mut self) -> Exit {
        self.0.recv().await.unwrap_or(Exit::Terminated)
    }

    /// Shuts the worker down gracefully, and stops waiting for that if another signal comes.
    pub async fn shut_down(&mut self, worker: Worker) -> Result<()> {
        tokio::select! {
            outcome = worker.shutdown() => Ok(outcome?),
            _ = self.next() => Ok(()),
        }
    }
}

/// Whether SIGHUP is ignored, as it is under `nohup`.
#[cfg(unix)]
#[allow(unsafe_code, reason = "no safe wrapper reads a signal's action without setting one")]
fn ignores_hang_ups() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
