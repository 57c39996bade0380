//! Letting a child of `fork` use SQLite, although other threads of its parent were doing so.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::MutexGuard;

use rusqlite::ffi;

use super::descriptors::{Descriptors, descriptors};

/// The mutexes that all connections share. A child would wait for ever for one that another thread held at the fork.
const MUTEXES: [c_int; 7] = [
    ffi::SQLITE_MUTEX_STATIC_MAIN,
    ffi::SQLITE_MUTEX_STATIC_OPEN,
    ffi::SQLITE_MUTEX_STATIC_VFS1,
    ffi::SQLITE_MUTEX_STATIC_PRNG,
    ffi::SQLITE_MUTEX_STATIC_LRU,
    ffi::SQLITE_MUTEX_STATIC_PMEM,
    ffi::SQLITE_MUTEX_STATIC_MEM,
];

thread_local! {
    static DURING_FORK: Cell<Option<MutexGuard<'static, Descriptors>>> = const { Cell::new(None) };
}

pub(super) fn install() {
    // SAFETY: the handlers do not unwind.
    unsafe {
        ffi::sqlite3_initialize();
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    }
}

extern "C" fn before() {
    // SQLite takes them in no fixed order, so none is held during a wait for another.
    // SAFETY: a static mutex always exists.
    let is_busy =
        |&id: &c_int| unsafe { ffi::sqlite3_mutex_try(ffi::sqlite3_mutex_alloc(id)) } != ffi::SQLITE_OK;
    while let Some(taken) = MUTEXES.iter().position(is_busy) {
        leave(&MUTEXES[..taken]);
        std::thread::yield_now();
    }
    let _ = DURING_FORK.try_with(|held| held.set(Some(descriptors())));
}

extern "C" fn in_parent() {
    drop(DURING_FORK.try_with(Cell::take));
    leave(&MUTEXES);
}

extern "C" fn in_child() {
    if let Ok(Some(mut descriptors)) = DURING_FORK.try_with(Cell::take) {
        descriptors.close_all();
    }
    leave(&MUTEXES);
}

fn leave(mutexes: &[c_int]) {
    for &id in mutexes {
        // SAFETY: this thread has entered it.
        unsafe { ffi::sqlite3_mutex_leave(ffi::sqlite3_mutex_alloc(id)) };
    }
}
