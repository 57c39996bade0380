//! Unique names: every cell of the table, and the cases around it.

use workchain::Existing::{Append, AppendOrReplace, Coalesce, Keep, Replace};

use crate::support::*;

/// The rows of the table: what is under the name `n` before the enqueue.
#[derive(Clone, Copy)]
enum Before {
    Nothing,
    Succeeded,
    Failed,
    Cancelled,
    Unfinished,
    UnfinishedAndFailed,
    UnfinishedAndCancelled,
}

/// Sets up `A > [B, C]`, enqueues `X > Y`, and describes what came of it.
async fn cell(before: Before, existing: Existing) -> String {
    use Before::*;
    let mut rig = Rig::new().await;
    let waits = |work: Work, yes| if yes { work.delay(days(1)) } else { work };
    if matches!(before, Failed | UnfinishedAndFailed) {
        rig.fails("B");
    }
    let cancels = matches!(before, Cancelled | UnfinishedAndCancelled);
    let is_unfinished = matches!(before, Unfinished | UnfinishedAndFailed | UnfinishedAndCancelled);
    if !matches!(before, Nothing) {
        rig.run(
            job("A")
                .then([waits(job("B"), cancels), waits(job("C"), is_unfinished)])
                .unique("n", Keep),
        )
        .await;
    }
    if cancels {
        rig.cancel_work("B").await;
    }
    rig.stop().await;
    let receipt = rig.run(job("X").then(job("Y")).unique("n", existing)).await;
    let first = rig.get(receipt.works().next().unwrap()).await.unwrap().unwrap();
    let c = rig
        .all(Filter::all())
        .await
        .into_iter()
        .find(|work| work.label() == "C")
        .map(|c| c.state());
    format!(
        "{:?} {}:{} after [{}], name [{}]{}",
        receipt.outcome(),
        first.label(),
        first.state(),
        rig.parents(first.label()).await,
        rig.labels(Filter::all().unique_name("n")).await,
        if c == Some(State::Cancelled) { ", C cancelled" } else { "" },
    )
}

const NEW: &str = "Stored X:enqueued after [], name [X Y]";
const KEPT: &str = "Kept A:succeeded after [], name [A B C]";
const REPLACED: &str = "Replaced X:enqueued after [], name [X Y], C cancelled";

async fn row(before: Before, expected: [&str; 4]) {
    for (existing, expected) in [Keep, Replace, Append, AppendOrReplace].into_iter().zip(expected) {
        assert_eq!(cell(before, existing).await, expected, "{existing:?}");
    }
}

fn appended(state: &str) -> String {
    format!("Appended X:{state} after [B C], name [A B C X Y]")
}

#[tokio::test]
async fn table_nothing_under_the_name() {
    row(Before::Nothing, [NEW; 4]).await;
}

/// Case 30, DEPARTURE: old work loses the name but is not deleted.
#[tokio::test]
async fn table_all_finished_and_the_leaves_succeeded() {
    row(Before::Succeeded, [NEW, NEW, &appended("enqueued"), &appended("enqueued")]).await;
}

/// Cases 33 and 34.
#[tokio::test]
async fn table_all_finished_and_a_leaf_failed_or_cancelled() {
    row(Before::Failed, [NEW, NEW, &appended("failed"), NEW]).await;
    row(Before::Cancelled, [NEW, NEW, &appended("cancelled"), NEW]).await;
}

/// Cases 28, 29 and 31. DEPARTURE: the receipt tells of a keep, with ids that exist.
#[tokio::test]
async fn table_something_unfinished_and_no_leaf_dead() {
    row(Before::Unfinished, [KEPT, REPLACED, &appended("blocked"), &appended("blocked")]).await;
}

/// Case 36, DEPARTURE: healthy work is never destroyed.
#[tokio::test]
async fn table_something_unfinished_and_a_leaf_failed_or_cancelled() {
    let after_the_living = "Appended X:blocked after [C], name [A C X Y]";
    row(Before::UnfinishedAndFailed, [KEPT, REPLACED, &appended("failed"), after_the_living]).await;
    row(Before::UnfinishedAndCancelled, [KEPT, REPLACED, &appended("cancelled"), after_the_living])
        .await;
}

