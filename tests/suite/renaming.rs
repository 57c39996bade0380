//! Renaming and removing definitions, and what becomes of their schedules and runs.

use crate::support::*;

/// A definition `old` at its second version, with an hourly schedule of its name that has fired once.
async fn scheduled() -> Rig {
    let rig = Rig::new().await;
    rig.takes("A", mins(90));
    for label in ["first", "A"] {
        rig.define(Definition::new("old", job(label))).await.unwrap();
    }
    rig.schedule(Schedule::every("old", hours(1)).definition("old", ())).await.unwrap();
    let yearly = Schedule::cron("yearly", "0 0 1 6 *", "UTC");
    rig.schedule(yearly.definition("old", ())).await.unwrap();
    rig.drain().await.unwrap();
    rig
}

async fn runs_of(rig: &Rig, label: &str) -> Vec<RunInfo> {
    rig.list_runs(RunListing::new().label(label)).await.unwrap()
}

async fn schedules(rig: &Rig) -> Vec<String> {
    let shown = |it: &ScheduleInfo| format!("{} starts {}", it.name(), it.definition().unwrap());
    rig.schedules().await.unwrap().iter().map(shown).collect()
}

#[tokio::test]
async fn a_renamed_definition_keeps_its_versions_its_slots_and_its_runs() {
    let rig = scheduled().await;
    rig.rename_definition("old", "new").await.unwrap();
    assert_eq!(schedules(&rig).await, ["new starts new", "yearly starts new"]);
    assert!(rig.definition("old").await.unwrap().is_none());
    rig.pass(hours(2)).await;
    assert_eq!(rig.times("A"), [0, 7200], "the slot in between met the run of the old name");

    // Another definition takes the old name.
    rig.define(Definition::new("old", job("other"))).await.unwrap();
    rig.queue.start("old", ()).await.unwrap();
    let runs = runs_of(&rig, "new").await;
    assert_eq!(Vec::from_iter(runs.iter().map(RunInfo::label)), [Some("new"), Some("old")]);
    assert_eq!(rig.definition_of(&runs[1]).await.unwrap().unwrap().name(), "new");
    let again = rig.enqueue(rig.chain_of_run(runs[1].id()).await.unwrap()).await.unwrap().run();
    assert_eq!(runs_of(&rig, "new").await[0].id(), again);

    rig.rollback("new", 1).await.unwrap();
    assert_eq!(rig.labels(rig.queue.start("new", ()).await.unwrap().work()).await, "first");
    rig.set_definition_enabled("new", false).await.unwrap();
    assert!(rig.schedules().await.unwrap().iter().all(|it| it.next_slot().is_none()));
}

#[tokio::test]
async fn a_rename_that_is_refused_changes_nothing() {
    let rig = scheduled().await;
    rig.define(Definition::new("taken", job("B"))).await.unwrap();
    assert_says(rig.rename_definition("old", "taken").await, "a definition \"taken\" already");
    assert_says(rig.rename_definition("old", "yearly").await, "a schedule \"yearly\" already");
    assert_says(rig.rename_definition("old", "").await, "it is empty");
    assert_says(rig.rename_definition("odl", "new").await, "\"old\"");
    let only_one = vec![rig.version("old", 1).await.unwrap()];
    assert_says(rig.rename_definition_with("old", "new", only_one).await, "has 2 now");
    assert_eq!(schedules(&rig).await, ["old starts old", "yearly starts old"]);
}

#[tokio::test]
async fn a_removed_definition_takes_its_schedules_along_and_leaves_its_runs() {
    let rig = scheduled().await;
    rig.define(Definition::new("kept", job("B"))).await.unwrap();
    let yearly = Schedule::cron("yearly", "0 0 1 6 *", "UTC");
    rig.schedule(yearly.definition("kept", ())).await.unwrap();
    assert!(rig.remove_definition("old").await.unwrap());
    assert!(!rig.remove_definition("old").await.unwrap());
    assert_eq!(schedules(&rig).await, ["yearly starts kept"]);
    rig.pass(hours(3)).await;

    assert_eq!(rig.define(Definition::new("old", job("A"))).await.unwrap(), 1);
    let [run] = &runs_of(&rig, "old").await[..] else { panic!() };
    assert_eq!((run.state(), run.definition()), (State::Succeeded, Some(("old", 2))));
    assert!(rig.definition_of(run).await.unwrap().is_none());
}

#[tokio::test]
async fn the_schedules_of_a_definition_from_format_1_are_found() {
    let rig = Rig::idle_on_file().await;
    rig.define(Definition::new("old", job("A"))).await.unwrap();
    rig.schedule(Schedule::every("s", hours(1)).definition("old", ())).await.unwrap();
    let as_it_was = "UPDATE workchain_catalog SET record = json_remove(record, '$.schedules', '$.named_at') \
        WHERE section = 'definition'";
    connect(&rig).execute(as_it_was, []).unwrap();
    rig.rename_definition("old", "new").await.unwrap();
    assert_eq!(schedules(&rig).await, ["s starts new"]);
}

#[tokio::test]
async fn a_definition_that_is_renamed_and_then_removed_leaves_no_records() {
    let rig = Rig::idle_on_file().await;
    let left = || {
        number(&connect(&rig), "SELECT count(*) FROM workchain_catalog WHERE name LIKE '%report%'")
    };
    for label in ["A", "B"] {
        rig.define(Definition::new("report", job(label))).await.unwrap();
    }
    rig.schedule(Schedule::every("report", hours(1)).definition("report", ())).await.unwrap();
    let stored = left();
    assert!(stored > 2);
    rig.rename_definition("report", "new-report").await.unwrap();
    assert_eq!(left(), stored);
    rig.remove_definition("new-report").await.unwrap();
    assert_eq!(left(), 0);
}

#[tokio::test]
async fn a_run_that_is_repeated_after_a_rename_belongs_to_the_new_name() {
    let rig = scheduled().await;
    let first = runs_of(&rig, "old").await[0].id();
    rig.rename_definition("old", "new").await.unwrap();
    let again = rig.enqueue(rig.chain_of_run(first).await.unwrap()).await.unwrap().run();
    let again = rig.get_run(again).await.unwrap().unwrap();
    assert_eq!((again.definition(), again.schedule()), (Some(("new", 2)), None));
}
