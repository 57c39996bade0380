//! Putting a worker together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::claimed::WorkerShared;
use super::dispatch::{Dispatcher, Unpulled};
use super::handler::{CustomMerger, Function, Handler, Upgrade, custom_merger};
use super::monitor::{Levels, Monitor};
use super::{MiddlewareList, Services, Worker, threads};
use crate::engine::{ClaimLimits, Engine, Executor, Needs, WorkerConfig};
use crate::model::{CleanUp, Condition, FailedWork, Failure, Parent, Remaining, bounds, time};
use crate::{Error, Result};

/// The handlers and options of a [`Worker`]. The setters never fail; starting reports what is wrong.
///
/// `W` is what starting gives: a [`Worker`], or a [`blocking::Worker`](crate::blocking::Worker).
#[must_use = "nothing runs until the worker is started"]
pub struct WorkerBuilder<W = Worker> {
    engine: Engine,
    services: Services,
    pub(super) handlers: HashMap<String, Handler>,
    mergers: HashMap<String, CustomMerger>,
    pub(super) upgrades: HashMap<String, (u32, Upgrade)>,
    pub(super) keep_outputs: HashSet<String>,
    /// The kinds that have a clean-up or a hook.
    pub(super) hooked_kinds: Vec<String>,
    pub(super) limits: ClaimLimits,
    grace: Duration,
    conditions: BTreeMap<Condition, bool>,
    levels: Levels,
    problem: Option<Error>,
    gives: PhantomData<fn() -> W>,
}

