//! River on SQLite, with one connection and its fetch cooldown and poll interval turned down.

mod postgres;

use std::time::Duration;

use anyhow::Result;
use harness::{CONCURRENCY, Contender, Load, OnJob, Payload, Setup};
use riverqueue::migrate::SqliteMigrator;
use riverqueue::sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use riverqueue::sqlx::{SqlitePool, query_scalar};
use riverqueue::{Client, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, JobArgs, Serialize)]
#[river(kind = "job")]
struct Args {
    n: u64,
    text: String,
}

impl From<Payload> for Args {
    fn from(Payload { n, text }: Payload) -> Self {
        Self { n, text }
    }
}

#[derive(Clone)]
struct River {
    pool: SqlitePool,
    client: Client,
}

const COOLDOWN: Duration = Duration::from_millis(1);

impl Contender for River {
    async fn open(setup: &Setup, _: Load) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(&setup.path)
            .create_if_missing(true)
            .pragma("journal_mode", "wal")
            .pragma("synchronous", setup.sync())
            .busy_timeout(Duration::from_secs(5));
        let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options).await?;
        SqliteMigrator::new(pool.clone()).migrate_up().await?;
        let journal: String = query_scalar("PRAGMA journal_mode").fetch_one(&pool).await?;
        setup
            .expect_pragmas(&journal, query_scalar("PRAGMA synchronous").fetch_one(&pool).await?)?;
        Ok(Self { client: Client::builder(pool.clone()).fetch_cooldown(COOLDOWN).build()?, pool })
    }

    async fn enqueue(&self, payload: Payload) -> Result<()> {
        Ok(self.client.insert(Args::from(payload)).await.map(drop)?)
    }

    async fn enqueue_bulk(&self, payloads: Vec<Payload>) -> Result<()> {
        Ok(self
            .client
            .insert_many::<Args, _>(payloads.into_iter().map(Args::from))
            .await
            .map(drop)?)
    }

    async fn work(&self, load: Load, on_job: OnJob) -> Result<()> {
        let mut workers = Workers::new();
        workers.add_fn(move |context: WorkContext, job: Job<Args>| {
            let Args { n, text } = job.args;
            on_job(Payload { n, text });
            async move {
                if let (Load::Chain, 1.., Some(client)) = (load, n, context.client()) {
                    client.insert(Args::from(Payload::new(n - 1))).await?;
                }
                Ok::<_, riverqueue::Error>(WorkOutcome::Complete)
            }
        })?;
        let poll = if load == Load::Latency { COOLDOWN } else { 10 * COOLDOWN };
        let queue = QueueConfig::new(CONCURRENCY as _).with_fetch_poll_interval(poll);
        let client = Client::builder(self.pool.clone()).workers(workers).fetch_cooldown(COOLDOWN);
        client.queue("default", queue).build()?.start()?.detach();
        Ok(())
    }

    async fn unfinished(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM river_job WHERE state != 'completed'";
        Ok(query_scalar::<_, i64>(sql).fetch_one(&self.pool).await? as u64)
    }
}

fn main() -> Result<()> {
    if harness_postgres::is_asked_for() {
        return harness_postgres::run::<postgres::River>();
    }
    harness::run(harness::scenario::<River>)
}
