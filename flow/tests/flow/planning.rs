//! Runs of only some tasks, and previews.

use workchain_flow::{Files, Start};

use crate::support::*;

fn choosing(only: &str, from: &str) -> Start {
    let mut start = Start::default();
    start.only = only.split_whitespace().map(str::to_owned).collect();
    start.from = from.split_whitespace().map(str::to_owned).collect();
    start
}

const LOAD: &str = r#"
params: { region: eu, day: "$[yyyy-MM-dd]" }
tasks:
  fetch: { shell: 'echo fetch >> ran; path=$WORKCHAIN_RUN_DIR/rows; echo 7 > $path', outputs: path }
  count: { needs: fetch, shell: 'echo count >> ran; rows=$(cat $path)', outputs: rows }
  load: { needs: count, shell: 'echo "load $rows $(cat $WORKCHAIN_RUN_DIR/rows) $region $day" >> ran' }
  other: { shell: echo other >> ran }
"#;

async fn ran(rig: &Rig, yaml: &str, start: &Start) -> String {
    rig.write("ran", "");
    rig.run_plan(&rig.plan(yaml, start).await.unwrap()).await;
    Files::of(&rig.queue).tidy().await.unwrap();
    rig.read("ran").trim().replace('\n', ", ")
}

#[tokio::test]
async fn chosen_tasks_use_the_file_as_it_is_and_what_the_latest_run_has_left() {
    let rig = Rig::new().await;
    let mut first = Start::default();
    (first.params, first.at) = ([("region".into(), "us".into())].into(), "2026-03-01".parse().ok());
    ran(&rig, LOAD, &first).await;
    assert_eq!(ran(&rig, LOAD, &choosing("load", "")).await, "load 7 7 us 2026-03-01");
    let edited = LOAD.replace("rows=$(cat $path)", "rows=$(($(cat $path) + 1))");
    assert_eq!(ran(&rig, &edited, &choosing("count", "")).await, "count");
    assert_eq!(ran(&rig, &edited, &choosing("other", "")).await, "other");
    let mut start = choosing("load", "");
    start.params.insert("region".into(), "asia".into());
    assert_eq!(ran(&rig, &edited, &start).await, "load 8 7 asia 2026-03-01");
    assert_eq!(ran(&rig, LOAD, &choosing("", "count")).await, "count, load 7 7 asia 2026-03-01");
    // The task between them is left out, and keeps them in order.
    let changed = LOAD.replace("echo 7", "echo 9");
    assert_eq!(
        ran(&rig, &changed, &choosing("load fetch", "")).await,
        "fetch, load 7 9 asia 2026-03-01"
    );

    let folders =
        || std::fs::read_dir(rig.queue.local_folder("flow").join("runs")).unwrap().count();
    ran(&rig, LOAD, &Start::default()).await;
    assert_eq!(folders(), 1, "only that of the latest run is kept");
}

#[tokio::test]
async fn a_run_of_another_file_with_the_same_name_is_not_built_on() {
    let (rig, flow) = (Rig::new().await, Flow::new());
    let own = rig.run(LOAD).await.id;
    let other = flow.load(rig.write("other/w.yaml", &LOAD.replace("echo 7", "echo 1"))).unwrap();
    rig.queue.enqueue(other.chain(&Default::default()).unwrap()).await.unwrap();
    rig.queue.drain().await.unwrap();
    Files::of(&rig.queue).tidy().await.unwrap();
    assert_eq!(rig.plan(LOAD, &choosing("load", "")).await.unwrap().earlier(), Some(own));
    assert_contains(ran(&rig, LOAD, &choosing("load", "")).await, "load 7 7");
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let rig = Rig::new().await;
    let refusal =
        async |yaml: &str, task| rig.plan(yaml, &choosing(task, "")).await.unwrap_err().to_string();
    assert_contains(refusal(LOAD, "lod").await, "w has no task `lod`; did you mean `load`?");
    assert_contains(
        refusal(LOAD, "count").await,
        "the output `path` of `fetch` is missing, since the workflow has no earlier run",
    );
    assert_eq!(ran(&rig, LOAD, &choosing("other", "")).await, "other");

    let run = rig.run(&LOAD.replace("rows=$(cat $path)", "false")).await.id;
    assert_eq!(
        refusal(LOAD, "load").await,
        format!(
            "the output `rows` of `count` is missing, since it failed in run {run}; run `count` too, as `--from count` does"
        )
    );
    let without = LOAD.replace("load $rows $(cat $WORKCHAIN_RUN_DIR/rows)", "borrows");
    assert_eq!(rig.plan(&without, &choosing("load", "")).await.unwrap().unfinished(), ["count"]);
    let more =
        LOAD.replace("outputs: path", "outputs: [path, size]").replace("echo count", "echo $size");
    assert_contains(refusal(&more, "count").await, &format!("it did not set that in run {run}"));
}

