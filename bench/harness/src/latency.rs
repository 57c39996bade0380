//! The time from an enqueue to its handler, and the cost of waiting for one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::host::{self, steady_nanos};
use crate::{Contender, Load, Payload, Setup, Value, json, until_finished};

const SAMPLES: u64 = 100;
/// Long enough to hold two of the slowest periodic check of any contender that has one.
const IDLE_TIME: Duration = Duration::from_secs(21);

/// Jobs arrive 10 to 20 ms apart, so that each finds the worker idle.
pub async fn produce(contender: &impl Contender) -> Result<Value> {
    for sample in 0..SAMPLES {
        std::thread::sleep(Duration::from_micros(10_000 + sample * 7919 % 10_000));
        contender.enqueue(Payload::new(steady_nanos())).await?;
    }
    Ok(json!({}))
}

pub async fn measure<C: Contender>(setup: &Setup, from_another_process: bool) -> Result<Value> {
    let contender = C::open(setup, Load::Latency).await?;
    let (note, mut noted) = tokio::sync::mpsc::unbounded_channel();
    let on_job = move |job: Payload| {
        let _ = note.send((steady_nanos() - job.n) as f64 / 1e6);
    };
    contender.work(Load::Latency, Arc::new(on_job)).await?;
    tokio::time::sleep(Duration::from_millis(200)).await;
    if from_another_process {
        ensure!(
            setup.command("produce", &setup.path)?.output()?.status.success(),
            "the producer failed"
        );
    } else {
        produce(&contender).await?;
    }
    let mut millis = Vec::new();
    while let Ok(Some(sample)) = tokio::time::timeout(Duration::from_secs(1), noted.recv()).await {
        millis.push(sample);
        if millis.len() as u64 == SAMPLES {
            until_finished(&contender).await?;
            millis.sort_by(f64::total_cmp);
            return Ok(json!({ "value": millis[millis.len() / 2] }));
        }
    }
    ensure!(millis.is_empty(), "only {} of {SAMPLES} jobs ran", millis.len());
    Ok(json!({ "value": null }))
}

/// A worker that is tuned as for latency, with nothing to do.
pub async fn idle<C: Contender>(setup: &Setup) -> Result<Value> {
    let contender = C::open(setup, Load::Latency).await?;
    contender.work(Load::Latency, Arc::new(drop)).await?;
    // Until threads that were started for the set-up have timed out.
    std::thread::sleep(Duration::from_secs(11));
    let files = || [host::stat(&setup.path, ""), host::stat(&setup.path, "-wal")];
    let (before, wake_ups) = (files(), host::wake_ups()?);
    std::thread::sleep(IDLE_TIME);
    // One of them is this thread's own.
    let per_second = (host::wake_ups()? - wake_ups - 1) as f64 / IDLE_TIME.as_secs_f64();
    Ok(json!({ "value": per_second, "wrote": files() != before }))
}
