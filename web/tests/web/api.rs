//! Reading and controlling a queue through the API.

use std::time::Duration;

use http_body_util::BodyExt;

use crate::support::*;

const NIGHTLY: &str = "\
name: nightly
schedule: { cron: '0 3 * * *', zone: UTC }
params: { region: eu }
tasks:
  fetch: { shell: 'echo \"rows=$region\" >> \"$WORKCHAIN_OUTPUT\"', outputs: rows }
  load: { needs: fetch, shell: 'echo loading; test -e ready' }
  tell: { needs: load, command: [true] }
";

#[tokio::test]
#[cfg_attr(windows, ignore = "its tasks need bash")]
async fn every_operation_of_the_document_does_what_it_says() {
    let site = Site::new().await;
    assert_eq!(
        site.post("/api/definitions", json!({ "text": NIGHTLY })).await,
        json!({ "name": "nightly", "version": 1 })
    );
    let run = site
        .post("/api/definitions/nightly/start", json!({ "params": { "region": "us" } }))
        .await["run"]
        .clone();
    let overview = site.get("/api/overview").await;
    assert_eq!(
        (&overview["counts"]["blocked"], &overview["waiting"][0]["stuck"]),
        (&json!(2), &json!(true))
    );
    assert_contains(overview["waiting"][0]["why"].as_str().unwrap(), "has no live worker");

    site.work().await;
    let detail = site.get(&format!("/api/runs/{run}")).await;
    assert_eq!(each(&detail["tasks"], "state"), json!(["succeeded", "failed", "failed"]));
    assert_eq!(
        (&detail["params"], &detail["state"]),
        (&json!({ "region": "us" }), &json!("failed"))
    );
    let ids = each(&detail["tasks"], "id");
    assert_eq!(each(&detail["tasks"], "needs"), json!([[], [ids[0]], [ids[1]]]));
    assert_eq!(
        site.get(&format!("/api/tasks/{}", ids[0])).await["output"],
        json!({ "rows": "us" })
    );
    let load = site.get(&format!("/api/tasks/{}", ids[1])).await;
    assert_eq!(
        (&load["input"], &load["history"][0]["end"]),
        (&json!("echo loading; test -e ready"), &json!("failed"))
    );
    assert_eq!(site.get(&format!("/api/tasks/{}", ids[2])).await["why"], "failed because load did");
    assert_contains(
        &site.call("GET", &format!("/api/tasks/{}/log?from=4", ids[1]), None).await.text,
        "ing\n",
    );
    assert_contains(
        site.get("/api/runs?state=failed").await["runs"][0]["error"].as_str().unwrap(),
        "load: ",
    );
    assert_eq!(
        each(&site.get("/api/tasks?state=failed&limit=1").await["tasks"], "name"),
        json!(["load"])
    );
    let activity = site.get("/api/overview?hours=24").await["activity"].clone();
    assert_eq!(
        each(&activity, "failed").as_array().unwrap().iter().flat_map(Value::as_u64).sum::<u64>(),
        1
    );

    std::fs::write(site.folder.path().join("ready"), "").unwrap();
    assert_eq!(site.post(&format!("/api/tasks/{}/retry", ids[1]), None).await["tasks"], 2);
    site.post(&format!("/api/runs/{run}/pause"), None).await;
    site.work().await;
    assert_eq!(site.get(&format!("/api/runs/{run}")).await["paused"], true);
    site.post("/api/bulk/runs", json!({ "action": "resume", "runs": [run] })).await;
    site.post("/api/pause", json!({ "queue": "default" })).await;
    assert_eq!(each(&site.get("/api/queues").await, "paused"), json!([true]));
    site.post("/api/resume", json!({ "queue": "default" })).await;
    site.work().await;
    assert_eq!(site.get(&format!("/api/runs/{run}")).await["state"], "succeeded");
    let again = site.post(&format!("/api/runs/{run}/rerun"), None).await["run"].clone();
    let cancel = json!({ "action": "cancel", "filter": { "run": again } });
    assert_eq!(site.post("/api/bulk/tasks", cancel).await["tasks"], 3);

    let edit = json!({ "set": { "task": "load", "key": "retries", "value": "2" } });
    let (base, nightly) = (json!({ "name": "nightly", "version": 1 }), "/api/definitions/nightly");
    let draft = site
        .post("/api/drafts", json!({ "text": NIGHTLY, "base": base, "edit": edit, "task": "load" }))
        .await;
    site.post("/api/definitions", json!({ "text": draft["text"], "base": base })).await;
    let diff = site.get(&format!("{nightly}/diff?from=1&to=2")).await;
    assert_eq!(
        each(&diff["hunks"][0], "change"),
        json!(["same", "same", "same", "removed", "added", "same"])
    );
    assert_eq!(site.get(&format!("{nightly}/versions/2")).await["params"][0]["default"], "eu");
    site.post(&format!("{nightly}/rollback"), json!({ "version": 1 })).await;
    assert_eq!(site.get(nightly).await["current"]["text"], NIGHTLY);
    assert_eq!(site.call("GET", &format!("{nightly}/versions/1/file"), None).await.text, NIGHTLY);
    let days = json!({ "from": "2026-03-01", "to": "2026-03-03", "parallel": 2 });
    let backfilled = site.post(&format!("{nightly}/backfill"), days).await["runs"].clone();
    assert_eq!(
        site.post(&format!("/api/runs/{}/cancel-backfill", backfilled[1]), None).await["done"],
        "Cancelled 3 runs of the backfill."
    );
    site.post(&format!("{nightly}/disable"), None).await;
    site.call("POST", &format!("{nightly}/start"), None).await.refuses(409, "disabled");
    site.post(&format!("{nightly}/enable"), None).await;
    assert_eq!(each(&site.get("/api/definitions").await, "enabled"), json!([true]));
    assert!(site.get("/api/schedules").await[0]["next_slot"].is_string());
    site.post("/api/schedules/nightly/disable", None).await;
    assert!(site.get("/api/schedules").await[0]["next_slot"].is_null());

    site.post(&format!("{nightly}/rename"), json!({ "to": "daily" })).await;
    assert_eq!(each(&site.get("/api/schedules").await, "name"), json!(["daily"]));
    assert_contains(&site.page(&format!("/runs/{run}")).await, "definitions/daily?version=1");
    site.post("/api/definitions/daily/remove", None).await;
    assert_eq!(site.get("/api/schedules").await, json!([]));
    assert_contains(&site.page(&format!("/runs/{run}")).await, "(removed)");

    let worker =
        site.queue.worker().concurrency(3).handle_named("none", |_: Context, ()| async { Ok(()) });
    let _worker = worker.start().await.unwrap();
    assert_eq!(each(&site.get("/api/workers").await, "concurrency"), json!([3]));
    assert_eq!(site.get("/api/schema").await["required"], json!(["tasks"]));
    assert_contains(&site.call("GET", "/metrics", None).await.text, "\nworkchain_worker_slots 3\n");

    crate::steps::tour(&site).await;
    crate::triggers::tour(&site).await;

    let covered = site.covered.lock().unwrap();
    let left = site
        .operations()
        .into_iter()
        .filter(|it| !covered.contains(&it.2["operationId"].to_string()));
    assert_eq!(Vec::from_iter(left.map(|it| it.1)), ["/api/events"], "that one has its own test");
}

