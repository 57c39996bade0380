//! What a device that stays offline needs: expiry, bounded backlogs, and "sync now".

use crate::support::*;

#[tokio::test]
async fn work_expires_wherever_it_waits_but_not_once_it_has_started() {
    let rig = Rig::new().await;
    rig.errs("tried");
    let soon = |label| job(label).expires_after(hours(1));
    rig.run(soon("offline").requires("vpn").then(job("child"))).await;
    rig.run(Work::named("unhandled").then(soon("blocked"))).await;
    rig.run(job("timed").requires("vpn").expires_at(rig.now() + hours(1))).await;
    rig.run(soon("tried").backoff(Backoff::fixed(hours(3)))).await;
    rig.pass(hours(1) - MILLI).await;
    assert!(!rig.states().await.contains("failed"));
    rig.pass(MILLI).await;
    let expected =
        "offline:failed child:failed unhandled:enqueued blocked:failed timed:failed tried:enqueued";
    assert_eq!(rig.states().await, expected);
    assert_eq!(rig.work("offline").await.error(), Some("the job expired before it could start"));

    rig.set_condition("vpn", true);
    assert_eq!(rig.retry_work("offline").await.unwrap(), 2);
    assert_eq!(rig.order(), "tried offline child");
    assert_says(rig.enqueue(soon("never").delay(hours(1))).await, "would expire before");
}

#[tokio::test]
async fn none_of_a_mass_that_expired_during_downtime_starts() {
    let rig = Rig::idle().await;
    rig.enqueue_all(vec![job("stale").expires_after(hours(1)); 2500]).await.unwrap();
    rig.enqueue(job("fresh")).await.unwrap();
    rig.jump(hours(2)).await.unwrap();
    let remaining = rig.builder().run_until_idle().await.unwrap();
    assert_eq!((rig.order().as_str(), remaining.unfinished()), ("fresh", 0));
}

#[tokio::test]
async fn a_time_of_day_stays_when_the_clock_is_set_and_a_length_moves() {
    let rig = Rig::new().await;
    let noon = rig.now() + hours(12);
    rig.run(job("at-noon").run_at(noon)).await;
    rig.run(job("past").run_at(rig.now() - hours(1))).await;
    rig.run(job("lasts").requires("vpn").expires_after(hours(1))).await;
    rig.pass(mins(1)).await;
    rig.set_clock(rig.now() - hours(6)).await.unwrap();
    rig.pass(hours(1)).await;
    assert_eq!(rig.states().await, "at-noon:enqueued past:succeeded lasts:failed");
    rig.pass(hours(17)).await;
    assert_eq!(rig.calls("at-noon")[0].at, noon);

    let id = rig.run(job("moved").run_at(rig.now() + hours(5))).await.work();
    let sooner = rig.now() + hours(2);
    rig.edit(id, |work| work.run_at(sooner)).await.unwrap();
    rig.pass(hours(5)).await;
    assert_eq!(rig.calls("moved")[0].at, sooner);
}

fn reading(label: &str) -> Work {
    job(label).queue("log").requires("vpn")
}

async fn log_queue(queue: &Queue) -> QueueInfo {
    queue.queues().await.unwrap().into_iter().find(|queue| queue.name() == "log").unwrap()
}

#[tokio::test]
async fn a_full_queue_refuses_and_stores_nothing() {
    let rig = Rig::new().await;
    rig.set_limit("log", Limit::new().backlog(2)).await.unwrap();
    rig.run(reading("A").unique("a", Existing::Keep)).await;
    let error =
        assert_says(rig.enqueue_all([reading("B"), reading("C")]).await, "bounded at 2 jobs");
    assert_eq!(error.kind(), ErrorKind::QueueFull);
    rig.run(reading("B")).await;
    let other = rig.open_again().await.unwrap();
    assert_says(other.enqueue(job("elsewhere").then(reading("C"))).await, "is full");
    // Neither of these makes it longer.
    rig.run(reading("kept").unique("a", Existing::Keep)).await;
    rig.run(reading("A2").unique("a", Existing::Replace)).await;
    assert_eq!(rig.states().await, "A:cancelled B:enqueued A2:enqueued");

    rig.set_condition("vpn", true);
    rig.drain().await.unwrap();
    other.enqueue(reading("C")).await.unwrap();
    assert_says(
        rig.set_limit("log", Limit::new().when_full(WhenFull::DropOldest)).await,
        "needs `backlog`",
    );
}

