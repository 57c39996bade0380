//! Tasks with `reads` and `writes`.

use workchain_flow::operations::Task;
use workchain_flow::{Action, Start};

use crate::support::*;

/// Runs the workflow, and gives the tasks that wrote their names to the file `ran`. With `settles`, the run is planned
/// as the program plans it.
async fn ran(rig: &Rig, yaml: &str, start: &Start, settles: bool) -> String {
    rig.write("ran", "");
    let mut plan = rig.plan(yaml, start).await.unwrap();
    if settles {
        plan.settle_up_to_date().await.unwrap();
    }
    rig.run_plan(&plan).await;
    let mut names = Vec::from_iter(rig.read("ran").lines().map(str::to_owned));
    names.sort();
    names.join(" ")
}

const BUILD: &str = r#"
params: { mode: fast }
tasks:
  link:
    reads: obj/*.o
    writes: app
    shell: echo link >> ran; cat obj/*.o > app; size=$(wc -c < app | tr -d ' ')
    outputs: size
  a: { reads: src/a.c, writes: obj/a.o, shell: 'echo a >> ran; mkdir -p obj; grep -v // src/a.c > obj/a.o' }
  b: { reads: [src/b.c, include], writes: obj/b.o, shell: 'echo b >> ran; mkdir -p obj; cp src/b.c obj/b.o' }
  mid: { needs: link, reads: app, shell: echo mid >> ran }
  say: { needs: mid, shell: 'echo -n "$size" > said' }
"#;

#[tokio::test]
async fn only_what_has_changed_runs_again_and_the_rest_keeps_its_outputs() {
    for settles in [false, true] {
        let (rig, start) = (Rig::new().await, Start::default());
        let again = async |yaml: &str| ran(&rig, yaml, &start, settles).await;
        let file = |name: &str| rig.folder.path().join(name);
        rig.write("src/a.c", "one\n");
        rig.write("src/b.c", "two\n");
        rig.write("include/deep/b.h", "");
        assert_eq!(again(BUILD).await, "a b link mid");
        rig.write("said", "");
        assert_eq!((again(BUILD).await, rig.read("said")), ("".into(), "8".into()));

        rig.write("src/a.c", "one\n");
        assert_eq!(again(BUILD).await, "", "the same contents with a new time");
        rig.write("src/a.c", "one\n// a comment\n");
        assert_eq!(again(BUILD).await, "a", "what it wrote is the same");
        let time = file("src/b.c").metadata().unwrap().modified().unwrap();
        rig.write("src/b.c", "TWO\n");
        std::fs::File::options()
            .write(true)
            .open(file("src/b.c"))
            .unwrap()
            .set_modified(time)
            .unwrap();
        assert_eq!(again(BUILD).await, "b link mid", "other contents with the same size and time");
        rig.write("include/deep/new.h", "");
        assert_eq!(again(BUILD).await, "b");
        std::fs::remove_file(file("include/deep/b.h")).unwrap();
        assert_eq!(again(BUILD).await, "b");
        rig.write("app", "one\nTW");
        assert_eq!(again(BUILD).await, "link", "its output is not intact");
        std::fs::remove_file(file("obj/a.o")).unwrap();
        assert_eq!(again(BUILD).await, "a");

        assert_eq!(again(&BUILD.replace("cp src", "cp -f src")).await, "b");
        assert_eq!(again(&BUILD.replace("fast", "small")).await, "a b link mid");
        let with_env = format!("env: {{ CC: cc }}{}", BUILD.replace("fast", "small"));
        assert_eq!(again(&with_env).await, "a b link mid");
        rig.queue.prune(Duration::ZERO).await.unwrap();
        assert_eq!(again(&with_env).await, "");
        let mut forced = Start::default();
        forced.force = true;
        assert_eq!(ran(&rig, &with_env, &forced, settles).await, "a b link mid");
    }
}

#[tokio::test]
async fn a_task_that_was_up_to_date_shows_as_such_and_a_rerun_looks_again() {
    let rig = Rig::new().await;
    let yaml = "tasks: { a: { reads: in, writes: out, shell: cp in out } }";
    rig.write("in", "1");
    assert!(!Task::of(&rig.run(yaml).await.task("a").await).up_to_date);
    assert!(Task::of(&rig.run(yaml).await.succeeded().await.task("a").await).up_to_date);
    let mut plan = rig.plan(yaml, &Start::default()).await.unwrap();
    plan.settle_up_to_date().await.unwrap();
    let settled = rig.run_plan(&plan).await;
    let task = settled.task("a").await;
    assert!(Task::of(&task).up_to_date && task.starts() == 0);

    rig.write("in", "2");
    rig.queue.enqueue(rig.queue.chain_of_run(settled.id).await.unwrap()).await.unwrap();
    rig.queue.drain().await.unwrap();
    assert_eq!(rig.read("out"), "2");
}

#[tokio::test]
async fn what_a_failed_or_unfinished_attempt_wrote_is_never_taken_for_done() {
    let rig = Rig::new().await;
    let yaml = "tasks: { a: { reads: in, writes: out, shell: 'echo a >> ran; cp in out; test ! -e fail; test ! -e change || echo 3 > in' } }";
    let again = async |force| {
        let mut start = Start::default();
        start.force = force;
        ran(&rig, yaml, &start, true).await
    };
    rig.write("in", "1");
    let fail = rig.write("fail", "");
    assert_eq!((again(false).await, again(false).await), ("a".into(), "a".into()));
    std::fs::remove_file(&fail).unwrap();
    assert_eq!((again(false).await, again(false).await), ("a".into(), "".into()));
    // Its files are as they were after the success, but its last attempt has failed.
    rig.write("fail", "");
    again(true).await;
    std::fs::remove_file(&fail).unwrap();
    assert_eq!(again(false).await, "a");

    let change = rig.write("change", "");
    again(true).await;
    std::fs::remove_file(change).unwrap();
    assert_eq!(
        (again(false).await, rig.read("out")),
        ("a".into(), "3\n".into()),
        "its input changed while it ran"
    );
}

#[tokio::test]
async fn a_file_that_is_missing_fails_the_task() {
    let rig = Rig::new().await;
    let run = rig
        .run(
            r#"
tasks:
  reads: { reads: gone.csv, shell: "true" }
  writes: { writes: "out/*.o", shell: "true" }
  matches: { reads: "*.h", shell: "true" }
"#,
        )
        .await;
    assert_eq!(run.error("reads").await, "it reads gone.csv, which does not exist");
    assert_contains(run.error("writes").await, "it did not write out/*.o");
    assert_contains(run.log("matches").await, "no file matches `*.h`");
}

#[tokio::test]
async fn each_day_and_each_item_has_a_record_of_its_own() {
    let rig = Rig::new().await;
    let yaml = r#"
params: { day: }
tasks:
  all: { reads: "out/${day}/*.txt", writes: "${day}.all", shell: 'echo all >> ran; cat out/$day/*.txt > $day.all' }
  each:
    for_each:
      items: "*.txt"
      do: { reads: "${item}", writes: "out/${day}/${item}", shell: 'echo $item >> ran; mkdir -p out/$day; cp $item out/$day' }
"#;
    let of_day = async |day: &str| {
        let mut start = Start::default();
        start.params.insert("day".into(), day.into());
        ran(&rig, yaml, &start, true).await
    };
    rig.write("b.txt", "b");
    assert_eq!((of_day("1").await, of_day("2").await), ("all b.txt".into(), "all b.txt".into()));
    assert_eq!(of_day("1").await, "");
    rig.write("a.txt", "a");
    assert_eq!((of_day("1").await, rig.read("1.all")), ("a.txt all".into(), "ab".into()));
}

#[tokio::test]
async fn the_folder_of_the_run_counts_only_through_the_files_that_are_named() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  fetch: { writes: "${WORKCHAIN_RUN_DIR}/rows", shell: 'echo fetch >> ran; cp source "$WORKCHAIN_RUN_DIR/rows"' }
  load: { reads: "${WORKCHAIN_RUN_DIR}/rows", writes: loaded, shell: 'echo load >> ran; cp "$WORKCHAIN_RUN_DIR/rows" loaded' }
  hidden: { reads: source, shell: 'echo hidden >> ran; touch "$WORKCHAIN_RUN_DIR/x"' }
"#;
    rig.write("source", "1");
    assert_eq!(ran(&rig, yaml, &Start::default(), true).await, "fetch hidden load");
    assert_eq!(ran(&rig, yaml, &Start::default(), true).await, "fetch hidden");
    rig.write("source", "2");
    assert_eq!(ran(&rig, yaml, &Start::default(), true).await, "fetch hidden load");
}

#[tokio::test]
async fn times_in_a_task_and_the_address_of_its_source_are_among_its_values() {
    let rig = Rig::new().await;
    let yaml = |source: &str| {
        format!(
            "sources: {{ db: {{ url: {source}, create: true }} }}\ntasks: {{ a: {{ reads: in, sql: {{ source: db, query: \"select '$[yyyy-MM-dd]'\" }} }} }}"
        )
    };
    let action = async |source| {
        rig.plan(&yaml(source), &Start::default()).await.unwrap().preview().await.unwrap()[0].action
    };
    rig.write("in", "");
    rig.run(&yaml("a.db")).await.succeeded().await;
    assert_eq!((action("a.db").await, action("b.db").await), (Action::UpToDate, Action::Run));
    rig.pass(86_400).await;
    assert_eq!(action("a.db").await, Action::Run);
}

#[tokio::test]
async fn the_record_of_files_that_are_gone_is_removed() {
    let rig = Rig::new().await;
    rig.run("tasks: { a: { writes: a, shell: touch a }, b: { writes: b, shell: touch b } }").await;
    std::fs::remove_file(rig.folder.path().join("a")).unwrap();
    workchain_flow::Files::of(&rig.queue).tidy().await.unwrap();
    assert_eq!(rig.queue.records::<serde_json::Value>("flow/done/").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_task_needs_those_that_write_what_it_reads() {
    let rig = Rig::new().await;
    let has_edge = |reads: &str, writes: &str| {
        let workflow = rig.load(&format!(
            "params: {{ day: 1 }}\ntasks:\n  r: {{ {reads} }}\n  w: {{ {writes} }}"
        ));
        workflow.tasks().any(|task| task.name == "r" && !task.needs.is_empty())
    };
    let each = |task: &str| format!("for_each: {{ items: 'src/*.c', do: {{ shell: x, {task} }} }}");
    for (reads, writes, expected) in [
        ("reads: ./a/../b.o", "writes: b.o", true),
        ("reads: 'obj/*.o'", "writes: obj/a.o", true),
        ("reads: obj/a.o", "writes: 'obj/*'", true),
        ("reads: dist/", "writes: dist/js/app.js", true),
        ("reads: dist/js/app.js", "writes: dist", true),
        ("reads: a.o, dir: obj", "writes: obj/a.o", true),
        ("reads: 'in/${day}.csv'", "writes: 'in/${day}.csv'", true),
        ("reads: '${n}.o', params: { n: a }", "writes: '${n}.o', params: { n: b }", false),
        ("reads: 'obj/*.o'", "writes: obj/deep/a.o", false),
        ("reads: dist", "writes: distant", false),
        ("reads: a.db", "writes: a.db, needs: r", false),
    ] {
        assert_eq!(
            has_edge(&format!("shell: x, {reads}"), &format!("shell: x, {writes}")),
            expected,
            "{reads}; {writes}"
        );
    }
    assert!(has_edge("shell: x, reads: 'obj/src/*.o'", &each("writes: 'obj/${item}.o'")));
    assert!(!has_edge("shell: x, reads: 'obj/*.h'", &each("writes: 'obj/${item}.o'")));
    assert!(has_edge(&each("reads: '${item}'"), "shell: x, writes: src/made.c"));
    assert!(!has_edge(&each("reads: '${item}'"), "shell: x, writes: app"));
}

#[tokio::test]
async fn a_variable_that_only_looks_like_a_secret_counts() {
    let (rig, start) = (Rig::new().await, Start::default());
    let yaml = "dotenv: .env\ntasks: { a: { writes: out, shell: 'echo a >> ran; touch out' } }";
    for (host, expected) in [("staging", "a"), ("staging", ""), ("production", "a")] {
        rig.write(".env", &format!("DATABASE_URL=postgres://app:hunter22@{host}/db"));
        assert_eq!(ran(&rig, yaml, &start, true).await, expected);
    }
}

#[tokio::test]
async fn a_task_that_writes_no_file_is_up_to_date_only_with_what_it_has_read_last() {
    let (rig, start) = (Rig::new().await, Start::default());
    for (month, expected) in [("jan", "a"), ("feb", "a"), ("jan", "a"), ("jan", "")] {
        rig.write(month, month);
        let yaml = format!("tasks: {{ a: {{ reads: {month}, shell: echo a >> ran }} }}");
        assert_eq!(ran(&rig, &yaml, &start, true).await, expected);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_that_is_not_text_and_the_right_to_execute_count() {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::PermissionsExt;

    let (rig, start) = (Rig::new().await, Start::default());
    let yaml = "tasks: { a: { reads: '**/*.txt', shell: echo a >> ran } }";
    let file = rig.folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt"));
    for (text, expected) in [("one", "a"), ("one", ""), ("two", "a")] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(ran(&rig, yaml, &start, true).await, expected);
    }
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(ran(&rig, yaml, &start, true).await, "a");
    let each =
        rig.run("tasks: { a: { for_each: { items: '*.txt', do: { shell: 'true' } } } }").await;
    assert_contains(each.error("a").await, "is not UTF-8");
}

