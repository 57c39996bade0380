//! The plug-in's commands under real permissions, on Tauri's mock runtime.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tauri::ipc::{CallbackFn, CapabilityBuilder, InvokeBody};
use tauri::test::{INVOKE_KEY, MockRuntime, get_ipc_response, mock_builder};
use tauri::webview::InvokeRequest;
use tauri::{App, Manager, WebviewWindow, WebviewWindowBuilder};
use tauri_plugin_sql::{DbInstances, DbPool};
use tauri_plugin_workchain::{Builder, WorkchainExt};
use workchain::{Context, Existing, Failure, Job, State, Work, WorkId, blocking};

#[derive(Serialize, Deserialize, Job)]
#[job(kind = "order", output = String, max_attempts = 3)]
struct Order {
    item: String,
}

async fn order(ctx: Context, job: Order) -> Result<String, Failure> {
    Ok(format!("{} {}", ctx.wait_for::<u32>("amount").await?, job.item))
}

fn plugin() -> Builder<MockRuntime> {
    Builder::new(|_, worker| worker.handle(order)).job::<Order>().leave_signals_alone()
}

fn app() -> App<MockRuntime> {
    let plugin = plugin().open(|_| Ok(blocking::Queue::temporary()?));
    mock_builder().plugin(plugin.build()).build(tauri::generate_context!(test = true)).unwrap()
}

fn window(
    app: &App<MockRuntime>,
    label: &str,
    permission: &str,
    allow: &[&str],
    deny: &[&str],
) -> WebviewWindow<MockRuntime> {
    let scope = |kinds: &[&str]| Vec::from_iter(kinds.iter().map(|kind| json!({ "kind": kind })));
    let capability = CapabilityBuilder::new(label).window(label);
    app.add_capability(capability.permission_scoped(permission, scope(allow), scope(deny)))
        .unwrap();
    WebviewWindowBuilder::new(app, label, Default::default()).build().unwrap()
}

fn call(
    window: &WebviewWindow<MockRuntime>,
    command: &str,
    arguments: Value,
) -> Result<Value, Value> {
    let request = InvokeRequest {
        cmd: format!("plugin:workchain|{command}"),
        callback: CallbackFn(0),
        error: CallbackFn(1),
        url: if cfg!(windows) { "http://tauri.localhost" } else { "tauri://localhost" }
            .parse()
            .unwrap(),
        body: InvokeBody::Json(arguments),
        headers: Default::default(),
        invoke_key: INVOKE_KEY.into(),
    };
    get_ipc_response(window, request).map(|answer| answer.deserialize().unwrap())
}

fn tea() -> Value {
    json!({ "kind": "order", "input": { "item": "tea" }, "options": {} })
}

#[test]
fn a_page_enqueues_with_the_jobs_defaults_and_signals_it() {
    let app = app();
    let (page, queue) = (
        window(&app, "page", "workchain:default", &["order"], &[]),
        blocking::Queue::from(app.workchain().clone()),
    );
    let refusal =
        call(&page, "enqueue", json!({ "kind": "order", "input": { "item": 1 }, "options": {} }))
            .unwrap_err();
    assert!(refusal["message"].as_str().unwrap().contains("item: invalid type"), "{refusal}");

    let id = call(&page, "enqueue", tea()).unwrap();
    assert_eq!(
        call(&page, "signal", json!({ "kind": "order", "id": id, "name": "amount", "payload": 2 })),
        Ok(json!(true))
    );
    let work = queue.get(id.as_i64().unwrap().into()).unwrap().unwrap();
    assert_eq!(work.max_attempts(), Some(3));
    queue.wait(work.run()).unwrap();
    assert_eq!(
        call(&page, "get", json!({ "kind": "order", "id": id })).unwrap()["output"],
        "2 tea"
    );
    assert_eq!(
        call(&page, "list", json!({ "kind": "order", "selection": {} }))
            .unwrap()
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_page_spells_its_options_as_the_package_for_node_does() {
    let app = app();
    let page = window(&app, "page", "workchain:default", &["order"], &[]);
    let mut later = tea();
    later["options"] =
        json!({ "delay": 3_600_000, "unique": "tea", "existing": "append-or-replace" });
    let first = call(&page, "enqueue", later.clone()).unwrap();
    let second = call(&page, "enqueue", later).unwrap();

    let selection = json!({ "state": ["enqueued", "blocked"] });
    let listing = json!({ "kind": "order", "selection": selection, "after": second });
    let listed = call(&page, "list", listing).unwrap();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(listed[0]["id"], first);
}

#[test]
fn a_window_can_do_only_what_its_own_permissions_name() {
    let app = app();
    let list = json!({ "kind": "order", "selection": {} });
    for (label, permission, allow, deny, may_list, may_enqueue) in [
        ("all", "workchain:default", &["*"][..], &[][..], true, true),
        ("unscoped", "workchain:default", &[], &[], false, false),
        ("other", "workchain:default", &["upload"], &[], false, false),
        ("reader", "workchain:read", &["order"], &[], true, false),
        ("denied", "workchain:default", &["*"], &["order"], false, false),
    ] {
        let page = window(&app, label, permission, allow, deny);
        assert_eq!(call(&page, "list", list.clone()).is_ok(), may_list, "{label}");
        assert_eq!(call(&page, "enqueue", tea()).is_ok(), may_enqueue, "{label}");
    }
}

#[test]
fn neither_an_id_nor_a_unique_name_reaches_another_kind() {
    let app = app();
    let (page, queue) = (
        window(&app, "page", "workchain:default", &["order"], &[]),
        blocking::Queue::from(app.workchain().clone()),
    );
    let id: WorkId =
        queue.enqueue(Work::named("private").unique("sync", Existing::Keep)).unwrap().work();
    let arguments = json!({ "kind": "order", "id": id, "name": "amount", "payload": 1 });
    for command in ["cancel", "retry", "signal"] {
        assert_eq!(
            call(&page, command, arguments.clone()).unwrap_err()["kind"],
            "NotFound",
            "{command}"
        );
    }
    assert_eq!(call(&page, "get", arguments), Ok(Value::Null));
    assert_eq!(
        call(&page, "list", json!({ "kind": "order", "selection": { "id": id } })),
        Ok(json!([]))
    );
    let mut replacing = tea();
    replacing["options"] = json!({ "unique": "sync", "existing": "replace" });
    call(&page, "enqueue", replacing).unwrap();
    assert_eq!(queue.get(id).unwrap().unwrap().state(), State::Enqueued);
}

#[test]
fn the_sql_plugin_opens_the_queues_file_with_the_same_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let mut context = tauri::generate_context!(test = true);
    let url = format!("sqlite:{}", path.display());
    context.config_mut().plugins.0.insert("sql".into(), json!({ "preload": [url] }));
    let queue = blocking::Queue::open(&path).unwrap();
    queue.enqueue(Work::named("private")).unwrap();
    let app = (mock_builder().plugin(plugin().open(|_| Ok(queue)).build()))
        .plugin(tauri_plugin_sql::Builder::new().build())
        .build(context)
        .unwrap();

    let found: (String, String) = tauri::async_runtime::block_on(async {
        let DbPool::Sqlite(pool) = &app.state::<DbInstances>().inner().0.read().await[&url];
        sqlx::query_as("SELECT kind, sqlite_version() FROM workchain_view_works")
            .fetch_one(pool)
            .await
            .unwrap()
    });
    assert_eq!(found, ("private".into(), workchain::rusqlite::version().into()));
}
