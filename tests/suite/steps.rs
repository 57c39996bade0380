//! Steps of code and sleeps. "Report" marks a bug that another engine for durable code has had.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use workchain::testing::{FakeAttempt, crash_after_each_step};

use crate::support::*;

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU32>);

impl Counter {
    pub fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub fn get(&self) -> u32 {
        self.0.load(Ordering::SeqCst)
    }
}

pub async fn step_names(rig: &Rig, label: &str) -> String {
    let steps = rig.steps(rig.id(label).await, 0, usize::MAX).await.unwrap();
    Vec::from_iter(steps.iter().map(StepInfo::name)).join(" ")
}

pub async fn output(rig: &Rig, label: &str) -> Value {
    rig.check().await.unwrap();
    rig.output(rig.id(label).await).await.unwrap()
}

#[tokio::test]
async fn a_recorded_step_runs_once_through_a_failure_a_crash_and_a_retry() {
    let (mut rig, calls) = (Rig::new().await, Counter::default());
    let counter = calls.clone();
    rig.on("A", |ctx| async move {
        let first = ctx.step("first", async || Ok(counter.next())).await?;
        let second = ctx.step("second", async || match counter.next() {
            2 => Err("try again".into()),
            3 => Ok(ctx.sleep(days(1)).await.map(|()| 0)?),
            4 => Err(Verdict::fail("no good").into()),
            number => Ok(number),
        });
        Ok(json!([first, second.await?]))
    });
    rig.run(job("A").backoff(Backoff::fixed(secs(1)).jitter(0.0))).await;
    rig.pass(secs(1)).await;
    rig.crash().await;
    rig.start().await;
    assert_eq!(
        (rig.states().await, step_names(&rig, "A").await),
        ("A:failed".into(), "first".into())
    );
    rig.retry_work("A").await.unwrap();
    assert_eq!((output(&rig, "A").await, calls.get()), (json!([1, 5]), 5));
    assert_eq!(rig.work("A").await.step_count(), 2);
}

#[tokio::test]
async fn a_new_build_can_add_remove_and_reorder_steps() {
    let (rig, calls) = (Rig::new().await, Counter::default());
    let build = |names: &'static [&str]| {
        let counter = calls.clone();
        rig.on("A", move |ctx| async move {
            let mut results = Vec::new();
            for &name in names {
                results
                    .push(ctx.step(name, async || Ok(format!("{name}{}", counter.next()))).await?);
            }
            ctx.sleep_for("pause", hours(1)).await?;
            Ok(json!(results))
        });
    };
    build(&["a", "b", "c"]);
    rig.run(job("A")).await;
    build(&["c", "new", "a"]);
    rig.pass(hours(1)).await;
    assert_eq!(output(&rig, "A").await, json!(["c3", "new4", "a1"]));
}

/// Reports: steps that were numbered in the order of scheduling, and that got each other's results.
#[tokio::test]
async fn steps_side_by_side_keep_their_own_results_and_finish_before_the_job_parks() {
    let (rig, calls) = (Rig::new().await, Counter::default());
    let counter = calls.clone();
    rig.on("A", |ctx| async move {
        let step = async |name: &'static str, after: Option<&Latch>| {
            let code = async || {
                if let Some(latch) = after {
                    latch.opened().await;
                }
                Ok(format!("{name}{}", counter.next()))
            };
            ctx.step(name, code).await
        };
        let others_done = Latch::default();
        let nap = async { Ok(ctx.sleep_for("nap", mins(1)).await?) };
        let both = async {
            let both = (step("b", None).await?, step("c", None).await?);
            others_done.open();
            Ok(both)
        };
        let ((), a, (b, c)) = tokio::try_join!(nap, step("a", Some(&others_done)), both)?;
        Ok::<_, Failure>(json!([a, b, c]))
    });
    rig.run(job("A")).await;
    assert_eq!(
        (rig.states().await, step_names(&rig, "A").await),
        ("A:blocked".into(), "b c a".into())
    );
    rig.pass(mins(1)).await;
    assert_eq!((output(&rig, "A").await, rig.times("A")), (json!(["a3", "b1", "c2"]), vec![0, 60]));
}

/// Report: the first run got the live value, and a replay its stored form.
#[tokio::test]
async fn the_first_run_gets_what_a_replay_would() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Partly(#[serde(skip)] u8, u8);
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        let Partly(skipped, kept) = ctx.step("partly", async || Ok(Partly(1, 2))).await?;
        Ok(json!([skipped, kept]))
    });
    rig.run(job("A")).await;
    assert_eq!(output(&rig, "A").await, json!([0, 2]));
}

