//! Keeping a file to one side of a folder that is shared with a virtual machine or a cluster.
//! Neither locks nor SQLite's shared memory reach the other side, so two sides would damage it.
//!
//! Each side leaves marks in `jobs.db-workchain/sides`:
//!
//! - A host cannot tell that its folder is shared. So every open on a local disk sees to it that
//!   the empty file `local` is there, which means "in use" for as long as `jobs.db-shm` exists.
//! - Each open on a shared file system has a file `BOOT.RANDOM`, named after its kernel's boot id.
//!   Its length changes as a heartbeat, which takes no room on a full disk.
//!
//! An opener leaves its own mark and then looks for others, so two that come at once cannot both
//! miss each other.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{CoordinationDir, network_fs, paths};

const LOCAL: &str = "local";
const BEAT: Duration = Duration::from_millis(250);
/// A heartbeat that stands still for this long is of a process that has died.
const SILENCE: Duration = Duration::from_secs(4);
/// A guest sees the host's changes up to a second late, and an open takes a moment to make `-shm`.
const SETTLING: Duration = Duration::from_millis(1200);
/// A mark of our own side that is this old was left by a kill.
const ABANDONED: Duration = Duration::from_secs(60);

pub(crate) enum Refusal {
    /// Another side has the file open. If that cannot be told from a kill, this is its mark.
    InUse {
        mark: Option<PathBuf>,
    },
    Failed(io::Error),
}

/// This side's right to the file, until it is dropped.
pub(crate) struct Side {
    marks: MarkFiles,
    /// Whether the mark goes when this does.
    removes_mark: bool,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Side {
    /// `database` must exist, and have its links resolved. It can block for some seconds after
    /// another side has used the file.
    pub(crate) fn take(database: &Path) -> Result<Self, Refusal> {
        let marks = MarkFiles::of(database, network_fs::is_shared(database).then(boot_id));
        let mut side = Self { marks, removes_mark: false, heartbeat: None };
        let mut found = side.marks.list();
        if side.marks.boot.is_none() && found == [LOCAL] {
            return Ok(side);
        }
        loop {
            side.marks.outwait(side.marks.of_other_machines(&found))?;
            side.removes_mark = !side.marks.own.exists();
            match side.marks.leave_own() {
                Err(error) if side.marks.boot.is_some() => return Err(Refusal::Failed(error)),
                // A local queue must open even where no mark can be made.
                _ => {}
            }
            found = side.marks.list();
            if side.marks.of_other_machines(&found).is_empty() {
                break;
            }
            // Both give way, and one of them comes back first.
            side.withdraw();
            thread::sleep(Duration::from_millis(fastrand::u64(10..200)));
        }
        if side.marks.boot.is_some() {
            side.marks.clear_local(&found)?;
            side.marks.sweep(&found);
            side.start_heartbeat().map_err(Refusal::Failed)?;
        }
        Ok(side)
    }

    /// Call it once the file has been opened. Otherwise nothing is left beside a refused file.
    pub(crate) fn confirm(&mut self) {
        if self.marks.boot.is_none() {
            self.removes_mark = false;
            // Another process of this side may have taken it back, after an open that failed.
            if !self.marks.own.exists() {
                let _ = self.marks.leave_own();
            }
        }
    }

    fn start_heartbeat(&mut self) -> io::Result<()> {
        let ((stop, stopped), marks) = (mpsc::channel(), self.marks.clone());
        let beat = move || {
            for length in (1..256).cycle() {
                // If it fails, the next one may not.
                let _ = marks.leave_own().and_then(|mark| mark.set_len(length));
                if stopped.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        };
        let thread = thread::Builder::new().name("workchain-heartbeat".into()).spawn(beat)?;
        self.heartbeat = Some((stop, thread));
        Ok(())
    }

    fn withdraw(&mut self) {
        if std::mem::take(&mut self.removes_mark) {
            let _ = fs::remove_file(&self.marks.own);
        }
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
            self.withdraw();
        } else if self.removes_mark {
            self.withdraw();
            // Each fails unless the folder is empty.
            let _ = fs::remove_dir(&self.marks.folder);
            let _ = fs::remove_dir(&self.marks.files.folder);
        }
    }
}

#[derive(Clone)]
struct MarkFiles {
    files: CoordinationDir,
    folder: PathBuf,
    shared_memory: PathBuf,
    /// `None` on a local disk.
    boot: Option<String>,
    own: PathBuf,
}

impl MarkFiles {
    fn of(database: &Path, boot: Option<String>) -> Self {
        let files = CoordinationDir::of(database);
        let folder = files.folder.join("sides");
        let own = folder.join(match &boot {
            Some(boot) => format!("{boot}.{:016x}", fastrand::u64(..)),
            None => LOCAL.to_owned(),
        });
        Self { files, folder, shared_memory: paths::with_suffix(database, "-shm"), boot, own }
    }