#[tokio::test]
async fn events_give_the_current_state_and_then_each_change() {
    let site = Site::new().await;
    let run = site.enqueue(Work::named("echo").delay(Duration::from_secs(3600))).await;
    let bearer = format!("Bearer {READ_ONLY}");
    let mut streams = Vec::new();
    for query in [String::new(), format!("run={run}"), format!("task={}", run + 1)] {
        let response = site
            .open(
                "GET",
                &format!("/api/events?{query}"),
                &[("authorization", &bearer)],
                String::new(),
            )
            .await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        streams.push(response.into_body());
    }
    let mut next_of_each = async || {
        let mut all = Vec::new();
        for (stream, (topic, schema)) in streams.iter_mut().zip([
            ("overview", "Overview"),
            ("run", "RunDetail"),
            ("task", "TaskDetail"),
        ]) {
            let frame = stream.frame().await.unwrap().unwrap().into_data().unwrap();
            let data = str::from_utf8(&frame)
                .unwrap()
                .strip_prefix(&format!("event: {topic}\ndata: "))
                .unwrap();
            all.push(serde_json::from_str::<Value>(data).unwrap());
            site.check(
                &json!({ "$ref": format!("#/components/schemas/{schema}") }),
                all.last().unwrap(),
            );
        }
        json!([all[0]["counts"]["succeeded"], all[1]["state"], all[2]["state"]])
    };
    assert_eq!(next_of_each().await, json!([0, "enqueued", "enqueued"]));
    site.post(&format!("/api/runs/{run}/run-now"), None).await;
    site.work().await;
    assert_eq!(next_of_each().await, json!([1, "succeeded", "succeeded"]));
}

