//! Crontabs, imported and run.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// Imports the crontab into `jobs`, and returns the names of its workflows.
fn import(home: &Home, crontab: &str) -> Vec<String> {
    home.write("crontab", crontab);
    let written = home.json("import crontab --out jobs");
    home.ok("check jobs/*.yaml");
    written.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

fn run_all(home: &Home, crontab: &str) {
    for name in import(home, crontab) {
        home.ok(&format!("run jobs/{name}.yaml"));
    }
}

#[test]
fn a_job_has_the_shell_the_folder_and_the_variables_that_cron_gave_it() {
    let home = Home::new();
    home.program("other-shell", r#"echo "$1 $2 $SHELL" >> shell.txt"#);
    home.write("elsewhere/.keep", "");
    let (shell, elsewhere) = (home.path("bin/other-shell"), home.path("elsewhere"));
    let (shell, elsewhere) = (shell.display(), elsewhere.display());
    let crontab = format!(
        r#"* * * * * false; echo "$0 $PATH [$A] ${{A:-none}}" '$[yyyy] ${{x}} $${{y}}' | cat > first.txt
  A = " it's $HOME ${{B}} $[yyyy] "
B=~/two words # and no comment
EMPTY=
@daily	echo "[$A] [$B] [${{EMPTY-unset}}]" > second.txt
@hourly >third.txt
HOME={elsewhere}
SHELL={shell}
@weekly some words
"#
    );
    run_all(&home, &crontab.replace('\n', "\r\n"));
    assert_eq!(home.read("first.txt"), "/bin/sh /usr/bin:/bin [] none $[yyyy] ${x} $${y}\n");
    assert_eq!(
        home.read("second.txt"),
        "[ it's $HOME ${B} $[yyyy] ] [~/two words # and no comment] []\n"
    );
    assert!(home.path("third.txt").exists());
    assert_eq!(home.read("elsewhere/shell.txt"), format!("-c some words {shell}\n"));
}

#[test]
fn a_percent_sign_starts_the_input_unless_it_is_escaped() {
    let home = Home::new();
    run_all(
        &home,
        r#"@daily printf '\%s\n' 100\% > escaped.txt
@daily cat > input.txt%Joe,%%50\% of $HOME's \n
@daily cat > backslash.txt; : \\%one%
"#,
    );
    assert_eq!(home.read("escaped.txt"), "100%\n");
    assert_eq!(home.read("input.txt"), "Joe,\n\n50% of $HOME's \\n\n");
    assert_eq!(home.read("backslash.txt"), "one\n");
}

#[test]
fn output_is_mailed_to_the_address_that_was_set_above() {
    let home = Home::new();
    home.program("sendmail", r#"{ echo "$@"; cat; } >> "$HOME/mail.txt""#);
    run_all(
        &home,
        "@daily echo before\nMAILTO=o'neil@example.org, $(touch run)\nMAILFROM=jobs@example.org\n\
         @daily true\n@daily expr 40 + 2\n@daily -n echo fine\nMAILTO=\"\"\n@daily echo after\n",
    );
    let mail = home.read("mail.txt");
    let (headers, body) = mail.split_once("\n\n").unwrap();
    assert_contains(
        headers,
        "-i -t\nTo: o'neil@example.org, $(touch run)\nFrom: jobs@example.org\n",
    );
    assert_eq!(body.trim_end(), "42");
    assert!(!home.path("jobs/run").exists());

    home.write("mail.txt", "");
    assert_eq!(import(&home, "MAILTO=ops\n@daily -n ls missing\n"), ["ls"]);
    assert_eq!(home.run("run jobs/ls.yaml").code, 1);
    assert_contains(home.read("mail.txt"), "missing");
}

#[test]
fn a_secret_is_kept_out_of_the_workflow_file_and_the_log() {
    let home = Home::new();
    let crontab = "API_TOKEN=first-value\n@daily echo $API_TOKEN | tee a.txt\n\
                   API_TOKEN=second-value\n@daily printenv API_TOKEN > b.txt\n";
    assert_eq!(import(&home, crontab), ["echo", "printenv"]);
    assert_contains(home.ok("run jobs/echo.yaml"), "| ***");
    home.ok("run jobs/printenv.yaml");
    assert_eq!(home.read("a.txt") + &home.read("b.txt"), "first-value\nsecond-value\n");
    assert!(!home.read("jobs/echo.yaml").contains("first-value"));
    let mode = home.path("jobs/API_TOKEN.secret").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn jobs_are_named_after_what_they_run() {
    let crontab = "0 1 * * * cd /srv && nice -n 10 /usr/bin/python3 tools/Report.py >/dev/null 2>&1
0 2 * * * test -x /usr/sbin/anacron || ( cd / && run-parts --report /etc/cron.daily )
0 3 * * * test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.weekly; }
0 4 * * * LANG=C flock -n /tmp/lock timeout 5m $HOME/bin/backup.sh home
0 5 * * * $HOME/bin/backup.sh mail
@daily curl -fsS https://me:word@example.org/ping?a=b
@daily curl https://status.test
0 6 * * * sync
0 7 * * * sync
0 7 * * * sync
";
    assert_eq!(
        import(&Home::new(), crontab).join(" "),
        "report run-parts-cron-daily run-parts-cron-weekly backup-home backup-mail curl-example curl-status sync sync-2"
    );
}

#[test]
fn the_printed_command_deploys_the_times_of_the_crontab() {
    let home = Home::new();
    let crontab = "MAILTO=\nCRON_TZ=Asia/Tokyo\n# m h dom mon dow command\n# Twice a year\n\
                   0 9 1 1 * a.sh\n*/90 9 1 7 * a.sh\n@reboot a.sh\n5~5 0 * * 7 -s b.sh\n";
    home.write("crontab", crontab);
    let printed = home.ok("import - --out 'my jobs' < crontab");
    let deploy = printed.lines().find_map(|line| line.strip_prefix("  workchain ")).unwrap();
    assert_contains(home.ok(deploy), "b is at version 1; its next slot is");
    let (first, second) = (home.read("my jobs/a.yaml"), home.read("my jobs/b.yaml"));
    for words in [
        "description: Twice a year\n",
        "cron: 0 9 1 1 *, missed: none, overlap: parallel, zone: Asia/Tokyo",
        "*/60 9 1 7 *",
        "reboot: true",
        "on_interrupt: fail",
    ] {
        assert_contains(&first, words);
    }
    assert_contains(second, "cron: 5 0 * * 7\n  missed: none\n  overlap: skip\n");
}

#[test]
fn what_does_not_carry_over_is_named_once_with_its_line() {
    let home = Home::new();
    let crontab = "RANDOM_DELAY=10\n0 0 31 2 * a.sh\n@reboot b.sh &\n\
                   @daily PGPASSWORD=abc c.sh 'x & y' 2>&1 && true\n@daily date +%F\n";
    home.write("crontab", crontab);
    let printed = home.ok("import crontab");
    for words in [
        "not converted: line 1: RANDOM_DELAY",
        "not converted: line 2: `0 0 31 2 *` is a date that never comes",
        "line 3: what the job leaves running",
        "leaves running",
        "line 4: the command seems to hold a secret",
        "line 5: a `%` cuts the command short",
        "with no MAILTO",
    ] {
        assert_eq!(printed.matches(words).count(), 1, "{words}: {printed}");
    }
    assert_contains(home.read("c.yaml"), "# not converted: line 1: RANDOM_DELAY");
}

#[test]
fn the_column_of_users_is_known_by_the_path_or_asked_for() {
    let home = Home::new();
    for path in ["etc/cron.d/jobs", "etc/crontab", "copy"] {
        home.write(path, "17 * * * * www-data /srv/tidy.sh\n");
    }
    home.write("spool/cron/www-data", "17 * * * * /srv/tidy.sh\n");
    home.refuses("import copy", "`www-data` could be a user or a program");
    for line in ["etc/cron.d/jobs", "etc/crontab", "copy --form system", "spool/cron/www-data"] {
        home.ok(&format!("import {line} --force"));
        assert_contains(home.read("tidy.yaml"), "-c, /srv/tidy.sh]\n");
        assert_contains(home.read("tidy.yaml"), "\n    user: www-data\n");
    }
    home.ok("import copy --form user");
    assert_contains(home.read("www-data.yaml"), "-c, www-data /srv/tidy.sh]");
    home.refuses("import spool/cron/www-data --form system", "has a user, and then a command");
}

#[test]
fn a_wrong_line_is_shown_and_nothing_is_written() {
    let home = Home::new();
    for (line, words) in [
        ("61 * * * * a", "the minute \"61\""),
        ("0 2 * * /bin/backup now", "the weekday"),
        ("0 2 * * *", "ends before its command"),
        ("0 0 2 * * * a", "more than five times"),
        ("@dayly a", "@daily"),
        ("@daily %input", "no command"),
        ("  --flag of the line above", "not a job, a variable or a comment"),
        ("export A=1", "no `export`"),
        ("A=\"one\" # two", "starts with a quote"),
        ("CRON_TZ=Berlin", "Europe/Berlin"),
    ] {
        home.write("crontab", &format!("@daily fine\n\n{line}\n"));
        home.refuses("import crontab --out jobs", words);
        home.refuses("import crontab --out jobs", "--> crontab:3:");
    }
    home.refuses("import - --out jobs", "standard input has no jobs");
    assert!(!home.path("jobs").exists());
}

#[test]
fn a_workflow_that_is_renamed_along_with_its_file_and_its_task_is_not_scheduled_twice() {
    let home = Home::new();
    assert_eq!(import(&home, "MAILTO=\"\"\n0 3 * * * echo hello\n"), ["echo"]);
    home.ok("deploy jobs/echo.yaml");
    let text = home.read("jobs/echo.yaml").replace("name: echo", "name: greet");
    home.write("jobs/greet.yaml", &text.replace("  echo:", "  greet:"));
    std::fs::remove_file(home.path("jobs/echo.yaml")).unwrap();
    home.refuses("deploy jobs/greet.yaml", "workchain rename echo greet");
    home.ok("rename echo greet");
    home.ok("deploy jobs/greet.yaml");
    assert_eq!(home.json("schedules").as_array().unwrap().len(), 1);
}
