//! Signals, and the steps that wait for them. "Report" marks a bug that another engine has had.

use crate::steps::{output, step_names};
use crate::support::*;

/// Report: an answer that came before the wait was lost.
#[tokio::test]
async fn signals_are_kept_from_the_enqueue_on_and_each_is_received_once_in_order() {
    let mut rig = Rig::idle().await;
    rig.on("A", |ctx| async move {
        let mut lines = Vec::new();
        for index in 0..3 {
            lines.push(ctx.wait_for::<String>("line").step(format!("line-{index}")).await?);
        }
        Ok(json!(lines))
    });
    let id = rig.enqueue(job("A").unique("chat", Existing::Keep)).await.unwrap().work();
    let keyed = Signal::new("chat", "line", "one").key("first");
    assert_eq!(rig.send(keyed.clone()).await.unwrap(), Signalled::Stored);
    rig.signal(id, "line", "two").await.unwrap();
    rig.crash().await;
    rig.start().await;
    assert_eq!(rig.why_not("A").await, [Waiting::Signal(vec!["line".into()])]);
    assert_eq!(rig.send(keyed).await.unwrap(), Signalled::Duplicate);
    assert_eq!(
        rig.enqueue(job("again").unique("chat", Existing::Keep)).await.unwrap().outcome(),
        Enqueued::Kept
    );
    rig.open_again().await.unwrap().signal("chat", "line", "three").await.unwrap();
    until(&rig, id, is(State::Succeeded)).await;
    assert_eq!(
        (output(&rig, "A").await, rig.calls("A").len()),
        (json!(["one", "two", "three"]), 2)
    );
    for to in [Recipient::from(id), "chat".into()] {
        assert_eq!(rig.signal(to, "line", "late").await.unwrap(), Signalled::TooLate);
    }
}

/// Report: on PostgreSQL, "look, then register" raced with the sender.
#[tokio::test(flavor = "multi_thread")]
async fn a_signal_that_races_with_the_parking_is_never_missed() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move { Ok(ctx.wait_for("go").await?) });
    let (other, mut all) = (rig.open_again().await.unwrap(), tokio::task::JoinSet::new());
    for number in 0..100 {
        let (queue, other) = (rig.queue.clone(), other.clone());
        all.spawn(async move {
            let receipt = queue.enqueue(job("A")).await.unwrap();
            other.signal(receipt.work(), "go", number).await.unwrap();
            queue.wait(receipt.run()).await.unwrap();
            assert_eq!(queue.output::<i32>(receipt.work()).await.unwrap(), number);
        });
    }
    all.join_all().await;
    rig.check().await.unwrap();
}

/// Reports: a timeout was not recorded, looked like a null payload, and swallowed the next wait's signal.
#[tokio::test]
async fn a_timeout_is_recorded_is_no_payload_and_leaves_later_signals_to_the_next_wait() {
    let mut rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        let wait = |step| ctx.wait_for::<Option<u8>>("answer").step(step).timeout(hours(1));
        let answers = [wait("first").await?, wait("second").await?, wait("third").await?];
        Ok(json!(format!("{answers:?}")))
    });
    let id = rig.run(job("A")).await.work();
    // No worker is there when the first wait ends, and the signal comes too late for it.
    rig.stop().await;
    rig.jump(hours(2)).await.unwrap();
    rig.signal(id, "answer", ()).await.unwrap();
    rig.start().await;
    rig.pass(mins(59)).await;
    rig.signal(id, "answer", 7).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(output(&rig, "A").await, "[None, Some(None), Some(Some(7))]");
    let steps = rig.steps(id, 0, 9).await.unwrap();
    assert_eq!(Vec::from_iter(steps.iter().map(StepInfo::has_timed_out)), [true, false, false]);
    assert_eq!(steps[2].signal(), Some(("answer", rig.now())));
}

/// Report: two processes had one job, and one took the signal while the other recorded a timeout.
#[tokio::test]
async fn an_attempt_that_has_ended_can_neither_take_a_signal_nor_record_a_step() {
    let rig = Rig::new().await;
    let (kept, mut contexts) = tokio::sync::mpsc::unbounded_channel();
    rig.on("A", move |ctx| async move {
        kept.send(ctx.clone())?;
        if ctx.attempt() == 1 { Err("again".into()) } else { Ok(ctx.wait_for("go").await?) }
    });
    let id = rig.run(job("A")).await.work();
    rig.signal(id, "go", 1).await.unwrap();
    let old = contexts.recv().await.unwrap();
    old.wait_for::<u8>("go").await.unwrap_err();
    old.step("late", async || Ok(())).await.unwrap_err();
    rig.pass(mins(1)).await;
    assert_eq!((output(&rig, "A").await, step_names(&rig, "A").await), (json!(1), "go".into()));
}

/// Report: there was no way to wait for several.
#[tokio::test]
async fn a_job_waits_for_the_earliest_of_several_or_for_all() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        let (left, right) = (ctx.wait_for::<u8>("left"), ctx.wait_for::<u8>("right"));
        let both = tokio::try_join!(left.into_future(), right.into_future())?;
        let first = ctx.wait_for_any("decision", ["yes", "no"]).await?;
        Ok(json!([both, first.name(), first.payload::<u8>()?]))
    });
    let id = rig.run(job("A")).await.work();
    for (name, payload) in [("no", 1), ("right", 2), ("yes", 3), ("left", 4)] {
        rig.signal(id, name, payload).await.unwrap();
        rig.drain().await.unwrap();
    }
    assert_eq!((output(&rig, "A").await, rig.calls("A").len()), (json!([[4, 2], "no", 1]), 3));
}

