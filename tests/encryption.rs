//! Queues that SQLCipher encrypts. It needs the feature `sqlcipher`.

#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
#[path = "suite/support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;

use support::child::{Child, role, say, until_dismissed};
use support::*;

const SECRET: &str = "attack at dawn";
const PASSPHRASE: &str = "it's \"open\" sesame";

fn with_key() -> QueueBuilder {
    Queue::builder().encryption_key(EncryptionKey::raw([7; 32]))
}

async fn works_in(builder: QueueBuilder, path: &Path) -> u64 {
    let queue = builder.open(path).await.unwrap();
    queue.check().await.unwrap();
    queue.counts(Filter::all()).await.unwrap().total()
}

#[track_caller]
fn assert_nothing_is_readable(folder: &Path) {
    let files =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
    for file in files {
        let text = String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned();
        assert!(!text.contains(SECRET) && !text.contains("workchain_works"), "{file:?}");
    }
}

/// Leaves the queue with a log, as a crash does.
fn kill_after_an_enqueue(path: &Path) {
    let mut child = Child::spawn("enqueues", path);
    child.hear().unwrap();
    child.kill();
}

async fn enqueue_and_wait(path: &Path) {
    let queue = with_key().open(path).await.unwrap();
    queue.enqueue(job("A").input(SECRET)).await.unwrap();
    say("stored");
    until_dismissed().await;
}

#[tokio::test]
async fn no_file_has_clear_text_and_every_copy_needs_the_key() {
    if let Some((_, path)) = role() {
        return enqueue_and_wait(&path).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let [path, backup, moved] =
        ["jobs.db", "backup.db", "moved.db"].map(|name| folder.path().join(name));
    kill_after_an_enqueue(&path);
    assert_nothing_is_readable(folder.path());

    let queue = with_key().open(&path).await.unwrap();
    let echo = |_: Context, input: String| async { Ok(input) };
    queue.worker().handle_named("job", echo).run_until_idle().await.unwrap();
    assert_eq!(queue.output::<String>(WorkId::from(2)).await.unwrap(), SECRET);
    queue.backup(&backup).await.unwrap();
    queue.enqueue(job("B").input(SECRET.repeat(10_000))).await.unwrap();
    queue.compact().await.unwrap();
    queue.move_to(&moved).await.unwrap();
    queue.close().await.unwrap();
    assert_says(Queue::restore(&backup, &path).await, "needs its key");
    with_key().restore(&backup, &path).await.unwrap();

    assert_nothing_is_readable(folder.path());
    for (copy, works) in [(&path, 1), (&backup, 1), (&moved, 2)] {
        assert_eq!(works_in(with_key(), copy).await, works);
        assert_says(Queue::open(copy).await, "is encrypted and needs its key");
    }
}

#[tokio::test]
async fn a_wrong_key_is_not_called_damage_and_changes_nothing() {
    if let Some((_, path)) = role() {
        return enqueue_and_wait(&path).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    kill_after_an_enqueue(&path);
    for has_log in [true, false] {
        let files = || [&path, &path.with_extension("db-wal")].map(|file| fs::read(file).ok());
        let before = files();
        assert_eq!(before[1].is_some(), has_log);
        for key in [EncryptionKey::raw([8; 32]), EncryptionKey::passphrase(PASSPHRASE)] {
            let error = Queue::builder().encryption_key(key).open(&path).await.unwrap_err();
            assert!(matches!(error, Error::WrongKey(_)), "{error:?}");
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        }
        assert!(files() == before);
        assert_eq!(works_in(with_key(), &path).await, 1);
    }
}

#[tokio::test]
async fn damage_is_not_called_a_wrong_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    with_key().open(&path).await.unwrap().enqueue(job("A")).await.unwrap();
    let whole = fs::read(&path).unwrap();
    for page in 1..whole.len() / 4096 {
        let mut bytes = whole.clone();
        bytes[page * 4096 + 100] ^= 1;
        fs::write(&path, bytes).unwrap();
        let checked = async { with_key().open(&path).await?.check().await };
        assert!(matches!(checked.await, Err(Error::Corrupt(_))), "page {page}");
    }
}

#[tokio::test]
async fn a_key_that_would_encrypt_nothing_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    for text in ["", "\0x"] {
        let builder = Queue::builder().encryption_key(EncryptionKey::passphrase(text));
        assert_says(builder.open(&path).await, "it is empty, or holds a NUL");
    }
    assert!(!path.exists());
    Queue::open(&path).await.unwrap().enqueue(job("A")).await.unwrap();
    assert_says(with_key().open(&path).await, "is not encrypted");
    assert_eq!(works_in(Queue::builder(), &path).await, 1);
    #[cfg(feature = "postgres")]
    assert_says(with_key().open("postgres://db.invalid/shop").await, "only a file can have one");
}

#[tokio::test]
async fn a_backup_that_is_copied_beside_the_old_log_is_refused() {
    if let Some((_, path)) = role() {
        return enqueue_and_wait(&path).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let (path, backup) = (folder.path().join("jobs.db"), folder.path().join("backup.db"));
    let queue = with_key().open(&path).await.unwrap();
    queue.enqueue(job("A").input(SECRET)).await.unwrap();
    queue.backup(&backup).await.unwrap();
    queue.close().await.unwrap();
    kill_after_an_enqueue(&path);
    fs::copy(&backup, &path).unwrap();
    assert!(matches!(with_key().open(&path).await, Err(Error::StaleLog(_))));
    with_key().restore(&backup, &path).await.unwrap();
    assert_eq!(works_in(with_key(), &path).await, 1);
}

#[tokio::test]
async fn it_shares_a_file_that_the_application_has_encrypted_with_a_passphrase() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let mut db = rusqlite::Connection::open(&path).unwrap();
    db.pragma_update(None, "key", PASSPHRASE).unwrap();
    db.execute_batch("CREATE TABLE notes (text)").unwrap();
    let builder = Queue::builder().encryption_key(EncryptionKey::passphrase(PASSPHRASE));
    let queue = builder.open(&path).await.unwrap();
    let transaction = db.transaction().unwrap();
    queue.enqueue_in(&transaction, job("A")).unwrap();
    transaction.commit().unwrap();
    assert_eq!(queue.counts(Filter::all()).await.unwrap().total(), 1);
}