#[tokio::test]
async fn a_bad_request_gets_a_4xx_that_names_the_field_and_stores_nothing() {
    let site = Site::new().await;
    site.post(
        "/api/definitions",
        json!({ "text": "name: n\nparams: { must: }\ntasks: { a: { shell: x } }" }),
    )
    .await;
    for (path, status, words) in [
        ("/api/runs?limit=0", 400, "limit"),
        ("/api/runs?limit=-1", 400, "limit"),
        ("/api/runs?state=done", 400, "state"),
        ("/api/runs?stat=failed", 400, "stat"),
        ("/api/runs/seven", 400, "`run`"),
        ("/api/runs/7", 404, "no run 7"),
        ("/api/runs/-9223372036854775808", 404, "no run"),
        ("/api/tasks/9223372036854775807/log", 404, "no task"),
        ("/api/tasks?after=x", 400, "after"),
        ("/api/overview?hours=25", 400, "hours"),
        ("/api/events?run=7", 404, "no run 7"),
        ("/api/definitions/%00", 404, "no definition"),
        ("/api/definitions/n/versions/2", 404, "versions 1 to 1"),
        ("/api/definitions/n/diff?from=1", 400, "`to`"),
    ] {
        site.call("GET", path, None).await.refuses(status, words);
    }
    for (path, body, status, words) in [
        ("/api/runs/1/explode", json!({}), 400, "explode"),
        ("/api/bulk/runs", json!({ "action": "retry", "runs": [] }), 400, "runs"),
        ("/api/bulk/runs", json!({ "action": "retry", "runs": ["a"] }), 400, "runs[0]"),
        ("/api/bulk/tasks", json!({ "action": "cancel", "filter": {} }), 400, "filter"),
        ("/api/bulk/tasks", json!({ "action": "cancel", "filter": { "qeue": "a" } }), 400, "qeue"),
        ("/api/pause", json!({ "queue": "" }), 400, "queue"),
        ("/api/pause", json!({ "name": "mail" }), 400, "name"),
        ("/api/definitions/n/start", json!({}), 400, "must"),
        ("/api/definitions/n/start", json!({ "params": { "must": null } }), 400, "must"),
        (
            "/api/definitions/n/start",
            json!({ "params": { "must": 1, "$workflow": {} } }),
            400,
            "$workflow",
        ),
        (
            "/api/definitions/n/start",
            json!({ "params": { "must": 1, "$workflow": null } }),
            400,
            "$workflow",
        ),
        ("/api/definitions/n/start", json!({ "params": { "must": 1 }, "at": "soon" }), 400, "at"),
        ("/api/definitions/m/start", json!({}), 404, "no definition"),
        ("/api/definitions/n/rollback", json!({ "version": 0 }), 400, "version"),
        (
            "/api/definitions/n/backfill",
            json!({ "from": "2026-01-02", "to": "2026-01-01" }),
            400,
            "`must` has no value",
        ),
        (
            "/api/definitions/n/backfill",
            json!({ "from": "2026-01-01", "to": "2026-01-01", "parallel": 0 }),
            400,
            "parallel",
        ),
        ("/api/definitions/n/rename", json!({ "to": "." }), 400, "to: "),
        ("/api/definitions/n/rename", json!({ "to": "n" }), 409, "to: "),
        ("/api/definitions/m/remove", json!({}), 404, "no definition"),
        ("/api/drafts", json!({ "text": "", "file": "a/b.yaml" }), 400, "file: "),
        ("/api/definitions", json!({ "text": "tasks: { a: { shel: x } }" }), 400, "text: line 1"),
        (
            "/api/drafts",
            json!({ "text": "tasks: {}", "edit": { "add": { "type": "shel" } } }),
            400,
            "edit: ",
        ),
    ] {
        site.call("POST", path, Some(body)).await.refuses(status, words);
    }
    let bearer = format!("Bearer {FULL}");
    let headers = [("authorization", &*bearer), ("content-type", "application/json")];
    site.send("POST", "/api/pause", &headers, "{".into()).await.refuses(400, "\"error\"");
    site.send("POST", "/api/pause", &headers[..1], "{}".into()).await.refuses(415, "Content-Type");
    site.send("DELETE", "/api/runs", &headers, String::new()).await.refuses(405, "\"error\"");
    let overview = site.get("/api/overview").await;
    assert_eq!(
        (&overview["queues"], &overview["paused"], &overview["schedules"]),
        (&json!([]), &json!(false), &json!([]))
    );
}