/// Case 29.
#[tokio::test]
async fn keep_holds_for_work_that_is_running_backed_off_or_blocked() {
    let rig = Rig::new().await;
    rig.takes("running", days(1));
    rig.errs("backed-off");
    let outside = rig.run(job("outside").delay(days(1))).await.work();
    for work in [job("running"), job("backed-off"), job("blocked").after(outside)] {
        let name = format!("{work:?}");
        let first = rig.run(work.unique(&name, Keep)).await;
        let second = rig.run(job("X").then(job("Y")).unique(name, Keep)).await;
        assert_eq!(
            (second.outcome(), second.run(), second.work()),
            (Enqueued::Kept, first.run(), first.work())
        );
    }
}

/// Case 32, DEPARTURE: an older run never overrides what was just asked for.
#[tokio::test]
async fn across_an_append_outputs_flow_only_into_work_with_no_input() {
    for existing in [Append, AppendOrReplace] {
        let rig = Rig::new().await;
        rig.outputs("A", json!({ "k": "old", "more": 1 }));
        rig.run(job("A").unique("n", existing)).await;
        rig.run(
            Chain::begin_with([job("own").input(json!({ "k": "new" })), job("blank")])
                .unique("n", existing),
        )
        .await;
        assert_eq!(
            (rig.input("own"), rig.input("blank")),
            (json!({ "k": "new" }), json!({ "k": "old", "more": 1 }))
        );
    }
}

/// Case 33.
#[tokio::test]
async fn a_failure_poisons_every_later_append_unless_they_wait_for_all_finished() {
    let rig = Rig::new().await;
    rig.fails_after("A", secs(1));
    for work in [job("A"), job("B"), job("serial").when(When::AllFinished), job("C")] {
        rig.run(work.unique("n", Append)).await;
    }
    assert_eq!(rig.states().await, "A:running B:blocked serial:blocked C:blocked");
    rig.pass(secs(1)).await;
    assert_eq!(rig.states().await, "A:failed B:failed serial:succeeded C:succeeded");
}

#[tokio::test]
async fn a_skipped_leaf_counts_as_succeeded() {
    let rig = Rig::new().await;
    rig.run(job("A").then(job("alarm").when(When::AnyFailed)).unique("n", Append)).await;
    rig.run(job("B").unique("n", Append)).await;
    assert_eq!(rig.states().await, "A:succeeded alarm:skipped B:succeeded");
}

/// Cases 37 and 38, DEPARTURE: the name covers the whole run, through `combine` too.
#[tokio::test]
async fn a_name_covers_all_that_it_is_combined_with() {
    let rig = Rig::new().await;
    rig.takes("A", days(1));
    rig.takes("X", days(1));
    rig.run(Chain::combine([job("A").unique("n", Keep), job("X").into()]).then(job("join"))).await;
    rig.run(job("B").unique("n", Append)).await;
    assert_eq!(rig.parents("B").await, "join");
    rig.run(job("outside").after(rig.id("B").await)).await;
    rig.run(job("C").unique("n", Replace)).await;
    assert_eq!(
        rig.states().await,
        "A:cancelled X:cancelled join:cancelled B:cancelled outside:cancelled C:succeeded"
    );
    let clash = Chain::combine([job("A").unique("n", Keep), job("B").unique("m", Keep)]);
    assert_says(rig.enqueue(clash).await, "invalid unique name");
}

#[tokio::test]
async fn a_dependent_outside_the_name_leaves_a_leaf_a_leaf() {
    let rig = Rig::new().await;
    let a = rig.run(job("A").delay(secs(1)).unique("n", Append)).await.work();
    rig.run(job("outside").after(a)).await;
    rig.run(job("B").unique("n", Append)).await;
    assert_eq!(rig.parents("B").await, "A");
}

