//! Workers that hand their attempts out, in place of calling a handler.

use crate::support::*;

async fn next(worker: &Worker) -> ClaimedWork {
    worker.next().await.unwrap().unwrap()
}

#[tokio::test]
async fn pulled_work_gets_its_merged_input_and_ends_as_a_handler_would() {
    let queue = temporary().await;
    let first = |_: Context, ()| async { Ok(json!({ "a": 1 })) };
    let worker = queue.worker().handle_named("first", first).pull("second").start().await.unwrap();
    let second = Work::named("second").input(json!({ "b": 2 }));
    let run = queue.enqueue(Chain::from(Work::named("first")).then(second)).await.unwrap().run();

    let work = next(&worker).await;
    assert_eq!(work.input::<Value>().unwrap(), json!({ "a": 1, "b": 2 }));
    work.context().checkpoint(&"half").await.unwrap();
    work.finish(Err::<(), _>(Verdict::snooze(MILLI).into()));

    let work = next(&worker).await;
    let id = work.context().id();
    assert_eq!(work.context().last_checkpoint::<String>().unwrap().unwrap(), "half");
    work.finish(Ok(3));
    assert_eq!(queue.wait(run).await.unwrap().state(), State::Succeeded);
    assert_eq!(queue.output::<u8>(id).await.unwrap(), 3);
}

#[tokio::test]
async fn a_dropped_attempt_and_a_wrong_input_fail_the_work_and_not_the_worker() {
    let queue = temporary().await;
    let worker = queue.worker().pull("kind").start().await.unwrap();
    let dropped = queue.enqueue(Work::named("kind").max_attempts(1)).await.unwrap().work();
    drop(next(&worker).await);
    let failed = until(&queue, dropped, is(State::Failed)).await;
    assert!(failed.error().unwrap().contains("dropped before `finish`"));

    let wrong = queue.enqueue(Work::named("kind").input("text")).await.unwrap().work();
    let work = next(&worker).await;
    let input = work.input::<u8>();
    work.finish(input);
    assert_eq!(until(&queue, wrong, is(State::Failed)).await.attempts(), 1);
}

#[tokio::test]
async fn work_that_was_never_pulled_can_be_cancelled_and_holds_up_no_shutdown() {
    let queue = temporary().await;
    let worker = queue.worker().pull("kind").start().await.unwrap();
    let receipts = queue.enqueue_all(vec![Work::named("kind"); 2]).await.unwrap();
    let [cancelled, left] = [0, 1].map(|place| receipts[place].work());
    until(&queue, left, is(State::Running)).await;
    queue.cancel(cancelled).await.unwrap();
    until(&queue, cancelled, is(State::Cancelled)).await;
    worker.shutdown().await.unwrap();
    let left = queue.get(left).await.unwrap().unwrap();
    assert_eq!((left.state(), left.attempts()), (State::Enqueued, 0));
}

#[tokio::test]
async fn a_worker_that_pulls_leaves_when_idle_only_where_someone_can_pull() {
    let queue = temporary().await;
    queue.enqueue(Work::named("kind")).await.unwrap();
    assert_says(queue.worker().pull("kind").run_until_idle().await, "it pulls jobs");
    let worker = queue.worker().pull("kind").start().await.unwrap();
    let pull = async { next(&worker).await.finish(Ok(())) };
    let (remaining, ()) = tokio::join!(worker.leave_when_idle(), pull);
    assert_eq!(remaining.unwrap().counts().unfinished(), 0);
}

#[test]
fn threads_pull_until_the_queue_is_closed() {
    let queue = blocking::Queue::temporary().unwrap();
    let worker = queue.worker().pull("kind").concurrency(3).start().unwrap();
    let pull = || std::iter::from_fn(|| worker.next().unwrap()).map(|it| it.finish(Ok(()))).count();
    std::thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(pull));
        let run = queue.enqueue(Chain::begin_with(vec![Work::named("kind"); 50])).unwrap().run();
        queue.wait(run).unwrap();
        queue.close().unwrap();
        assert_eq!(threads.map(|thread| thread.join().unwrap()).iter().sum::<usize>(), 50);
    });
}

#[tokio::test]
async fn a_wait_beside_another_step_fails_pulled_work() {
    let queue = temporary().await;
    let worker = queue.worker().pull("kind").start().await.unwrap();
    queue.enqueue(Work::named("kind")).await.unwrap();
    let work = next(&worker).await;
    let (signal, limit) =
        (work.context().wait_for::<()>("go"), work.context().sleep_for("limit", MILLI));
    let (signal, limit) = tokio::join!(signal.into_future(), limit);
    assert_says(signal, "beside another step");
    assert_says(limit, "beside another step");
}

#[tokio::test]
async fn a_pulled_job_parks_only_once_the_step_beside_its_call_is_recorded() {
    let queue = temporary().await;
    let worker = queue.worker().pull("kind").start().await.unwrap();
    let id = queue.enqueue(Work::named("kind")).await.unwrap().work();
    let work = next(&worker).await;
    let ctx = work.context();
    let call = async { Ok::<_, Failure>(ctx.call_work::<()>("call", Work::named("child")).await?) };
    // Each page is a commit, so the call has its answer long before the last.
    let upload = ctx.step("upload", async || {
        for page in 0..20 {
            ctx.checkpoint(&page).await?;
        }
        Ok(())
    });
    let both = tokio::try_join!(call, upload);
    work.finish(both);
    until(&queue, id, is(State::Blocked)).await;
    let steps = queue.steps(id, 0, 10).await.unwrap();
    assert_eq!(Vec::from_iter(steps.iter().map(StepInfo::name)), ["upload"]);
}

#[tokio::test]
async fn a_pulled_job_goes_on_when_any_of_its_concurrent_calls_ends() {
    let queue = temporary().await;
    let worker = queue.worker().pull("kind").start().await.unwrap();
    let id = queue.enqueue(Work::named("kind")).await.unwrap().work();
    for last in [11, 10, 9] {
        let work = next(&worker).await;
        let calls = (0..=last).map(|number| {
            work.context()
                .call_work::<()>(format!("call-{number}"), Work::named(format!("child-{number}")))
        });
        let all = futures_util::future::try_join_all(calls).await;
        work.finish(all.map_err(Failure::from));
        until(&queue, id, is(State::Blocked)).await;
        let child = queue.worker().pull(format!("child-{last}")).start().await.unwrap();
        next(&child).await.finish(Ok(()));
        child.shutdown().await.unwrap();
    }
    let _resumed = next(&worker).await;
    let steps = queue.steps(id, 0, 10).await.unwrap();
    assert_eq!(Vec::from_iter(steps.iter().map(StepInfo::name)), ["call-11", "call-10", "call-9"]);
}
