//! Running, looking and acting.

use workchain::{Context, Verdict, Work};

use crate::support::*;

const COUNT: &str = r#"
tasks:
  count: { shell: 'echo counting; echo rows=42 > "$WORKCHAIN_OUTPUT"', outputs: rows }
  use: { needs: count, shell: 'echo "$rows" >> seen; test -e ok' }
  last: { needs: use, command: [echo, done] }
"#;

#[test]
fn run_add_status_and_wait_print_one_object() {
    let home = Home::with(COUNT);
    home.write("ok", "");
    for line in ["run w.yaml", "status 1", "status 3", "wait 1"] {
        let report = home.json(line);
        assert_eq!(
            (&report["run"], &report["state"], &report["name"]),
            (&json!(1), &json!("succeeded"), &json!("w"))
        );
        let expected = json!({ "id": 2, "name": "count", "state": "succeeded", "attempts": 1, "output": { "rows": "42" }, "error": null });
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(report["tasks"][0].get(key), Some(value)));
    }
    let added = home.json("add -- echo hi");
    assert_eq!(
        (&added["state"], &added["tasks"][0]["name"]),
        (&json!("enqueued"), &json!("echo hi"))
    );
    assert!(home.path(".local/share/workchain/queue.db").exists() || cfg!(target_os = "macos"));
}

#[test]
fn a_failed_run_exits_with_1_and_is_explained_retried_and_run_again() {
    let home = Home::with(COUNT);
    let failed = home.run("run w.yaml");
    assert_eq!((failed.code, home.run("wait 1").code), (1, 1));
    assert_contains(&failed.out, "count | counting\n");
    assert_eq!(
        home.ok("why 1"),
        "Run 1 failed: use failed after 1 attempt (exited with code 1).\n"
    );
    assert_eq!(home.ok("why 1 last"), "In run 1, last failed because use did.\n");
    assert_eq!(
        (home.ok("logs 1 count"), home.ok("logs 1")),
        ("counting\n".into(), "count | counting\n".into())
    );

    home.write("ok", "");
    assert!(!home.ok("retry 1 --work").contains("counting"));
    assert_eq!(home.json("status 1")["tasks"][0]["attempts"], 1);
    assert_eq!(home.ok("rerun 1"), "5\n");
    assert_contains(
        home.ok("why 5"),
        "count has no live worker (start one with `workchain worker`)",
    );
    home.ok("worker --until-idle");
    assert_eq!(home.read("seen"), "42\n42\n42\n");
    assert_eq!(home.json("list --state succeeded --name w").as_array().unwrap().len(), 2);

    assert_eq!(home.json("prune")["deleted"], 0);
    assert_eq!(home.json("prune --older-than 0")["deleted"], 2);
    assert_eq!(home.ok("list"), "no runs\n");
}

#[test]
fn bad_usage_and_bad_files_exit_with_2_and_store_nothing() {
    let home = Home::with(COUNT);
    home.write("bad.yaml", "tasks:\n  a: { shell: touch ran }\n  b: { shell: x, need: a }\n");
    for (line, words) in [
        ("run bad.yaml", "bad.yaml:3:18"),
        ("deploy w.yaml bad.yaml", "did you mean `needs`?"),
        ("run gone.yaml", "could not read gone.yaml"),
        ("run w.yaml --param nope=1", "no parameter `nope`"),
        ("run w.yaml --param nope", "NAME=VALUE"),
        ("run w.yaml --at tomorrow", "not a day or a time"),
        ("add --delay 5 -- true", "`5s`"),
        ("status 1", "there is no queue in"),
        ("frobnicate", "unrecognized"),
    ] {
        home.refuses(&format!("--db q.db {line}"), words);
    }
    assert!(!home.path("q.db").exists() && !home.path("ran").exists());
    let problem = &home.json("check w.yaml bad.yaml")["problems"][0];
    assert_eq!((&problem["line"], &problem["help"]), (&json!(3), &json!("did you mean `needs`?")));
    home.refuses("status 99", "no run or task 99");
    home.refuses("add --after 99 -- true", "99");
    home.refuses("run nightly", "no deployed workflow `nightly`");
}

