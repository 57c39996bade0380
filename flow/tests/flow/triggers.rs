//! Watched folders, webhooks, reboots, and workflows with several schedules.

use std::time::{SystemTime, UNIX_EPOCH};

use workchain::RunListing;
use workchain_flow::{Files, Trigger, Triggers, Webhook, WebhookRefusal};

use crate::support::*;

const MEDIA: &str =
    "triggers: { watch: inbox }\ntasks: { a: { shell: 'basename \"$file\" >> ran' } }";

async fn deployed(yaml: &str) -> Rig {
    let rig = Rig::new().await;
    // So each run has finished before any file is changed.
    rig.queue.set_clock(UNIX_EPOCH + Duration::from_secs(1_500_000_000)).await.unwrap();
    std::fs::create_dir(rig.folder.path().join("inbox")).unwrap();
    rig.load(yaml).deploy(&rig.queue).await.unwrap();
    rig
}

/// Looks as a worker does that has just started, and gives the files for which runs were started.
async fn fired(rig: &Rig) -> String {
    let mut triggers = Triggers::of(&rig.queue);
    rig.write("ran", "");
    triggers.look().await.unwrap();
    rig.pass(5).await;
    triggers.look().await.unwrap();
    rig.queue.drain().await.unwrap();
    let mut names = Vec::from_iter(rig.read("ran").lines().map(str::to_owned));
    names.sort();
    names.join(" ")
}

#[tokio::test]
async fn a_file_starts_one_run_when_it_has_stopped_growing() {
    let rig = deployed(MEDIA).await;
    let (mut one, mut other) = (Triggers::of(&rig.queue), Triggers::of(&rig.queue));
    let mut both = async || one.look().await.unwrap() + other.look().await.unwrap();
    for size in 1..4 {
        rig.write("inbox/-a $(b).mp4", &"x".repeat(size));
        assert_eq!(both().await, 0);
        rig.pass(4).await;
        assert_eq!(both().await, 0);
        rig.pass(4).await;
    }
    for name in [
        "inbox/.hidden",
        "inbox/b.mp4.part",
        "inbox/c.CRDOWNLOAD",
        "inbox/~$d.xlsx",
        "inbox/deep/e",
    ] {
        rig.write(name, "x");
    }
    assert_eq!(both().await, 1);
    rig.pass(60).await;
    assert_eq!((both().await, rig.read("ran")), (0, "-a $(b).mp4\n".into()));
    let run = rig.queue.list_runs(RunListing::new()).await.unwrap().remove(0);
    let run = workchain_flow::operations::Operations::new(&rig.queue).run(&run).await.unwrap();
    assert_eq!((run.trigger, run.definition.as_deref()), (Some("watch"), Some("w")));
}

