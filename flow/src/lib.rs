//! Reads workflow files, and runs them on a [workchain] queue.
//!
//! A *workflow* is a YAML or JSON file that lists tasks and says which of them depend on which. Each
//! *task* is stored in the queue as a job, and one start of a workflow is a *run*. The `workchain`
//! program is built on this crate. Use it to run workflows in your own program, or to add task types.
//!
//! This example loads a file, starts a worker, and waits for one run:
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use workchain::Queue;
//! use workchain_flow::Flow;
//!
//! let (flow, queue) = (Flow::new(), Queue::open("jobs.db").await?);
//! let workflow = flow.load("nightly.yaml")?;
//! let worker = flow.worker(&queue).await?.start().await?;
//!
//! let params = [("region".to_owned(), "eu".to_owned())].into();
//! let receipt = queue.enqueue(workflow.chain(&params)?).await?;
//! println!("{}", queue.wait(receipt.run()).await?.state());
//! worker.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! The worker needs a tokio runtime with I/O and time enabled.
//!
//! To extend what a workflow can do, implement [`TaskType`], [`RemoteType`], [`AlertChannel`],
//! [`DataSource`] or [`ResourceStore`], and register your type with a [`Flow`]. The example `extend`
//! has one of each. To inspect and control a queue as the program and the dashboard do, use the
//! module [`operations`].
//!
//! # Features
//!
//! `http`, `aws`, `email`, `postgres` and `mysql` each add a client, and `bundled` compiles SQLite
//! into your program. All of these are on by default. `openapi` adds utoipa schemas to the types in
//! [`operations`].

#![warn(clippy::print_stdout, clippy::print_stderr)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod added;
mod alerts;
mod approval;
#[cfg(feature = "aws")]
mod aws;
mod backfill;
mod deployed;
mod deployment;
mod digest;
mod edit;
mod engines;
mod error;
mod file;
mod flow;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod home;
mod import;
mod load;
#[cfg(feature = "http")]
mod net;
pub mod operations;
mod origins;
mod queue_alerts;
mod rename;
mod run;
mod sql;
mod stamp;
mod start;
mod stored;
#[cfg(feature = "http")]
mod stores;
mod sweep;
mod tasks;
mod text;
#[cfg(any(feature = "email", feature = "http", feature = "mysql"))]
mod tls;
mod triggers;

pub use added::{Added, HOLDS_SECRETS};
/// The attribute that you need to implement [`DataSource`], [`Connection`] and [`ResourceStore`].
pub use async_trait::async_trait;
pub use backfill::BackfillPlan;
pub use deployment::Deployment;
pub use edit::{Draft, DraftTask, Field, Input};
pub use error::{Error, Problem, Problems, Result};
pub use flow::Flow;
pub use home::in_home;
pub use import::{CrontabForm, Imported, Note, NoteKind};
/// The version of `jiff` whose times and zones appear in this crate's signatures.
pub use jiff;
pub use load::{Outline, Source, Workflow, check_group};
pub use origins::{Changes, Predecessor, Relation};
pub use queue_alerts::QueueAlerts;
pub use run::{
    Alert, AlertChannel, Bound, Canceller, Connection, DataSource, Dialect, Files, OnRow, Process,
    RemoteJob, RemoteState, RemoteType, ResourceStore, Shape, Submitted, Task, TaskType,
};
/// The version of `schemars` whose `JsonSchema` a task type must derive.
pub use schemars;
pub use start::{Action, Plan, Start, TaskPreview};
pub use stored::{Role, outputs_of, params_of};
pub use text::{
    Expression, JsonTemplate, Length, Mistake, Moment, Piece, SourceName, Template, counted,
    native_quoted, posix_quoted,
};
pub use triggers::{Delivery, Trigger, Triggers, Webhook, WebhookRefusal};
/// The URL type that [`ResourceStore::fetch`] receives.
pub use url::Url;
