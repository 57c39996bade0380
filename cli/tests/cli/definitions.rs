//! Deployed workflows, their schedules, and backfills.

use crate::support::*;

fn version(schedule: &str, word: &str) -> String {
    format!(
        "name: nightly\n{schedule}\nparams: {{ day: '$[yyyy-MM-dd HH:mm]', region: eu }}\ntasks: {{ a: {{ shell: 'echo {word} $day $region >> ran' }} }}"
    )
}

const SCHEDULE: &str = "schedule: { cron: '30 2 * * *', zone: Europe/Berlin, start: 2080-01-01 }";

#[test]
fn a_workflow_is_deployed_run_by_name_rolled_back_and_disabled() {
    let home = Home::with(&version(SCHEDULE, "one"));
    assert_eq!(
        (&home.json("deploy w.yaml")["version"], &home.json("deploy ./w.yaml")["version"]),
        (&json!(1), &json!(1))
    );
    home.write("w.yaml", &version("", "two"));
    home.ok("deploy w.yaml");
    assert_eq!(home.ok("schedules"), "no schedules\n");
    assert_eq!(home.json("run nightly --at 2026-01-02 -p region=us")["version"], 2);
    home.ok("rollback nightly");
    home.ok("run nightly --at 2026-01-02T00:00:00Z");
    assert_eq!(home.read("ran"), "two 2026-01-02 00:00 us\none 2026-01-02 01:00 eu\n");
    assert_eq!(home.json("schedules")[0]["next_slot"], "2080-01-01T01:30:00Z");
    assert_eq!(
        (&home.json("versions nightly")[0]["current"], home.ok("versions nightly --show 2").trim()),
        (&json!(true), &*home.read("w.yaml"))
    );

    home.refuses("run nightly -p regoin=us", "did you mean `region`?");
    home.refuses("rollback nightly 7", "versions 1 to 2");
    home.ok("disable nightly");
    home.refuses("run nightly", "disabled");
    assert_eq!(home.json("schedules")[0]["enabled"], false);
    home.ok("enable nightly");
    assert_contains(home.ok("graph nightly"), "a  shell");
}

#[test]
fn a_backfill_has_both_days_in_the_schedules_zone_and_runs_in_order() {
    for (schedule, times) in [
        (SCHEDULE, ["28 02:30", "29 03:00", "30 02:30"]),
        ("zone: Asia/Tokyo", ["28 00:00", "29 00:00", "30 00:00"]),
    ] {
        let home = Home::with(&version(schedule, "ran"));
        home.ok("deploy w.yaml");
        let schedules = home.json("schedules");
        assert_eq!(
            home.json("backfill nightly --from 2026-03-28 --to 2026-03-30")["runs"]
                .as_array()
                .unwrap()
                .len(),
            3
        );
        home.ok("worker --until-idle");
        assert_eq!(home.read("ran"), times.map(|time| format!("ran 2026-03-{time} eu\n")).concat());
        assert_eq!(home.json("schedules"), schedules);
        home.refuses("backfill nightly --from 2026-03-30 --to 2026-03-28", "ends before it starts");
    }
}

#[test]
fn a_backfill_of_midnights_is_refused_in_a_zone_that_has_no_name() {
    let home = Home::with("tasks: { a: { shell: 'true' } }").env("TZ", "JST-9");
    let backfill = "backfill w --from 2026-03-28 --to 2026-03-30";
    home.ok("deploy w.yaml");
    home.refuses(backfill, "time zone has no name; give the workflow a `zone`");
    assert_eq!(home.json("list"), json!([]));
    assert_contains(home.env("TZ", "Asia/Tokyo").ok(backfill), "from 2026-03-28 00:00:00 JST");
}

#[test]
fn another_projects_workflow_is_not_replaced_by_chance() {
    let home = Home::new();
    ["one", "two"].iter().for_each(|it| {
        home.write(&format!("{it}/backup.yaml"), "tasks: { a: { command: 'true' } }")
    });
    home.ok("deploy one/backup.yaml");
    home.refuses("deploy two/backup.yaml", "`backup` was deployed from");
    home.write("one/copy.yaml", "name: backup\ntasks: { b: { command: 'true' } }");
    home.refuses("deploy one/copy.yaml", "`backup` was deployed from");
    assert_eq!(home.json("deploy two/backup.yaml --force")["version"], 2);
    std::fs::rename(home.path("two"), home.path("moved")).unwrap();
    assert_eq!(home.json("deploy moved/backup.yaml")["version"], 3);
}