/// Report: a wait inside a step hit an assertion.
#[tokio::test]
async fn a_step_that_is_used_wrongly_fails_the_job_at_once_and_says_why() {
    let rig = Rig::new().await;
    rig.on("twice", |ctx| async move {
        for _ in 0..2 {
            ctx.step("page", async || Ok(())).await?;
        }
        Ok(Value::Null)
    });
    rig.on("nested", |ctx| async move {
        ctx.step("outer", async || Ok(ctx.wait_for("inner").await?)).await
    });
    rig.on("nan", |ctx| async move {
        ctx.step("ratio", async || Ok(f64::NAN)).await.map(|_| Value::Null)
    });
    rig.on("changed", |ctx| async move {
        match ctx.attempt() {
            1 => ctx.step("pause", async || Ok(())).await.and(Err("again".into())),
            _ => Ok(ctx.sleep_for("pause", secs(1)).await?.into()),
        }
    });
    rig.run(Chain::begin_with(jobs("twice nested nan changed"))).await;
    rig.pass(mins(1)).await;
    assert_eq!(rig.states().await, "twice:failed nested:failed nan:failed changed:failed");
    let says = [
        ("twice", "put the index in the name"),
        ("nested", "within the code of another"),
        ("nan", "JSON"),
        ("changed", "new name"),
    ];
    for (label, words) in says {
        assert!(
            rig.work(label).await.error().unwrap().contains(words),
            "{:?}",
            rig.work(label).await.error()
        );
    }
}

/// Report: each resume began a sleep or a timeout afresh.
#[tokio::test]
async fn a_sleep_keeps_its_end_and_holds_no_slot_and_no_attempt() {
    let mut rig = Rig::idle().await;
    rig.on("A", |ctx| async move {
        let noon = ctx.now() + hours(12);
        tokio::try_join!(ctx.sleep_for("long", hours(5)), ctx.sleep_for("short", hours(1)))?;
        Ok(ctx.sleep_until("noon", noon).await.map(|()| json!(ctx.attempt()))?)
    });
    rig.start_with(|it| it.concurrency(1)).await;
    rig.run(Chain::begin_with([
        job("A").max_attempts(1).at_most_once().key("k"),
        job("B").key("k"),
    ]))
    .await;
    assert_eq!(rig.states().await, "A:blocked B:succeeded");
    assert_eq!(rig.why_not("A").await, [5, 1].map(|it| Waiting::Until(rig.began + hours(it))));
    rig.crash().await;
    rig.start().await;
    rig.pass(days(1)).await;
    assert_eq!(
        (output(&rig, "A").await, rig.times("A")),
        (json!(1), [0, 1, 5, 17].map(|it| it * 3600).to_vec())
    );
}

#[test]
fn a_plain_function_that_swallows_the_error_is_parked_all_the_same() {
    let (queue, calls) = (blocking::TestQueue::new().unwrap(), Counter::default());
    let counter = calls.clone();
    let handler = move |ctx: Context, ()| {
        let slept = ctx.blocking_sleep_for("nap", hours(1)).is_ok();
        let number = ctx.blocking_step("after", || Ok(counter.next())).unwrap_or(0);
        let answer = ctx.wait_for::<String>("answer").blocking().unwrap_or_default();
        Ok((slept, number, answer))
    };
    let _worker = queue.worker().handle_named_blocking("plain", handler).start().unwrap();
    let id = queue.enqueue(Work::named("plain")).unwrap().work();
    queue.drain().unwrap();
    assert_eq!((queue.get(id).unwrap().unwrap().state(), calls.get()), (State::Blocked, 0));
    queue.advance(hours(1)).unwrap();
    queue.signal(id, "answer", "yes").unwrap();
    queue.drain().unwrap();
    assert_eq!(queue.output::<Value>(id).unwrap(), json!([true, 1, "yes"]));
}