#[tokio::test]
async fn one_run_that_is_refused_does_not_stop_the_others() {
    let site = Site::new().await;
    let runs =
        [site.enqueue(Work::named("echo")).await, 999, site.enqueue(Work::named("echo")).await];
    let answer = site.post("/api/bulk/runs", json!({ "action": "cancel", "runs": runs })).await;
    assert_eq!(
        (each(&answer["acted"], "run"), each(&answer["refused"], "run")),
        (json!([runs[0], runs[2]]), json!([999]))
    );
    assert_eq!(site.queue.counts(Filter::all()).await.unwrap().of(State::Cancelled), 2);
}

#[tokio::test]
async fn an_action_counts_only_what_it_has_changed_and_a_refusal_names_tasks() {
    let site = Site::new().await;
    let fine = site.enqueue(Work::named("echo")).await;
    let chain =
        Work::named("fail").input("no").label("fetch").then(Work::named("echo").label("load"));
    let failed = site.enqueue(chain).await;
    site.work().await;
    let load = format!("/api/tasks/{}/retry", failed + 2);
    site.call("POST", &load, None)
        .await
        .refuses(409, "cannot be retried: it ended because of fetch");
    assert_eq!(site.post(&format!("/api/runs/{failed}/pause"), None).await["changed"], false);
    let both = json!({ "action": "retry", "runs": [fine, failed] });
    assert_eq!(
        site.post("/api/bulk/runs", both).await["done"],
        "Retrying 1 of 2 runs. Run 1 has no task to retry."
    );
    assert_eq!(site.get(&format!("/api/runs/{failed}")).await["paused"], false);
}

#[tokio::test]
async fn metrics_keep_names_as_text_and_count_past_a_prune() {
    let site = Site::new().await;
    site.enqueue(Work::named("a\"b\\c\n} 9").queue("q")).await;
    site.enqueue(
        Work::named("echo").then(Work::named("fail").input("no").merger(workchain::Merger::None)),
    )
    .await;
    site.work().await;
    site.queue.prune(Duration::ZERO).await.unwrap();
    let text = site.call("GET", "/metrics", None).await.text;
    assert_contains(
        &text,
        "\nworkchain_tasks{queue=\"q\",kind=\"a\\\"b\\\\c\\n} 9\",state=\"enqueued\"} 1\n",
    );
    assert_contains(
        &text,
        "# TYPE workchain_attempts_started_total counter\nworkchain_attempts_started_total 2\n",
    );
    assert_contains(&text, "\nworkchain_attempts_ended_total{outcome=\"failed\"} 1\n");
}

#[tokio::test]
async fn a_run_that_failed_with_a_task_of_another_run_has_its_error_and_its_own_page() {
    let site = Site::new().await;
    let first = site.queue.enqueue(Work::named("fail").input("no").label("fetch")).await.unwrap();
    let second = site.enqueue(Work::named("echo").label("load").after(first.work())).await;
    site.work().await;
    assert_eq!(site.get(&format!("/api/runs/{second}")).await["error"], "fetch: no");
    assert_contains(
        &site.page(&format!("/runs/{second}")).await,
        "failed because fetch of run 1 did",
    );
}

#[tokio::test]
async fn a_start_on_a_full_queue_is_refused_until_there_is_room() {
    let site = Site::new().await;
    let text = "name: small\ntasks: { a: { command: [echo, a] } }\n";
    site.post("/api/definitions", json!({ "text": text })).await;
    site.queue.set_limit("default", workchain::Limit::new().backlog(5)).await.unwrap();
    for _ in 0..5 {
        site.enqueue(Work::named("echo")).await;
    }
    site.call("POST", "/api/definitions/small/start", None).await.refuses(429, "is full");
    site.work().await;
    site.post("/api/definitions/small/start", None).await;
}

#[tokio::test]
async fn an_error_about_a_field_also_gives_its_reason_alone() {
    let site = Site::new().await;
    let none = json!({ "action": "retry", "runs": [] });
    assert_eq!(
        site.call("POST", "/api/bulk/runs", Some(none)).await.json(),
        json!({ "error": "runs: give from 1 to 1000", "reason": "give from 1 to 1000" })
    );
}

#[tokio::test]
async fn a_run_that_is_paused_during_an_edit_stays_paused_after_it() {
    let site = Site::new().await;
    let operations = workchain_flow::operations::Operations::new(&site.queue);
    for actions in [&[][..], &["pause"], &["resume", "pause"]] {
        let run = site.queue.enqueue(Work::named("a")).await.unwrap().run();
        let hold = operations.hold_for_edit(run).await.unwrap().unwrap();
        for action in actions {
            site.post(&format!("/api/runs/{run}/{action}"), None).await;
        }
        operations.end_hold(hold).await.unwrap();
        assert_eq!(site.queue.is_paused(run).await.unwrap(), !actions.is_empty(), "{actions:?}");
    }
}
