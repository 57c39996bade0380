//! What programs and their surroundings do to a queue.
//!
//! The suite has the rest: schedules under clock steps and suspend, and a stuck handler at a shutdown.

use std::task::{Context as Polling, Waker};
use std::time::Duration;

use crate::disk::Disk;
use crate::round::*;
use crate::support::child::{Child, role};
use crate::support::*;

const CENTURY: Duration = days(36_525);

/// Starts late enough for a century back to be after 1970, and then again where it is not.
#[tokio::test]
async fn a_clock_step_fires_nothing_early_and_stalls_no_ready_or_running_work() {
    for (start, step) in [(CENTURY, days(1)), (CENTURY, CENTURY), (Duration::ZERO, CENTURY)] {
        for is_forward in [true, false] {
            eprintln!("{step:?} forward: {is_forward}");
            let rig = Rig::new().await;
            let right = rig.began + start;
            rig.set_clock(right).await.unwrap();
            rig.takes("running", mins(10));
            rig.takes("slow", hours(9));
            rig.run(job("running").timeout(hours(1)).then(job("child"))).await;
            rig.run(Chain::begin_with([job("slow").timeout(mins(20)).max_attempts(1)])).await;
            rig.run(job("later").delay(hours(2)).then(job("never").delay(2 * CENTURY))).await;

            rig.set_clock(if is_forward { right + step } else { right - step }).await.unwrap();
            rig.run(job("new")).await;
            rig.run(job("soon").delay(mins(1))).await;
            rig.pass(mins(19)).await;
            assert_eq!(rig.work("slow").await.state(), State::Running, "a timeout is not moved");
            rig.pass(mins(1)).await;
            let later = if is_forward {
                "later:succeeded never:enqueued"
            } else {
                "later:enqueued never:blocked"
            };
            let states = |later| {
                format!(
                    "running:succeeded child:succeeded slow:failed {later} new:succeeded soon:succeeded"
                )
            };
            assert_eq!(rig.states().await, states(later));

            rig.set_clock(right + hours(2)).await.unwrap();
            rig.drain().await.unwrap();
            for label in ["running", "child", "slow", "later", "new", "soon"] {
                assert_eq!(rig.calls(label).len(), 1, "{label}");
            }
            assert_eq!(rig.work("never").await.state(), State::Enqueued);
            rig.check().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_rate_limit_that_was_used_under_a_wrong_clock_opens_again() {
    for step in [days(1), CENTURY] {
        let rig = Rig::new().await;
        rig.set_limit("default", Limit::new().rate(1, mins(1))).await.unwrap();
        rig.set_clock(rig.began + step).await.unwrap();
        rig.run(job("A")).await;
        rig.set_clock(rig.began).await.unwrap();
        rig.run(job("B")).await;
        rig.pass(mins(1)).await;
        assert_eq!(rig.states().await, "A:succeeded B:succeeded");
    }
}

#[tokio::test]
async fn a_job_that_aborts_its_process_fails_and_the_innocent_beside_it_succeed() {
    if let Some((_, path)) = role() {
        let queue = Queue::open(path).await.unwrap();
        let reader = queue.clone();
        let innocent = |_: Context, ()| async move {
            let beside = Filter::all().kind("culprit").state(State::Running);
            if reader.counts(beside).await?.total() > 0 {
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        let culprit = |_: Context, ()| -> Result<(), Failure> { std::process::abort() };
        let worker = queue.worker().concurrency(8).handle_named("job", innocent);
        let _worker = worker.handle_named_blocking("culprit", culprit).start().await.unwrap();
        // With the crash delays cut short, all start together each time, which is the worst case.
        while queue.counts(Filter::all()).await.unwrap().unfinished() > 0 {
            queue.run_now(Filter::all()).await.unwrap();
        }
        return;
    }
    let (_folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    let culprit = queue.enqueue(Work::named("culprit").priority(1)).await.unwrap().work();
    let innocent = queue.enqueue_all(vec![job("A").max_attempts(1); 3]).await.unwrap();
    let no_core_file: &[&str] =
        if cfg!(unix) { &["sh", "-c", r#"ulimit -c 0 && exec "$@""#, "sh"] } else { &[] };
    let dies = |_: &usize| {
        let mut child = Child::spawn_under(no_core_file, "works", &path);
        !child.finish().0.success()
    };
    assert_eq!((0..20).take_while(dies).count(), 10);
    let culprit = queue.get(culprit).await.unwrap().unwrap();
    assert!(culprit.state() == State::Failed && culprit.error().unwrap().contains("crashed"));
    for receipt in innocent {
        let work = queue.get(receipt.work()).await.unwrap().unwrap();
        assert_eq!(work.state(), State::Succeeded);
        assert!(!work.history().is_empty(), "it never died beside the culprit");
    }
    queue.check().await.unwrap();
}

#[tokio::test]
async fn a_blocking_handler_that_ignores_its_timeout_is_not_run_beside_itself_and_holds_up_no_other()
 {
    let rig = Rig::idle().await;
    let (started, release) = (Latch::default(), Latch::default());
    let (tell, wait) = (started.clone(), release.clone());
    let deaf = move |ctx: Context, ()| {
        tell.open();
        wait.block_until_open();
        if ctx.attempt() == 1 { Err("too late".into()) } else { Ok(()) }
    };
    let start = || rig.builder().handle_named_blocking("deaf", deaf.clone()).start();
    let _workers = [start().await.unwrap(), start().await.unwrap()];
    let work = Work::named("deaf").timeout(secs(1)).backoff(Backoff::fixed(secs(1)));
    rig.enqueue(work).await.unwrap();
    started.opened().await;
    for _ in 0..3 {
        rig.jump(days(1)).await.unwrap();
        let other = rig.enqueue(job("other")).await.unwrap();
        unless_hung(rig.wait(other.run())).await.unwrap();
    }
    let stuck = rig.work("deaf").await;
    assert_eq!((stuck.state(), stuck.attempts()), (State::Running, 1));
    release.open();
    rig.pass(secs(1)).await;
    let done = rig.work("deaf").await;
    assert_eq!((done.state(), done.history()[0].end()), (State::Succeeded, AttemptEnd::TimedOut));
}

/// Polls once, as a `select!` or a timeout does before it gives up.
fn begin<F: Future>(call: F) -> std::pin::Pin<Box<tokio::task::coop::Unconstrained<F>>> {
    let mut call = Box::pin(tokio::task::coop::unconstrained(call));
    let _ = call.as_mut().poll(&mut Polling::from_waker(Waker::noop()));
    call
}

/// Sends a request of this size that the writer will refuse, which is quicker than storing it.
fn take_room(queue: &Queue, mebibytes: usize) {
    let orphan = job("orphan").input("x".repeat(1 << 20)).after(WorkId::from(1 << 40));
    drop(begin(queue.enqueue_all(vec![orphan; mebibytes])));
}

#[tokio::test]
async fn an_enqueue_that_is_dropped_half_way_is_stored_whole_or_not_at_all() {
    let (_folder, path) = new_path();
    let disk = Disk::under(&path);
    let queue = Queue::open(&path).await.unwrap();
    let pair = |tag: &str, bytes: usize| {
        job("A").tag(tag).input("x".repeat(bytes)).then(job("B").tag(tag))
    };
    let stall = disk.stall();
    drop(queue.enqueue(pair("never polled", 0)));
    drop(begin(queue.enqueue(pair("sent", 0))));
    // With the writer's room for requests taken, the next must wait for its turn.
    take_room(&queue, 63);
    drop(begin(queue.enqueue(pair("waiting for room", 2 << 20))));
    drop(stall);

    unless_hung(queue.enqueue(pair("after", 2 << 20))).await.unwrap();
    for (tag, works) in [("never polled", 0), ("sent", 2), ("waiting for room", 0), ("after", 2)] {
        assert_eq!(queue.counts(Filter::all().tag(tag)).await.unwrap().total(), works, "{tag}");
    }
    queue.check().await.unwrap();
}

/// Offers more calls of 1 MiB than there is `room` for, to a disk that has stalled. Each gives up at
/// once, so what is stored later was buffered.
async fn mebibytes_buffered(
    room: usize,
    call: impl AsyncFn(&Queue, usize),
    stored: impl AsyncFn(&Queue) -> usize,
) -> usize {
    let (_folder, path) = new_path();
    let disk = Disk::under(&path);
    let queue = Queue::builder().durability(Durability::ProcessCrash).open(&path).await.unwrap();
    let stall = disk.stall();
    drop(begin(queue.pause(Scope::All)));
    take_room(&queue, 64 - room);
    (0..room + 3).for_each(|number| drop(begin(call(&queue, number))));
    drop(stall);
    unless_hung(queue.resume(Scope::All)).await.unwrap();
    stored(&queue).await
}

async fn works(queue: &Queue) -> usize {
    queue.counts(Filter::all()).await.unwrap().total() as usize
}

#[tokio::test]
async fn producers_that_outrun_the_disk_wait_once_64_mib_are_buffered() {
    let work = job("A").input("x".repeat(1 << 20));
    let buffered =
        mebibytes_buffered(64, async |queue, _| drop(queue.enqueue(work.clone()).await), works)
            .await;
    assert!((60..=64).contains(&buffered), "{buffered} MiB were buffered");
}

#[tokio::test]
async fn the_64_mib_count_what_a_request_holds_besides_its_inputs() {
    let tagged = (0..1024).fold(job("A"), |work, tag| work.tag(format!("{tag:01024}")));
    let enqueue = async |queue: &Queue, _| drop(queue.enqueue(tagged.clone()).await);
    let of_tags = mebibytes_buffered(2, enqueue, works).await;

    let large = job("A").input("x".repeat(1 << 20));
    let save = async |queue: &Queue, number: usize| {
        drop(
            queue.schedule(Schedule::every(number.to_string(), days(1)).chain(large.clone())).await,
        )
    };
    let of_schedules =
        mebibytes_buffered(2, save, async |queue| queue.schedules().await.unwrap().len()).await;

    let large = json!("x".repeat(1 << 20));
    let define = async |queue: &Queue, number: usize| {
        drop(queue.define(Definition::new(number.to_string(), job("A")).param("p", &large)).await)
    };
    let of_defaults =
        mebibytes_buffered(2, define, async |queue| queue.definitions().await.unwrap().len()).await;
    let buffered = [of_tags, of_schedules, of_defaults];
    assert!(
        buffered.iter().all(|size| (1..=2).contains(size)),
        "with room for 2 MiB, these were buffered of tags, schedules and defaults: {buffered:?}"
    );
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Caught {
    /// The worker outlives the runtime, with a handler running.
    Working,
    /// The worker outlives the runtime, and work comes afterwards.
    Idle,
    /// The worker is dropped with the task that holds it.
    InATask,
}

#[tokio::test]
async fn work_of_a_worker_whose_runtime_shuts_down_goes_to_the_next_with_no_attempt_used() {
    for caught in [Caught::Working, Caught::Idle, Caught::InATask] {
        eprintln!("{caught:?}");
        let queue = Queue::temporary().await.unwrap();
        let work = job("A").max_attempts(1);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let started = Latch::default();
        let tell = started.clone();
        let hangs = |_: Context, ()| async move {
            tell.open();
            std::future::pending::<Result<(), Failure>>().await
        };
        let starting = runtime.spawn(queue.worker().handle_named("job", hangs).start());
        let mut worker = Some(starting.await.unwrap().unwrap());
        if let Some(worker) = worker.take_if(|_| caught == Caught::InATask) {
            runtime.spawn(async move {
                let _worker = worker;
                std::future::pending::<()>().await
            });
        }
        let mut receipt = None;
        if caught != Caught::Idle {
            receipt = Some(queue.enqueue(work.clone()).await.unwrap());
            unless_hung(started.opened()).await;
        }
        unless_hung(tokio::task::spawn_blocking(|| drop(runtime))).await.unwrap();
        let receipt = match receipt {
            Some(receipt) => receipt,
            None => queue.enqueue(work).await.unwrap(),
        };

        let next =
            queue.worker().handle_named("job", |ctx: Context, ()| async move { Ok(ctx.attempt()) });
        let _next = next.start().await.unwrap();
        unless_hung(queue.wait(receipt.run())).await.unwrap();
        assert_eq!(queue.output::<u32>(receipt.work()).await.unwrap(), 1);
        if let Some(worker) = worker {
            assert_says(unless_hung(worker.stopped()).await, "runtime");
            assert_says(unless_hung(worker.shutdown()).await, "runtime");
        }
        queue.check().await.unwrap();
    }
}
