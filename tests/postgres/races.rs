//! Races that SQLite's one writer hides. Each handle here has a writer and a connection of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Barrier;

use crate::server::*;

const ROUNDS: usize = 60;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn of_concurrent_keeps_one_is_stored_and_all_get_its_id() {
    let (queue, [a, b, c]) = machines().await;
    for round in 0..ROUNDS {
        let keep = || job("A").unique(format!("n{round}"), Existing::Keep);
        let (a, b, c) = tokio::join!(a.enqueue(keep()), b.enqueue(keep()), c.enqueue(keep()));
        let receipts = [a, b, c].map(Result::unwrap);
        assert_eq!(receipts.iter().filter(|it| it.outcome() == Enqueued::Stored).count(), 1);
        assert!(receipts.iter().all(|it| it.work() == receipts[0].work()));
    }
    assert_eq!(queue.counts(Filter::all()).await.unwrap().total(), ROUNDS as u64);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_keep_never_misses_a_chain_that_is_moving_from_step_to_step() {
    let (queue, machines) = machines().await;
    let _workers = start_all(&machines[..2], 2, |_, _| async { Ok(Value::Null) }).await;
    let steps = (0..200)
        .fold(Chain::default(), |chain, step| chain.then(on_machine(step % 2, job("step"))));
    let first = queue.enqueue(steps.unique("n", Existing::Keep)).await.unwrap();
    let keep = async || {
        machines[2].enqueue(Work::named("other").unique("n", Existing::Keep)).await.unwrap()
    };
    while keep().await.outcome() == Enqueued::Kept {}
    assert_eq!(queue.get_run(first.run()).await.unwrap().unwrap().state(), State::Succeeded);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_append_against_the_finish_of_its_leaf_runs_once_and_after_it() {
    let (queue, machines) = machines().await;
    let (ran, together) = (Notes::default(), Arc::new(Barrier::new(2)));
    let (notes, barrier) = (ran.clone(), together.clone());
    let _workers = start_all(&machines[..2], 4, move |ctx, input| async move {
        if ctx.label() == "leaf" {
            barrier.wait().await;
            return Ok(json!({ "from": ctx.id() }));
        }
        notes.lock().unwrap().push(input["from"].clone());
        Ok(Value::Null)
    })
    .await;
    let mut leaves = Vec::new();
    for round in 0..ROUNDS {
        let named = |label| job(label).unique(format!("n{round}"), Existing::Append);
        leaves.push(json!(queue.enqueue(named("leaf")).await.unwrap().work()));
        together.wait().await;
        let appended = machines[2].enqueue(named("appended")).await.unwrap();
        assert_eq!(
            unless_hung(queue.wait(appended.run())).await.unwrap().state(),
            State::Succeeded
        );
    }
    assert_eq!(*ran.lock().unwrap(), leaves);
    queue.check().await.unwrap();
}

/// A report: the last two parents each saw the other as unfinished.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_join_runs_once_when_its_last_parents_finish_together_on_different_workers() {
    let (queue, machines) = machines().await;
    let (joins, together) = (Notes::default(), Arc::new(Barrier::new(3)));
    let notes = joins.clone();
    let _workers = start_all(&machines, 4, move |ctx, input| async move {
        if ctx.label() == "join" {
            notes.lock().unwrap().push(input["part"].clone());
        } else {
            together.wait().await;
        }
        Ok(json!({ "part": 1 }))
    })
    .await;
    let join = job("join").merger(Merger::Arrays);
    for round in 0..ROUNDS {
        let parents = (0..3).map(|machine| on_machine(machine, job("parent")));
        // In one run they meet at its lock; in runs of their own, only at the join's.
        let chain = if round % 2 == 0 {
            Chain::begin_with(parents).then(join.clone())
        } else {
            queue.pause(Scope::All).await.unwrap();
            let parents = queue.enqueue_all(parents).await.unwrap();
            parents.iter().fold(join.clone(), |join, parent| join.after(parent.work())).into()
        };
        let run = queue.enqueue(chain).await.unwrap().run();
        queue.resume(Scope::All).await.unwrap();
        unless_hung(queue.wait(run)).await.unwrap();
    }
    assert_eq!(*joins.lock().unwrap(), vec![json!([1, 1, 1]); ROUNDS]);
    queue.check().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_cancel_against_a_finish_gives_one_outcome_and_says_which() {
    let (queue, machines) = machines().await;
    let db = client(&queue).await;
    db.batch_execute("CREATE TABLE done (work bigint)").await.unwrap();
    let (together, insert) =
        (Arc::new(Barrier::new(2)), format!("INSERT INTO {}.done VALUES ($1)", schema(&queue)));
    let barrier = together.clone();
    let _workers = start_all(&machines[..1], 4, move |ctx, _| async move {
        let id = i64::from(ctx.id());
        ctx.commit_with_postgres(async move |db| {
            Ok(db.execute(&insert, &[&id]).await.map(drop)?)
        });
        barrier.wait().await;
        // So that each side wins some.
        tokio::time::sleep(MILLI * fastrand::Rng::with_seed(id as u64).u32(..8)).await;
        Ok(Value::Null)
    })
    .await;
    for round in 0..ROUNDS {
        let work = job("A").tag(round.to_string());
        let receipt = queue.enqueue(work.then(Work::named("child"))).await.unwrap();
        together.wait().await;
        let cancelled = machines[1].cancel(Filter::all().tag(round.to_string())).await.unwrap();
        let first = receipt.works().next().unwrap();
        let state =
            unless_hung(until(&queue, first, |work| work.state().is_finished())).await.state();
        let child = queue.get(receipt.work()).await.unwrap().unwrap().state();
        let effects = count(&db, &format!("SELECT count(*) FROM done WHERE work = {first}")).await;
        let expected = match cancelled {
            0 => (State::Succeeded, State::Enqueued, 1),
            _ => (State::Cancelled, State::Cancelled, 0),
        };
        assert_eq!((state, child, effects), expected);
    }
    queue.check().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn each_cron_slot_fires_once_under_three_workers() {
    let (rig, slots) = (rig().await, Notes::default());
    let machines = [
        rig.open_again().await.unwrap(),
        rig.open_again().await.unwrap(),
        rig.open_again().await.unwrap(),
    ];
    let notes = slots.clone();
    let _workers = start_all(&machines, 2, move |ctx, _| async move {
        notes.lock().unwrap().push(ctx.scheduled_for().unwrap());
        Ok(Value::Null)
    })
    .await;
    let schedule = Schedule::cron("s", "30 * * * *", "UTC").overlap(Overlap::Parallel);
    rig.schedule(schedule.chain(job("A"))).await.unwrap();
    for _ in 0..ROUNDS {
        rig.jump(hours(1)).await.unwrap();
        // Any request has a writer look at the clock, and so at the slot.
        let [a, b, c] = machines.each_ref().map(|queue| queue.run_now(Filter::all().ids([])));
        tokio::try_join!(a, b, c).unwrap();
    }
    for work in rig.all(Filter::all()).await {
        unless_hung(rig.wait(work.run())).await.unwrap();
    }
    let mut slots = slots.lock().unwrap().clone();
    slots.sort();
    assert_eq!(
        slots,
        Vec::from_iter((0..ROUNDS as u64).map(|hour| rig.began + hours(hour) + mins(30)))
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn what_is_enqueued_after_a_pause_is_not_claimed_by_a_round_that_began_before() {
    let (queue, machines) = machines().await;
    let (entered, go_on) = (Latch::default(), Latch::default());
    let latches = (entered.clone(), go_on.clone());
    let _workers = start_all(&machines[..1], 1, move |ctx, _| async move {
        // The effect holds the worker's round open, before its claim.
        ctx.commit_with_postgres(async move |_| {
            latches.0.open();
            latches.1.opened().await;
            Ok(())
        });
        Ok(Value::Null)
    })
    .await;
    let first = queue.enqueue_all(jobs("first waiting")).await.unwrap();
    entered.opened().await;
    queue.pause(Scope::All).await.unwrap();
    queue.enqueue(job("late").priority(1)).await.unwrap();
    go_on.open();
    unless_hung(queue.wait(first[0].run())).await.unwrap();
    assert_eq!(queue.counts(Filter::all()).await.unwrap().of(State::Enqueued), 2);
}

/// Works off these under three workers, and returns the most that ran at once.
async fn most_at_once(limit: Limit, work: Work) -> usize {
    let (queue, machines) = machines().await;
    queue.set_limit("default", limit).await.unwrap();
    let counters = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let shared = counters.clone();
    let _workers = start_all(&machines, 8, move |ctx, _| async move {
        let [now, most] = &*shared;
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        ctx.sleep(10 * MILLI).await?;
        now.fetch_sub(1, SeqCst);
        Ok(Value::Null)
    })
    .await;
    // Each machine has work that only it can take, so all three keep trying.
    let works = (0..3 * ROUNDS).map(|number| on_machine(number % 3, work.clone()));
    for receipt in queue.enqueue_all(works).await.unwrap() {
        unless_hung(queue.wait(receipt.run())).await.unwrap();
    }
    queue.check().await.unwrap();
    counters[1].load(SeqCst)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_limit_for_each_key_holds_under_three_workers() {
    assert_eq!(most_at_once(Limit::new(), job("A").key("k")).await, 1);
    assert_eq!(most_at_once(Limit::new().running_per_key(2), job("A").key("k")).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_limit_of_a_queue_holds_under_three_workers() {
    assert_eq!(most_at_once(Limit::new().running(2), job("A")).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn first_starts_at_once_make_one_schema() {
    for _ in 0..5 {
        let queue = Queue::builder().temporary_on(&url()).await.unwrap();
        let (db, url) = (client(&queue).await, url_of(&queue));
        db.batch_execute(&format!("DROP SCHEMA {} CASCADE", schema(&queue))).await.unwrap();
        let (a, b, c) =
            tokio::try_join!(Queue::open(&url), Queue::open(&url), Queue::open(&url)).unwrap();
        tokio::try_join!(a.enqueue(job("A")), b.enqueue(job("B"))).unwrap();
        assert_eq!(c.counts(Filter::all()).await.unwrap().total(), 2);
        assert_eq!(count(&db, "SELECT count(*) FROM workchain_format").await, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_watch_sees_a_commit_that_lands_after_later_ones() {
    let rig = rig().await;
    let (mut db, mut watch) = (client(&rig).await, rig.watch(Filter::all()));
    let mut slow = db.transaction().await.unwrap();
    rig.enqueue_in_postgres(&mut slow, job("slow")).await.unwrap();
    rig.enqueue(job("quick")).await.unwrap();
    assert_eq!(watch.next().await.unwrap().label(), "quick");
    slow.commit().await.unwrap();
    assert_eq!(unless_hung(watch.next()).await.unwrap().label(), "slow");
}

/// Whatever meets whatever: nothing but a refusal goes wrong, all ends, and the check passes.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_kind_of_request_at_once_leaves_the_queue_sound() {
    let seed = std::env::var("WORKCHAIN_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (queue, machines) = machines().await;
    let workers = start_all(&machines, 4, |ctx, _| async move {
        ctx.log("ran");
        match (ctx.label(), i64::from(ctx.id()) % 7) {
            ("part", _) | (_, 3..) => Ok(json!({ "n": 1 })),
            (_, 0) => Err(Verdict::fail("no").into()),
            (_, 1) => Ok(json!(ctx.expand_in_turn(Chain::begin_with(jobs("part part")), 1)?)),
            _ => Ok(json!(ctx.sleep(20 * MILLI).await?)),
        }
    })
    .await;
    let stir = async |machine: usize| {
        let (queue, mut random) =
            (&machines[machine], fastrand::Rng::with_seed(3 * seed + machine as u64));
        let mut last = queue.enqueue(job("first")).await.unwrap();
        for _ in 0..250 {
            let (name, key) = (format!("n{}", random.u8(..3)), format!("k{}", random.u8(..2)));
            let (some, other) = (
                Filter::all().unique_name(&name),
                WorkId::from(i64::from(last.work()) - random.i64(..20)),
            );
            let chain = Chain::begin_with([job("A").key(key), job("B").delay(MILLI)]);
            let chain = chain.then(job("C")).then(job("D").when(When::AllFinished));
            let policies = [
                Existing::Keep,
                Existing::Replace,
                Existing::Append,
                Existing::AppendOrReplace,
                Existing::Coalesce,
            ];
            let outcome = match random.u8(..14) {
                0..5 => queue
                    .enqueue(chain.unique(name, policies[random.usize(..5)]))
                    .await
                    .map(|it| last = it),
                5 => queue.enqueue(chain.fail_fast()).await.map(|it| last = it),
                6 => queue.enqueue(job("E").after(other)).await.map(|it| last = it),
                7 => queue.cancel(some).await.map(drop),
                8 => queue.cancel(other).await.map(drop),
                9 => queue.retry(some).await.map(drop),
                10 => queue.retry(other).await.map(drop),
                11 => queue.pause(last.run()).await.and(queue.resume(last.run()).await),
                12 => workers[machine].reserve(last.run()).await,
                _ => queue.prune(100 * MILLI).await.map(drop),
            };
            use Error::{NameHeld, NotRetryable, UnknownRun, UnknownWork};
            let is_fair = matches!(
                outcome,
                Ok(()) | Err(NameHeld(_) | NotRetryable { .. } | UnknownRun(_) | UnknownWork(_))
            );
            assert!(is_fair, "WORKCHAIN_SEED={seed}: {outcome:?}");
        }
    };
    let checks = async {
        loop {
            queue.check().await.unwrap();
            tokio::time::sleep(100 * MILLI).await;
        }
    };
    tokio::select! {
        _ = unless_hung(async { tokio::join!(stir(0), stir(1), stir(2)) }) => {}
        () = checks => {}
    }
    for work in
        queue.list(Listing::new(Filter::all().unfinished()).limit(usize::MAX)).await.unwrap()
    {
        unless_hung(queue.wait(work.run())).await.unwrap();
    }
    queue.check().await.unwrap();
}