#[test]
fn add_takes_its_words_as_they_are_and_runs_them_in_its_folder_in_order() {
    let home = Home::new();
    home.write("sub/x", "");
    let added = home
        .command(PROGRAM)
        .current_dir(home.path("sub"))
        .args([
            "add",
            "sh",
            "-c",
            "printf '%s ' \"$@\" > ../said; ls >> ../said",
            "-",
            "${x}",
            "$[yyyy]",
            "*",
            "--json",
        ])
        .output();
    assert_eq!(added.unwrap().stdout, b"1\n");
    assert_eq!(home.ok("add --after 1 --unique u -- sh -c 'echo second >> said'"), "3\n");
    assert_eq!(home.ok("add --unique u -- sh -c 'echo kept out >> said'"), "3\n");
    home.ok("add --unique u --policy append --retries 1 --backoff 0 -- sh -c 'echo third >> said; false'");
    let later = home.ok("add --delay 1h -- true");
    home.refuses("add --requires netwrok -- true", "give network");
    home.refuses("add --group a,b -- true", "a task has one group");
    home.refuses("worker --group charging --until-idle", "`charging` is a condition");
    let needy = home.ok("add --group gpu -- true");
    assert_eq!(home.json("worker --until-idle")["unfinished"], 2);
    assert_eq!(home.read("said"), "${x} $[yyyy] * --json x\nsecond\nthird\nthird\n");
    assert_contains(home.ok(&format!("why {later}")), "is due at");
    home.ok("worker --until-idle --group gpu");
    assert_eq!(home.states(needy.trim()), "true:succeeded");
}

#[test]
fn run_works_its_own_run_alone_and_only_grouped_tasks_go_to_other_workers() {
    let tasks: String =
        (0..8).map(|n| format!("  t{n}: {{ shell: 'echo $PPID >> own' }}\n")).collect();
    let home =
        Home::with(&format!("tasks:\n{tasks}  far: {{ group: gpu, shell: 'echo $PPID > far' }}"));
    home.ok("add -- true");
    home.write("one.yaml", "tasks: { a: { shell: 'true' } }");
    home.ok("run one.yaml");
    assert_eq!(home.json("status 1")["tasks"][0]["started_at"], Value::Null);

    let mut worker = home.start("worker --group gpu");
    home.ok("wait 1");
    let mut run = home.start("run w.yaml -j 1");
    let own = format!("{}\n", run.child().id());
    assert_eq!(run.end().code, 0);
    assert_eq!(
        (home.read("own"), home.read("far")),
        (own.repeat(8), format!("{}\n", worker.child().id()))
    );
}

#[test]
fn pause_resume_and_cancel_act_on_a_stored_run() {
    let home = Home::with(COUNT);
    home.ok("run w.yaml --detach");
    for scope in ["1", "--all", "--queue default"] {
        home.ok(&format!("pause {scope}"));
        home.ok("worker --until-idle");
        assert_contains(home.ok("why 1"), "paused");
        home.ok(&format!("resume {scope}"));
    }
    assert_eq!(home.json("cancel 1 use")["cancelled"], 1);
    home.ok("worker --until-idle");
    assert_eq!(
        (home.states(1).as_str(), home.run("wait 1").code),
        ("count:succeeded use:cancelled last:cancelled", 1)
    );
}

#[test]
fn debug_keeps_the_scratch_folder_where_the_task_saw_it() {
    let home = Home::with(
        r#"tasks: { a: { shell: 'echo x > "$WORKCHAIN_SCRATCH/made"; echo -n "$WORKCHAIN_SCRATCH" > where' } }"#,
    );
    assert_contains(home.ok("run w.yaml --debug"), &home.read("where"));
    home.ok("worker --until-idle");
    assert_eq!(home.read(&format!("{}/made", home.read("where"))), "x\n");
    home.ok("prune --older-than 0");
    assert!(!home.path(&home.read("where")).exists());
}

#[test]
fn queries_and_actions_work_on_an_applications_queue() {
    let home = Home::new();
    let queue = workchain::blocking::Queue::open(home.path("app.db")).unwrap();
    let chain = Work::named("sum")
        .input([1, 2])
        .then(Work::named("send").label("send \x1b[31mmail"))
        .then(Work::named("unknown"));
    queue.enqueue(chain).unwrap();
    let worker = queue.worker().handle_named_blocking("sum", |_: Context, numbers: Vec<u32>| {
        Ok(numbers.iter().sum::<u32>())
    });
    worker
        .handle_named_blocking("send", |_: Context, _: Value| {
            Err::<(), _>(Verdict::fail("no\nroute").into())
        })
        .run_until_idle()
        .unwrap();

    let status = home.json("--db app.db status 1");
    assert_eq!(
        (&status["name"], &status["tasks"][0]["output"], &status["tasks"][1]["error"]),
        (&json!("sum"), &json!(3), &json!("no\nroute"))
    );
    for line in
        ["list", "status 1", "why 1", "graph 1", "logs 1", "doctor", "schedules", "versions"]
    {
        assert!(!home.ok(&format!("--db app.db {line}")).contains('\x1b'), "{line}");
    }
    home.ok("--db app.db retry 1");
    assert_contains(
        home.ok("--db app.db why 1"),
        "send mail has no live worker for the kind \"send\"",
    );
    home.ok("--db app.db cancel 1");
    assert_eq!(home.ok("--db app.db rerun 1"), "5\n");
    assert_eq!(queue.get(6.into()).unwrap().unwrap().input::<Vec<u32>>().unwrap(), [1, 2]);
}

