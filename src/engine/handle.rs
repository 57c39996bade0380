//! The handle through which everything above the engine reads, writes and waits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, oneshot, watch};

use super::commit_thread::is_small_for_caller;
use super::marks::Marks;
use super::writer::{self, BulkWait, Call, Leave, LocalWorker, Message, Writer, WriterHandle};
use super::{BulkSizes, CommitThread, Config, Executor, Reporter, Scratch, Txn, WorkerConfig};
use crate::host::{Clock, CoordinationDir, OpenDatabase, Process, lock};
use crate::model::{Condition, Remaining, RunId, RunInfo, WorkerId, panic_message};
use crate::store::{Admin, Database, Location, Snapshot, StoreOptions};
use crate::{Error, Result};

/// The memory that waiting requests may hold, in KiB. Beyond it, producers wait.
const INBOX_KIB: u32 = 64 * 1024;
/// How many reads run at once. The others wait without a thread.
const READERS: u32 = 4;
/// How long dropping the last handle waits for the writer, which then finishes by itself.
const DROP_WAIT: Duration = Duration::from_secs(2);
/// How often a read first looks for a bulk change that its process has left half done.
const BULK_CHECK_PAUSE: Duration = Duration::from_secs(1);

type Look = Arc<Mutex<dyn FnMut(&mut dyn Admin) -> Result<()> + Send>>;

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
    pub(crate) async fn open(location: Location, config: Config) -> Result<Self> {
        off_thread(move || Self::open_now(location, config)).await
    }

    /// Another handle with a writer of its own, as another process would have.
    pub(crate) async fn open_again(&self) -> Result<Self> {
        let location = self.0.database.path().map(|path| Location::File(path.to_owned()));
        Self::open(location.unwrap_or_else(|| self.0.location.clone()), self.0.config.clone()).await
    }

    fn open_now(location: Location, mut config: Config) -> Result<Self> {
        config.store_options.clock = config.store_options.clock.afresh();
        if !cfg!(feature = "second-sqlite")
            && matches!(&location, Location::File(path) if OpenDatabase::is_inherited(path))
        {
            return Err(Error::Forked);
        }
        let (database, connection) = Database::open(&location, &config.store_options)?;
        let (open_file, (is_running, ended)) =
            (database.path().map(OpenDatabase::new), mpsc::channel());
        let coordination =
            database.coordination_dir(config.scratch.as_deref().map(Scratch::folder));
        let (outbox, inbox) = writer::channel();
        let (commits_out, commits) = watch::channel(Ok(()));
        let writer =
            Writer::new(connection, outbox.clone(), commits_out, coordination.clone(), &config);
        let handle =
            WriterHandle::new(writer, outbox, database.address(), coordination.is_of_server());
        let (scratch, tracing) =
            (config.scratch.clone(), tracing::dispatcher::get_default(Clone::clone));
        let own = handle.clone();
        let thread = std::thread::Builder::new().name("workchain-writer".into()).spawn(move || {
            // A subscriber that was set for the opening thread alone gets the writer's events too.
            let _scope = (!tracing.is::<tracing::subscriber::NoSubscriber>())
                .then(|| tracing::dispatcher::set_default(&tracing));
            own.serve(inbox);
            drop((open_file, scratch, is_running));
        });
        thread.map_err(|error| Error::io("start the writer", error))?;
        let writer = WriterThread { handle, ended: Mutex::new(ended) };
        let memory = Arc::new(Semaphore::new(INBOX_KIB as usize));
        Ok(Self(Arc::new(Shared {
            database,
            writer,
            coordination,
            memory,
            readers: Arc::new(Semaphore::new(READERS as usize)),
            closing: Default::default(),
            process: Process::current(),
            commits,
            location,
            config,
            queue_id: OnceLock::new(),
            bulk_checked_at: Mutex::default(),
            crash: OnceLock::new(),
        })))
    }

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

    pub(super) fn bulk_sizes(&self) -> BulkSizes {
        self.0.config.bulk_sizes
    }

    /// `first_step` is that of a change which this handle has just begun. Returns how many jobs it
    /// has revived, if that is known.
    pub(super) async fn until_bulk_change_ends(
        &self,
        first_step: Option<u64>,
    ) -> Result<Option<u64>> {
        self.ask(|reply| Message::BulkChange(BulkWait::End(first_step), reply)).await
    }

    /// Runs a task that uses one of the connections that read.
    pub(super) async fn with_reader<T: Send + 'static>(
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

    pub(crate) async fn wait(&self, run: RunId) -> Result<RunInfo> {
        self.ask(|reply| Message::Wait(run, reply)).await
    }

    /// Changes with each commit, by any process, or says why there will be no more.
    pub(crate) fn commits(&self) -> watch::Receiver<Result<()>> {
        let commits = self.0.commits.clone();
        self.send(Message::Listen);
        commits
    }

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

    /// Returns how far the clock must move before more can happen.
    pub(crate) async fn until_idle(&self) -> Result<Option<Duration>> {
        self.ask(Message::WhenIdle).await
    }

    pub(crate) async fn crash(&self) -> Result<()> {
        let engine = self.clone();
        off_thread(move || {
            engine.0.writer.stop(Message::Crash, Duration::MAX);
            Ok(())
        })
        .await
    }

    pub(crate) fn crash_after_steps(&self, count: u64) {
        self.0.crash.get_or_init(|| Mutex::new((count, None)));
    }

    /// Call it once for each step that an attempt has recorded.
    pub(crate) fn must_crash_after(&self, step: &str) -> bool {
        let Some(mut crash) = self.0.crash.get().map(lock).filter(|it| it.0 > 0) else {
            return false;
        };
        crash.0 -= 1;
        crash.1 = (crash.0 == 0).then(|| step.to_owned());
        crash.0 == 0
    }

    pub(crate) fn crashed_after(&self) -> Option<String> {
        lock(self.0.crash.get()?).1.clone()
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.check_process()?;
        let _alone = self.0.closing.write().await;
        if self.0.readers.is_closed() {
            return Ok(());
        }
        // All are asked before any is waited for, so that their grace periods run together.
        let mut shutdowns = Vec::new();
        for worker in self.ask(Message::Workers).await? {
            let (reply, answer) = oneshot::channel();
            self.send(Message::Leave(worker, Leave::Now { grace: None, reply: Some(reply) }));
            shutdowns.push(answer);
        }
        for shutdown in shutdowns {
            if let Ok(Err(stuck @ Error::Stuck(_))) = shutdown.await {
                return Err(stuck);
            }
        }
        let no_reads = self.0.readers.acquire_many(READERS).await;
        self.0.readers.close();
        drop(no_reads);
        let engine = self.clone();
        off_thread(move || {
            engine.0.database.close_readers();
            engine.0.writer.stop(Message::Close, Duration::MAX);
            Ok(())
        })
        .await
    }

    pub(crate) fn reporter(&self) -> Reporter {
        Reporter(self.0.writer.handle.clone())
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

/// Keeps blocking calls off an async runtime's threads. Without a runtime, the caller blocks anyway.
pub(super) async fn off_thread<T: Send + 'static>(
    task: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let task = move || {
        catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|panic| {
            Err(Error::Aborted(format!("the queue panicked: {}", panic_message(&*panic))))
        })
    };
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(task).await.unwrap_or(Err(Error::Closed)),
        Err(_) => task(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures_util::FutureExt;

    use super::*;
    use crate::Queue;
    use crate::host::block_on;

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
