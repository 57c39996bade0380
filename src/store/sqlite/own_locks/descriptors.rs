//! The descriptors of the files that SQLite has open.
//!
//! Closing any descriptor of a file drops the POSIX locks that the other copy of SQLite has on it. So one that SQLite
//! closes is kept and used again, until nobody has a lock on the file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CStr, c_int, c_short};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::host::lock;

/// The numbers of a file's device and of its inode.
type FileId = (i128, i128);

pub(super) struct Descriptors {
    files: BTreeMap<FileId, File>,
    /// Those that SQLite has now.
    in_use: BTreeMap<RawFd, (FileId, Descriptor)>,
}

struct Descriptor {
    inner: OwnedFd,
    access: OFlags,
}

/// The fields are dropped in order, so the locks go last.
struct File {
    idle: Vec<Descriptor>,
    /// SQLite shares a file's locks among its connections, so all are taken through this one. It is never mapped, since
    /// a mapping that a child of `fork` inherits would keep the locks after the parent's death.
    for_locks: OwnedFd,
    users: usize,
}

pub(super) fn descriptors() -> MutexGuard<'static, Descriptors> {
    static ALL: Mutex<Descriptors> =
        Mutex::new(Descriptors { files: BTreeMap::new(), in_use: BTreeMap::new() });
    lock(&ALL)
}

fn id_of(status: &fs::Stat) -> FileId {
    (status.st_dev.into(), status.st_ino.into())
}

impl Descriptors {
    pub(super) fn open(&mut self, path: &CStr, flags: c_int, mode: c_int) -> Result<RawFd> {
        let flags = OFlags::from_bits_retain(flags.cast_unsigned());
        let (access, is_temporary) = (flags & OFlags::RWMODE, flags.contains(OFlags::EXCL));
        if !is_temporary
            && let Ok(id) = fs::stat(path).map(|status| id_of(&status))
            && let Some(file) = self.files.get_mut(&id)
            && let Some(place) = file.idle.iter().position(|it| it.access == access)
        {
            let descriptor = file.idle.swap_remove(place);
            return Ok(self.hand_out(id, descriptor));
        }
        let inner = fs::open(path, flags, Mode::from_bits_truncate(mode as _))?;
        let status = fs::fstat(&inner)?;
        // SQLite closes a descriptor at once if it has the number of a standard stream.
        if is_temporary
            || FileType::from_raw_mode(status.st_mode) != FileType::RegularFile
            || inner.as_raw_fd() < 3
        {
            return Ok(inner.into_raw_fd());
        }
        let id = id_of(&status);
        if let Entry::Vacant(entry) = self.files.entry(id) {
            let open = |access| fs::open(path, access | OFlags::CLOEXEC, Mode::empty());
            let for_locks = match open(OFlags::RDWR).or_else(|_| open(access)) {
                Ok(opened) if id_of(&fs::fstat(&opened)?) == id => opened,
                // The file has been replaced or deleted meanwhile. After this error, SQLite tries again.
                Ok(_) | Err(Errno::NOENT) => return Err(Errno::INTR),
                Err(error) => return Err(error),
            };
            entry.insert(File { idle: Vec::new(), for_locks, users: 0 });
        }
        Ok(self.hand_out(id, Descriptor { inner, access }))
    }

    fn hand_out(&mut self, id: FileId, descriptor: Descriptor) -> RawFd {
        let number = descriptor.inner.as_raw_fd();
        self.files.entry(id).and_modify(|file| file.users += 1);
        self.in_use.insert(number, (id, descriptor));
        number
    }

    /// The descriptor through which the file of this one is locked.
    pub(super) fn for_locks(&self, descriptor: RawFd) -> Option<RawFd> {
        let (id, _) = self.in_use.get(&descriptor)?;
        Some(self.files.get(id)?.for_locks.as_raw_fd())
    }

    /// Takes back a descriptor that SQLite closes, and returns whether it is one of these.
    pub(super) fn release(&mut self, descriptor: RawFd) -> bool {
        let Some((id, descriptor)) = self.in_use.remove(&descriptor) else { return false };
        if let Some(file) = self.files.get_mut(&id) {
            file.idle.push(descriptor);
            file.users -= 1;
            if file.users == 0 {
                let _ = file.lock_whole(libc::F_UNLCK as c_short);
            }
        }
        self.files.retain(|_, file| file.users > 0 || !file.take_for_closing());
        true
    }

    /// For a child of `fork`. It has no locks of its own yet, and must leave its parent's as they are.
    pub(super) fn close_all(&mut self) {
        self.in_use.clear();
        self.files.clear();
    }
}

impl File {
    fn lock_whole(&self, kind: c_short) -> std::io::Result<()> {
        // SAFETY: all zeros are a lock of the whole file, and the call reads only that.
        let code = unsafe {
            let lock = libc::flock { l_type: kind, ..std::mem::zeroed() };
            libc::fcntl(self.for_locks.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock)
        };
        if code == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    }

    /// Whether nobody has a lock on it. If so, nobody can take one until it is closed.
    fn take_for_closing(&self) -> bool {
        let is_held = |error: std::io::Error| {
            matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES))
        };
        !self.lock_whole(libc::F_WRLCK as c_short).is_err_and(is_held)
    }
}
