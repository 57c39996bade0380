//! The async interface, [`Queue`]. This file stores jobs. The files beside it query, control and schedule them.

mod batch;
mod builder;
mod checked;
mod control;
mod job_handle;
mod progress;
mod queries;
mod records;
mod restoring;
mod scheduling;
mod signals;
#[cfg(any(feature = "sqlx-sqlite", feature = "sqlx-postgres"))]
mod sqlx_transaction;
mod wake_up;
mod watch;

use std::fmt;
use std::path::{Path, PathBuf};

pub use batch::{Batch, Deferred};
pub use builder::QueueBuilder;
pub use job_handle::JobHandle;
#[cfg(any(feature = "sqlx-sqlite", feature = "sqlx-postgres"))]
pub use sqlx_transaction::SqlxTransaction;
pub use wake_up::WakeUpInfo;
pub use watch::Watch;

use self::checked::{Apply, Checked};
use crate::Result;
use crate::engine::{CommitThread, Engine};
use crate::model::{Chain, Plan, Receipt};
use crate::worker::{Context, Listeners, Middleware, MiddlewareList, WorkerBuilder};

/// A persistent job queue, stored in one SQLite file or on a PostgreSQL server.
///
/// A `Queue` is cheap to clone, and its clones share one thread that does the writing. Open the queue once in each
/// process and pass clones around. Any number of processes can have the same queue open, but for a SQLite file they
/// must all be on one machine. The queue closes when its last clone and its last worker are dropped, or when you call
/// [`close`](Self::close).
///
/// Once a method has passed its change to the writer thread, the change is made even if you drop the method's future.
///
/// Each method lists its own errors. [`Error`](crate::Error) describes the further errors that any method can return.
#[derive(Clone)]
pub struct Queue {
    pub(crate) engine: Engine,
    pub(crate) middleware: MiddlewareList,
}

impl Context {
    /// Returns the queue that this job is in, so that the handler can read or control other jobs.
    ///
    /// Whatever the handler stores through this queue stays stored, even if the attempt then fails. To store a job only
    /// if the attempt succeeds, use [`enqueue`](Self::enqueue).
    ///
    /// A blocking handler can convert the result to a [`blocking::Queue`](crate::blocking::Queue) with `into`.
    pub fn queue(&self) -> Queue {
        let middleware = self.services().middleware.clone();
        Queue { engine: self.handlers_engine().clone(), middleware }
    }
}

impl Queue {
    /// Opens the queue in a SQLite file, and creates the file, its folder and the queue's tables if they are missing.
    /// The file can be your application's own database.
    ///
    /// With the feature `postgres`, you can pass a `postgres://` URL instead of a path. See
    /// [the guide](crate::guide::postgres).
    ///
    /// # Errors
    /// A file can be refused with [`IsFolder`](crate::Error::IsFolder), [`ReadOnly`](crate::Error::ReadOnly),
    /// [`NotADatabase`](crate::Error::NotADatabase), [`InMemory`](crate::Error::InMemory),
    /// [`NetworkFileSystem`](crate::Error::NetworkFileSystem), [`SharedFolder`](crate::Error::SharedFolder),
    /// [`StaleLog`](crate::Error::StaleLog) or [`OldSqlite`](crate::Error::OldSqlite). A refused file is left
    /// unchanged.
    ///
    /// A URL can fail with [`Invalid`](crate::Error::Invalid), [`Unreachable`](crate::Error::Unreachable) or
    /// [`Denied`](crate::Error::Denied). None of these errors contains the password.
    pub async fn open(path_or_url: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(path_or_url).await
    }

    /// Opens a new queue in a temporary folder, which is deleted when the queue closes.
    ///
    /// # Errors
    /// Fails with the same errors as [`open`](Self::open).
    pub async fn temporary() -> Result<Self> {
        Self::builder().temporary().await
    }

    /// Returns a builder for opening a queue with options.
    pub fn builder() -> QueueBuilder {
        QueueBuilder::new()
    }

    /// Closes the queue for all its clones.
    ///
    /// This [shuts down](crate::Worker::shutdown) their workers, commits the writes that are already under way, and
    /// closes the connections. After that, every call except `close` fails with [`Closed`](crate::Error::Closed).
    ///
    /// Dropping the last clone also closes the queue, but waits at most 2 seconds for it to close.
    ///
    /// # Errors
    /// Returns [`Stuck`](crate::Error::Stuck) if a handler does not end. The queue then stays open, so that no other
    /// process starts the same job.
    pub async fn close(&self) -> Result<()> {
        self.engine.close().await
    }

