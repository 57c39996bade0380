//! Large graphs. The cost is counted in the rows that SQLite changes, or shown by finishing at
//! all: at these sizes a quadratic walk would take hours, and a recursive one overflow the stack.

use crate::support::*;

/// Each step of a chain is a commit, and one on a server takes ten times as long.
fn large() -> u64 {
    if store_under_test().is_some() { 5_000 } else { 100_000 }
}

fn step() -> Work {
    Work::named("step")
}

fn long_chain(first: Work) -> Chain {
    (1..large()).fold(Chain::from(first), |chain, _| chain.then(step()))
}

fn wide_join(parent: Work) -> Chain {
    Chain::begin_with(vec![parent; large() as usize])
        .then(Work::named("sum").merger(Merger::Arrays))
}

async fn work_off(queue: &Queue) -> Counts {
    #[derive(serde::Deserialize)]
    struct Sum {
        step: Vec<u64>,
    }
    let worker = queue.worker().concurrency(256);
    let worker = worker
        .handle_named("step", |_: Context, _: Value| async { Ok(1) })
        .handle_named("bad", |_: Context, ()| async { Err::<(), _>(Verdict::fail("no").into()) })
        .handle_named("sum", |_: Context, it: Sum| async move { Ok(it.step.iter().sum::<u64>()) });
    worker.run_until_idle().await.unwrap().counts()
}

#[tokio::test]
async fn a_long_chain_is_cancelled_revived_and_run() {
    let queue = temporary().await;
    let receipt = queue.enqueue(long_chain(step())).await.unwrap();
    assert_eq!(queue.cancel(receipt.works().next().unwrap()).await.unwrap(), 1);
    assert_eq!(queue.counts(receipt.run()).await.unwrap().of(State::Cancelled), large());
    assert_eq!(queue.retry(receipt.run()).await.unwrap(), large());
    assert_eq!(work_off(&queue).await.of(State::Succeeded), large());
}

/// Case 20.
#[tokio::test]
async fn a_long_chain_fails_to_its_end() {
    let queue = temporary().await;
    let receipt = queue.enqueue(long_chain(Work::named("bad"))).await.unwrap();
    assert_eq!(work_off(&queue).await.of(State::Failed), large());
    assert_eq!(queue.get(receipt.work()).await.unwrap().unwrap().cause(), receipt.works().next());
}

#[tokio::test]
async fn a_wide_join_is_cancelled_revived_and_run() {
    let queue = temporary().await;
    let receipt = queue.enqueue(wide_join(step())).await.unwrap();
    assert_eq!(queue.cancel(receipt.run()).await.unwrap(), large() + 1);
    assert_eq!(queue.retry(receipt.run()).await.unwrap(), large() + 1);
    work_off(&queue).await;
    assert_eq!(queue.output::<u64>(receipt.work()).await.unwrap(), large());
}

#[tokio::test]
async fn a_wide_join_fails_with_all_its_parents() {
    let queue = temporary().await;
    queue.enqueue(wide_join(Work::named("bad"))).await.unwrap();
    assert_eq!(work_off(&queue).await.of(State::Failed), large() + 1);
}

#[tokio::test]
async fn stacked_diamonds_are_walked_once() {
    let queue = temporary().await;
    let diamond =
        |chain: Chain, _| Chain::combine([chain.then(step()), chain.then(step())]).then(step());
    let receipt =
        queue.enqueue((0..200).fold(Chain::from(Work::named("bad")), diamond)).await.unwrap();
    assert_eq!(work_off(&queue).await.of(State::Failed), 601);
    assert_eq!(queue.retry(receipt.works().next().unwrap()).await.unwrap(), 601);
}

#[tokio::test]
async fn an_append_does_the_same_work_after_many_earlier_ones() {
    let queue = Queue::temporary().await.unwrap();
    let append = || step().unique("n", Existing::AppendOrReplace);
    let steps_of_one_append = || {
        let mut db = connect(&queue);
        let steps = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
        let counter = steps.clone();
        db.progress_handler(
            1,
            Some(move || counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == u32::MAX),
        )
        .unwrap();
        queue.enqueue_in(&db.transaction().unwrap(), append()).unwrap();
        steps.load(std::sync::atomic::Ordering::Relaxed)
    };
    // Both commits are too large to leave anything in the log for the append to replay.
    queue.enqueue_all(vec![append(); 1000]).await.unwrap();
    let early = steps_of_one_append();
    queue.enqueue_all(vec![append(); 20_000]).await.unwrap();
    assert_eq!(steps_of_one_append(), early);
}

#[tokio::test]
async fn a_chain_takes_many_stored_parents_one_by_one() {
    let queue = temporary().await;
    let parents =
        queue.enqueue(Chain::begin_with(vec![step(); large() as usize / 2])).await.unwrap();
    let chain = parents.works().fold(Chain::from(step()), |chain, parent| chain.after(parent));
    let child = queue.get(queue.enqueue(chain).await.unwrap().work()).await.unwrap().unwrap();
    assert!(child.parents().iter().copied().eq(parents.works()));
}
