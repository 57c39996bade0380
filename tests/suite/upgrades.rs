//! Stored work under a program that is updated, and rolled back.

use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Serialize, Deserialize, Job)]
#[job(kind = "put-object", output = String)]
struct Old {
    file: String,
}

#[derive(Serialize, Deserialize, Job)]
#[job(kind = "upload", output = String, aliases = ["put-object"], version = 2, upgrade = upgrade)]
struct New {
    paths: Vec<String>,
}

#[derive(Serialize, Deserialize, Job)]
#[job(kind = "upload", output = String, version = 3)]
struct Newest(u8);

fn upgrade(version: u32, input: Value) -> anyhow::Result<Value> {
    anyhow::ensure!(version == 1 && input["file"] != "", "it names no file");
    Ok(json!({ "paths": [input["file"]] }))
}

async fn upload(ctx: Context, job: New) -> Result<String, Failure> {
    ctx.checkpoint(1).await?;
    ctx.sleep(secs(1)).await?;
    Ok(job.paths.join("+"))
}

#[tokio::test]
async fn old_work_runs_under_its_new_name_with_its_input_upgraded() {
    let mut rig = Rig::idle().await;
    let old = rig.enqueue(Old { file: "a".into() }).await.unwrap().work();
    let broken = rig.enqueue(Old { file: "".into() }).await.unwrap().work();
    let new = rig.submit(New { paths: vec!["b".into(), "c".into()] }).await.unwrap();
    rig.start_with(|worker| worker.handle(upload).cap_kind("upload", 1)).await;
    assert_eq!(
        rig.counts(Filter::all()).await.unwrap().of(State::Running),
        1,
        "they share the cap"
    );
    rig.pass(secs(2)).await;
    assert_eq!(rig.job::<New>(old).await.unwrap().result().await.unwrap(), "a");
    assert_eq!(new.result().await.unwrap(), "b+c");
    assert_says(rig.output::<String>(broken).await, "upgraded from version 1: it names no file");
    // What is stored stays as the old program wrote it, in case that comes back.
    assert_eq!(
        rig.get(old).await.unwrap().unwrap().input::<Value>().unwrap(),
        json!({"file": "a"})
    );
}

#[tokio::test]
async fn newer_work_waits_untouched_after_a_rollback() {
    let mut rig = Rig::idle().await;
    let newest = rig.submit(Newest(7)).await.unwrap();
    rig.define(Definition::new("defined", Newest(8))).await.unwrap();
    rig.queue.start("defined", ()).await.unwrap();
    rig.start_with(|worker| worker.handle(upload)).await;
    rig.run(New { paths: Vec::new() }).await;
    rig.pass(days(1)).await;
    assert_eq!(rig.states().await, "upload:enqueued upload:enqueued upload:succeeded");
    assert_eq!(rig.why(newest.id()).await.unwrap(), [Waiting::NewerVersion(3)]);
    let info = newest.info().await.unwrap();
    assert_eq!((info.starts(), info.version()), (0, 3));
    assert_says(
        rig.edit(newest.id(), |work| work.edit_job(|_: &mut New| {})).await,
        "has version 3",
    );

    rig.crash().await;
    rig.start_with(|it| it.handle(async |_, job: Newest| Ok(job.0.to_string()))).await;
    assert_eq!(rig.output::<String>(newest.id()).await.unwrap(), "7");
}

#[tokio::test]
async fn clean_ups_and_hooks_follow_an_alias() {
    let mut rig = Rig::idle().await;
    let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let hook = async move |_, failed: FailedWork| Ok(told.send(failed.job::<New>()?.paths)?);
    let clean_up = async |_, _: CleanUp<u8>| Ok(());
    rig.start_with(|it| it.handle(upload).on_failure("upload", hook).clean_up("upload", clean_up))
        .await;
    rig.run(Work::from(Old { file: "a".into() }).timeout(MILLI).max_attempts(1)).await;
    rig.pass(secs(1)).await;
    assert_eq!(heard.recv().await.unwrap(), ["a"]);
    let expected =
        "put-object:failed put-object/clean-up:succeeded put-object/on-failure:succeeded";
    assert_eq!(rig.states().await, expected);

    let both = rig.builder().handle(upload).handle(async |_, _: Old| Ok(String::new()));
    assert_says(both.start().await, "has a handler of its own");
    assert_says(rig.builder().alias("old", "jbo").start().await, "did you mean");
}

