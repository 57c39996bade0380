//! workchain on PostgreSQL, with its default settings.

use std::time::Duration;

use anyhow::Result;
use harness::{BULK, OnJob, Payload};
use harness_postgres::{BYSTANDERS, Contender, JOBS};
use workchain::{Context, Filter, Queue, State, Work};

use crate::job;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Workchain(Queue);

fn bystander(n: u64) -> Work {
    let payload = Payload::new(JOBS + n);
    match n % 3 {
        0 => job(payload).delay(YEAR),
        1 => Work::named("unknown").input(payload),
        _ => job(payload).priority(-1),
    }
}

impl Contender for Workchain {
    async fn open(url: &str) -> Result<Self> {
        Ok(Self(Queue::open(url).await?))
    }

    async fn enqueue_bulk(&self, payloads: Vec<Payload>) -> Result<()> {
        Ok(self.0.enqueue_all(payloads.into_iter().map(job)).await.map(drop)?)
    }

    async fn enqueue_bystanders(&self) -> Result<()> {
        for first in (0..BYSTANDERS).step_by(10 * BULK as usize) {
            self.0.enqueue_all((first..first + 10 * BULK).map(bystander)).await?;
        }
        Ok(())
    }

    async fn work(&self, concurrency: usize, on_job: OnJob) -> Result<()> {
        let handler = move |_: Context, payload: Payload| {
            let is_timed = payload.n < JOBS;
            if is_timed {
                on_job(payload);
            }
            async move {
                // Bystanders start as the timed jobs run out, and must not count in their place.
                if !is_timed {
                    std::future::pending::<()>().await;
                }
                Ok(())
            }
        };
        let worker = self.0.worker().concurrency(concurrency).handle_named("job", handler);
        std::mem::forget(worker.start().await?);
        Ok(())
    }

    async fn succeeded(&self) -> Result<u64> {
        Ok(self.0.counts(Filter::all()).await?.of(State::Succeeded))
    }
}
