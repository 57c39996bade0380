//! River on PostgreSQL, tuned from the settings of its own `riverqueue bench`.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use harness::{OnJob, Payload};
use harness_postgres::Contender;
use riverqueue::migrate::PostgresMigrator;
use riverqueue::sqlx::postgres::PgPoolOptions;
use riverqueue::sqlx::{PgPool, query_scalar};
use riverqueue::{Client, Job, QueueConfig, WorkContext, WorkOutcome, Workers};

use crate::Args;

/// River's minimum. Its benchmark has 2 ms, which is no faster at 2,000 and slower at 64.
const COOLDOWN: Duration = Duration::from_millis(1);
const POLL: Duration = Duration::from_millis(20);
const CONNECTIONS: u32 = 50;

pub struct River {
    pool: PgPool,
    client: Client,
}

impl Contender for River {
    async fn open(url: &str) -> Result<Self> {
        // The test would cost a round trip before each statement.
        let options = PgPoolOptions::new().max_connections(CONNECTIONS).test_before_acquire(false);
        let pool = options.connect(url).await?;
        PostgresMigrator::new(pool.clone()).migrate_up().await?;
        Ok(Self { client: Client::builder(pool.clone()).build()?, pool })
    }

    async fn enqueue_bulk(&self, payloads: Vec<Payload>) -> Result<()> {
        let jobs = payloads.into_iter().map(Args::from);
        Ok(self.client.insert_many::<Args, _>(jobs).await.map(drop)?)
    }

    async fn work(&self, concurrency: usize, on_job: OnJob) -> Result<()> {
        let mut workers = Workers::new();
        workers.add_fn(move |_: WorkContext, job: Job<Args>| {
            let Args { n, text } = job.args;
            on_job(Payload { n, text });
            std::future::ready(Ok::<_, Infallible>(WorkOutcome::Complete))
        })?;
        let queue = QueueConfig::new(concurrency)
            .with_fetch_cooldown(COOLDOWN)
            .with_fetch_poll_interval(POLL);
        let client = Client::builder(self.pool.clone()).workers(workers).queue("default", queue);
        client.build()?.start()?.detach();
        Ok(())
    }

    async fn succeeded(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM river_job WHERE state = 'completed'";
        Ok(query_scalar::<_, i64>(sql).fetch_one(&self.pool).await? as u64)
    }

    /// Every job has been claimed by now. This reads an index, where a count would read the table.
    async fn is_drained(&self) -> Result<bool> {
        let sql = "SELECT NOT EXISTS (SELECT FROM river_job WHERE state = 'running')";
        Ok(query_scalar(sql).fetch_one(&self.pool).await?)
    }
}