    fn list(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn leave_own(&self) -> io::Result<fs::File> {
        self.files.create(&self.own)
    }

    fn of_other_machines(&self, found: &[String]) -> Vec<PathBuf> {
        let is_other =
            |name: &&String| boot_of(name).is_some_and(|it| Some(it) != self.boot.as_deref());
        found.iter().filter(is_other).map(|name| self.folder.join(name)).collect()
    }

    /// Refuses if one of these heartbeats moves, and removes those that stand still.
    fn outwait(&self, marks: Vec<PathBuf>) -> Result<(), Refusal> {
        // Opening it, unlike asking by its name, makes a guest forget what it has cached.
        let length = |mark: &Path| Some(fs::File::open(mark).ok()?.metadata().ok()?.len());
        let mut watched = Vec::from_iter(marks.into_iter().map(|mark| (length(&mark), mark)));
        let started = Instant::now();
        while !watched.is_empty() && started.elapsed() < SILENCE {
            thread::sleep(BEAT / 5);
            watched.retain(|(_, mark)| mark.exists());
            if watched.iter().any(|(then, mark)| length(mark).is_some_and(|it| Some(it) != *then)) {
                return Err(Refusal::InUse { mark: None });
            }
        }
        watched.iter().try_for_each(|(_, mark)| remove(mark))
    }

    /// Refuses if the host may have the file open, and otherwise removes the host's mark.
    fn clear_local(&self, found: &[String]) -> Result<(), Refusal> {
        if !found.iter().any(|name| name == LOCAL) {
            return Ok(());
        }
        thread::sleep(SETTLING);
        let mark = self.folder.join(LOCAL);
        // In this order, since a process of our own side removes the mark before it makes `-shm`.
        if self.shared_memory.exists() && mark.exists() {
            return Err(Refusal::InUse { mark: Some(mark) });
        }
        remove(&mark)
    }

    /// A process that lives after all makes its mark again at its next beat.
    fn sweep(&self, found: &[String]) {
        let marks = found.iter().filter(|name| boot_of(name) == self.boot.as_deref());
        for mark in marks.map(|name| self.folder.join(name)).filter(|mark| *mark != self.own) {
            let age = fs::metadata(&mark).and_then(|it| it.modified()).map(|it| it.elapsed());
            if matches!(age, Ok(Ok(age)) if age > ABANDONED) {
                let _ = fs::remove_file(mark);
            }
        }
    }
}

fn remove(mark: &Path) -> Result<(), Refusal> {
    match fs::remove_file(mark) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Refusal::Failed(error)),
        _ => Ok(()),
    }
}

/// `None` if it is not the name of a heartbeat, as that of a file which a desktop leaves is not.
fn boot_of(name: &str) -> Option<&str> {
    let (boot, random) = name.split_once('.')?;
    (random.len() == 16 && u64::from_str_radix(random, 16).is_ok()).then_some(boot)
}

/// Containers that share a kernel share its locks, and have the same id.
fn boot_id() -> String {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_else(|_| super::machine_id()).replace(|it: char| !it.is_ascii_alphanumeric(), "")
}