#[tokio::test]
async fn what_a_step_enqueues_or_commits_is_stored_with_it_once() {
    let rig = Rig::on_file().await;
    connect(&rig).execute_batch("CREATE TABLE paid (cents)").unwrap();
    rig.on("A", |ctx| async move {
        ctx.step("pay", async || {
            ctx.enqueue(job("receipt"))?;
            let sql = ["INSERT INTO missing VALUES (5)", "INSERT INTO paid VALUES (5)"]
                [usize::from(ctx.attempt() > 1)];
            ctx.commit_with(move |db| Ok(db.execute_batch(sql)?));
            Ok(())
        })
        .await?;
        Ok(ctx.sleep_for("nap", hours(1)).await?.into())
    });
    rig.run(job("A")).await;
    assert_eq!(rig.states().await, "A:enqueued");
    rig.pass(mins(1)).await;
    assert_eq!(rig.states().await, "A:blocked receipt:succeeded");
    rig.pass(hours(1)).await;
    assert_eq!(
        (rig.states().await, number(&connect(&rig), "SELECT count(*) FROM paid")),
        ("A:succeeded receipt:succeeded".into(), 1)
    );
}

#[tokio::test]
async fn a_retry_from_a_step_drops_it_and_those_after_it() {
    let (rig, counter) = (Rig::new().await, Counter::default());
    rig.on("A", |ctx| async move {
        let mut results = Vec::new();
        for index in 0..20 {
            results.push(ctx.step(format!("s{index}"), async || Ok(counter.next())).await?);
        }
        ctx.sleep_for("nap", secs(1)).await?;
        if results[19] == 20 {
            Err(Verdict::fail("no good").into())
        } else {
            Ok(json!(results[17..]))
        }
    });
    let id = rig.run(job("A")).await.work();
    assert_says(rig.retry_from(id, "s18").await, "its state is blocked");
    rig.pass(secs(1)).await;
    assert_says(rig.retry_from(id, "s1i").await, "did you mean");
    assert_eq!(rig.retry_from(id, "s18").await.unwrap(), 1);
    rig.pass(secs(1)).await;
    assert_eq!(output(&rig, "A").await, json!([18, 21, 22]));
}

#[tokio::test]
async fn steps_and_signals_are_backed_up_and_go_with_their_work() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        let key = ctx.step("key", async || Ok(ctx.step_key("key"))).await?;
        let (go, early): (u8, u8) = (ctx.wait_for("go").await?, ctx.wait_for("early").await?);
        Ok(json!([key == ctx.step_key("key"), go, early]))
    });
    let id = rig.run(job("A")).await.work();
    let early = Signal::new(id, "early", 2).key("once");
    rig.send(early.clone()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    rig.backup(folder.path().join("backup.db")).await.unwrap();
    Queue::open(folder.path().join("backup.db"))
        .await
        .unwrap()
        .move_to(folder.path().join("moved.db"))
        .await
        .unwrap();
    let copy = Queue::open(folder.path().join("moved.db")).await.unwrap();
    copy.check().await.unwrap();
    assert_eq!(copy.steps(id, 0, 9).await.unwrap(), rig.steps(id, 0, 9).await.unwrap());
    assert_eq!((copy.send(early).await.unwrap(), rows_in_file(&copy)), (Signalled::Duplicate, 1));

    rig.signal(id, "go", 1).await.unwrap();
    rig.signal(id, "unused", ()).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(output(&rig, "A").await, json!([true, 1, 2]));
    rig.prune(std::time::Duration::ZERO).await.unwrap();
    for table in ["steps", "signals", "signal_keys"] {
        assert_eq!(rows_in(&rig, &format!("workchain_{table}")).await, 0, "{table}");
    }
}

fn rows_in_file(queue: &Queue) -> i64 {
    number(&connect(queue), "SELECT count(*) FROM workchain_signals")
}

#[tokio::test]
async fn a_job_that_parks_often_reads_each_step_about_once() {
    let (rig, loads) = (Rig::new().await, Counter::default());
    let counter = loads.clone();
    rig.on("A", |ctx| async move {
        counter.next();
        for index in 0..60 {
            ctx.sleep_for(format!("nap-{index}"), secs(1)).await?;
        }
        Ok(Value::Null)
    });
    let id = rig.run(job("A")).await.work();
    rig.pass(secs(30)).await;
    if rig.path().is_some() {
        // A resume that read these again would fail on them.
        connect(&rig)
            .execute_batch("UPDATE workchain_steps SET record = 'damaged' WHERE number < 25")
            .unwrap();
    }
    rig.pass(secs(30)).await;
    assert_eq!((rig.get(id).await.unwrap().unwrap().state(), loads.get()), (State::Succeeded, 61));
}

