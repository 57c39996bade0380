//! Alerts.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn each_end_sends_the_alerts_that_ask_for_it_and_no_alert_changes_the_run() {
    let rig = Rig::new().await;
    let alerts = r#"
alerts:
  - { shell: 'echo "failure: $WORKCHAIN_ALERT" >> sent' }
  - { on: success, command: [sh, -c, 'echo "success: $0" >> sent', "${alert.message}"], message: "done in ${system.workflow.definition.name}" }
  - { on: timeout, shell: 'echo "timeout: $WORKCHAIN_ALERT_TASK" >> sent' }
  - { on: [success, failure], shell: "false", retries: 0 }
"#;
    for (tasks, state, sent) in [
        (
            "a: { shell: 'true' }, b: { shell: 'false', may_fail: true }",
            State::Succeeded,
            &["success: done in w"][..],
        ),
        (
            "a: { shell: 'echo oh; false' }, b: { needs: a, when: all-finished, shell: 'true' }",
            State::Failed,
            &["failure: w (run RUN): a failed: exited with code 1: oh"],
        ),
        (
            "a: { wait: 1h, timeout: 1m }",
            State::Failed,
            &["failure: w (run RUN): a timed out: the deadline passed", "timeout: a"],
        ),
        (
            "s: { switch: { then: a } }, a: { needs: s, for_each: { items: x, do: { shell: 'false' } } }",
            State::Failed,
            &["failure: w (run RUN): a[x]/do failed: exited with code 1"],
        ),
    ] {
        rig.write("sent", "");
        let run = rig.run(&format!("tasks: {{ {tasks} }}{alerts}")).await;
        rig.pass(61).await;
        let mut lines: Vec<String> = rig
            .read("sent")
            .lines()
            .map(|line| line.replace(&format!("run {}", run.id), "run RUN"))
            .collect();
        lines.sort();
        assert_eq!(
            (run.state().await, lines),
            (state, sent.iter().map(|line| line.to_string()).collect())
        );
    }
}

#[tokio::test]
async fn a_query_can_raise_an_alert_and_slack_gets_it_as_plain_text() {
    let (rig, web) = (Rig::new().await, Web::new(&["200"]));
    let yaml = r#"
params: { url: , n: }
sources: { db: ":memory:" }
tasks:
  late:
    sql: { source: db, query: "select ${n} as late, '<!channel> & co' as who" }
    outputs: [late, who]
    alerts: { if: "late | int > 0", slack: "${url}", message: "${late} late: ${who}" }
"#;
    for late in ["0", "3"] {
        rig.run_with(yaml, &[("url", &web.url), ("n", late)]).await.succeeded().await;
    }
    assert_eq!(
        web.bodies(),
        [json!({ "text": "3 late: &lt;!channel&gt; &amp; co", "mrkdwn": false })]
    );
}

#[tokio::test]
async fn an_alert_outlives_a_crash_and_a_retry_of_the_run_arms_it_again() {
    let (mut rig, web) = (Rig::new().await, Web::new(&["500", "200"]));
    let yaml = format!(
        "tasks: {{ a: {{ shell: 'test -e mended' }} }}\nalerts: {{ on: [failure, success], webhook: '{}' }}",
        web.url
    );
    let id = rig.run(&yaml).await.id;
    rig.queue.crash().await.unwrap();
    rig.worker = Some(Flow::new().worker(&rig.queue).await.unwrap().start().await.unwrap());
    rig.pass(5).await;
    let message = format!("w (run {id}): a failed: exited with code 1");
    assert_eq!(
        web.bodies()[1],
        json!({ "event": "failure", "workflow": "w", "run": id, "task": "a", "error": "exited with code 1", "message": message })
    );
    rig.write("mended", "");
    rig.queue.retry(id).await.unwrap();
    rig.pass(5).await;
    assert_eq!((web.bodies().len(), &web.bodies()[2]["event"]), (3, &json!("success")));
}

