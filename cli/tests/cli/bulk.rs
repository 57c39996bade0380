//! The commands that take several runs.

use nix::sys::signal::Signal;

use crate::support::*;

/// The state of each run, oldest first, such as `1:failed 3:enqueued`.
fn runs(home: &Home) -> String {
    let state = |run: &Value| format!("{}:{}", run["run"], run["state"].as_str().unwrap());
    Vec::from_iter(home.json("list").as_array().unwrap().iter().rev().map(state)).join(" ")
}

#[test]
fn a_cancel_takes_a_task_of_a_run_or_several_ids_and_a_bad_one_changes_nothing() {
    let home =
        Home::with("tasks: { a: { shell: 'true' }, b: { shell: 'true' }, c: { shell: 'true' } }");
    home.ok("run w.yaml --detach");
    let [one, two, three] = [(); 3].map(|()| home.json("add true")["run"].clone());
    home.refuses(&format!("cancel {one} {two} 999"), "there is no run or task 999");
    home.refuses(&format!("cancel {one} 999"), "there is no run or task 999");
    home.refuses(&format!("cancel {one} {two} b"), "`b` is not an id");
    home.refuses("cancel 1 d", "run 1 has no task `d`");
    home.refuses("cancel --state failed", "enqueued, running, unfinished");
    home.refuses("cancel", "required");
    assert!(!runs(&home).contains("cancelled"));

    assert_eq!(home.json("cancel 1 3"), json!({ "run": 1, "cancelled": 1 }));
    assert_eq!(home.states(1), "a:enqueued b:cancelled c:enqueued");
    assert_eq!(home.json(&format!("cancel {one} 2")), json!({ "runs": [1, one], "cancelled": 2 }));
    assert_eq!(home.states(1), "a:cancelled b:cancelled c:enqueued");
    assert_eq!(home.json("cancel --state running"), json!({ "runs": [], "cancelled": 0 }));
    assert_eq!(home.json("cancel --all"), json!({ "runs": [1, two, three], "cancelled": 3 }));
}

#[test]
fn a_retry_takes_several_and_a_search_passes_over_what_cannot_be_retried() {
    let home = Home::new();
    for line in ["add test -e ready", "add --after 1 true", "add --unique u false"] {
        home.ok(line);
    }
    home.run("worker --until-idle");
    home.ok("add --unique u --hold true");
    home.ok(&format!("cancel {}", home.ok("add true")));
    home.refuses("retry 1 999", "999");
    assert_eq!(home.run("retry 1 5").code, 2);
    assert_eq!(runs(&home), "1:failed 3:failed 5:failed 7:enqueued 9:cancelled");

    assert_eq!(home.run("retry 1 3 --work").code, 1);
    assert_contains(home.run("retry --state failed").errors, "run 5 is not retried");
    assert_eq!(runs(&home), "1:running 3:enqueued 5:failed 7:enqueued 9:cancelled");
    assert_eq!(home.json("retry --all"), json!({ "runs": [9], "retried": 1 }));
    home.ok("cancel 1 9");
    home.write("ready", "");
    assert_contains(home.ok("retry 1 3 9 --work"), "run 9 (true) succeeded");
    assert_eq!(runs(&home), "1:succeeded 3:succeeded 5:failed 7:enqueued 9:succeeded");
}

#[test]
fn a_wait_for_several_fails_if_any_has() {
    let home = Home::new();
    assert_eq!(home.json("wait --all"), json!({ "runs": [] }));
    for line in ["add false", "add true", "add true"] {
        home.ok(line);
    }
    let mut waiting = home.start("wait --all");
    // Its note shows that it has chosen the runs.
    let mut errors = std::io::BufReader::new(waiting.child().stderr.take().unwrap());
    std::io::BufRead::read_line(&mut errors, &mut String::new()).unwrap();
    home.run("worker --until-idle");
    let ended = waiting.end();
    assert_eq!((ended.code, ended.out.lines().count()), (1, 3), "{ended:#?}");
    assert_eq!((home.run("wait 3 5").code, home.run("wait 1 5").code), (0, 1));
    assert_eq!(home.json("wait 5 1")["runs"][0]["state"], "failed");
    assert_eq!(home.json("wait 1")["state"], "failed");
    home.refuses("wait 1 999", "999");
}

#[test]
fn chosen_runs_are_pruned_unless_others_need_them() {
    let home = Home::new();
    for line in ["add true", "add --after 1 false", "add true", "add true", "add --hold true"] {
        home.ok(line);
    }
    home.run("worker --until-idle");
    home.refuses("prune 5 9", "run 9 has not finished");
    home.refuses("prune 5 999", "999");
    home.refuses("prune 5 8", "8 is a task of run 7");
    assert_eq!(home.json("prune --state succeeded --older-than 1h")["deleted"], 0);
    assert_eq!(home.ok("prune 5"), "deleted run 5\n");
    assert_eq!(
        home.json("prune --state succeeded"),
        json!({ "deleted": 1, "runs": [7], "kept": [1] })
    );
    assert_eq!(home.json("prune --all")["runs"], json!([1, 3]));
    assert_eq!(runs(&home), "9:enqueued");
    home.ok("doctor");
}

const DAYS: &str = "backfill w --from 2026-04-01 --to 2026-04-03 --work";

#[test]
fn a_backfill_is_worked_here_to_its_end_and_fails_if_a_run_has() {
    let home = Home::with(
        "params: { day: '$[dd]', bad: none }\ntasks: { a: { shell: 'echo day $day; test $day != $bad' } }",
    );
    home.ok("deploy w.yaml");
    let other = home.json("add true")["run"].clone();
    let shown = home.ok(&format!("{DAYS} --parallel 3"));
    let days = Vec::from_iter(shown.lines().filter_map(|line| Some(line.split_once("| day ")?.1)));
    assert_eq!(days, ["01", "02", "03"]);
    assert_eq!(home.states(other), "true:enqueued");

    let ended = home.run(&format!("{DAYS} -p bad=02 --json"));
    let result: Value = serde_json::from_str(&ended.out).unwrap();
    let states = Vec::from_iter(result["runs"].as_array().unwrap().iter().map(|run| &run["state"]));
    assert_eq!(states, ["succeeded", "failed", "succeeded"]);
    assert_eq!(ended.code, 1);
}

#[test]
fn no_live_worker_takes_a_run_of_a_backfill_that_is_worked_here() {
    let home = Home::with("tasks: { a: { shell: 'echo ${WHO-other} >> seen' } }");
    home.ok("deploy w.yaml");
    let _other = home.start("worker");
    home.ok(&format!("wait {}", home.ok("add true")));
    let home = home.env("WHO", "here");
    home.ok("backfill w --from 2026-04-01 --to 2026-04-20 --parallel 20 --work");
    assert_eq!(home.read("seen"), "here\n".repeat(20));
}

#[test]
fn ctrl_c_pauses_a_whole_backfill_and_one_command_continues_it() {
    let home = Home::with(
        "tasks: { a: { shell: '[ -e again ] || { touch again; echo > started; sleep 300; }' } }",
    );
    home.ok("deploy w.yaml");
    home.pipe("started");
    let backfill = home.start(DAYS);
    home.read("started");
    let ended = backfill.signal(Signal::SIGINT);
    assert_eq!(ended.code, 130, "{ended:#?}");
    assert_eq!(home.ok("list").matches("paused").count(), 3);
    let resume = ended.errors.split_once("to continue it: workchain ").unwrap().1;
    assert_contains(resume, "--backfill --work");
    home.ok(resume);
    assert_eq!(runs(&home).matches("succeeded").count(), 3);
}
