//! Work that may fail: its failure holds up neither its dependents nor its run.

use crate::support::*;

#[tokio::test]
async fn a_join_runs_after_work_that_may_fail_and_gets_only_the_outputs_of_successes() {
    let rig = Rig::new().await;
    rig.outputs("A", json!({ "url": "a" }));
    rig.on("B", |_| async { Err(Verdict::fail("no").with_output(json!({ "url": 404 })).into()) });
    rig.outputs("C", json!({ "url": "c" }));
    let uploads = jobs("A B C").into_iter().map(Work::may_fail);
    let receipt = rig.run(Chain::begin_with(uploads).then(job("J").merger(Merger::Arrays))).await;
    assert_eq!(rig.states().await, "A:succeeded B:failed C:succeeded J:succeeded");
    assert_eq!(rig.input("J"), json!({ "url": ["a", "c"] }));
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
    assert!(rig.work("B").await.is_excused());
}

#[tokio::test]
async fn every_sort_of_dependent_goes_on_after_it() {
    let rig = Rig::new().await;
    rig.fails("A");
    rig.fails("inner");
    rig.on("owner", |ctx| async move { Ok(json!(ctx.expand(job("inner"))?)) });
    let watchers = [job("next"), job("alarm").when(When::AnyFailed)];
    let first = rig.run(job("A").may_fail().then(watchers)).await;
    rig.run(job("later").after(rig.id("A").await)).await;
    rig.run(job("owner").may_fail().then(job("after-owner"))).await;
    rig.run(job("A").may_fail().unique("n", Existing::Append)).await;
    rig.run(job("appended").unique("n", Existing::Append)).await;
    assert_eq!(
        rig.labels(Filter::all().state(State::Succeeded)).await,
        "next alarm later after-owner appended"
    );
    assert_eq!(rig.run_state(first).await, State::Succeeded);
    rig.check().await.unwrap();
}

#[tokio::test]
async fn a_run_never_succeeds_with_work_that_fell_without_running() {
    let rig = Rig::new().await;
    rig.fails("A");
    let failed = rig.run(job("A")).await.work();
    let fell = rig.run(job("B").may_fail().after(failed).then(job("C"))).await;
    assert_eq!(rig.run_state(fell).await, State::Failed);

    let cancelled = rig.run(job("D").may_fail().delay(days(1)).then(job("E").may_fail())).await;
    rig.cancel_work("D").await;
    assert_eq!(rig.run_state(cancelled).await, State::Cancelled);
    assert_eq!(rig.states().await, "A:failed B:failed C:failed D:cancelled E:cancelled");
}

#[tokio::test]
async fn a_dependent_that_failed_by_itself_can_be_retried_alone() {
    let rig = Rig::new().await;
    rig.fails("A");
    rig.fails("B");
    let receipt = rig.run(job("A").may_fail().then(job("B"))).await;
    rig.succeeds("B");
    assert_eq!(rig.retry_work("B").await.unwrap(), 1);
    assert_eq!(rig.states().await, "A:failed B:succeeded");

    rig.succeeds("A");
    assert_eq!(rig.retry_work("A").await.unwrap(), 1);
    assert_eq!((rig.order(), rig.run_state(receipt).await), ("A B B A".into(), State::Succeeded));
}

#[tokio::test]
async fn a_job_is_excused_only_once_it_has_failed() {
    let rig = Rig::new().await;
    rig.fails("optional");
    rig.fails("needed");
    let works = [job("optional").may_fail(), job("fine").may_fail(), job("needed")];
    rig.run(Chain::begin_with(works)).await;
    let all = rig.all(Filter::all()).await;
    assert_eq!(Vec::from_iter(all.iter().map(WorkInfo::is_excused)), [true, false, false]);
}
