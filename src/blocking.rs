//! A blocking version of the API, for programs that have no async runtime.
//!
//! Each method does the same as the async method of the same name, but blocks the calling thread until it is done.
//!
//! ```
//! use workchain::blocking::Queue;
//! use workchain::{Context, Work};
//!
//! # fn main() -> workchain::Result<()> {
//! let queue = Queue::temporary()?;
//! let receipt = queue.enqueue(Work::named("double").input(21))?;
//! queue
//!     .worker()
//!     .handle_named_blocking("double", |_: Context, number: u32| Ok(number * 2))
//!     .run_until_idle()?;
//! assert_eq!(queue.output::<u32>(receipt.work())?, 42);
//! # Ok(()) }
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::block_on;
use crate::{
    Activity, Backfill, Backlog, Batch, Chain, ClaimedWork, Condition, Counts, Definition,
    DefinitionInfo, Enqueued, Filter, Job, Limit, LinkedWork, Listing, Middleware, Page, Parent,
    Position, QueueBuilder, QueueInfo, Receipt, Recipient, Remaining, Result, Retention, RunId,
    RunInfo, RunListing, RunProgress, Schedule, ScheduleInfo, Scope, Service, Signal, Signalled,
    StepInfo, Updated, VersionDetail, Waiting, WakeUpInfo, Work, WorkDetail, WorkId, WorkInfo,
    WorkerBuilder, WorkerInfo,
};

