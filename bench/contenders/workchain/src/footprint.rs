//! Memory, and the size of the file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::{Payload, Setup, Value, host, json};
use workchain::{Backoff, Context, Failure, Filter, Listing, Retention, State, Work};

use crate::growth::{fill, work_off};
use crate::{job, open, worker};

const MIB: f64 = (1 << 20) as f64;

fn size(setup: &Setup, suffix: &str) -> f64 {
    host::stat(&setup.path, suffix).map_or(0, |(bytes, _)| bytes) as f64
}

/// The peak memory of a process that drains `rows`, and the bytes that each finished job takes.
pub async fn backlog(setup: &Setup, rows: u64) -> Result<Value> {
    fill(&open(setup, &setup.path).await?, rows, |work| work).await?;
    let drained = setup.command("drain-backlog", &setup.path)?.output()?;
    ensure!(drained.status.success(), "the drain failed");
    let mut figures: Value = serde_json::from_slice(&drained.stdout)?;
    ensure!(figures["succeeded"] == rows, "not all finished");
    // The last to close a queue copies its log into the file.
    drop(open(setup, &setup.path).await?);
    figures["bytes"] = json!(size(setup, "") / rows as f64);
    Ok(figures)
}

pub async fn drain_backlog(setup: &Setup) -> Result<Value> {
    let queue = open(setup, &setup.path).await?;
    let succeeded =
        worker(&queue, Arc::new(drop)).run_until_idle().await?.counts().of(State::Succeeded);
    Ok(json!({ "succeeded": succeeded, "resident": host::peak_resident_mib()? }))
}

/// 5,000 jobs a second, kept for 30 seconds, while two readers of another handle list without pause.
pub async fn steady_load(setup: &Setup, seconds: u64) -> Result<Value> {
    let queue = open(setup, &setup.path).await?;
    queue.set_retention(Retention::new(Duration::from_secs(30))).await?;
    let _worker = worker(&queue, Arc::new(drop)).start().await?;
    let onlooker = open(setup, &setup.path).await?;
    let readers = [(); 2].map(|()| {
        let queue = onlooker.clone();
        tokio::spawn(async move {
            while queue.list(Listing::new(Filter::all()).limit(2000)).await.is_ok() {}
        })
    });
    let (began, mut ticks) = (Instant::now(), tokio::time::interval(Duration::from_millis(10)));
    let (mut jobs, mut largest_log, mut at_half) = (0, 0.0_f64, 0.0);
    while began.elapsed().as_secs() < seconds {
        ticks.tick().await;
        jobs += queue.enqueue_all((0..50).map(|n| job(Payload::new(n)))).await?.len();
        largest_log = largest_log.max(size(setup, "-wal"));
        if began.elapsed().as_secs() < seconds / 2 {
            at_half = size(setup, "");
        }
    }
    ensure!(readers.iter().all(|reader| !reader.is_finished()), "a reader failed");
    ensure!(queue.counts(Filter::all()).await?.unfinished() < 10_000, "the worker fell behind");
    Ok(
        json!({ "jobs": jobs, "log": largest_log / MIB, "half": at_half / MIB, "end": size(setup, "") / MIB }),
    )
}

/// The size of the file once `rows` finished jobs have been pruned.
pub async fn pruned(setup: &Setup, rows: u64) -> Result<Value> {
    let queue = open(setup, &setup.path).await?;
    fill(&queue, rows, |work| work).await?;
    work_off(&queue).await?;
    ensure!(queue.prune(Duration::ZERO).await? == rows, "not all were pruned");
    drop(queue);
    Ok(json!({ "value": size(setup, "") / MIB }))
}

/// The bytes that are stored of the attempts of a job that always fails with the same error.
pub async fn repeats(setup: &Setup, attempts: u32) -> Result<Value> {
    let queue = open(setup, &setup.path).await?;
    let work = Work::named("fails").max_attempts(attempts).backoff(Backoff::fixed(Duration::ZERO));
    let run = queue.enqueue(work).await?.run();
    let fails = |_: Context, ()| async { Err::<(), Failure>("the connection was refused".into()) };
    let _worker = queue.worker().handle_named("fails", fails).start().await?;
    queue.wait(run).await?;
    let sql = "SELECT sum(length(record)) FROM workchain_attempts";
    let db = workchain::rusqlite::Connection::open(&setup.path)?;
    Ok(json!({ "value": db.query_row(sql, [], |row| row.get::<_, i64>(0))? }))
}

/// One job at a time, for the caller to count the bytes that are written.
pub async fn enqueue_slowly(setup: &Setup, jobs: u64) -> Result<Value> {
    let queue = open(setup, &setup.path).await?;
    for n in 0..jobs {
        queue.enqueue(job(Payload::new(n))).await?;
        tokio::time::sleep(harness::LONE_PAUSE).await;
    }
    Ok(json!({}))
}
