//! Sending signals, and reading a job's steps.

use serde::Serialize;

use super::{Queue, checked};
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::engine::CommitThread;
use crate::model::{Recipient, Signal, Signalled, StepInfo, WorkId};

impl Queue {
    /// Sends a signal to one job, which you identify by its id or its unique name. Any process can send one.
    ///
    /// The signal is on disk when this call returns, and the queue keeps it until the job's handler asks for it with
    /// [`wait_for`](crate::Context::wait_for). The job receives each signal once, and receives signals of the same name
    /// in the order in which they were sent.
    ///
    /// # Errors
    /// - [`Error::UnknownWork`] or [`Error::UnknownName`] if there is no such job.
    /// - [`Error::Invalid`] if the unique name could mean more than one job.
    /// - [`Error::TooLarge`] if the payload is over 1 MiB, or if the job already has 10,000 signals that it has not
    ///   received.
    pub async fn signal(
        &self,
        to: impl Into<Recipient>,
        name: impl Into<String>,
        payload: impl Serialize,
    ) -> Result<Signalled> {
        self.send(Signal::new(to, name, payload)).await
    }

    /// Sends a [`Signal`] value, as [`signal`](Self::signal) does. Use this to give the signal a [key](Signal::key), so
    /// that the queue ignores duplicates.
    ///
    /// # Errors
    /// Fails with the same errors as [`signal`](Self::signal).
    pub async fn send(&self, signal: Signal) -> Result<Signalled> {
        let change = checked::send(signal)?;
        self.engine.write_on(CommitThread::Either, change.weight, change.apply).await
    }

    /// Sends a signal inside your application's transaction on the queue's SQLite file. The rules of
    /// [`enqueue_in`](Self::enqueue_in) apply.
    ///
    /// # Errors
    /// Fails with the same errors as [`signal`](Self::signal) and [`enqueue_in`](Self::enqueue_in).
    pub fn send_in(&self, transaction: &rusqlite::Connection, signal: Signal) -> Result<Signalled> {
        self.engine.change_in(transaction, &signal)
    }

    /// Sends a signal inside your application's transaction on the queue's PostgreSQL database, as
    /// [`send_in`](Self::send_in) does for SQLite. The job cannot continue until that transaction ends.
    ///
    /// # Errors
    /// Fails with the same errors as [`signal`](Self::signal) and [`enqueue_in_postgres`](Self::enqueue_in_postgres).
    #[cfg(feature = "postgres")]
    pub async fn send_in_postgres(
        &self,
        transaction: &mut tokio_postgres::Transaction<'_>,
        signal: Signal,
    ) -> Result<Signalled> {
        self.engine.change_in_postgres(transaction, signal).await
    }

    /// Returns a job's recorded steps, oldest first. It skips the first `from` steps, and returns up to `most`.
    ///
    /// The list is empty for an unknown job. For the steps that have not ended yet, see
    /// [`WorkInfo::pending_steps`](crate::WorkInfo::pending_steps).
    pub async fn steps(&self, id: WorkId, from: u64, most: usize) -> Result<Vec<StepInfo>> {
        self.engine.read(move |store| store.steps(id, from, most)).await
    }

    /// [Retries](Self::retry) a failed or cancelled job from the given step.
    ///
    /// The queue deletes that step and all steps recorded after it, so that they run again. Any signals that those
    /// steps had received are lost.
    ///
    /// # Errors
    /// Fails with the same errors as [`retry`](Self::retry). Returns [`Error::UnknownName`] if the job has no such
    /// step.
    pub async fn retry_from(&self, id: WorkId, step: impl Into<String>) -> Result<u64> {
        let step = step.into();
        self.engine.write(0, move |txn| txn.retry_from(id, &step)).await
    }
}
