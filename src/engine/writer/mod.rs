//! The one thread of a queue that writes.
//!
//! It works in rounds. A round applies the results and requests that have arrived, claims work for
//! this process's workers, and commits. Only then does it answer callers and start handlers.
//! [`Writer::serve`] is the loop, [`Parts`] says what a round does, and [`Committer`] commits it.

mod bulk_steps;
mod clock_watch;
mod committer;
mod due_work;
mod inbox;
mod lease_guard;
mod local_worker;
mod local_workers;
mod message;
mod metrics;
mod parts;
mod peers;
mod pending_writes;
mod pruner;
mod recovery;
mod request;
mod resume_alarm;
mod running_attempts;
mod waiters;
mod wake_up_timer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::engine::Config;
use crate::host::CoordinationDir;
use crate::model::panic_message;
use crate::store::Connection;
use crate::{Error, Result};
pub(super) use bulk_steps::BulkWait;
use committer::Committer;
use inbox::Inbox;
pub(crate) use local_worker::{Executor, Needs, Readings, WorkerConfig};
pub(super) use local_worker::{Leave, LocalWorker};
pub(super) use message::Message;
use parts::Parts;
pub(super) use request::Call;

pub(super) struct Writer {
    inbox: Inbox,
    committer: Committer,
    parts: Parts,
    is_closing: bool,
    /// Why it will never write again.
    failure: Option<Error>,
}

impl Writer {
    pub(super) fn new(
        connection: Box<dyn Connection>,
        (outbox, inbox): (Sender<Message>, Receiver<Message>),
        commits: watch::Sender<Result<()>>,
        coordination: CoordinationDir,
        config: &Config,
    ) -> Self {
        Self {
            inbox: Inbox::new(inbox),
            committer: Committer::new(connection, &config.store_options, config.seed),
            parts: Parts::new(
                outbox,
                commits,
                coordination,
                &config.store_options,
                config.bulk_sizes,
            ),
            is_closing: false,
            failure: None,
        }
    }

    /// After a panic the thread stays, to give callers and workers the cause.
    pub(super) fn run(mut self) {
        while let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.serve())) {
            let cause = format!("the queue's writer panicked: {}", panic_message(&*panic));
            self.failure.get_or_insert(Error::Aborted(cause));
        }
    }

    fn serve(&mut self) {
        loop {
            while let Some(message) = self.inbox.next() {
                self.committer.retry_at_once_if(message.has_caller());
                match message {
                    Message::Crash => return,
                    Message::Close => self.is_closing = true,
                    message => self.parts.receive(message),
                }
            }
            self.parts.on_timers(self.committer.has_clock_stepped());
            if self.failure.is_none() {
                self.parts.listen(self.committer.connection());
                if self.next_round().is_some_and(|at| at <= Instant::now()) {
                    self.failure = self.committer.run_round(&mut self.parts).err();
                }
                self.committer.notify_peers(self.is_closing);
            }
            match &self.failure {
                Some(error) => self.parts.fail(error),
                None => _ = self.parts.release_stopped(),
            }
            if self.is_closing && !self.has_writes_to_finish() {
                return;
            }
            self.parts.set_alarm();
            let pause = self.time_to_sleep();
            self.inbox.wait(self.parts.take_expected(), pause);
        }
    }

    fn has_writes_to_finish(&self) -> bool {
        let can_write = self.failure.is_none() && self.committer.retry_at().is_none();
        self.parts.writes.has_requests() || (can_write && self.parts.can_finish_bulk_change())
    }

    /// When a part next needs a transaction, or later if the last one failed.
    fn next_round(&self) -> Option<Instant> {
        self.parts.next_wake().map(|at| self.committer.retry_at().map_or(at, |retry| retry.max(at)))
    }

    /// `None` is until the next message.
    fn time_to_sleep(&self) -> Option<Duration> {
        let wakes = [self.next_round(), self.committer.notify_at(), self.parts.next_safety_check()];
        let wake = wakes.into_iter().flatten().min().filter(|_| self.failure.is_none());
        let pause = wake.map(|at| at.saturating_duration_since(Instant::now()));
        pause.into_iter().chain(self.parts.time_to_next_timer()).min()
    }
}
