//! What keeps a child of `fork` from harming its parent's queues.
//!
//! The child has none of the parent's threads, and none of its locks on a database, though SQLite
//! believes that it has them. It would also keep a worker's lock file locked after the parent's death.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once};

use super::lock;

static FORKS: AtomicU32 = AtomicU32::new(0);
/// It is locked during a fork, so the child finds it whole.
static OPEN: Mutex<Open> = Mutex::new(Open { lock_files: Vec::new(), databases: Vec::new() });

struct Open {
    lock_files: Vec<Arc<File>>,
    databases: Vec<(Process, PathBuf)>,
}

fn open() -> MutexGuard<'static, Open> {
    install_handlers();
    lock(&OPEN)
}

fn install_handlers() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(handlers::install);
}

/// A process, as told from its parent and its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        install_handlers();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// How many forks lie between the start of the program and this process.
    pub(crate) fn depth(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Notes that this process has a database file open, until it is dropped.
#[derive(Debug)]
pub(crate) struct OpenDatabase((Process, PathBuf));

impl OpenDatabase {
    /// `path` must have its links resolved.
    pub(crate) fn new(path: &Path) -> Self {
        let entry = (Process::current(), path.to_owned());
        open().databases.push(entry.clone());
        Self(entry)
    }

    /// Whether a parent had it open when it forked.
    pub(crate) fn is_inherited(path: &Path) -> bool {
        let Ok(path) = super::paths::canonicalize(path) else { return false };
        open().databases.iter().any(|(process, open)| !process.is_current() && *open == path)
    }
}

impl Drop for OpenDatabase {
    fn drop(&mut self) {
        let databases = &mut open().databases;
        databases
            .iter()
            .position(|entry| *entry == self.0)
            .map(|place| databases.swap_remove(place));
    }
}

/// A file that a child closes as it is forked.
#[derive(Debug)]
pub(super) struct UninheritedFile(pub Arc<File>);

impl UninheritedFile {
    pub(super) fn new(create: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        let mut open = open();
        let file = Arc::new(create()?);
        open.lock_files.push(file.clone());
        Ok(Self(file))
    }
}

impl Drop for UninheritedFile {
    fn drop(&mut self) {
        open().lock_files.retain(|file| !Arc::ptr_eq(file, &self.0));
    }
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "no safe interface registers handlers for a fork")]
mod handlers {
    use std::cell::Cell;
    use std::os::fd::AsRawFd;

    use super::{FORKS, MutexGuard, OPEN, Open, Ordering, lock};

    thread_local! {
        static DURING_FORK: Cell<Option<MutexGuard<'static, Open>>> = const { Cell::new(None) };
    }

    pub(super) fn install() {
        // SAFETY: the handlers do not unwind, and the child's neither allocates nor waits.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }

    extern "C" fn before() {
        let _ = DURING_FORK.try_with(|held| held.set(Some(lock(&OPEN))));
    }

    extern "C" fn in_parent() {
        drop(DURING_FORK.try_with(Cell::take));
    }

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        if let Ok(Some(mut open)) = DURING_FORK.try_with(Cell::take) {
            for file in open.lock_files.drain(..) {
                // SAFETY: this reference is leaked, so the file is never dropped and closed again.
                unsafe { libc::close(file.as_raw_fd()) };
                std::mem::forget(file);
            }
        }
    }
}

#[cfg(not(unix))]
mod handlers {
    pub(super) fn install() {}
}
