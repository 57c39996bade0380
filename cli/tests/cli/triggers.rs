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
