//! A run with all of its tasks and their results, however many they are.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::to_raw_value;
use workchain::{AttemptEnd, Listing, Parent, RunInfo, State, WorkId, WorkInfo};

use super::passwords::{json_without_passwords, value_without_passwords};
use super::{Operations, Run, Task, is_shown, without_passwords};
use crate::approval::APPROVAL;
use crate::file::{RunContext, Step, given_values};
use crate::run::{Scope, built_in_of_run, time_of};
use crate::stored::{awaited_by, builds_on, is_polled, type_of};
use crate::{Added, Result, Role, outputs_of, params_of};

/// A run with all of its tasks and their results.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// The summary of the run.
    #[serde(flatten)]
    pub run: Run,
    /// The parameters that were given when the run started.
    pub params: Value,
    /// The workflow file's values for the parameters that were not given.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub defaults: BTreeMap<String, String>,
    /// For a run of only some tasks, the earlier run that supplies the results of the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builds_on: Option<i64>,
    /// For a command from `workchain add`, the text of the command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// For a command from `workchain add`, the folder that it runs in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    /// The run's tasks, oldest first.
    pub tasks: Vec<Task>,
}

impl Operations {
    /// Returns a run with all of its tasks and their results.
    pub async fn run_report(&self, run: &RunInfo) -> Result<RunReport> {
        let works = self.queue.list(Listing::new(run.id()).limit(usize::MAX)).await?;
        let by_id = HashMap::from_iter(works.iter().map(|work| (work.id(), work)));
        let shown = Vec::from_iter(works.iter().filter(|work| is_shown(work) || works.len() == 1));
        let (mut tasks, mut superseded) = (Vec::new(), self.superseded_branches(&by_id).await?);
        // The outputs of this many are always within the limit of one read.
        for chunk in shown.chunks(4) {
            let finished = chunk.iter().filter(|work| work.state().is_finished());
            let outputs = self.queue.outputs(Vec::from_iter(finished.map(|it| it.id()))).await?;
            for &work in chunk {
                let output = outputs.iter().find(|output| output.id() == work.id());
                let cause = work.cause().and_then(|cause| by_id.get(&cause).copied());
                let mut task = self.task_with_result(work, output, cause).await?;
                task.remark = superseded.remove(&work.id());
                if is_polled(work) && work.state() == State::Enqueued && work.error().is_none() {
                    task.remark = self.queue.get(work.id()).await?.as_ref().and_then(awaited_by);
                }
                let has_skipped_itself =
                    work.state() == State::Skipped && work.started_at().is_some();
                if has_skipped_itself || work.pending_steps().next().is_some() {
                    task.remark = Some(self.why(work).await?);
                }
                tasks.push(task);
            }
        }
        let (params, defaults) = match self.params_and_defaults(run).await {
            // A short retention can prune a run as soon as it has finished.
            Err(workchain::Error::UnknownRun(_)) => Default::default(),
            found => found?,
        };
        let builds_on = builds_on(&self.queue, run).await.map(Into::into);
        let added = match &works[..] {
            [only] => self.added(only.id()).await,
            _ => None,
        };
        let command = added.as_ref().map(|added| without_passwords(&added.native_line()));
        let dir = added.map(|added| added.dir.to_string_lossy().into_owned());
        let run = self.run(run).await?;
        Ok(RunReport { run, params, defaults, builds_on, command, dir, tasks })
    }

    async fn added(&self, task: WorkId) -> Option<Added> {
        Added::of(&self.queue, &self.queue.get(task).await.ok()??).await.ok()?
    }

    async fn params_and_defaults(
        &self,
        run: &RunInfo,
    ) -> workchain::Result<(Value, BTreeMap<String, String>)> {
        let given = value_without_passwords(params_of(&self.queue, run).await?);
        let stored = serde_json::from_value::<RunContext>(self.queue.params(run.id()).await?);
        let run_context = &stored.unwrap_or_default();
        let settings = &run_context.settings;
        let time = Timestamp::try_from(time_of(run)).unwrap_or_default();
        let base = &time.to_zoned_datetime(settings.time_zone());
        let built_in = &|name: &str| {
            built_in_of_run(name, settings, base, "").filter(|_| !name.starts_with("system.task."))
        };
        // A default that needs a task's values is shown as it is written.
        let step = &Step { is_lenient: true, ..Step::default() };
        let values = &given_values(run_context, &step.params);
        let values = Scope { run_context, step, base, values, built_in }.with_params();
        let (values, mut defaults) = (values.unwrap_or_default(), BTreeMap::new());
        for (name, param) in settings.params.iter().filter(|it| given.get(it.0).is_none()) {
            let text = values.get(name).map(|value| value.text.clone());
            let text = text.or_else(|| Some(param.as_ref()?.0.to_string()));
            defaults.extend(text.map(|text| (name.clone(), without_passwords(&text))));
        }
        Ok((given, defaults))
    }

