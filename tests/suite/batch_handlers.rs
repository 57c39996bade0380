//! Handlers that take many jobs in one call.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Serialize, Deserialize, Job)]
#[job(kind = "reading", output = u32, backoff = Backoff::fixed(mins(1)).jitter(0.0))]
struct Reading(u32);

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<Vec<u32>>>>);

impl Calls {
    fn take(&self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A first attempt of 13 fails alone, and one of 66 or 99 fails its whole batch. 500 takes an hour.
async fn send(jobs: Jobs<Reading>) -> anyhow::Result<Results<u32>> {
    jobs.state::<Calls>()?.0.lock().unwrap().push(jobs.iter().map(|it| it.0).collect());
    let mut results = Vec::new();
    for (Reading(number), ctx) in jobs.iter().zip(jobs.contexts()) {
        match (number, ctx.attempt()) {
            (13, 1) => results.push(Err("unlucky".into())),
            (66, 1) => anyhow::bail!("the server is down"),
            (99, 1) => {}
            (500, _) => results.push(ctx.sleep(hours(1)).await.map(|()| 0).map_err(Into::into)),
            _ => results.push(Ok(number * 2)),
        }
    }
    Ok(results)
}

async fn start(rig: &mut Rig, batching: impl Into<Batching>) -> Calls {
    let calls = Calls::default();
    rig.start_with(|it| it.concurrency(1).state(calls.clone()).handle_batch(batching, send)).await;
    calls
}

#[tokio::test]
async fn each_job_of_a_batch_has_its_own_result_and_retries() {
    let mut rig = Rig::idle().await;
    let first = rig.enqueue_all([1, 13, 3, 4, 66, 5, 99].map(Reading)).await.unwrap()[0];
    rig.enqueue(Work::of::<Reading>().input("text")).await.unwrap();
    let calls = start(&mut rig, 3).await;
    assert_eq!(calls.take(), [vec![1, 13, 3], vec![4, 66, 5], vec![99]]);
    assert_eq!(rig.output::<u32>(first.work()).await.unwrap(), 2);
    let errors =
        rig.all(Filter::all()).await.into_iter().map(|it| it.error().unwrap_or("-").to_owned());
    let errors = Vec::from_iter(errors);
    assert_eq!(errors[..4], ["-", "unlucky", "-", "the server is down"]);
    assert_eq!(errors[6], "the handler gave 0 results for 1 jobs");
    assert!(errors[7].contains("cannot be decoded"));
    rig.pass(mins(1)).await;
    assert_eq!(calls.take(), [vec![13, 4, 66], vec![5, 99]]);
    assert_eq!(rig.counts(Filter::all()).await.unwrap().of(State::Succeeded), 7);
}

#[tokio::test]
async fn a_batch_that_is_not_full_waits_from_its_oldest_job_also_across_a_crash() {
    let mut rig = Rig::idle().await;
    let batching = Batching::up_to(3).wait(secs(10));
    let calls = start(&mut rig, batching).await;
    rig.enqueue_all([1, 2, 3, 4].map(Reading)).await.unwrap();
    rig.pass(secs(6)).await;
    rig.run(Reading(5)).await;
    assert_eq!(calls.take(), [[1, 2, 3]]);
    rig.crash().await;
    let calls = start(&mut rig, batching).await;
    rig.pass(secs(4) - MILLI).await;
    assert!(calls.take().is_empty());
    rig.pass(MILLI).await;
    assert_eq!(calls.take(), [[4, 5]]);

    // A worker that is about to leave does not wait.
    rig.run(Reading(6)).await;
    assert_eq!(rig.worker.take().unwrap().leave_when_idle().await.unwrap().unfinished(), 0);
}

#[tokio::test]
async fn a_batch_counts_once_against_the_worker_and_each_job_against_its_queue() {
    let mut rig = Rig::idle().await;
    rig.enqueue_all([500, 1, 500, 2, 500, 3].map(Reading)).await.unwrap();
    let calls = Calls::default();
    rig.set_limit("default", Limit::new().running(5)).await.unwrap();
    rig.start_with(|it| it.concurrency(3).state(calls.clone()).handle_batch(2, send_slowly)).await;
    let mut taken = calls.take();
    taken.sort();
    assert_eq!(taken, [vec![500], vec![500, 1], vec![500, 2]]);
}

async fn send_slowly(jobs: Jobs<Reading>) -> Result<Results<u32>, Failure> {
    jobs.state::<Calls>()?.0.lock().unwrap().push(jobs.iter().map(|it| it.0).collect());
    jobs.contexts()[0].sleep(hours(1)).await?;
    Ok(jobs.all_ok(0))
}

#[tokio::test]
async fn a_cancelled_job_stays_with_its_batch_and_the_others_go_on() {
    let mut rig = Rig::idle().await;
    let receipts = rig.enqueue_all([500, 1, 2].map(Reading)).await.unwrap();
    start(&mut rig, 3).await;
    rig.cancel(receipts[1].work()).await.unwrap();
    rig.pass(mins(30)).await;
    assert_eq!(rig.states().await, "reading:running reading:stopping reading:running");
    rig.pass(mins(30)).await;
    assert_eq!(rig.states().await, "reading:succeeded reading:cancelled reading:succeeded");
}

#[tokio::test]
async fn a_batch_is_dropped_when_all_its_jobs_have_timed_out() {
    let rig = Rig::idle().await;
    let limited = |number| Work::from(Reading(number)).timeout(secs(5)).max_attempts(1);
    let receipts = rig.enqueue_all([1, 2].map(limited)).await.unwrap();
    let (held, mut holds) = tokio::sync::mpsc::unbounded_channel();
    let worker = rig.queue.worker().handle_batch(2, async move |_: Jobs<Reading>| {
        let (kept, gone) = tokio::sync::oneshot::channel::<()>();
        held.send(gone)?;
        std::future::pending::<()>().await;
        drop(kept);
        Ok(Vec::new())
    });
    let _worker = worker.start().await.unwrap();
    let mut gone = holds.recv().await.unwrap();
    rig.jump(secs(5)).await.unwrap();
    assert_eq!(rig.wait(receipts[0].run()).await.unwrap().state(), State::Failed);
    assert_eq!(gone.try_recv(), Err(tokio::sync::oneshot::error::TryRecvError::Closed));
    assert_eq!(rig.wait(receipts[1].run()).await.unwrap().state(), State::Failed);
}

#[test]
fn a_plain_function_takes_batches_with_no_runtime_and_middleware_wraps_each_job() {
    struct SkipOdd;
    impl Middleware for SkipOdd {
        async fn attempt(&self, ctx: &Context, next: Next<'_>) -> Result<(), Failure> {
            if ctx.tags().is_empty() { next.run().await } else { Err(Verdict::fail("odd").into()) }
        }
    }
    let queue = blocking::TestQueue::new().unwrap();
    queue.add_middleware(SkipOdd);
    let works = [Work::from(Reading(2)), Work::from(Reading(3)).tag("odd"), Reading(4).into()];
    let receipts = queue.enqueue_all(works).unwrap();
    let worker = queue.worker().handle_batch_blocking(10, |jobs: Jobs<Reading>| {
        Ok(jobs.all_ok(jobs.iter().map(|it| it.0).sum()))
    });
    worker.run_until_idle().unwrap();
    assert_eq!(queue.output::<u32>(receipts[2].work()).unwrap(), 6);
    assert_says(queue.output::<u32>(receipts[1].work()), "odd");
    assert_says(queue.worker().handle_batch(0, send).start(), "size of a batch");
}

#[tokio::test]
async fn a_batch_does_not_wait_while_its_jobs_would_be_dropped() {
    let mut rig = Rig::idle().await;
    rig.set_limit("default", Limit::new().backlog(4).when_full(WhenFull::DropOldest))
        .await
        .unwrap();
    let calls = start(&mut rig, Batching::up_to(50).wait(mins(1))).await;
    for number in 0..6 {
        rig.run(Reading(number)).await;
    }
    assert_eq!(calls.take(), [[0, 1, 2], [3, 4, 5]]);
}

#[tokio::test]
async fn middleware_that_lets_only_some_jobs_pass_gets_smaller_calls() {
    struct Gate(tokio::sync::Semaphore);
    impl Middleware for Gate {
        async fn attempt(&self, _: &Context, next: Next<'_>) -> Result<(), Failure> {
            let _permit = self.0.acquire().await?;
            next.run().await
        }
    }
    let mut rig = Rig::idle().await;
    rig.add_middleware(Gate(tokio::sync::Semaphore::new(4)));
    rig.enqueue_all([1, 2, 3, 4, 5].map(Reading)).await.unwrap();
    assert_eq!(Vec::from_iter(start(&mut rig, 10).await.take().iter().map(Vec::len)), [4, 1]);
}

#[tokio::test]
async fn a_batch_starts_as_soon_as_it_is_full() {
    let mut rig = Rig::idle().await;
    let calls = start(&mut rig, Batching::up_to(2).wait(hours(1))).await;
    rig.run(Reading(1)).await;
    assert!(calls.take().is_empty());
    rig.run(Reading(2)).await;
    assert_eq!(calls.take(), [[1, 2]]);
    assert_says(rig.builder().handle_batch(10_001, send).start().await, "size of a batch");
}

#[tokio::test]
async fn each_of_two_waiting_batches_starts_at_its_own_time() {
    let mut rig = Rig::idle().await;
    let calls = start(&mut rig, Batching::up_to(5).wait(secs(10))).await;
    rig.run(Work::from(Reading(1)).queue("one")).await;
    rig.pass(secs(4)).await;
    rig.run(Work::from(Reading(2)).queue("two")).await;
    rig.pass(mins(1)).await;
    assert_eq!(calls.take(), [[1], [2]]);
    let starts = rig.all(Filter::all()).await.into_iter().map(|it| it.started_at().unwrap());
    assert_eq!(Vec::from_iter(starts), [10, 14].map(|it| rig.began + secs(it)));
}
