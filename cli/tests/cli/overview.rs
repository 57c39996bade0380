//! `workchain status`, and the end of a log.

use std::io::{BufRead, BufReader};

use nix::sys::signal::Signal;
use workchain::blocking::Queue;
use workchain::{Chain, Work};

use crate::support::*;

fn squeezed(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_run_shows_its_parameters_without_passwords() {
    let home = Home::with("params: { url:, day: '$[dd]', n: 1 }\ntasks: { a: { shell: 'true' } }");
    home.ok("run w.yaml -p url=postgres://me:hunter22@host/db -p n=2 --at 2026-05-04");
    let shown = "PARAMETER VALUE n 2 url postgres://me:***@host/db day 04 (default)";
    assert_contains(squeezed(&home.ok("status 1")), shown);
    let status = home.json("status 1");
    assert_eq!(status["params"], json!({ "url": "postgres://me:***@host/db", "n": "2" }));
    assert_eq!(status["defaults"], json!({ "day": "04" }));
}

#[test]
fn the_overview_has_what_runs_waits_and_has_failed_with_the_slots_and_the_workers() {
    let home = Home::new();
    assert_eq!(
        squeezed(&home.ok("status")),
        "nothing is running nothing is waiting no worker is alive"
    );
    home.pipe("started");
    home.ok("add --name broken 'exit 3'");
    home.ok("add --name slow 'echo > started; sleep 300'");
    home.ok("add --name next --after 3 true");
    home.ok("add --name yearly --cron '0 0 1 1 *' true");
    let worker = home.start("worker -j 1");
    home.read("started");
    let shown = squeezed(&home.ok("status"));
    for part in [
        "running RUN NAME STATE QUEUE TOOK 3 slow running default",
        "waiting RUN NAME QUEUE WHY 5 next default waits for slow of run 3 failed in",
        "the last day RUN NAME FINISHED ERROR 1 broken",
        "exited with code 3",
        "next slots NAME WHEN NEXT yearly 0 0 1 1 * (UTC)",
        "1 of 1 alive",
    ] {
        assert_contains(&shown, part);
    }
    let overview = home.json("status");
    assert_eq!(
        (&overview["running"][0]["run"], &overview["failed"][0]["run"]),
        (&json!(3), &json!(1))
    );
    worker.signal(Signal::SIGTERM);
}

#[test]
fn a_large_run_hides_no_other_from_the_overview_and_a_long_queue_is_cut_short() {
    let home = Home::new().env("WORKCHAIN_DB", "q.db");
    let queue = Queue::open(home.path("q.db")).unwrap();
    queue.enqueue(Chain::begin_with(vec![Work::named("many"); 5000])).unwrap();
    queue.enqueue(Work::named("one")).unwrap();
    let overview = home.json("status");
    let names =
        Vec::from_iter(overview["waiting"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(names, ["many", "one"]);

    queue.enqueue_all(vec![Work::named("more"); 5000]).unwrap();
    assert_eq!(home.json("status")["waiting"].as_array().unwrap().len(), 20);
    assert_contains(home.ok("status"), "in all, 0 tasks running and 10001 waiting");
}

#[test]
fn the_runs_that_list_hides_stay_hidden_and_are_left_alone() {
    let home = Home::new().env("WORKCHAIN_DB", "q.db");
    let queue = Queue::open(home.path("q.db")).unwrap();
    let hidden = queue.enqueue(Work::named("flow.shell/clean-up")).unwrap().run();
    assert_eq!(home.json("status")["waiting"], json!([]));
    assert_eq!(home.json("wait --all"), json!({ "runs": [] }));
    assert_eq!(home.json("cancel --all"), json!({ "runs": [], "cancelled": 0 }));
    assert!(!queue.get_run(hidden).unwrap().unwrap().state().is_finished());
}

#[test]
fn a_tail_is_the_last_lines_of_each_log() {
    let home = Home::with(
        "tasks: { a: { shell: 'seq 20000' }, b: { shell: 'printf \"\\nx\\ny\"' }, c: { shell: 'true' } }",
    );
    home.ok("run w.yaml --quiet");
    let (a, b) = (home.ok("logs 1 a"), home.ok("logs 1 b"));
    for (task, log) in [("a", &a), ("b", &b), ("c", &String::new())] {
        let lines = Vec::from_iter(log.split_inclusive('\n'));
        for count in [0, 1, 2, 3, 2730, 2731, 9000, 20000, 20001] {
            let expected = lines[lines.len().saturating_sub(count)..].concat();
            assert!(
                home.ok(&format!("logs 1 {task} --tail {count}")) == expected,
                "{task} {count}"
            );
        }
    }
    assert_eq!(home.ok("logs 1 -n 1"), "a | 20000\nb | y\n");
}

#[test]
fn a_tail_can_be_followed() {
    let home = Home::new();
    home.pipe("go");
    home.ok("add 'seq 5; cat go'");
    let _worker = home.start("worker --until-idle");
    home.start("logs 1 -f").kill_at("5\n");
    let mut logs = home.start("logs 1 -f --tail 1");
    let mut lines = BufReader::new(logs.child().stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "5");
    home.write("go", "6\n7\n");
    assert_eq!(lines.collect::<Vec<_>>(), ["6", "7"]);
}

#[test]
fn logs_says_on_standard_error_why_it_has_nothing_to_show() {
    let home = Home::with("tasks: { quiet: { shell: 'true' }, loud: { shell: echo hello } }");
    let logs = |target: &str| {
        let ended = home.run(&format!("logs {target}"));
        [ended.out, ended.errors]
    };
    home.ok("run w.yaml --detach");
    assert_eq!(logs("1"), ["", "run 1 has not started, so it has no log yet\n"]);
    home.ok("worker --until-idle");
    assert_eq!(logs("1 quiet"), ["", "task quiet of run 1 printed nothing\n"]);
    assert_eq!(logs("1"), ["loud | hello\n", ""]);
    assert_eq!(logs("1 loud --tail 0"), ["", ""]);
}

#[test]
fn list_shows_a_retried_run_as_waiting_until_a_task_of_it_runs() {
    let home = Home::with(
        "tasks: { a: { shell: 'true' }, b: { needs: a, shell: 'workchain list > during; exit 1' } }",
    );
    assert_eq!(home.run("run w.yaml").code, 1);
    assert_contains(home.read("during"), "running");
    home.ok("retry 1");
    let list = home.ok("list");
    assert_contains(&list, "waiting");
    assert_contains(&list, "SCHEDULED FOR");
}
