//! The one error type of the library.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::{RunId, State, StepKind, WorkId};

mod kind;

pub use kind::ErrorKind;

/// The result of a queue operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason why an operation was refused or could not be done.
///
/// A refused operation stores nothing.
///
/// The `Errors` section of a method lists only the errors that are particular to that method. Any operation that reads
/// or writes the database can also fail with [`Busy`](Self::Busy), [`DiskFull`](Self::DiskFull),
/// [`Corrupt`](Self::Corrupt), [`Storage`](Self::Storage), [`Unreachable`](Self::Unreachable),
/// [`Denied`](Self::Denied), [`NewerFormat`](Self::NewerFormat), [`Moved`](Self::Moved), [`Gone`](Self::Gone) or
/// [`Closed`](Self::Closed).
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The chain or graph has no jobs.
    #[error("the chain is empty: it needs at least one job")]
    EmptyChain,

    /// No job has this id.
    #[error("there is no job {0}: it was never stored here, or has been pruned")]
    UnknownWork(WorkId),

    /// No run has this id.
    #[error("there is no run {0}: it was never stored here, or has been pruned")]
    UnknownRun(RunId),

    /// Nothing has the name that was given.
    #[error("there is no {what} {name:?}{}", suggestion(nearest.as_deref()))]
    #[non_exhaustive]
    UnknownName {
        /// What the name should have referred to, such as `"definition"` or `"time zone"`.
        what: &'static str,
        /// The name as it was given.
        name: String,
        /// The valid name that is most similar to `name`.
        nearest: Option<String>,
    },

    /// A value, name or run exceeds a size limit.
    #[error("{what} is too large: {size} {unit}, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// The size that was given.
        size: u64,
        /// The largest size that is accepted.
        limit: u64,
        /// The unit of `size` and `limit`.
        unit: &'static str,
    },

    /// A JSON value is nested more deeply than the limit allows.
    #[error("{what} is nested too deeply: more than the limit of {limit} levels")]
    #[non_exhaustive]
    TooDeep {
        /// What was too deep.
        what: &'static str,
        /// The deepest nesting that is accepted.
        limit: usize,
    },

    /// An option or argument cannot be used.
    #[error("invalid {what}: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// The option or argument.
        what: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// A value cannot be written as JSON.
    #[error("{what} cannot be written as JSON: {reason}")]
    #[non_exhaustive]
    Encode {
        /// The value that could not be written.
        what: &'static str,
        /// The serializer's message.
        reason: String,
    },

    /// A stored value does not fit the type that was asked for.
    #[error("{what} cannot be decoded: {reason}")]
    #[non_exhaustive]
    Decode {
        /// The value that could not be decoded.
        what: &'static str,
        /// The field, and what is wrong with it.
        reason: String,
    },

    /// The caller asked for the output of a job that has not succeeded.
    #[error("job {work} {}{}", state_in_words(*state), after_a_colon(error.as_deref()))]
    #[non_exhaustive]
    NotSucceeded {
        /// The job's id.
        work: WorkId,
        /// The job's state.
        state: State,
        /// The job's latest error. If it ended because of another job, this is that job's error.
        error: Option<String>,
    },

    /// A [step](crate::Context::step) cannot be run or recorded as the handler asks. If the handler returns this error,
    /// the job fails for good.
    #[error("the step {name:?} cannot be used: {reason}")]
    #[non_exhaustive]
    Step {
        /// The name of the step.
        name: String,
        /// What is wrong with the step.
        reason: String,
    },

    /// A child job that a step [called](crate::Context::call) did not succeed. If the handler returns this error, the
    /// calling job fails for good.
    #[error("the step {step:?} called job {work}, which {}{}", state_in_words(*state), after_a_colon(error.as_deref()))]
    #[non_exhaustive]
    ChildFailed {
        /// The name of the step.
        step: String,
        /// The child job's id.
        work: WorkId,
        /// The state in which the child job finished.
        state: State,
        /// The child job's last error.
        error: Option<String>,
    },

    /// The job has to wait in a step, so this attempt is over.
    ///
    /// The handler should return this error. The worker ignores whatever the handler returns, and calls it again when
    /// the wait has ended.
    #[error("the job is parked until one of its steps can continue")]
    Parked,

    /// The job cannot be retried at present.
    #[error("job {work} cannot be retried: {reason}")]
    #[non_exhaustive]
    NotRetryable {
        /// The job that the caller asked to retry.
        work: WorkId,
        /// What prevents the retry.
        reason: String,
    },

    /// A retry was refused because another run holds the unique name now.
    #[error("the retry is refused: another run holds the unique name {0:?}")]
    NameHeld(String),

    /// A precondition of a [`Batch`](crate::Batch) does not hold, so nothing was stored.
    #[error("the {what} {name:?} has changed since it was read; nothing was stored")]
    #[non_exhaustive]
    Changed {
        /// `"definition"`, `"schedule"` or `"record"`.
        what: &'static str,
        /// The name of the definition, schedule or record.
        name: String,
    },

    /// The enqueue would exceed the bound on the [backlog](crate::Limit::backlog) of a named queue.
    #[error("the named queue {queue:?} is full: its backlog is bounded at {limit} {unit}")]
    #[non_exhaustive]
    QueueFull {
        /// The name of the named queue.
        queue: String,
        /// The bound.
        limit: u64,
        /// The unit of `limit`: `"jobs"` or `"bytes"`.
        unit: &'static str,
    },

    /// [Middleware](crate::Middleware) has refused the enqueue, for this reason.
    #[error("the enqueue was refused: {0}")]
    Refused(Arc<dyn std::error::Error + Send + Sync>),

    /// The definition or schedule is disabled.
    #[error("{0:?} is disabled")]
    Disabled(String),

    /// The attempt has ended or its job has been taken over, so the queue ignores what the attempt writes.
    #[error("this attempt at job {0} has ended, or another worker has taken the job over")]
    Superseded(WorkId),

    /// A shutdown stopped waiting for this many attempts.
    ///
    /// Each of their jobs stays `running` until its handler has ended and the result is stored, or until the process
    /// exits. Only then can the job run again.
    #[error("{0} attempts had not ended, or could not be stored, within the grace period")]
    Stuck(usize),

    /// The path is a folder.
    #[error("{0} is a folder: give the path of a file, such as jobs.db inside it")]
    IsFolder(PathBuf),

    /// There is no queue at this path or URL, and the queue [must exist](crate::QueueBuilder::must_exist).
    #[error("there is no queue in {0}")]
    NoQueue(String),

    /// The file, or its folder, cannot be written.
    #[error("{0} is read-only, or its folder is")]
    ReadOnly(PathBuf),

    /// The file exists but is not a SQLite database, or is encrypted and no key was given. It is left unchanged.
    #[error("{0} is not a SQLite database, or it is encrypted and needs its key")]
    NotADatabase(PathBuf),

    /// The [encryption key](crate::QueueBuilder::encryption_key) does not open the file, which is left unchanged. A
    /// file that is not a database gives the same error.
    #[error("the encryption key does not open {0}")]
    WrongKey(PathBuf),

    /// The path is on a network file system. See
    /// [`allow_network_file_system`](crate::QueueBuilder::allow_network_file_system).
    #[error(
        "{path} is on a network file system ({kind}), where a second machine would damage it: \
         put the queue on a local disk"
    )]
    #[non_exhaustive]
    NetworkFileSystem {
        /// The path as it was given.
        path: PathBuf,
        /// The kind of file system, such as `nfs`.
        kind: String,
    },

    /// The file is in a folder that a host shares with a virtual machine, or that the nodes of a cluster share, and
    /// another of those machines has it open. The file is left unchanged.
    #[error(
        "{path} is in use from the other side of a shared folder, and using it from both would \
         damage it: stop the program there, or run this one there too{}",
        after_a_kill(mark.as_deref())
    )]
    #[non_exhaustive]
    SharedFolder {
        /// The file.
        path: PathBuf,
        /// The marker file to delete if the program on the other machine was killed. It is set only if that may be the
        /// case.
        mark: Option<PathBuf>,
    },

    /// The file was replaced, for example by copying a backup over it, and the old file's write-ahead log is still
    /// beside it. Both are left unchanged. Use [`restore`](crate::Queue::restore) to avoid this.
    #[error(
        "{0}-wal is left from the file that was there before {0}, and the two must not be mixed: \
         stop every program that uses the queue and put the backup in place with `restore`, or \
         if none is running, move {0}-wal and {0}-shm away"
    )]
    StaleLog(PathBuf),

    /// A [`restore`](crate::Queue::restore) was refused because this file is open.
    #[error("{0} is in use: stop every worker and program that has it open, and restore it then")]
    InUse(PathBuf),

    /// The caller asked for an in-memory database. Use [`Queue::temporary`](crate::Queue::temporary) instead.
    #[error("a queue needs a file: use Queue::temporary() for one that cleans up after itself")]
    InMemory,

    /// A later version of this library wrote the queue. The queue is left unchanged.
    #[error(
        "the queue has format {found}, and this workchain knows up to {known}: upgrade workchain"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The storage format of the queue.
        found: i64,
        /// The latest format that this version reads.
        known: i64,
    },

    /// The linked SQLite has this version, which can lose commits when several connections share a file.
    #[error(
        "SQLite {0} lacks the fix for the WAL-reset bug: link 3.51.3 or later, \
         or turn on the `bundled` feature"
    )]
    OldSqlite(String),

    /// The PostgreSQL server could not be reached when the queue was opened, or later for the whole busy timeout.
    #[error("cannot reach {address}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// The URL, without its password.
        address: String,
        /// What the network or the server said.
        reason: String,
    },

    /// The PostgreSQL server refused the login or a privilege, or its certificate was refused.
    #[error("cannot use {address}: {reason}")]
    #[non_exhaustive]
    Denied {
        /// The URL, without its password.
        address: String,
        /// What was refused.
        reason: String,
    },

    /// The queue has been moved to this address. You can still read the old queue, but you cannot change it.
    #[error("the queue has been moved to {0}")]
    Moved(String),

    /// The queue at this path or URL was deleted, moved or replaced while it was open. Its workers
    /// stop, and every call fails until the queue is opened again.
    #[error("the queue in {0} was deleted, moved or replaced while it was open")]
    Gone(String),

    /// Another connection held a lock for the whole busy timeout.
    #[error("the database is locked by another connection")]
    Busy,

    /// The disk is full. If a backup or a restore was writing a file, this is that file's disk. Otherwise it is the
    /// queue's disk.
    ///
    /// A queue needs about 10 MiB free, even to prune. Do not delete its `-wal` file to make room. See
    /// [`allow_full_disk`](crate::QueueBuilder::allow_full_disk).
    #[error("the disk is full")]
    DiskFull,

    /// The database is damaged. The library never wipes or repairs it.
    #[error("the database is damaged: {0}")]
    Corrupt(String),

    /// The database or the operating system reported some other failure.
    #[error("could not {action}")]
    #[non_exhaustive]
    Storage {
        /// What was being done.
        action: String,
        /// The failure.
        #[source]
        source: Arc<dyn std::error::Error + Send + Sync>,
    },

    /// The queue has panicked, or the async runtime has shut down while a worker was running.
    #[error("{0}")]
    Aborted(String),

    /// A [watch](crate::Watch) was read past its end.
    #[error("the watch has ended, because all of its jobs have finished")]
    WatchEnded,

    /// The queue was [closed](crate::Queue::close), or the async runtime has stopped.
    #[error("the queue is closed")]
    Closed,

    /// This process was created by `fork` while its parent had the queue open.
    ///
    /// The child process cannot use the inherited `Queue`. If the queue is a file, the child cannot open it again
    /// either.
    #[error(
        "the queue was opened before this process was forked; open it only after the fork, or close it before"
    )]
    Forked,
}

