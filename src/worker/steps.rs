//! Steps of code, sleeps and calls of child jobs: the parts of a handler that are not done twice.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::journal::AtWork;
use crate::engine::{AttemptId, Success, Txn};
use crate::host::{block_on, lock};
use crate::model::{
    Chain, ChildResult, Expiry, Failure, Job, Plan, StepInfo, StepKind, StepRecord, WaitRequest,
    Work, json, time,
};
use crate::{Error, Result};

/// With no more waits than this, a replay asks of each whether it has ended.
const FEW_WAITS: usize = 8;

/// The step whose code runs, and what that code has asked to be stored with it.
type Current = (AttemptId, Arc<Mutex<Success>>);

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

/// Makes a step the current one of this thread, until it is dropped.
struct Entered(Option<Current>);

impl Entered {
    fn step(step: &Current) -> Self {
        Self(CURRENT.replace(Some(step.clone())))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Context {
    /// Runs `code` as a *step*: a part of the handler whose result is recorded before the handler continues.
    ///
    /// When the handler runs again after a failure, a crash or a wait, this returns the recorded result without running
    /// `code`.
    ///
    /// The name alone identifies a step. A new version of your program can therefore add, remove and reorder steps, and
    /// steps can run concurrently.
    ///
    /// If `code` fails, nothing is recorded. If the process dies before the result is recorded, `code` runs again, so
    /// send the [`step_key`](Self::step_key) with requests to other systems.
    ///
    /// If `code` calls [`enqueue`](Self::enqueue) or [`commit_with`](Self::commit_with), the queue makes those changes
    /// in the commit that records the step. [The guide](crate::guide::steps) has more.
    ///
    /// # Errors
    /// - The error that `code` returns.
    /// - [`Error::Step`] if this attempt has already used the name, if the step is inside another step, or if the
    ///   result cannot be stored.
    /// - [`Error::Decode`] if the recorded result cannot be decoded as `T`.
    pub async fn step<T, Fut>(
        &self,
        name: impl Into<String>,
        code: impl FnOnce() -> Fut,
    ) -> Result<T, Failure>
    where
        T: Serialize + DeserializeOwned,
        Fut: Future<Output = Result<T, Failure>>,
    {
        self.run_step(name.into(), code, true).await
    }

    /// The version of [`step`](Self::step) for a blocking handler.
    ///
    /// # Errors
    /// Fails with the same errors as the async version.
    pub fn blocking_step<T: Serialize + DeserializeOwned>(
        &self,
        name: impl Into<String>,
        code: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        block_on(self.run_step(name.into(), || std::future::ready(code()), false))
    }

    /// Returns an idempotency key for the step of this name. It is the same each time that the step runs, and no other
    /// step in any queue has it.
    pub fn step_key(&self, name: &str) -> String {
        format!("{}/{name}", self.idempotency_key())
    }

    /// Sleeps for this long, counted from when the job first reached this call. The sleep is a [step](Self::step).
    ///
    /// The job is parked meanwhile: the handler ends, uses no resources, and later runs again from the top.
    ///
    /// # Errors
    /// Returns [`Error::Step`] in the same cases as [`step`](Self::step), and [`Error::Invalid`] if the length is over
    /// 1,000 years.
    pub async fn sleep_for(&self, name: impl Into<String>, length: Duration) -> Result<()> {
        self.wait(sleep(name.into(), Expiry::After(time::millis("sleep", length)?)), true)
            .await
            .map(drop)
    }

    /// Sleeps until the given time, as [`sleep_for`](Self::sleep_for) does for a length of time. If a replay passes a
    /// different time, the first one still applies.
    ///
    /// # Errors
    /// Fails with the same errors as [`sleep_for`](Self::sleep_for).
    pub async fn sleep_until(&self, name: impl Into<String>, time: SystemTime) -> Result<()> {
        self.wait(sleep(name.into(), Expiry::At(time::instant_up(time))), true).await.map(drop)
    }

    /// The version of [`sleep_for`](Self::sleep_for) for a blocking handler.
    ///
    /// # Errors
    /// Fails with the same errors as the async version. Returns [`Error::Parked`] if the job has to wait, and the
    /// handler should pass that on with `?`.
    pub fn blocking_sleep_for(&self, name: impl Into<String>, length: Duration) -> Result<()> {
        let until = Expiry::After(time::millis("sleep", length)?);
        block_on(self.wait(sleep(name.into(), until), false)).map(drop)
    }

    /// The version of [`sleep_until`](Self::sleep_until) for a blocking handler.
    ///
    /// # Errors
    /// Fails with the same errors as the async version. Returns [`Error::Parked`] if the job has to wait, and the
    /// handler should pass that on with `?`.
    pub fn blocking_sleep_until(&self, name: impl Into<String>, time: SystemTime) -> Result<()> {
        block_on(self.wait(sleep(name.into(), Expiry::At(time::instant_up(time))), false)).map(drop)
    }

    /// Starts a child job, waits for it and returns its output. The call is a [step](Self::step), so the child job is
    /// enqueued only once.
    ///
    /// The child job has its own retries and conditions, and this job is parked until it finishes. If this job is
    /// cancelled or fails, the queue cancels the child job.
    ///
    /// # Errors
    /// Returns [`Error::ChildFailed`] if the child job failed or was cancelled. If the handler passes that error on,
    /// this job fails for good, and a retry of this job retries the child job too.
    ///
    /// It also fails with the same errors as [`step`](Self::step) and [`Queue::enqueue`](crate::Queue::enqueue).
    pub async fn call<J>(&self, name: impl Into<String>, job: J) -> Result<J::Output>
    where
        J: Job<Output: DeserializeOwned> + Serialize,
    {
        self.call_work(name, Work::new(&job)).await
    }

    /// Calls a child job as [`call`](Self::call) does, but takes a [`Work`]. Use it for a job that has no Rust type, or
    /// that needs options of its own.
    ///
    /// # Errors
    /// Fails with the same errors as [`call`](Self::call).
    pub async fn call_work<T: DeserializeOwned>(
        &self,
        name: impl Into<String>,
        work: Work,
    ) -> Result<T> {
        only(self.call_many(name.into(), vec![work], true).await?)
    }

    /// Calls several child jobs as [`call`](Self::call) does for one, and lets them run in parallel. It waits until all
    /// have finished, and returns the result of each, in the order of `jobs`.
    ///
    /// # Errors
    /// Fails with the same errors as [`call`](Self::call), except that the failure of a child job is in its own result.
    pub async fn call_all<T: DeserializeOwned>(
        &self,
        name: impl Into<String>,
        jobs: impl IntoIterator<Item = impl Into<Work>>,
    ) -> Result<Vec<Result<T>>> {
        let works = jobs.into_iter().map(Into::into).collect();
        self.call_many(name.into(), works, true).await
    }

    /// The version of [`call`](Self::call) for a blocking handler.
    ///
    /// # Errors
    /// Fails with the same errors as the async version. Returns [`Error::Parked`] if the job has to wait, and the
    /// handler should pass that on with `?`.
    pub fn blocking_call<J>(&self, name: impl Into<String>, job: J) -> Result<J::Output>
    where
        J: Job<Output: DeserializeOwned> + Serialize,
    {
        self.blocking_call_work(name, Work::new(&job))
    }

    /// The version of [`call_work`](Self::call_work) for a blocking handler.
    ///
    /// # Errors
    /// Fails with the same errors as [`blocking_call`](Self::blocking_call).
    pub fn blocking_call_work<T: DeserializeOwned>(
        &self,
        name: impl Into<String>,
        work: Work,
    ) -> Result<T> {
        only(self.blocking_call_all(name, [work])?)
    }

    /// The version of [`call_all`](Self::call_all) for a blocking handler.
    ///
    /// # Errors
    /// Fails with the same errors as the async version. Returns [`Error::Parked`] if the job has to wait, and the
    /// handler should pass that on with `?`.
    pub fn blocking_call_all<T: DeserializeOwned>(
        &self,
        name: impl Into<String>,
        jobs: impl IntoIterator<Item = impl Into<Work>>,
    ) -> Result<Vec<Result<T>>> {
        block_on(self.call_many(name.into(), jobs.into_iter().map(Into::into).collect(), false))
    }

    async fn run_step<T: Serialize + DeserializeOwned, Fut: Future<Output = Result<T, Failure>>>(
        &self,
        name: String,
        code: impl FnOnce() -> Fut,
        is_async: bool,
    ) -> Result<T, Failure> {
        let (_at_work, recorded) = self.begin_step(&name, StepKind::Code).await?;
        if let Some(step) = recorded {
            return Ok(step.value()?);
        }
        self.bail_if_stopped()?;
        let (started_at, current) =
            (time::instant(self.now()), (self.info().attempt_id, Arc::default()));
        let value = {
            let mut running = pin!(async { code().await });
            let result = poll_fn(|waker| {
                let _entered = Entered::step(&current);
                running.as_mut().poll(waker)
            });
            let result = result.await.inspect_err(|_| self.journal().release(&name))?;
            json::encode("its result", &result)
                .map_err(|it| Error::in_step(&name, it.to_string()))?
        };
        let record =
            StepRecord { started_at, ended_at: time::instant(self.now()), ..StepRecord::default() };
        let step = StepInfo { name, record, value };
        // A result that a replay could not read is found out now, and is not recorded.
        step.value::<T>().map_err(|error| Error::in_step(&step.name, error.to_string()))?;
        self.journal().check_room(&step.name, step.weight())?;
        let along = std::mem::take(&mut *lock(&current.1));
        match self.engine() {
            Some(engine) => {
                let (attempt_id, stored) = (current.0, step.clone());
                let weight = step.weight() + along.enqueues.iter().map(Plan::weight).sum::<usize>();
                let thread = along.commit_thread();
                let record = move |txn: &mut Txn<'_>| txn.record_step(attempt_id, &stored, &along);
                let outcome =
                    self.journal().write_in_order(engine.write_on(thread, weight, record));
                outcome.await?.inspect_err(|_| self.journal().release(&step.name))?;
            }
            None => self.with_success(|success| success.enqueues.extend(along.enqueues)),
        }
        self.after_recording(&step, is_async).await?;
        // Not the value that the code has returned, so that a replay gets the very same.
        Ok(step.value()?)
    }

    /// Gives the step as an earlier attempt has recorded it, if one has.
    async fn begin_step(
        &self,
        name: &str,
        kind: StepKind,
    ) -> Result<(AtWork<'_>, Option<StepInfo>)> {
        if self.current_step().is_some() {
            return Err(Error::in_step(
                name,
                "it is within the code of another step, which a replay skips",
            ));
        }
        let at_work = self.journal().begin(name)?;
        let load = || self.services().step_cache.load(self.handlers_engine(), self.info());
        let earlier = self.journal().recorded.get_or_try_init(load).await?;
        let recorded = earlier.by_name.get(name);
        self.journal().replay_in_order(recorded.map_or(earlier.count, |(place, _)| *place)).await;
        match recorded.map(|(_, step)| step) {
            Some(step) if step.kind() == kind => Ok((at_work, Some(step.clone()))),
            Some(step) => Err(Error::step_has_changed(name, step.kind())),
            None => self.journal().check_room(name, 0).map(|()| (at_work, None)),
        }
    }

    async fn after_recording(&self, step: &StepInfo, is_async: bool) -> Result<()> {
        self.journal().count(step);
        if self.engine().is_some_and(|engine| engine.must_crash_after(&step.name)) {
            return Err(self.journal().crash(is_async).await);
        }
        Ok(())
    }

    /// Gives the step once it has ended.
    pub(super) async fn wait(&self, mut request: WaitRequest, is_async: bool) -> Result<StepInfo> {
        let name = request.name.clone();
        let (at_work, recorded) = self.begin_step(&name, request.kind()).await?;
        if let Some(step) = recorded {
            return Ok(step);
        }
        if is_async && request.children.is_none() && self.engine().is_some() {
            self.journal().refuse_race(&name).await?;
        }
        let begun = self.info().pending.get(&name);
        // Parking finds out about all of them in one go, where asking for each would take a write of its own.
        if self.info().pending.len() > FEW_WAITS
            && begun.is_some_and(|it| it.kind() == request.kind() && it.signals == request.signals)
        {
            return Err(self.journal().block(&name, at_work, is_async).await);
        }
        if let Some(plan) = request.children.as_mut().filter(|_| begun.is_none()) {
            self.services().middleware.before_enqueue(plan)?;
        }
        let (attempt_id, weight) =
            (self.info().attempt_id, request.children.as_ref().map_or(0, Plan::weight));
        let ended = match self.engine() {
            Some(engine) => {
                let write = engine.write(weight, move |txn| txn.try_step(attempt_id, &request));
                self.journal().write_in_order(write).await?
            }
            // Time passes at once for a handler that is called alone.
            None => request.until.map(|_| {
                let record = StepRecord { kind: request.kind(), ..StepRecord::default() };
                StepInfo { name: name.clone(), record, value: None }
            }),
        };
        match ended {
            Some(step) => self.after_recording(&step, is_async).await.map(|()| step),
            None => Err(self.journal().block(&name, at_work, is_async).await),
        }
    }

    async fn call_many<T: DeserializeOwned>(
        &self,
        name: String,
        works: Vec<Work>,
        is_async: bool,
    ) -> Result<Vec<Result<T>>> {
        if works.is_empty() {
            return Ok(Vec::new());
        }
        let mut plan = Plan::detached(Chain::begin_with(works), "call")?;
        plan.inherit(self.info().options.inherited.as_ref());
        let step = self
            .wait(WaitRequest { name, children: Some(plan), ..WaitRequest::default() }, is_async)
            .await?;
        let results: Vec<ChildResult> = step.value()?;
        Ok(results.into_iter().map(|result| result.output(&step.name)).collect())
    }

    /// What is to be stored with the current step, or `None` if the caller is not in the code of a step.
    pub(super) fn current_step(&self) -> Option<Arc<Mutex<Success>>> {
        let own = |(attempt_id, _): &&Current| *attempt_id == self.info().attempt_id;
        CURRENT.with_borrow(|current| current.as_ref().filter(own).map(|(_, along)| along.clone()))
    }
}

fn sleep(name: String, until: Expiry) -> WaitRequest {
    WaitRequest { name, until: Some(until), ..WaitRequest::default() }
}

fn only<T>(results: Vec<Result<T>>) -> Result<T> {
    let count = results.len();
    let reason = |_| format!("it was recorded as a call of {count} children, and not of one");
    <[_; 1]>::try_from(results)
        .map_err(|it| Error::invalid("step", reason(it)))
        .and_then(|[only]| only)
}
