//! Process tasks: their folders, their output, and their end.

use std::path::Path;

use workchain_flow::Files;

use crate::support::*;

fn is_alive(id: &str) -> bool {
    let state =
        std::process::Command::new("ps").args(["-o", "stat=", "-p", id]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

#[tokio::test]
async fn a_script_stops_at_the_first_failure_and_says_what_it_last_printed() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  plain: { shell: "echo no luck >&2; (exit 3); touch ran" }
  pipe: { shell: "false | cat; touch ran" }
  inside: { shell: "x=$(false; touch ran)" }
  name: { params: { my-name: x }, shell: "touch ran $my-name" }
  unset: { shell: "true", outputs: dir }
  signal: { shell: "kill -9 $$" }
  missing: { command: [no-such-program] }
  nowhere: { dir: gone, command: ["true"] }
  reads: { command: [cat] }
"#;
    let run = rig.run(yaml).await;
    assert_eq!(run.error("plain").await, "exited with code 3: no luck");
    assert_eq!(run.error("pipe").await, "exited with code 1");
    assert_contains(run.error("name").await, "$(printenv my-name)");
    assert_contains(run.error("unset").await, "did not set its output `dir`");
    assert_contains(run.error("signal").await, "SIGKILL");
    assert_contains(run.error("missing").await, "`no-such-program`: there is no such program");
    assert_contains(run.error("nowhere").await, "gone does not exist");
    assert_eq!(run.task("reads").await.state(), State::Succeeded);
    assert!(!rig.folder.path().join("ran").exists());
}

#[tokio::test]
async fn retries_back_off_and_each_attempt_has_a_new_scratch_folder() {
    let rig = Rig::new().await;
    let yaml = r#"tasks: { a: { retries: 2, backoff: 10s, shell: 'test -z "$(ls -A "$WORKCHAIN_SCRATCH")"; touch "$WORKCHAIN_SCRATCH/x"; echo $WORKCHAIN_ATTEMPT >> tries; false' } }"#;
    let run = rig.run(yaml).await;
    rig.pass(9).await;
    assert_eq!(rig.read("tries"), "1\n");
    rig.pass(60).await;
    assert_eq!((rig.read("tries").as_str(), run.state().await), ("1\n2\n3\n", State::Failed));
}

/// Reports 3815 and 16332: folders are left behind, or removed under a process.
#[tokio::test]
async fn scratch_goes_after_the_attempt_without_following_links_and_the_run_folder_after_a_later_run()
 {
    let rig = Rig::new().await;
    rig.write("precious/file", "kept");
    let yaml = r#"
tasks:
  a:
    shell: |
      for folder in "$WORKCHAIN_SCRATCH" "$WORKCHAIN_RUN_DIR"; do ln -s "$PWD/precious" "$folder/link"; done
      mkdir "$WORKCHAIN_SCRATCH/locked"; touch "$WORKCHAIN_SCRATCH/locked/x"; chmod 0 "$WORKCHAIN_SCRATCH/locked"
      echo -n "$WORKCHAIN_SCRATCH" > scratch; echo -n "$WORKCHAIN_RUN_DIR" > shared
      ls -ld "$WORKCHAIN_SCRATCH" "$WORKCHAIN_RUN_DIR" | cut -c1-10
  b: { needs: a, dir: precious, shell: 'test -L "$WORKCHAIN_RUN_DIR/link"; test -e go' }
"#;
    let (run, files) = (rig.run(yaml).await, Files::of(&rig.queue));
    files.tidy().await.unwrap();
    assert_eq!(run.log("a").await, "drwx------\ndrwx------\n");
    assert!(!Path::new(&rig.read("scratch")).exists() && Path::new(&rig.read("shared")).exists());
    rig.write("precious/go", "");
    rig.queue.retry(run.id).await.unwrap();
    rig.queue.drain().await.unwrap();
    files.tidy().await.unwrap();
    assert!(Path::new(&rig.read("shared")).exists());
    rig.run("tasks: { a: { wait: 0s } }").await;
    files.tidy().await.unwrap();
    assert!(!Path::new(&rig.read("shared")).exists());
    assert_eq!(rig.read("precious/file"), "kept");

    // Where debugging would have kept a scratch folder.
    let kept = rig.read("shared").replace("-flow/runs/", "-flow/kept/");
    std::fs::create_dir_all(&kept).unwrap();
    files.tidy().await.unwrap();
    assert!(Path::new(&kept).exists());
    rig.queue.prune(Duration::ZERO).await.unwrap();
    files.tidy().await.unwrap();
    assert!(!Path::new(&kept).exists());
}

/// Reports 14503 and 17316: children outlive a kill, and the task shows as killed meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_ends_the_whole_tree_before_the_task_counts_as_cancelled() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  a:
    shell: |
      trap 'echo tidied > trapped; exit 0' TERM
      (sleep 300 & echo $! >> ids)
      (env -i sleep 300 & echo $! >> ids)
      (set -m; sleep 300 & echo $! >> ids)
      sh -c 'trap "" TERM; echo $$ >> ids; cat ids > ready; exec sleep 300' &
      wait
"#;
    let ready = rig.pipe("ready");
    let run = rig.start(yaml, &[]).await;
    let ids = ready.await;
    assert_eq!(ids.lines().filter(|id| is_alive(id)).count(), 4);
    rig.queue.cancel(run.id).await.unwrap();
    assert_eq!(rig.queue.wait(run.id).await.unwrap().state(), State::Cancelled);
    assert_eq!(ids.lines().filter(|id| is_alive(id)).count(), 0);
    assert_eq!(rig.read("trapped"), "tidied\n");
}

