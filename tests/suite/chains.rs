//! Building chains and graphs, and the order in which work runs.

use crate::support::*;

/// Cases 1 and 2.
#[tokio::test]
async fn each_work_of_a_step_depends_on_the_whole_step_before() {
    let mut rig = Rig::idle().await;
    let receipt = rig.run(Chain::begin_with(jobs("A B")).then(job("C")).then(jobs("D E"))).await;
    assert_eq!(rig.states().await, "A:enqueued B:enqueued C:blocked D:blocked E:blocked");
    assert_eq!(
        [rig.parents("C").await, rig.parents("D").await, rig.parents("E").await],
        ["A B", "C", "C"]
    );
    assert_eq!(rig.labels(Filter::all().ids(receipt.works())).await, "A B C D E");
    assert_eq!(
        (receipt.outcome(), rig.run_state(receipt).await),
        (Enqueued::Stored, State::Enqueued)
    );

    rig.takes("B", secs(1));
    rig.start().await;
    assert_eq!(rig.states().await, "A:succeeded B:running C:blocked D:blocked E:blocked");
    assert_eq!(rig.run_state(receipt).await, State::Running);
    rig.pass(secs(1)).await;
    assert_eq!(rig.states().await, "A:succeeded B:succeeded C:succeeded D:succeeded E:succeeded");
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

/// Case 3.
#[tokio::test]
async fn work_after_stored_work_takes_on_its_state() {
    let mut rig = Rig::new().await;
    rig.fails("F");
    rig.run(Chain::begin_with([
        job("S"),
        job("F"),
        job("C").delay(days(1)),
        job("U").delay(days(1)),
    ]))
    .await;
    rig.cancel_work("C").await;
    rig.stop().await;
    for parent in ["S", "F", "C", "U"] {
        rig.run(Chain::from(job(&parent.to_lowercase())).after(rig.id(parent).await)).await;
    }
    rig.run(job("cf").after(rig.id("C").await).after(rig.id("F").await).then(job("next"))).await;
    let states = rig.states().await;
    assert!(
        states.ends_with("s:enqueued f:failed c:cancelled u:blocked cf:failed next:failed"),
        "{states}"
    );
    assert_eq!(rig.work("next").await.cause(), Some(rig.id("F").await));
}

/// Case 5, DEPARTURE: a chain is a value, so a second enqueue makes a second run.
#[tokio::test]
async fn an_empty_step_changes_nothing() {
    let rig = Rig::idle().await;
    let chain = Chain::begin_with(job("A")).then([]).then(job("B"));
    let first = rig.run(&chain).await;
    assert_eq!(rig.parents("B").await, "A");
    assert_ne!(rig.run(&chain).await.run(), first.run());
    assert_eq!(rig.labels(Filter::all()).await, "A B A B");
}

/// Case 6, DEPARTURE: each use of a work is a new node, so there can be no cycle.
#[tokio::test]
async fn a_work_used_twice_is_two_nodes_and_a_shared_prefix_is_one() {
    let rig = Rig::new().await;
    let work = job("A");
    rig.run(work.clone().then(work)).await;
    assert_eq!(rig.states().await, "A:succeeded A:succeeded");

    let rig = Rig::new().await;
    let prefix = Chain::begin_with(job("A"));
    rig.run(
        Chain::combine([prefix.then(job("B")), prefix.then(job("C")), prefix.clone(), prefix])
            .then(job("D")),
    )
    .await;
    assert_eq!(rig.labels(Filter::all()).await, "A B C D");
    assert_eq!(rig.parents("D").await, "A B C");
}

/// Case 8.
#[tokio::test]
async fn a_delay_counts_from_unblocking() {
    let rig = Rig::new().await;
    rig.takes("A", mins(60));
    rig.run(job("A").then(job("B").delay(mins(10)))).await;
    rig.pass(mins(70) - MILLI).await;
    assert_eq!(rig.work("B").await.due_at(), Some(rig.began + mins(70)));
    assert_eq!(rig.order(), "A");
    rig.pass(MILLI).await;
    assert_eq!(rig.times("B"), [4200]);
}

#[tokio::test]
async fn a_graph_takes_any_shape_and_can_go_on_as_a_chain() {
    let rig = Rig::new().await;
    let mut graph = Graph::new();
    let a = graph.add(job("A"), []);
    let b = graph.add(job("B"), []);
    let c = graph.add(job("C"), [a, a]);
    graph.add(job("D"), [a, b]);
    let receipt = rig.run(Chain::from(graph).then(job("E"))).await;
    assert_eq!(
        [rig.parents("C").await, rig.parents("D").await, rig.parents("E").await],
        ["A", "A B", "C D"]
    );
    assert_eq!(receipt.work_of(c), Some(rig.id("C").await));
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

#[tokio::test]
async fn after_holds_back_only_the_chain_that_it_was_said_of() {
    let rig = Rig::new().await;
    let later = rig.run(job("P").delay(days(1))).await.work();
    rig.run(Chain::combine([job("A").then(job("B")).after(later), job("X").into()])).await;
    assert_eq!(rig.states().await, "P:enqueued A:blocked B:blocked X:succeeded");
    assert_eq!((rig.parents("A").await, rig.parents("B").await), ("P".into(), "A".into()));
}

/// Case 66, DEPARTURE: priority stands in for expedited work, and goes with any other option.
#[tokio::test]
async fn higher_priority_first_then_turns_then_first_ready() {
    let mut rig = Rig::idle().await;
    let other = |label| Work::named("other").label(label);
    let works = [
        job("low").priority(-1),
        job("j1"),
        job("j2").requires(Condition::Charging),
        job("j3"),
        other("o1"),
        other("o2"),
        job("q1").queue("q"),
        other("high").priority(9).requires(Condition::Idle).delay(secs(1)),
    ];
    rig.enqueue_all(works).await.unwrap();
    rig.jump(secs(1)).await.unwrap();
    rig.start_with(|worker| worker.concurrency(1)).await;
    assert_eq!(rig.order(), "high j1 q1 o1 j2 o2 j3 low");
}

#[tokio::test]
async fn work_that_is_unblocked_goes_behind_work_that_was_ready() {
    let mut rig = Rig::idle().await;
    rig.run(job("A").then(job("child"))).await;
    rig.run(job("B")).await;
    rig.start_with(|worker| worker.concurrency(1)).await;
    assert_eq!(rig.order(), "A B child");
}

/// Case 23 and a report, DEPARTURE: it never fails for lack of a handler.
#[tokio::test]
async fn an_unknown_kind_waits_untouched_for_a_worker_that_knows_it() {
    let rig = Rig::new().await;
    let id = rig.run(Work::named("new")).await.work();
    rig.pass(days(60)).await;
    let work = rig.work("new").await;
    assert_eq!((work.state(), work.attempts()), (State::Enqueued, 0));
    assert_eq!(rig.why(id).await.unwrap(), [Waiting::NoWorker("new".into())]);
    rig.queue
        .worker()
        .handle_named("new", |_: Context, ()| async { Ok(1) })
        .run_until_idle()
        .await
        .unwrap();
    assert_eq!(rig.output::<u8>(id).await.unwrap(), 1);
}

#[tokio::test]
async fn work_between_two_that_are_claimed_together_is_left_alone() {
    let rig = Rig::new().await;
    rig.run(Chain::begin_with([job("A"), Work::named("unknown"), job("B")])).await;
    assert_eq!(rig.states().await, "A:succeeded unknown:enqueued B:succeeded");
}

#[tokio::test]
async fn a_delay_is_never_a_fraction_of_a_millisecond_short() {
    let rig = Rig::new().await;
    rig.pass(MILLI / 2).await;
    let asked = rig.now();
    rig.run(job("A").delay(MILLI)).await;
    rig.pass(2 * MILLI).await;
    assert!(rig.calls("A")[0].at >= asked + MILLI);
}

#[tokio::test]
async fn combining_merges_what_the_chains_say_of_their_run_and_refuses_what_disagrees() {
    let rig = Rig::new().await;
    let [a, b, c] = ["A", "B", "C"].map(|label| Chain::from(job(label)));
    let parts = [
        a.label("nightly"),
        b.params(json!({ "region": "eu", "both": { "x": 1, "y": 2 } })),
        c.params(json!({ "both": { "y": 2, "x": 1 }, "day": 3 })).scheduled_for(rig.began),
    ];
    let run = rig.run(Chain::combine(parts)).await.run();
    let all = json!({ "region": "eu", "both": { "x": 1, "y": 2 }, "day": 3 });
    assert_eq!(rig.params::<Value>(run).await.unwrap(), all);
    let run = rig.get_run(run).await.unwrap().unwrap();
    assert_eq!((run.label(), run.scheduled_for()), (Some("nightly"), Some(rig.began)));

    let regions = [a.params(json!({ "region": "eu" })), b.params(json!({ "region": "us" }))];
    let regions = Chain::combine([Chain::combine(regions), c]);
    let labels = Chain::combine([a.label("one"), b.label("two")]);
    let slots = Chain::combine([a.scheduled_for(rig.began), b.scheduled_for(rig.began + days(1))]);
    assert_says(rig.enqueue(&regions).await, r#""region""#);
    assert_says(rig.enqueue(&labels).await, r#""one" and "two""#);
    assert_says(rig.enqueue(&slots).await, "slots");
    assert_eq!(rig.counts(Filter::all()).await.unwrap().total(), 3);

    let settled = [regions.params(json!({})), labels.label("all"), slots.scheduled_for(rig.began)];
    rig.enqueue_all(settled).await.unwrap();
}

#[tokio::test]
async fn combined_chains_keep_the_shortest_longest_wait() {
    let rig = Rig::new().await;
    let save = |label, wait| {
        job(label).delay(mins(1)).unique("n", Existing::Coalesce).longest_wait(secs(wait))
    };
    rig.run(Chain::combine([save("A", 30), save("B", 10)])).await;
    rig.pass(mins(1)).await;
    assert_eq!(rig.times("B"), [10]);
}

#[tokio::test]
async fn combined_chains_inherit_a_priority_and_agree_on_parameters_in_any_order() {
    #[derive(serde::Serialize)]
    struct Reversed {
        y: u8,
        x: u8,
    }
    let rig = Rig::idle().await;
    let a = Chain::from(job("A")).priority(2).params(json!({ "p": { "x": 1, "y": 2 } }));
    let params = std::collections::BTreeMap::from([("p", Reversed { y: 2, x: 1 })]);
    let b = Chain::from(job("B")).params(params).paused();
    let run = rig.enqueue(Chain::combine([a, b]).priority(5)).await.unwrap().run();
    assert_eq!([rig.work("A").await.priority(), rig.work("B").await.priority()], [2, 5]);
    assert!(rig.get_run(run).await.unwrap().unwrap().is_paused());
}

#[tokio::test]
async fn an_expansion_inherits_from_all_the_chains_around_its_job() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move { Ok(json!(ctx.expand(job("inner"))?)) });
    rig.run(Chain::combine([Chain::from(job("A")).tag("t")]).priority(5).queue("q")).await;
    let inner = rig.work("inner").await;
    assert_eq!((inner.priority(), inner.queue(), inner.tags()), (5, "q", &["t".to_owned()][..]));
}