#[tokio::test]
async fn the_test_kit_finds_code_that_a_crash_would_repeat() {
    let scenario = async |is_in_step: bool| {
        crash_after_each_step(async |queue| {
            let mails = Counter::default();
            let sent = mails.clone();
            let handler = async move |ctx: Context, ()| {
                ctx.step("first", async || Ok(())).await?;
                if is_in_step {
                    ctx.step("mail", async || Ok(sent.next())).await?
                } else {
                    sent.next()
                };
                ctx.step("last", async || Ok(())).await
            };
            queue.enqueue(Work::named("order")).await?;
            queue.worker().handle_named("order", handler).run_until_idle().await?;
            Ok(mails.get())
        })
        .await
    };
    assert_eq!(scenario(true).await.unwrap(), 1);
    assert_says(
        scenario(false).await,
        r#""last" cannot be used: a crash after it changes the outcome from 1 to 2"#,
    );
}

#[tokio::test]
async fn a_handler_alone_is_given_its_steps_signals_and_children() {
    async fn handler(ctx: Context) -> Result<Value, Failure> {
        let (old, new): (u8, u8) =
            (ctx.step("old", async || Ok(0)).await?, ctx.step("new", async || Ok(2)).await?);
        ctx.sleep_for("nap", days(1)).await?;
        let late: Option<u8> = ctx.wait_for("late").timeout(days(1)).await?;
        let (answer, child): (u8, u8) =
            (ctx.wait_for("answer").await?, ctx.call_work("child", job("B")).await?);
        Ok(json!([old, new, late, answer, child]))
    }
    let given = FakeAttempt::of(job("A"))
        .step("old", 1)
        .signal("answer", "answer", 3)
        .children("child", [4]);
    assert_eq!(handler(given.context().unwrap()).await.unwrap(), json!([1, 2, null, 3, 4]));
    assert!(handler(FakeAttempt::of(job("A")).context().unwrap()).await.unwrap_err().is_parked());
}

#[tokio::test]
async fn a_race_has_the_same_winner_in_each_replay() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        // Each attempt asks the other step first. In the first, both are recorded in one commit.
        let names = if ctx.attempt() % 2 == 1 { ["one", "other"] } else { ["other", "one"] };
        let [first, second] =
            names.map(|it| Box::pin(ctx.step(it, async move || Ok(it.to_owned()))));
        let (winner, loser) = futures_util::future::select(first, second).await.factor_first();
        loser.await?;
        if ctx.attempt() == 1 { Err("once more".into()) } else { Ok(json!(winner?)) }
    });
    rig.enqueue(job("A").max_attempts(2)).await.unwrap();
    rig.advance(hours(1)).await.unwrap();
    assert_eq!(
        (step_names(&rig, "A").await, output(&rig, "A").await),
        ("one other".into(), json!("one"))
    );
}

#[tokio::test]
async fn a_race_after_one_whose_loser_was_dropped_has_the_same_winner_in_each_replay() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        let mut winners = Vec::new();
        for mut names in [["a", "b"], ["c", "d"]] {
            if ctx.attempt() == 2 {
                names.reverse();
            }
            let [first, second] =
                names.map(|it| Box::pin(ctx.step(it, async move || Ok(it.to_owned()))));
            let (winner, loser) = futures_util::future::select(first, second).await.factor_first();
            if ctx.attempt() == 1 {
                loser.await?;
            }
            winners.push(winner?);
        }
        if ctx.attempt() == 1 { Err("once more".into()) } else { Ok(json!(winners)) }
    });
    rig.enqueue(job("A").max_attempts(2)).await.unwrap();
    rig.advance(hours(1)).await.unwrap();
    assert_eq!(step_names(&rig, "A").await, "a b c d");
    assert_eq!(output(&rig, "A").await, json!(["a", "c"]));
}

#[tokio::test]
async fn the_earliest_wait_wins_a_race_even_while_no_worker_runs() {
    for (signal_after, winner) in [(mins(30), "signal"), (hours(2), "short"), (hours(9), "short")] {
        let mut rig = Rig::new().await;
        rig.on("A", |ctx| async move {
            Ok(json!(tokio::select! {
                biased;
                signal = ctx.wait_for::<()>("go").into_future() => signal.map(|()| "signal")?,
                long = ctx.sleep_for("long", hours(5)) => long.map(|()| "long")?,
                short = ctx.sleep_for("short", hours(1)) => short.map(|()| "short")?,
            }))
        });
        let id = rig.run(job("A")).await.work();
        rig.stop().await;
        rig.jump(signal_after).await.unwrap();
        rig.signal(id, "go", ()).await.unwrap();
        rig.start().await;
        rig.pass(hours(9)).await;
        assert_eq!(output(&rig, "A").await, json!(winner), "a signal after {signal_after:?}");
    }
}