#[tokio::test]
async fn dropping_deletes_and_counts_the_oldest_runs_that_nothing_needs() {
    let mut rig = Rig::new().await;
    rig.set_limit("log", Limit::new().backlog(5).when_full(WhenFull::DropOldest)).await.unwrap();
    rig.takes("running", days(1));
    rig.run(job("running").queue("log")).await;
    let needed = rig.run(reading("needed")).await.work();
    rig.run(job("waits").after(needed)).await;
    let pair = rig.run(reading("A1").then(reading("A2"))).await;
    for label in ["B", "C", "D"] {
        rig.run(reading(label)).await;
    }
    assert_eq!(rig.labels(Filter::all()).await, "running needed waits B C D");
    assert!(matches!(rig.wait(pair.run()).await, Err(Error::UnknownRun(_))));
    assert_says(rig.enqueue(Chain::begin_with(vec![reading("big"); 4])).await, "is full");
    assert_eq!(rig.labels(Filter::all()).await, "running needed waits B C D");

    rig.enqueue_all(["E", "F", "G", "H"].map(reading)).await.unwrap();
    rig.crash().await;
    assert_eq!(rig.labels(Filter::all()).await, "running needed waits F G H");
    assert_eq!(log_queue(&rig).await.dropped(), 6);
    rig.check().await.unwrap();
}

#[tokio::test]
async fn the_count_of_bytes_follows_every_change() {
    let rig = Rig::new().await;
    let sized = |label, bytes: usize| reading(label).input("x".repeat(bytes - 2));
    let bytes = async || log_queue(&rig).await.backlog_bytes().unwrap();
    let small = rig.run(sized("small", 100)).await.work();
    rig.set_limit("log", Limit::new().backlog_bytes(100_000)).await.unwrap();
    let large = rig.run(sized("large", 90_000)).await.work();
    assert_says(rig.enqueue(sized("over", 9901)).await, "100000 bytes");
    assert_eq!(bytes().await, 90_100);
    rig.cancel(large).await.unwrap();
    rig.edit(small, |work| work.input("x".repeat(198))).await.unwrap();
    assert_eq!(bytes().await, 200);
    rig.retry(large).await.unwrap();
    rig.edit(small, |work| work.queue("other")).await.unwrap();
    assert_eq!(bytes().await, 90_000);

    rig.set_limit("log", Limit::new().backlog_bytes(100_000).when_full(WhenFull::DropOldest))
        .await
        .unwrap();
    rig.run(sized("newer", 20_000)).await;
    assert_says(rig.enqueue(sized("alone-too-large", 100_001)).await, "is full");
    assert_eq!((bytes().await, rig.labels(Filter::all()).await.as_str()), (20_000, "small newer"));
    rig.set_condition("vpn", true);
    rig.drain().await.unwrap();
    assert_eq!(bytes().await, 0);
}

#[tokio::test]
async fn callers_on_two_handles_never_pass_the_bound_together() {
    let rig = Rig::idle().await;
    rig.set_limit("log", Limit::new().backlog(20)).await.unwrap();
    let mut callers = tokio::task::JoinSet::new();
    for queue in [rig.queue.clone(), rig.open_again().await.unwrap()].into_iter().cycle().take(60) {
        callers.spawn(async move { queue.enqueue(reading("A")).await.map_err(|it| it.kind()) });
    }
    let refused =
        callers.join_all().await.into_iter().filter(|it| *it == Err(ErrorKind::QueueFull));
    assert_eq!((refused.count(), rig.all(Filter::all()).await.len()), (40, 20));
}

#[tokio::test]
async fn sync_now_never_overlaps_and_leaves_the_slots_as_they_are() {
    let rig = Rig::new().await;
    rig.takes("sync", mins(10));
    let hourly = Schedule::cron("hourly", "30 * * * *", "UTC").overlap(Overlap::Wait);
    rig.schedule(hourly.chain(job("sync"))).await.unwrap();
    let sync_now = async || {
        let outcome = rig.run_schedule_now("hourly").await.unwrap().outcome();
        rig.drain().await.map(|()| outcome).unwrap()
    };
    rig.pass(mins(25)).await;
    assert_eq!(sync_now().await, Enqueued::Stored);
    rig.pass(mins(11)).await;
    // The slot's run is going, and may have missed what the user has just changed.
    assert_eq!([sync_now().await, sync_now().await], [Enqueued::Stored, Enqueued::Kept]);
    rig.pass(mins(60)).await;
    assert_eq!(rig.times("sync"), [25, 35, 45, 90].map(|minute| minute * 60));
    assert_says(rig.run_schedule_now("horly").await, "did you mean");
}

