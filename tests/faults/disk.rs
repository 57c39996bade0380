//! One folder's disk: it keeps a trace of what SQLite does there, and fails or stalls on request.

use std::ffi::c_int;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use workchain::rusqlite::ffi;

use crate::round::unless_hung;

#[derive(Debug, Clone)]
pub enum Change {
    /// It makes the file if there is none.
    Open,
    Write {
        at: usize,
        bytes: Vec<u8>,
    },
    Truncate(usize),
    Sync {
        and_folder: bool,
    },
    Delete {
        and_sync_folder: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A write stores its first half, and then finds no room.
    Full,
    /// Nothing is done.
    Broken,
    /// It is done, and reported as failed all the same.
    DoneButDenied,
    /// A whole commit takes effect, and is reported as failed. For this fault, the changes that
    /// are counted are commits.
    Unconfirmed,
}

#[derive(Debug, Clone, Default)]
struct Status {
    changes: usize,
    failing: Option<(Fault, Range<usize>)>,
    /// It begins to count at the next checkpoint.
    failing_later: Option<(Fault, Range<usize>)>,
    checkpoints: usize,
    failures: usize,
    locks_met: usize,
    is_stalled: bool,
}

impl Status {
    fn refusals(&self) -> usize {
        self.failures + self.locks_met
    }
}

pub struct Disk {
    folder: PathBuf,
    trace: Mutex<Vec<(String, Change)>>,
    status: watch::Sender<Status>,
}

impl Disk {
    /// Call it before the database is opened.
    pub fn under(database: &Path) -> Arc<Self> {
        let folder = database.parent().unwrap().to_owned();
        let disk = Arc::new(Self { folder, trace: Mutex::default(), status: Default::default() });
        crate::vfs::enrol(&disk);
        disk
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The changes that have been made, each with the name of its file.
    pub fn trace(&self) -> Vec<(String, Change)> {
        self.trace.lock().unwrap().clone()
    }

    pub fn trace_length(&self) -> usize {
        self.trace.lock().unwrap().len()
    }

    /// `changes` counts writes, syncs, truncations and deletions, from the disk's first.
    pub fn fail(&self, fault: Fault, changes: Range<usize>) {
        self.status.send_modify(|status| status.failing = Some((fault, changes)));
    }

    /// As [`fail`](Self::fail), but `changes` counts from the start of the next checkpoint.
    pub fn fail_from_checkpoint(&self, fault: Fault, changes: Range<usize>) {
        self.status.send_modify(|status| status.failing_later = Some((fault, changes)));
    }

    /// How often SQLite has begun to copy the log into the database.
    pub fn checkpoints(&self) -> usize {
        self.status.borrow().checkpoints
    }

    /// Every change waits, until the guard is dropped.
    pub fn stall(&self) -> impl Drop {
        struct Stall<'a>(&'a Disk);
        impl Drop for Stall<'_> {
            fn drop(&mut self) {
                self.0.status.send_modify(|status| status.is_stalled = false);
            }
        }
        self.status.send_modify(|status| status.is_stalled = true);
        Stall(self)
    }

    pub fn mend(&self) {
        self.status.send_modify(|status| status.failing = None);
    }

    pub fn failures(&self) -> usize {
        self.status.borrow().failures
    }

    /// Changes that it failed, and locks that were found taken.
    pub fn refusals(&self) -> usize {
        self.status.borrow().refusals()
    }

    pub async fn until_it_refuses(&self) {
        let (before, mut status) = (self.refusals(), self.status.subscribe());
        unless_hung(status.wait_for(|status| status.refusals() > before)).await.unwrap();
    }

    pub fn opened(&self, name: &str) {
        self.trace.lock().unwrap().push((name.to_owned(), Change::Open));
    }

    pub fn met_a_lock(&self) {
        self.status.send_modify(|status| status.locks_met += 1);
    }

    pub fn began_a_checkpoint(&self) {
        self.status.send_modify(|status| {
            status.checkpoints += 1;
            if let Some((fault, Range { start, end })) = status.failing_later.take() {
                status.failing = Some((fault, status.changes + start..status.changes + end));
            }
        });
    }

    /// Has `real` make as much of the change as is to be made, and returns SQLite's result code.
    pub fn make(
        &self,
        name: &str,
        mut change: Change,
        real: impl FnOnce(&Change) -> c_int,
    ) -> c_int {
        let fault = self.next_fault(false);
        let failure = match change {
            Change::Write { .. } if fault == Some(Fault::Full) => ffi::SQLITE_FULL,
            Change::Write { .. } | Change::Open => ffi::SQLITE_IOERR_WRITE,
            Change::Truncate(_) => ffi::SQLITE_IOERR_TRUNCATE,
            Change::Sync { .. } => ffi::SQLITE_IOERR_FSYNC,
            Change::Delete { .. } => ffi::SQLITE_IOERR_DELETE,
        };
        match (fault, &mut change) {
            (None | Some(Fault::DoneButDenied), _) => {}
            (Some(Fault::Full), Change::Write { bytes, .. }) => {
                bytes.truncate(bytes.len().div_ceil(2))
            }
            _ => return failure,
        }
        let code = real(&change);
        // Only now, so that whatever is acknowledged during a sync counts as before it.
        if code == ffi::SQLITE_OK {
            self.trace.lock().unwrap().push((name.to_owned(), change));
        }
        if fault.is_some() { failure } else { code }
    }

    /// Whether a commit that has taken effect is reported as one that has.
    pub fn confirms_a_commit(&self) -> bool {
        self.next_fault(true).is_none()
    }

    fn next_fault(&self, is_commit: bool) -> Option<Fault> {
        let counts_commits = matches!(self.status.borrow().failing, Some((Fault::Unconfirmed, _)));
        if is_commit != counts_commits {
            return None;
        }
        let mut status = self.status.subscribe();
        let moving = tokio::task::coop::unconstrained(status.wait_for(|status| !status.is_stalled));
        drop(pollster::block_on(moving));
        let mut fault = None;
        self.status.send_modify(|status| {
            let failing =
                status.failing.as_ref().filter(|(_, when)| when.contains(&status.changes));
            fault = failing.map(|(fault, _)| *fault);
            status.changes += 1;
            status.failures += usize::from(fault.is_some());
        });
        fault
    }
}
