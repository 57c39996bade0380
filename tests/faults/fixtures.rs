//! Stored files of every format, which each later version must open whole and run to the end.
//!
//! `WORKCHAIN_WRITE_FIXTURE=1 cargo test --test faults fixtures` writes that of the current format;
//! under `.ci/servers` and with `-- --ignored`, that of PostgreSQL.
//! A fixture carries, in a table of its own, what the API showed when it was written; and each work
//! has a tag that says how it is to end.
//!
//! With a folder in `WORKCHAIN_EXCHANGE`, the test also opens the files that other processors have left there.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::round::*;
use crate::support::*;

/// Long enough that no deadline in a fixture passes.
const AGES: std::time::Duration = days(300_000);

#[tokio::test]
async fn every_stored_format_opens_whole_and_runs_to_the_end() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let (_scratch, fresh) = new_path();
    write_fixture(&fresh).await;
    let format = number(
        &rusqlite::Connection::open(&fresh).unwrap(),
        "SELECT version FROM workchain_format",
    );
    let stored = |format| folder.join(format!("format-{format}.db"));
    if is_switched_on("WORKCHAIN_WRITE_FIXTURE") {
        fs::copy(&fresh, stored(format)).unwrap();
    }
    for format in 1..=format {
        assert!(stored(format).exists(), "format {format} has no fixture: see {}", file!());
    }
    let (_copy, current) = copy_of(&stored(format));
    assert_eq!(schema(&current), schema(&fresh), "the schema has changed, and its format has not");

    let mut of_other_processors = Vec::new();
    if let Some(exchange) = std::env::var_os("WORKCHAIN_EXCHANGE").map(PathBuf::from) {
        of_other_processors.extend(exchange.read_dir().unwrap().map(|file| file.unwrap().path()));
        fs::copy(&fresh, exchange.join(format!("{}.db", std::env::consts::ARCH))).unwrap();
    }
    for fixture in (1..=format).map(stored).chain([fresh]).chain(of_other_processors) {
        eprintln!("{}", fixture.display());
        let (_copy, path) = copy_of(&fixture);
        let queue = Queue::open(&path).await.unwrap();
        assert_is_whole(&queue).await;
        unless_hung(run_to_the_end(&queue)).await;
    }
}

pub fn copy_of(fixture: &Path) -> (tempfile::TempDir, PathBuf) {
    let (folder, path) = new_path();
    fs::write(&path, fs::read(fixture).unwrap()).unwrap();
    (folder, path)
}

/// The statements, without their comments and layout.
fn schema(path: &Path) -> Vec<String> {
    let db = rusqlite::Connection::open(path).unwrap();
    let sql = "SELECT sql FROM sqlite_schema WHERE name GLOB 'workchain_*' ORDER BY name";
    let bare = |sql: String| {
        let code = sql.lines().map(|line| line.split_once("--").map_or(line, |(code, _)| code));
        code.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    };
    db.prepare(sql)
        .unwrap()
        .query_map([], |row| row.get(0).map(bare))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

async fn assert_is_whole(queue: &Queue) {
    queue.check().await.unwrap();
    let then: String =
        connect(queue).query_row("SELECT json FROM shown", [], |row| row.get(0)).unwrap();
    assert_still_shows(&shown(queue).await, &serde_json::from_str(&then).unwrap(), "");
}

/// Later versions may show more.
pub fn assert_still_shows(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, then)| {
                assert_still_shows(&now[key], then, &format!("{path}/{key}"))
            });
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