#[tokio::test]
async fn what_a_task_leaves_in_its_group_is_ended_but_may_finish_writing() {
    let rig = Rig::new().await;
    let run = rig.run("tasks: { a: { shell: 'sleep 300 & echo -n $! > id; exec > >(sort > sorted); echo b; echo a' } }").await;
    run.succeeded().await;
    assert!(!is_alive(&rig.read("id")));
    assert_eq!(rig.read("sorted"), "a\nb\n");
}

/// Report 11698: a chatty task runs the worker out of memory.
#[tokio::test]
async fn a_log_is_capped_and_keeps_its_start_and_its_end_whatever_it_holds() {
    let rig = Rig::new().await;
    let yaml = r##"tasks: { a: { outputs: n, shell: 'printf "start\377"; head -c 30000000 /dev/zero; echo "#{setValue(n=1)}"; head -c 2000000 /dev/zero; echo end' } }"##;
    let run = rig.run(yaml).await;
    let log = run.log("a").await;
    assert!(
        log.starts_with("start")
            && log.ends_with("end\n")
            && log.contains("bytes were left out")
            && log.len() < 10 << 20
    );
    assert_eq!(run.shown_outputs("a").await, "n=1");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn python_imports_from_its_folder_and_reads_values_from_its_environment() {
    let rig = Rig::new().await;
    rig.write("beside.py", "answer = 42");
    let yaml = r##"
params: { v: "it's" }
tasks:
  a:
    outputs: n
    python: |
      import beside, json, os
      assert json.load(open(os.environ["WORKCHAIN_INPUT"]))["v"] == os.environ["v"]
      print("#{setValue(n=%d %s ${w})}" % (beside.answer, os.environ["v"]))
"##;
    assert_eq!(rig.run(yaml).await.shown_outputs("a").await, "n=42 it's ${w}");
}

#[tokio::test]
#[ignore = "needs a JDK"]
async fn java_runs_a_source_a_class_and_a_jar() {
    let rig = Rig::new().await;
    let source = r##"public class Hello { public static void main(String[] a) { System.out.println("#{setValue(said=" + System.getProperty("p") + a[0] + ")}"); } }"##;
    rig.write("Hello.java", source);
    let rest = "options: -Dp=hi, args: '${who}' }, outputs: said, printed_outputs: true }";
    let yaml = format!(
        "params: {{ who: ' a b' }}
tasks:
  build: {{ shell: 'javac -d out Hello.java; jar cfe hello.jar Hello -C out .' }}
  source: {{ java: {{ script: '{source}', {rest}
  class: {{ needs: build, java: {{ class: Hello, classpath: [lib, out], {rest}
  jar: {{ needs: build, java: {{ jar: hello.jar, {rest}"
    );
    let run = rig.run(&yaml).await;
    for task in ["source", "class", "jar"] {
        assert_eq!(run.shown_outputs(task).await, "said=hi a b");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_task_runs_as_its_user_with_its_own_folders_and_without_the_workers_environment() {
    let rig = Rig::new().await;
    rig.write("data", "fetched");
    let yaml = r#"
tasks:
  own: { shell: 'echo shared > "$WORKCHAIN_RUN_DIR/a"; echo -n "$WORKCHAIN_RUN_DIR" > shared' }
  guest:
    needs: own
    user: nobody
    dir: /
    resources: data
    outputs: [who, scratch]
    shell: |
      touch "$WORKCHAIN_SCRATCH/x" "$WORKCHAIN_RUN_DIR/b"; test -r "$WORKCHAIN_INPUT"
      echo "who=$(id -un) $(cat "$WORKCHAIN_SCRATCH/data" "$WORKCHAIN_RUN_DIR/a") ${CARGO-clean}" > "$WORKCHAIN_OUTPUT"
      echo "scratch=$WORKCHAIN_SCRATCH" >> "$WORKCHAIN_OUTPUT"
"#;
    let outputs = rig.run(yaml).await.succeeded().await.outputs("guest").await;
    assert_eq!(outputs["who"], "nobody fetchedshared clean");
    // The run folder is kept until the workflow has a later run.
    rig.run("tasks: { a: { shell: 'true' } }").await.succeeded().await;
    Files::of(&rig.queue).tidy().await.unwrap();
    assert!(
        !Path::new(&outputs["scratch"]).exists()
            && !Path::new(&rig.read("shared")).parent().unwrap().exists()
    );
    assert_contains(
        rig.run("tasks: { a: { user: no-such-user, shell: x } }").await.error("a").await,
        "no user `no-such-user`",
    );
}
