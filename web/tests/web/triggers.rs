//! Webhooks, and starting a run at a task.

use crate::support::*;

const SECRET: &str = "the-secret-of-the-webhook";
const HOOKED: &str = r#"
name: my hook
triggers: { watch: "<b>inbox", webhook: { secret: { file: secret }, limit: 1KB } }
params: { file: none }
tasks:
  make: { writes: made, shell: touch made }
  tell: { needs: make, writes: told, params: { ref: "${body.ref}" }, shell: 'echo "$ref" >> told' }
"#;

/// Part of the tour of every operation.
pub async fn tour(site: &Site) {
    std::fs::write(site.folder.path().join("secret"), SECRET).unwrap();
    site.post("/api/definitions", json!({ "text": HOOKED })).await;
    let triggers = site.get("/api/triggers").await;
    assert_eq!(each(&triggers, "type"), json!(["watch", "webhook"]));
    assert_contains(&site.page("/definitions").await, "<code>webhook</code>");
    assert_contains(&site.page("/definitions/my%20hook").await, "&#60;b&#62;inbox</code>");

    let (hook, body) = (triggers[1]["path"].as_str().unwrap(), json!({ "ref": "main" }));
    site.call("POST", hook, None).await.refuses(401, "the webhook's own secret");
    site.with_token(SECRET, "POST", "/api/hooks/other", None).await.refuses(401, "own secret");
    site.with_token(SECRET, "POST", hook, Some(&json!("x".repeat(999)))).await.refuses(413, "1KB");
    for (method, path) in
        [("GET", hook), ("GET", "/api/runs"), ("POST", "/api/definitions/my%20hook/start")]
    {
        site.with_token(SECRET, method, path, None).await.refuses(401, "needs a token");
    }
    let mut runs = Vec::new();
    for root in ["", "/inner/jobs"] {
        let answer =
            site.with_token(SECRET, "POST", &format!("{root}{hook}"), Some(&body)).await.json();
        site.check(&json!({ "$ref": "#/components/schemas/Delivery" }), &answer);
        site.work().await;
        runs.push(site.get(&format!("/api/runs/{}", answer["run"])).await);
    }
    site.covered.lock().unwrap().insert(json!("deliver").to_string());
    assert_eq!(runs[1]["trigger"], "webhook");
    assert_eq!(each(&runs[1]["tasks"], "up_to_date"), json!([true, true]));
    let page = site.page(&format!("/runs/{}", runs[1]["run"])).await;
    ["up to date", "<dd>webhook</dd>", "Run from here"]
        .iter()
        .for_each(|words| assert_contains(&page, words));

    let run = site.post(&format!("/api/tasks/{}/run-from", runs[1]["tasks"][1]["id"]), None).await;
    site.work().await;
    let detail = site.get(&format!("/api/runs/{}", run["run"])).await;
    assert_eq!(
        (each(&detail["tasks"], "name"), &detail["builds_on"]),
        (json!(["tell"]), &runs[1]["run"])
    );
    assert_eq!(std::fs::read_to_string(site.folder.path().join("told")).unwrap(), "main\nmain\n");
    assert_contains(&site.page(&format!("/runs/{}", run["run"])).await, "Builds on");
}
