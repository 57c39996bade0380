//! The task type `http`.

mod saving;

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_value_stays_within_its_place_in_a_request() {
    let (rig, web) = (Rig::new().await, Web::new(&["200"]));
    let yaml = r#"
params: { url: , v: , nl: "a\r\nx-evil: 1" }
tasks:
  json: { http: { url: "${url}/p/${v}?a=${v}", query: { b: "${v}" }, headers: { x-v: "${v}" }, json: { text: "is ${v}", n: 5, id: 007, ok: true, no: null } } }
  form: { needs: json, http: { url: "${url}", method: put, form: { f: "${v}" } } }
  header: { retries: 2, http: { url: "${url}", headers: { x-v: "${nl}" } } }
"#;
    let run = rig.run_with(yaml, &[("url", &web.url), ("v", "a/b?c&\"d\" é")]).await;
    let [json, form] = web.requests().try_into().unwrap();
    let encoded = "a%2Fb%3Fc%26%22d%22%20%C3%A9";
    assert_contains(
        &json,
        &format!("POST /p/{encoded}?a={encoded}&b={} HTTP", encoded.replace("%20", "+")),
    );
    assert_contains(&json, "x-v: a/b?c&\"d\" é\r\n");
    assert!(
        json.ends_with(
            &json!({ "text": "is a/b?c&\"d\" é", "n": 5, "id": "007", "ok": true, "no": null })
                .to_string()
        ),
        "{json}"
    );
    assert!(
        form.starts_with("PUT / ") && form.ends_with(&format!("f={}", encoded.replace("%20", "+")))
    );
    assert_eq!(run.task("header").await.state(), State::Failed);
    assert_contains(run.error("header").await, "line break");
}

