//! Definitions, their versions and their parameters.

use crate::support::*;

fn echo_params(rig: &Rig, label: &str) {
    rig.on(label, |ctx| async move { Ok(ctx.params()?) });
}

#[tokio::test]
async fn a_change_makes_a_version_and_a_run_stays_on_its_own() {
    let rig = Rig::new().await;
    let version = |last| Definition::new("report", job("wait").delay(secs(1)).then(job(last)));
    assert_eq!(
        (rig.define(version("one")).await.unwrap(), rig.define(version("one")).await.unwrap()),
        (1, 1)
    );
    let first = rig.queue.start("report", ()).await.unwrap();
    assert_eq!(rig.define(version("two")).await.unwrap(), 2);
    let second = rig.queue.start("report", ()).await.unwrap();
    rig.rollback("report", 1).await.unwrap();
    assert_eq!(rig.define(version("two")).await.unwrap(), 1, "the next start does not undo it");
    let third = rig.queue.start("report", ()).await.unwrap();
    rig.pass(secs(1)).await;
    for (receipt, version, label) in [(first, 1, "one"), (second, 2, "two"), (third, 1, "one")] {
        let run = rig.wait(receipt.run()).await.unwrap();
        assert_eq!(
            (run.definition(), rig.labels(receipt.work()).await),
            (Some(("report", version)), label.into())
        );
    }
    let [stored] = &rig.definitions().await.unwrap()[..] else { panic!() };
    assert_eq!((stored.name(), stored.version(), stored.versions().len()), ("report", 1, 2));
    assert_eq!(rig.define(version("three")).await.unwrap(), 3);
    assert_says(rig.rollback("report", 4).await, "has versions 1 to 3");
}

#[tokio::test]
async fn parameters_override_defaults_and_reach_expansions() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move { Ok(json!(ctx.expand(job("inner"))?)) });
    echo_params(&rig, "inner");
    echo_params(&rig, "plain");
    let report = Definition::new("report", job("A"))
        .param("region", "eu")
        .param("limit", 5)
        .required_param("day");
    rig.define(report).await.unwrap();
    let receipt = rig.queue.start("report", json!({ "day": 3, "limit": null })).await.unwrap();
    let plain = rig.run(job("plain")).await;
    assert_eq!(
        rig.output::<Value>(receipt.work()).await.unwrap(),
        json!({ "day": 3, "limit": null, "region": "eu" })
    );
    assert_eq!(rig.output::<Value>(plain.work()).await.unwrap(), json!({}));
}

#[tokio::test]
async fn wrong_names_are_refused_with_the_nearest() {
    let rig = Rig::idle().await;
    rig.define(Definition::new("report", job("A")).param("region", "eu").required_param("day"))
        .await
        .unwrap();
    assert_says(
        rig.queue.start("reprot", ()).await,
        r#"no definition "reprot"; did you mean "report"?"#,
    );
    assert_says(
        rig.queue.start("report", json!({ "day": 1, "regoin": 1 })).await,
        r#"did you mean "region"?"#,
    );
    assert_says(rig.queue.start("report", ()).await, r#""day" is required"#);
    assert_says(rig.queue.start("report", 5).await, "the object of parameters");
    assert_says(
        rig.define(Definition::new("d", job("A").unique("n", Existing::Keep))).await,
        "`unique` cannot be used",
    );
    assert_says(
        rig.define(Definition::new("d", job("A")).param("p", 1).required_param("p")).await,
        "declared twice",
    );
    assert_says(
        rig.schedule(Schedule::every("s", days(1)).definition("report", ())).await,
        r#""day" is required"#,
    );
    assert_eq!((rig.states().await, rig.schedules().await.unwrap().len()), (String::new(), 0));
}

#[tokio::test]
async fn a_schedule_starts_the_current_version_and_rests_while_it_is_disabled() {
    let rig = Rig::new().await;
    echo_params(&rig, "two");
    rig.define(Definition::new("d", job("one")).param("p", 0)).await.unwrap();
    let schedule =
        Schedule::every("s", hours(1)).definition("d", json!({ "p": 1 })).missed(Missed::All(10));
    rig.schedule(schedule).await.unwrap();
    rig.pass(mins(30)).await;
    rig.define(Definition::new("d", job("two")).param("p", 0)).await.unwrap();
    rig.set_definition_enabled("d", false).await.unwrap();
    assert!(matches!(rig.queue.start("d", ()).await, Err(Error::Disabled(_))));
    rig.pass(hours(5)).await;
    rig.set_definition_enabled("d", true).await.unwrap();
    rig.pass(hours(1)).await;
    assert_eq!((rig.times("one"), rig.times("two")), (vec![0], vec![6 * 3600]));
    assert_eq!(rig.work("two").await.output::<Value>().unwrap(), json!({ "p": 1 }));
}

#[tokio::test]
async fn a_slot_whose_parameters_no_longer_fit_is_recorded_as_refused() {
    let rig = Rig::new().await;
    rig.define(Definition::new("d", job("A")).param("p", 0)).await.unwrap();
    rig.schedule(Schedule::every("s", hours(1)).definition("d", json!({ "p": 1 }))).await.unwrap();
    rig.define(Definition::new("d", job("A"))).await.unwrap();
    rig.pass(hours(1)).await;
    let schedule = &rig.schedules().await.unwrap()[0];
    let outcome = schedule.history().last().unwrap().outcome();
    assert_eq!(outcome, &SlotOutcome::Refused(r#"there is no parameter "p""#.into()));
    assert_eq!(schedule.next_slot(), Some(rig.began + hours(2)));
}

#[tokio::test]
async fn a_rollback_replaces_the_scheduled_run_that_has_not_started() {
    let rig = Rig::new().await;
    for label in ["one", "two"] {
        rig.define(Definition::new("d", job(label).delay(mins(30)))).await.unwrap();
    }
    rig.schedule(Schedule::every("s", hours(1)).definition("d", ())).await.unwrap();
    rig.drain().await.unwrap();
    let old = rig.work("two").await.run();
    rig.pause(old).await.unwrap();
    rig.rollback("d", 1).await.unwrap();
    assert_eq!(rig.states().await, "two:cancelled one:enqueued");

    let new = rig.get_run(rig.work("one").await.run()).await.unwrap().unwrap();
    assert!(new.is_paused());
    assert_eq!(rig.get_run(old).await.unwrap().unwrap().displaced_by(), Some(new.id()));
    let schedule = &rig.schedules().await.unwrap()[0];
    assert_eq!(schedule.history().last().unwrap().outcome(), &SlotOutcome::Started(new.id()));
}

#[tokio::test]
async fn a_definition_and_its_parameters_need_names() {
    let rig = Rig::idle().await;
    assert_says(rig.define(Definition::new("", job("A"))).await, "definition name");
    assert_says(rig.define(Definition::new("d", job("A")).param("", 1)).await, "parameter name");
}

#[tokio::test]
async fn only_the_schedules_of_a_disabled_definition_are_shown_as_disabled() {
    let rig = Rig::idle().await;
    for name in ["off", "on"] {
        rig.define(Definition::new(name, job("A"))).await.unwrap();
        rig.schedule(Schedule::every(name, hours(1)).definition(name, ())).await.unwrap();
    }
    rig.set_definition_enabled("off", false).await.unwrap();
    let schedules = rig.schedules().await.unwrap();
    let shown = schedules.iter().map(|it| (it.name(), it.is_enabled(), it.is_disabled_itself()));
    assert_eq!(Vec::from_iter(shown), [("off", false, false), ("on", true, false)]);
}
