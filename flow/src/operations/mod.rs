//! Inspects and controls a queue, as the `workchain` program and the dashboard do.
//!
//! [`Operations`] reads runs, tasks, workers and schedules as plain values. Serialized with serde,
//! these values are the JSON that the program and the HTTP API return. Later versions may add fields
//! to that JSON, but will not rename any. Passwords in URLs are hidden in all the values.
//!
//! In this module, every job is called a *task*, whether a workflow or another program stored it.
//!
//! ```
//! # #[tokio::main] async fn main() -> workchain_flow::Result<()> {
//! use workchain::{Queue, State, Work};
//! use workchain_flow::operations::Operations;
//!
//! let queue = Queue::temporary().await?;
//! let run = queue.enqueue(Work::named("upload")).await?.run();
//!
//! let operations = Operations::new(&queue);
//! operations.cancel(run).await?;
//! let detail = operations.run_detail(run.into()).await?;
//! assert_eq!((&*detail.run.name, detail.run.state), ("upload", State::Cancelled));
//! # Ok(()) }
//! ```
//!
//! Every method can fail with [`Error::Queue`](crate::Error::Queue). To change deployed workflows,
//! use [`Flow`](crate::Flow) and [`Deployment`](crate::Deployment).

mod approvals;
mod control;
mod explain;
mod graph;
mod overview;
mod passwords;
mod pauses;
mod report;
mod runs;
mod schedules;
mod search;
mod signals;
mod steps;
mod tasks;
mod values;
mod workers;

use workchain::Queue;

pub use self::approvals::{Answer, Approval, GivenAnswer};
pub use self::control::is_refused_retry;
pub use self::graph::LinkedTask;
pub use self::overview::{Overview, UnfinishedTask};
pub use self::pauses::EditHold;
pub use self::report::RunReport;
pub use self::runs::{Run, RunDetail};
pub use self::schedules::Schedule;
pub use self::search::{RunPage, RunQuery, RunState};
pub use self::steps::{StepPage, TaskStep};
pub use self::tasks::{Attempt, Task, TaskDetail, TaskFilter, TaskPage};
#[cfg(feature = "openapi")]
pub use self::values::StateSchema;
pub use self::values::{Counts, Time};
pub use self::workers::Worker;
pub use crate::stored::is_shown;
pub use crate::text::without_passwords;

/// Reads the runs, tasks, workers and schedules of one queue. It also has the actions that need
/// more than one call to [`Queue`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Operations {
    queue: Queue,
    worker_command: String,
    has_local_times: bool,
}

impl Operations {
    /// Creates an `Operations` for this queue.
    pub fn new(queue: &Queue) -> Self {
        let worker_command = "workchain worker".into();
        Self { queue: queue.clone(), worker_command, has_local_times: false }
    }

    /// Sets the command that an explanation suggests when a task has no worker. The default is
    /// `workchain worker`.
    pub fn worker_command(self, command: impl Into<String>) -> Self {
        Self { worker_command: command.into(), ..self }
    }

    /// Makes explanations give times in this machine's time zone, instead of in RFC 3339 format.
    pub fn local_times(self) -> Self {
        Self { has_local_times: true, ..self }
    }
}
