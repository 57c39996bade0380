//! apalis, with its pragmas on every connection, no task locks, and planner statistics.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use apalis::prelude::*;
use apalis_sqlite::{Config, SqliteStorage};
use apalis_workflow::sequential::repeat_until::RepeaterState;
use apalis_workflow::{SteppedFlow, WorkflowSink};
use futures::{Stream, StreamExt};
use harness::{CHAIN_STEPS, CONCURRENCY, Contender, Load, OnJob, Payload, Setup};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{SqlitePool, query_scalar};

type Listener = Pin<Box<dyn Stream<Item = ()> + Send + Sync>>;

#[derive(Clone)]
struct Apalis {
    pool: SqlitePool,
    listener: Arc<Mutex<Option<Listener>>>,
}

impl Apalis {
    fn storage<T>(&self) -> SqliteStorage<T> {
        SqliteStorage::new(&self.pool)
            .with_config(Config::default().queue("jobs").batch_size(CONCURRENCY).lock_tasks(false))
    }
}

/// A worker exits on any error, which would otherwise look like a hang.
fn watch<T: std::fmt::Debug>(worker: impl Future<Output = T> + Send + 'static) {
    tokio::spawn(async move { eprintln!("the worker ended: {:?}", worker.await) });
}

impl Contender for Apalis {
    async fn open(setup: &Setup, load: Load) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(&setup.path)
            .create_if_missing(true)
            .pragma("journal_mode", "wal")
            .pragma("synchronous", setup.sync())
            .pragma("temp_store", "memory")
            .pragma("cache_size", "64000")
            .pragma("journal_size_limit", "67108864");
        let (pool, listener) = if load == Load::Latency {
            let (pool, listener) = SqliteStorage::connect_with_callback(":memory:")?;
            pool.set_connect_options(options);
            (pool, Some(Box::pin(listener.ready_chunks(CONCURRENCY).map(drop)) as _))
        } else {
            (SqlitePoolOptions::new().max_connections(1).connect_with(options).await?, None)
        };
        SqliteStorage::migrations().run(&pool).await?;
        let journal: String = query_scalar("PRAGMA journal_mode").fetch_one(&pool).await?;
        setup
            .expect_pragmas(&journal, query_scalar("PRAGMA synchronous").fetch_one(&pool).await?)?;
        Ok(Self { pool, listener: Arc::new(Mutex::new(listener)) })
    }

    async fn enqueue(&self, payload: Payload) -> Result<()> {
        Ok(self.storage::<Payload>().push(payload).await?)
    }

    async fn enqueue_bulk(&self, payloads: Vec<Payload>) -> Result<()> {
        Ok(self.storage::<Payload>().push_bulk(payloads).await?)
    }

    async fn after_seeding(&self) -> Result<()> {
        // With the samples of a full ANALYZE, each acknowledgement visits every job taken so far.
        Ok(sqlx::query("PRAGMA optimize = 0x10012").execute(&self.pool).await.map(drop)?)
    }

    async fn start_chain(&self, _: u64) -> Result<()> {
        Ok(self.storage::<Payload>().push_start(Payload::new(0)).await?)
    }

    async fn work(&self, load: Load, on_job: OnJob) -> Result<()> {
        let every = |millis| Strategy::new().interval(Duration::from_millis(millis));
        let builder = WorkerBuilder::new(format!("worker-{}", std::process::id()));
        if load == Load::Chain {
            let flow = SteppedFlow::new("chain").repeat_until(
                move |payload: Payload, state: Meta<RepeaterState>| {
                    on_job(payload);
                    async move {
                        Ok::<_, BoxDynError>(
                            (state.iterations() as u64 + 1 >= CHAIN_STEPS).then_some(()),
                        )
                    }
                },
            );
            // The interval only has to find the first step, and a long one would be counted.
            watch(
                builder
                    .backend(self.storage::<Payload>().poll_with_strategy(every(10)))
                    .build(flow)
                    .run(),
            );
            return Ok(());
        }
        let handle = move |payload: Payload| {
            on_job(payload);
            async { Ok::<_, BoxDynError>(()) }
        };
        let storage = self.storage::<Payload>();
        if load == Load::Latency {
            let listener = self
                .listener
                .lock()
                .ok()
                .and_then(|mut slot| slot.take())
                .context("no listener")?;
            let strategy = every(10).stream(listener);
            watch(
                builder
                    .backend(storage.poll_with_strategy(strategy))
                    .concurrency(CONCURRENCY)
                    .build(handle)
                    .run(),
            );
        } else {
            watch(
                builder
                    .backend(storage.poll_with_strategy(every(100)))
                    .concurrency(CONCURRENCY)
                    .build(handle)
                    .run(),
            );
        }
        Ok(())
    }

    async fn unfinished(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM Jobs WHERE status != 'Done'";
        Ok(query_scalar::<_, i64>(sql).fetch_one(&self.pool).await? as u64)
    }
}

fn main() -> Result<()> {
    harness::run(harness::scenario::<Apalis>)
}
