//! Syncing the log with `fdatasync`, on Linux.
//!
//! SQLite does that itself where it was built by its own scripts, but rusqlite's build calls `fsync`. That also
//! commits the file's new time to the file system's journal, which on ext4 more than doubles what a lone
//! commit writes. Both calls make the data and the length of the file durable.

#![allow(unsafe_code, reason = "rusqlite has no wrapper for a connection's files")]

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::{Connection, ffi};

use super::raw::control;
use crate::host::paths::with_suffix;

/// The methods of one connection's log. It must be dropped after that connection has closed.
#[repr(C)]
pub(super) struct LogSync {
    /// It comes first, so that a pointer to it is one to the whole.
    methods: ffi::sqlite3_io_methods,
    full_sync: unsafe extern "C" fn(*mut ffi::sqlite3_file, c_int) -> c_int,
    /// SQLite holds no lock on the log, so closing this descriptor drops none.
    log: File,
    has_synced_fully: AtomicBool,
}

impl LogSync {
    /// Call it once the connection has read in WAL mode. With `None`, the connection is as it was.
    pub(super) fn install(sqlite: &Connection, database: &Path) -> Option<Arc<Self>> {
        let (mut vfs, mut file) = (null_mut::<ffi::sqlite3_vfs>(), null_mut::<ffi::sqlite3_file>());
        // SAFETY: each operation writes one pointer, to what lives as long as the connection. The file has
        // methods only if it is open, and nothing else uses the connection meanwhile.
        unsafe {
            control(sqlite, ffi::SQLITE_FCNTL_VFS_POINTER, (&raw mut vfs).cast());
            control(sqlite, ffi::SQLITE_FCNTL_JOURNAL_POINTER, (&raw mut file).cast());
            // A VFS of the application's own may do more in a sync, or keep the log elsewhere.
            if !cfg!(target_os = "linux") || CStr::from_ptr(vfs.as_ref()?.zName) != c"unix" {
                return None;
            }
            let usual = *file.as_ref()?.pMethods.as_ref()?;
            let own = Arc::new(Self {
                methods: ffi::sqlite3_io_methods { xSync: Some(sync), ..usual },
                full_sync: usual.xSync?,
                log: File::open(with_suffix(database, "-wal")).ok()?,
                has_synced_fully: AtomicBool::new(false),
            });
            (*file).pMethods = Arc::as_ptr(&own).cast();
            Some(own)
        }
    }
}

/// # Safety
/// The file's methods are those of a live [`LogSync`].
unsafe extern "C" fn sync(file: *mut ffi::sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: that is the caller's promise.
    let own = unsafe { &*(*file).pMethods.cast::<LogSync>() };
    if own.has_synced_fully.load(Ordering::Relaxed) {
        return own.log.sync_data().map_or(ffi::SQLITE_IOERR_FSYNC, |()| ffi::SQLITE_OK);
    }
    // SQLite's first sync also puts the log's name on the disk.
    // SAFETY: it is the method that this file had.
    let code = unsafe { (own.full_sync)(file, flags) };
    own.has_synced_fully.store(code == ffi::SQLITE_OK, Ordering::Relaxed);
    code
}