#[tokio::test]
async fn an_edit_changes_one_thing_and_keeps_the_rest() {
    let rig = Rig::idle().await;
    let work = Work::from(Old { file: "a".into() }).tag("t").queue("net").requires("vpn").key("k");
    let work = work.max_attempts(3).delay(hours(1)).expires_after(hours(2)).metadata("m", "1");
    let id = rig.enqueue(work).await.unwrap().work();
    let rest = async || {
        let it = rig.get(id).await.unwrap().unwrap();
        let times = (it.due_at().unwrap(), it.expires_at().unwrap());
        format!(
            "{:?}",
            (
                it.tags(),
                it.queue(),
                it.requires(),
                it.key(),
                it.max_attempts(),
                times,
                it.metadata()
            )
        )
    };
    let before = rest().await;
    rig.jump(mins(5)).await.unwrap();
    assert_eq!(rig.edit(id, |work| work.priority(4)).await.unwrap(), Updated::Applied);
    let add_path = |work: Work| work.edit_job(|job: &mut New| job.paths.push("b".into()));
    let (one, other) = tokio::join!(rig.edit(id, add_path), rig.edit(id, add_path));
    one.and(other).unwrap();
    let work = rig.get(id).await.unwrap().unwrap();
    assert_eq!((work.kind(), work.version(), work.priority()), ("upload", 2, 4));
    assert_eq!(work.input::<Value>().unwrap(), json!({"paths": ["a", "b", "b"]}));
    assert_eq!(rest().await, before);
    assert_says(rig.edit(id, |work| work.max_attempts(0)).await, "max_attempts");
}

#[tokio::test]
async fn a_schedule_goes_on_after_a_rollback() {
    let mut rig = Rig::new().await;
    let hourly =
        |version| Schedule::cron("sync", "30 * * * *", "UTC").chain(job("sync").version(version));
    rig.stop().await;
    rig.errs("sync");
    rig.schedule(hourly(2)).await.unwrap();
    rig.start_with(|it| it.upgrade("job", 2, |_, input| Ok(input))).await;
    rig.pass(mins(30)).await;
    rig.stop().await;
    rig.succeeds("sync");
    rig.schedule(hourly(1)).await.unwrap();
    rig.start().await;
    rig.pass(hours(2)).await;
    assert_eq!(rig.states().await, "sync:cancelled sync:succeeded sync:succeeded");
}

#[tokio::test]
async fn an_upgrade_can_rename_the_field_for_parents() {
    #[derive(Serialize, Deserialize, Job)]
    #[job(kind = "total", output = u64, version = 2, upgrade = rename)]
    struct Total {
        #[job(parents)]
        parts: Vec<u64>,
    }
    fn rename(_: u32, input: Value) -> Result<Value, Failure> {
        Ok(json!({ "parts": input["sizes"] }))
    }
    let mut rig = Rig::idle().await;
    rig.outputs("A", json!(3));
    let old = Work::named("total").input(json!({"sizes": []})).merger(Merger::collect("sizes"));
    let chain = Chain::begin_with(jobs("A A")).then(old);
    let [stored, edited] = [rig.enqueue(&chain).await.unwrap(), rig.enqueue(&chain).await.unwrap()];
    rig.edit(edited.work(), |work| work.edit_job(|_: &mut Total| {})).await.unwrap();
    rig.start_with(|it| it.handle(async |_, job: Total| Ok(job.parts.iter().sum()))).await;
    for receipt in [stored, edited] {
        assert_eq!(rig.output::<u64>(receipt.work()).await.unwrap(), 6);
    }
}

#[tokio::test]
async fn a_job_that_may_start_only_once_is_cleaned_up_with_its_own_settings_after_an_interruption()
{
    for is_crash in [true, false] {
        let mut rig = Rig::idle().await;
        rig.set_condition("vpn", true);
        let clean_up = async |_, _: CleanUp<u8>| Ok(());
        let handlers = |it: WorkerBuilder| it.handle(upload).clean_up("upload", clean_up);
        rig.start_with(handlers).await;
        rig.run(Work::from(New { paths: Vec::new() }).at_most_once().requires("vpn")).await;
        if is_crash {
            rig.crash().await
        } else {
            rig.stop().await
        }
        rig.start_with(handlers).await;
        assert_eq!(rig.states().await, "upload:failed upload/clean-up:succeeded");
        let clean_up = rig.work("upload/clean-up").await;
        assert_eq!((clean_up.version(), clean_up.requires()), (2, &["vpn".into()][..]));
    }
}