/// DEPARTURE: a replacement never overlaps what it replaces.
#[tokio::test]
async fn a_stopping_handler_fences_its_name() {
    for existing in [Keep, Replace, AppendOrReplace, Coalesce] {
        let rig = Rig::new().await;
        let latch = rig.hangs("old");
        let old = rig.enqueue(job("old").unique("n", Keep)).await.unwrap().work();
        rig.started("old").await;
        rig.enqueue(job("first").unique("n", Replace)).await.unwrap();
        rig.cancel(Filter::all().unique_name("n")).await.unwrap();
        let new = rig.enqueue(job("new").unique("n", existing)).await.unwrap();
        rig.wait(rig.enqueue(job("free")).await.unwrap().run()).await.unwrap();
        assert_eq!(rig.states().await, "old:stopping first:cancelled new:enqueued free:succeeded");
        assert_eq!(rig.why(new.work()).await.unwrap(), [Waiting::StoppingHandler(old)]);
        latch.open();
        rig.drain().await.unwrap();
        assert_eq!(
            rig.states().await,
            "old:cancelled first:cancelled new:succeeded free:succeeded"
        );
    }
}

#[tokio::test]
async fn a_stopping_leaf_counts_as_cancelled() {
    let rig = Rig::new().await;
    let latch = rig.hangs("A");
    let a = rig.enqueue(job("A").unique("n", Append)).await.unwrap();
    rig.started("A").await;
    rig.cancel(a.run()).await.unwrap();
    rig.enqueue(job("B").unique("n", Append)).await.unwrap();
    assert_eq!(rig.states().await, "A:stopping B:cancelled");
    latch.open();
}

#[tokio::test]
async fn coalesce_keeps_one_started_and_the_newest_waiting() {
    let rig = Rig::new().await;
    rig.fails_after("first", secs(10));
    let first = rig.run(job("first").unique("n", Coalesce)).await;
    let second = rig.run(job("second").then(job("more")).unique("n", Coalesce)).await;
    let third = rig.run(job("third").unique("n", Coalesce)).await;
    assert_eq!((second.outcome(), third.outcome()), (Enqueued::Stored, Enqueued::Replaced));
    assert_eq!(rig.states().await, "first:running second:cancelled more:cancelled third:enqueued");
    assert_eq!(rig.labels(Filter::all().unique_name("n")).await, "first third");
    assert_eq!(rig.why_not("third").await, [Waiting::EarlierRun(first.run())]);

    let (waited, ()) = tokio::join!(rig.wait(second.run()), rig.pass(secs(10)));
    let waited = waited.unwrap();
    assert_eq!((waited.id(), waited.state()), (third.run(), State::Succeeded));
    assert_eq!(
        (rig.order(), rig.times("third"), rig.input("third")),
        ("first third".into(), vec![10], json!({}))
    );
}

#[tokio::test]
async fn coalesce_with_a_delay_is_a_debounce_with_a_longest_wait() {
    let rig = Rig::new().await;
    for _ in 0..10 {
        rig.run(job("plain").delay(secs(5)).unique("plain", Coalesce)).await;
        rig.run(job("bounded").delay(secs(5)).unique("bounded", Coalesce).longest_wait(secs(13)))
            .await;
        rig.pass(secs(3)).await;
    }
    rig.pass(mins(1)).await;
    assert_eq!((rig.times("plain"), rig.times("bounded")), (vec![32], vec![13, 28]));
}

#[tokio::test]
async fn an_append_after_a_failure_follows_only_the_last_of_the_unfinished_jobs() {
    let rig = Rig::new().await;
    rig.takes("A", hours(1));
    rig.fails("bad");
    let parts = [job("A").then(job("B")), job("bad").into()];
    rig.run(Chain::combine(parts).unique("n", Existing::Keep)).await;
    rig.run(job("new").unique("n", Existing::AppendOrReplace)).await;
    assert_eq!(rig.parents("new").await, "B");
}
