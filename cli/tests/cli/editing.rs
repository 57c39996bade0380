//! Changing what waits: `edit`, `move` and `parallel`.

use std::time::Duration;

use workchain::Limit;
use workchain::blocking::Queue;

use crate::support::*;

fn with_note() -> Home {
    let home = Home::new();
    home.program("note", "echo \"$@\" >> seen");
    home
}

#[test]
fn an_edited_command_keeps_its_dependents_and_its_variables_and_its_name_follows() {
    let home = with_note();
    home.ok("add --env WORD=kept note old");
    home.ok("add --after 1 --name second note old");
    assert_eq!(home.ok("edit 1 'note $WORD'"), "edited run 1 (note $WORD)\n");
    assert_eq!(home.json("edit 3 -- note '${new}' -x")["name"], "second");
    assert_eq!(home.json("list --name 'note $WORD'")[0]["run"], 1);
    home.refuses("edit 1 nosuch argument", "there is no program `nosuch`");
    assert_eq!(home.json("edit 1 --name first")["paused"], false);
    home.ok("worker --until-idle");
    assert_eq!(home.read("seen"), "kept\n${new} -x\n");
    assert_eq!(home.states(1), "first:succeeded");
    home.refuses("edit 1 true", "has finished");
}

#[test]
fn an_editor_gets_the_command_which_cannot_start_meanwhile() {
    let home = with_note().env("EDITOR", "false").env("VISUAL", "change 'an option'");
    home.program("change", "cat \"$2\" > shown; workchain worker --until-idle; cp new \"$2\"");
    home.ok("add note 'a b'");
    home.write("new", "note c | cat\n");
    home.ok("edit 1");
    assert_eq!([home.read("shown"), home.read("seen")], ["note 'a b'\n", ""]);
    home.ok("worker --until-idle");
    assert_eq!(home.read("seen"), "c\n");

    home.ok("add --hold note held");
    home.write("new", "\n");
    assert_contains(home.run("edit 3").errors, "the command is empty");
    home.program("change", "echo true > \"$2\"; exit 1");
    home.refuses("edit 3", "nothing is changed");
    let status = home.json("status 3");
    assert_eq!((&status["name"], &status["paused"]), (&json!("note held"), &json!(true)));
}

#[test]
fn only_the_priority_of_a_workflows_task_can_be_edited() {
    let home = with_note();
    home.write("w.yaml", "tasks: { a: { shell: note a }, b: { shell: note b } }");
    home.ok("run w.yaml --detach");
    home.refuses("edit 1 --priority 1", "run 1 has several tasks");
    home.refuses("edit 3 true", "not a command that was added");
    home.ok("edit 3 --priority 1");
    home.ok("worker --until-idle -j 1");
    assert_eq!(home.read("seen"), "b\na\n");
}

#[test]
fn commands_start_in_the_places_that_they_were_moved_to() {
    let home = with_note();
    for command in ["note 1", "'note 3'", "note 5", "--priority 4 note 7", "--hold note 9"] {
        home.ok(&format!("add {command}"));
    }
    home.ok("add --after 5 note 11");
    home.ok("add --queue other --hold true");
    assert_eq!(home.ok("move 5 --first"), "moved 5 to the first place, where its priority is 4\n");
    for line in ["move 7 --last", "move 9 --ahead-of 3", "move 1 --behind 9", "resume 9"] {
        home.ok(line);
    }
    home.refuses("move 11 --first", "cannot be moved yet, as it waits for note 5");
    home.refuses("move 1 --behind 13", "not another command of the named queue default");
    home.refuses("move 1 --behind 1", "not another command");
    let waiting = home.json("status")["waiting"].clone();
    let runs = Vec::from_iter(waiting.as_array().unwrap().iter().map(|task| &task["run"]));
    assert_eq!(runs, [5, 9, 1, 3, 7, 13, 11]);
    home.ok("worker --until-idle -j 1");
    assert_eq!(home.read("seen"), "5\n9\n1\n3\n7\n11\n");
    home.refuses("move 1 --first", "has succeeded");
}

#[test]
fn a_live_worker_follows_a_new_parallelism_and_the_other_limits_stay() {
    let home = Home::new().env("WORKCHAIN_DB", "q.db");
    let (queue, rate) = (Queue::open(home.path("q.db")).unwrap(), (50, Duration::from_secs(1)));
    queue.set_limit("net", Limit::new().rate(rate.0, rate.1)).unwrap();
    assert_eq!(home.ok("parallel 1 --queue net"), "queue net runs 1 task at once\n");
    for name in ["one", "two"] {
        home.pipe(name);
        home.ok(&format!("add --queue net 'echo > {name}; sleep 300'"));
    }
    let worker = home.start("worker -j 2");
    home.read("one");
    assert_contains(home.ok("why 3"), "queue \"net\" is at its limit");
    let net = json!({ "queue": "net", "parallel": 1, "running": 1, "waiting": 1, "paused": false });
    assert_eq!(home.json("parallel")[1], net);
    assert_eq!(home.run("parallel 2 --queue net").errors, "");
    home.read("two");
    assert_contains(home.run("parallel 5 --queue net").errors, "live workers take only 2 tasks");
    assert_eq!(home.json("parallel any --queue net")["parallel"], Value::Null);
    assert_eq!(queue.limit("net").unwrap().most_starts(), Some(rate));
    home.refuses("parallel 0", "from 1 up");
    worker.signal(nix::sys::signal::Signal::SIGTERM);
}

#[test]
fn a_command_that_is_paused_while_its_editor_is_open_stays_paused() {
    let home = with_note().env("EDITOR", "change");
    home.program("change", "workchain pause 1; echo note new > \"$1\"");
    home.ok("add note old");
    home.ok("edit 1");
    home.ok("worker --until-idle");
    assert_eq!(home.read("seen"), "");
    home.ok("resume 1");
    home.ok("worker --until-idle");
    assert_eq!(home.read("seen"), "new\n");
}