impl<W> WorkerBuilder<W> {
    pub(crate) fn new(engine: Engine, middleware: MiddlewareList) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            engine,
            handlers: HashMap::new(),
            mergers: HashMap::new(),
            services: Services::with(middleware),
            upgrades: HashMap::new(),
            keep_outputs: HashSet::new(),
            hooked_kinds: Vec::new(),
            limits: ClaimLimits { concurrency: cores.max(4), ..ClaimLimits::default() },
            grace: Duration::from_secs(5),
            conditions: BTreeMap::new(),
            levels: Levels::default(),
            problem: None,
            gives: PhantomData,
        }
    }

    /// Gives the handlers a value to share, such as a client or a pool. They get it by its type, with
    /// [`Context::state`](crate::Context::state), so there can be one value of each type.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        let added = self.services.add_state(value);
        self.check(added);
        self
    }

    /// Registers the function behind [`Merger::custom`](crate::Merger::custom). It is given the
    /// work's own input and its parents in the order declared. An error fails the work for good.
    pub fn merger<O, F>(mut self, name: impl Into<String>, merger: F) -> Self
    where
        O: Serialize,
        F: Fn(Value, &[Parent]) -> Result<O, Failure> + Send + Sync + 'static,
    {
        let name = name.into();
        self.check(bounds::check_name("merger name", &name));
        if self.mergers.insert(name.clone(), custom_merger(merger)).is_some() {
            self.check(Err(Error::invalid("merger", format!("{name:?} is registered twice"))));
        }
        self
    }

    /// The most attempts that run at once. The default is the number of cores, and at least 4.
    pub fn concurrency(mut self, attempts: usize) -> Self {
        self.check(bounds::check_positive("concurrency", attempts));
        self.limits.concurrency = attempts;
        self
    }

    /// The most attempts of one kind that this worker runs at once.
    pub fn cap_kind(mut self, kind: impl Into<String>, attempts: usize) -> Self {
        self.check(bounds::check_positive("cap", attempts));
        self.limits.kind_caps.insert(kind.into(), attempts);
        self
    }

    /// The most attempts of one named queue that this worker runs at once.
    /// [`Queue::set_limit`](crate::Queue::set_limit) bounds all workers together.
    pub fn cap_queue(mut self, queue: impl Into<String>, attempts: usize) -> Self {
        self.check(bounds::check_positive("cap", attempts));
        self.limits.queue_caps.insert(queue.into(), attempts);
        self
    }

    /// Serves only these named queues. By default it serves all.
    pub fn queues(mut self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.limits
            .filter
            .queues
            .get_or_insert_default()
            .extend(queues.into_iter().map(Into::into));
        self
    }

    /// Takes only the runs that it has [reserved](Worker::reserve), and fires no schedules: for a
    /// command that works its own run in the foreground.
    pub fn only_reserved(mut self) -> Self {
        self.limits.filter.only_reserved = true;
        self
    }

    /// Says from the start whether a condition holds. See [`Worker::set_condition`]. A worker group
    /// is a name that is set to `true` here and [required](crate::Work::requires) by the work.
    pub fn condition(mut self, condition: impl Into<Condition>, met: bool) -> Self {
        let condition = condition.into();
        self.check(bounds::check_name("condition", condition.as_str()));
        self.conditions.insert(condition, met);
        self
    }

    /// How long an async handler may go on after it is told to stop. The default is 5 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.check(time::millis("grace period", grace).map(drop));
        self.grace = grace;
        self
    }

    /// Claims nothing while more than this part (0 to 1) of the machine's CPU time is in use.
    #[cfg(feature = "system")]
    pub fn max_cpu(mut self, part: f32) -> Self {
        self.levels.cpu = self.checked_level("max_cpu", part);
        self
    }

    /// Claims nothing while more than this part (0 to 1) of the memory is in use.
    #[cfg(feature = "system")]
    pub fn max_memory(mut self, part: f32) -> Self {
        self.levels.memory = self.checked_level("max_memory", part);
        self
    }

    #[cfg(feature = "system")]
    fn checked_level(&mut self, what: &'static str, part: f32) -> Option<f32> {
        if !(part > 0.0 && part <= 1.0) {
            self.check(Err(Error::invalid(what, format!("{part} is not above 0 and at most 1"))));
        }
        Some(part)
    }

    pub(super) fn check(&mut self, outcome: Result<()>) {
        self.problem = self.problem.take().or(outcome.err());
    }

    fn validate(&mut self) -> Result<()> {
        self.problem.take().map_or(Ok(()), Err)?;
        let kinds = self.limits.kind_caps.keys().chain(&self.hooked_kinds);
        let mut kinds = kinds.chain(self.limits.aliases.values()).chain(self.upgrades.keys());
        if let Some(kind) = kinds.find(|kind| !self.handlers.contains_key(*kind)) {
            return Err(Error::unknown_name("handler for the kind", kind, self.handlers.keys()));
        }
        let served = self.limits.filter.queues.as_ref();
        bounds::check_positive(
            "number of queues to serve",
            served.map_or(1, |queues| queues.len()),
        )?;
        for queue in self.limits.queue_caps.keys().chain(served.into_iter().flatten()) {
            bounds::check_name("queue name", queue)?;
            if let Some(served) = served.filter(|served| !served.contains(queue)) {
                return Err(Error::unknown_name("served queue", queue, served));
            }
        }
        Ok(())
    }

    /// Gives each former name of a kind what the kind has. A clean-up and a hook have its version.
    fn add_aliases_and_versions(&mut self) -> Result<()> {
        for suffix in ["", CleanUp::SUFFIX, FailedWork::SUFFIX] {
            for (alias, kind) in &self.limits.aliases {
                if let Some(handler) = self.handlers.get(&format!("{kind}{suffix}")).cloned()
                    && self.handlers.insert(format!("{alias}{suffix}"), handler).is_some()
                {
                    return Err(Error::invalid(
                        "alias",
                        format!("{alias:?} has a handler of its own"),
                    ));
                }
                self.upgrades
                    .extend(self.upgrades.get(kind).cloned().map(|it| (alias.clone(), it)));
            }
            let versions = self.upgrades.iter().map(|(kind, it)| (format!("{kind}{suffix}"), it.0));
            self.limits.filter.versions.extend(versions);
        }
        Ok(())
    }

    /// Nobody could pull from a worker that is never handed out.
    pub(crate) fn without_pulls(mut self) -> Self {
        if self.handlers.values().any(|handler| matches!(handler.function, Function::Pulled)) {
            let reason = "it pulls work, so start it, and call `leave_when_idle` beside `next`";
            self.check(Err(Error::invalid("worker", reason)));
        }
        self
    }

    /// Whether a woken program has nothing to do, because another worker takes all that this one would.
    pub(crate) async fn is_redundant(&mut self) -> Result<bool> {
        self.validate()?;
        let mut filter = self.limits.filter.clone();
        filter.kinds.extend(self.handlers.keys().chain(self.limits.aliases.keys()).cloned());
        filter.mergers.extend(self.mergers.keys().cloned());
        filter.versions.extend(self.upgrades.iter().map(|(kind, it)| (kind.clone(), it.0)));
        let met = self.conditions.iter().filter(|it| *it.1).map(|it| it.0.clone());
        self.engine.leave_to_open_application(filter, met.collect()).await
    }

    /// Async handlers run on `own`, or else on the library's runtime.
    pub(crate) async fn launch(mut self, own: Option<Handle>) -> Result<Worker> {
        self.validate()?;
        self.add_aliases_and_versions()?;
        self.engine.check_process()?;
        let is_async = self.handlers.values().any(Handler::is_async);
        let runtime =
            if is_async && own.is_none() { Some(threads::shared_runtime()?) } else { own };
        let pool = threads::blocking_pool()?;
        let Self { engine, services, handlers, mergers, upgrades, mut limits, .. } = self;
        let Self { keep_outputs, grace, conditions, levels, .. } = self;
        let (middleware, services) = (services.middleware.clone(), Arc::new(services));
        limits.filter.kinds = handlers.keys().cloned().collect();
        limits.filter.mergers = mergers.keys().cloned().collect();
        let (end, ended) = watch::channel(None);
        let unpulled = Arc::new(Unpulled::new());
        let config =
            WorkerConfig { limits, grace, conditions, watches_load: levels.are_set(), end };
        let executor = |id| -> Box<dyn Executor> {
            let monitor = Monitor::new(&engine, id, levels);
            monitor.watch(&Needs::new());
            let shared = Arc::new(WorkerShared {
                mergers,
                keep_outputs,
                upgrades,
                services,
                engine: engine.clone(),
                monitor,
                pool,
            });
            Box::new(Dispatcher { handlers, shared, unpulled: unpulled.clone(), runtime })
        };
        let id = engine.register_worker(config, executor).await?;
        let worker = Worker { engine, middleware, id, has_left: false.into(), ended, unpulled };
        worker.engine.until_leased().await.map(|()| worker)
    }
}