#[tokio::test]
async fn work_with_no_handler_holds_up_a_chain_until_its_signal() {
    let mut rig = Rig::idle().await;
    let chain = job("A").then(Work::signal("approved").timeout(hours(1))).then(job("B"));
    rig.enqueue(chain.unique("early", Existing::Keep)).await.unwrap();
    rig.signal("early", "approved", json!({"by": "ops"})).await.unwrap();
    assert_says(rig.signal("early", "other", ()).await, "not clear which");
    rig.start().await;
    assert_eq!(rig.input("B"), json!({"by": "ops"}));

    rig.prune(std::time::Duration::ZERO).await.unwrap();
    rig.run(&chain).await;
    assert_eq!(rig.why_not("approved").await[0].to_string(), r#"waits for the signal "approved""#);
    rig.pass(hours(1)).await;
    assert_eq!(rig.states().await, "A:succeeded approved:failed B:failed");
    rig.retry_work("approved").await.unwrap();
    rig.stop().await;
    rig.signal(rig.id("approved").await, "approved", ()).await.unwrap();
    assert_eq!(rig.states().await, "A:succeeded approved:succeeded B:enqueued");
}

#[tokio::test]
async fn a_parked_job_obeys_a_pause_a_cancel_and_its_deadline() {
    let rig = Rig::new().await;
    for label in ["paused", "cancelled", "late"] {
        rig.on(label, |ctx| async move { Ok(ctx.wait_for("go").await?) });
    }
    let paused = rig.run(job("paused")).await;
    rig.run(Chain::begin_with([job("cancelled"), job("late").deadline(hours(1))])).await;
    rig.pause(paused.run()).await.unwrap();
    rig.signal(paused.work(), "go", ()).await.unwrap();
    rig.cancel_work("cancelled").await;
    rig.pass(hours(1)).await;
    assert_eq!(rig.states().await, "paused:enqueued cancelled:cancelled late:failed");
    rig.resume(paused.run()).await.unwrap();
    rig.retry_work("cancelled").await.unwrap();
    assert_eq!(rig.states().await, "paused:succeeded cancelled:blocked late:failed");
}

#[tokio::test]
async fn a_signal_commits_or_rolls_back_with_the_applications_rows() {
    let rig = Rig::on_file().await;
    rig.on("A", |ctx| async move { Ok(ctx.wait_for("go").await?) });
    let (id, db) = (rig.run(job("A")).await.work(), connect(&rig));
    for (payload, end) in [("lost", "ROLLBACK"), ("kept", "COMMIT")] {
        db.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(rig.send_in(&db, Signal::new(id, "go", payload)).unwrap(), Signalled::Stored);
        db.execute_batch(end).unwrap();
    }
    until(&rig, id, is(State::Succeeded)).await;
    assert_eq!(output(&rig, "A").await, "kept");
}

#[tokio::test]
async fn a_signal_that_cannot_be_stored_is_refused() {
    let rig = Rig::idle().await;
    let id = rig.enqueue(job("A")).await.unwrap().work();
    assert_says(rig.signal(WorkId::from(99), "go", ()).await, "no job 99");
    assert_says(rig.signal("nobody", "go", ()).await, "unique name \"nobody\"");
    assert_says(rig.signal(id, "", ()).await, "name of a signal");
    assert_says(rig.signal(id, "go", "x".repeat(1 << 20)).await, "payload is too large");
    let mut batch = Batch::new();
    (0..10_000).for_each(|number| drop(batch.send(Signal::new(id, "go", number))));
    rig.commit(batch).await.unwrap();
    assert_says(rig.signal(id, "go", ()).await, "the limit is 10000");
    rig.check().await.unwrap();
}

#[tokio::test]
async fn work_with_no_handler_does_not_begin_to_wait_in_a_paused_run() {
    let rig = Rig::new().await;
    rig.takes("A", mins(1));
    let run = rig.run(job("A").then(Work::signal("go").timeout(hours(1)))).await.run();
    rig.pause(run).await.unwrap();
    rig.pass(days(1)).await;
    assert_eq!(rig.why_not("go").await, [Waiting::Paused(Scope::Run(run))]);
    rig.signal(rig.id("go").await, "go", ()).await.unwrap();
    rig.resume(run).await.unwrap();
    assert_eq!(rig.states().await, "A:succeeded go:succeeded");
}

#[tokio::test]
async fn a_full_backlog_drops_no_job_that_is_half_done() {
    let rig = Rig::new().await;
    rig.set_limit("default", Limit::new().backlog(2).when_full(WhenFull::DropOldest))
        .await
        .unwrap();
    rig.on("A", |ctx| async move { Ok(ctx.wait_for("go").await?) });
    rig.run(job("A")).await;
    for label in ["B", "C"] {
        rig.run(job(label).requires("vpn")).await;
    }
    assert_eq!(rig.states().await, "A:blocked C:enqueued");
}

#[tokio::test]
async fn a_signal_to_a_name_goes_to_the_job_that_waits_for_it() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move { Ok(ctx.wait_for("a").await?) });
    rig.on("B", |ctx| async move { Ok(ctx.wait_for("b").await?) });
    let chain = Chain::begin_with(jobs("A B")).then(Work::signal("c").label("C"));
    rig.run(chain.unique("n", Existing::Keep)).await;
    for name in ["c", "b", "a"] {
        rig.signal("n", name, name).await.unwrap();
        rig.drain().await.unwrap();
    }
    for label in ["A", "B", "C"] {
        assert_eq!(output(&rig, label).await, json!(label.to_lowercase()));
    }
    assert_says(rig.signal("", "a", 1).await, "it is empty");
    for late in [Work::signal("c").delay(secs(1)), Work::signal("c").run_at(rig.now() + secs(1))] {
        assert_says(rig.enqueue(late).await, "only waits for a signal");
    }
}
