//! Putting a backup in a queue's place.

use std::collections::BTreeMap;
use std::fs;
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::round::*;
use crate::stale_logs::{Killed, works_in};
use crate::support::child::{Child, role, say, until_dismissed};
use crate::support::*;

/// All that is in the queue's folder, with the bytes of each file.
fn contents(beside: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let entries = fs::read_dir(beside.parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    entries.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[tokio::test]
async fn a_restore_after_a_kill_gives_the_backup_and_keeps_the_old_queue_whole() {
    let Killed { path, backup, .. } = &Killed::after_a_backup(5).await;
    #[cfg(unix)]
    fs::set_permissions(path, PermissionsExt::from_mode(0o660)).unwrap();
    #[cfg(unix)]
    fs::set_permissions(backup, PermissionsExt::from_mode(0o400)).unwrap();
    let as_made = fs::read(backup).unwrap();
    for (turn, replaced) in [(1, 6), (2, 1)] {
        let kept = Queue::restore(backup, path).await.unwrap().unwrap();
        assert_eq!(kept, beside(path, &format!("-replaced-{turn}")));
        assert_eq!(works_in(path).await, 1);
        assert_eq!(works_in(&kept.join("jobs.db")).await, replaced);
    }
    #[cfg(unix)]
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o660);
    assert!(fs::read(backup).unwrap() == as_made);
    let names = contents(path).into_keys().map(|it| it.file_name().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(names),
        ["backup.db", "jobs.db", "jobs.db-replaced-1", "jobs.db-replaced-2", "jobs.db-workchain"]
    );
}

#[tokio::test]
async fn whatever_is_in_the_queues_place_is_set_aside_as_it_is() {
    let killed = Killed::after_a_backup(5).await;
    let [whole, log] = ["", "-wal"].map(|it| fs::read(beside(&killed.path, it)).unwrap());
    let noise = vec![0xa5; 5000];
    for file in [None, Some(&[][..]), Some(&whole[..3000]), Some(&noise)] {
        let (_folder, path) = new_path();
        let rest = [("-wal", &log[..]), ("-shm", &noise), ("-journal", &noise)];
        let files = Vec::from_iter(file.map(|file| ("", file)).into_iter().chain(rest));
        files.iter().for_each(|(suffix, bytes)| fs::write(beside(&path, suffix), bytes).unwrap());
        let kept = Queue::restore(&killed.backup, &path).await.unwrap().unwrap().join("jobs.db");
        assert_eq!(works_in(&path).await, 1);
        for (suffix, bytes) in files {
            assert!(fs::read(beside(&kept, suffix)).unwrap() == bytes, "jobs.db{suffix} changed");
        }
    }
}

#[test]
fn a_restore_makes_a_missing_folder_and_follows_a_link() {
    let (folder, path) = new_path();
    let backup = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1.db");
    let (before, link) = (contents(&backup), folder.path().join("link"));
    symlink(if cfg!(unix) { "new/100% a?b#c.db" } else { "new/100% a#c.db" }, &link).unwrap();
    assert_eq!(blocking::Queue::restore(&backup, &link).unwrap(), None);
    assert!(contents(&backup) == before, "something changed beside the backup");
    assert!(link.is_symlink());
    assert_says(
        blocking::Queue::restore(&link, link.canonicalize().unwrap()),
        "is the queue's own file",
    );
    blocking::Queue::restore(&link, &path).unwrap();
    blocking::Queue::builder().must_exist().open(&path).unwrap().check().unwrap();
}

#[tokio::test]
async fn a_restore_is_refused_while_any_process_has_the_queue_open() {
    if let Some((_, path)) = role() {
        let _idle = Queue::open(path).await.unwrap();
        say("open");
        return until_dismissed().await;
    }
    let Killed { path, backup, .. } = &Killed::after_a_backup(5).await;
    let is_refused = async || matches!(Queue::restore(backup, path).await, Err(Error::InUse(_)));
    let own = Queue::open(path).await.unwrap();
    assert!(is_refused().await);
    assert_eq!(works_in(path).await, 6);
    drop(own);

    // The second time, it is a restored file that nothing has been done with yet.
    for _ in 0..2 {
        let mut child = Child::spawn("opens", path);
        assert_eq!(child.hear().unwrap(), "open");
        let before = contents(path);
        assert!(is_refused().await);
        assert!(contents(path) == before);
        child.kill();
        Queue::restore(backup, path).await.unwrap();
    }
    assert_eq!(works_in(path).await, 1);
}

#[tokio::test]
async fn a_backup_that_is_not_a_sound_queue_is_refused_before_anything_is_touched() {
    let (Killed { path, backup, .. }, (folder, _)) = (&Killed::after_a_backup(5).await, new_path());
    let whole = fs::read(backup).unwrap();
    let file = |name: &str, bytes: &[u8], sql: &str| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap();
        path
    };
    let hard_link = folder.path().join("hard");
    fs::hard_link(path, &hard_link).unwrap();
    let before = contents(path);
    for (backup, words) in [
        (folder.path().join("missing"), "there is no queue in"),
        (folder.path().to_owned(), "is a folder"),
        (file("empty", &[], ""), "there is no queue in"),
        (file("other", &[], "CREATE TABLE orders (id)"), "there is no queue in"),
        (file("text", &[b'x'; 5000], ""), "text is not a SQLite database"),
        (file("cut", &whole[..whole.len() - 1], ""), "cut is damaged"),
        (file("half", &whole[..whole.len() / 2], ""), "half is damaged"),
        (file("wrong", &whole, "UPDATE workchain_works SET run = id + 9"), "wrong is damaged"),
        (file("newer", &whole, "UPDATE workchain_format SET version = 999"), "has format 999"),
        (file("moved", &whole, "UPDATE workchain_format SET moved_to = 'x'"), "been moved to x"),
        (path.clone(), "is the queue's own file"),
        (hard_link, "is the queue's own file"),
    ] {
        assert_says(Queue::restore(&backup, path).await, words);
        assert!(contents(path) == before, "{}", backup.display());
    }
}

#[tokio::test]
async fn a_copy_that_has_a_log_of_its_own_is_restored_with_it() {
    let (killed, (_folder, path)) = (Killed::after_a_backup(5).await, new_path());
    let files = || ["", "-wal"].map(|it| fs::read(beside(&killed.path, it)).unwrap());
    let before = files();
    Queue::restore(&killed.path, &path).await.unwrap();
    assert_eq!(works_in(&path).await, 6);
    assert!(files() == before);
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_of_a_server_is_restored_into_an_empty_schema_and_no_other() {
    use crate::fixtures_postgres::{scratch, server};

    let ((first, _), (empty, schema)) = (scratch().await, scratch().await);
    let ((_folder, backup), url) = (new_path(), format!("{}?schema={schema}", server()));
    let work = first.enqueue(job("A")).await.unwrap().work();
    let hang = |_: Context, _: Value| std::future::pending::<Result<(), Failure>>();
    let _worker = first.worker().handle_named("job", hang).start().await.unwrap();
    unless_hung(until(&first, work, is(State::Running))).await;
    first.backup(&backup).await.unwrap();
    let before = contents(&backup);
    assert_eq!(before.len(), 1, "the backup is one file");

    assert_eq!(Queue::restore(&backup, &url).await.unwrap(), None);
    let worker = empty.worker().handle_named_blocking("job", |_: Context, _: Value| Ok(()));
    let _worker = worker.start().await.unwrap();
    unless_hung(until(&empty, work, is(State::Succeeded))).await;
    assert_says(Queue::restore(&backup, &url).await, "restore into a new schema");
    assert!(contents(&backup) == before);
}
