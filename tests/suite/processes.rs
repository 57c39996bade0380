//! Several real processes on one file.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::support::child::{Child, role, say, until_dismissed};
use crate::support::*;

async fn new_queue() -> (tempfile::TempDir, PathBuf, Queue) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    let queue = Queue::open(&path).await.unwrap();
    (folder, path, queue)
}

/// A worker that says each call, hangs in `B` if its role is `hangs`, and passes its input on with
/// its own label added.
async fn tell_tale(role: String, path: PathBuf) {
    let queue = Queue::open(path).await.unwrap();
    let handler = |ctx: Context, mut input: Value| async move {
        say(format!("{} {input}", ctx.label()));
        if role == "hangs" && ctx.label() == "B" {
            std::future::pending::<()>().await;
        }
        input[ctx.label()] = json!(ctx.attempt());
        Ok(input)
    };
    let worker = queue.worker().handle_named("job", handler).start().await.unwrap();
    say("started");
    until_dismissed().await;
    worker.shutdown().await.unwrap();
}

fn started(role: &str, path: &std::path::Path) -> Child {
    let mut child = Child::spawn(role, path);
    assert_eq!(child.hear().unwrap(), "started");
    child
}

#[tokio::test]
async fn a_new_worker_finishes_the_chain_of_one_that_was_killed() {
    if let Some((role, path)) = role() {
        return tell_tale(role, path).await;
    }
    let (_folder, path, queue) = new_queue().await;
    let mut first = started("hangs", &path);
    let receipt = queue
        .enqueue(job("A").input(json!({ "own": 0 })).then(job("B")).then(job("C")))
        .await
        .unwrap();
    assert_eq!(
        [first.hear().unwrap(), first.hear().unwrap()],
        [r#"A {"own":0}"#, r#"B {"A":1,"own":0}"#]
    );
    first.kill();
    drop(queue);

    let mut second = Child::spawn("works", &path);
    let queue = Queue::open(&path).await.unwrap();
    assert_eq!(queue.wait(receipt.run()).await.unwrap().state(), State::Succeeded);
    let mut calls = second.succeed();
    calls.retain(|line| line != "started");
    assert_eq!(calls, [r#"B {"A":1,"own":0}"#, r#"C {"A":1,"B":1,"own":0}"#]);
}

/// A report: running jobs were rescued by age, so too late or while they were alive.
#[tokio::test]
async fn a_surviving_worker_takes_over_from_a_dead_one_and_never_from_a_stopped_one() {
    if let Some((role, path)) = role() {
        return tell_tale(role, path).await;
    }
    let (_folder, path, queue) = new_queue().await;
    let mut first = started("hangs", &path);
    let receipt = queue.enqueue(job("B")).await.unwrap();
    first.hear().unwrap();
    // While we hold the write lock, it cannot be stopped holding it.
    let db = connect(&queue);
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    first.set_stopped(true);
    db.execute_batch("COMMIT").unwrap();

    let survivor = || queue.worker().handle_named("job", |_: Context, ()| async { Ok("survivor") });
    let _worker = survivor().start().await.unwrap();
    assert_eq!(survivor().run_until_idle().await.unwrap().counts().of(State::Running), 1);
    first.kill();
    queue.wait(receipt.run()).await.unwrap();
    assert_eq!(queue.output::<String>(receipt.work()).await.unwrap(), "survivor");
}

/// Two reports: two runners took one job, and callers met a busy database.
#[tokio::test]
async fn four_processes_drain_ten_thousand_jobs_exactly_once() {
    if let Some((role, path)) = role() {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::WARN)
            .with_writer(|| -> std::io::Stdout { std::process::exit(3) })
            .init();
        let queue = Queue::open(path).await.unwrap();
        let (log, mut ran) = tokio::sync::mpsc::unbounded_channel();
        let handler = |_: Context, n: u32| async move { Ok(log.send(n)?) };
        let worker =
            queue.worker().concurrency(16).handle_named("job", handler).start().await.unwrap();
        let first: u32 = role.parse().unwrap();
        for batch in (first..first + 2500).collect::<Vec<_>>().chunks(10) {
            queue.enqueue_all(batch.iter().map(|n| job("A").input(n))).await.unwrap();
        }
        say("enqueued");
        until_dismissed().await;
        worker.shutdown().await.unwrap();
        return std::iter::from_fn(|| ran.try_recv().ok()).for_each(say);
    }
    // The four also race to create the file.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    let mut children = ["0", "2500", "5000", "7500"].map(|first| Child::spawn(first, &path));
    children.iter_mut().for_each(|child| assert_eq!(child.hear().unwrap(), "enqueued"));
    let queue = Queue::open(&path).await.unwrap();
    while let Some(work) = queue.list(Filter::all().unfinished()).await.unwrap().first() {
        queue.wait(work.run()).await.unwrap();
    }
    let calls = children.map(|mut child| child.succeed()).concat();
    assert_eq!((calls.len(), calls.iter().collect::<HashSet<_>>().len()), (10_000, 10_000));
    assert_eq!(queue.counts(Filter::all()).await.unwrap().of(State::Succeeded), 10_000);
    queue.check().await.unwrap();
}

/// A report: the last two parents each saw the other as unfinished.
#[tokio::test]
async fn a_join_runs_once_when_its_parents_finish_in_different_processes() {
    if let Some((role, path)) = role() {
        return tell_tale(role, path).await;
    }
    let (_folder, path, queue) = new_queue().await;
    let children = [(); 3].map(|()| started("works", &path));
    let receipt =
        queue.enqueue(Chain::begin_with(vec![job("P"); 100]).then(job("join"))).await.unwrap();
    queue.wait(receipt.run()).await.unwrap();
    let calls = children.map(|mut child| child.succeed()).concat();
    assert_eq!(
        (calls.len(), calls.iter().filter(|call| call.starts_with("join")).count()),
        (101, 1)
    );
}

#[tokio::test]
async fn the_applications_commit_wakes_a_worker_in_another_process() {
    if let Some((role, path)) = role() {
        return tell_tale(role, path).await;
    }
    let (_folder, path, queue) = new_queue().await;
    let mut worker = started("works", &path);
    let mut db = connect(&queue);
    // Were it woken only by its safety check, these would take a quarter of an hour.
    for n in 0..100 {
        let tx = db.transaction().unwrap();
        queue.enqueue_in(&tx, job("A").input(json!({ "n": n }))).unwrap();
        tx.commit().unwrap();
        assert_eq!(worker.hear().unwrap(), format!(r#"A {{"n":{n}}}"#));
    }
}

/// A report: closing a descriptor of the database dropped the locks of the whole process.
#[tokio::test]
async fn opening_and_closing_a_queue_drops_no_lock_of_this_process() {
    if let Some((_, path)) = role() {
        let db = rusqlite::Connection::open(path).unwrap();
        db.busy_timeout(secs(0)).unwrap();
        return say(db.execute_batch("BEGIN IMMEDIATE").is_ok());
    }
    let (folder, path, queue) = new_queue().await;
    let second = Queue::open(&path).await.unwrap();
    let worker = second.worker().start().await.unwrap();
    let db = connect(&queue);
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    second.backup(folder.path().join("copy.db")).await.unwrap();
    drop((worker, second, queue, Queue::open(&path).await.unwrap()));
    assert_eq!(Child::spawn("writer", &path).succeed(), ["false"]);
}

/// A report: connections that were carried into child processes damaged the file.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_handlers_child_process_inherits_no_descriptor_of_the_queue() {
    let (_folder, _, queue) = new_queue().await;
    queue.enqueue_all(vec![job("A"); 1000]).await.unwrap();
    let spawn = |_: Context, ()| {
        let open = std::process::Command::new("ls").args(["-l", "/proc/self/fd/"]).output()?.stdout;
        let open = String::from_utf8(open)?;
        if open.contains("jobs.db") || !open.contains("->") {
            Err(Verdict::fail(open).into())
        } else {
            Ok(())
        }
    };
    let remaining =
        queue.worker().handle_named_blocking("job", spawn).run_until_idle().await.unwrap();
    assert_eq!(remaining.counts().of(State::Succeeded), 1000);
    assert_eq!(
        connect(&queue).query_row("PRAGMA integrity_check", [], |row| row.get(0)),
        Ok("ok".to_owned())
    );
}

/// A report: an idle queue kept writing and waking.
#[tokio::test]
async fn an_idle_queue_writes_nothing() {
    let rig = Rig::on_file().await;
    rig.enqueue_all((0..20).map(|n| job("A").queue(format!("q{n}")).delay(days(400))))
        .await
        .unwrap();
    rig.drain().await.unwrap();
    let db = connect(&rig);
    let before = number(&db, "PRAGMA data_version");
    for _ in 0..365 {
        rig.pass(days(1)).await;
    }
    assert_eq!(number(&db, "PRAGMA data_version"), before);
}
