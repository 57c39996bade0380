//! The async door: [`Queue`]. This file stores work; those beside it look, steer and schedule.

mod builder;
mod looking;
mod scheduling;
mod steering;
mod watch;

use std::fmt;
use std::path::Path;

pub use builder::QueueBuilder;
pub use watch::Watch;

use crate::Result;
use crate::engine::Engine;
use crate::model::{Chain, Plan, Receipt};
use crate::worker::WorkerBuilder;

/// A persistent queue in one SQLite file.
///
/// It is cheap to clone, and clones share one writer, so open a file once in a process and pass
/// clones around. Any number of processes on one machine can have the file open. The queue closes
/// when the last clone and the last worker are gone.
///
/// A write that has been sent to the writer is made even if its future is dropped.
#[derive(Clone)]
pub struct Queue {
    pub(crate) engine: Engine,
}

impl Queue {
    /// Opens the queue in this file, which can be the application's own database. The file, its
    /// folder and the queue's tables are created if they are missing.
    ///
    /// # Errors
    /// [`IsFolder`](crate::Error::IsFolder), [`ReadOnly`](crate::Error::ReadOnly),
    /// [`NotADatabase`](crate::Error::NotADatabase), [`InMemory`](crate::Error::InMemory),
    /// [`NetworkFileSystem`](crate::Error::NetworkFileSystem) and
    /// [`OldSqlite`](crate::Error::OldSqlite). A file that is refused is left as it was.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(path).await
    }

    /// A queue in a temporary folder, which is deleted when the queue closes.
    pub async fn temporary() -> Result<Self> {
        Self::builder().temporary().await
    }

    /// Options for opening a queue.
    pub fn builder() -> QueueBuilder {
        QueueBuilder::new()
    }

    /// The database file, as an absolute path with links resolved.
    pub fn path(&self) -> &Path {
        self.engine.path()
    }

    /// Begins to put together a worker, which runs this queue's work in this process.
    pub fn worker(&self) -> WorkerBuilder {
        WorkerBuilder::new(self.engine.clone())
    }

    /// Stores a [`Work`](crate::Work), a [`Chain`] or a [`Graph`](crate::Graph) as one run, whole or
    /// not at all. It is on disk when this returns.
    ///
    /// # Errors
    /// [`EmptyChain`](crate::Error::EmptyChain); [`UnknownWork`](crate::Error::UnknownWork) for a
    /// parent that is not stored; [`TooLarge`](crate::Error::TooLarge),
    /// [`TooDeep`](crate::Error::TooDeep) and [`Encode`](crate::Error::Encode) for a value or name;
    /// [`Invalid`](crate::Error::Invalid) for an option.
    pub async fn enqueue(&self, chain: impl Into<Chain>) -> Result<Receipt> {
        let plan = Plan::new(chain.into())?;
        self.engine.write(plan.weight(), move |txn| txn.enqueue(&plan)).await
    }

    /// Stores each chain as a run of its own, all in one commit or none at all.
    ///
    /// # Errors
    /// Those of [`enqueue`](Self::enqueue), for the first chain that is wrong.
    pub async fn enqueue_all(
        &self,
        chains: impl IntoIterator<Item = impl Into<Chain>>,
    ) -> Result<Vec<Receipt>> {
        let plans =
            chains.into_iter().map(|chain| Plan::new(chain.into())).collect::<Result<Vec<_>>>()?;
        let weight = plans.iter().map(Plan::weight).sum();
        self.engine
            .write(weight, move |txn| plans.iter().map(|plan| txn.enqueue(plan)).collect())
            .await
    }

    /// Stores a run within the application's own open transaction on the queue's file, so that it
    /// commits or rolls back with the application's rows. It blocks, as the connection does.
    ///
    /// The receipt's ids are provisional until the commit, and the run is as durable as that
    /// connection's settings make it. Begin the transaction as `IMMEDIATE`: SQLite cannot wait for
    /// the write lock in one that has already read. Other writes to the queue wait until it ends.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let queue = workchain::blocking::Queue::temporary()?;
    /// use workchain::Work;
    /// use workchain::rusqlite::{Connection, TransactionBehavior};
    ///
    /// let mut db = Connection::open(queue.path())?;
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
    /// Those of [`enqueue`](Self::enqueue), after which the transaction is as it was, and
    /// [`Invalid`](crate::Error::Invalid) if it is on another file or is not open.
    pub fn enqueue_in(
        &self,
        transaction: &rusqlite::Connection,
        chain: impl Into<Chain>,
    ) -> Result<Receipt> {
        self.engine.enqueue_in(transaction, &Plan::new(chain.into())?)
    }

    /// Copies the whole file, the application's tables included, while it is in use. The copy is
    /// of one moment, and opens as a queue of its own.
    ///
    /// # Errors
    /// [`Invalid`](crate::Error::Invalid) if something is already at that path.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        self.engine.back_up(to.as_ref()).await
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("path", &self.path()).finish_non_exhaustive()
    }
}