#[tokio::test]
#[ignore = "needs an SMTP server"]
async fn an_email_arrives_and_no_value_adds_a_header_to_it() {
    let rig = Rig::new().await;
    let yaml = r#"
params: { server: , subject: "Grüße\r\nBcc: other@example.org" }
tasks: { a: { shell: "echo disk full; false" } }
alerts:
  email: { server: "${server}", from: "Jobs <jobs@example.org>", to: [a@example.org, b@example.org], subject: "${subject}" }
"#;
    let run = rig.run_with(yaml, &[("server", &server("WORKCHAIN_TEST_SMTP"))]).await;
    assert_eq!(run.states().await, "a:failed alert 1:succeeded");
    let newest = std::fs::read_dir(server("WORKCHAIN_TEST_MAIL"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .max()
        .unwrap();
    let mail = std::fs::read_to_string(newest).unwrap();
    assert_contains(&mail, "X-RcptTo: a@example.org, b@example.org\n");
    assert_contains(&mail, "a failed: exited with code 1: disk full");
    assert!(!mail.contains("other@"));
}

#[tokio::test]
async fn a_switch_that_chooses_nothing_neither_raises_nor_silences_an_alert() {
    let rig = Rig::new().await;
    let yaml = "params: { end: }
tasks:
  s: { switch: [{ if: 'false', then: x }, { then: [] }] }
  x: { needs: s, shell: 'true' }
  other: { shell: 'exit $end' }
alerts: { message: failed, shell: 'echo $WORKCHAIN_ALERT $end >> sent' }";
    for end in ["0", "1"] {
        rig.run_with(yaml, &[("end", end)]).await;
    }
    assert_eq!(rig.read("sent"), "failed 1\n");
}

#[tokio::test]
async fn an_alert_is_sent_even_if_the_failure_has_left_values_or_secrets_missing() {
    let rig = Rig::new().await;
    let alert = r#"{ message: "n is ${n}", shell: 'echo "${WORKCHAIN_ALERT#*: }" >> sent' }"#;
    rig.run(&format!("secrets: NO_SUCH_VARIABLE\ntasks: {{ a: {{ shell: 'true', outputs: n }} }}\nalerts: {alert}")).await;
    rig.run(&format!("tasks: {{ a: {{ shell: 'false', outputs: n }}, b: {{ needs: a, shell: x, params: {{ p: '${{n}}' }}, alerts: {alert} }} }}")).await;
    let sent = rig.read("sent");
    assert!(
        sent.starts_with("a failed: the secret `NO_SUCH_VARIABLE`")
            && sent.ends_with("\na failed: exited with code 1\n"),
        "{sent}"
    );
}

#[tokio::test]
async fn a_failure_is_reported_by_a_script_that_names_an_output_which_was_never_set() {
    let rig = Rig::new().await;
    let yaml = "tasks: { a: { shell: exit 1, outputs: rows } }
alerts: { retries: 0, shell: 'echo \"rows=$rows\" > sent' }";
    rig.run(yaml).await;
    assert_eq!(rig.read("sent"), "rows=\n");
}

#[tokio::test]
async fn an_alert_on_output_is_sent_only_if_a_program_has_printed_something() {
    let rig = Rig::new().await;
    let alert =
        "{ on: output, shell: 'echo \"$WORKCHAIN_ALERT\" | sed 1s/[0-9][0-9]*/N/ >> sent' }";
    for (tasks, expected) in [
        (
            "a: { shell: 'true' }, s: { switch: { then: [] } }, b: { reads: '*.h', shell: 'true' }",
            "",
        ),
        ("a: { shell: echo one; echo two >&2 }", "w (run N) succeeded\n\none\ntwo\n"),
        (
            "a: { shell: echo one }, b: { needs: a, for_each: { items: x, do: { shell: echo two; false } } }",
            "w (run N): b[x]/do failed: exited with code 1: two\n\na:\none\n\nb[x]/do:\ntwo\n",
        ),
    ] {
        rig.write("sent", "");
        rig.run(&format!("tasks: {{ {tasks} }}\nalerts: {alert}")).await;
        assert_eq!(rig.read("sent"), expected);
    }
    rig.write("sent", "");
    rig.run(&format!("tasks: {{ ab: {{ shell: echo other }}, a: {{ needs: ab, shell: seq 99999, alerts: {alert} }} }}")).await;
    let sent = rig.read("sent");
    assert!(
        sent.starts_with("w (run N): a succeeded\n\n1\n2\n") && sent.len() < 66_000,
        "{sent:.200}"
    );
    assert_contains(sent, "[there is more");
}

#[tokio::test]
async fn the_alerts_of_the_queue_are_sent_about_every_run_beside_its_own() {
    use workchain_flow::{Added, QueueAlerts};

    let rig = Rig::new().await;
    let yaml = "tasks: { a: { shell: test -e ready }, b: { shell: 'true' } }\nalerts: { shell: echo own >> sent }";
    rig.load(yaml).deploy(&rig.queue).await.unwrap();
    let text = "alerts:\n  - shell: echo \"$WORKCHAIN_ALERT\" >> sent\n  - { on: success, shell: echo mended >> sent }";
    Flow::new().load_alerts(rig.write("alerts.yaml", text)).unwrap().set(&rig.queue).await.unwrap();
    let sent = async || {
        rig.queue.drain().await.unwrap();
        let mut lines = Vec::from_iter(rig.read("sent").lines().map(str::to_owned));
        rig.write("sent", "");
        lines.sort();
        lines
    };
    let run = rig.queue.start("w", ()).await.unwrap().run();
    assert_eq!(
        sent().await,
        ["own".to_owned(), format!("w (run {run}): a failed: exited with code 1")]
    );
    rig.write("ready", "");
    rig.queue.retry(run).await.unwrap();
    assert_eq!(sent().await, ["mended"]);

    let (words, dir) = (vec!["false".into()], rig.folder.path().into());
    let command =
        Added { words, is_shell_line: false, dir, environment: None, withheld: Vec::new() };
    let added = rig.queue.enqueue(command.chain(|it| it)).await.unwrap().run();
    assert_eq!(sent().await, [format!("false (run {added}): false failed: exited with code 1")]);
    let listed = workchain_flow::operations::Operations::new(&rig.queue)
        .list_runs(Default::default(), 10)
        .await;
    assert_eq!(Vec::from_iter(listed.unwrap().iter().map(|it| it.id())), [added, run]);

    assert!(QueueAlerts::remove(&rig.queue).await.unwrap());
    rig.queue.start("w", ()).await.unwrap();
    assert!(sent().await.is_empty());
    let refusal =
        Flow::new().load_alerts(rig.write("alerts.yaml", "alerts: { slack: '${url}' }\ntasks: {}"));
    assert_contains(refusal.unwrap_err().to_string(), "alerts.yaml:2:1");
    rig.queue.check().await.unwrap();
}
