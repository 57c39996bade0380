//! Cancels, shutdowns, crashes and pauses.

use std::time::Duration;

use crate::support::*;

/// Case 27, DEPARTURE: it shows as running until the handler has ended.
#[tokio::test]
async fn a_cancel_tells_the_handler_reaches_dependents_at_once_and_discards_an_ok() {
    let rig = Rig::new().await;
    let (told, finish) = (Latch::default(), Latch::default());
    let latches = (told.clone(), finish.clone());
    rig.on("A", |ctx| async move {
        assert_eq!(ctx.stopped().await, StopReason::Cancelled);
        latches.0.open();
        latches.1.opened().await;
        Ok(json!("late"))
    });
    let receipt =
        rig.enqueue(job("A").then([job("B"), job("tidy").when(When::AllFinished)])).await.unwrap();
    rig.started("A").await;
    // From another handle, as from another process.
    rig.open_again().await.unwrap().cancel(rig.id("A").await).await.unwrap();
    assert_eq!(rig.states().await, "A:stopping B:cancelled tidy:blocked");
    assert_eq!(rig.work("A").await.state(), State::Running);
    told.opened().await;
    finish.open();
    assert_eq!(rig.wait(receipt.run()).await.unwrap().state(), State::Cancelled);
    assert_eq!(rig.states().await, "A:cancelled B:cancelled tidy:succeeded");
    let work = rig.work("A").await;
    assert_eq!(
        (work.output::<Value>().unwrap(), work.history()[0].end()),
        (Value::Null, AttemptEnd::Cancelled)
    );
}

#[tokio::test]
async fn an_async_handler_is_dropped_after_the_grace_period() {
    let rig = Rig::new().await;
    let _never = rig.hangs("A");
    let id = rig.enqueue(job("A")).await.unwrap().work();
    rig.started("A").await;
    rig.cancel(id).await.unwrap();
    rig.jump(secs(5) - MILLI).await.unwrap();
    assert_eq!(rig.states().await, "A:stopping");
    rig.jump(MILLI).await.unwrap();
    until(&rig, id, is(State::Cancelled)).await;
}

/// Case 46.
#[tokio::test]
async fn a_stop_that_comes_after_the_success_changes_nothing() {
    let mut rig = Rig::new().await;
    let (keep, mut kept) = tokio::sync::mpsc::unbounded_channel();
    rig.on("A", |ctx| async move { Ok(json!(keep.send(ctx).is_ok())) });
    rig.cancel(rig.run(job("A")).await.work()).await.unwrap();
    rig.stop().await;
    assert_eq!(
        (rig.states().await, kept.recv().await.unwrap().bail_if_stopped()),
        ("A:succeeded".into(), Ok(()))
    );
}

/// Cases 44 and 61. DEPARTURE: an interruption uses no attempt and brings no backoff.
#[tokio::test]
async fn a_shutdown_interrupts_and_keeps_an_ok_the_checkpoint_and_the_progress() {
    let mut rig = Rig::new().await;
    rig.on("errs", |ctx| async move {
        ctx.checkpoint("half").await?;
        let stop = ctx.sleep(days(1)).await;
        ctx.progress(50)?;
        Err(stop.unwrap_err().into())
    });
    rig.on("finishes", |ctx| async move {
        Ok(json!(ctx.sleep(days(1)).await == Err(StopReason::Shutdown)))
    });
    rig.takes("once", days(1));
    rig.run(Chain::begin_with([
        job("errs").max_attempts(1),
        job("finishes"),
        job("once").at_most_once(),
    ]))
    .await;
    rig.pass(secs(5)).await;
    rig.stop().await;
    assert_eq!(rig.states().await, "errs:enqueued finishes:succeeded once:failed");
    assert!(rig.work("finishes").await.output::<bool>().unwrap());
    let work = rig.work("errs").await;
    assert_eq!(
        (work.attempts(), work.due_at(), work.history()[0].end()),
        (0, None, AttemptEnd::Interrupted)
    );
    assert_eq!(
        (work.checkpoint().unwrap(), work.progress().unwrap()),
        (Some("half".to_owned()), Some(50))
    );
    assert_eq!(work.error(), Some("the worker shut down"));
    rig.start().await;
    assert_eq!((rig.times("errs"), rig.calls("errs")[1].attempt), (vec![0, 5], 1));
}

#[tokio::test]
async fn dropping_a_worker_is_a_shutdown_with_no_grace() {
    let mut rig = Rig::new().await;
    let _never = rig.hangs("A");
    let id = rig.enqueue(job("A")).await.unwrap().work();
    rig.started("A").await;
    rig.worker = None;
    assert_eq!(until(&rig, id, is(State::Enqueued)).await.attempts(), 0);
}

