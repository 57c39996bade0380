//! The handle through which everything above the engine reads, writes and waits.
//!
//! This file has what its clones share. Each file beside it has one group of its methods.

mod crashes;
mod opening;
mod reads;
mod waits;
mod workers;
mod writes;

use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot, watch};

use super::writer::{Message, WriterHandle};
use super::{BulkSizes, Config};
use crate::host::{Clock, CoordinationDir, Process, lock};
use crate::store::{Database, Location, StoreOptions};
use crate::{Error, Result};

/// The memory that waiting requests may hold, in KiB. Beyond it, producers wait.
const INBOX_KIB: u32 = 64 * 1024;
/// How many reads run at once. The others wait without a thread.
const READERS: u32 = 4;
/// How long dropping the last handle waits for the writer, which then finishes by itself.
const DROP_WAIT: Duration = Duration::from_secs(2);

/// The writer stops when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Engine(Arc<Shared>);

/// Fields are dropped in order: the readers close, then the writer, and then any scratch goes.
struct Shared {
    database: Database,
    writer: WriterThread,
    coordination: CoordinationDir,
    memory: Arc<Semaphore>,
    /// It is closed when the queue is.
    readers: Arc<Semaphore>,
    /// A worker that starts shares it, so that `close` misses none.
    closing: tokio::sync::RwLock<()>,
    process: Process,
    commits: watch::Receiver<Result<()>>,
    location: Location,
    config: Config,
    queue_id: OnceLock<u128>,
    bulk_checked_at: Mutex<Option<Instant>>,
    /// For the test kit: how many more steps are recorded before an attempt crashes, and the last of them.
    crash: OnceLock<Mutex<(u64, Option<String>)>>,
}

/// A child of `fork` leaks the queue. Closing its connections would harm those of the parent.
impl Drop for Engine {
    fn drop(&mut self) {
        if !self.0.process.is_current() {
            std::mem::forget(self.0.clone());
        }
    }
}

struct WriterThread {
    handle: WriterHandle,
    /// Its sender is dropped when the writer has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl WriterThread {
    fn stop(&self, how: Message, longest_wait: Duration) {
        self.handle.send(how);
        // The writer drops a worker's handlers, and with them perhaps the last handle.
        if !self.handle.runs_on_this_thread() {
            let _ = lock(&self.ended).recv_timeout(longest_wait);
        }
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        self.stop(Message::Close, DROP_WAIT);
    }
}

impl Engine {
    pub(crate) fn database(&self) -> &Database {
        &self.0.database
    }

    pub(crate) fn store_options(&self) -> &StoreOptions {
        &self.0.config.store_options
    }

    pub(super) fn is_temporary(&self) -> bool {
        self.0.config.scratch.is_some()
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.store_options().clock
    }

    /// It is known once a worker has started.
    pub(crate) fn queue_id(&self) -> u128 {
        self.0.queue_id.get().copied().unwrap_or_default()
    }

    pub(crate) fn coordination(&self) -> &CoordinationDir {
        &self.0.coordination
    }

    pub(super) fn is_on_writer(&self) -> bool {
        self.0.writer.handle.queue_is_written_here()
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.0.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.check_process()?;
        if self.0.readers.is_closed() { Err(Error::Closed) } else { Ok(()) }
    }

    /// Refuses a caller that would wait for the writer for ever. An effect runs on the writer, and
    /// so would wait for itself.
    pub(crate) fn check_can_wait(&self) -> Result<()> {
        self.check_open()?;
        if self.is_on_writer() {
            let reason = "commit_with runs within the queue's own commit, and so cannot wait for \
                          another; on SQLite it can use enqueue_in with the connection it is given";
            return Err(Error::invalid("call", reason));
        }
        Ok(())
    }

    pub(super) fn bulk_sizes(&self) -> BulkSizes {
        self.0.config.bulk_sizes
    }

    pub(super) fn send(&self, message: Message) {
        self.0.writer.handle.send(message);
    }

    async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<Result<T>>) -> Message,
    ) -> Result<T> {
        self.check_can_wait()?;
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        answer.await.unwrap_or(Err(Error::Closed))
    }
}