pub async fn all_works(queue: &Queue) -> Page {
    queue.list(Listing::new(Filter::all()).limit(usize::MAX)).await.unwrap()
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// All that the API shows. Old fixtures hold these keys, so add to them and rename none.
pub async fn shown(queue: &Queue) -> Value {
    let mut shown = json!({
        "works": {},
        "limit": queue.limit("limited").await.unwrap() == limit(),
        "retention": queue.retention().await.unwrap() == Retention::forever(),
        "paused": queue.is_paused(Scope::queue("paused")).await.unwrap(),
    });
    for work in all_works(queue).await {
        let work = queue.get(work.id()).await.unwrap().unwrap();
        let run = queue.get_run(work.run()).await.unwrap().unwrap();
        let attempt = |it: &Attempt| {
            json!([
                millis(it.started_at()),
                millis(it.ended_at()),
                format!("{:?}", it.end()),
                it.errors()
            ])
        };
        let step =
            |it: &StepInfo| json!([it.name(), millis(it.ended_at()), it.value::<Value>().unwrap()]);
        let steps = queue.steps(work.id(), 0, usize::MAX).await.unwrap();
        let times = [Some(work.created_at()), work.due_at(), work.started_at(), work.finished_at()];
        shown["works"][work.id().to_string()] = json!({
            "state": [work.state().as_str(), work.is_stopping()],
            "names": [work.kind(), work.label(), work.queue(), work.unique_name(), work.key(), work.tags()],
            "requires": work.requires().iter().map(Condition::as_str).collect::<Vec<_>>(),
            "options": [work.priority(), format!("{:?}", work.when()), work.max_attempts()],
            "attempts": [work.attempts(), work.generation(), work.error()],
            "history": work.history().iter().map(attempt).collect::<Vec<_>>(),
            "times": times.map(|time| time.map(millis)),
            "links": [work.parents(), work.children(), work.expanded_from(), work.cause()],
            "input": work.input::<Value>().unwrap(),
            "output": work.output::<Value>().ok(),
            "checkpoint": work.checkpoint::<Value>().unwrap(),
            "log": queue.log(work.id(), 0, u64::MAX).await.unwrap(),
            "steps": steps.iter().map(step).collect::<Vec<_>>(),
            "progress": work.progress::<Value>().unwrap(),
            "run": [run.id(), run.state().as_str(), run.is_paused(), run.displaced_by()],
            "origin": [run.definition(), run.schedule(), run.scheduled_for().map(millis)],
        });
    }
    for it in queue.definitions().await.unwrap() {
        let saved: Vec<_> =
            it.versions().iter().map(|version| millis(version.saved_at())).collect();
        shown["definitions"][it.name()] = json!([it.version(), it.is_enabled(), saved]);
    }
    for it in queue.schedules().await.unwrap() {
        let slots: Vec<_> =
            it.history().map(|it| [it.slot(), it.last_slot()].map(millis)).collect();
        let timing = json!([it.interval(), it.cron(), it.next_slot().map(millis)]);
        shown["schedules"][it.name()] = json!([it.is_enabled(), it.definition(), timing, slots]);
    }
    shown
}

fn limit() -> Limit {
    Limit::new().running(5).running_per_key(1).rate(100, mins(1))
}

fn ends(label: &str, state: State) -> Work {
    job(label).tag(format!("ends {state}"))
}

fn succeeds(label: &str) -> Work {
    ends(label, State::Succeeded)
}

pub async fn run_to_the_end(queue: &Queue) {
    let before = all_works(queue).await;
    queue.resume(Scope::queue("paused")).await.unwrap();
    for work in &before {
        queue.resume(work.run()).await.unwrap();
    }
    let echo = |ctx: Context, input: Value| async move {
        let (checkpoint, params) = (ctx.last_checkpoint::<Value>()?, ctx.params::<Value>()?);
        Ok(json!({ "input": input, "checkpoint": checkpoint, "params": params }))
    };
    let tidy = |_: Context, it: CleanUp<u32>| async move {
        if it.checkpoint == Some(7) { Ok(()) } else { Err(Verdict::fail("no checkpoint").into()) }
    };
    let worker = queue
        .worker()
        .handle_named("job", echo)
        .handle_named("other", echo)
        .handle_named("steps", in_steps)
        .clean_up("other", tidy);
    let worker = worker.merger("count", |_, parents| Ok(parents.len()));
    let worker = worker.condition("gpu", true).condition(Condition::Charging, true);
    assert_eq!(worker.run_until_idle().await.unwrap().unfinished(), 0);
    queue.check().await.unwrap();

    let after = all_works(queue).await;
    for work in &after {
        let end = work.tags().iter().find_map(|tag| tag.strip_prefix("ends "));
        assert_eq!(work.state().as_str(), end.unwrap_or("succeeded"), "{work:?}");
    }
    for old in before.iter().filter(|work| work.state().is_finished()) {
        let now = queue.get(old.id()).await.unwrap().unwrap();
        assert_eq!(now.finished_at(), old.finished_at(), "it ran again: {old:?}");
    }
    let output = async |label: &str| {
        let work = after.iter().rfind(|work| work.label() == label).unwrap();
        queue.output::<Value>(work.id()).await.unwrap()
    };
    assert_eq!(output("running").await["checkpoint"], json!({ "done": 3 }));
    assert_eq!(output("gathers").await["input"]["n"], json!([0, 1]));
    assert_eq!(output("counts").await["input"], 2);
    assert_eq!(output("version 2").await["params"], json!({ "size": 3, "who": "cron" }));
    // Format 1 has no steps.
    if let Some(caller) = after.iter().find(|work| work.label() == "calls") {
        assert_eq!(output("calls").await, json!([2020, 1, false, 2]));
        let repeat = Signal::new(caller.id(), "go", 3).key("1");
        assert_eq!(queue.send(repeat).await.unwrap(), Signalled::Duplicate);
    }
    let count = |page: &Page, label| page.iter().filter(|work| work.label() == label).count();
    assert_eq!(count(&after, "slot"), count(&before, "slot") + 2, "the slots that were missed");
    assert_eq!(count(&after, "other/clean-up"), 2);
}

pub async fn write_fixture(path: &Path) {
    let mut rig = Rig::idle_on_file().await;
    // In the past, so that all its waits are over when it is opened under the real clock.
    rig.set_clock(at("2020-01-06T00:00Z")).await.unwrap();
    rig.set_retention(Retention::forever()).await.unwrap();
    rig.set_limit("limited", limit()).await.unwrap();
    rig.pause(Scope::queue("paused")).await.unwrap();
    let tidy = |_: Context, _: CleanUp<u32>| async { Err(Verdict::snooze(days(1)).into()) };
    rig.start_with(|worker| {
        worker.concurrency(64).handle_named("steps", in_steps).clean_up("other", tidy)
    })
    .await;
    add_finished_work(&rig).await;
    add_definitions_and_schedules(&rig).await;
    add_unfinished_work(&rig).await;
    add_parked_work(&rig).await;
    // Nothing can drain from here on.
    rig.hangs("stopping");
    let stopping = ends("stopping", State::Cancelled).unique("fenced", Existing::Keep);
    rig.enqueue(stopping).await.unwrap();
    rig.started("stopping").await;
    rig.enqueue(succeeds("behind a stop").unique("fenced", Existing::Replace)).await.unwrap();
    assert_has_every_phase(&rig).await;

    let db = connect(&rig);
    db.execute("CREATE TABLE shown (json TEXT)", []).unwrap();
    db.execute("INSERT INTO shown VALUES (?)", [shown(&rig).await.to_string()]).unwrap();
    rig.backup(path).await.unwrap();
}

async fn add_finished_work(rig: &Rig) {
    rig.outputs("large", json!({ "text": "é".repeat(3000) }));
    rig.run(succeeds("large").input(json!({ "text": "x".repeat(5000) })).tag("a tag")).await;
    rig.on("fails", |_| async { Err(Verdict::fail("no good").with_output(1).into()) });
    let fallen = [ends("falls", State::Failed), succeeds("rescues").when(When::AnyFailed)];
    rig.run(ends("fails", State::Failed).then(fallen)).await;
    rig.run(ends("fails", State::Failed).may_fail().then(succeeds("goes-on"))).await;
    rig.on("branches", |ctx| async move { Ok(json!(ctx.branch(["chosen"]))) });
    rig.run(succeeds("branches").then([succeeds("chosen"), ends("skipped", State::Skipped)])).await;
    rig.fails("retried");
    rig.run(succeeds("retried")).await;
    rig.succeeds("retried");
    rig.retry_work("retried").await.unwrap();
    rig.takes("times out", days(1));
    rig.run(ends("times out", State::Failed).timeout(secs(1)).max_attempts(1)).await;
    rig.pass(secs(1)).await;
}

async fn add_definitions_and_schedules(rig: &Rig) {
    let version =
        |label| Definition::new("report", succeeds(label)).param("size", 3).required_param("who");
    rig.define(version("version 1")).await.unwrap();
    rig.queue.start("report", json!({ "who": "me" })).await.unwrap();
    rig.define(version("version 2")).await.unwrap();
    rig.define(Definition::new("disabled", job("never"))).await.unwrap();
    rig.set_definition_enabled("disabled", false).await.unwrap();

    let end = rig.now() + days(2);
    let nightly = Schedule::cron("nightly", "0 3 * * *", "Europe/Berlin").ending(end);
    rig.schedule(nightly.definition("report", json!({ "who": "cron" }))).await.unwrap();
    let hourly = Schedule::every("hourly", hours(1)).flex(mins(50)).ending(end);
    rig.schedule(hourly.missed(Missed::All(2)).overlap(Overlap::Wait).chain(succeeds("slot")))
        .await
        .unwrap();
    rig.schedule(Schedule::every("off", days(1)).starting(end).chain(job("never"))).await.unwrap();
    rig.set_schedule_enabled("off", false).await.unwrap();
    rig.drain().await.unwrap();
    rig.jump(hours(5)).await.unwrap();
    rig.drain().await.unwrap();
    rig.takes("slot", days(1));
    rig.backfill("hourly", rig.now() - hours(12), rig.now() - hours(10), 1).await.unwrap();
}

async fn add_unfinished_work(rig: &Rig) {
    rig.on("running", |ctx| async move {
        ctx.log("three are done");
        ctx.checkpoint(json!({ "done": 3 })).await?;
        ctx.progress("3 of 5")?;
        Ok(json!(ctx.sleep(days(1)).await?))
    });
    rig.outputs("gives", json!({ "n": 1 }));
    let running = succeeds("running").queue("limited").key("k").timeout(AGES).deadline(AGES);
    let joins = [
        succeeds("gathers").input(json!({ "n": 0 })).merger(Merger::Arrays),
        succeeds("counts").merger(Merger::custom("count")),
        succeeds("at last").merger(Merger::None).when(When::AllFinished),
        ends("no rescue", State::Skipped).when(When::AnyFailed),
    ];
    rig.run(
        Chain::begin_with([running, succeeds("gives")]).then(joins).unique("line", Existing::Keep),
    )
    .await;
    rig.run(succeeds("appended").when(When::AllFinished).unique("line", Existing::Append)).await;
    rig.run(succeeds("held").queue("limited").key("k")).await;
    rig.takes("once", days(1));
    let sibling = ends("sibling", State::Cancelled).requires("no worker has this");
    rig.run(Chain::begin_with([ends("once", State::Failed).at_most_once(), sibling]).fail_fast())
        .await;

    rig.on(
        "expands",
        |ctx| async move { Ok(json!(ctx.expand(succeeds("added").delay(days(1)))?)) },
    );
    rig.run(succeeds("expands").then(succeeds("after the expansion"))).await;
    rig.errs("backs off");
    rig.run(
        succeeds("backs off").unlimited_attempts().backoff(Backoff::linear(hours(1)).jitter(0.5)),
    )
    .await;
    rig.run(succeeds("ready").priority(-5).requires("gpu").requires(Condition::Charging)).await;
    rig.update(rig.id("ready").await, succeeds("ready").priority(5).requires("gpu")).await.unwrap();
    rig.run(succeeds("in a paused queue").queue("paused").requires(Condition::Charging)).await;
    rig.pause(rig.run(succeeds("paused").requires("gpu")).await.run()).await.unwrap();
    for work in [ends("displaced", State::Cancelled), succeeds("debounced")] {
        rig.run(work.delay(mins(5)).unique("latest", Existing::Coalesce).longest_wait(hours(1)))
            .await;
    }

    // One clean-up is owed already, and one will be when its work is found dead.
    let remote = |label, end| Work::named("other").label(label).tag(format!("ends {end}"));
    rig.on("snoozes", |ctx| async move {
        ctx.checkpoint(7).await?;
        Err(Verdict::snooze(days(1)).into())
    });
    rig.run(remote("snoozes", State::Cancelled)).await;
    rig.cancel_work("snoozes").await;
    rig.on("remote", |ctx| async move {
        ctx.checkpoint(7).await?;
        Ok(json!(ctx.sleep(days(1)).await?))
    });
    rig.run(remote("remote", State::Failed).at_most_once()).await;
}

/// The caller is parked in its call, with one signal received and one stored. Its child waits for a signal.
async fn add_parked_work(rig: &Rig) {
    let caller = rig.run(Work::named("steps").label("calls")).await.work();
    for number in [1, 2] {
        rig.send(Signal::new(caller, "go", number).key(number.to_string())).await.unwrap();
    }
    rig.drain().await.unwrap();
}

async fn in_steps(ctx: Context, (): ()) -> Result<Value, Failure> {
    if ctx.label() == "is called" {
        return Ok(json!(ctx.wait_for::<()>("never").timeout(days(1)).await?.is_some()));
    }
    let year = async || Ok(1970 + millis(ctx.now()) / days(365).as_millis() as u64);
    let (year, first) = (ctx.step("year", year).await?, ctx.wait_for::<u32>("go").await?);
    let child: bool = ctx.call_work("child", Work::named("steps").label("is called")).await?;
    Ok(json!([year, first, child, ctx.wait_for::<u32>("go").step("second").await?]))
}

async fn assert_has_every_phase(rig: &Rig) {
    let (works, mut reasons) = (all_works(rig).await, Vec::new());
    for work in &works {
        reasons.push(format!("{:?} {:?}", work.state(), rig.why(work.id()).await.unwrap()));
    }
    assert!(works.iter().any(WorkInfo::is_stopping));
    let phases = "Running Succeeded Failed Cancelled Skipped Parents Expansion Until Paused(Run \
                  Paused(Queue EarlierRun StoppingHandler KeyLimit Condition Signal Child";
    for phase in phases.split(' ') {
        assert!(
            reasons.iter().any(|reason| reason.contains(phase)),
            "{phase} is not in {reasons:?}"
        );
    }
}