    /// Returns the absolute path of the queue's file, with symbolic links resolved, or `None` for a PostgreSQL queue.
    pub fn path(&self) -> Option<&Path> {
        self.engine.database().path()
    }

    /// Returns the queue's path, or its URL without the password, for use in messages.
    pub fn address(&self) -> String {
        self.engine.database().address()
    }

    /// Returns a path on this machine where your program can keep its own files about this queue. It does not create
    /// the folder.
    ///
    /// For the file `jobs.db`, the path is `jobs.db-NAME` in the same folder. For a PostgreSQL queue, it is in the
    /// user's [data folder](crate::data_folder).
    pub fn local_folder(&self, name: &str) -> PathBuf {
        self.engine.coordination().named(name)
    }

    /// Returns the time on the queue's clock. A PostgreSQL queue uses the server's clock.
    pub fn now(&self) -> std::time::SystemTime {
        self.engine.clock().now()
    }

    /// Returns whether the queue has a fake clock that only a test moves. This is only for workchain-flow.
    #[doc(hidden)]
    pub fn has_test_clock(&self) -> bool {
        !self.engine.clock().runs()
    }

    /// Returns a builder for a worker, which runs this queue's jobs in this process.
    pub fn worker(&self) -> WorkerBuilder {
        WorkerBuilder::new(self.engine.clone(), self.middleware.clone())
    }

    /// Adds middleware, which from now on runs around the enqueues and attempts of this queue, its clones and their
    /// workers. Middleware is not stored, so each process must add its own.
    pub fn add_middleware(&self, middleware: impl Middleware) {
        self.middleware.add(middleware);
    }

    /// Stores a [job](crate::Job), a [`Work`](crate::Work), a [`Chain`] or a [`Graph`](crate::Graph) as one run.
    ///
    /// Either all of its jobs are stored or none is. The run is on disk when this call returns.
    ///
    /// # Errors
    /// - [`EmptyChain`](crate::Error::EmptyChain) if there is no job to store.
    /// - [`UnknownWork`](crate::Error::UnknownWork) if a parent is not stored.
    /// - [`TooLarge`](crate::Error::TooLarge), [`TooDeep`](crate::Error::TooDeep) or [`Encode`](crate::Error::Encode)
    ///   if a value or a name cannot be stored.
    /// - [`Invalid`](crate::Error::Invalid) if an option is invalid.
    /// - [`QueueFull`](crate::Error::QueueFull) if the run would exceed a named queue's limit on its backlog.
    /// - [`Refused`](crate::Error::Refused) if middleware refuses the run.
    pub async fn enqueue(&self, chain: impl Into<Chain>) -> Result<Receipt> {
        self.enqueue_plan(Plan::new(chain.into())?).await
    }

    async fn enqueue_plan(&self, mut plan: Plan) -> Result<Receipt> {
        let listeners = self.middleware.before_enqueue(&mut plan)?;
        let weight = plan.weight();
        let stored =
            self.engine.write_on(CommitThread::Either, weight, move |txn| txn.enqueue(&plan));
        listeners.telling(stored.await)
    }