#[test]
fn a_backup_opens_and_the_doctor_finds_damage_without_touching_the_file() {
    let home = Home::with(COUNT);
    home.ok("run w.yaml --detach");
    home.ok("backup copy.db");
    assert_contains(
        home.ok("--db copy.db doctor"),
        "is sound: 3 tasks, 3 unfinished\nwarning: tasks are waiting, and no worker is alive",
    );
    let mut bytes = std::fs::read(home.path("copy.db")).unwrap();
    let length = bytes.len();
    bytes[length / 3..].fill(0xff);
    std::fs::write(home.path("bad.db"), &bytes).unwrap();
    let ended = home.run("--db bad.db doctor");
    assert_eq!(ended.code, 1, "{ended:?}");
    assert_contains(&ended.out, "damaged");
    assert_eq!(std::fs::read(home.path("bad.db")).unwrap(), bytes);
}

#[test]
fn the_graph_of_a_run_has_nested_tasks_between_their_container_and_its_dependents() {
    let home = Home::with(
        "tasks:\n  each: { for_each: { items: [a, b], do: { wait: 0s } } }\n  last: { needs: each, wait: 0s }",
    );
    home.ok("run w.yaml");
    let graph = home.json("graph 1");
    let tasks = graph.as_array().unwrap().iter().map(|it| json!([it["name"], it["needs"]]));
    assert_eq!(
        Value::from_iter(tasks),
        json!([["each", []], ["each[a]/do", [0]], ["each[b]/do", [0]], ["last", [1, 2]]])
    );
}

#[test]
fn a_graph_is_drawn_three_ways_and_names_stay_text() {
    let home = Home::with(
        "tasks:\n  a: { shell: x }\n  'b\"<i>': { needs: a, wait: 1s }\n  c: { needs: a, shell: x }\n  d: { needs: ['b\"<i>', c], shell: x }",
    );
    assert_eq!(
        home.ok("graph w.yaml"),
        "●   a  shell\n├─● b\"<i>  wait\n● │ c  shell\n●─╯ d  shell\n"
    );
    assert_contains(
        home.ok("graph w.yaml --format mermaid"),
        "    t1[\"b#34;#60;i#62;<br>wait\"]\n    t0 --> t1\n",
    );
    assert_contains(
        home.ok("graph w.yaml --format dot"),
        "    t1 [label=\"b\\\"<i>\\nwait\"];\n    t0 -> t1;\n",
    );
}

#[test]
fn a_service_is_written_with_its_words_quoted() {
    let home = Home::new();
    home.ok("--db 'a \"b\" 5% $x <&>.db' service install --manager systemd --group gpu");
    let unit = home.read(".config/systemd/user/default.target.wants/workchain.service");
    assert_contains(&unit, &format!("ExecStart=\"{PROGRAM}\" \"worker\" \"--db\" \""));
    assert_contains(&unit, "/a \\\"b\\\" 5%% $$x <&>.db\" \"--group=gpu\"\n");
    home.ok("service uninstall --manager systemd");
    home.refuses("service uninstall --manager systemd", "has none of that name");
    assert_eq!(
        home.path(".config/systemd/user/default.target.wants").read_dir().unwrap().count(),
        0
    );
    home.ok("--db '<&>.db' service install --manager launchd");
    assert_contains(
        home.read("Library/LaunchAgents/workchain.plist"),
        "/&lt;&amp;&gt;.db</string></array>",
    );
}

#[test]
fn the_schema_and_the_completions_cover_the_program() {
    let home = Home::new();
    assert!(home.json("schema")["$defs"]["Task"]["properties"]["for_each"].is_object());
    assert_contains(home.ok("completions bash"), "backfill");
    assert_contains(home.json("completions zsh")["script"].as_str().unwrap(), "(failed cancelled)");
    assert_contains(home.ok("move --help"), "Examples:\n  workchain move 7 --first\n");
}

#[test]
fn a_command_added_after_a_run_depends_on_how_that_run_ended() {
    let home = Home::with(
        "params: { end: }\ntasks: { a: { shell: 'false', may_fail: true }, b: { needs: a, shell: 'true' }, c: { shell: 'exit $end' } }",
    );
    for (end, state) in [(0, "true:succeeded"), (1, "true:failed")] {
        let run = home.json(&format!("run w.yaml -p end={end}"))["run"].clone();
        let added = home.ok(&format!("add --after {run} -- true"));
        home.ok("worker --until-idle");
        assert_eq!(home.states(added.trim()), state);
    }
}
