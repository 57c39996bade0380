//! Typed handles: following one job to its result.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Queue, Watch};
use crate::engine::look;
use crate::model::{Chain, Enqueued, Job, Plan, RunId, Work, WorkId, WorkInfo, job};
use crate::{Error, Result};

/// One stored job of the type `J`. From [`Queue::submit`], or from [`Queue::job`] after a restart.
///
/// It is cheap to clone. Dropping it does nothing to the job.
pub struct JobHandle<J> {
    queue: Queue,
    id: WorkId,
    run: RunId,
    outcome: Option<Enqueued>,
    job: PhantomData<fn() -> J>,
}

impl Queue {
    /// [Enqueues](Self::enqueue) one job with the defaults of its kind, and gives a handle for it.
    ///
    /// ```
    /// # #[derive(serde::Serialize, serde::Deserialize, workchain::Job)]
    /// # #[job(kind = "double", output = u32)] struct Double(u32);
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> workchain::Result<()> {
    /// # let queue = workchain::Queue::temporary().await?;
    /// # let _worker = queue.worker().handle(async |_, job: Double| Ok(job.0 * 2)).start().await?;
    /// let doubled: u32 = queue.submit(Double(21)).await?.result().await?;
    /// # assert_eq!(doubled, 42); Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`enqueue`](Self::enqueue).
    pub async fn submit<J: Job + Serialize>(&self, job: J) -> Result<JobHandle<J>> {
        self.submit_with(job, |work| work).await
    }

    /// As [`submit`](Self::submit), but `build` is given the job's [`Work`] first, to set options or
    /// to put it in a chain. The handle is for the last work of the job's kind in that chain.
    ///
    /// If another run is [kept](crate::Existing::Keep) in its place, the handle is for the job there.
    ///
    /// # Errors
    /// Those of [`enqueue`](Self::enqueue), and [`Error::Invalid`] if the chain, or the run that is
    /// kept, has no such work.
    pub async fn submit_with<J: Job + Serialize, C: Into<Chain>>(
        &self,
        job: J,
        build: impl FnOnce(Work) -> C,
    ) -> Result<JobHandle<J>> {
        let plan = Plan::new(build(Work::new(&job)).into())?;
        let place = plan.nodes.iter().rposition(|node| job::is_kind_of::<J>(&node.work.kind));
        let place = place.ok_or_else(|| no_work_of(J::KIND, "the chain"))?;
        let receipt = self.enqueue_plan(plan).await?;
        let id = match receipt.outcome() {
            Enqueued::Kept => {
                let is_kind: fn(&str) -> bool = job::is_kind_of::<J>;
                self.last_work_of(receipt.run(), J::KIND, is_kind).await?
            }
            _ => receipt.run().work(place as u32),
        };
        let (queue, outcome) = (self.clone(), Some(receipt.outcome()));
        Ok(JobHandle { queue, id, run: receipt.run(), outcome, job: PhantomData })
    }

    /// The handle for a job that is already stored, by the [id](JobHandle::id) that the program has kept.
    ///
    /// # Errors
    /// [`Error::UnknownWork`], and [`Error::Invalid`] if the work is of another kind.
    pub async fn job<J: Job>(&self, id: WorkId) -> Result<JobHandle<J>> {
        let work = self.work_info(id).await?;
        if !job::is_kind_of::<J>(work.kind()) {
            let reason = format!("work {id} is a {:?}, not a {:?}", work.kind(), J::KIND);
            return Err(Error::invalid("job", reason));
        }
        Ok(JobHandle { queue: self.clone(), id, run: work.run(), outcome: None, job: PhantomData })
    }

    /// What [`JobHandle::result`] does, for any work.
    ///
    /// # Errors
    /// Those of [`JobHandle::result`].
    pub async fn result<T: DeserializeOwned>(&self, id: WorkId) -> Result<T> {
        let work = self.work_info(id).await?;
        let kind = work.kind().to_owned();
        self.result_of(id, work.run(), work.kind(), move |other| other == kind).await
    }

    async fn result_of<T: DeserializeOwned>(
        &self,
        mut id: WorkId,
        mut run: RunId,
        kind: &str,
        is_kind: impl Fn(&str) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        loop {
            let mut changes = self.watch(id);
            while changes.try_next().await?.is_some() {}
            let error = match self.output(id).await {
                Err(error @ Error::NotSucceeded { state, .. }) if state.is_finished() => error,
                // It has been retried meanwhile.
                Err(Error::NotSucceeded { .. }) => continue,
                outcome => return outcome,
            };
            run = self.get_run(run).await?.and_then(|run| run.displaced_by()).ok_or(error)?;
            id = self.last_work_of(run, kind, is_kind.clone()).await?;
        }
    }

    async fn work_info(&self, id: WorkId) -> Result<WorkInfo> {
        self.engine.read(move |store| look::work(store, id)).await
    }

    async fn last_work_of(
        &self,
        run: RunId,
        kind: &str,
        is_kind: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<WorkId> {
        let found = self.engine.read(move |store| look::last_work_of(store, run, &is_kind)).await?;
        found.ok_or_else(|| no_work_of(kind, &format!("run {run}, which has its unique name,")))
    }
}

fn no_work_of(kind: &str, place: &str) -> Error {
    Error::invalid("job", format!("{place} has no work of the kind {kind:?}"))
}

impl<J: Job> JobHandle<J> {
    /// The job's id. Keep it to get the handle again with [`Queue::job`].
    pub fn id(&self) -> WorkId {
        self.id
    }

    /// The run that it is part of.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// What the enqueue did, if the handle comes from one.
    pub fn outcome(&self) -> Option<Enqueued> {
        self.outcome
    }

    /// Waits until the job has finished, whichever process runs it, and gives its output. If a newer
    /// request has [displaced](crate::Existing::Coalesce) it, gives the output of that one.
    ///
    /// # Errors
    /// [`Error::NotSucceeded`], with the job's own error, if it has failed, or was cancelled or
    /// skipped. [`Error::UnknownWork`] once it has been pruned, and [`Error::Decode`].
    pub async fn result(&self) -> Result<J::Output>
    where
        J::Output: DeserializeOwned,
    {
        let is_kind: fn(&str) -> bool = job::is_kind_of::<J>;
        self.queue.result_of(self.id, self.run, J::KIND, is_kind).await
    }

    /// The job as it stands: its state, attempts, latest error and more.
    ///
    /// # Errors
    /// [`Error::UnknownWork`] once it has been pruned.
    pub async fn info(&self) -> Result<WorkInfo> {
        self.queue.work_info(self.id).await
    }

    /// The latest [progress](crate::Context::progress) of its running or interrupted attempt.
    ///
    /// # Errors
    /// Those of [`info`](Self::info), and [`Error::Decode`] if it does not fit `T`.
    pub async fn progress<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.info().await?.progress()
    }

    /// Follows each change of its state or progress, until it has finished.
    pub fn watch(&self) -> Watch {
        self.queue.watch(self.id)
    }

    /// [Cancels](Queue::cancel) the job and the work that depends on it. Returns `false` if there was
    /// nothing left to cancel.
    pub async fn cancel(&self) -> Result<bool> {
        Ok(self.queue.cancel(self.id).await? > 0)
    }
}

impl<J> Clone for JobHandle<J> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), ..*self }
    }
}

impl<J: Job> fmt::Debug for JobHandle<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobHandle").field("kind", &J::KIND).field("id", &self.id).finish()
    }
}
