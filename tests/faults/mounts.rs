//! Real file systems that are full or remote. Each is mounted in a namespace of the test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::io_faults::Midway;
use crate::round::*;
use crate::stale_logs::{Killed, works_in};
use crate::support::child::{Child, role, say};
use crate::support::*;

/// In the parent, runs the test again in new namespaces and returns `None`. There, it returns a folder.
pub fn folder_in_a_namespace() -> Option<PathBuf> {
    if let Some((_, folder)) = role() {
        say("inside");
        return Some(folder);
    }
    let folder = tempfile::tempdir().unwrap();
    // The namespace of processes ends a FUSE daemon along with the test.
    let unshare = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"];
    assert_eq!(Child::spawn_under(&unshare, "mounts", folder.path()).succeed(), ["inside"]);
    None
}

pub fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}

fn fill(folder: &Path) -> PathBuf {
    let ballast = folder.join("ballast");
    let error = fs::write(&ballast, vec![1; 8 << 20]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    ballast
}

#[tokio::test]
#[ignore = "needs root, to mount a tmpfs"]
async fn a_disk_that_is_really_full() {
    let Some(folder) = folder_in_a_namespace() else { return };
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(&folder));
    let path = folder.join("jobs.db");
    for file in ["a new file", "an old file"] {
        let ballast = fill(&folder);
        let refused = Queue::open(&path).await;
        assert!(matches!(refused, Err(Error::DiskFull)), "opening {file}: {refused:?}");
        fs::remove_file(ballast).unwrap();
        Queue::open(&path).await.unwrap();
    }

    let midway = Midway::on(Queue::open(&path).await.unwrap()).await;
    let ballast = fill(&folder);
    midway.latch.open();
    for _ in 0..20 {
        let refused = midway.queue.enqueue(job("refused").input("x".repeat(100_000))).await;
        assert!(matches!(refused, Err(Error::DiskFull)), "{refused:?}");
    }
    assert!(matches!(midway.queue.backup(folder.join("copy.db")).await, Err(Error::DiskFull)));
    midway.assert_reads_still_work().await;
    fs::remove_file(ballast).unwrap();
    midway.assert_it_resumes_by_itself().await;
}

#[tokio::test]
#[ignore = "needs root, to mount a tmpfs"]
async fn a_queue_on_a_full_disk_can_be_read_and_backed_up_with_what_is_only_in_its_log() {
    let Some(folder) = folder_in_a_namespace() else { return };
    let (killed, (_other, elsewhere)) = (Killed::after_a_backup(5).await, new_path());
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(&folder));
    let path = folder.join("jobs.db");
    for suffix in ["", "-wal"] {
        fs::copy(beside(&killed.path, suffix), beside(&path, suffix)).unwrap();
    }
    let ballast = fill(&folder);
    let queue = Queue::builder().allow_full_disk().open(&path).await.unwrap();
    assert_eq!(queue.list(Filter::all()).await.unwrap().len(), 6);
    queue.backup(&elsewhere).await.unwrap();
    assert_eq!(works_in(&elsewhere).await, 6);
    assert!(matches!(unless_hung(queue.enqueue(job("A"))).await, Err(Error::DiskFull)));
    assert!(matches!(unless_hung(queue.prune(secs(0))).await, Err(Error::DiskFull)));
    drop(queue);

    assert!(matches!(Queue::restore(&killed.backup, &path).await, Err(Error::DiskFull)));
    fs::remove_file(ballast).unwrap();
    assert_eq!(works_in(&path).await, 6);
}

/// A local folder, which the system shows as a FUSE file system of this kind.
fn mount_fuse(folder: &Path, kind: &str) -> PathBuf {
    let (behind, mount) = (folder.join(format!("behind-{kind}")), folder.join(kind));
    [&behind, &mount].into_iter().for_each(|it| fs::create_dir(it).unwrap());
    run(Command::new("bindfs").args(["-o", &format!("subtype={kind}")]).args([&behind, &mount]));
    mount
}

