//! Workflow files for [workchain]: YAML in, a durable chain of tasks out. It is what the `workchain`
//! program is made of, for programs that embed it or add to it.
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
//! [`TaskType`], [`RemoteType`], [`AlertChannel`], [`DataSource`] and [`ResourceStore`] are how to add to it; the
//! example `extend` has one of each. Its workers need a tokio runtime with I/O and time enabled.
//! [`operations`] looks at a queue and steers it, as the program and the dashboard do.
//!
//! # Features
//!
//! `http`, `aws`, `email`, `postgres` and `mysql` each bring a client, and `bundled` compiles SQLite
//! in. These are on by default. `openapi` gives the views of [`operations`] their schemas for utoipa.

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
/// For implementing [`DataSource`], [`Connection`] and [`ResourceStore`].
pub use async_trait::async_trait;
pub use backfill::BackfillPlan;
pub use deployment::Deployment;
pub use edit::{Draft, DraftTask, Field, Input};
pub use error::{Error, Problem, Problems, Result};
pub use flow::Flow;
pub use home::in_home;
pub use import::{CrontabForm, Imported, Note, NoteKind};
/// The version whose times and zones are in this crate's signatures.
pub use jiff;
pub use load::{Outline, Source, Workflow, check_group};
pub use origins::{Changes, Predecessor, Relation};
pub use queue_alerts::QueueAlerts;
pub use run::{
    Alert, AlertChannel, Bound, Canceller, Connection, DataSource, Dialect, Files, OnRow, Process,
    RemoteJob, RemoteState, RemoteType, ResourceStore, Shape, Submitted, Task, TaskType,
};
/// The version whose `JsonSchema` a task type derives.
pub use schemars;
pub use start::{Action, Plan, Start, TaskPreview};
pub use stored::{Role, outputs_of, params_of};
pub use text::{Expression, JsonTemplate, Length, Mistake, Moment, Piece, SourceName, Template};
pub use triggers::{Delivery, Trigger, Triggers, Webhook, WebhookRefusal};
/// The version that [`ResourceStore::fetch`] is given.
pub use url::Url;
