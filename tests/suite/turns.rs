//! Expansions that take turns.

use crate::support::*;

/// Each of A, B, C and D expands into two steps of a minute.
async fn items(at_once: u32) -> (Rig, Receipt) {
    let rig = Rig::new().await;
    for item in ["A", "B", "C", "D"] {
        let [first, second] = [1, 2].map(|step| format!("{item}{step}"));
        rig.takes(&first, mins(1));
        rig.takes(&second, mins(1));
        rig.on(item, move |ctx| async move {
            ctx.expand_in_turn(job(&first).then(job(&second)), at_once)?;
            Ok(Value::Null)
        });
    }
    let in_order = jobs("A B C D").into_iter().map(|work| work.key("items"));
    let receipt = rig.run(Chain::begin_with(in_order)).await;
    (rig, receipt)
}

fn starts(rig: &Rig) -> Vec<Vec<u64>> {
    ["A1", "B1", "C1", "D1"].map(|label| rig.times(label)).into()
}

#[tokio::test]
async fn only_so_many_go_at_once_oldest_first() {
    let (rig, receipt) = items(2).await;
    assert_eq!(rig.why_not("C1").await, [Waiting::EarlierExpansions(2)]);
    rig.check().await.unwrap();
    rig.pass(mins(4)).await;
    assert_eq!(starts(&rig), [[0], [0], [120], [120]]);
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

#[tokio::test]
async fn one_that_fails_gives_up_its_turn_and_a_retry_keeps_the_bound() {
    let (rig, receipt) = items(1).await;
    ["B1", "C1"].into_iter().for_each(|label| rig.fails(label));
    rig.pass(mins(4)).await;
    assert_eq!(rig.run_state(receipt).await, State::Failed);
    ["B1", "C1"].into_iter().for_each(|label| rig.takes(label, mins(1)));
    rig.retry(receipt.run()).await.unwrap();
    rig.check().await.unwrap();
    rig.pass(mins(4)).await;
    assert_eq!(starts(&rig), [vec![0], vec![120, 240], vec![120, 360], vec![120]]);
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

#[tokio::test]
async fn a_pause_a_cancel_and_a_retry_reach_those_that_wait() {
    let (rig, receipt) = items(1).await;
    rig.pause(receipt.run()).await.unwrap();
    rig.resume(receipt.run()).await.unwrap();
    rig.cancel(receipt.run()).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(rig.run_state(receipt).await, State::Cancelled);
    rig.retry(receipt.run()).await.unwrap();
    rig.pass(mins(8)).await;
    assert_eq!(starts(&rig), [vec![0, 0], vec![120], vec![240], vec![360]]);
    rig.check().await.unwrap();
}

#[tokio::test]
async fn none_at_once_is_refused() {
    let context = testing::FakeAttempt::of(job("A")).context().unwrap();
    assert_says(context.expand_in_turn(job("B"), 0), "at least 1");
}
