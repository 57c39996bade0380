//! The one error type of the library.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::{RunId, State, StepKind, WorkId};

mod kind;

pub use kind::ErrorKind;

/// The result of a queue operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation was refused or could not be done.
///
/// A refused operation stores nothing. Any operation that reads or writes the database can also
/// fail with [`Busy`](Self::Busy), [`DiskFull`](Self::DiskFull), [`Corrupt`](Self::Corrupt),
/// [`Storage`](Self::Storage), [`Unreachable`](Self::Unreachable), [`Denied`](Self::Denied),
/// [`NewerFormat`](Self::NewerFormat), [`Moved`](Self::Moved), [`Gone`](Self::Gone) or
/// [`Closed`](Self::Closed); the `Errors` section of a method lists only what is particular to it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The chain or graph holds no work.
    #[error("the chain is empty: it needs at least one work")]
    EmptyChain,

    /// No work has this id.
    #[error("there is no work {0}: it was never stored here, or has been pruned")]
    UnknownWork(WorkId),

    /// No run has this id.
    #[error("there is no run {0}: it was never stored here, or has been pruned")]
    UnknownRun(RunId),

    /// A name refers to nothing.
    #[error("there is no {what} {name:?}{}", suggestion(nearest.as_deref()))]
    #[non_exhaustive]
    UnknownName {
        /// What the name should have referred to, such as `"definition"` or `"time zone"`.
        what: &'static str,
        /// The name as it was given.
        name: String,
        /// The valid name that is most like it.
        nearest: Option<String>,
    },

    /// A value, name or run is past a stated limit.
    #[error("{what} is too large: {size} {unit}, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// Its size.
        size: u64,
        /// The largest size that is accepted.
        limit: u64,
        /// What `size` and `limit` count.
        unit: &'static str,
    },

    /// A JSON value is nested past the limit.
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
        /// Which value.
        what: &'static str,
        /// The serializer's message.
        reason: String,
    },

    /// A stored value does not fit the type that was asked for.
    #[error("{what} does not decode: {reason}")]
    #[non_exhaustive]
    Decode {
        /// Which value.
        what: &'static str,
        /// The field, and what is wrong with it.
        reason: String,
    },

    /// The output of a work was asked for, and it has not succeeded.
    #[error("work {work} is {state}{}", error.as_ref().map(|error| format!(": {error}")).unwrap_or_default())]
    #[non_exhaustive]
    NotSucceeded {
        /// The work.
        work: WorkId,
        /// Its state.
        state: State,
        /// Its latest error, or that of the work that it fell with.
        error: Option<String>,
    },

    /// A [step](crate::Context::step) cannot be run or recorded as the handler asks. A handler that passes
    /// this on fails for good.
    #[error("the step {name:?} cannot be used: {reason}")]
    #[non_exhaustive]
    Step {
        /// Its name.
        name: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A child job that a step has [called](crate::Context::call) did not succeed. A handler that passes this
    /// on fails for good.
    #[error("the step {step:?} called work {work}, which is {state}{}", error.as_ref().map(|error| format!(": {error}")).unwrap_or_default())]
    #[non_exhaustive]
    ChildFailed {
        /// The name of the step.
        step: String,
        /// The child.
        work: WorkId,
        /// How it has ended.
        state: State,
        /// Its last error.
        error: Option<String>,
    },

    /// The job has to wait in a step, so this attempt is over. The handler should return this. Whatever it
    /// returns is ignored, and it runs again when the wait has ended.
    #[error("the job is parked until one of its steps can go on")]
    Parked,

    /// The work cannot be retried as things stand.
    #[error("work {work} cannot be retried: {reason}")]
    #[non_exhaustive]
    NotRetryable {
        /// The work that was asked for.
        work: WorkId,
        /// What stands in the way.
        reason: String,
    },

    /// A retry was refused because another run holds the unique name now.
    #[error("the retry is refused: another run holds the name {0:?}")]
    NameHeld(String),

    /// A precondition of a [`Batch`](crate::Batch) does not hold, so nothing was stored.
    #[error("the {what} {name:?} has changed since it was read; nothing was stored")]
    #[non_exhaustive]
    Changed {
        /// `"definition"`, `"schedule"` or `"record"`.
        what: &'static str,
        /// Its name.
        name: String,
    },

    /// The enqueue would take a named queue past the bound on its [backlog](crate::Limit::backlog).
    #[error("the queue {queue:?} is full: its backlog is bounded at {limit} {unit}")]
    #[non_exhaustive]
    QueueFull {
        /// Its name.
        queue: String,
        /// The bound.
        limit: u64,
        /// `"works"` or `"bytes"`.
        unit: &'static str,
    },

    /// [Middleware](crate::Middleware) has refused the enqueue, for this reason.
    #[error("the enqueue was refused: {0}")]
    Refused(Arc<dyn std::error::Error + Send + Sync>),

    /// The definition or schedule is disabled.
    #[error("{0:?} is disabled")]
    Disabled(String),

    /// The attempt no longer holds its work, so what it writes is ignored.
    #[error("this attempt no longer holds work {0}")]
    Superseded(WorkId),

    /// A shutdown gave up waiting. The work stays `running` until its handler has ended and the
    /// result is stored, or the process exits; then it can run again.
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

    /// The file exists and holds something else. It is left as it was.
    #[error("{0} is not a SQLite database, or it is encrypted and needs its key")]
    NotADatabase(PathBuf),

    /// The [encryption key](crate::QueueBuilder::encryption_key) does not open the file, which is left as it was.
    /// A file that is no database at all looks the same.
    #[error("the encryption key is not that of {0}")]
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

    /// The file is in a folder that is shared with a virtual machine or a cluster, and the other
    /// side has it open. It is left as it was.
    #[error(
        "{path} is in use from the other side of a shared folder, and using it from both would \
         damage it: stop the program there, or run this one there too{}",
        after_a_kill(mark.as_deref())
    )]
    #[non_exhaustive]
    SharedFolder {
        /// The file.
        path: PathBuf,
        /// If the other side may only have been killed, the file to delete in that case.
        mark: Option<PathBuf>,
    },

    /// The file was replaced, as by a backup that was copied over it, and the log of the old one is
    /// still beside it. Both are left as they were. [`restore`](crate::Queue::restore) avoids this.
    #[error(
        "{0}-wal is left from the file that was there before {0}, and the two must not be mixed: \
         stop every program that uses the queue and put the backup in place with `restore`, or \
         if none is running, move {0}-wal and {0}-shm away"
    )]
    StaleLog(PathBuf),

    /// A [`restore`](crate::Queue::restore) was refused because this file is open.
    #[error("{0} is in use: stop every worker and program that has it open, and restore it then")]
    InUse(PathBuf),

    /// An in-memory database was asked for.
    #[error("a queue needs a file: use Queue::temporary() for one that cleans up after itself")]
    InMemory,

    /// The queue was written by a later version of this library. It is left as it was.
    #[error("the queue has format {found}, and this workchain knows up to {known}: upgrade it")]
    #[non_exhaustive]
    NewerFormat {
        /// The format of the file.
        found: i64,
        /// The latest format that this version reads.
        known: i64,
    },

    /// The linked SQLite can lose commits when several connections share a file.
    #[error(
        "SQLite {0} lacks the fix for the WAL-reset bug: link 3.51.3 or later, \
         or turn on the `bundled` feature"
    )]
    OldSqlite(String),

    /// The PostgreSQL server could not be reached, at the open or for the whole busy timeout.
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

    /// The queue has been moved to this address. What is left here can be read, and not changed.
    #[error("the queue has been moved to {0}")]
    Moved(String),

    /// The queue at this path or URL was deleted, moved or replaced while it was open. Its workers
    /// stop, and every call fails until the queue is opened again.
    #[error("the queue in {0} was deleted, moved or replaced while it was open")]
    Gone(String),

    /// Another connection held a lock for the whole busy timeout.
    #[error("the database is locked by another connection")]
    Busy,

    /// There is no room to write: on the disk of the file that a backup or restore is making, or
    /// else on the queue's. A queue needs about 10 MiB free, also to prune. Its `-wal` file must not
    /// be deleted to make room. See [`allow_full_disk`](crate::QueueBuilder::allow_full_disk).
    #[error("the disk is full")]
    DiskFull,

    /// The database is damaged. It is never wiped or repaired.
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

    /// The queue has panicked, or the async runtime has shut down under a worker.
    #[error("{0}")]
    Aborted(String),

    /// A [watch](crate::Watch) was read past its end.
    #[error("the watch has ended, as all that it follows has finished")]
    WatchEnded,

    /// The queue was [closed](crate::Queue::close), or the async runtime has stopped.
    #[error("the queue is closed")]
    Closed,

    /// This process is a child of `fork`, and its parent had the queue open. A child can use neither
    /// that handle nor, for a file, a new one.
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

fn after_a_kill(mark: Option<&Path>) -> String {
    mark.map(|mark| format!("; if it was killed there, delete {}", mark.display()))
        .unwrap_or_default()
}

fn suggestion(nearest: Option<&str>) -> String {
    nearest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}
