//! One attempt of one task: its values, folders, log and processes, and the traits that it calls.

mod disk;
mod files;
mod inherit;
mod kit;
mod location;
mod process;
mod remote;
mod secrets;
mod task;

pub use files::Files;
pub use kit::{
    Alert, AlertChannel, Bound, Canceller, Connection, DataSource, Dialect, OnRow, ResourceStore,
    Shape, TaskType,
};
pub use process::Process;
pub use remote::{RemoteJob, RemoteState, RemoteType, Submitted};
pub use task::Task;

pub(crate) use files::Desk;
pub(crate) use kit::{Entry, Kit};
pub(crate) use location::scheme_of;
#[cfg(feature = "http")]
pub(crate) use process::Detached;
pub(crate) use process::{LONGEST_VARIABLE, PYTHON};
pub(crate) use task::{Shop, for_good, time_of, usual_pause};
