//! effectum fixes `synchronous` at NORMAL, on a connection that cannot be reached from outside.
//! So for `full` it runs on its default rollback journal, which syncs each commit, and for `normal`
//! the file is put in WAL mode first.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use effectum::{Job, JobRunner, Queue, RunningJob, Worker};
use harness::{CONCURRENCY, Contender, Load, OnJob, Payload, Setup};
use rusqlite::Connection;

#[derive(Clone)]
struct Effectum {
    queue: Arc<Queue>,
    path: PathBuf,
}

#[derive(Clone)]
struct Shared(Effectum, Load, OnJob);

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}

fn job(payload: &Payload) -> Result<Job> {
    Ok(Job::builder("job").json_payload(payload)?.build())
}

async fn handle(job: RunningJob, Shared(queue, load, on_job): Shared) -> Result<()> {
    let payload: Payload = job.json_payload()?;
    let left = payload.n;
    on_job(payload);
    if load == Load::Chain && left > 0 {
        queue.enqueue(Payload::new(left - 1)).await?;
    }
    Ok(())
}

impl Contender for Effectum {
    async fn open(setup: &Setup, _: Load) -> Result<Self> {
        let pragma =
            |sql| Connection::open(&setup.path)?.query_row(sql, [], |row| row.get::<_, String>(0));
        if !setup.is_full {
            pragma("PRAGMA journal_mode = WAL")?;
        }
        let queue = Arc::new(Queue::new(&setup.path).await?);
        let journal = pragma("PRAGMA journal_mode")?;
        ensure!(
            journal == if setup.is_full { "delete" } else { "wal" },
            "the journal is {journal}"
        );
        Ok(Self { queue, path: setup.path.clone() })
    }

    async fn enqueue(&self, payload: Payload) -> Result<()> {
        Ok(self.queue.add_job(job(&payload)?).await.map(drop)?)
    }

    async fn enqueue_bulk(&self, payloads: Vec<Payload>) -> Result<()> {
        Ok(self.queue.add_jobs(payloads.iter().map(job).collect::<Result<_>>()?).await.map(drop)?)
    }

    async fn work(&self, load: Load, on_job: OnJob) -> Result<()> {
        let worker = Worker::builder(&self.queue, Shared(self.clone(), load, on_job));
        let runner = JobRunner::builder("job", handle).build();
        std::mem::forget(worker.max_concurrency(CONCURRENCY as u16).jobs([runner]).build().await?);
        Ok(())
    }

    async fn unfinished(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM jobs WHERE status IS NOT 'succeeded'";
        Ok(Connection::open(&self.path)?.query_row(sql, [], |row| row.get(0))?)
    }
}

fn main() -> Result<()> {
    harness::run(harness::scenario::<Effectum>)
}
