//! Middleware, metadata, and the hook for a final failure.

use std::sync::{Arc, Mutex};

use crate::support::*;

#[derive(Clone, Default)]
struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    fn add(&self, note: String) {
        self.0.lock().unwrap().push(note);
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(", ")
    }
}

struct Noting(&'static str, Notes);

impl Middleware for Noting {
    fn enqueue(&self, enqueue: &mut Enqueue<'_>) -> Result<(), Failure> {
        let Self(name, notes) = Self(self.0, self.1.clone());
        for mut work in enqueue.works() {
            if work.kind() == name {
                return Err("not that kind".into());
            }
            let path = work.metadata().get("path").cloned().unwrap_or_default();
            work.set_metadata("path", path + name);
        }
        enqueue.on_end(move |end| {
            notes.add(format!("{name} {:?}", end.map(Receipt::outcome).map_err(Error::kind)))
        });
        Ok(())
    }

    async fn attempt(&self, ctx: &Context, next: Next<'_>) -> Result<(), Failure> {
        self.1.add(format!("{} before {}", self.0, ctx.metadata()["path"]));
        let result = next.run().await;
        self.1.add(format!("{} after {result:?}", self.0));
        result
    }
}

#[tokio::test]
async fn the_first_is_outermost_around_async_and_plain_handlers() {
    let (mut rig, notes) = (Rig::idle().await, Notes::default());
    rig.add_middleware(Noting("a", notes.clone()));
    rig.start_with(|it| it.handle_named_blocking("plain", |_, number: u8| Ok(number + 1))).await;
    rig.add_middleware(Noting("b", notes.clone()));
    rig.outputs("A", json!(2));
    for work in [job("A"), Work::named("plain").input(1)] {
        let id = rig.enqueue(work.metadata("path", "/").delay(secs(1))).await.unwrap().work();
        assert_eq!(notes.take(), "b Ok(Stored), a Ok(Stored)");
        rig.pass(secs(1)).await;
        assert_eq!(notes.take(), "a before /ab, b before /ab, b after Ok(()), a after Ok(())");
        assert_eq!(rig.output::<u8>(id).await.unwrap(), 2);
    }
    assert_says(rig.enqueue_all([job("A"), Work::named("b")]).await, "refused: not that kind");
    assert_eq!(notes.take(), "a Err(InvalidInput), b Err(InvalidInput), a Err(InvalidInput)");
    assert_eq!(rig.all(Filter::all()).await.len(), 2);
}

#[tokio::test]
async fn every_way_to_enqueue_passes_through_it() {
    let rig = Rig::new().await;
    rig.add_middleware(Noting("a", Notes::default()));
    rig.on("A", |ctx| async move {
        ctx.enqueue(job("with-success"))?;
        ctx.queue().enqueue(job("at-once")).await?;
        Ok(ctx.expand(job("expansion"))?.into())
    });
    let mut batch = Batch::new();
    batch.enqueue(job("A"));
    rig.commit(batch).await.unwrap();
    rig.enqueue_all([job("all")]).await.unwrap();
    rig.worker.as_ref().unwrap().enqueue(job("reserved")).await.unwrap();
    rig.define(Definition::new("defined", job("started"))).await.unwrap();
    rig.queue.start("defined", ()).await.unwrap();
    if rig.path().is_some() {
        let db = connect(&rig);
        db.execute_batch("BEGIN IMMEDIATE").unwrap();
        rig.enqueue_in(&db, job("within")).unwrap();
        db.execute_batch("COMMIT").unwrap();
    }
    rig.drain().await.unwrap();
    let all = rig.all(Filter::all()).await;
    assert_eq!(all.len(), 7 + usize::from(rig.path().is_some()));
    assert!(all.iter().all(|work| work.metadata()["path"] == "a"), "{all:?}");
}

#[tokio::test]
async fn it_sees_the_runs_that_a_batch_starts_as_the_batch_has_defined_them() {
    let (rig, notes) = (Rig::idle().await, Notes::default());
    rig.add_middleware(Noting("a", notes.clone()));
    let starting = |kinds: [&str; 2]| {
        let mut batch = Batch::new();
        let receipts = kinds.map(|kind| {
            batch.define(Definition::new("defined", Work::named(kind)));
            batch.start("defined", ())
        });
        batch.enqueue(Work::named("enqueued"));
        (batch, receipts)
    };
    assert_says(rig.commit(starting(["first", "a"]).0).await, "refused: not that kind");
    assert!(rig.definition("defined").await.unwrap().is_none());
    notes.take();

    let (batch, receipts) = starting(["first", "second"]);
    rig.commit(batch).await.unwrap();
    assert_eq!(notes.take(), ["a Ok(Stored)"; 3].join(", "));
    assert_eq!(rig.all(Filter::all()).await.len(), 3);
    for (receipt, kind) in receipts.into_iter().zip(["first", "second"]) {
        let work = rig.get(receipt.take().unwrap().work()).await.unwrap().unwrap();
        assert_eq!((work.kind(), &*work.metadata()["path"]), (kind, "a"));
    }

    let mut batch = Batch::new();
    batch.start("undefined", ());
    assert_says(rig.commit(batch).await, "undefined");
}

#[tokio::test]
async fn it_sees_the_handlers_own_error_and_can_change_the_result() {
    struct Judging;
    impl Middleware for Judging {
        async fn attempt(&self, ctx: &Context, next: Next<'_>) -> Result<(), Failure> {
            assert_ne!(ctx.label(), "breaks");
            match next.run().await {
                Err(failure) if failure.find::<std::io::Error>().is_some() => {
                    Err(Verdict::fail("a file").into())
                }
                result => result,
            }
        }
    }
    let mut rig = Rig::idle().await;
    rig.add_middleware(Judging);
    rig.on("io", |_| async { Err(std::io::Error::other("gone").into()) });
    rig.on("panics", |_| async { std::panic::resume_unwind(Box::new("on purpose")) });
    rig.start_with(|it| it.handle_named("typed", async |_, _: u8| Ok(()))).await;
    rig.run(Chain::begin_with(
        [jobs("io panics breaks"), vec![Work::named("typed").input("x")]].concat(),
    ))
    .await;
    assert_eq!(rig.states().await, "io:failed panics:enqueued breaks:enqueued typed:failed");
    assert_eq!(rig.work("panics").await.error(), Some("panicked: on purpose"));
}

#[tokio::test]
async fn metadata_that_cannot_be_stored_is_refused() {
    let rig = Rig::idle().await;
    assert_says(
        rig.enqueue(job("A").metadata("k", "x".repeat(16 * 1024))).await,
        "metadata is too large",
    );
    assert_says(rig.enqueue(job("A").metadata("", "x")).await, "key of the metadata");
    assert_says(rig.enqueue(job("A").metadata("k", "\0")).await, "NUL");
    assert_eq!(rig.states().await, "");
}

fn with_hook(notes: &Notes) -> impl FnOnce(WorkerBuilder) -> WorkerBuilder + use<> {
    let notes = notes.clone();
    let hook = move |ctx: Context, failed: FailedWork| {
        let (input, fell) = (failed.input::<String>()?, failed.cause().is_some());
        notes.add(format!("{input}: {} {fell} {}", failed.error(), ctx.metadata().len()));
        anyhow::Ok(())
    };
    |worker| worker.on_failure_blocking("job", hook)
}

#[tokio::test]
async fn the_hook_is_called_once_for_each_way_to_fail_for_good_and_for_no_other_end() {
    let (mut rig, notes) = (Rig::idle().await, Notes::default());
    rig.start_with(with_hook(&notes)).await;
    rig.errs("errs");
    rig.takes("slow", hours(1));
    let named = |label: &str| job(label).input(label);
    let twice = named("errs").max_attempts(2).backoff(Backoff::fixed(secs(1))).metadata("k", "v");
    rig.run(twice.then(named("child"))).await;
    assert_eq!(notes.take(), "");
    rig.pass(secs(5)).await;
    let mut both = Vec::from_iter(notes.take().split(", ").map(str::to_owned));
    both.sort();
    assert_eq!(both, ["child: try again true 0", "errs: try again false 1"]);

    rig.run(named("slow").deadline(secs(5))).await;
    rig.run(named("offline").requires("vpn").expires_after(secs(9))).await;
    rig.run(named("fine")).await;
    rig.cancel(rig.run(named("slow")).await.run()).await.unwrap();
    rig.pass(secs(5)).await;
    assert!(notes.take().starts_with("slow: the deadline passed"));
    rig.pass(secs(5)).await;
    assert_eq!(notes.take(), "offline: the job expired before it could start false 0");
}

#[tokio::test]
async fn the_hook_survives_a_crash_and_is_forgotten_by_a_program_without_it() {
    let (mut rig, notes) = (Rig::idle().await, Notes::default());
    rig.takes("once", hours(1));
    rig.start_with(with_hook(&notes)).await;
    rig.run(job("once").input("once").at_most_once()).await;
    rig.crash().await;
    // A worker for other kinds finds the failure, and dies too.
    rig.queue
        .worker()
        .handle_named("unrelated", async |_, ()| Ok(()))
        .run_until_idle()
        .await
        .unwrap();
    rig.crash().await;
    assert_eq!(rig.states().await, "once:failed job/on-failure:enqueued");
    rig.start_with(with_hook(&notes)).await;
    assert_eq!(notes.take(), "once: its process died false 0");

    rig.stop().await;
    rig.builder().queues(["other"]).run_until_idle().await.unwrap();
    rig.fails("kept");
    rig.enqueue(job("kept").input("kept").queue("other")).await.unwrap();
    rig.builder().queues(["other"]).run_until_idle().await.unwrap();
    with_hook(&notes)(rig.builder()).run_until_idle().await.unwrap();
    assert_eq!(notes.take(), "kept: no good false 0");
    rig.prune(std::time::Duration::ZERO).await.unwrap();

    rig.start().await;
    rig.fails("later");
    rig.run(job("later")).await;
    assert_eq!(rig.states().await, "later:failed");
    assert_says(rig.builder().on_failure("jbo", async |_, _| Ok(())).start().await, "did you mean");
}
