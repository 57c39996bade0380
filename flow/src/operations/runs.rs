//! One run, in brief or with its graph, and the tasks that are to blame if it has failed.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;
use workchain::{Filter, Listing, RunId, RunInfo, State, WorkInfo};

use super::passwords::value_without_passwords;
use super::{Counts, LinkedTask, Operations, Task, Time, without_passwords};
use crate::file::RunContext;
use crate::stored::{builds_on, name_of};
use crate::triggers::trigger_of;
use crate::{Result, Role, params_of};

/// How many failed tasks are read to find the error of a run in a list.
const MAX_FAILURES: usize = 20;
/// How many are read for a run that is shown alone.
const MAX_FAILURES_IN_DETAIL: usize = 1000;

/// The summary of a run. A run is the tasks that were enqueued together, such as one start of a workflow.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Run {
    /// The run's id.
    pub run: i64,
    /// The run's label, or else its unique name, or else the name of its first task.
    pub name: String,
    /// The run's state, which follows from the states of its tasks.
    #[cfg_attr(feature = "openapi", schema(value_type = super::StateSchema))]
    pub state: State,
    /// Whether the run is unfinished and has been paused.
    pub paused: bool,
    /// The definition that the run was started from, under the name that the definition had then.
    pub definition: Option<String>,
    /// The version of that definition.
    pub version: Option<u32>,
    /// The schedule that started the run.
    pub schedule: Option<String>,
    /// The trigger that started the run: `watch`, `webhook` or `reboot`.
    pub trigger: Option<&'static str>,
    /// If the run belongs to a backfill, the id of that backfill's first run.
    pub backfill: Option<i64>,
    /// For a failed run, the first task that caused the failure, and that task's error.
    pub error: Option<String>,
    /// The time that the run was scheduled for, from which its dates are calculated.
    pub scheduled_for: Option<Time>,
    /// When the run was stored.
    pub created_at: Time,
    /// When the run's last task finished.
    pub finished_at: Option<Time>,
}

impl Run {
    /// Returns the name of the run's state, or `paused`.
    pub fn status(&self) -> &'static str {
        if self.paused { "paused" } else { self.state.as_str() }
    }
}

/// A run with its graph of tasks. Its size is bounded, however large the run is.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunDetail {
    /// The summary of the run.
    #[serde(flatten)]
    pub run: Run,
    /// The parameters that were given when the run started.
    pub params: Value,
    /// For a run of only some tasks, the earlier run that supplies the results of the others.
    pub builds_on: Option<i64>,
    /// How many of the run's tasks are in each state.
    pub counts: Counts,
    /// Whether `tasks` holds all the run's tasks. If there are more than 750, it leaves out those
    /// that other tasks added. If that still leaves too many, it is empty. To read any number of
    /// tasks, page through the list of tasks.
    pub complete: bool,
    /// The run's tasks, oldest first.
    pub tasks: Vec<LinkedTask>,
    /// The first task that has made the run fail, or will make it fail.
    #[serde(skip)]
    pub failure: Option<Task>,
}

impl RunDetail {
    /// The most tasks that a `RunDetail` holds. This leaves room for the internal jobs that a
    /// workflow of 500 tasks also stores.
    pub const MAX_TASKS: usize = 750;

    /// Returns whether a search of the run could find a job in this state. Such a search reads every
    /// job of a large run if it finds none.
    pub fn may_have(&self, state: State) -> bool {
        // The counts of a complete run leave out its internal jobs.
        self.complete || self.counts.of(state) > 0
    }
}

impl Operations {
    /// Returns the stored run with this id.
    ///
    /// # Errors
    /// [`UnknownRun`](workchain::Error::UnknownRun) if there is no such run.
    pub async fn find_run(&self, id: i64) -> Result<RunInfo> {
        Ok(self.queue.get_run(id.into()).await?.ok_or(workchain::Error::UnknownRun(id.into()))?)
    }

    /// Returns the summary of a run.
    pub async fn run(&self, run: &RunInfo) -> Result<Run> {
        self.run_with(run, self.first_works([run]).await?.get(&run.id())).await
    }

    /// The first job of each of these runs that has no label, and so may be named after that job.
    pub(super) async fn first_works(
        &self,
        runs: impl IntoIterator<Item = &RunInfo>,
    ) -> Result<HashMap<RunId, WorkInfo>> {
        let unnamed = runs.into_iter().filter(|run| run.label().is_none());
        let ids = Vec::from_iter(unnamed.filter_map(|run| run.works().next()));
        Ok(self.works(ids).await?.into_iter().map(|first| (first.run(), first)).collect())
    }

    /// Returns up to `max` matching jobs from each of these runs. If there are few, one read
    /// fetches them all.
    pub async fn works_of_runs(
        &self,
        runs: &[RunId],
        filter: Filter,
        max: usize,
    ) -> Result<HashMap<RunId, Vec<WorkInfo>>> {
        let mut found = HashMap::<_, Vec<_>>::new();
        let mut unread = runs;
        if runs.len() > 1 {
            let of_all = runs.iter().fold(filter.clone(), |filter, &run| filter.run(run));
            let page = self.queue.list(Listing::new(of_all).limit(10 * runs.len())).await?;
            if page.next_page().is_none() {
                page.into_iter().for_each(|work| found.entry(work.run()).or_default().push(work));
                found.values_mut().for_each(|works| works.truncate(max));
                unread = &[];
            }
        }
        for &run in unread {
            let page = self.queue.list(Listing::new(filter.clone().run(run)).limit(max)).await?;
            found.insert(run, page.into_iter().collect());
        }
        Ok(found)
    }

    pub(super) async fn run_with(&self, run: &RunInfo, first: Option<&WorkInfo>) -> Result<Run> {
        Ok(self.runs_with(&[(run, first)]).await?.remove(0))
    }

