//! What the pages hold. How they behave is tested in a browser.

use workchain::{Definition, Schedule};

use crate::support::*;

#[tokio::test]
async fn markup_stays_text_wherever_it_is_stored() {
    const MARKUP: &str = "\"'><img src=x>";
    let (site, slug) = (Site::new().await, "%22%27%3E%3Cimg%20src%3Dx%3E");
    let work = |kind: &str| {
        Work::named(kind).label(MARKUP).input(MARKUP).tag(MARKUP).queue(MARKUP).key(MARKUP)
    };
    let failed = site
        .enqueue(Chain::from(work("fail")).label(MARKUP).params(json!({ MARKUP: MARKUP })))
        .await;
    let (done, stuck) = (site.enqueue(work("echo")).await, site.enqueue(work(MARKUP)).await);
    site.work().await;
    site.queue.define(Definition::new(MARKUP, work(MARKUP)).param(MARKUP, MARKUP)).await.unwrap();
    site.queue
        .schedule(Schedule::cron(MARKUP, "0 0 1 1 *", "UTC").definition(MARKUP, ()))
        .await
        .unwrap();
    let text = json!({ "name": "file", "tasks": { MARKUP: { "shell": MARKUP }, "b": { "needs": MARKUP, "shell": "x" } } });
    site.post("/api/definitions", json!({ "text": text.to_string() })).await;

    let paths = ["/", "/runs", "/definitions", "/definitions/file", "/editor?definition=file"]
        .map(String::from);
    let runs = [failed, done, stuck].map(|run| format!("/runs/{run}"));
    let named = [format!("/definitions/{slug}"), format!("/runs?search={slug}&tag={slug}")];
    let mut pages = Vec::new();
    for path in paths.iter().chain(&runs).chain(&named) {
        pages.push(site.page(path).await);
    }
    pages.push(site.as_full("GET", &format!("/definitions/{slug}{slug}"), None).await.text);
    let edit = json!({ "set": { "task": MARKUP, "key": "when", "value": MARKUP } });
    let redraw = json!({ "text": text.to_string(), "task": MARKUP, "edit": edit });
    pages.push(
        site.as_full("POST", "/editor", Some(&redraw)).await.json()["html"]
            .as_str()
            .unwrap()
            .into(),
    );
    for page in pages {
        assert!(
            page.contains("&#60;img src=x")
                && !page.contains("<img src=x")
                && !page.contains("\"'>"),
            "{page}"
        );
    }
}

#[tokio::test]
#[cfg_attr(windows, ignore = "its tasks need bash")]
async fn neither_a_secret_nor_a_password_in_a_url_is_shown() {
    let site = Site::new().await;
    std::fs::write(site.folder.path().join("key"), "opensesame").unwrap();
    let text = "name: n\nsecrets: { key: { file: key } }\nparams: { db: 'mysql://app:hunter2@db/x' }\n\
        sources: { a: 'postgres://app:${key}@db/x', b: 'postgres://db/x?password=hunter2' }\n\
        tasks: { a: { shell: 'echo \"$key ftp://me:hunter2@host\"; exit 1' } }";
    site.post("/api/definitions", json!({ "text": text })).await;
    let run = site
        .post("/api/definitions/n/start", json!({ "params": { "db": "pg://a:hunter2@b" } }))
        .await["run"]
        .as_i64()
        .unwrap();
    site.work().await;
    let paths = [
        format!("/runs/{run}"),
        format!("/api/runs/{run}"),
        format!("/api/tasks/{}", run + 1),
        format!("/api/tasks/{}/log", run + 1),
    ];
    for path in paths.iter().map(String::as_str).chain(["/definitions/n", "/api/definitions/n"]) {
        let answer = site.with_token(READ_ONLY, "GET", path, None).await;
        assert!(
            answer.text.contains("***@")
                && !answer.text.contains("hunter2")
                && !answer.text.contains("opensesame"),
            "{answer:?}"
        );
    }
    let part = format!("/api/tasks/{}/log?from=11&to=17", run + 1);
    assert_eq!(site.call("GET", &part, None).await.text, "e:****");
    assert_contains(&site.page("/definitions/n").await, "app:${key}@db");
}

#[tokio::test]
async fn a_run_too_large_to_draw_is_summarised_in_a_small_page() {
    let site = Site::new().await;
    let run =
        site.enqueue(Chain::begin_with(vec![Work::named("a"); 5000]).then(Work::named("b"))).await;
    let page = site.page(&format!("/runs/{run}")).await;
    assert!(page.len() < 100_000 && !page.contains("class=\"graph\""));
    assert_contains(&page, "5,001 tasks");
    assert_contains(
        &site.page(&format!("/runs/{run}?state=blocked")).await,
        &format!("id=\"task:{}\"", run + 5001),
    );
    let detail = site.get(&format!("/api/runs/{run}")).await;
    assert_eq!(
        json!([detail["complete"], detail["tasks"], detail["counts"]["enqueued"]]),
        json!([false, [], 5000])
    );
}

#[tokio::test]
async fn a_run_too_large_to_draw_shows_a_failure_beyond_its_first_rows() {
    let site = Site::new().await;
    let mut works = vec![Work::named("echo"); 800];
    works.push(Work::named("fail").input("out of paper").label("print"));
    let run = site.enqueue(Chain::begin_with(works)).await;
    site.work().await;
    assert_contains(&site.page(&format!("/runs/{run}")).await, "out of paper");
    let detail = site.get(&format!("/api/runs/{run}")).await;
    assert_contains(detail["error"].as_str().unwrap(), "print: ");
    assert!(!site.page(&format!("/runs/{run}?state=skipped")).await.contains("id=\"task:"));
}

#[tokio::test]
async fn nested_tasks_are_drawn_after_their_container_without_the_internal_work() {
    let site = Site::new().await;
    let text = "name: n\ntasks:\n  twice: { loop: { max: 2, do: { wait: 0s } } }\n  \
        each: { needs: twice, for_each: { items: [a, b], do: { wait: 0s } } }\n  last: { needs: each, wait: 0s }";
    site.post("/api/definitions", json!({ "text": text })).await;
    let run = site.post("/api/definitions/n/start", None).await["run"].clone();
    site.work().await;
    let tasks = site.get(&format!("/api/runs/{run}")).await["tasks"].as_array().unwrap().clone();
    let name =
        |id: &Value| tasks.iter().find(|task| task["id"] == *id).unwrap()["name"].as_str().unwrap();
    let needs = tasks
        .iter()
        .flat_map(|task| task["needs"].as_array().unwrap().iter().map(move |need| (need, task)));
    let mut edges =
        Vec::from_iter(needs.map(|(need, task)| format!("{} > {}", name(need), name(&task["id"]))));
    edges.sort();
    let expected = [
        "each > each[a]/do",
        "each > each[b]/do",
        "each[a]/do > last",
        "each[b]/do > last",
        "twice > twice[1]/do",
        "twice[1]/do > twice[2]/do",
        "twice[2]/do > each",
    ];
    assert_eq!(edges, expected);
}
