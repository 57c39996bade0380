//! What the suites share.

pub mod child;
mod events;
mod rig;

use std::path::Path;
use std::time::{Duration, SystemTime};

pub use events::Events;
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

/// The server, while the whole suite is being run on PostgreSQL.
pub fn store_under_test() -> Option<String> {
    std::env::var("WORKCHAIN_TEST_STORE").ok()
}

/// On the real clock, and on the store that is under test.
pub async fn temporary() -> Queue {
    match store_under_test() {
        Some(url) => Queue::builder().temporary_on(&url).await.unwrap(),
        None => Queue::temporary().await.unwrap(),
    }
}

/// The number of rows in one of the queue's tables, on either store.
pub async fn rows_in(queue: &Queue, table: &str) -> i64 {
    #[cfg(feature = "postgres")]
    if let Some(server) = store_under_test() {
        let own: postgres::Url = queue.address().parse().unwrap();
        let client = server.parse::<postgres::Url>().unwrap().connect().await.unwrap();
        let sql = format!("SELECT count(*) FROM {}.{table}", own.schema().unwrap());
        return client.query_one(&sql, &[]).await.unwrap().get(0);
    }
    number(&connect(queue), &format!("SELECT count(*) FROM {table}"))
}

/// Another program's connection to the queue's file.
pub fn connect(queue: &Queue) -> rusqlite::Connection {
    rusqlite::Connection::open(queue.path().unwrap()).unwrap()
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

/// On Windows it needs developer mode, or an administrator.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> std::io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    match std::path::PathBuf::from_iter(target.as_ref().components()) {
        target if target.is_dir() => std::os::windows::fs::symlink_dir(target, link),
        target => std::os::windows::fs::symlink_file(target, link),
    }
}
