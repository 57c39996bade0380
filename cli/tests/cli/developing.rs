//! Running some tasks of a workflow, a dry run, and how tasks that did not have to run are shown.

use crate::support::*;

const PIPELINE: &str = r#"
params: { region: north }
tasks:
  fetch:
    shell: echo fetch >> ran; echo data > "$WORKCHAIN_RUN_DIR/rows"; count=7
    outputs: [count]
  load:
    needs: fetch
    shell: echo load >> ran; exit 1
  tell:
    needs: load
    shell: echo tell >> ran
"#;

#[test]
fn a_mended_task_runs_with_what_the_latest_run_has_left() {
    let home = Home::with(PIPELINE);
    assert_eq!(home.run("run w.yaml --param region=south").code, 1);
    let mended = r#"echo "$region $count $(cat "$WORKCHAIN_RUN_DIR/rows")" > loaded"#;
    home.write("w.yaml", &PIPELINE.replace("exit 1", mended));

    let only = home.run("run w.yaml --only load");
    assert_eq!(only.code, 0, "{only:#?}");
    assert_contains(only.errors, "the run folder and the parameters of run 1");
    assert_eq!(home.read("loaded"), "south 7 data\n");
    assert_eq!(home.read("ran"), "fetch\nload\nload\n");

    let from = home.json("run w.yaml --from load");
    assert_eq!(home.read("ran"), "fetch\nload\nload\nload\ntell\n");
    let (run, earlier) = (&from["run"], from["builds_on"].as_i64().unwrap());
    assert_contains(home.ok(&format!("status {run}")), &format!("other tasks from run {earlier}"));
    home.refuses("run w.yaml --only lod", "load");
}

#[test]
fn a_dry_run_makes_no_queue_and_shows_no_secret() {
    let home = Home::with(
        r#"
params: { who: world }
secrets: { token: { env: TOKEN } }
tasks:
  greet: { command: [touch, "hello-${who}"] }
  send: { needs: greet, command: [no-such-program, "${token}"] }
"#,
    )
    .env("TOKEN", "a-secret-value");
    let ended = home.run("--db q.db run w.yaml --dry-run");
    assert_contains(&ended.out, "touch hello-world");
    assert_contains(&ended.out, "no-such-program '***'");
    let tasks = &home.json("--db q.db run w.yaml --dry-run")["tasks"];
    assert_eq!(tasks[0]["problems"], json!([]));
    assert_contains(tasks[1]["problems"][0].as_str().unwrap(), "no-such-program");
    assert!(!format!("{ended:?} {tasks}").contains("a-secret-value"));
    assert_eq!(std::fs::read_dir(home.path("")).unwrap().count(), 1);
}

#[test]
fn status_and_why_say_that_a_task_was_up_to_date_or_that_its_if_did_not_hold() {
    let home = Home::with(
        r#"
params: { publish: "no" }
tasks:
  copy: { reads: in, writes: out, shell: cp in out; echo copy >> ran }
  publish: { needs: copy, if: publish == "yes", shell: echo publish >> ran }
"#,
    );
    home.write("in", "text");
    home.ok("run w.yaml");
    let run = &home.json("run w.yaml")["run"];
    assert_eq!(home.read("ran"), "copy\n");
    let status = home.ok(&format!("status {run}"));
    assert_contains(&status, "up to date");
    assert_contains(&status, "its `if` did not hold");
    assert_contains(home.ok(&format!("why {run} copy")), "was up to date");
    home.ok("run w.yaml --force");
    assert_eq!(home.read("ran"), "copy\ncopy\n");
}

#[test]
fn a_run_in_the_foreground_sends_the_alerts_of_the_queue_or_says_that_it_could_not() {
    let home = Home::with("tasks: { fail: { shell: exit 3 } }");
    home.write("alerts.yaml", "alerts: [{ on: failure, command: [touch, sent] }]");
    home.ok("alerts alerts.yaml");
    assert_eq!(home.run("run w.yaml").code, 1);
    assert!(home.path("sent").exists());

    home.write("alerts.yaml", "alerts: [{ on: failure, command: ['false'] }]");
    home.ok("alerts alerts.yaml");
    assert_contains(home.run("run w.yaml").errors, "note: the queue's alert in run");
}

#[test]
fn a_backfill_names_the_other_schedules_of_its_workflow() {
    let home = Home::with("schedule: ['0 6 * * *', '0 18 * * *']\ntasks: { a: { shell: 'true' } }");
    home.ok("deploy w.yaml");
    let range = "--from 2020-01-01 --to 2020-01-02 --dry-run";
    assert_contains(home.run(&format!("backfill w {range}")).errors, "`w#2` has other slots");
    assert_contains(home.ok(&format!("backfill 'w#2' {range}")), "2 slots from 2020-01-01 18:00");
}