#[tokio::test]
async fn what_has_been_seen_outlasts_workers_pruning_and_changes_of_the_workflow() {
    let (rig, flow) = (deployed(MEDIA).await, Flow::new());
    rig.write("inbox/a", "1");
    assert_eq!(fired(&rig).await, "a");
    rig.queue.prune(Duration::ZERO).await.unwrap();
    Files::of(&rig.queue).tidy().await.unwrap();
    rig.write("inbox/b", "1");
    assert_eq!(fired(&rig).await, "b");

    rig.load("tasks: { a: { shell: 'true' } }").deploy(&rig.queue).await.unwrap();
    rig.write("inbox/c", "1");
    assert_eq!((fired(&rig).await, Trigger::all(&rig.queue).await.unwrap().len()), ("".into(), 0));
    flow.rollback(&rig.queue, "w", 1).await.unwrap();
    flow.rename(&rig.queue, "w", "media").await.unwrap();
    rig.queue.set_definition_enabled("media", false).await.unwrap();
    assert_eq!(fired(&rig).await, "");
    flow.enable(&rig.queue, "media").await.unwrap();
    assert_eq!(fired(&rig).await, "c");

    flow.remove(&rig.queue, "media").await.unwrap();
    rig.pass(86_400).await;
    Files::of(&rig.queue).tidy().await.unwrap();
    assert!(rig.queue.records::<serde_json::Value>("flow/trigger/").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_file_is_new_when_it_is_replaced_or_put_back_and_not_when_its_disk_comes_back() {
    let rig = deployed(MEDIA).await;
    let path = |name| rig.folder.path().join(name);
    rig.write("inbox/a", "1");
    assert_eq!(fired(&rig).await, "a");
    std::fs::set_permissions(path("inbox/a"), std::os::unix::fs::PermissionsExt::from_mode(0o600))
        .unwrap();
    assert_eq!(fired(&rig).await, "");
    rig.write("inbox/a", "22");
    assert_eq!(fired(&rig).await, "a");

    std::fs::rename(path("inbox"), path("away")).unwrap();
    assert_eq!(fired(&rig).await, "");
    let mut trigger = Trigger::all(&rig.queue).await.unwrap().remove(0);
    trigger.examine(&rig.queue).await.unwrap();
    assert_contains(trigger.problem.unwrap(), "could not watch");
    std::fs::create_dir(path("inbox")).unwrap();
    assert_eq!(fired(&rig).await, "");
    std::fs::rename(path("away"), path("inbox")).unwrap();
    assert_eq!(fired(&rig).await, "");

    std::fs::rename(path("inbox/a"), path("a")).unwrap();
    assert_eq!(fired(&rig).await, "");
    std::fs::rename(path("a"), path("inbox/a")).unwrap();
    assert_eq!(fired(&rig).await, "a");
}

#[tokio::test]
async fn a_pattern_takes_any_letter_case_and_reports_a_name_that_is_not_text() {
    let rig = deployed(&MEDIA.replace("inbox", "'inbox/Photos [2024]/*.jpg'")).await;
    rig.write("inbox/Photos [2024]/UP.JPG", "x");
    if cfg!(target_os = "linux") {
        let name = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"caf\xe9.jpg");
        std::fs::write(rig.folder.path().join("inbox/Photos [2024]").join(name), "x").unwrap();
        let mut trigger = Trigger::all(&rig.queue).await.unwrap().remove(0);
        trigger.examine(&rig.queue).await.unwrap();
        assert_contains(trigger.problem.unwrap(), "caf\u{fffd}.jpg is not UTF-8");
    }
    assert_eq!(fired(&rig).await, "UP.JPG");
}

#[tokio::test]
async fn a_webhooks_secret_is_not_taken_for_the_name_of_a_variable() {
    let rig = Rig::new().await;
    let load = |secret: &str| {
        let yaml = format!("triggers: {{ webhook: {secret} }}\ntasks: {{ a: {{ shell: x }} }}");
        Flow::new().load(rig.write("w.yaml", &yaml))
    };
    for secret in ["true", "{ secret: abcdefghijklmnopqrst }"] {
        assert_contains(load(secret).unwrap_err().to_string(), "is not written in the file");
    }
    assert!(load("HOOK_SECRET").is_ok() && load("{ secret: { env: hook } }").is_ok());
}

#[tokio::test]
async fn a_schedule_stays_disabled_when_the_list_changes_or_its_workflow_is_enabled() {
    let yaml = |hours: &[u8]| {
        let list = Vec::from_iter(hours.iter().map(|hour| format!("0 {hour} * * *")));
        format!("schedule: {list:?}\ntasks: {{ a: {{ shell: x }} }}")
    };
    let (rig, flow) = (deployed(&yaml(&[1, 2])).await, Flow::new());
    let disabled = async || {
        let all = rig.queue.schedules().await.unwrap();
        let disabled = all.iter().filter(|it| !it.is_enabled());
        Vec::from_iter(disabled.map(|it| it.cron().unwrap().0.to_owned())).join(", ")
    };
    rig.queue.set_schedule_enabled("w#2", false).await.unwrap();
    for hours in [&[5, 1, 2][..], &[2, 1], &[1, 2]] {
        rig.queue.set_definition_enabled("w", false).await.unwrap();
        rig.load(&yaml(hours)).deploy(&rig.queue).await.unwrap();
        flow.enable(&rig.queue, "w").await.unwrap();
        assert_eq!(disabled().await, "0 2 * * *", "{hours:?}");
    }
    rig.load(&yaml(&[3, 1])).deploy(&rig.queue).await.unwrap();
    assert_eq!(disabled().await, "0 3 * * *");
    let unclear = rig.load(&yaml(&[1, 7, 8])).deploy(&rig.queue).await.unwrap_err();
    assert_contains(unclear.to_string(), "`w#1` is disabled");
    rig.load(&yaml(&[1])).deploy(&rig.queue).await.unwrap();
    assert_eq!(disabled().await, "");
}

#[tokio::test]
async fn a_reboot_starts_one_run_and_a_deploy_starts_none() {
    let yaml = "triggers: { reboot: true }\ntasks: { a: { shell: echo booted >> ran } }";
    let rig = deployed(yaml).await;
    assert_eq!((fired(&rig).await, fired(&rig).await), ("booted".into(), "".into()));

    let rig = Rig::new().await;
    rig.queue.set_clock(SystemTime::now() + Duration::from_secs(2)).await.unwrap();
    rig.load(yaml).deploy(&rig.queue).await.unwrap();
    assert_eq!(fired(&rig).await, "");
}

#[tokio::test]
async fn a_webhook_needs_its_secret_bounds_its_body_and_knows_a_repeat() {
    let yaml = "triggers: { webhook: { secret: { file: secret }, limit: 20 } }\ntasks: { a: { shell: 'echo \"$body\" >> ran' } }";
    let rig = deployed(yaml).await;
    rig.write("secret", "short");
    assert!(matches!(Webhook::of(&rig.queue, "w").await, Err(WebhookRefusal::NoSecret(_))));
    assert!(matches!(Webhook::of(&rig.queue, "other").await, Err(WebhookRefusal::Unauthorized)));
    // This secret, the body below and their signature are the example in GitHub's documentation.
    rig.write("secret", "It's a Secret to Everybody\n");
    let signed = (
        "x-hub-signature-256",
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
    );
    let bearer = ("authorization", "Bearer It's a Secret to Everybody");
    let webhook = Webhook::of(&rig.queue, "w").await.unwrap();
    let send = async |headers: &[(&str, &'static str)], body: &[u8]| {
        webhook.deliver(|name| headers.iter().find(|it| it.0 == name).map(|it| it.1), body).await
    };
    for headers in [&[][..], &[("authorization", "Bearer It's a Secret")], &[signed]] {
        assert!(matches!(send(headers, b"other").await, Err(WebhookRefusal::Unauthorized)));
    }
    assert_contains(
        send(&[bearer], &[b'x'; 21]).await.unwrap_err().to_string(),
        "limit of 20 bytes",
    );
    assert!(matches!(send(&[bearer], b"\xff").await, Err(WebhookRefusal::NotText)));
    assert!(rig.queue.list_runs(RunListing::new()).await.unwrap().is_empty());

    let key = ("idempotency-key", "k");
    let keyed = [bearer, key];
    let (first, second) =
        tokio::join!(send(&keyed, b"$(reboot) ${x}"), send(&keyed, b"$(reboot) ${x}"));
    let (first, second) = (first.unwrap(), second.unwrap());
    assert!(first.run == second.run && first.repeated != second.repeated);
    rig.queue.drain().await.unwrap();
    rig.queue.prune(Duration::ZERO).await.unwrap();
    assert!(send(&[bearer, key], b"").await.unwrap().repeated);
    assert!(!send(&[signed], b"Hello, World!").await.unwrap().repeated);
    rig.pass(8 * 86_400).await;
    assert_eq!(rig.read("ran"), "$(reboot) ${x}\nHello, World!\n");
    assert!(!send(&[bearer, key], b"").await.unwrap().repeated);
}

#[tokio::test]
async fn each_of_several_schedules_has_its_own_parameters_and_follows_the_workflow() {
    let yaml = r#"
zone: UTC
params: { mode: }
schedule:
  - { cron: "0 * * * *", params: { mode: quick } }
  - { cron: "30 3 * * *", params: { mode: full } }
tasks: { a: { shell: echo $mode >> ran } }
"#;
    let (rig, flow) = (deployed(yaml).await, Flow::new());
    let names = async || {
        Vec::from_iter(rig.queue.schedules().await.unwrap().iter().map(|it| it.name().to_owned()))
    };
    // The clock starts at 02:40.
    rig.pass(2 * 3600).await;
    assert_eq!(rig.read("ran"), "quick\nfull\nquick\n");
    let day = "2017-07-01".parse().unwrap();
    assert_eq!(flow.backfill(&rig.queue, "w#2", &day, &day, 1).await.unwrap().len(), 1);
    rig.queue.drain().await.unwrap();
    assert_contains(rig.read("ran"), "quick\nfull\nquick\nfull\n");

    let clash = rig.load("name: w#2\ntasks: { a: { shell: x } }").deploy(&rig.queue).await;
    assert_contains(clash.unwrap_err().to_string(), "both a workflow and a schedule");
    rig.load("schedule: '@daily'\ntasks: { a: { shell: x } }").deploy(&rig.queue).await.unwrap();
    assert_eq!(names().await, ["w"]);
    flow.rollback(&rig.queue, "w", 1).await.unwrap();
    flow.rename(&rig.queue, "w", "load").await.unwrap();
    assert_eq!(names().await, ["load", "load#2"]);
    flow.rollback(&rig.queue, "load", 2).await.unwrap();
    assert_eq!(names().await, ["load"]);

    let unfit = rig
        .load(&yaml.replace("params: { mode: }", "params: { mode: }\ntriggers: { watch: inbox }"));
    assert_contains(
        unfit.deploy(&rig.queue).await.unwrap_err().to_string(),
        "`file` has no value, and a schedule gives none",
    );
}