impl Error {
    pub(crate) fn invalid(what: &'static str, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Invalid { what, reason }
    }

    pub(crate) fn in_step(name: &str, reason: impl Into<String>) -> Self {
        Self::Step { name: name.to_owned(), reason: reason.into() }
    }

    pub(crate) fn step_has_changed(name: &str, was: StepKind) -> Self {
        let was = was.as_str();
        Self::in_step(
            name,
            format!("it was stored as a step of the kind {was:?}, so give it a new name"),
        )
    }

    pub(crate) fn storage(
        action: impl Into<String>,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::Storage { action: action.into(), source: Arc::new(source) }
    }

    pub(crate) fn io(action: impl Into<String>, source: std::io::Error) -> Self {
        match source.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::storage(action, source),
        }
    }

    pub(crate) fn unknown_name(
        what: &'static str,
        name: &str,
        valid: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let typed = name.to_lowercase();
        let nearest = valid
            .into_iter()
            .map(|candidate| candidate.as_ref().to_owned())
            .min_by_key(|candidate| strsim::osa_distance(&typed, &candidate.to_lowercase()));
        Self::UnknownName { what, name: name.to_owned(), nearest }
    }

    /// Whether the database failed, rather than the request being wrong.
    pub(crate) fn is_storage(&self) -> bool {
        matches!(
            self,
            Self::Busy
                | Self::DiskFull
                | Self::Corrupt(_)
                | Self::Storage { .. }
                | Self::Unreachable { .. }
                | Self::Denied { .. }
                | Self::NewerFormat { .. }
                | Self::Moved(_)
                | Self::Gone(_)
        )
    }

    /// Whether this handle of the queue can never write again.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::NewerFormat { .. } | Self::Moved(_) | Self::Gone(_))
    }

    /// Whether a caller is kept waiting for it to pass, up to the busy timeout.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Busy | Self::Unreachable { .. })
    }
}

/// The state as a clause to put after a job's name.
fn state_in_words(state: State) -> String {
    match state {
        State::Blocked | State::Enqueued | State::Running => format!("is {state}"),
        State::Succeeded | State::Failed => format!("has {state}"),
        State::Cancelled | State::Skipped => format!("was {state}"),
    }
}

fn after_a_colon(error: Option<&str>) -> String {
    error.map(|error| format!(": {error}")).unwrap_or_default()
}

fn after_a_kill(mark: Option<&Path>) -> String {
    mark.map(|mark| format!("; if it was killed there, delete {}", mark.display()))
        .unwrap_or_default()
}

fn suggestion(nearest: Option<&str>) -> String {
    nearest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}