#[test]
fn an_alert_of_the_queue_passes_a_paused_queue_and_sends_no_output_twice() {
    let home = Home::new();
    let alerts = r#"alerts: [{ on: output, shell: 'echo "[$WORKCHAIN_ALERT_OUTPUT]" >> sent' }]"#;
    home.write("alerts.yaml", alerts);
    home.ok("alerts alerts.yaml");
    home.ok("pause --queue default");
    let run = home.ok("add --queue other 'cat text; exit 1'");
    for text in ["full\n", "", "fuller\n"] {
        home.write("text", text);
        home.ok(&format!("retry {run}"));
        home.run("worker --until-idle");
    }
    assert_eq!(home.read("sent"), "[full]\n[fuller]\n");
}

#[test]
fn status_shows_the_dates_of_a_run_and_the_text_of_a_named_command() {
    let home = Home::with("params: { day: '$[yyyy-MM-dd-1]' }\ntasks: { a: { shell: echo $day } }");
    home.ok("run w.yaml --at 2026-03-02");
    assert_contains(home.ok("status 1"), "2026-03-01 (default)");
    let run = home.ok("add --name nightly -- echo 'two words'");
    assert_contains(home.ok(&format!("status {run}")), "command: echo 'two words'\nfolder: /");
}

#[test]
fn a_secret_that_env_takes_from_the_worker_or_a_url_is_masked_and_an_ordinary_word_is_not() {
    let home = Home::with(
        r#"
env: { OPTS: "--token ${API_TOKEN}", API: "https://host/?api_key=Zx81kq0", SORT_KEY: customer }
tasks: { a: { shell: 'echo "$OPTS $API $SORT_KEY"' } }
"#,
    );
    assert_contains(
        home.env("API_TOKEN", "t0ken-value").ok("run w.yaml"),
        "--token *** *** customer",
    );
}

#[test]
fn an_imported_crontab_keeps_passwords_out_of_names_and_may_have_other_bytes_in_comments() {
    let home = Home::new();
    let jobs = "0 3 * * * curl -u admin:correcthorse https://a.invalid\n0 4 * * * curl https://b.invalid\n";
    std::fs::write(home.path("tab"), [b"# caf\xe9\n", jobs.as_bytes()].concat()).unwrap();
    let printed = home.ok("import tab --out jobs");
    assert_contains(&printed, "line 2: the command seems to hold a secret");
    assert!(!printed.contains("correcthorse"), "{printed}");

    std::fs::write(home.path("tab"), b"\n0 3 * * * echo caf\xe9\n").unwrap();
    home.refuses("import tab --out jobs", "tab:2");
    home.write("tab", "0 1 * * * nobody not-installed -f x\n");
    home.refuses("import tab --out jobs", "could be a user");
    home.ok("import tab --out jobs --form system");
    assert_contains(home.read("jobs/not-installed.yaml"), "LOGNAME: nobody");
    assert_contains(home.read("jobs/not-installed.yaml"), "dir: /\n");
}

#[test]
fn a_run_of_some_tasks_changes_a_copy_of_the_earlier_runs_files() {
    let home = Home::with(
        r#"
tasks:
  fetch:
    shell: |
      cd "$WORKCHAIN_RUN_DIR"; mkdir inner; path=$WORKCHAIN_RUN_DIR/inner/rows
      echo first > "$path"; ln -s "$path" inner/link; echo "$path" > ~/original
    outputs: [path]
  extend:
    needs: fetch
    shell: |
      cd "$WORKCHAIN_RUN_DIR"
      echo folder >> inner/rows; echo output >> "$path"; echo link >> inner/link
      cp inner/rows ~/seen
  fail: { needs: extend, shell: exit 1 }
"#,
    );
    assert_eq!(home.run("run w.yaml").code, 1);
    let after = |runs: usize| format!("first\n{}", "folder\noutput\nlink\n".repeat(runs));
    home.ok("run w.yaml --only extend");
    assert_eq!(home.read("seen"), after(2));
    // The last of these builds on a run that has never started.
    let cancelled = home.ok("run w.yaml --only extend --detach");
    home.ok(&format!("cancel {cancelled}"));
    home.ok("worker --until-idle");
    home.ok("run w.yaml --only extend");
    assert_eq!(home.read("seen"), after(3));
    assert_eq!(home.read(home.read("original").trim()), after(1));
}
