//! Telling the writer of workers: that they join or leave, and which of their conditions are met.

use std::sync::mpsc;
use std::time::Duration;

use super::Engine;
use crate::engine::off_thread::off_thread;
use crate::engine::writer::{Leave, LocalWorker, Message};
use crate::engine::{Executor, Reporter, WorkerConfig};
use crate::model::{Condition, Remaining, RunId, WorkerId};
use crate::{Error, Result};

impl Engine {
    pub(crate) fn look_for_dead_workers(&self) {
        self.send(Message::Probe);
    }

    /// The lock is taken before the worker is registered, so it is never seen without one.
    pub(crate) async fn register_worker(
        &self,
        config: WorkerConfig,
        executor: impl FnOnce(WorkerId) -> Box<dyn Executor>,
    ) -> Result<WorkerId> {
        self.check_can_wait()?;
        let _not_closing = self.0.closing.read().await;
        self.check_open()?;
        let id = (crate::host::random() >> 17) as WorkerId;
        let coordination = self.0.coordination.clone();
        let lock = off_thread(move || match coordination.lock(id) {
            // Its lease tells of its death too, only later.
            Err(_) if coordination.is_of_server() => Ok(None),
            lock => lock.map(Some).map_err(|error| Error::io("take the worker's lock", error)),
        });
        let mut worker = LocalWorker::new(id, lock.await?, config, executor(id));
        if let Some(record) = worker.new_record() {
            worker.registered = Some(record.clone());
            let queue_id = self
                .write(0, move |txn| txn.register(id, &record).and_then(|()| txn.queue_id()))
                .await
                .inspect_err(|_| self.0.coordination.remove_lock(id))?;
            self.0.queue_id.get_or_init(|| queue_id);
        }
        self.send(Message::Join(Box::new(worker)));
        Ok(id)
    }

    pub(crate) async fn until_leased(&self) -> Result<()> {
        if self.0.coordination.is_of_server() {
            self.ask(Message::WhenLeased).await
        } else {
            Ok(())
        }
    }

    pub(crate) fn note_reserved(&self, worker: WorkerId, run: RunId) {
        self.send(Message::Reserved(worker, run));
    }

    pub(crate) async fn shut_down(&self, worker: WorkerId) -> Result<()> {
        self.ask(|reply| Message::Leave(worker, Leave::Now { grace: None, reply: Some(reply) }))
            .await
    }

    pub(crate) async fn finish_and_shut_down(
        &self,
        worker: WorkerId,
        limit: Duration,
    ) -> Result<()> {
        self.ask(|reply| Message::Leave(worker, Leave::Finishing(limit, reply))).await
    }

    pub(crate) async fn leave_when_idle(&self, worker: WorkerId) -> Result<Remaining> {
        self.ask(|reply| Message::Leave(worker, Leave::WhenIdle(reply))).await
    }

    /// Waits for one round, so that an idle worker has let go of the queue when this returns.
    pub(crate) fn drop_worker(&self, worker: WorkerId) {
        let (dropping_thread, released) = mpsc::channel();
        self.send(Message::Leave(worker, Leave::Dropped(dropping_thread)));
        let _ = released.recv_timeout(Duration::from_millis(500));
    }

    pub(crate) fn set_condition(&self, worker: Option<WorkerId>, condition: Condition, met: bool) {
        self.send(Message::Condition(worker, condition, met));
    }

    pub(crate) fn reporter(&self) -> Reporter {
        Reporter(self.0.writer.handle.clone())
    }
}
