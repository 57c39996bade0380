//! A persistent job queue to embed. Work, edges, inputs, outputs and states live in SQLite, so
//! chains survive a crash or a reboot.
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
//! - [`Queue`] stores, shows and steers work. [`blocking`] has it for programs with no runtime.
//! - A [`Job`](trait@Job) is a type for one kind of work, and a [`JobHandle`] follows one to its result.
//! - [`Work`], [`Chain`] and [`Graph`] say what to do; [`Schedule`] and [`Definition`] say it again
//!   and again.
//! - A [`Worker`] runs handlers, and each gets a [`Context`].
//! - [`testing`] runs days of work in milliseconds.
//! - The [`guide`] has a page for each topic.
//!
//! Delivery is at least once: after a crash, work that was running starts again.
//!
//! # Features
//!
//! - `bundled` (default) compiles SQLite in. Without it, the system's must be 3.51.3 or later.
//! - `system` (default) has the probes for [device conditions](Condition), overload protection, and
//!   [`Work::keep_awake`].
//! - `opentelemetry` has [middleware](guide::middleware) that carries the trace context.
//! - `postgres` lets a queue be [on a PostgreSQL server](guide::postgres), for several machines.
//! - `sqlcipher` [encrypts](guide::encryption) a queue's file. `sqlcipher-vendored-openssl` also compiles OpenSSL in.
//! - `sqlx-sqlite` and `sqlx-postgres` add `Queue::enqueue_in_sqlx`, for a transaction of sqlx.
//!
//! # Stability
//!
//! The serde forms of the ids, [`State`], [`When`] and [`Condition`] are stable. Those of other types
//! are how the queue stores them, and can change with its format.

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
/// The version that [`Queue::enqueue_in`] and [`Context::commit_with`] work with.
pub use rusqlite;
/// The version whose `Value` a [merger](WorkerBuilder::merger) is given.
pub use serde_json;
pub use service::Service;
pub use store::{Durability, EncryptionKey};
#[cfg(feature = "opentelemetry")]
pub use telemetry::OpenTelemetry;
pub use workchain_derive::Job;
pub use worker::{
    ClaimedWork, Context, Enqueue, FailsWith, Jobs, Middleware, NewWork, Next, Results, Wait,
    Worker, WorkerBuilder,
};
