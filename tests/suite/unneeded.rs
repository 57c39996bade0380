//! Work that is skipped by its handler, or is done already.

use crate::support::*;

#[tokio::test]
async fn a_handler_can_skip_its_work_or_find_it_done() {
    let rig = Rig::new().await;
    rig.on("skips", |ctx| async move { Ok(json!(ctx.skip())) });
    rig.on("finds", |ctx| async move { Ok(json!({ "a": ctx.already_done() })) });
    let skipped = rig.run(job("skips").then(job("A"))).await;
    rig.run(job("finds").then(job("B"))).await;
    assert_eq!(rig.states().await, "skips:skipped A:skipped finds:succeeded B:succeeded");
    assert_eq!(rig.run_state(skipped).await, State::Succeeded);
    assert_eq!((rig.work("finds").await.attempts(), rig.input("B")), (0, json!({ "a": null })));
    rig.check().await.unwrap();
}

#[tokio::test]
async fn work_that_is_already_done_is_stored_as_succeeded_unless_it_waits_for_a_parent() {
    let rig = Rig::new().await;
    let done = |label, output| job(label).key("k").already_done(json!({ label: output }));
    let chain = done("A", 1).then(done("B", 2).delay(days(1))).then(job("C")).then(done("D", 4));
    let receipt = rig.run(chain).await;
    assert_eq!(rig.states().await, "A:succeeded B:succeeded C:succeeded D:succeeded");
    assert_eq!((rig.order(), rig.input("C")), ("C D".into(), json!({ "B": 2 })));
    assert_eq!(rig.work("A").await.attempts(), 0);

    let alone = rig.enqueue(done("E", 5)).await.unwrap();
    assert_eq!(rig.wait(alone.run()).await.unwrap().state(), State::Succeeded);
    rig.run(rig.chain_of_run(receipt.run()).await.unwrap()).await;
    assert_eq!(rig.order(), "C D A");
    rig.check().await.unwrap();
}
