//! The queue inside the application's own file and transactions.

use rusqlite::TransactionBehavior::Immediate;

use crate::support::*;

#[tokio::test]
async fn the_queue_is_a_good_guest_in_the_applications_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let db = rusqlite::Connection::open(&path).unwrap();
    db.execute_batch(
        "CREATE TABLE works (n); INSERT INTO works VALUES (7); PRAGMA user_version = 42",
    )
    .unwrap();
    Queue::open(&path).await.unwrap().enqueue(job("A")).await.unwrap();
    assert_eq!((number(&db, "SELECT n FROM works"), number(&db, "PRAGMA user_version")), (7, 42));
    assert_eq!(
        number(&db, "SELECT count(*) FROM sqlite_schema WHERE tbl_name NOT LIKE 'workchain%'"),
        1
    );
}

#[tokio::test]
async fn a_rollback_leaves_nothing_and_a_commit_runs_the_work() {
    let rig = Rig::on_file().await;
    rig.takes("old", days(1));
    rig.run(job("old").unique("n", Existing::Keep)).await;
    let mut db = connect(&rig);
    let tx = db.transaction().unwrap();
    rig.enqueue_in(&tx, Work::named("never").tag("t").unique("n", Existing::Replace)).unwrap();
    tx.rollback().unwrap();
    rig.drain().await.unwrap();
    assert_eq!(rig.states().await, "old:running");

    let tx = db.transaction_with_behavior(Immediate).unwrap();
    let first = rig.enqueue_in(&tx, job("A").unique("n", Existing::Replace)).unwrap();
    assert!(matches!(rig.enqueue_in(&tx, job("X").after(999.into())), Err(Error::UnknownWork(_))));
    let second = rig.enqueue_in(&tx, job("B").after(first.work()).key("k")).unwrap();
    assert_eq!(rig.states().await, "old:running");
    tx.commit().unwrap();
    rig.wait(second.run()).await.unwrap();
    assert_eq!(rig.states().await, "old:cancelled A:succeeded B:succeeded");
}

#[tokio::test]
async fn a_transaction_on_another_file_or_none_is_refused() {
    let rig = Rig::idle_on_file().await;
    assert_says(rig.enqueue_in(&connect(&rig), job("A")), "has none open");
    let mut elsewhere = rusqlite::Connection::open_in_memory().unwrap();
    assert_says(
        rig.enqueue_in(&elsewhere.transaction().unwrap(), job("A")),
        "not on the queue's file",
    );
}

/// A report: the loser of a race for a unique key assumed that the winner would commit.
#[tokio::test]
async fn a_keep_that_waited_for_a_rollback_stores_its_own_work() {
    let rig = Rig::idle_on_file().await;
    let mut db = connect(&rig);
    let tx = db.transaction().unwrap();
    rig.enqueue_in(&tx, job("first").unique("n", Existing::Keep)).unwrap();
    let (second, ()) =
        tokio::join!(rig.enqueue(job("second").unique("n", Existing::Keep)), async { drop(tx) });
    let second = second.unwrap();
    assert_eq!(
        (second.outcome(), rig.labels(second.work()).await),
        (Enqueued::Stored, "second".into())
    );
}

#[tokio::test]
async fn commit_with_happens_once_and_only_with_the_success() {
    let mut rig = Rig::on_file().await;
    let db = connect(&rig);
    db.execute("CREATE TABLE sent (label)", []).unwrap();
    let send = |ctx: Context| async move {
        let label = ctx.label().to_owned();
        ctx.commit_with(move |tx| {
            Ok(tx.execute("INSERT INTO sent VALUES (?)", [&label]).map(drop)?)
        });
        let _ = ctx.sleep(secs(10)).await;
        if ctx.attempt() == 1 && ctx.label() == "A" {
            Err("not yet".into())
        } else {
            Ok(Value::Null)
        }
    };
    rig.on("A", send);
    rig.on("cancelled", send);
    rig.run(Chain::begin_with(jobs("A cancelled"))).await;
    rig.cancel_work("cancelled").await;
    rig.crash().await;
    rig.start().await;
    rig.pass(hours(1)).await;
    assert_eq!(
        (rig.calls("A").len(), rig.states().await),
        (3, "A:succeeded cancelled:cancelled".into())
    );
    assert_eq!(
        db.query_row("SELECT group_concat(label) FROM sent", [], |row| row.get(0)),
        Ok("A".to_owned())
    );
}

#[tokio::test]
async fn an_effect_that_goes_wrong_is_undone_and_fails_only_its_own_attempt() {
    let cases = [
        ("INSERT INTO nowhere VALUES (1)", "no such table"),
        ("COMMIT", "not authorized"),
        ("INSERT OR ROLLBACK INTO sent VALUES (1)", "rolled the transaction back"),
        ("INSERT INTO lines VALUES (99)", "deferred foreign key"),
        ("panic", "panicked: in the effect"),
    ];
    for (sql, words) in cases {
        let rig = Rig::on_file().await;
        let db = connect(&rig);
        db.execute_batch("CREATE TABLE sent (n PRIMARY KEY); CREATE TABLE lines (n REFERENCES sent DEFERRABLE INITIALLY DEFERRED)").unwrap();
        let effect = move |ctx: Context| async move {
            let is_bad = ctx.label() == "bad";
            ctx.commit_with(move |tx| {
                Ok(tx.execute("INSERT INTO sent VALUES (?)", [2 - u8::from(is_bad)]).map(drop)?)
            });
            ctx.commit_with(move |tx| {
                assert!(!is_bad || sql != "panic", "in the effect");
                Ok(tx.execute_batch(if is_bad { sql } else { "" })?)
            });
            Ok(json!(ctx.sleep(secs(1)).await?))
        };
        rig.on("good", effect);
        rig.on("bad", effect);
        rig.run(Chain::begin_with(jobs("good bad"))).await;
        rig.pass(secs(1)).await;
        assert_eq!(rig.states().await, "good:succeeded bad:enqueued", "{sql}");
        let bad = rig.work("bad").await;
        assert!(bad.error().unwrap().contains(words), "{bad:?}");
        assert_eq!(number(&db, "SELECT sum(n) FROM sent"), 2, "{sql}");
    }
}

/// A report: a log that overlapping readers kept from starting over grew to gigabytes.
#[tokio::test]
async fn the_log_shrinks_after_an_outside_reader_leaves() {
    let rig = Rig::idle_on_file().await;
    let log_size =
        || std::fs::metadata(format!("{}-wal", rig.path().unwrap().display())).unwrap().len();
    let big = || job("A").input("x".repeat(8 << 20));
    let reader = connect(&rig);
    reader.execute_batch("BEGIN; SELECT count(*) FROM workchain_works").unwrap();
    for _ in 0..9 {
        rig.run(big()).await;
    }
    assert!(log_size() > 64 << 20);
    drop(reader);
    for _ in 0..2 {
        rig.run(big()).await;
    }
    assert!(log_size() < 32 << 20, "{}", log_size());
}

#[tokio::test]
async fn a_callers_transaction_gets_the_checks_of_any_other_call() {
    let rig = Rig::idle_on_file().await;
    let id = rig.enqueue(job("A")).await.unwrap().work();
    let mut db = connect(&rig);
    let tx = db.transaction().unwrap();
    assert_says(rig.send_in(&tx, Signal::new(id, "", 1)), "it is empty");
    tx.rollback().unwrap();
    rig.close().await.unwrap();
    let tx = db.transaction().unwrap();
    assert_says(rig.enqueue_in(&tx, job("B")), "closed");
}
