//! `if`, `env` and `dotenv`.

use crate::support::*;

#[tokio::test]
async fn a_task_whose_condition_does_not_hold_is_skipped_with_what_follows_only_it() {
    let rig = Rig::new().await;
    let run = rig
        .run(
            r#"
tasks:
  count: { shell: rows=0, outputs: [rows, "name?"] }
  load:
    needs: count
    if: rows | int > 0 and name is defined
    params: { file: "${name}.csv" }
    secrets: [NOT_SET_ANYWHERE]
    shell: "false"
  report: { needs: load, shell: "false" }
  each: { needs: count, if: rows | bool, for_each: { items: [a], do: { shell: "false" } } }
  flaky: { shell: "false", may_fail: true }
  mend: { needs: flaky, if: failed("flaky"), shell: "true" }
  end: { needs: [load, count], if: rows == "0", wait: 0s }
"#,
        )
        .await
        .succeeded()
        .await;
    assert_eq!(
        run.states().await,
        "count:succeeded load:skipped report:skipped each:skipped flaky:failed mend:succeeded end:succeeded"
    );
    let unclear =
        rig.run("params: { n: x }\ntasks: { a: { if: n | int > 1, shell: 'true' } }").await;
    assert_contains(unclear.error("a").await, "cannot tell whether `n | int > 1` holds");
}

#[tokio::test]
async fn variables_come_from_files_and_from_env_and_can_extend_the_path() {
    let rig = Rig::new().await;
    let tool = rig.write("bin/tool", "#!/bin/sh\necho \"$@\"");
    std::fs::set_permissions(tool, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    rig.write(".env", "\u{feff}# A comment.\r\nexport ONE=1\r\n\r\nTWO = \"two words\" # more\r\nBOTH=${ONE}-$ONE-${NOT_SET:-x}\r\nPRICE='$5'\r\nOVER=file\r\n");
    rig.write("sub/.env", "ONE=sub");
    let run = rig.run(r#"
params: { region: eu }
dotenv: [.env, .env.local?]
env: { PATH: "${HOME}/none:bin:${PATH}", OVER: "${OVER}-${region}", later: "${OVER}!", EMPTY: }
tasks:
  all: { shell: 'echo "$ONE|$TWO|$BOTH|$PRICE|$OVER|$later|$EMPTY"' }
  found: { command: [tool, found] }
  own: { dir: sub, dotenv: .env, env: { OVER: "${later}?" }, shell: 'echo "$ONE $OVER"' }
  each: { env: { OUTER: "${region}" }, for_each: { items: a, do: { env: { INNER: "${OUTER}-${item}" }, shell: echo $INNER } } }
"#).await.succeeded().await;
    assert_eq!(run.log("all").await, "1|two words|1-1-x|$5|file-eu|file-eu!|\n");
    assert_eq!(run.log("found").await, "found\n");
    assert_eq!(run.log("own").await, "sub file-eu!?\n");
    assert_eq!(run.log("each[a]/do").await, "eu-a\n");
}

#[tokio::test]
async fn a_secret_can_come_from_a_dotenv_file_and_what_looks_like_one_is_masked() {
    let rig = Rig::new().await;
    rig.write(".env", "PLAIN=declared-value\nDB_PASSWORD=guessed-value\nHOST=shown-value");
    let run = rig.run(r#"
dotenv: .env
tasks:
  a: { secrets: { token: PLAIN }, env: { HEADER: "Bearer ${token}" }, shell: echo $HEADER $DB_PASSWORD $HOST }
  b: { shell: echo $PLAIN }
"#).await.succeeded().await;
    assert_eq!(
        (run.log("a").await, run.log("b").await),
        ("Bearer *** *** shown-value\n".into(), "***\n".into())
    );
}

#[tokio::test]
async fn a_bad_dotenv_file_is_named_with_its_line_and_none_of_its_values() {
    let rig = Rig::new().await;
    for (text, expected) in [
        ("A=1\nPASSWORD='hunter2\n", ".env, line 2: unterminated"),
        ("A=1\n\nhunter2\n", ".env, line 3: expected `=`"),
        (
            "A=1\nPASSWORD=pa$hunter2\n",
            ".env, line 2: a `$` in PASSWORD names a variable that is not set",
        ),
    ] {
        rig.write(".env", text);
        let error = rig.run("dotenv: .env\ntasks: { a: { shell: 'true' } }").await.error("a").await;
        assert_contains(&error, expected);
        assert!(!error.contains("hunter2"), "{error}");
    }
    let run = rig.run("tasks: { a: { dotenv: none.env, shell: 'true' }, b: { env: { A: '${NOT_SET}' }, shell: 'true' } }").await;
    assert_contains(run.error("a").await, "none.env");
    assert_contains(run.error("b").await, "the variable A uses `NOT_SET`, which is not set");
}