#[test]
fn prune_keeps_to_the_stored_retention() {
    let home = Home::with("tasks: { a: { command: 'false' } }");
    home.run("run w.yaml");
    assert_eq!(home.json("retention --keep 0"), json!({ "keep": "0s", "keep_failed": "30d" }));
    assert_eq!(home.json("prune")["deleted"], 0);
    home.ok("retention --keep-failed 0");
    assert_eq!(home.json("prune")["deleted"], 1);
}

#[test]
fn no_task_inherits_the_dashboards_token() {
    let home = Home::with("tasks: { a: { shell: 'echo ${WORKCHAIN_TOKEN-none}' } }")
        .env("WORKCHAIN_TOKEN", "0123456789abcdef");
    home.ok("run w.yaml");
    assert_eq!(home.ok("logs 1 a"), "none\n");
}

#[test]
fn another_workflows_secret_is_masked_too() {
    let home = Home::with("tasks: { a: { shell: 'echo s3cret' } }").env("API_TOKEN", "s3cret");
    home.write("other.yaml", "secrets: API_TOKEN\ntasks: { a: { command: 'true' } }");
    home.ok("deploy other.yaml");
    let run = home.json("run w.yaml")["run"].clone();
    assert_eq!(home.ok(&format!("logs {run} a")), "***\n");
}

#[test]
fn enable_also_wakes_a_schedule_that_was_disabled_by_itself() {
    let home = Home::with(&version(SCHEDULE, "one"));
    home.ok("deploy w.yaml --db q.db");
    let queue = workchain::blocking::Queue::open(home.path("q.db")).unwrap();
    queue.set_schedule_enabled("nightly", false).unwrap();
    home.ok("enable nightly --db q.db");
    assert_eq!(home.json("schedules --db q.db")[0]["next_slot"], "2080-01-01T01:30:00Z");

    let weekly = workchain::Schedule::cron("weekly", "@weekly", "UTC").definition("nightly", ());
    queue.schedule(weekly).unwrap();
    home.ok("disable nightly --db q.db");
    home.refuses("enable weekly --db q.db", "`weekly` starts `nightly`, which is disabled");
}

#[test]
fn doctor_reports_a_schedule_that_a_stuck_run_blocks() {
    let home = Home::new();
    let queue = workchain::blocking::TestQueue::new().unwrap();
    let hour = std::time::Duration::from_secs(3600);
    let schedule = workchain::Schedule::every("sync", hour).chain(workchain::Work::named("stuck"));
    queue.schedule(schedule).unwrap();
    let _worker = queue.worker().handle_named_blocking("other", |_, ()| Ok(())).start().unwrap();
    queue.advance(3 * hour).unwrap();
    let said = home.ok(&format!("doctor --db {}", queue.path().unwrap().display()));
    assert_contains(said, "the schedule sync has skipped 3 slots");
}

#[test]
fn a_delay_can_be_ended_and_a_mistyped_variable_fails_its_script() {
    let home = Home::with(
        "params: { folder: out }\ntasks: { a: { delay: 1d, shell: 'touch $foldr.made' } }",
    );
    home.ok("run w.yaml --detach");
    assert_eq!(home.json("list --state unfinished")[0]["run"], 1);
    assert_eq!(home.json("run-now 1")["due"], 1);
    assert_eq!(home.run("worker --until-idle").code, 1);
    assert_contains(home.ok("status 1"), "foldr: unbound variable");
    assert!(!home.path(".made").exists());
}

const NAMELESS: &str = "schedule: '0 3 1 1 *'\ntasks: { a: { shell: 'echo one >> ran' } }\n";