    /// A task with its output, its interruptions and its whole error.
    pub(super) async fn task_with_result(
        &self,
        work: &WorkInfo,
        output: Option<&Parent>,
        cause: Option<&WorkInfo>,
    ) -> Result<Task> {
        let output = match output {
            Some(output) if Role::of(work) == Role::Foreign => output.output()?,
            Some(it) if work.state() == State::Succeeded => to_raw_value(&outputs_of(it)).ok(),
            _ => None,
        };
        // A task that has both started and a cause holds other tasks, and failed with one of them.
        let inner = cause.filter(|_| work.attempts() > 0);
        let inner = inner.and_then(|it| Some(format!("{}: {}", it.label(), it.error()?)));
        let (earlier_steps, steps) = match Role::of(work) {
            Role::Task(APPROVAL) => Default::default(),
            _ => self.latest_steps(work).await?,
        };
        Ok(Task {
            steps,
            earlier_steps,
            approval: self.approval(work).await?,
            interruptions: Some(self.interruptions(work).await?),
            output: Some(output.map(json_without_passwords).unwrap_or_default()),
            error: inner.as_deref().or(work.error()).map(without_passwords),
            cause_name: cause.map(|cause| without_passwords(cause.label())),
            ..Task::of(work)
        })
    }

    /// A remark for each task that a switch had chosen before the switch was retried.
    async fn superseded_branches(
        &self,
        works: &HashMap<WorkId, &WorkInfo>,
    ) -> Result<HashMap<WorkId, String>> {
        let mut remarks = HashMap::new();
        for switch in works.values() {
            if switch.starts() > 1
                && type_of(switch) == "switch"
                && let Some(detail) = self.queue.get(switch.id()).await?
            {
                for child in detail.children().iter().filter_map(|child| works.get(child)) {
                    if child.state() == State::Succeeded && child.started_at() < switch.started_at()
                    {
                        let remark = format!("ran before {} chose again", switch.label());
                        remarks.insert(child.id(), remark);
                    }
                }
            }
        }
        Ok(remarks)
    }

    async fn interruptions(&self, work: &WorkInfo) -> Result<usize> {
        if work.starts() <= work.attempts() || is_polled(work) {
            return Ok(0);
        }
        let work = self.queue.get(work.id()).await?;
        let history = work.iter().flat_map(|work| work.history());
        let interrupted =
            history.filter(|it| matches!(it.end(), AttemptEnd::Interrupted | AttemptEnd::Crashed));
        Ok(interrupted.map(|attempt| attempt.count() as usize).sum())
    }

    /// Returns the time from the first start of a task to the end of the run, if the run has finished.
    pub async fn working_time(&self, run: &RunInfo) -> Result<Option<Duration>> {
        self.working_time_of(run, &self.works(earliest_works(run).collect()).await?).await
    }

    /// Returns each run in brief with its [working time](Self::working_time), in a few reads for all of them.
    pub async fn timed_runs(&self, runs: &[RunInfo]) -> Result<Vec<(Run, Option<Duration>)>> {
        let mut timed = Vec::new();
        for runs in runs.chunks(500) {
            let mut works = HashMap::<_, Vec<_>>::new();
            for work in self.works(runs.iter().flat_map(earliest_works).collect()).await? {
                works.entry(work.run()).or_default().push(work);
            }
            let works_of = |run: &RunInfo| works.get(&run.id()).map_or(&[][..], Vec::as_slice);
            let with_firsts = Vec::from_iter(runs.iter().map(|run| (run, works_of(run).first())));
            for (run, brief) in runs.iter().zip(self.runs_with(&with_firsts).await?) {
                timed.push((brief, self.working_time_of(run, works_of(run)).await?));
            }
        }
        Ok(timed)
    }

    async fn working_time_of(&self, run: &RunInfo, works: &[WorkInfo]) -> Result<Option<Duration>> {
        let Some(end) = run.finished_at() else { return Ok(None) };
        let mut starts = Vec::new();
        for work in works {
            starts.extend(work.started_at());
            if work.has_steps() {
                starts.extend(
                    self.queue.steps(work.id(), 0, 1).await?.first().map(|it| it.started_at()),
                );
            }
            if work.started_at().is_some() && work.starts() > 1 {
                let detail = self.queue.get(work.id()).await?;
                let first = detail.and_then(|it| Some(it.history().first()?.started_at()));
                // A wait keeps no record of its first poll.
                starts.push(first.filter(|_| !is_polled(work)).unwrap_or(run.created_at()));
            }
        }
        Ok(starts.into_iter().min().and_then(|start| end.duration_since(start).ok()))
    }
}

/// The jobs among which a finished run has started. The tasks that need no other come first in a run.
fn earliest_works(run: &RunInfo) -> impl Iterator<Item = WorkId> {
    run.works().take(if run.finished_at().is_some() { 32 } else { 1 })
}