/// A report: a shutdown waited for ever on a handler that ignored it.
#[tokio::test]
async fn a_shutdown_returns_despite_a_stuck_handler_whose_work_nobody_else_takes() {
    let queue = Queue::temporary().await.unwrap();
    let (started, finish) = (Latch::default(), Latch::default());
    let latches = (started.clone(), finish.clone());
    let stuck = move |_: Context, ()| -> Result<(), Failure> {
        latches.0.open();
        latches.1.block_until_open();
        Err("gave up".into())
    };
    let worker =
        queue.worker().grace(MILLI).handle_named_blocking("job", stuck).start().await.unwrap();
    let receipt = queue.enqueue(job("A")).await.unwrap();
    started.opened().await;
    assert!(matches!(worker.shutdown().await, Err(Error::Stuck(1))));

    let other = Queue::open(queue.path().unwrap()).await.unwrap();
    let next =
        || other.worker().handle_named("job", |ctx: Context, ()| async move { Ok(ctx.attempt()) });
    assert_eq!(next().run_until_idle().await.unwrap().counts().of(State::Running), 1);
    let _worker = next().start().await.unwrap();
    finish.open();
    other.wait(receipt.run()).await.unwrap();
    assert_eq!(other.output::<u32>(receipt.work()).await.unwrap(), 1);
}

/// Case 45, DEPARTURE: it uses no attempt, and is ready at once.
#[tokio::test]
async fn after_a_crash_work_is_ready_at_once_with_no_progress() {
    let mut rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        ctx.progress(1)?;
        Ok(json!(ctx.sleep(days(1)).await?))
    });
    rig.takes("once", days(1));
    rig.run(Chain::begin_with([job("A").max_attempts(1), job("once").at_most_once()])).await;
    assert_eq!(rig.work("A").await.progress().unwrap(), Some(1));
    let before = Queue::clone(&rig);
    rig.crash().await;
    assert!(matches!(before.enqueue(job("X")).await, Err(Error::Closed)));
    assert_eq!(rig.states().await, "A:running once:running");

    rig.queue.worker().run_until_idle().await.unwrap();
    assert_eq!(rig.states().await, "A:enqueued once:failed");
    let work = rig.work("A").await;
    assert_eq!((work.attempts(), work.due_at(), work.progress::<u8>().unwrap()), (0, None, None));
    assert_eq!(work.history()[0].end(), AttemptEnd::Crashed);
}

#[tokio::test]
async fn deaths_in_a_row_bring_a_delay_and_the_tenth_fails_work_with_no_new_checkpoint() {
    let mut rig = Rig::new().await;
    rig.on("stuck", |ctx| async move {
        ctx.checkpoint("the same").await?;
        Ok(json!(ctx.sleep(days(1)).await?))
    });
    rig.on("gaining", |ctx| async move {
        ctx.checkpoint(ctx.last_checkpoint::<u32>()?.unwrap_or(0) + 1).await?;
        Ok(json!(ctx.sleep(days(1)).await?))
    });
    rig.run(Chain::begin_with(jobs("stuck gaining"))).await;
    for death in 1..=10 {
        assert_eq!(rig.states().await, "stuck:running gaining:running");
        rig.crash().await;
        rig.start().await;
        let wait =
            rig.work("stuck").await.due_at().map(|due| due.duration_since(rig.now()).unwrap());
        assert_eq!(
            wait.is_some_and(|wait| (secs(1)..=secs(10)).contains(&wait)),
            (2..10).contains(&death),
            "{wait:?}"
        );
        assert_eq!(rig.work("gaining").await.state(), State::Running);
        rig.pass(secs(10)).await;
    }
    let work = rig.work("stuck").await;
    assert_eq!(
        (work.state(), work.error()),
        (State::Failed, Some("crashed: its process died 10 times in a row"))
    );
}

/// A report: a job that kills its process must not take its neighbours down with it, even those
/// that run for longer than any crash delay.
#[tokio::test]
async fn a_long_job_outlives_a_neighbour_that_keeps_killing_the_process() {
    let mut rig = Rig::new().await;
    rig.takes("innocent", mins(2));
    rig.takes("killer", days(1));
    let receipt = rig.run(Chain::begin_with(jobs("innocent killer"))).await;
    while !rig.run_state(receipt).await.is_finished() {
        if rig.work("killer").await.state() == State::Running {
            rig.crash().await;
            rig.start().await;
        }
        rig.pass(secs(1)).await;
    }
    assert_eq!(rig.states().await, "innocent:succeeded killer:failed");
}

