//! Retention.

use std::time::Duration;

use crate::support::*;

/// Case 64, DEPARTURE: runs go whole, counted from their finish, while a worker lives.
#[tokio::test]
async fn runs_go_after_seven_days_and_failed_ones_after_thirty() {
    let rig = Rig::new().await;
    rig.fails("bad");
    rig.takes("good", days(1));
    rig.enqueue_all([job("bad").then(job("fell")), job("good").into()]).await.unwrap();
    rig.pass(days(8) - mins(1)).await;
    assert_eq!(rig.states().await, "bad:failed fell:failed good:succeeded");
    rig.pass(mins(1)).await;
    assert_eq!(rig.states().await, "bad:failed fell:failed");
    rig.pass(days(22)).await;
    assert_eq!(rig.states().await, "");
}

/// Case 62 and a report. DEPARTURE: a run stays whole while any of it is unfinished.
#[tokio::test]
async fn nothing_goes_that_unfinished_work_needs() {
    let rig = Rig::new().await;
    rig.set_retention(Retention::new(Duration::ZERO)).await.unwrap();
    rig.outputs("B", json!({ "b": 1 }));
    rig.outputs("P", json!({ "p": 1 }));
    let outside = rig.run(job("P")).await.work();
    rig.run(job("A").then(job("B")).then(job("C").after(outside).delay(days(9)))).await;
    rig.pass(days(8)).await;
    assert_eq!(rig.labels(Filter::all()).await, "P A B C");
    rig.pass(days(2)).await;
    assert_eq!((rig.input("C"), rig.states().await), (json!({ "b": 1, "p": 1 }), String::new()));
}

#[tokio::test]
async fn nothing_goes_that_retryable_work_needs() {
    let rig = Rig::new().await;
    rig.outputs("P", json!({ "p": 1 }));
    rig.fails("C");
    let parent = rig.run(job("P")).await.work();
    rig.run(job("C").after(parent)).await;
    rig.pass(days(29)).await;
    rig.retry_work("C").await.unwrap();
    assert_eq!(rig.calls("C")[1].input, json!({ "p": 1 }));
    rig.pass(days(30)).await;
    assert_eq!(rig.states().await, "");
}

/// Case 63.
#[tokio::test]
async fn prune_ignores_the_stored_retention_but_not_dependents() {
    let rig = Rig::new().await;
    rig.set_retention(Retention::forever()).await.unwrap();
    assert_eq!(rig.open_again().await.unwrap().retention().await.unwrap(), Retention::forever());
    rig.run(job("alone")).await;
    let parent = rig.run(job("parent")).await.work();
    rig.run(job("child").after(parent).delay(days(2000))).await;
    rig.pass(days(999)).await;
    assert_eq!((rig.prune(days(1000)).await.unwrap(), rig.prune(days(999)).await.unwrap()), (0, 1));
    assert_eq!(rig.labels(Filter::all()).await, "parent child");
    assert_says(rig.set_retention(Retention::new(Duration::MAX)).await, "invalid retention");
}

#[tokio::test]
async fn pruning_leaves_no_row_behind_frees_the_name_and_reuses_no_id() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        ctx.log("a line");
        ctx.checkpoint(1).await?;
        Err(Verdict::fail("no").with_output("x".repeat(1000)).into())
    });
    let first = job("A").tag("t").input("x".repeat(1000));
    let old = rig.run(first.then(vec![job("B"); 2000]).unique("n", Existing::Append)).await;
    rig.define(Definition::new("d", job("D")).param("p", 1)).await.unwrap();
    rig.queue.start("d", ()).await.unwrap();
    rig.pass(days(30)).await;
    for table in ["works", "runs", "edges", "values", "tags", "attempts", "logs", "names", "lanes"]
    {
        assert_eq!(rows_in(&rig, &format!("workchain_{table}")).await, 0, "{table}");
    }
    let new = rig.run(job("new").unique("n", Existing::Append)).await;
    assert_eq!((new.outcome(), rig.run_state(new).await), (Enqueued::Stored, State::Succeeded));
    assert!(new.work() > old.work());
}

#[tokio::test]
async fn the_file_stops_growing_under_steady_load_even_in_one_endless_line() {
    let rig = Rig::on_file().await;
    rig.fails("A");
    rig.set_retention(Retention::new(hours(2))).await.unwrap();
    let mut pages = Vec::new();
    for _ in 0..45 {
        let work = job("A")
            .input("x".repeat(2000))
            .when(When::AllFinished)
            .unique("serial", Existing::Append);
        rig.enqueue_all(vec![work; 50]).await.unwrap();
        rig.pass(hours(1)).await;
        pages.push(number(&connect(&rig), "PRAGMA page_count"));
    }
    // Until about the 25th round, the log of commits is still filling.
    assert!(pages[44] <= pages[24] * 11 / 10, "{pages:?}");
}

#[tokio::test]
async fn an_expansion_that_is_larger_than_a_batch_is_pruned_while_work_goes_on() {
    let rig = Rig::new().await;
    rig.on("owner", |ctx| async move {
        Ok(json!(ctx.expand(Chain::begin_with(vec![job("part"); 600]))?))
    });
    rig.run(Chain::begin_with(jobs("owner owner"))).await;
    rig.jump(days(8)).await.unwrap();
    rig.run(job("later")).await;
    assert_eq!(
        (rig.states().await, rows_in(&rig, "workchain_runs").await),
        ("later:succeeded".into(), 0)
    );
}

#[tokio::test]
async fn the_runs_of_one_label_can_be_kept_longer() {
    let rig = Rig::new().await;
    rig.keep_runs("load", days(40)).await.unwrap();
    rig.keep_runs("load", days(10)).await.unwrap();
    rig.run(Chain::from(job("A")).label("load")).await;
    rig.run(Chain::from(job("B")).label("other")).await;
    rig.pass(days(39)).await;
    assert_eq!(rig.states().await, "A:succeeded");
    rig.pass(days(2)).await;
    assert_eq!(rig.states().await, "");
}

#[tokio::test]
async fn chosen_runs_go_at_once_unless_a_run_that_stays_needs_them() {
    let rig = Rig::new().await;
    rig.fails("fails");
    let parent = rig.run(job("parent")).await;
    let child = rig.run(job("fails").after(parent.work())).await.run();
    let large = rig.enqueue(Chain::begin_with(vec![job("many").delay(days(1)); 5000])).await;
    let large = large.unwrap().run();
    rig.cancel(large).await.unwrap();
    let named = rig.run(job("named").unique("name", Existing::Keep)).await.run();
    let unfinished = rig.run(job("later").delay(days(1))).await.run();
    rig.run(job("other")).await;

    let chosen = [unfinished, named, large, parent.run(), RunId::from(999_999)];
    assert_eq!(rig.prune_runs(chosen).await.unwrap(), [large, named]);
    assert_eq!(rig.labels(Filter::all()).await, "parent fails later other");
    assert_eq!(rig.prune_runs([parent.run(), child]).await.unwrap(), [parent.run(), child]);
    assert_eq!(rig.labels(Filter::all()).await, "later other");
    rig.check().await.unwrap();
}