#[tokio::test]
async fn a_switch_chooses_again_among_the_tasks_that_were_not_named() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  count: { shell: rows=1, outputs: rows }
  make: { shell: echo make >> ran }
  flaky: { shell: "false", may_fail: true }
  decide: { needs: count, switch: [{ if: rows | int > 0, then: publish }, { then: complain }] }
  publish: { needs: [decide, make], shell: echo publish >> ran }
  complain: { needs: [decide, make], shell: echo complain >> ran }
  mend: { needs: flaky, if: failed("flaky"), shell: echo mend >> ran }
  alarm: { needs: publish, when: any-failed, shell: echo alarm >> ran }
"#;
    rig.run(yaml).await.succeeded().await;
    for (only, from, expected) in [
        ("", "make", "make, publish"),
        ("complain", "", "complain"),
        ("decide", "", ""),
        ("mend", "", "mend"),
        ("alarm", "", "alarm"),
    ] {
        assert_eq!(ran(&rig, yaml, &choosing(only, from)).await, expected);
        assert_eq!(
            rig.queue.list_runs(Default::default()).await.unwrap()[0].state(),
            State::Succeeded
        );
    }
}

#[tokio::test]
async fn only_a_run_that_leaves_nothing_undone_counts_as_a_success_of_the_workflow() {
    let rig = Rig::new().await;
    let yaml = "name: load\ntasks: { a: { shell: test -e ready }, b: { needs: a, shell: 'true' } }\nalerts: { on: success, shell: echo told >> ran }";
    rig.run(yaml).await;
    let waiter = rig.start("tasks: { w: { wait: { workflow: load, patient: true } } }", &[]).await;
    rig.write("ready", "");
    assert_eq!(ran(&rig, yaml, &choosing("a", "")).await, "");
    rig.pass(30).await;
    assert_eq!(waiter.state().await, State::Running);
    assert_eq!(ran(&rig, yaml, &choosing("b", "")).await, "told");
    rig.pass(30).await;
    assert_eq!(waiter.state().await, State::Succeeded);
}

#[tokio::test]
async fn a_preview_fills_in_values_masks_secrets_and_stores_nothing() {
    let rig = Rig::new().await;
    rig.write(".env", "TOKEN_OF_API=the-secret\nDB_PASSWORD=also-secret");
    rig.write("in/a.png", "");
    let yaml = r#"
params: { who: "two words", mode: dry }
dotenv: .env
secrets: { token: TOKEN_OF_API }
tasks:
  last: { needs: count, command: [echo, "${who}", "${rows}", "${token}"] }
  count: { env: { URL: "db://me:${DB_PASSWORD}@host" }, shell: 'rows=$(no-such-tool "$who" $token)', outputs: rows }
  call: { http: { url: "http://me:word@127.0.0.1:1/$[yyyy]", headers: { Authorization: "Bearer ${token}" } } }
  off: { if: mode == "wet", shell: no-such-tool }
  maybe: { needs: count, if: rows | int > 1, secrets: [NOT_SET_ANYWHERE], python: { script: pass, interpreter: no-python } }
  pick: { switch: [{ if: mode == "dry", then: each }, { then: wet }] }
  wet: { needs: pick, shell: "true" }
  each: { needs: pick, for_each: { items: in/*.png, do: { reads: "${item}", command: [./resize, "${item}"] } } }
"#;
    let mut start = Start::default();
    start.at = "2031-05-06".parse().ok();
    let tasks = rig.plan(yaml, &start).await.unwrap().preview().await.unwrap();
    let lines = tasks.iter().map(|it| {
        let variables = it.variables.iter().map(|(name, value)| format!("{name}={value} "));
        format!(
            "{} {:?}: {}{} {:?}",
            it.name,
            it.action,
            String::from_iter(variables),
            it.command,
            it.problems
        )
    });
    assert_eq!(
        Vec::from_iter(lines),
        [
            r#"count Run: URL=*** token=*** who=two words rows=$(no-such-tool "$who" $token) ["there is no program `no-such-tool`"]"#,
            "last Run: echo 'two words' '<rows>' '***' []",
            "call Run: headers: {\"Authorization\":\"Bearer ***\"}\nurl: http://me:***@127.0.0.1:1/2031 []",
            "off Skip:  []",
            "maybe MayRun: interpreter: no-python\nscript: pass [\"the secret `NOT_SET_ANYWHERE` needs the worker's environment variable NOT_SET_ANYWHERE\", \"there is no program `no-python`\"]",
            r#"pick Run: [{"if":"mode == \"dry\"","then":"each"},{"then":"wet"}] []"#,
            "wet Skip:  []",
            "each Run: items: in/*.png []",
            "each[in/a.png]/do Run: ./resize in/a.png []",
        ]
    );
    assert!(rig.queue.list_runs(Default::default()).await.unwrap().is_empty());
    assert!(rig.queue.records::<serde_json::Value>("").await.unwrap().is_empty());
}
