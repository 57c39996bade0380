//! A watch gives each work's final state, even after pruning, and ends when no more can come.

use std::time::Duration;

use crate::support::*;

/// The rest of the stream, which must end.
async fn rest(mut watch: Watch) -> Vec<Result<WorkInfo>> {
    use futures_core::Stream;

    let mut all = Vec::new();
    loop {
        let next = std::future::poll_fn(|waker| std::pin::Pin::new(&mut watch).poll_next(waker));
        match tokio::time::timeout(secs(20), next).await.expect("the stream did not end") {
            Some(change) => all.push(change),
            None => return all,
        }
    }
}

fn shown(work: &WorkInfo) -> String {
    format!("{}:{}", work.label(), work.state())
}

async fn states(watch: Watch) -> Vec<String> {
    rest(watch).await.into_iter().map(|work| shown(&work.unwrap())).collect()
}

#[tokio::test]
async fn a_watch_of_given_works_or_runs_ends_once_they_have_finished() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move { Ok(json!(ctx.expand(job("added").delay(secs(1)))?)) });
    let receipt = rig.run(job("A").then(job("B"))).await;
    let mut early = rig.watch(receipt.run());
    assert_eq!(shown(&early.next().await.unwrap()), "A:blocked");
    rig.pass(secs(1)).await;

    let finished = ["A:succeeded", "B:succeeded", "added:succeeded"].map(String::from);
    assert!(states(early).await.ends_with(&finished));
    assert_eq!(states(rig.watch(receipt.run())).await, finished);
    assert_eq!(states(rig.watch(receipt.work())).await, ["B:succeeded"]);
    let failed = Filter::from(receipt.run()).state(State::Failed);
    assert_eq!(states(rig.watch(failed)).await, [""; 0]);

    let mut watch = rig.watch(receipt.work());
    watch.next().await.unwrap();
    assert_says(watch.next().await, "finished");
}

#[tokio::test]
async fn a_watch_of_what_was_never_stored_says_so() {
    let rig = Rig::idle().await;
    assert_says(rest(rig.watch(WorkId::from(7))).await.remove(0), "there is no job 7");
    assert_says(rest(rig.watch(RunId::from(7))).await.remove(0), "there is no run 7");
}

#[tokio::test]
async fn the_final_state_arrives_although_the_work_was_pruned_before_the_watcher_looked() {
    let rig = Rig::new().await;
    let elsewhere = rig.open_again().await.unwrap();
    rig.fails("A");
    rig.run(job("earlier").tag("t")).await;
    rig.prune(Duration::ZERO).await.unwrap();
    rig.pass(secs(1)).await;
    let receipt = rig.run(job("A").tag("t").delay(secs(1)).unique("n", Existing::Keep)).await;
    let mut following = elsewhere.watch(receipt.work());
    following.next().await.unwrap();
    let unread = elsewhere.watch(receipt.run());
    let by_sort = [Filter::all().tag("t"), Filter::all().unique_name("n").state(State::Failed)];
    let by_sort = by_sort.map(|filter| elsewhere.watch(filter));

    rig.run(job("unwatched")).await;
    rig.pass(days(31)).await;
    assert_eq!(rig.states().await, "");
    let last = rest(following).await.pop().unwrap().unwrap();
    assert_eq!((shown(&last), last.error()), ("A:failed".into(), Some("no good")));
    assert_eq!(states(unread).await, ["A:failed"]);
    for mut watch in by_sort {
        let next = tokio::time::timeout(secs(20), watch.next()).await.unwrap();
        assert_eq!(shown(&next.unwrap()), "A:failed");
    }
}

#[tokio::test]
async fn a_watcher_that_is_too_far_behind_the_pruning_is_told_so() {
    let rig = Rig::idle().await;
    let id = rig.enqueue(job("A")).await.unwrap().work();
    let mut watch = rig.watch(id);
    watch.next().await.unwrap();
    rig.enqueue_all((0..6000).map(|_| job(&"x".repeat(1000)))).await.unwrap();
    rig.cancel(Filter::all()).await.unwrap();
    rig.prune(Duration::ZERO).await.unwrap();
    assert_says(rest(watch).await.remove(0), "has been pruned");
}

#[tokio::test]
async fn a_watch_gets_only_the_pruned_jobs_that_match_it_and_each_as_it_ended() {
    let rig = Rig::new().await;
    rig.fails("bad");
    rig.fails("untagged");
    let mut watch = rig.watch(Filter::all().tag("t").state(State::Failed));
    rig.run(job("bad").tag("t")).await;
    assert!(!watch.next().await.unwrap().is_excused());

    let last = job("bad").tag("t").may_fail();
    let receipt = rig.run(Chain::begin_with([job("good").tag("t"), job("untagged"), last])).await;
    assert_eq!(rig.prune_runs([receipt.run()]).await.unwrap(), [receipt.run()]);
    let next = tokio::time::timeout(secs(20), watch.next()).await.unwrap().unwrap();
    assert_eq!((shown(&next), next.is_excused()), ("bad:failed".into(), true));
}
