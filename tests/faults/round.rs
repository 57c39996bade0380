//! What every harness shares: its seed, its length, and a bound on its waits.

use std::path::PathBuf;

use fastrand::Rng;
use tempfile::TempDir;

use crate::support::*;

pub fn is_long() -> bool {
    is_switched_on("WORKCHAIN_LONG")
}

pub fn is_switched_on(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

pub fn quick_or_long<T>(quick: T, long: T) -> T {
    if is_long() { long } else { quick }
}

/// The seed fixes a harness's own choices. How threads and processes interleave still varies.
pub fn seeded() -> Rng {
    let seed = match std::env::var("WORKCHAIN_SEED") {
        Ok(seed) => seed.parse().expect("WORKCHAIN_SEED is a number"),
        Err(_) => quick_or_long(1, fastrand::u64(..)),
    };
    // The test runner shows this if the test fails.
    let long = quick_or_long("", " WORKCHAIN_LONG=1");
    eprintln!("to reproduce: WORKCHAIN_SEED={seed}{long}");
    Rng::with_seed(seed)
}

/// Turns a hang into a failure, which shows the seed. No machine is slow enough to need this long.
pub async fn unless_hung<T>(waiting: impl IntoFuture<Output = T>) -> T {
    let patience = quick_or_long(secs(100), mins(20));
    tokio::time::timeout(patience, waiting).await.expect("what was waited for never came")
}

/// A new folder, and the path for a queue in it, with links resolved as SQLite will resolve them.
pub fn new_path() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = dunce::canonicalize(folder.path()).unwrap().join("jobs.db");
    (folder, path)
}

/// Such as `jobs.db-wal`.
pub fn beside(database: &std::path::Path, suffix: &str) -> PathBuf {
    format!("{}{suffix}", database.display()).into()
}

/// Copies a file that a queue has open. On Unix, closing it in this process would drop SQLite's locks.
pub fn copy_in_use(from: &std::path::Path, to: &std::path::Path) {
    if cfg!(unix) {
        assert!(std::process::Command::new("cp").args([from, to]).status().unwrap().success());
    } else {
        std::fs::write(to, std::fs::read(from).unwrap()).unwrap();
    }
}