fn names(list: Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_renamed_workflow_keeps_its_new_name_through_a_rollback_and_its_runs_through_a_removal() {
    let text =
        |word: &str| version(SCHEDULE, word).replace("eu", "'${system.workflow.definition.name}'");
    let home = Home::new();
    for word in ["one", "two"] {
        home.write("w.yaml", &text(word));
        home.ok("deploy w.yaml");
    }
    let old = home.json("run nightly")["run"].clone();
    assert_contains(home.run("rename nightly daily").errors, "write `name: daily` in it");
    home.ok("rollback daily");
    assert_eq!(names(home.json("schedules")), ["daily"]);
    assert_eq!(home.ok("versions daily --show 1").trim(), text("one").replace("nightly", "daily"));
    home.ok("run daily");
    assert!(home.read("ran").ends_with(" daily\n"), "{}", home.read("ran"));
    assert_eq!(names(home.json("list --name daily")), ["daily", "nightly"]);
    home.refuses("deploy w.yaml", "workchain rename daily nightly");
    home.refuses("rename daily ..", "cannot be called");

    home.ok("remove daily");
    assert_eq!((home.json("versions"), home.json("schedules")), (json!([]), json!([])));
    assert_eq!(home.states(&old), "a:succeeded");
    home.ok(&format!("rerun {old} --work"));
    home.refuses("remove daily", "no deployed workflow `daily`");
}

#[test]
fn a_name_that_other_workflows_use_is_taken_away_only_by_force() {
    let home = Home::with(NAMELESS);
    home.write("outer.yaml", "tasks: { a: { workflow: { name: w } } }");
    home.write("later.yaml", "tasks: { a: { loop: { max: 1, do: { wait: { workflow: w } } } } }");
    home.write("unrelated.yaml", "tasks: { w: { shell: echo w } }");
    home.ok("deploy w.yaml outer.yaml later.yaml unrelated.yaml");
    home.refuses("remove w", "by later, outer, which");
    home.refuses("rename w x", "by later, outer, which");
    std::fs::rename(home.path("w.yaml"), home.path("x.yaml")).unwrap();
    home.refuses("deploy x.yaml", "`x` looks like `w`");
    home.ok("rename w x --force");
    home.ok("deploy x.yaml");
    assert_eq!(names(home.json("schedules")), ["x"]);
}

#[test]
fn deploy_notices_a_file_that_has_moved() {
    let home = Home::new();
    home.write("etl.yaml", NAMELESS);
    home.ok("deploy etl.yaml");
    std::fs::rename(home.path("etl.yaml"), home.path("nightly.yaml")).unwrap();
    assert_contains(home.run("deploy nightly.yaml").errors, "etl is now nightly");
    assert_eq!(names(home.json("schedules")), ["nightly"]);

    std::fs::remove_file(home.path("nightly.yaml")).unwrap();
    home.write("jobs/edited.yaml", &NAMELESS.replace("one", "two"));
    home.refuses("deploy jobs/edited.yaml", "workchain rename nightly edited");
    home.ok("deploy jobs/edited.yaml --force");
    home.ok("deploy jobs/edited.yaml");
    home.ok("remove nightly");
    home.write("jobs/copy.yaml", &home.read("jobs/edited.yaml"));
    home.ok("deploy jobs/copy.yaml");
    assert_eq!(names(home.json("schedules")), ["copy", "edited"]);
}

#[test]
fn a_backfill_is_counted_first_takes_parameters_and_is_cancelled_as_one() {
    let home = Home::with("params: { who: }\ntasks: { a: { shell: 'echo $who >> ran' } }");
    home.ok("deploy w.yaml");
    let year = "backfill w --from 2025-01-01 --to 2025-12-31";
    home.refuses(year, "`who` has no value");
    home.refuses("backfill w --from 2025-01-01 --to 2130-01-01 -p who=a", "has not come yet");
    home.refuses(&format!("{year} -p who=a"), "365 slots from 2025-01-01");
    assert_eq!(home.json(&format!("{year} -p who=a --dry-run"))["count"], 365);
    assert_eq!(home.json("list"), json!([]));

    let slip = home.json(&format!("{year} -p who=a --yes"))["runs"][7].clone();
    assert_contains(home.ok("backfill w --from 2025-01-01 --to 2025-01-02 -p who=b"), "2 slots");
    assert_eq!(home.json(&format!("cancel {slip} --backfill"))["cancelled"], 365);
    home.ok("worker --until-idle");
    assert_eq!(home.read("ran"), "b\nb\n");
}

#[test]
fn commands_that_run_stored_tasks_say_when_the_file_differs() {
    let home = Home::with("tasks: { a: { workflow: inner.yaml } }");
    home.write("inner.yaml", "tasks: { b: { command: 'false' } }");
    home.ok("deploy w.yaml");
    let [of_file, of_name] = ["run w.yaml", "run w"].map(|line| home.json(line)["run"].clone());
    let lines = [format!("rerun {of_file}"), format!("retry {of_name}"), "run w -d".to_owned()];
    let notes = || lines.each_ref().map(|line| home.run(line).errors);
    assert!(notes().iter().all(|note| !note.contains("differs")));

    home.write("inner.yaml", "tasks: { b: { command: 'true' } }");
    for (note, mending) in notes().iter().zip(["run /", "deploy /", "deploy /"]) {
        assert_contains(note, "inner.yaml differs from what will run");
        assert_contains(note, &format!("to use the new text: workchain {mending}"));
    }
    home.ok("deploy w.yaml");
    let [_, retried, started] = notes();
    assert_contains(retried, "w is at version 2, which differs");
    assert!(!started.contains("differs"), "{started}");
}

#[test]
fn rename_says_that_a_workflow_has_the_new_name_already() {
    let home = Home::with("tasks: { a: { shell: 'true' } }");
    home.write("other.yaml", "tasks: { b: { shell: 'false' } }");
    home.ok("deploy w.yaml other.yaml");
    home.refuses("rename w other", "there is a deployed workflow `other` already");
}