#[tokio::test]
async fn sync_now_ends_a_backoff_in_place_of_a_second_run() {
    let rig = Rig::new().await;
    rig.errs("sync");
    let sync = job("sync").backoff(Backoff::fixed(hours(5)));
    rig.schedule(Schedule::cron("daily", "0 12 * * *", "UTC").chain(sync)).await.unwrap();
    rig.set_schedule_enabled("daily", false).await.unwrap();
    let first = rig.run_schedule_now("daily").await.unwrap();
    rig.pass(mins(1)).await;
    rig.succeeds("sync");
    let second = rig.run_schedule_now("daily").await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!((second.outcome(), second.run()), (Enqueued::Kept, first.run()));
    assert_eq!((rig.states().await.as_str(), rig.times("sync")), ("sync:succeeded", vec![0, 60]));
}

#[tokio::test]
async fn clean_ups_long_kept_runs_and_the_enqueuing_run_do_not_disturb_dropping() {
    let mut rig = Rig::idle().await;
    rig.on("tried", |ctx| async move {
        ctx.checkpoint(1).await?;
        Err("later".into())
    });
    rig.takes("head", days(1));
    rig.on("A", |ctx| async move { Ok(ctx.enqueue(reading("from-a"))?.into()) });
    rig.start_with(|it| it.clean_up("job", async |_, _: CleanUp<u8>| Ok(()))).await;
    rig.run(job("head").queue("log").then(vec![reading("tail"); 1100])).await;
    let own = rig.run(job("A").queue("log").delay(secs(1)).then(reading("B"))).await;
    rig.run(job("tried").queue("log").backoff(Backoff::fixed(days(1)))).await;
    rig.run(reading("old")).await;
    rig.set_limit("log", Limit::new().backlog(1104).when_full(WhenFull::DropOldest)).await.unwrap();
    rig.pass(secs(1)).await;
    assert_eq!(rig.labels(own.run()).await, "A B");
    assert_eq!(
        (log_queue(&rig).await.dropped(), rig.work("old").await.state()),
        (1, State::Enqueued)
    );
}

#[tokio::test]
async fn an_expiry_counts_from_a_later_start_time() {
    let rig = Rig::new().await;
    rig.run(job("A").expires_after(hours(1)).run_at(rig.now() + days(1))).await;
    rig.pass(days(1)).await;
    assert_eq!(rig.states().await, "A:succeeded");
}

#[tokio::test]
async fn an_input_that_is_too_large_for_its_queue_drops_nothing() {
    let rig = Rig::new().await;
    let limit = Limit::new().backlog_bytes(100).when_full(WhenFull::DropOldest);
    rig.set_limit("log", limit).await.unwrap();
    rig.run(reading("old").input("x".repeat(48))).await;
    // Only the bytes that go to the bounded queue count.
    rig.run(job("elsewhere").input("x".repeat(500)).then(reading("small").input(1))).await;
    assert_says(rig.enqueue(reading("large").input("x".repeat(99))).await, "100 bytes");
    assert_eq!(rig.labels(Filter::all().queue("log")).await, "old small");
}

#[tokio::test]
async fn a_bound_on_bytes_that_is_set_again_counts_afresh() {
    let rig = Rig::new().await;
    let bounded = Limit::new().backlog_bytes(1000);
    rig.set_limit("log", bounded).await.unwrap();
    rig.run(reading("A").input("x".repeat(98))).await;
    rig.set_limit("log", Limit::new().running(1)).await.unwrap();
    rig.run(reading("B").input("x".repeat(48))).await;
    rig.set_limit("log", bounded).await.unwrap();
    assert_eq!(log_queue(&rig).await.backlog_bytes(), Some(150));
}

#[tokio::test]
async fn an_edit_moves_the_expiry_of_a_job_that_has_not_started() {
    let rig = Rig::new().await;
    let id = rig.run(reading("A").expires_after(hours(1))).await.work();
    rig.pass(mins(30)).await;
    rig.edit(id, |work| work.expires_after(hours(3))).await.unwrap();
    rig.pass(hours(4)).await;
    assert_eq!(rig.work("A").await.finished_at(), Some(rig.began + hours(3)));
}

#[tokio::test]
async fn sync_now_starts_a_delayed_run_at_once() {
    let rig = Rig::new().await;
    let daily = Schedule::cron("daily", "0 1 * * *", "UTC");
    rig.schedule(daily.chain(job("sync").delay(hours(5)))).await.unwrap();
    rig.run_schedule_now("daily").await.unwrap();
    rig.pass(hours(2)).await;
    assert_eq!(rig.run_schedule_now("daily").await.unwrap().outcome(), Enqueued::Kept);
    rig.drain().await.unwrap();
    assert_eq!(rig.times("sync"), [0, 2 * 3600]);
}
