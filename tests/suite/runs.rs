//! Runs as wholes: labels, parameters, listings, and running one again.

use crate::support::*;

fn echo_params(rig: &Rig, label: &str) {
    rig.on(label, |ctx| async move { Ok(ctx.params()?) });
}

#[tokio::test]
async fn a_chain_gives_its_run_parameters_and_a_slot_and_an_expansion_can_have_its_own() {
    let rig = Rig::new().await;
    ["A", "inherits", "own", "nested"].into_iter().for_each(|label| echo_params(&rig, label));
    rig.on("B", |ctx| async move { Ok(ctx.expand(job("inherits")).map(|()| Value::Null)?) });
    rig.on("C", |ctx| async move {
        Ok(ctx
            .expand(Chain::begin_with(jobs("own D")).params(json!({ "n": 2 })))
            .map(|()| Value::Null)?)
    });
    rig.on("D", |ctx| async move { Ok(ctx.expand(job("nested")).map(|()| Value::Null)?) });
    let slot = at("2026-03-01T02:30:00Z");
    let receipt = rig
        .run(Chain::begin_with(jobs("A B C")).params(json!({ "n": 1 })).scheduled_for(slot))
        .await;
    for (label, n) in [("A", 1), ("inherits", 1), ("own", 2), ("nested", 2)] {
        assert_eq!(rig.work(label).await.output::<Value>().unwrap(), json!({ "n": n }));
        assert_eq!(rig.calls(label)[0].slot, Some(slot));
    }
    assert_eq!(rig.params::<Value>(receipt.run()).await.unwrap(), json!({ "n": 1 }));
    assert_says(rig.enqueue(Chain::from(job("X")).params([1])).await, "must be an object");
    assert_says(rig.enqueue(Chain::from(job("X")).label("")).await, "label: it is empty");
}

#[tokio::test]
async fn runs_are_listed_newest_first_by_label_and_state() {
    let rig = Rig::new().await;
    rig.fails("bad");
    rig.on("grows", |ctx| async move { Ok(ctx.expand(job("bad")).map(|()| Value::Null)?) });
    rig.define(Definition::new("report", job("A"))).await.unwrap();
    let lone = rig.run(job("A")).await.run();
    let grown =
        rig.enqueue(Chain::from(job("grows").delay(secs(1))).label("x")).await.unwrap().run();
    let defined = rig.queue.start("report", ()).await.unwrap().run();
    let waiting = rig.run(job("A").then(job("B").delay(days(1))).label("x")).await.run();
    rig.pass(secs(1)).await;
    let all = RunListing::new;
    let cases = [
        (all(), vec![waiting, defined, grown, lone]),
        (all().limit(2), vec![waiting, defined]),
        (all().before(defined), vec![grown, lone]),
        (all().label("x"), vec![waiting, grown]),
        (all().label("report"), vec![defined]),
        (all().label("x").state(State::Failed), vec![grown]),
        (all().state(State::Succeeded), vec![defined, lone]),
        (all().state(State::Failed).state(State::Running), vec![waiting, grown]),
    ];
    for (listing, expected) in cases {
        let runs = rig.list_runs(listing.clone()).await.unwrap();
        assert_eq!(runs.iter().map(RunInfo::id).collect::<Vec<_>>(), expected, "{listing:?}");
    }
}

#[tokio::test]
async fn a_run_gives_back_its_chain_without_its_name_or_its_outside_parents() {
    let rig = Rig::new().await;
    echo_params(&rig, "C");
    let before = rig.run(job("before")).await;
    let slot = at("2026-03-01T02:30:00Z");
    let chain =
        Chain::begin_with([job("A").input(json!({ "x": 1 })), job("B").queue("q").priority(3)])
            .then(job("C"))
            .after(before.work())
            .unique("once", Existing::Keep);
    let first = rig.run(chain.label("job").params(json!({ "n": 1 })).scheduled_for(slot)).await;
    let again = rig.run(rig.chain_of_run(first.run()).await.unwrap()).await;
    let run = rig.get_run(again.run()).await.unwrap().unwrap();
    assert_eq!(
        (run.label(), run.unique_name(), run.scheduled_for()),
        (Some("job"), None, Some(slot))
    );
    assert_eq!((rig.parents("A").await.as_str(), rig.parents("C").await.as_str()), ("", "A B"));
    assert_eq!((rig.work("B").await.queue(), rig.work("B").await.priority()), ("q", 3));
    assert_eq!(rig.input("A"), json!({ "x": 1 }));
    assert_eq!(rig.output::<Value>(again.work()).await.unwrap(), json!({ "n": 1 }));
}

#[tokio::test]
async fn a_definition_gives_its_chain_and_the_source_of_each_version() {
    let rig = Rig::new().await;
    echo_params(&rig, "A");
    for source in ["one", "two"] {
        rig.define(Definition::new("report", job("A")).param("n", 1).source(source)).await.unwrap();
    }
    assert_eq!(rig.version("report", 1).await.unwrap().source::<String>().unwrap(), "one");
    let version = rig.version("report", 2).await.unwrap();
    assert_eq!(Vec::from_iter(version.params()), [("n", Some(&1.into()))]);
    assert_eq!(
        Vec::from_iter(version.works().map(|work| (work.label, work.parents.len()))),
        [("A", 0)]
    );
    assert_says(rig.version("report", 3).await, "versions 1 to 2, not 3");
    let receipt =
        rig.run(rig.chain_of_definition("report", json!({ "n": 5 })).await.unwrap()).await;
    let run = rig.get_run(receipt.run()).await.unwrap().unwrap();
    assert_eq!((run.definition(), run.label()), (Some(("report", 2)), Some("report")));
    assert_eq!(rig.output::<Value>(receipt.work()).await.unwrap(), json!({ "n": 5 }));
    rig.set_definition_enabled("report", false).await.unwrap();
    assert_says(rig.chain_of_definition("report", ()).await, "is disabled");
}

#[tokio::test]
async fn outputs_come_in_the_order_of_finishing_and_excused_work_says_so() {
    let rig = Rig::new().await;
    rig.takes("A", secs(2));
    rig.fails_after("B", secs(1));
    let receipt =
        rig.run(Chain::begin_with([job("A"), job("B").may_fail(), job("C").delay(days(1))])).await;
    rig.pass(secs(2)).await;
    let outputs = rig.queue.outputs(receipt.works()).await.unwrap();
    assert_eq!(outputs.iter().map(Parent::label).collect::<Vec<_>>(), ["B", "A"]);
    assert_eq!((rig.work("A").await.is_excused(), rig.work("B").await.is_excused()), (false, true));
}
