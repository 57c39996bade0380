//! honker is a set of primitives, so this holds the worker loop too. It deletes a job when it is
//! acknowledged, and so stores no result.

use std::sync::Arc;

use anyhow::{Context, Result};
use harness::{CONCURRENCY, Contender, Load, OnJob, Payload, Setup};
use honker::{Database, EnqueueOpts, Queue, QueueOpts};

#[derive(Clone)]
struct Honker(Arc<(Database, Queue)>);

impl Honker {
    /// One dispatcher claims a batch, runs it as tasks, and acknowledges it whole.
    fn work_in_batches(&self, runtime: &tokio::runtime::Handle, on_job: &OnJob) -> Result<()> {
        let queue = &self.0.1;
        let waker = queue.claim_waker();
        loop {
            let mut batch = queue.claim_batch("worker", CONCURRENCY as i64)?;
            if batch.is_empty() {
                batch.extend(waker.next("worker")?);
            }
            let ids: Vec<i64> = batch.iter().map(|job| job.id).collect();
            let spawn = |job: honker::Job| {
                let on_job = on_job.clone();
                runtime.spawn(async move { job.payload_as().map(|payload| on_job(payload)) })
            };
            let tasks: Vec<_> = batch.into_iter().map(spawn).collect();
            runtime.block_on(async {
                for task in tasks {
                    task.await??;
                }
                anyhow::Ok(())
            })?;
            queue.ack_batch(&ids, "worker")?;
        }
    }

    fn work_one_by_one(&self, load: Load, on_job: &OnJob) -> Result<()> {
        let queue = &self.0.1;
        let waker = queue.claim_waker();
        loop {
            let job = waker.next("worker")?.context("the watcher has gone")?;
            let payload: Payload = job.payload_as()?;
            let left = payload.n;
            on_job(payload);
            if load == Load::Chain && left > 0 {
                queue.enqueue(&Payload::new(left - 1), EnqueueOpts::default())?;
            }
            job.ack()?;
        }
    }
}

impl Contender for Honker {
    const BLOCKS: bool = true;

    async fn open(setup: &Setup, _: Load) -> Result<Self> {
        let db = Database::open(&setup.path)?;
        db.with_conn(|db| {
            db.pragma_update(None, "synchronous", setup.sync())?;
            let journal: String = db.query_row("PRAGMA journal_mode", [], |row| row.get(0))?;
            setup
                .expect_pragmas(&journal, db.query_row("PRAGMA synchronous", [], |row| row.get(0))?)
        })?;
        let queue = db.queue("jobs", QueueOpts::default());
        Ok(Self(Arc::new((db, queue))))
    }

    async fn enqueue(&self, payload: Payload) -> Result<()> {
        Ok(self.0.1.enqueue(&payload, EnqueueOpts::default()).map(drop)?)
    }

    async fn enqueue_bulk(&self, payloads: Vec<Payload>) -> Result<()> {
        let tx = self.0.0.transaction()?;
        for payload in &payloads {
            self.0.1.enqueue_tx(&tx, payload, EnqueueOpts::default())?;
        }
        Ok(tx.commit()?)
    }

    async fn work(&self, load: Load, on_job: OnJob) -> Result<()> {
        let (this, runtime) = (self.clone(), tokio::runtime::Handle::current());
        std::thread::spawn(move || {
            let ended = match load {
                Load::Drain => this.work_in_batches(&runtime, &on_job),
                _ => this.work_one_by_one(load, &on_job),
            };
            eprintln!("the worker ended: {ended:?}");
        });
        Ok(())
    }

    async fn unfinished(&self) -> Result<u64> {
        let sql =
            "SELECT (SELECT count(*) FROM _honker_live) + (SELECT count(*) FROM _honker_dead)";
        Ok(self.0.0.with_conn(|db| db.query_row(sql, [], |row| row.get::<_, i64>(0)))? as u64)
    }
}

fn main() -> Result<()> {
    harness::run(harness::scenario::<Honker>)
}