#[tokio::test]
async fn work_that_is_cancelled_after_its_worker_died_ends_without_a_new_worker() {
    let mut rig = Rig::new().await;
    rig.takes("A", days(1));
    let run = rig.run(job("A")).await.run();
    rig.crash().await;
    rig.cancel(run).await.unwrap();
    assert_eq!(rig.wait(run).await.unwrap().state(), State::Cancelled);
}

#[tokio::test]
async fn run_until_idle_works_what_is_due_and_reports_the_rest() {
    let rig = Rig::idle().await;
    rig.errs("errs");
    rig.schedule(Schedule::every("tick", hours(1)).chain(job("tick"))).await.unwrap();
    rig.enqueue_all([
        job("A").then(job("B")),
        job("errs").into(),
        job("later").delay(mins(5)).into(),
    ])
    .await
    .unwrap();
    let remaining = rig.builder().run_until_idle().await.unwrap();
    assert_eq!(
        rig.states().await,
        "A:succeeded B:succeeded errs:enqueued later:enqueued tick:succeeded"
    );
    assert_eq!((remaining.unfinished(), remaining.next_due()), (2, Some(rig.began + secs(30))));
}

#[tokio::test]
async fn run_until_idle_waits_out_a_crash_delay() {
    let mut rig = Rig::new().await;
    rig.takes("A", days(1));
    let id = rig.run(job("A")).await.work();
    rig.crash().await;
    rig.start().await;
    rig.crash().await;
    rig.succeeds("A");
    let pass_the_delay = async {
        until(&rig, id, |work| work.due_at().is_some()).await;
        rig.pass(secs(10)).await;
    };
    let (remaining, ()) = tokio::join!(rig.builder().run_until_idle(), pass_the_delay);
    assert_eq!((remaining.unwrap().unfinished(), rig.states().await), (0, "A:succeeded".into()));
}

#[tokio::test]
async fn a_pause_lets_running_work_finish_and_nothing_new_start() {
    for scope in 0..3 {
        let rig = Rig::new().await;
        rig.takes("A", secs(1));
        let works = [job("A"), job("B"), job("late").delay(secs(2))].map(|work| work.queue("q"));
        let [a, b, late] = works;
        let run = rig.run(Chain::combine([a.then(b), late.into()])).await.run();
        let scope = [Scope::All, Scope::queue("q"), run.into()][scope].clone();
        rig.pause(scope.clone()).await.unwrap();
        rig.run(job("other")).await;
        rig.pass(hours(1)).await;
        let other = if scope == Scope::All { "enqueued" } else { "succeeded" };
        assert_eq!(
            rig.states().await,
            format!("A:succeeded B:enqueued late:enqueued other:{other}")
        );
        assert_eq!(rig.why_not("B").await, [Waiting::Paused(scope.clone())]);
        assert!(rig.is_paused(scope.clone()).await.unwrap());
        rig.resume(scope).await.unwrap();
        assert_eq!(rig.wait(run).await.unwrap().state(), State::Succeeded);
    }
}

#[tokio::test]
async fn a_pause_is_stored_and_holds_work_that_was_ready() {
    let mut rig = Rig::idle().await;
    let run = rig.run(Chain::begin_with([job("A"), job("keyed").key("k")])).await.run();
    rig.pause(run).await.unwrap();
    rig.crash().await;
    rig.start().await;
    assert_eq!(rig.order(), "");
    assert!(matches!(rig.pause(RunId::from(99)).await, Err(Error::UnknownRun(_))));
    rig.resume(run).await.unwrap();
    assert_eq!(rig.wait(run).await.unwrap().state(), State::Succeeded);
}

#[tokio::test]
async fn a_clean_up_is_called_durably_when_no_handler_was_there_to_do_it() {
    let mut rig = Rig::idle().await;
    let (log, mut cleaned) = tokio::sync::mpsc::unbounded_channel();
    let clean_up = |ctx: Context, it: CleanUp<String>| async move {
        if ctx.attempt() == 1 {
            return Err("the remote end is down".into());
        }
        Ok(log.send((it.work, it.checkpoint.unwrap()))?)
    };
    let remote = |ctx: Context| async move {
        ctx.checkpoint(ctx.label()).await?;
        match ctx.label() {
            "crashed" => Ok(json!(ctx.sleep(days(9)).await?)),
            "told" => Ok(json!(ctx.sleep(days(9)).await.map_err(Verdict::fail)?)),
            "fails" => Err(Verdict::fail("no").into()),
            _ => Err(Verdict::snooze(days(9)).into()),
        }
    };
    ["snoozing", "overdue", "crashed", "told", "fails"]
        .iter()
        .for_each(|label| rig.on(label, remote));
    rig.start_with(|worker| worker.clean_up("job", clean_up.clone())).await;
    let works = [
        job("snoozing"),
        job("overdue").deadline(secs(5)),
        job("crashed").at_most_once(),
        job("told"),
        job("fails"),
    ];
    rig.enqueue_all(works.into_iter().chain(job("never-started").delay(days(1)))).await.unwrap();
    rig.drain().await.unwrap();
    rig.cancel_work("told").await;
    rig.crash().await;
    rig.cancel_work("snoozing").await;
    rig.cancel_work("never-started").await;
    rig.jump(secs(5)).await.unwrap();
    rig.start_with(|worker| worker.clean_up("job", clean_up)).await;
    rig.pass(Duration::from_secs(30)).await;

    let mut calls: Vec<_> = std::iter::from_fn(|| cleaned.try_recv().ok()).collect();
    calls.sort();
    let mut expected = Vec::new();
    for label in ["snoozing", "overdue", "crashed"] {
        expected.push((rig.id(label).await, label.to_owned()));
    }
    assert_eq!(calls, expected);
}