/// Blocking methods that call the async ones of `$inner`, which is the field `.0`.
macro_rules! blocking {
    ($inner:literal: $(fn $name:ident $(<$param:ident: $bound:path>)? ($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [the async version](crate::", $inner, "::", stringify!($name), ").")]
        pub fn $name $(<$param: $bound>)? (&self, $($arg: $type),*) -> Result<$output> {
            block_on(self.0.$name($($arg),*))
        }
    )*};
}

/// A [`Queue`](crate::Queue) whose methods block. You can convert either type to the other with `into`.
#[derive(Debug, Clone)]
pub struct Queue(crate::Queue);

impl Queue {
    /// See [the async version](crate::Queue::open).
    pub fn open(path_or_url: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(path_or_url)
    }

    /// See [the async version](crate::Queue::temporary).
    pub fn temporary() -> Result<Self> {
        Self::builder().temporary()
    }

    /// See [the async version](crate::Queue::restore).
    pub fn restore(
        backup: impl AsRef<Path>,
        path_or_url: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>> {
        Self::builder().restore(backup, path_or_url)
    }

    /// Returns a builder for opening a queue with options.
    pub fn builder() -> QueueBuilder<Self> {
        QueueBuilder::new()
    }

    /// See [`Queue::path`](crate::Queue::path).
    pub fn path(&self) -> Option<&Path> {
        self.0.path()
    }

    /// See [`Queue::address`](crate::Queue::address).
    pub fn address(&self) -> String {
        self.0.address()
    }

    /// See [`Queue::local_folder`](crate::Queue::local_folder).
    pub fn local_folder(&self, name: &str) -> PathBuf {
        self.0.local_folder(name)
    }

    /// See [`Queue::now`](crate::Queue::now).
    pub fn now(&self) -> SystemTime {
        self.0.now()
    }

    /// Returns a builder for a worker. Any async handlers run on a tokio runtime that the library starts by itself.
    pub fn worker(&self) -> WorkerBuilder<Worker> {
        WorkerBuilder::new(self.0.engine.clone(), self.0.middleware.clone())
    }

    /// See [`Queue::add_middleware`](crate::Queue::add_middleware).
    pub fn add_middleware(&self, middleware: impl Middleware) {
        self.0.add_middleware(middleware);
    }

    /// See [the async version](crate::Queue::submit).
    pub fn submit<J: Job + Serialize>(&self, job: J) -> Result<JobHandle<J>> {
        block_on(self.0.submit(job)).map(JobHandle)
    }

    /// See [the async version](crate::Queue::submit_with).
    pub fn submit_with<J: Job + Serialize, C: Into<Chain>>(
        &self,
        job: J,
        build: impl FnOnce(Work) -> C,
    ) -> Result<JobHandle<J>> {
        block_on(self.0.submit_with(job, build)).map(JobHandle)
    }

    /// See [the async version](crate::Queue::job).
    pub fn job<J: Job>(&self, id: WorkId) -> Result<JobHandle<J>> {
        block_on(self.0.job(id)).map(JobHandle)
    }

    /// See [`Queue::enqueue_in`](crate::Queue::enqueue_in).
    pub fn enqueue_in(
        &self,
        transaction: &rusqlite::Connection,
        chain: impl Into<Chain>,
    ) -> Result<Receipt> {
        self.0.enqueue_in(transaction, chain)
    }

    /// See [the async version](crate::Queue::enqueue_in_postgres).
    #[cfg(feature = "postgres")]
    pub fn enqueue_in_postgres(
        &self,
        transaction: &mut ::postgres::Transaction<'_>,
        chain: impl Into<Chain>,
    ) -> Result<Receipt> {
        let (plan, listeners) = self.0.plan(chain.into())?;
        listeners.telling(self.0.engine.change_in_blocking_postgres(transaction, &plan))
    }

    /// See [`Queue::send_in`](crate::Queue::send_in).
    pub fn send_in(&self, transaction: &rusqlite::Connection, signal: Signal) -> Result<Signalled> {
        self.0.send_in(transaction, signal)
    }

    /// See [the async version](crate::Queue::send_in_postgres).
    #[cfg(feature = "postgres")]
    pub fn send_in_postgres(
        &self,
        transaction: &mut ::postgres::Transaction<'_>,
        signal: Signal,
    ) -> Result<Signalled> {
        self.0.engine.change_in_blocking_postgres(transaction, &signal)
    }

    /// See [the async version](crate::Queue::watch).
    pub fn watch(&self, filter: impl Into<Filter>) -> Watch {
        Watch(self.0.watch(filter))
    }

    blocking! { "Queue":
        fn enqueue(chain: impl Into<Chain>) -> Receipt;
        fn enqueue_all(chains: impl IntoIterator<Item = impl Into<Chain>>) -> Vec<Receipt>;
        fn signal(to: impl Into<Recipient>, name: impl Into<String>, payload: impl Serialize) -> Signalled;
        fn send(signal: Signal) -> Signalled;
        fn steps(id: WorkId, from: u64, most: usize) -> Vec<StepInfo>;
        fn retry_from(id: WorkId, step: impl Into<String>) -> u64;
        fn commit(batch: Batch) -> ();
        fn backup(to: impl AsRef<Path>) -> ();
        fn move_to(path_or_url: impl AsRef<Path>) -> ();
        fn register_wake_up(service: Service) -> ();
        fn remove_wake_up() -> bool;
        fn set_worker_needed(is_needed: bool) -> ();
        fn wake_up() -> Option<WakeUpInfo>;

        fn get(id: WorkId) -> Option<WorkDetail>;
        fn get_run(id: RunId) -> Option<RunInfo>;
        fn get_runs(ids: impl IntoIterator<Item = RunId>) -> Vec<RunInfo>;
        fn output<T: DeserializeOwned>(id: WorkId) -> T;
        fn result<T: DeserializeOwned>(id: WorkId) -> T;
        fn list(listing: impl Into<Listing>) -> Page;
        fn outputs(ids: impl IntoIterator<Item = WorkId>) -> Vec<Parent>;
        fn list_runs(listing: RunListing) -> Vec<RunInfo>;
        fn params<T: DeserializeOwned>(run: RunId) -> T;
        fn chain_of_run(run: RunId) -> Chain;
        fn counts(filter: impl Into<Filter>) -> Counts;
        fn wait(run: RunId) -> RunInfo;
        fn progress(run: RunId) -> RunProgress;
        fn next_progress(run: RunId, seen: RunProgress) -> RunProgress;
        fn check() -> ();
        fn why(id: WorkId) -> Vec<Waiting>;
        fn list_linked(listing: impl Into<Listing>) -> Vec<LinkedWork>;
        fn queues() -> Vec<QueueInfo>;
        fn backlog() -> Vec<Backlog>;
        fn upcoming(most: usize) -> Vec<WorkInfo>;
        fn activity(since: SystemTime) -> Activity;
        fn workers() -> Vec<WorkerInfo>;
        fn log(id: WorkId, from: u64, most: u64) -> Vec<u8>;

        fn cancel(target: impl Into<Filter>) -> u64;
        fn retry(target: impl Into<Filter>) -> u64;
        fn run_now(target: impl Into<Filter>) -> u64;
        fn update(id: WorkId, work: Work) -> Updated;
        fn edit(id: WorkId, edit: impl FnMut(Work) -> Work) -> Updated;
        fn reorder(id: WorkId, position: Position) -> ();
        fn pause(scope: impl Into<Scope>) -> ();
        fn resume(scope: impl Into<Scope>) -> ();
        fn is_paused(scope: impl Into<Scope>) -> bool;
        fn set_limit(queue: impl Into<String>, limit: Limit) -> ();
        fn limit(queue: impl Into<String>) -> Limit;
        fn set_retention(retention: Retention) -> ();
        fn close() -> ();
        fn keep_runs(label: impl Into<String>, at_least: Duration) -> ();
        fn record<T: DeserializeOwned>(name: impl Into<String>) -> Option<T>;
        fn records<T: DeserializeOwned>(prefix: impl Into<String>) -> BTreeMap<String, T>;
        fn set_record(name: impl Into<String>, value: impl Serialize) -> ();
        fn remove_record(name: impl Into<String>) -> bool;
        fn retention() -> Retention;
        fn prune(older_than: Duration) -> u64;
        fn prune_runs(runs: impl IntoIterator<Item = RunId>) -> Vec<RunId>;
        fn prune_expired() -> u64;
        fn compact() -> u64;

        fn define(definition: Definition) -> u32;
        fn start(definition: impl Into<String>, params: impl Serialize) -> Receipt;
        fn chain_of_definition(definition: impl Into<String>, params: impl Serialize) -> Chain;
        fn version(definition: impl Into<String>, number: u32) -> VersionDetail;
        fn rollback(definition: impl Into<String>, version: u32) -> ();
        fn set_definition_enabled(definition: impl Into<String>, enabled: bool) -> ();
        fn definition(name: impl Into<String>) -> Option<DefinitionInfo>;
        fn definitions() -> Vec<DefinitionInfo>;
        fn definition_of(run: &RunInfo) -> Option<DefinitionInfo>;
        fn remove_definition(definition: impl Into<String>) -> bool;
        fn rename_definition(definition: impl Into<String>, to: impl Into<String>) -> ();
        fn rename_definition_with(definition: impl Into<String>, to: impl Into<String>, versions: Vec<VersionDetail>) -> ();
        fn schedule(schedule: Schedule) -> ();
        fn set_schedules(schedules: impl IntoIterator<Item = Schedule>) -> ();
        fn set_schedules_of(owner: impl Into<String>, schedules: impl IntoIterator<Item = Schedule>) -> ();
        fn remove_schedule(schedule: impl Into<String>) -> bool;
        fn set_schedule_enabled(schedule: impl Into<String>, enabled: bool) -> ();
        fn run_schedule_now(schedule: impl Into<String>) -> Receipt;
        fn schedules_tagged(tag: impl Into<String>) -> Vec<String>;
        fn schedules() -> Vec<ScheduleInfo>;
        fn backfill(schedule: impl Into<String>, from: SystemTime, to: SystemTime, at_once: u32) -> Vec<Receipt>;
        fn start_backfill(backfill: Backfill) -> Vec<Receipt>;
        fn slots_of_backfill(backfill: Backfill) -> Vec<SystemTime>;
        fn cancel_backfill(run: RunId) -> u64;
    }
}

impl From<crate::Queue> for Queue {
    fn from(queue: crate::Queue) -> Self {
        Self(queue)
    }
}

impl From<Queue> for crate::Queue {
    fn from(queue: Queue) -> Self {
        queue.0
    }
}

impl QueueBuilder<Queue> {
    /// See [the async version](crate::Queue::open).
    pub fn open(self, path_or_url: impl AsRef<Path>) -> Result<Queue> {
        block_on(self.open_at(path_or_url.as_ref())).map(Queue)
    }

    /// See [the async version](crate::Queue::temporary).
    pub fn temporary(self) -> Result<Queue> {
        block_on(self.open_scratch(None)).map(Queue)
    }

    /// See [the async version](crate::Queue::restore).
    pub fn restore(
        self,
        backup: impl AsRef<Path>,
        path_or_url: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>> {
        block_on(crate::engine::restore(backup.as_ref(), path_or_url.as_ref(), self.config))
    }

    /// See [the async version](crate::QueueBuilder::temporary_on).
    pub fn temporary_on(self, url: &str) -> Result<Queue> {
        block_on(self.open_scratch(Some(url))).map(Queue)
    }
}

/// A [`JobHandle`](crate::JobHandle) whose methods block.
pub struct JobHandle<J>(crate::JobHandle<J>);

impl<J: Job> JobHandle<J> {
    /// See [`JobHandle::id`](crate::JobHandle::id).
    pub fn id(&self) -> WorkId {
        self.0.id()
    }

    /// See [`JobHandle::run`](crate::JobHandle::run).
    pub fn run(&self) -> RunId {
        self.0.run()
    }

    /// See [`JobHandle::outcome`](crate::JobHandle::outcome).
    pub fn outcome(&self) -> Option<Enqueued> {
        self.0.outcome()
    }

    /// See [the async version](crate::JobHandle::result).
    pub fn result(&self) -> Result<J::Output>
    where
        J::Output: DeserializeOwned,
    {
        block_on(self.0.result())
    }

    /// See [the async version](crate::JobHandle::watch).
    pub fn watch(&self) -> Watch {
        Watch(self.0.watch())
    }

    blocking! { "JobHandle":
        fn info() -> WorkInfo;
        fn progress<T: DeserializeOwned>() -> Option<T>;
        fn cancel() -> bool;
    }
}

impl<J> Clone for JobHandle<J> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<J: Job> std::fmt::Debug for JobHandle<J> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A [`Worker`](crate::Worker) whose methods block. Dropping it is a shutdown with no grace period.
#[derive(Debug)]
#[must_use = "the worker stops when it is dropped"]
pub struct Worker(crate::Worker);

impl Worker {
    /// See [`Worker::set_condition`](crate::Worker::set_condition).
    pub fn set_condition(&self, condition: impl Into<Condition>, met: bool) {
        self.0.set_condition(condition, met);
    }

    blocking! { "Worker":
        fn enqueue(chain: impl Into<Chain>) -> Receipt;
        fn reserve(run: RunId) -> ();
        fn next() -> Option<ClaimedWork>;
        fn stopped() -> ();
        fn graceful_shutdown(limit: Duration) -> ();
        fn leave_when_idle() -> Remaining;
    }

    /// See [the async version](crate::Worker::shutdown).
    pub fn shutdown(self) -> Result<()> {
        block_on(self.0.shutdown())
    }
}

impl WorkerBuilder<Worker> {
    /// Starts the worker on threads of its own. It first recovers the jobs of any worker that has died. It fails with
    /// the same errors as the async version.
    pub fn start(self) -> Result<Worker> {
        block_on(self.launch(None)).map(Worker)
    }

    /// Runs jobs until none that this worker can take is due, then stops the worker and reports what remains. The async
    /// version has the details.
    pub fn run_until_idle(self) -> Result<Remaining> {
        self.without_pulls().start()?.leave_when_idle()
    }

    /// Runs the jobs that are due, in a program that the system has started for a [wake-up](Queue::register_wake_up).
    /// Returns `None` if a running worker already takes those jobs. The async version has the details.
    pub fn run_woken(self) -> Result<Option<Remaining>> {
        self.without_pulls().start_woken()?.map(|worker| worker.leave_when_idle()).transpose()
    }

    /// Starts the worker as [`run_woken`](Self::run_woken) does, but returns it without waiting. Call
    /// [`Worker::leave_when_idle`] next.
    pub fn start_woken(mut self) -> Result<Option<Worker>> {
        if block_on(self.is_redundant())? { Ok(None) } else { self.start().map(Some) }
    }
}

/// A [`Watch`](crate::Watch) in the form of an iterator, which blocks until the next change.
#[derive(Debug)]
#[must_use = "a watch does nothing until it is read"]
pub struct Watch(crate::Watch);

impl Iterator for Watch {
    type Item = Result<WorkInfo>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(std::future::poll_fn(|waker| self.0.poll_change(waker)))
    }
}

/// A [`TestQueue`](crate::testing::TestQueue) whose methods block. It dereferences to a [`Queue`].
#[derive(Debug)]
pub struct TestQueue(crate::testing::TestQueue, Queue);

impl TestQueue {
    /// See [the async version](crate::testing::TestQueue::new).
    pub fn new() -> Result<Self> {
        block_on(crate::testing::TestQueue::new()).map(Self::around)
    }

    /// See [the async version](crate::testing::TestQueue::on).
    pub fn on(url: &str) -> Result<Self> {
        block_on(crate::testing::TestQueue::on(url)).map(Self::around)
    }

    fn around(test: crate::testing::TestQueue) -> Self {
        let queue = Queue(crate::Queue::clone(&test));
        Self(test, queue)
    }

    /// See [`TestQueue::set_condition`](crate::testing::TestQueue::set_condition).
    pub fn set_condition(&self, condition: impl Into<Condition>, met: bool) {
        self.0.set_condition(condition, met);
    }

    /// See [the async version](crate::testing::TestQueue::crash).
    pub fn crash(&mut self) -> Result<()> {
        block_on(self.0.crash())?;
        self.1 = Queue(crate::Queue::clone(&self.0));
        Ok(())
    }

    blocking! { "testing::TestQueue":
        fn drain() -> ();
        fn advance(length: Duration) -> ();
        fn jump(length: Duration) -> ();
        fn set_clock(time: SystemTime) -> ();
    }
}

impl std::ops::Deref for TestQueue {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.1
    }
}
