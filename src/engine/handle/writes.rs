//! Changing the queue, and waiting until the change is committed.

use tokio::sync::oneshot;

use super::{Engine, INBOX_KIB};
use crate::engine::commit_thread::is_small_for_caller;
use crate::engine::off_thread::off_thread;
use crate::engine::writer::{Call, Message};
use crate::engine::{CommitThread, Txn};
use crate::store::Database;
use crate::{Error, Result};

impl Engine {
    /// Returns once the change is committed. `bytes` is roughly the memory that it holds.
    pub(crate) fn write<T: Send + 'static>(
        &self,
        bytes: usize,
        change: impl FnMut(&mut Txn<'_>) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.write_on(CommitThread::Writer, bytes, change)
    }

    /// As [`write`](Self::write), with a choice of the thread that commits.
    pub(crate) async fn write_on<T: Send + 'static>(
        &self,
        thread: CommitThread,
        bytes: usize,
        change: impl FnMut(&mut Txn<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_can_wait()?;
        let share = (bytes / 1024 + 1).min(INBOX_KIB as usize) as u32;
        let memory =
            self.0.memory.clone().acquire_many_owned(share).await.map_err(|_| Error::Closed)?;
        let is_alone = self.0.memory.available_permits() + share as usize >= INBOX_KIB as usize;
        let can_commit = is_alone && is_small_for_caller(bytes);
        let (reply, answer) = oneshot::channel();
        let request =
            Message::Request(Box::new(Call { change, value: None, reply, _memory: memory }));
        let thread = if can_commit { thread } else { CommitThread::Writer };
        self.0.writer.handle.write(request, thread);
        match answer.await {
            Ok((outcome, _change)) => outcome,
            // The writer has ended, or has dropped the request in a panic and now tells of that.
            Err(_) => Err(self.until_idle().await.err().unwrap_or(Error::Closed)),
        }
    }

    pub(crate) async fn compact(&self) -> Result<u64> {
        self.check_can_wait()?;
        let engine = self.clone();
        off_thread(move || match engine.database() {
            Database::Sqlite(file) => file.compact(engine.store_options().busy_timeout),
            #[cfg(feature = "postgres")]
            Database::Postgres(_) => Ok(0),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use futures_util::FutureExt;

    use super::*;
    use crate::Queue;
    use crate::host::{block_on, lock};

    #[test]
    fn a_blocking_caller_commits_on_its_own_thread_but_only_after_what_it_has_sent() {
        let engine = block_on(Queue::temporary()).unwrap().engine;
        let (own, order) = (std::thread::current().id(), Arc::new(Mutex::new(Vec::new())));
        let write = |thread, number| {
            let order = order.clone();
            engine.write_on(thread, 0, move |_| {
                lock(&order).push(number);
                Ok(std::thread::current().id())
            })
        };
        assert!((0..10_000).any(|_| block_on(write(CommitThread::Either, 0)).unwrap() == own));
        assert_ne!(block_on(write(CommitThread::Writer, 0)).unwrap(), own);
        for _ in 0..100 {
            assert!(write(CommitThread::Writer, 1).now_or_never().is_none_or(|it| it.is_ok()));
            block_on(write(CommitThread::Either, 2)).unwrap();
            assert!(lock(&order).ends_with(&[1, 2]));
        }
    }
}
