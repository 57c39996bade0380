//! Reading a snapshot of the queue, beside the writer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Engine;
use crate::engine::marks::Marks;
use crate::engine::off_thread::off_thread;
use crate::engine::writer::{BulkWait, Message};
use crate::host::lock;
use crate::store::{Admin, Database, Snapshot};
use crate::{Error, Result};

/// How often a read first looks for a bulk change that its process has left half done.
const BULK_CHECK_PAUSE: Duration = Duration::from_secs(1);

type Look = Arc<Mutex<dyn FnMut(&mut dyn Admin) -> Result<()> + Send>>;

impl Engine {
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        mut look: impl FnMut(&mut dyn Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.inspect(move |store| look(store)).await
    }

    /// As [`read`](Self::read), to check the whole queue.
    pub(crate) async fn inspect<T: Send + 'static>(
        &self,
        mut look: impl FnMut(&mut dyn Admin) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let found = Arc::new(Mutex::new(None));
        let place = found.clone();
        let look =
            move |store: &mut dyn Admin| look(store).map(|value| *lock(&place) = Some(value));
        self.inspect_boxed(Arc::new(Mutex::new(look))).await?;
        lock(&found).take().ok_or(Error::Closed)
    }

    /// It has no type parameter, since a copy of it for each read would be megabytes of code.
    async fn inspect_boxed(&self, look: Look) -> Result<()> {
        if lock(&self.0.bulk_checked_at).is_none_or(|at| at.elapsed() >= BULK_CHECK_PAUSE) {
            let look = look.clone();
            let unless_marked = move |store: &mut dyn Admin| match Marks::load(store) {
                Ok(Some(_)) => Ok(None),
                _ => lock(&look)(store).map(Some),
            };
            let found = self.with_reader(move |database| Ok(database.read(unless_marked))).await?;
            if matches!(found, Ok(None)) {
                // If the change cannot be finished now, the read shows how far it has come.
                let _ = self.ask(|reply| Message::BulkChange(BulkWait::Progress, reply)).await;
            }
            *lock(&self.0.bulk_checked_at) = Some(Instant::now());
            if let Some(found) = found.transpose() {
                return found;
            }
        }
        self.with_reader(move |database| database.read(|store| lock(&look)(store))).await
    }

    /// Runs a task that uses one of the connections that read.
    pub(in crate::engine) async fn with_reader<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_process()?;
        let permit = self.0.readers.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let engine = self.clone();
        off_thread(move || {
            let _permit = permit;
            task(&engine.0.database)
        })
        .await
    }

    /// For a caller that waits anyway, and so outlasts a lost server.
    pub(crate) async fn read_patiently<T: Send + 'static>(
        &self,
        look: impl FnMut(&mut dyn Snapshot) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        loop {
            match self.read(look.clone()).await {
                Err(Error::Unreachable { .. }) => {}
                outcome => return outcome,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::Queue;
    use crate::engine::handle::READERS;

    #[tokio::test]
    async fn a_panic_in_a_read_is_told_as_one() {
        let queue = Queue::temporary().await.unwrap();
        let error =
            queue.engine.read(|_| -> Result<()> { panic!("on purpose") }).await.unwrap_err();
        assert!(
            matches!(&error, Error::Aborted(cause) if cause.ends_with("on purpose")),
            "{error}"
        );
        queue.check().await.unwrap();
    }

    #[test]
    fn reads_that_wait_leave_the_blocking_threads_to_the_application() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.max_blocking_threads(READERS as usize + 1).build().unwrap().block_on(async {
            let queue = Queue::temporary().await.unwrap();
            let (gate, mut reads) = (Arc::new(Barrier::new(READERS as usize + 1)), Vec::new());
            for number in 0..50 {
                let (engine, gate) = (queue.engine.clone(), gate.clone());
                let hold = move || (number < READERS).then(|| gate.wait());
                reads.push(tokio::spawn(async move { engine.read(move |_| Ok(hold())).await }));
                tokio::task::yield_now().await;
            }
            tokio::task::spawn_blocking(move || gate.wait()).await.unwrap();
            for read in reads {
                read.await.unwrap().unwrap();
            }
        });
    }
}
