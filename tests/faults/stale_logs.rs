//! A backup that is copied by hand over a file whose log is still there.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::TempDir;

use crate::round::*;
use crate::support::*;

/// A queue's files as a kill leaves them, and a backup that was made earlier.
pub struct Killed {
    pub path: PathBuf,
    pub backup: PathBuf,
    _folder: TempDir,
}

impl Killed {
    /// The backup has one work. Of the `later` ones, only the last is in the log alone.
    pub async fn after_a_backup(later: usize) -> Self {
        let ((_live, live), (folder, path)) = (new_path(), new_path());
        let backup = path.with_file_name("backup.db");
        let large = |_| job("later").input("x".repeat(3000));
        let queue = Queue::open(&live).await.unwrap();
        queue.enqueue(job("backed up")).await.unwrap();
        queue.backup(&backup).await.unwrap();
        queue.enqueue_all((1..later).map(large)).await.unwrap();
        drop(queue);
        fs::copy(&live, &path).unwrap();
        let queue = Queue::open(&live).await.unwrap();
        // After many works the last is large too, so that the log has the length of the longer file.
        queue.enqueue(job("last").input("x".repeat(100 * later))).await.unwrap();
        fs::copy(beside(&live, "-wal"), beside(&path, "-wal")).unwrap();
        let log = fs::File::options().write(true).open(beside(&path, "-wal")).unwrap();
        log.set_modified(SystemTime::now() - mins(1)).unwrap();
        Self { path, backup, _folder: folder }
    }

    async fn assert_a_copy_by_hand_is_refused(&self) {
        let log = beside(&self.path, "-wal");
        fs::copy(&self.backup, &self.path).unwrap();
        let before = [&self.path, &log].map(|file| fs::read(file).unwrap());
        for _ in 0..2 {
            let refused = Queue::open(&self.path).await;
            let error = assert_says(refused, "jobs.db-wal is left from the file that was there");
            assert!(!error.to_string().contains("damaged"), "{error}");
        }
        assert!(before == [&self.path, &log].map(|file| fs::read(file).unwrap()));

        // The remedy that the message names.
        fs::rename(&log, self.path.with_file_name("elsewhere")).unwrap();
        assert_eq!(works_in(&self.path).await, 1);
    }
}

/// It checks the queue too.
pub async fn works_in(path: &Path) -> u64 {
    let queue = Queue::builder().must_exist().open(path).await.unwrap();
    queue.check().await.unwrap();
    queue.counts(Filter::all()).await.unwrap().total()
}

/// With little work since the backup, the two would make a sound queue that is not the backup.
#[tokio::test]
async fn a_backup_that_is_copied_over_the_file_is_not_mixed_with_the_old_log() {
    for later in [1, 5, 200] {
        Killed::after_a_backup(later).await.assert_a_copy_by_hand_is_refused().await;
    }
}

#[tokio::test]
async fn nor_is_a_backup_that_has_been_opened_and_checked() {
    for later in [1, 200] {
        let killed = Killed::after_a_backup(later).await;
        assert_eq!(works_in(&killed.backup).await, 1);
        killed.assert_a_copy_by_hand_is_refused().await;
    }
}

/// As the first release wrote its backups.
fn put_in_wal_mode(backup: &Path) {
    let mut bytes = fs::read(backup).unwrap();
    bytes[18..20].fill(2);
    fs::write(backup, bytes).unwrap();
}

#[tokio::test]
async fn nor_is_a_backup_of_the_first_release() {
    for later in [1, 3, 200] {
        let killed = Killed::after_a_backup(later).await;
        put_in_wal_mode(&killed.backup);
        killed.assert_a_copy_by_hand_is_refused().await;
    }
}

#[tokio::test]
async fn nor_is_one_that_keeps_its_old_time_if_the_log_would_damage_it() {
    let killed = Killed::after_a_backup(200).await;
    put_in_wal_mode(&killed.backup);
    let file = fs::File::options().write(true).open(&killed.backup).unwrap();
    file.set_modified(SystemTime::now() - days(1)).unwrap();
    fs::rename(&killed.backup, &killed.path).unwrap();
    let opened = Queue::open(&killed.path).await;
    assert!(matches!(opened, Err(Error::StaleLog(_))), "{opened:?}");
}

#[tokio::test]
async fn a_backup_that_has_become_the_queue_keeps_its_own_log() {
    let (killed, (_other, copy)) = (Killed::after_a_backup(1).await, new_path());
    put_in_wal_mode(&killed.backup);
    let queue = Queue::open(&killed.backup).await.unwrap();
    queue.enqueue(job("only in the log")).await.unwrap();
    connect(&queue).execute_batch("CREATE TABLE orders (id); DROP TABLE orders").unwrap();
    assert_eq!(works_in(&killed.backup).await, 2);
    for suffix in ["", "-wal"] {
        copy_in_use(&beside(&killed.backup, suffix), &beside(&copy, suffix));
    }
    assert_eq!(works_in(&copy).await, 2);
}
