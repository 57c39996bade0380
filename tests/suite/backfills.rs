//! Backfills beside live slots, with parameters, counted and cancelled.

use crate::support::*;

/// An hourly schedule whose first slot has just started. Each run takes 25 minutes.
async fn hourly(overlap: Overlap) -> Rig {
    let rig = Rig::new().await;
    rig.takes("A", mins(25));
    rig.schedule(Schedule::every("s", hours(1)).chain(job("A")).overlap(overlap)).await.unwrap();
    rig.drain().await.unwrap();
    rig
}

fn last_hours(rig: &Rig, count: u64) -> Backfill {
    Backfill::new("s", rig.began - hours(count), rig.began - hours(1))
}

fn starts_in_minutes(rig: &Rig) -> Vec<u64> {
    rig.times("A").iter().map(|seconds| seconds / 60).collect()
}

#[tokio::test]
async fn the_overlap_rule_holds_between_a_backfill_and_live_slots() {
    for (overlap, starts) in [
        (Overlap::Skip, vec![0, 25, 25, 50, 50]),
        (Overlap::Wait, vec![0, 25, 25, 50, 50, 75]),
        (Overlap::Replace, vec![0, 25, 25, 50, 50, 75]),
        (Overlap::Parallel, vec![0, 0, 0, 25, 25, 60]),
    ] {
        let rig = hourly(overlap).await;
        let receipts = rig.start_backfill(last_hours(&rig, 4).at_once(2)).await.unwrap();
        rig.pass(mins(110)).await;
        assert_eq!(starts_in_minutes(&rig), starts, "{overlap:?}");
        for receipt in receipts {
            assert_eq!(rig.run_state(receipt).await, State::Succeeded, "{overlap:?}");
        }
    }
}

#[tokio::test]
async fn a_backfill_with_room_to_spare_does_not_start_beside_a_live_run() {
    let rig = hourly(Overlap::Wait).await;
    rig.takes("A", mins(90));
    rig.pass(mins(121)).await;
    // The slot of minute 60 is going, and that of minute 120 waits for it.
    rig.start_backfill(last_hours(&rig, 1).at_once(5)).await.unwrap();
    rig.pass(mins(125)).await;
    assert_eq!(starts_in_minutes(&rig), [0, 60, 150, 240]);
}

#[tokio::test]
async fn slots_are_counted_without_a_run_and_none_may_be_in_the_future() {
    let rig = hourly(Overlap::Skip).await;
    let until = |to| Backfill::new("s", rig.began - hours(1), to);
    let slots = rig.slots_of_backfill(until(rig.began + mins(59))).await.unwrap();
    assert_eq!(slots, [rig.began - hours(1), rig.began]);
    assert_says(rig.start_backfill(until(rig.began + hours(1))).await, "has not come yet");
    assert_eq!(rig.all(Filter::all()).await.len(), 1);
}

#[tokio::test]
async fn one_call_cancels_a_backfill_and_no_other_run() {
    let rig = hourly(Overlap::Skip).await;
    let slip = rig.start_backfill(last_hours(&rig, 50)).await.unwrap();
    let meant = rig.start_backfill(last_hours(&rig, 1)).await.unwrap();
    rig.pass(mins(55)).await;
    let last = rig.get_run(slip[49].run()).await.unwrap().unwrap();
    assert_eq!(last.backfill(), Some(slip[0].run()));
    assert_eq!(rig.cancel_backfill(slip[0].run()).await.unwrap(), 49);
    rig.pass(mins(30)).await;
    let states = [slip[0], slip[1], slip[49], meant[0]].map(|receipt| rig.run_state(receipt));
    for (state, expected) in
        states.into_iter().zip(["succeeded", "cancelled", "cancelled", "succeeded"])
    {
        assert_eq!(state.await.as_str(), expected);
    }
    let plain = rig.enqueue(job("B")).await.unwrap().run();
    assert_says(rig.cancel_backfill(plain).await, "not part of a backfill");
}

#[tokio::test]
async fn parameters_go_over_the_schedules_and_outlast_a_new_version() {
    let rig = Rig::idle().await;
    let report = |label| Definition::new("report", job(label)).param("a", 0).required_param("b");
    rig.define(report("A")).await.unwrap();
    let hourly = |params| Schedule::every("s", hours(1)).definition("report", params);
    let unsaved = Backfill::of_unsaved(hourly(json!({})), rig.began - hours(1), rig.began);
    assert_says(rig.start_backfill(unsaved.clone()).await, "\"b\" is required");
    assert_eq!(rig.start_backfill(unsaved.params(json!({ "b": 9 }))).await.unwrap().len(), 2);

    rig.schedule(hourly(json!({ "a": 1, "b": 1 }))).await.unwrap();
    let receipts = rig.start_backfill(last_hours(&rig, 1).params(json!({ "b": 2 }))).await.unwrap();
    rig.define(report("B")).await.unwrap();
    assert_eq!(rig.params::<Value>(receipts[0].run()).await.unwrap(), json!({ "a": 1, "b": 2 }));
    assert_eq!(rig.run_state(receipts[0]).await, State::Enqueued);
}

#[tokio::test]
async fn a_paused_backfill_stores_runs_of_its_schedule_that_wait_to_be_resumed() {
    let rig = hourly(Overlap::Parallel).await;
    let run = rig.start_backfill(last_hours(&rig, 1).paused()).await.unwrap()[0].run();
    rig.pass(mins(10)).await;
    let stored = rig.get_run(run).await.unwrap().unwrap();
    assert_eq!((stored.schedule(), stored.is_paused()), (Some("s"), true));
    rig.resume(run).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(starts_in_minutes(&rig), [0, 10]);
}
