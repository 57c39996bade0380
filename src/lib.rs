//! A persistent job queue that you embed in your program.
//!
//! The queue stores jobs in SQLite or PostgreSQL, with their dependencies, inputs, outputs and states, so they survive
//! a crash or a reboot. This example counts words in two jobs, and adds up the counts in a third:
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use workchain::{Chain, Job, Queue, Work};
//!
//! #[derive(Serialize, Deserialize, Job)]
//! #[job(kind = "count", output = usize)]
//! struct Count { text: String }
//!
//! #[derive(Default, Serialize, Deserialize, Job)]
//! #[job(kind = "sum", output = usize)]
//! struct Sum { #[job(parents)] counts: Vec<usize> }
//!
//! # #[tokio::main] async fn main() -> workchain::Result<()> {
//! let queue = Queue::temporary().await?; // or Queue::open("jobs.db")
//! let worker = queue
//!     .worker()
//!     .handle(async |_, job: Count| Ok(job.text.split(' ').count()))
//!     .handle(async |_, job: Sum| Ok(job.counts.iter().sum()))
//!     .start()
//!     .await?;
//!
//! let counts = ["to be", "or not to be"].map(|text| Work::from(Count { text: text.into() }));
//! let chain = |sum: Work| Chain::begin_with(counts).then(sum);
//! let sum = queue.submit_with(Sum::default(), chain).await?; // on disk when this returns
//!
//! assert_eq!(sum.result().await?, 6);
//! worker.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! - [`Queue`] stores jobs, and lets you inspect, cancel and retry them. The [`blocking`] module has a queue for
//!   programs with no async runtime.
//! - The [`Job`](trait@Job) trait gives a kind of job a Rust type. With a [`JobHandle`] you wait for one job's result.
//! - A [`Work`] describes one job to enqueue. A [`Chain`] or a [`Graph`] describes jobs that depend on each other.
//! - A [`Schedule`] starts a chain periodically. A [`Definition`] saves a chain so that you can start it by name.
//! - A [`Worker`] takes jobs from the queue and calls their handlers. Each handler gets a [`Context`].
//! - The [`testing`] module has a fake clock, so that a test can cover days in milliseconds.
//! - The [`guide`] has a page for each topic.
//!
//! Jobs run at least once: a job that was running during a crash starts again, so its handler must be safe to repeat.
//!
//! # Features
//!
//! - `bundled` (default) compiles SQLite into your program. Without it, the system's SQLite must be 3.51.3 or later.
//! - `system` (default) adds the checks for [device conditions](Condition), overload protection, and
//!   [`Work::keep_awake`].
//! - `opentelemetry` adds [middleware](guide::middleware) that carries the trace context from an enqueue to its
//!   handler.
//! - `postgres` lets you keep the queue [on a PostgreSQL server](guide::postgres), so that several machines can share
//!   it.
//! - `sqlcipher` [encrypts](guide::encryption) a queue's file. `sqlcipher-vendored-openssl` also compiles OpenSSL in.
//! - `sqlx-sqlite` and `sqlx-postgres` add `Queue::enqueue_in_sqlx`, which enqueues jobs in a sqlx transaction.
//!
//! # Stability
//!
//! The serde representations of the ids, [`State`], [`When`] and [`Condition`] are stable. Those of the other types are
//! part of the storage format, and can change with it.

#![warn(clippy::print_stdout, clippy::print_stderr)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod blocking;
mod engine;
mod error;
#[cfg(any(doc, doctest))]
pub mod guide;
mod host;
mod model;
#[cfg(feature = "postgres")]
pub mod postgres;
mod queue;
mod service;
mod store;
#[cfg(feature = "opentelemetry")]
mod telemetry;
pub mod testing;
mod worker;

pub use error::{Error, ErrorKind, Result};
pub use host::paths::data_folder;
pub use host::service::ServiceManager;
pub use model::{
    Activity, Attempt, AttemptEnd, Backfill, Backlog, Backoff, Batching, Chain, CleanUp, Condition,
    Counts, Definition, DefinitionInfo, DerivedJob, Enqueued, Existing, FailedWork, Failure,
    Filter, Graph, Job, Limit, LinkedWork, Listing, Merger, Missed, Node, Overlap, Page, Parent,
    PendingStep, Position, QueueInfo, Receipt, Received, Recipient, Remaining, Retention, RunId,
    RunInfo, RunListing, RunProgress, Schedule, ScheduleInfo, Scope, Signal, Signalled,
    SlotOutcome, SlotRecord, State, StepInfo, StepKind, StopReason, Throughput, Updated, Verdict,
    VersionDetail, VersionInfo, VersionWork, Waiting, When, WhenFull, Work, WorkDetail, WorkId,
    WorkInfo, WorkerInfo, WorkerState,
};
#[cfg(any(feature = "sqlx-sqlite", feature = "sqlx-postgres"))]
pub use queue::SqlxTransaction;
pub use queue::{Batch, Deferred, JobHandle, Queue, QueueBuilder, WakeUpInfo, Watch};
/// The version of rusqlite that [`Queue::enqueue_in`] and [`Context::commit_with`] use.
pub use rusqlite;
/// The version of serde_json whose `Value` a [merger](WorkerBuilder::merger) receives.
pub use serde_json;
pub use service::Service;
#[cfg(all(fuzzing, feature = "postgres"))]
#[doc(hidden)]
pub use store::postgres::fuzz as fuzzing;
pub use store::{Durability, EncryptionKey};
#[cfg(feature = "opentelemetry")]
pub use telemetry::OpenTelemetry;
pub use workchain_derive::Job;
pub use worker::{
    ClaimedWork, Context, Enqueue, FailsWith, Jobs, Middleware, NewWork, Next, Results, Wait,
    Worker, WorkerBuilder,
};
