//! A whole queue at a glance: its named queues, what waits, and what was done.

use std::time::Duration;

use workchain::{Activity, Limit, Scope, Throughput};

use crate::support::*;

fn sums(throughput: Throughput) -> (u64, u64, u64, u64) {
    (
        throughput.started(),
        throughput.waited().as_secs(),
        throughput.succeeded(),
        throughput.failed(),
    )
}

#[tokio::test]
async fn attempts_are_counted_by_the_minute_with_their_waits_and_outlive_their_work() {
    let mut rig = Rig::idle().await;
    rig.takes("slow", mins(5));
    rig.fails("bad");
    rig.enqueue(job("slow").then(job("bad"))).await.unwrap();
    rig.enqueue(job("late").delay(mins(10))).await.unwrap();
    rig.pass(secs(90)).await;
    rig.start().await;
    rig.pass(mins(20)).await;
    rig.stop().await;
    rig.prune(Duration::ZERO).await.unwrap();

    let minutes = |activity: &Activity| Vec::from_iter(activity.minutes().map(|(_, it)| sums(it)));
    let activity = rig.activity(rig.began).await.unwrap();
    assert_eq!(minutes(&activity), [(1, 90, 0, 0), (1, 0, 1, 1), (1, 0, 1, 0)]);
    assert_eq!(sums(activity.total()), (3, 90, 2, 1));
    assert_eq!(minutes(&rig.activity(rig.began + mins(9)).await.unwrap()), [(1, 0, 1, 0)]);

    rig.start().await;
    rig.pass(days(2)).await;
    rig.run(job("next")).await;
    rig.stop().await;
    let activity = rig.activity(rig.began).await.unwrap();
    assert_eq!((minutes(&activity), sums(activity.total())), (vec![(1, 0, 1, 0)], (4, 90, 3, 1)));
}

#[tokio::test]
async fn an_interrupted_attempt_does_not_count_as_a_wait() {
    let mut rig = Rig::new().await;
    rig.takes("A", hours(2));
    rig.run(job("A")).await;
    rig.pass(hours(1)).await;
    rig.stop().await;
    rig.succeeds("A");
    rig.start().await;
    rig.stop().await;
    assert_eq!(sums(rig.activity(rig.began).await.unwrap().total()), (2, 0, 1, 0));
}

#[tokio::test]
async fn the_backlog_has_one_group_for_each_way_to_wait() {
    let mut rig = Rig::new().await;
    rig.takes("held", hours(1));
    rig.pause(Scope::queue("mail")).await.unwrap();
    rig.set_limit("idle", Limit::new().running(2)).await.unwrap();
    rig.run(job("held").then(job("blocked"))).await;
    for work in [Work::named("unknown"), Work::named("unknown"), job("sent").queue("mail")] {
        rig.run(work).await;
    }
    let backlog = async |rig: &Rig| {
        let groups = rig.backlog().await.unwrap().into_iter();
        Vec::from_iter(
            groups.map(|it| (it.oldest().label().to_owned(), it.count(), it.reasons()[0].clone())),
        )
    };
    let waiting = [
        ("unknown".to_owned(), 2, Waiting::NoWorker("unknown".into())),
        ("sent".to_owned(), 1, Waiting::Paused(Scope::queue("mail"))),
    ];
    assert_eq!(backlog(&rig).await, waiting);
    rig.crash().await;
    assert_eq!(backlog(&rig).await[0], ("held".to_owned(), 1, Waiting::DeadWorker));

    let queues = rig.queues().await.unwrap();
    let brief = queues
        .iter()
        .map(|it| (it.name(), it.counts().total(), it.is_paused(), it.limit().most_running()));
    assert_eq!(
        Vec::from_iter(brief),
        [("default", 4, false, None), ("idle", 0, false, Some(2)), ("mail", 1, true, None)]
    );
    let kinds = queues[0].kinds().map(|(kind, counts)| (kind, counts.total()));
    assert_eq!(Vec::from_iter(kinds), [("job", 2), ("unknown", 2)]);
}

#[tokio::test]
async fn linked_works_have_their_parents_and_what_added_them() {
    let rig = Rig::new().await;
    rig.on("B", |ctx| async move {
        ctx.expand(job("inner"))?;
        Ok(Value::Null)
    });
    let run = rig.run(job("A").then(job("B"))).await.run();
    let works = rig.list_linked(run).await.unwrap();
    let links =
        works.iter().map(|work| (work.label(), work.parents().to_vec(), work.expanded_from()));
    assert_eq!(
        Vec::from_iter(links),
        [
            ("A", vec![], None),
            ("B", vec![works[0].id()], None),
            ("inner", vec![], Some(works[1].id()))
        ]
    );
}

#[tokio::test]
async fn the_backlog_counts_every_job_of_a_dead_worker() {
    let mut rig = Rig::new().await;
    rig.takes("A", hours(1));
    rig.run(Chain::begin_with(jobs("A A A"))).await;
    rig.crash().await;
    assert_eq!(Vec::from_iter(rig.backlog().await.unwrap().iter().map(|it| it.count())), [3]);
}

#[tokio::test]
async fn a_blocked_job_names_only_the_parents_that_it_still_waits_for() {
    let rig = Rig::new().await;
    rig.takes("slow", hours(1));
    for when in [When::AllSucceeded, When::AllFinished] {
        rig.run(Chain::begin_with(jobs("done slow")).then(job("last").when(when))).await;
        assert_eq!(rig.why_not("last").await, [Waiting::Parents(vec![rig.id("slow").await])]);
    }
}