    /// The summary of each run, given its [first job](Self::first_works).
    pub(super) async fn runs_with(
        &self,
        runs: &[(&RunInfo, Option<&WorkInfo>)],
    ) -> Result<Vec<Run>> {
        let failed = runs.iter().filter(|(run, _)| run.state() == State::Failed);
        let failed = Vec::from_iter(failed.map(|(run, _)| run.id()));
        let mut failures =
            self.works_of_runs(&failed, Filter::all().state(State::Failed), MAX_FAILURES).await?;
        let mut all = Vec::new();
        for &(run, first) in runs {
            let blamed = self.blame(run, failures.remove(&run.id()).unwrap_or_default()).await?;
            all.push(self.brief(run, first, blamed.first()).await?);
        }
        Ok(all)
    }

    async fn brief(
        &self,
        run: &RunInfo,
        first: Option<&WorkInfo>,
        blamed: Option<&WorkInfo>,
    ) -> Result<Run> {
        let (name, (definition, version)) =
            (without_passwords(name_of(run, first)), run.definition().unzip());
        let mut error = None;
        if let Some(blamed) = blamed.filter(|_| run.state() == State::Failed) {
            // A task that failed with one of another run has no error of its own.
            let cause = self.works(Vec::from_iter(blamed.cause())).await?;
            let Task { name: task, error: own, .. } = Task::of(cause.first().unwrap_or(blamed));
            error = own.map(|own| if task == name { own } else { format!("{task}: {own}") });
        }
        Ok(Run {
            run: run.id().into(),
            name,
            state: run.state(),
            paused: run.is_paused() && !run.state().is_finished(),
            definition: definition.map(str::to_owned),
            version,
            schedule: run.schedule().map(str::to_owned),
            trigger: trigger_of(run),
            backfill: run.backfill().map(Into::into),
            error,
            scheduled_for: run.scheduled_for().map(Time::from),
            created_at: run.created_at().into(),
            finished_at: run.finished_at().map(Time::from),
        })
    }

    /// Returns the tasks that have made a run fail, or will make it fail. Only the run's first
    /// `max` failed tasks are examined.
    ///
    /// A failure that `may_fail` allows does not count. If a task failed only because another did,
    /// that other task is returned instead, unless it is in a different run.
    pub async fn tasks_to_blame(&self, run: &RunInfo, max: usize) -> Result<Vec<WorkInfo>> {
        let failed = Listing::new(Filter::from(run.id()).state(State::Failed)).limit(max);
        self.blame(run, self.queue.list(failed).await?.into_iter().collect()).await
    }

    async fn blame(&self, run: &RunInfo, failed: Vec<WorkInfo>) -> Result<Vec<WorkInfo>> {
        let (mut blamed, mut seen) = (Vec::new(), HashSet::new());
        for work in failed {
            if !work.is_excused() && seen.insert(work.cause().unwrap_or(work.id())) {
                let cause = self.works(Vec::from_iter(work.cause())).await?.pop();
                blamed.push(cause.filter(|cause| cause.run() == run.id()).unwrap_or(work));
            }
        }
        Ok(blamed)
    }

    /// Returns whether a [new run](crate::Start::from) could start from this task.
    ///
    /// That requires `run` to have finished, and the task to be a top-level task of a workflow. An
    /// alert or a nested task does not qualify.
    pub async fn can_run_from(&self, run: &RunInfo, task: i64) -> Result<bool> {
        if !run.state().is_finished() || !run.works().any(|work| work == task.into()) {
            return Ok(false);
        }
        let is_task = self
            .works(vec![task.into()])
            .await?
            .iter()
            .any(|it| matches!(Role::of(it), Role::Task(_)));
        let context = self.queue.params::<RunContext>(run.id()).await;
        Ok(is_task && context.is_ok_and(|it| !it.settings.dir.as_os_str().is_empty()))
    }

    /// Returns a run with its graph of tasks.
    ///
    /// # Errors
    /// The same as for [`find_run`](Self::find_run).
    pub async fn run_detail(&self, id: i64) -> Result<RunDetail> {
        self.detail_of(&self.find_run(id).await?).await
    }

    /// Works like [`run_detail`](Self::run_detail), for a run that you have read already.
    pub async fn detail_of(&self, run: &RunInfo) -> Result<RunDetail> {
        const MOST: usize = RunDetail::MAX_TASKS;
        let queue = &self.queue;
        let own = run.works().take(MOST + 1).count();
        let limit = if own > MOST { 1 } else { MOST + 1 };
        let mut works = queue.list_linked(Listing::new(run.id()).limit(limit)).await?;
        let first = works.first().map(|first| WorkInfo::clone(first));
        let complete = own.max(works.len()) <= MOST;
        if !complete {
            works.truncate(if own > MOST { 0 } else { own });
        }
        let mut tasks = LinkedTask::all(&works);
        tasks.sort_by_key(|linked| linked.task.id);
        let counts = match complete {
            true => Counts::by(|it| tasks.iter().filter(|one| one.task.state == it).count() as u64),
            false => queue.counts(run.id()).await?.into(),
        };
        let blamed = match complete || counts.of(State::Failed) > 0 {
            true => self.tasks_to_blame(run, MAX_FAILURES_IN_DETAIL).await?,
            false => Vec::new(),
        };
        let brief = self.brief(run, first.as_ref(), blamed.first()).await?;
        let params = value_without_passwords(params_of(queue, run).await?);
        let builds_on = builds_on(queue, run).await.map(Into::into);
        let failure = blamed.first().map(Task::of);
        Ok(RunDetail { run: brief, params, builds_on, counts, complete, tasks, failure })
    }
}