impl WorkerBuilder {
    /// Starts the worker, with its async handlers on the current tokio runtime. It first recovers
    /// the work of any worker that has died.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an option out of range or a kind with two handlers, and
    /// [`Error::UnknownName`] for a cap or a clean-up of a kind that has none.
    pub async fn start(self) -> Result<Worker> {
        self.launch(Handle::try_current().ok()).await
    }

    /// For programs that start, work and exit. It recovers, fires the slots that are due, waits out
    /// crash delays and works until nothing more that it can take is due. Then it reports what
    /// remains.
    ///
    /// # Errors
    /// Those of [`start`](Self::start), and [`Error::Invalid`] if it [pulls](Self::pull) a kind.
    pub async fn run_until_idle(self) -> Result<Remaining> {
        self.without_pulls().start().await?.leave_when_idle().await
    }

    /// For a program that its [wake-up](crate::Queue::register_wake_up) has started. If the application is open, so that a
    /// live worker takes all the work that this one would, it gives `None` at once. Otherwise it is
    /// [`run_until_idle`](Self::run_until_idle). Either way the system's timer is then set for the next time.
    ///
    /// # Errors
    /// Those of [`run_until_idle`](Self::run_until_idle).
    pub async fn run_woken(self) -> Result<Option<Remaining>> {
        let Some(worker) = self.without_pulls().start_woken().await? else { return Ok(None) };
        worker.leave_when_idle().await.map(Some)
    }

    /// The first half of [`run_woken`](Self::run_woken), for a program that also waits for signals. The second half
    /// is [`Worker::leave_when_idle`].
    ///
    /// # Errors
    /// Those of [`start`](Self::start).
    pub async fn start_woken(mut self) -> Result<Option<Worker>> {
        if self.is_redundant().await? { Ok(None) } else { self.start().await.map(Some) }
    }
}

impl<W> fmt::Debug for WorkerBuilder<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerBuilder")
            .field("kinds", &self.handlers.keys())
            .field("concurrency", &self.limits.concurrency)
            .finish_non_exhaustive()
    }
}
