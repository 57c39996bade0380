//! Runs that are kept for one worker.

use crate::support::*;

/// A worker for reserved runs, whose outputs say that it did the work.
async fn own_worker(rig: &Rig) -> Worker {
    let handler = |ctx: Context, _: Value| async move {
        if ctx.label() == "grows" {
            ctx.expand(job("added"))?;
        }
        Ok(json!({ "by": "own" }))
    };
    rig.worker().only_reserved().handle_named("job", handler).start().await.unwrap()
}

async fn done_by_own(rig: &Rig) -> String {
    let mut labels = Vec::new();
    for work in rig.all(Filter::all().state(State::Succeeded)).await {
        if rig.output::<Value>(work.id()).await.unwrap()["by"] == "own" {
            labels.push(work.label().to_owned());
        }
    }
    labels.join(" ")
}

#[tokio::test]
async fn a_reserved_run_and_its_expansions_go_to_no_other_worker() {
    let rig = Rig::new().await;
    let own = own_worker(&rig).await;
    own.enqueue(Chain::begin_with(jobs("A B")).then(job("grows"))).await.unwrap();
    rig.run(job("shared")).await;
    assert_eq!(done_by_own(&rig).await, "A B grows added");
    assert_eq!(rig.order(), "shared");
    rig.check().await.unwrap();
}

#[tokio::test]
async fn a_worker_for_reserved_runs_takes_nothing_else_and_fires_no_slot() {
    let rig = Rig::idle().await;
    rig.schedule(Schedule::every("tick", hours(1)).chain(job("tick"))).await.unwrap();
    let _own = own_worker(&rig).await;
    rig.run(job("shared")).await;
    assert_eq!(rig.states().await, "shared:enqueued");
    assert_eq!(rig.why_not("shared").await, [Waiting::NoWorker("job".into())]);
}

#[tokio::test]
async fn work_that_the_holder_cannot_do_stays_open_to_others() {
    let mut rig = Rig::idle().await;
    rig.start_with(|worker| worker.condition("gpu", true)).await;
    let own = own_worker(&rig).await;
    let works = [job("A"), job("G").requires("gpu"), Work::named("other").label("O")];
    own.enqueue(Chain::begin_with(works)).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(done_by_own(&rig).await, "A");
    assert_eq!(rig.states().await, "A:succeeded G:succeeded O:succeeded");
}

#[tokio::test]
async fn a_stored_run_can_be_reserved_and_an_update_keeps_it_so() {
    let rig = Rig::new().await;
    let receipt = rig.run(job("A").delay(mins(1))).await;
    let own = own_worker(&rig).await;
    own.reserve(receipt.run()).await.unwrap();
    rig.update(receipt.work(), job("B").delay(mins(1)).queue("moved")).await.unwrap();
    rig.pass(mins(1)).await;
    assert_eq!(done_by_own(&rig).await, "B");
    assert_says(own.reserve(RunId::from(99)).await, "there is no run 99");
}

#[tokio::test]
async fn a_reservation_ends_when_its_worker_leaves_or_dies_and_leaves_no_lane_behind() {
    for dies in [false, true] {
        let mut rig = Rig::idle().await;
        let own = own_worker(&rig).await;
        own.enqueue(job("A").then(job("B").delay(mins(1)))).await.unwrap();
        rig.drain().await.unwrap();
        if dies {
            rig.crash().await;
            assert!(rig.why_not("B").await.contains(&Waiting::DeadWorker));
        } else {
            own.shutdown().await.unwrap();
        }
        rig.start().await;
        rig.pass(mins(1)).await;
        assert_eq!(
            (rig.states().await.as_str(), rig.order().as_str()),
            ("A:succeeded B:succeeded", "B")
        );
        assert_eq!(rows_in(&rig, "workchain_lanes").await, 1);
    }
}