#[tokio::test]
async fn a_script_that_skips_an_existing_output_cannot_pass_off_a_half_written_one() {
    let rig = Rig::new().await;
    let yaml =
        "tasks: { a: { writes: out, shell: '[ -e out ] || { echo half > out; [ -e ok ]; }' } }";
    rig.run(yaml).await.error("a").await;
    for _ in 0..2 {
        assert_contains(
            rig.run(yaml).await.error("a").await,
            "it did not write out, which an attempt",
        );
    }
    std::fs::remove_file(rig.folder.path().join("out")).unwrap();
    rig.write("ok", "");
    rig.run(yaml).await.succeeded().await;
}

#[tokio::test]
async fn a_reader_comes_after_a_download_and_after_a_writer_whose_path_has_a_parameter() {
    let yaml = r#"
params: { root: build, out: "${root}/docs" }
sources: { db: ":memory:" }
tasks:
  load: { sql: { source: db, load: { file: in/x.csv, table: t } } }
  use: { reads: [./build/docs/a.txt], shell: x }
  get: { http: { url: "https://example.invalid/x", save: in/x.csv } }
  make: { writes: "${out}/a.txt", shell: x }
"#;
    let rig = Rig::new().await;
    let tasks = rig.plan(yaml, &Start::default()).await.unwrap().preview().await.unwrap();
    let needs = |name| tasks.iter().find(|task| task.name == name).unwrap().needs.join(" ");
    assert_eq!([needs("load"), needs("use")], ["get", "make"]);
}
