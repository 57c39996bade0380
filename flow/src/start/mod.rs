//! Planning a run before it is stored: which tasks it has, what it takes from an earlier run, and what is up to date.

mod describe;
mod earlier;
mod partial;
mod preview;
mod programs;

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::Value;
use workchain::{Chain, DefinitionInfo, Queue, RunId, RunInfo};

use self::earlier::Earlier;
pub use self::preview::{Action, TaskPreview};
use crate::deployed::check_given;
use crate::file::{Body, Partial, RunContext};
use crate::run::{Files, Registry, latest_run, time_of};
use crate::text::system_time;
use crate::{Flow, Mistake, Moment, Result, Workflow};

/// The options for starting a run of a workflow. The default runs all its tasks.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Start {
    /// Values that override the file's parameters.
    pub params: BTreeMap<String, String>,
    /// The time from which the run's dates are calculated. It is read in the workflow's time zone.
    pub at: Option<Moment>,
    /// Whether tasks run even if they are up to date.
    pub force: bool,
    /// If this is not empty, the run has only these tasks and those that `from` selects. It takes
    /// the outputs of the other tasks from an earlier run, along with that run's parameters and
    /// time, and a copy of its run folder.
    pub only: Vec<String>,
    /// Works like `only`, but selects these tasks and all the tasks that come after them.
    pub from: Vec<String>,
    /// The earlier run that `only` and `from` build on. The default is the workflow's latest run.
    pub earlier: Option<RunId>,
}

/// A run that is planned but not stored yet. [`Flow::plan`] returns one.
#[must_use = "nothing is stored until its chain is enqueued"]
pub struct Plan {
    registry: Registry,
    queue: Option<Queue>,
    body: Body,
    run_context: RunContext,
    at: Option<SystemTime>,
    unfinished: Vec<String>,
    has_lost_folder: bool,
}

impl Flow {
    /// Plans a run, and stores nothing. Without a queue, there is no earlier run to build on and no
    /// task is up to date.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the workflow lacks a chosen task, or if the
    /// chosen tasks use an output that the earlier run lacks. Also the errors of
    /// [`Workflow::check_params`].
    pub async fn plan(
        &self,
        queue: Option<&Queue>,
        workflow: &Workflow,
        start: &Start,
    ) -> Result<Plan> {
        let at =
            start.at.as_ref().map(|at| system_time(at.start(&workflow.zone())?)).transpose()?;
        let given = start.params.iter().map(|(name, it)| (name.clone(), Value::from(&**it)));
        let mut plan = Plan {
            registry: self.registry.clone(),
            queue: queue.cloned(),
            body: workflow.body.clone(),
            run_context: workflow.run_context(given.collect()),
            at,
            unfinished: Vec::new(),
            has_lost_folder: false,
        };
        plan.run_context.within.is_forced = start.force;
        if !start.only.is_empty() || !start.from.is_empty() {
            plan.choose_tasks(workflow, start).await?;
        }
        check_given(workflow, &plan.run_context.given).map(|()| plan)
    }

    /// Loads the workflow that a run was started from, as it is now. That is the current version if
    /// the workflow is deployed, and otherwise its file.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the run did not come from a workflow file. Also
    /// the errors of [`load`](Self::load).
    pub async fn workflow_of(&self, queue: &Queue, run: &RunInfo) -> Result<Workflow> {
        let run_context = queue.params::<RunContext>(run.id()).await.unwrap_or_default();
        let saved = match run_context.settings.is_deployed {
            true => queue.definition(&run_context.settings.name).await?,
            false => queue.definition_of(run).await?,
        };
        match (saved, run_context.settings.read_from.first()) {
            (Some(saved), _) => self.current_workflow(queue, &saved).await,
            (None, Some((file, _))) => {
                self.load_given(file, run_context.given.keys().map(String::as_str))
            }
            (None, None) => {
                Err(Mistake::new(format!("run {} has no workflow that could run again", run.id()))
                    .into())
            }
        }
    }

    /// Loads the version of a deployed workflow that a new run would use.
    ///
    /// # Errors
    /// [`Disabled`](workchain::Error::Disabled) if the workflow is disabled, and
    /// [`Error::Invalid`](crate::Error::Invalid) if the definition did not come from a workflow
    /// file. Also the errors of [`deployed`](Self::deployed).
    pub async fn current_workflow(
        &self,
        queue: &Queue,
        saved: &DefinitionInfo,
    ) -> Result<Workflow> {
        let name = saved.name();
        if !saved.is_enabled() {
            return Err(workchain::Error::Disabled(name.to_owned()).into());
        }
        let workflow = self.deployed(queue, name, saved.version()).await?;
        let mut workflow = workflow.ok_or_else(|| {
            Mistake::new(format!("a program has defined {name}, so it can only be run whole"))
        })?;
        workflow.settings.is_deployed = true;
        Ok(workflow)
    }
}

impl Plan {
    async fn choose_tasks(&mut self, workflow: &Workflow, start: &Start) -> Result<()> {
        let earlier = match (&self.queue, start.earlier) {
            (Some(queue), Some(run)) => {
                Some(queue.get_run(run).await?.ok_or(workchain::Error::UnknownRun(run))?)
            }
            (Some(queue), None) => latest_run(queue, workflow.name(), &workflow.settings.dir, None)
                .await?
                .map(|it| it.0),
            (None, _) => None,
        };
        let earlier = match self.queue.as_ref().zip(earlier) {
            Some((queue, run)) => Some(Earlier::read(queue, run).await?),
            None => None,
        };
        let chosen = partial::choose(workflow, start, earlier.as_ref())?;
        let uses_folder = workflow.source().mentions("WORKCHAIN_RUN_DIR") && chosen.follows_others;
        let mut partial = Partial { completes: chosen.completes, ..Partial::default() };
        (self.body, self.unfinished) = (chosen.body, chosen.unfinished);
        if let Some(Earlier { run, given, folders, .. }) = earlier {
            let known = workflow.params();
            for (name, value) in given.into_iter().filter(|(name, _)| known.contains_key(&**name)) {
                self.run_context.given.entry(name).or_insert(value);
            }
            let is_there =
                |queue: &Queue| folders.iter().any(|it| Files::of(queue).has_run_folder(it));
            self.has_lost_folder = uses_folder && !self.queue.as_ref().is_some_and(is_there);
            self.at = self.at.or(Some(time_of(&run)));
            (partial.earlier, partial.folders) = (Some(run.id()), folders);
        }
        self.run_context.within.partial = Some(partial);
        Ok(())
    }

    /// Returns the earlier run that supplies the results of the tasks which this run leaves out.
    pub fn earlier(&self) -> Option<RunId> {
        self.run_context.within.partial.as_ref()?.earlier
    }

    /// Returns the tasks that come before the chosen ones, and did not succeed in the
    /// [earlier](Self::earlier) run.
    pub fn unfinished(&self) -> &[String] {
        &self.unfinished
    }

    /// Returns whether the tasks may need the earlier run's folder, and this machine does
    /// not have it.
    pub fn has_lost_folder(&self) -> bool {
        self.has_lost_folder
    }

    /// Returns the chain to enqueue.
    pub fn chain(&self) -> Chain {
        let Self { body, run_context, at, .. } = self;
        let chain =
            body.chain(run_context, None).label(&run_context.settings.name).params(run_context);
        at.iter().fold(chain, |chain, &at| chain.scheduled_for(at))
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plan")
            .field("name", &self.run_context.settings.name)
            .finish_non_exhaustive()
    }
}
