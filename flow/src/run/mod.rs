//! One attempt of one task: its values, folders, log and processes, and the traits that it calls.

mod attempt;
mod copy;
mod disk;
mod dotenv;
mod files;
pub(crate) mod freshness;
mod inherit;
mod location;
mod matching;
mod process;
pub(crate) mod queue_alerts;
mod registry;
mod remote;
mod run_folders;
mod scope;
mod secrets;
mod task;
mod watching;

pub use files::Files;
pub use process::Process;
pub use registry::{
    Alert, AlertChannel, Bound, Canceller, Connection, DataSource, Dialect, OnRow, ResourceStore,
    Shape, TaskType,
};
pub use remote::{RemoteJob, RemoteState, RemoteType, Submitted};
pub use task::Task;

pub(crate) use attempt::{WorkerShared, attempt, clean_up, reuse};
pub(crate) use disk::random_name;
pub(crate) use dotenv::read as read_dotenv;
pub(crate) use files::WorkerDir;
pub(crate) use location::{scheme_of, without_password};
pub(crate) use matching::{
    AS_A_SHELL, matching, matching_now, matching_with, split_at_wildcard, text_of,
};
#[cfg(feature = "http")]
pub(crate) use process::Detached;
#[cfg(any(test, fuzzing))]
pub(crate) use process::check_outputs;
pub(crate) use process::{
    MAX_VARIABLE_BYTES, PYTHON, find_program, mentions, relies_on, sets_itself,
};
pub(crate) use registry::{Entry, Registry};
pub(crate) use run_folders::latest_run;
pub(crate) use scope::{Scope, built_in_of_run, pieces_without_run};
pub(crate) use secrets::{looks_secret, mask_of, read as read_secret};
pub(crate) use task::{default_pause, permanent_failure, time_of};
pub(crate) use watching::Watchers;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