#[tokio::test]
async fn the_status_and_the_body_are_checked_and_become_outputs() {
    let rig = Rig::new().await;
    let (ok, gone) = (
        Web::new(&[r#"201|{"price": 1.10, "data": {"items": [{"id": "x"}]}}"#]),
        Web::new(&["404|no such  thing"]),
    );
    let yaml = r#"
params: { ok: , gone: }
tasks:
  outputs: { http: { url: "${ok}", pick: { id: data.items.0.id }, expect: { contains: price, lacks: error } }, outputs: [status, price, id] }
  allowed: { http: { url: "${gone}", expect: [404, 410] }, outputs: body }
  status: { http: "${gone}" }
  exact: { http: { url: "${ok}", expect: 200 } }
  contains: { http: { url: "${ok}", expect: { contains: done } } }
  lacks: { http: { url: "${ok}", expect: { lacks: price } } }
  field: { http: "${ok}", outputs: prize }
"#;
    let run = rig.run_with(yaml, &[("ok", &ok.url), ("gone", &gone.url)]).await;
    assert_eq!(run.shown_outputs("outputs").await, "id=x price=1.10 status=201");
    assert_eq!(run.shown_outputs("allowed").await, "body=no such  thing");
    for (task, words) in [
        ("status", "404 Not Found: no such thing"),
        ("exact", "201"),
        ("contains", "lacks \"done\""),
        ("lacks", "holds \"price\""),
        ("field", "`prize`"),
    ] {
        assert_contains(run.error(task).await, words);
    }
}

#[tokio::test]
async fn retry_after_takes_the_place_of_the_backoff() {
    let (rig, web) = (
        Rig::new().await,
        Web::new(&[
            "429\nretry-after: 120",
            "503\nretry-after: Sun, 06 Nov 1994 08:49:37 GMT",
            "200",
        ]),
    );
    let run = rig
        .run(&format!("tasks: {{ a: {{ retries: 2, backoff: 1h, http: '{}' }} }}", web.url))
        .await;
    rig.pass(119).await;
    assert_eq!(web.requests().len(), 1);
    rig.pass(1).await;
    assert_eq!((web.requests().len(), run.state().await), (3, State::Succeeded));
}

#[tokio::test]
async fn headers_do_not_follow_a_redirect_to_another_host() {
    let (rig, other) = (Rig::new().await, Web::new(&["200"]));
    let first = Web::new(&[&format!("302\nlocation: {}", other.url)]);
    let yaml = "params: { url: }\ntasks: { plain: { http: '${url}' }, keyed: { http: { url: '${url}', headers: { x-key: k } } } }";
    assert_eq!(
        rig.run_with(yaml, &[("url", &first.url)]).await.states().await,
        "plain:succeeded keyed:failed"
    );
    assert_eq!(other.requests().len(), 1);
}

#[tokio::test]
async fn a_cancel_ends_a_request_that_gets_no_answer() {
    let (rig, silent) =
        (Rig::new().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let run = rig
        .start(
            &format!("tasks: {{ a: {{ http: 'http://{}' }} }}", silent.local_addr().unwrap()),
            &[],
        )
        .await;
    let _open = silent.accept().await.unwrap();
    rig.queue.cancel(run.id).await.unwrap();
    assert_eq!(rig.queue.wait(run.id).await.unwrap().state(), State::Cancelled);
}

#[tokio::test]
async fn a_post_is_not_turned_into_a_get_and_an_echoed_secret_is_masked() {
    let (rig, moved, echo) = (
        Rig::new().await,
        Web::new(&["301\nlocation: /new", "200"]),
        Web::new(&["404|no /?key=a%7Eb+c"]),
    );
    rig.write("key", "a~b c");
    let yaml = "params: { moved: , echo: }\nsecrets: { key: { file: key } }
tasks: { post: { http: { url: '${moved}', body: x } }, get: { http: { url: '${echo}', query: { key: '${key}' } } } }";
    let run = rig.run_with(yaml, &[("moved", &moved.url), ("echo", &echo.url)]).await;
    assert_contains(run.error("post").await, "301");
    assert_contains(&echo.requests()[0], "/?key=a%7Eb+c ");
    assert_contains(run.error("get").await, "no /?key=***");
}

#[tokio::test]
async fn an_output_with_two_meanings_is_an_error_that_names_both() {
    let (rig, web) = (Rig::new().await, Web::new(&[r#"200|{"status": "error", "body": "x"}"#]));
    let yaml = r#"
params: { url: }
tasks:
  status: { http: "${url}", outputs: status }
  body: { http: "${url}", outputs: body }
  picked: { http: { url: "${url}", pick: { status: status, code: $status } }, outputs: [status, code, other?] }
"#;
    let run = rig.run_with(yaml, &[("url", &web.url)]).await;
    assert_contains(
        run.error("status").await,
        "the HTTP status (200) or the answer's JSON field (error)",
    );
    assert_contains(run.error("body").await, "pick: { body: $body }");
    assert_eq!(run.shown_outputs("picked").await, "code=200 status=error");
}

#[tokio::test]
async fn a_request_with_no_body_says_so_and_a_failed_download_names_its_real_url() {
    let (rig, web) = (Rig::new().await, Web::new(&["404"]));
    rig.write("key", "hunter22");
    let yaml = r#"
params: { url: , day: monday }
secrets: { key: { file: key } }
tasks:
  post: { http: { url: "${url}", method: POST } }
  put: { http: { url: "${url}", method: PUT, body: "" } }
  fetch: { resources: "${url}/${day}.csv?key=${key}", shell: "true" }
"#;
    let run = rig.run_with(yaml, &[("url", &web.url)]).await;
    assert_eq!(web.requests().iter().filter(|it| it.contains("content-length: 0")).count(), 2);
    assert_contains(run.error("fetch").await, "/monday.csv?key=***: the server answered 404");
}

#[tokio::test]
async fn text_is_found_however_json_spells_it_and_not_missed_in_a_wide_charset() {
    let rig = Rig::new().await;
    let (escaped, wide) = (Web::new(&[r#"200|["Z\u00fcrich"]"#]), Web::new(&["200|b\0a\0d\0"]));
    let yaml = r#"
params: { escaped: , wide: }
tasks:
  escaped: { http: { url: "${escaped}", expect: { lacks: Zürich } } }
  wide: { http: { url: "${wide}", expect: { lacks: bad } } }"#;
    let run = rig.run_with(yaml, &[("escaped", &escaped.url), ("wide", &wide.url)]).await;
    assert_contains(run.error("escaped").await, "holds \"Zürich\"");
    assert_contains(run.error("wide").await, "cannot be told");
}
