//! Terminals and pipes.

use std::io::{BufRead, BufReader, Read};

use crate::support::*;

const TWO: &str =
    "tasks: { a: { shell: 'printf \"\\033[2Jone\\n\"' }, b: { needs: a, shell: 'seq 50000' } }";

fn on_a_terminal(home: &Home, line: &str, no_color: &str) -> String {
    let size = nix::pty::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let child = home
        .command(PROGRAM)
        .args(line.split(' '))
        .env("NO_COLOR", no_color)
        .stdout(terminal.slave)
        .spawn()
        .unwrap();
    let (running, mut shown) = (Running::of(child), Vec::new());
    // The end of a terminal's output comes as an error.
    drop(std::fs::File::from(terminal.master).read_to_end(&mut shown));
    assert_eq!(running.end().code, 0);
    String::from_utf8_lossy(&shown).into_owned()
}

#[test]
fn a_terminal_gets_a_live_bar_and_colours_unless_it_asks_for_none() {
    let home = Home::with("tasks: { a: { wait: 300ms } }");
    let (coloured, plain) =
        (on_a_terminal(&home, "run w.yaml", ""), on_a_terminal(&home, "run w.yaml", "1"));
    assert_contains(&coloured, "\x1b[32msucceeded");
    assert_contains(&plain, " 0/1 ");
    assert!(!plain.contains("\x1b[3") && !plain.contains("\x1b[2m"), "{plain:?}");
}

#[test]
fn tables_fit_a_terminal_and_are_whole_in_a_pipe() {
    let (home, name) = (Home::new(), "long".repeat(30));
    home.ok(&format!("add --name {name} true"));
    for line in ["list", "status"] {
        let shown = on_a_terminal(&home, line, "1");
        assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
        assert_contains(shown, "longlong");
        assert_contains(home.ok(line), &name);
    }
}

#[test]
fn a_pipe_gets_plain_lines() {
    let shown = Home::with(TWO).ok("run w.yaml");
    assert_contains(&shown, "a | one\n");
    assert!(
        !shown.contains(['\x1b', '\r'])
            && shown.lines().last().unwrap().starts_with("run 1 (w) succeeded")
    );
}

#[test]
fn a_closed_pipe_is_no_error_and_the_run_goes_on() {
    let home = Home::with(TWO);
    for line in [
        "run w.yaml",
        "logs 1",
        "logs 1 b -f",
        "status 1 --json",
        "list",
        "graph 1",
        "schema",
        "completions zsh",
        "--help",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = home.command(PROGRAM).args(line.split(' ')).stdout(writer).output().unwrap();
        assert_eq!(
            (ended.status.code(), String::from_utf8_lossy(&ended.stderr)),
            (Some(0), "".into()),
            "{line}"
        );
    }
    assert_eq!(home.states(1), "a:succeeded b:succeeded");
}

#[test]
fn a_log_is_followed_as_it_grows() {
    let home = Home::with("tasks: { a: { shell: 'echo early; cat go' } }");
    home.pipe("go");
    home.ok("run w.yaml --detach");
    let (_worker, mut logs) = (home.start("worker --until-idle"), home.start("logs 1 a --follow"));
    let mut lines = BufReader::new(logs.child().stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "early");
    home.write("go", "late");
    assert_eq!((lines.collect::<Vec<_>>(), logs.end().code), (vec!["late".to_owned()], 0));
}

#[test]
#[ignore = "needs Python"]
fn a_task_that_asks_at_the_terminal_fails_and_does_not_hang() {
    let home = Home::with("tasks: { a: { shell: 'read -r password < /dev/tty' } }");
    let script = "import pty; pty.spawn(['workchain', 'run', 'w.yaml'])";
    let ended = Running::of(home.command("python3").args(["-c", script]).spawn().unwrap()).end();
    assert_contains(ended.out, "/dev/tty");
    assert_eq!(home.states(1), "a:failed");
}
