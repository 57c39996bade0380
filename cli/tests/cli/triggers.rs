//! Triggers, through the program's worker. The crates `workchain-flow` and `workchain-web` test their rules.

use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn each_file_starts_one_run_although_it_came_with_no_worker_or_the_worker_was_killed() {
    let home = Home::with(
        r#"
triggers: { watch: { path: inbox, settle: 100ms } }
tasks:
  take: { shell: 'basename "$file" >> taken' }
  tell: { needs: take, shell: '[ -e quiet ] || echo > told' }
"#,
    );
    home.pipe("told");
    home.write("inbox/first", "");
    home.ok("deploy w.yaml");
    let worker = home.start("worker");
    home.read("told");
    home.write("quiet", "");
    worker.signal(Signal::SIGKILL);

    home.write("inbox/second", "");
    home.ok("worker --until-idle");
    assert_eq!(home.read("taken"), "first\nsecond\n");
    let runs = home.json("list");
    assert_eq!(runs.as_array().unwrap().len(), 2);
    assert_contains(home.ok(&format!("status {}", runs[0]["run"])), "the trigger `watch`");
}

/// How many runs one file starts, with these tasks.
fn runs_of_one_file(tasks: &str) -> usize {
    let watch = "triggers: { watch: { path: inbox, settle: 0s } }";
    let home = Home::with(&format!("{watch}\ntasks: {tasks}"));
    home.write("inbox/a", "x");
    home.ok("deploy w.yaml");
    for _ in 0..5 {
        home.ok("worker --until-idle");
    }
    home.json("list").as_array().unwrap().len()
}

#[test]
fn a_change_during_its_run_is_the_runs_own_only_if_a_task_says_so_and_never_goes_on_for_ever() {
    assert_eq!(runs_of_one_file("{ a: { writes: '${file}', shell: 'echo tag >> $file' } }"), 1);
    assert_eq!(runs_of_one_file("{ a: { shell: 'echo more >> $file' } }"), 2);
}

#[test]
fn a_file_that_arrives_under_the_same_name_during_a_later_task_starts_a_run_each_time() {
    let tasks = "
  take: { shell: 'rm $file' }
  upload: { needs: take, shell: 'echo new >> uploads; cp uploads inbox/a' }";
    assert_eq!(runs_of_one_file(tasks), 5);
}

#[test]
fn one_of_several_schedules_is_disabled_alone_and_removed_only_through_the_file() {
    let home = Home::with("schedule: ['0 6 * * *', '0 18 * * *']\ntasks: { a: { shell: 'true' } }");
    home.ok("deploy w.yaml");
    for line in ["disable 'w#1'", "disable w", "enable w"] {
        home.ok(line);
    }
    let schedules = home.json("schedules");
    assert_eq!([&schedules[0]["enabled"], &schedules[1]["enabled"]], [false, true]);
    home.refuses("remove 'w#2'", "take it out of the file");

    home.write("w.yaml", "tasks: { a: { shell: x } }\ntriggers: { watch: in, reboot: true }");
    home.refuses("deploy w.yaml", "w.yaml, line 2: the parameter `file` has no value");
}

#[test]
#[cfg(target_os = "linux")]
fn a_watch_has_the_system_start_an_on_demand_worker_which_stays_for_later_files() {
    let home = Home::with(
        r#"
triggers: { watch: { path: inbox, settle: 100ms } }
tasks: { take: { shell: 'basename "$file" > told' } }
"#,
    );
    let folder = home.path("run");
    let home = home.env("XDG_RUNTIME_DIR", folder.display());
    home.program("systemctl", r#"echo "$@" >> "$HOME/asked""#);
    home.pipe("told");
    home.write("inbox/first", "");
    home.ok("service install --on-demand");
    assert!(!home.read("asked").contains("start --no-block"));
    home.ok("deploy w.yaml");
    assert_contains(home.read("asked"), "start --no-block workchain.service");

    let worker = home.start("worker --woken");
    assert_eq!(home.read("told"), "first\n");
    home.ok("wait 1");
    home.write("inbox/second", "");
    assert_eq!(home.read("told"), "second\n");
    home.ok("wait 3");
    worker.signal(Signal::SIGTERM);

    home.ok("disable w");
    home.ok("worker --woken");
    assert!(!home.path(".config/systemd/user/workchain.timer").exists());
}
