//! Moving a queue from the store under test to a file. The fixtures are moved the other way.

use crate::support::*;

#[tokio::test]
async fn a_queue_moves_only_once_only_to_an_empty_place_and_never_under_a_worker() {
    let (mut rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let (taken, empty) = (folder.path().join("taken.db"), folder.path().join("empty.db"));
    Queue::open(&taken).await.unwrap().enqueue(job("theirs")).await.unwrap();
    rig.on("A", |ctx| async move {
        ctx.log("begun");
        Ok(json!(ctx.sleep(hours(1)).await?))
    });
    let old = rig.run(job("A").tag("t").then(job("B")).unique("n", Existing::Keep)).await;
    assert_says(rig.move_to(&empty).await, "runs a worker on the queue; stop it first");
    rig.crash().await;
    assert_says(rig.move_to(&taken).await, "holds another queue");

    let here = store_under_test()
        .map(|server| format!("{server}?{}", rig.address().split_once('?').unwrap().1));
    assert_says(rig.move_to(here.unwrap_or(rig.address())).await, "is there already");

    rig.move_to(&empty).await.unwrap();
    assert!(
        matches!(rig.enqueue(job("late")).await, Err(Error::Moved(to)) if to.ends_with("empty.db"))
    );
    assert_says(rig.builder().start().await, "has been moved to");
    assert_eq!(rig.states().await, "A:enqueued B:blocked");

    let new = Queue::open(&empty).await.unwrap();
    let kept = new.enqueue(job("again").unique("n", Existing::Keep)).await.unwrap();
    assert_eq!((kept.outcome(), kept.run()), (Enqueued::Kept, old.run()));
    assert!(new.enqueue(job("new")).await.unwrap().work() > old.work());
    let first = new.list(Filter::all().tag("t")).await.unwrap()[0].id();
    assert_eq!(new.log(first, 0, 100).await.unwrap(), b"begun\n");
    let worker = new.worker().handle_named("job", |_: Context, _: Value| async { Ok(()) });
    assert_eq!(worker.run_until_idle().await.unwrap().counts().of(State::Succeeded), 3);
    new.check().await.unwrap();
}

#[tokio::test]
async fn a_backup_of_either_store_is_a_file_whose_running_work_is_recovered() {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    rig.takes("B", hours(1));
    rig.run(job("A").then(job("B"))).await;
    rig.run(job("alone")).await;
    rig.backup(folder.path().join("copy.db")).await.unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    let copy = Queue::open(folder.path().join("copy.db")).await.unwrap();
    copy.check().await.unwrap();
    assert_eq!(copy.counts(Filter::all()).await.unwrap(), rig.counts(Filter::all()).await.unwrap());
    let worker = copy.worker().handle_named("job", |_: Context, _: Value| async { Ok(()) });
    assert_eq!(worker.run_until_idle().await.unwrap().counts().of(State::Succeeded), 3);
    assert_says(rig.backup("postgres://localhost/db").await, "URL");
}

#[tokio::test]
async fn whatever_is_acknowledged_around_a_move_is_in_the_new_queue() {
    for _ in 0..5 {
        let (queue, folder) = (temporary().await, tempfile::tempdir().unwrap());
        let produce = async || {
            let mut stored = 0;
            while queue.enqueue(job("A")).await.is_ok() {
                stored += 1;
            }
            stored
        };
        let to = folder.path().join("new.db");
        let (a, moved, b, c) = tokio::join!(produce(), queue.move_to(&to), produce(), produce());
        moved.unwrap();
        let counts = Queue::open(&to).await.unwrap().counts(Filter::all()).await.unwrap();
        assert_eq!(counts.total(), a + b + c);
    }
}

#[tokio::test]
async fn a_move_carries_values_attempts_definitions_records_and_activity() {
    let (mut rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    rig.on("A", |ctx| async move {
        ctx.checkpoint("half").await?;
        Err(format!("error {}", ctx.attempt()).into())
    });
    rig.outputs("B", json!("out"));
    let failed = rig.run(job("A").input("in").max_attempts(2)).await.work();
    let succeeded = rig.run(job("B")).await.work();
    rig.pass(hours(1)).await;
    rig.define(Definition::new("d", job("C")).param("p", 1)).await.unwrap();
    rig.schedule(Schedule::cron("s", "@yearly", "UTC").definition("d", ())).await.unwrap();
    rig.set_record("mine", 7).await.unwrap();
    rig.stop().await;

    let contents = async |queue: &Queue| {
        let work = queue.get(failed).await.unwrap().unwrap();
        json!({
            "input": work.input::<Value>().unwrap(),
            "checkpoint": work.checkpoint::<Value>().unwrap(),
            "errors": Vec::from_iter(work.history().iter().map(Attempt::errors)),
            "output": queue.output::<Value>(succeeded).await.unwrap(),
            "params": queue.version("d", 1).await.unwrap().params().count(),
            "schedules": queue.schedules().await.unwrap().len(),
            "record": queue.record::<Value>("mine").await.unwrap(),
            "started": queue.activity(rig.began).await.unwrap().total().started(),
        })
    };
    let expected = json!({
        "input": "in", "checkpoint": "half", "errors": [["error 1"], ["error 2"]], "output": "out",
        "params": 1, "schedules": 1, "record": 7, "started": 3,
    });
    assert_eq!(contents(&rig).await, expected);
    rig.move_to(folder.path().join("new.db")).await.unwrap();
    assert_eq!(contents(&Queue::open(folder.path().join("new.db")).await.unwrap()).await, expected);
}
