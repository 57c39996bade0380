//! Caps on one worker, and stored limits that hold across workers.

use crate::support::*;

fn slow(rig: &Rig, works: impl IntoIterator<Item = Work>) -> Chain {
    ["A", "B", "C"].iter().for_each(|label| rig.takes(label, secs(10)));
    Chain::begin_with(works)
}

fn times(count: usize, work: Work) -> Vec<Work> {
    vec![work; count]
}

#[tokio::test]
async fn a_worker_keeps_to_its_concurrency_and_its_caps() {
    let mut rig = Rig::idle().await;
    let works = [
        times(4, job("A")),
        times(4, Work::named("other").label("B").queue("q")),
        times(4, Work::named("other").label("C")),
    ];
    rig.run(slow(&rig, works.concat())).await;
    rig.start_with(|worker| worker.concurrency(6).cap_kind("job", 1).cap_queue("q", 2)).await;
    rig.pass(mins(1)).await;
    assert_eq!(
        [rig.times("A"), rig.times("B"), rig.times("C")],
        [[0, 10, 20, 30], [0, 0, 10, 10], [0, 0, 0, 10]]
    );
}

#[tokio::test]
async fn a_worker_can_serve_only_some_queues() {
    let mut rig = Rig::idle().await;
    rig.start_with(|worker| worker.queues(["mail"])).await;
    rig.run(Chain::begin_with([job("A"), job("B").queue("mail")])).await;
    assert_eq!(rig.states().await, "A:enqueued B:succeeded");
    assert_eq!(rig.why_not("A").await, [Waiting::QueueNotServed("default".into())]);
}

#[tokio::test]
async fn a_queues_limit_holds_across_workers_and_can_be_lifted() {
    let rig = Rig::new().await;
    let _second = rig.builder().start().await.unwrap();
    rig.set_limit("default", Limit::new().running(2)).await.unwrap();
    assert_eq!(rig.limit("default").await.unwrap(), Limit::new().running(2));
    rig.run(slow(&rig, [times(7, job("A")), times(3, job("B").queue("free"))].concat())).await;
    assert_eq!(rig.why_not("A").await, [Waiting::QueueLimit("default".into())]);
    rig.pass(secs(15)).await;
    rig.set_limit("default", Limit::new()).await.unwrap();
    rig.pass(mins(1)).await;
    assert_eq!((rig.times("A"), rig.times("B")), (vec![0, 0, 10, 10, 15, 15, 15], vec![0; 3]));
}

#[tokio::test]
async fn one_work_runs_for_each_key_across_kinds_unless_the_limit_is_raised() {
    let rig = Rig::new().await;
    let works = [
        times(3, job("A").key("a")),
        times(1, Work::named("other").label("A").key("a")),
        times(5, job("B").key("b")),
    ];
    rig.run(slow(&rig, works.concat())).await;
    assert_eq!(rig.why_not("B").await, [Waiting::KeyLimit("b".into())]);
    rig.pass(secs(15)).await;
    rig.set_limit("default", Limit::new().running_per_key(3)).await.unwrap();
    rig.pass(mins(1)).await;
    assert_eq!((rig.times("A"), rig.times("B")), (vec![0, 10, 15, 15], vec![0, 10, 15, 15, 20]));
}

#[tokio::test]
async fn a_key_goes_by_priority_and_is_not_held_by_work_that_cannot_run() {
    let mut rig = Rig::idle().await;
    let works = [
        Work::named("unknown"),
        job("gone"),
        job("unmet").requires("never"),
        job("low"),
        job("high").priority(1),
    ];
    for work in works {
        rig.run(work.key("k")).await;
    }
    rig.cancel_work("gone").await;
    rig.start().await;
    assert_eq!(rig.order(), "high low");
}

#[tokio::test]
async fn a_key_stays_taken_until_a_cancelled_handler_has_ended() {
    let rig = Rig::new().await;
    let latch = rig.hangs("A");
    let receipt =
        rig.enqueue(Chain::begin_with([job("A").key("k"), job("B").key("k")])).await.unwrap();
    rig.started("A").await;
    rig.cancel(rig.id("A").await).await.unwrap();
    assert_eq!(rig.states().await, "A:stopping B:enqueued");
    latch.open();
    rig.wait(receipt.run()).await.unwrap();
    assert_eq!(rig.states().await, "A:cancelled B:succeeded");
}

#[tokio::test]
async fn a_rate_holds_in_every_window_and_across_a_restart() {
    let mut rig = Rig::new().await;
    rig.set_limit("default", Limit::new().rate(3, secs(60))).await.unwrap();
    rig.run(job("A")).await;
    rig.pass(secs(50)).await;
    rig.run(Chain::begin_with(times(6, job("A")))).await;
    assert_eq!(rig.why_not("A").await, [Waiting::RateLimit(rig.began + secs(60))]);
    rig.crash().await;
    rig.start().await;
    rig.pass(mins(5)).await;
    assert_eq!(rig.times("A"), [0, 50, 50, 60, 110, 110, 120]);
}

#[tokio::test]
async fn a_clock_that_is_set_back_stalls_a_rate_for_one_period_at_most() {
    let rig = Rig::new().await;
    rig.set_limit("default", Limit::new().rate(1, secs(60))).await.unwrap();
    rig.run(Chain::begin_with(jobs("A B"))).await;
    rig.set_clock(rig.began - days(1)).await.unwrap();
    rig.pass(secs(60)).await;
    assert_eq!(rig.order(), "A B");
}

#[tokio::test]
async fn a_limit_of_zero_is_refused() {
    let rig = Rig::idle().await;
    let limits =
        [Limit::new().running(0), Limit::new().running_per_key(0), Limit::new().rate(0, secs(1))];
    for limit in limits {
        assert_says(rig.set_limit("q", limit).await, "at least 1");
    }
    assert_says(rig.set_limit("q", Limit::new().rate(1, secs(0))).await, "longer than zero");
    assert_says(rig.set_limit("", Limit::new()).await, "invalid queue name");
    assert_eq!(rig.limit("q").await.unwrap(), Limit::new());
}