#[tokio::test]
#[ignore = "needs root, /dev/fuse and bindfs"]
async fn a_network_file_system_is_refused_with_the_reason_unless_the_caller_insists() {
    let Some(folder) = folder_in_a_namespace() else { return };
    let remote = mount_fuse(&folder, "sshfs");
    std::os::unix::fs::symlink(&remote, folder.join("to-folder")).unwrap();
    std::os::unix::fs::symlink(remote.join("jobs.db"), folder.join("to-file")).unwrap();
    for path in ["sshfs/jobs.db", "sshfs/new/folder/jobs.db", "to-folder/jobs.db", "to-file"] {
        eprintln!("{path}");
        let error =
            assert_says(Queue::open(folder.join(path)).await, "network file system (sshfs)");
        assert!(matches!(error, Error::NetworkFileSystem { .. }));
        assert_eq!(fs::read_dir(&remote).unwrap().count(), 0, "it made something there");
    }

    let insisting = Queue::builder().allow_network_file_system().open(remote.join("jobs.db"));
    let local = Queue::open(mount_fuse(&folder, "local").join("jobs.db"));
    for queue in [insisting.await.unwrap(), local.await.unwrap()] {
        let midway = Midway::on(queue).await;
        midway.latch.open();
        midway.assert_it_resumes_by_itself().await;
    }
    assert_says(Queue::open(remote.join("jobs.db")).await, "network file system");
}

/// SQLite syncs the file's own folder, and the test's VFS sees no further than SQLite does.
#[tokio::test]
#[ignore = "needs strace"]
async fn folders_that_are_made_for_a_queue_or_a_backup_are_synced_into_their_parents() {
    if let Some((_, folder)) = role() {
        let queue = Queue::open(folder.join("a/b/jobs.db")).await.unwrap();
        return queue.backup(folder.join("a/b/c/d/copy.db")).await.unwrap();
    }
    let (_folder, path) = new_path();
    let (folder, log) = (path.parent().unwrap(), path.with_file_name("strace.log"));
    let strace = ["strace", "-f", "-y", "-e", "trace=fsync,fdatasync", "-o", log.to_str().unwrap()];
    Child::spawn_under(&strace, "opens", folder).succeed();
    let log = fs::read_to_string(&log).unwrap();
    for made in ["", "/a", "/a/b", "/a/b/c", "/a/b/c/d"] {
        assert!(log.contains(&format!("<{}{made}>", folder.display())), "{made:?} is not in {log}");
    }
}

#[tokio::test]
#[ignore = "needs strace"]
async fn every_commit_syncs_the_log_and_only_the_first_syncs_its_time_too() {
    if let Some((_, path)) = role() {
        let queue = Queue::open(path).await.unwrap();
        for _ in 0..10 {
            queue.enqueue(job("A")).await.unwrap();
            say("acknowledged");
        }
        return;
    }
    let (_folder, path) = new_path();
    drop(Queue::open(&path).await.unwrap());
    let log = path.with_file_name("strace.log");
    let strace = [
        "strace",
        "-f",
        "-y",
        "-e",
        "trace=fsync,fdatasync,pwrite64,write",
        "-o",
        log.to_str().unwrap(),
    ];
    Child::spawn_under(&strace, "enqueues", &path).succeed();
    let letter = |line: &str| match () {
        () if line.contains("acknowledged") => Some('a'),
        () if !line.contains("-wal>") => None,
        () if line.contains("fdatasync(") => Some('d'),
        () if line.contains("fsync(") => Some('F'),
        () => Some('w'),
    };
    let mut calls = Vec::from_iter(fs::read_to_string(log).unwrap().lines().filter_map(letter));
    calls.dedup();
    assert!(String::from_iter(&calls).starts_with(&format!("wF{}", "wda".repeat(10))), "{calls:?}");
}