#[tokio::test]
async fn a_worker_that_died_long_ago_is_recovered_at_once() {
    let mut rig = Rig::on_file().await;
    rig.takes("A", days(1));
    rig.run(job("A")).await;
    rig.crash().await;
    let side = format!("{}-workchain", rig.path().unwrap().display());
    std::fs::write(format!("{side}/worker-1.lock"), "").unwrap();
    let files = || {
        let paths = std::fs::read_dir(&side).unwrap().map(|it| it.unwrap().path());
        paths.filter(|path| path.is_file())
    };
    for file in files() {
        let file = std::fs::File::options().write(true).open(file).unwrap();
        file.set_modified(std::time::SystemTime::now() - days(1)).unwrap();
    }
    rig.start().await;
    assert_eq!(rig.calls("A").len(), 2);
    assert_eq!(files().count(), 2, "the bell and the new lock are left");
}

#[tokio::test]
async fn a_process_that_exits_right_after_dropping_its_worker_has_not_crashed() {
    let mut rig = Rig::new().await;
    let _never = rig.hangs("A");
    rig.enqueue(job("A")).await.unwrap();
    rig.started("A").await;
    // This thread is the runtime's only one, so the handler cannot end before the writer does.
    rig.worker = None;
    std::thread::scope(|scope| scope.spawn(|| pollster::block_on(rig.crash())).join().unwrap());
    assert_eq!(rig.states().await, "A:running");
    rig.queue.worker().run_until_idle().await.unwrap();
    assert_eq!(rig.work("A").await.history()[0].end(), AttemptEnd::Interrupted);
}

#[tokio::test]
async fn a_worker_that_finds_itself_recovered_drops_its_handlers_and_goes_on() {
    let rig = Rig::on_file().await;
    let _never = rig.hangs("A");
    let id = rig.enqueue(job("A")).await.unwrap().work();
    rig.started("A").await;
    // An unlocked file in the place of its lock makes it look dead.
    let side = std::fs::read_dir(format!("{}-workchain", rig.path().unwrap().display())).unwrap();
    let lock =
        side.map(|file| file.unwrap().path()).find(|path| path.extension().is_some()).unwrap();
    std::fs::rename(&lock, rig.path().unwrap().with_extension("aside")).unwrap();
    std::fs::write(lock, "").unwrap();
    let other = rig.open_again().await.unwrap();
    other
        .worker()
        .handle_named("job", |_: Context, ()| async { Ok("other") })
        .run_until_idle()
        .await
        .unwrap();

    rig.run(job("B")).await;
    assert_eq!(rig.states().await, "A:succeeded B:succeeded");
    assert_eq!(rig.output::<String>(id).await.unwrap(), "other");
}

#[tokio::test]
async fn a_worker_obeys_a_pause_from_another_process() {
    let rig = Rig::new().await;
    rig.run(job("A")).await;
    rig.open_again().await.unwrap().pause(Scope::All).await.unwrap();
    rig.run(job("B")).await;
    assert_eq!(rig.states().await, "A:succeeded B:enqueued");
}

#[tokio::test]
async fn a_run_that_is_paused_while_its_one_work_runs_stays_paused() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        ctx.sleep(secs(1)).await?;
        Err(Verdict::snooze(secs(0)).into())
    });
    rig.pause(rig.run(job("A")).await.run()).await.unwrap();
    rig.pass(secs(5)).await;
    assert_eq!((rig.times("A"), rig.states().await), (vec![0], "A:enqueued".into()));
}

#[tokio::test]
async fn deaths_are_in_a_row_only_until_an_attempt_ends() {
    let mut rig = Rig::new().await;
    rig.takes("A", days(1));
    rig.run(job("A")).await;
    for _ in 0..2 {
        rig.crash().await;
        rig.start().await;
        assert_eq!(rig.states().await, "A:running");
        rig.stop().await;
        rig.start().await;
    }
}