    /// Makes one change, and returns once it is committed.
    async fn make<T: Send + 'static>(&self, change: Checked<impl Apply<T>>) -> Result<T> {
        self.engine.write(change.weight, change.apply).await
    }

    /// For an enqueue within the application's own transaction.
    pub(crate) fn plan(&self, chain: Chain) -> Result<(Plan, Listeners)> {
        let mut plan = Plan::new(chain)?;
        self.middleware.before_enqueue(&mut plan).map(|listeners| (plan, listeners))
    }

    /// Stores each chain as a separate run, in one commit. Either all of the runs are stored or none is.
    ///
    /// # Errors
    /// Returns the error that [`enqueue`](Self::enqueue) would return for the first chain that is refused.
    pub async fn enqueue_all(
        &self,
        chains: impl IntoIterator<Item = impl Into<Chain>>,
    ) -> Result<Vec<Receipt>> {
        let mut plans =
            chains.into_iter().map(|chain| Plan::new(chain.into())).collect::<Result<Vec<_>>>()?;
        let listeners = self.middleware.before_enqueues(&mut plans)?;
        let weight = plans.iter().map(Plan::weight).sum();
        let stored: Result<Vec<_>> = (self.engine)
            .write(weight, move |txn| plans.iter().map(|plan| txn.enqueue(plan)).collect())
            .await;
        for (place, listeners) in listeners.into_iter().enumerate() {
            listeners.tell(stored.as_ref().map(|receipts| &receipts[place]));
        }
        stored
    }

    /// Stores a run inside your application's open transaction on the queue's SQLite file, so that the run commits or
    /// rolls back together with your own rows. This call blocks, like any call on the connection.
    ///
    /// Begin the transaction as `IMMEDIATE`, because SQLite cannot wait for the write lock in a transaction that has
    /// already read. Other writes to the queue wait until your transaction ends.
    ///
    /// The ids in the receipt are provisional until you commit. The settings of your connection decide how durable the
    /// run is.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let queue = workchain::blocking::Queue::temporary()?;
    /// use workchain::Work;
    /// use workchain::rusqlite::{Connection, TransactionBehavior};
    ///
    /// let mut db = Connection::open(queue.path().ok_or("not a file")?)?;
    /// db.execute("CREATE TABLE orders (item TEXT)", [])?;
    ///
    /// let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    /// tx.execute("INSERT INTO orders VALUES ('tea')", [])?;
    /// queue.enqueue_in(&tx, Work::named("confirm").input(tx.last_insert_rowid()))?;
    /// tx.commit()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Fails with the same errors as [`enqueue`](Self::enqueue), which leave the transaction unchanged. Returns
    /// [`Invalid`](crate::Error::Invalid) if the transaction is on another file or is not open.
    pub fn enqueue_in(
        &self,
        transaction: &rusqlite::Connection,
        chain: impl Into<Chain>,
    ) -> Result<Receipt> {
        let (plan, listeners) = self.plan(chain.into())?;
        listeners.telling(self.engine.change_in(transaction, &plan))
    }

    /// Stores a run inside your application's transaction on the queue's PostgreSQL database, as
    /// [`enqueue_in`](Self::enqueue_in) does for SQLite.
    ///
    /// Other writes to the queue continue meanwhile, unless they need a unique name, a key or a parent that this run
    /// uses. If you drop the future, the transaction is left unchanged.
    ///
    /// # Errors
    /// Fails with the same errors as [`enqueue`](Self::enqueue), which leave the transaction unchanged. Returns
    /// [`Invalid`](crate::Error::Invalid) if the transaction is on another database, or if it is stricter than
    /// `READ COMMITTED` and the chain uses `unique`, `key` or `after`.
    #[cfg(feature = "postgres")]
    pub async fn enqueue_in_postgres(
        &self,
        transaction: &mut tokio_postgres::Transaction<'_>,
        chain: impl Into<Chain>,
    ) -> Result<Receipt> {
        let (plan, listeners) = self.plan(chain.into())?;
        listeners.telling(self.engine.change_in_postgres(transaction, plan).await)
    }

    /// Moves the whole queue to a path or URL that holds no queue yet.
    ///
    /// The ids, unfinished jobs, schedules, history and logs are all kept. The copy is read back and compared with the
    /// original before it is committed. Afterwards you can still read the old queue, but any change to it fails with
    /// [`Moved`](crate::Error::Moved).
    ///
    /// # Errors
    /// Fails with the same errors as [`open`](Self::open). Returns [`Invalid`](crate::Error::Invalid) if a worker is
    /// running or the destination holds another queue. After any error the queue is still in its old place, and you can
    /// try the move again.
    pub async fn move_to(&self, path_or_url: impl AsRef<Path>) -> Result<()> {
        self.engine.move_to(path_or_url.as_ref()).await
    }

    /// Copies the queue to a new SQLite file, even while the queue is in use.
    ///
    /// The copy is a snapshot of one moment. You can open it as a separate queue, or put it back with
    /// [`restore`](Self::restore). The copy of a SQLite queue includes your application's tables in the same file.
    ///
    /// # Errors
    /// Returns [`Invalid`](crate::Error::Invalid) if something already exists at that path.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        self.engine.back_up(to.as_ref()).await
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("address", &self.address()).finish_non_exhaustive()
    }
}
