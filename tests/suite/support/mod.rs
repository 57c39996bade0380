//! What the suites share.

pub mod child;
mod rig;

use std::time::{Duration, SystemTime};

pub use rig::{Latch, Rig, job, jobs};
pub use serde_json::{Value, json};
pub use workchain::*;

pub const MILLI: Duration = Duration::from_millis(1);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn mins(minutes: u64) -> Duration {
    secs(minutes * 60)
}

pub const fn hours(hours: u64) -> Duration {
    mins(hours * 60)
}

pub const fn days(days: u64) -> Duration {
    hours(days * 24)
}

pub fn at(text: &str) -> SystemTime {
    text.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

/// Waits for a work to be as `wanted` says, whichever process makes it so.
pub async fn until(queue: &Queue, id: WorkId, wanted: impl Fn(&WorkInfo) -> bool) -> WorkInfo {
    let mut changes = queue.watch(id);
    loop {
        let work = changes.next().await.unwrap();
        if wanted(&work) {
            return work;
        }
    }
}

pub fn is(state: State) -> impl Fn(&WorkInfo) -> bool {
    move |work| work.state() == state
}

/// Another program's connection to the queue's file.
pub fn connect(queue: &Queue) -> rusqlite::Connection {
    rusqlite::Connection::open(queue.path()).unwrap()
}

pub fn number(db: &rusqlite::Connection, sql: &str) -> i64 {
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words), "{error:?} says: {error}");
    error
}
