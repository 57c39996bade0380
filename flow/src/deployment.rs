//! Deploying workflows in one commit.

use std::collections::{HashMap, HashSet};

use workchain::{Batch, Deferred, DefinitionInfo, Queue};

use crate::run::Files;
use crate::triggers::{self, Starters};
use crate::{Flow, Mistake, Result, Source, Workflow};

/// How often a change is prepared again because another process changed what it had read.
const MAX_CONFLICTS: usize = 20;

/// Workflows that have passed their checks, and will be saved in the queue together or not at all.
///
/// The commit is refused if a definition that the workflows replace, rename or include has changed
/// since the deployment read it. So if you check those definitions yourself before you commit, your
/// check still holds at the commit.
#[derive(Debug)]
#[must_use = "nothing is deployed until it is committed"]
pub struct Deployment<'a> {
    queue: &'a Queue,
    workflows: &'a [Workflow],
    batch: Batch,
    /// The former name of each workflow that the batch renames.
    renamed: HashMap<String, String>,
}

impl<'a> Deployment<'a> {
    /// Checks that these workflows can be deployed, and saves nothing.
    ///
    /// # Errors
    /// The same as for [`Workflow::check_deploy`].
    pub async fn new(queue: &'a Queue, workflows: &'a [Workflow]) -> Result<Self> {
        let mut batch = Batch::new();
        // The deployed workflows that each one includes, by name.
        let mut includes = HashMap::new();
        for workflow in workflows {
            workflow.check_deployable()?;
            read_definition(queue, &mut batch, workflow.name()).await?;
            let included = Vec::from_iter(workflow.source().deployed.iter().cloned());
            includes.insert(workflow.name().to_owned(), included);
        }
        // From the last, so that a cycle is reported for the workflow that closes it.
        for workflow in workflows.iter().rev() {
            refuse_cycle(queue, &mut batch, &mut includes, workflow.name()).await?;
        }
        Ok(Self { queue, workflows, batch, renamed: HashMap::new() })
    }

    /// Adds the renaming of a deployed workflow, as [`Flow::rename`] does it. The renaming takes
    /// effect before the workflows are saved.
    ///
    /// # Errors
    /// The same as for [`Flow::rename`]. Some of those errors are reported only by the commit.
    pub async fn rename(&mut self, flow: &Flow, name: &str, to: &str) -> Result<()> {
        self.renamed.insert(to.to_owned(), name.to_owned());
        flow.add_rename(self.queue, &mut self.batch, name, to).await
    }

    /// Saves each workflow with its schedules and triggers, and returns their versions in the same order.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue), which can be a [conflict](crate::Error::is_conflict).
    pub async fn commit(self) -> Result<Vec<u32>> {
        let Self { queue, workflows, mut batch, renamed } = self;
        let mut versions = Vec::new();
        for workflow in workflows {
            for (name, length) in workflow.body.awaited() {
                batch.keep_runs(name, length);
            }
            // A machine that only deploys may have no local folder to record this in.
            let _ = Files::of(queue).has_had(&workflow.settings.dir);
            versions.push(batch.define_as_current(workflow.definition()));
            let former = renamed.get(workflow.name()).map_or(workflow.name(), String::as_str);
            Starters::save(queue, &mut batch, workflow, former).await?;
        }
        triggers::commit(queue, batch).await?;
        Ok(versions.into_iter().map(Deferred::take).collect::<Result<_, _>>()?)
    }
}

impl Workflow {
    /// Makes the checks of [`deploy`](Self::deploy), and saves nothing.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the workflow's name is not allowed, if it has a
    /// schedule and a parameter with no value, or if it would include itself.
    /// [`Error::Queue`](crate::Error::Queue) if the queue fails.
    pub async fn check_deploy(&self, queue: &Queue) -> Result<()> {
        Deployment::new(queue, std::slice::from_ref(self)).await.map(drop)
    }

    /// Saves the workflow and its schedule in the queue in one commit, and returns the version number.
    ///
    /// The workflow is saved under its name. If the same version is stored already, that version
    /// becomes the current one.
    ///
    /// # Errors
    /// The same as for [`check_deploy`](Self::check_deploy).
    pub async fn deploy(&self, queue: &Queue) -> Result<u32> {
        let deploy =
            || async { Deployment::new(queue, std::slice::from_ref(self)).await?.commit().await };
        Ok(retry_on_conflict(deploy).await?.pop().unwrap_or_default())
    }
}

/// Reads a definition, and makes the batch fail if it changes before the commit.
pub(crate) async fn read_definition(
    queue: &Queue,
    batch: &mut Batch,
    name: &str,
) -> Result<Option<DefinitionInfo>> {
    let saved = queue.definition(name).await?;
    batch.require_definition(name, saved.as_ref());
    Ok(saved)
}

/// Repeats an attempt to read and then commit for as long as another process comes between the two.
pub(crate) async fn retry_on_conflict<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    for _ in 0..MAX_CONFLICTS {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// Follows the includes from `start`. Those of a workflow that `includes` lacks are read and added.
async fn refuse_cycle(
    queue: &Queue,
    batch: &mut Batch,
    includes: &mut HashMap<String, Vec<String>>,
    start: &str,
) -> Result<()> {
    let (mut visited, mut unvisited) = (HashSet::new(), vec![(start.to_owned(), start.to_owned())]);
    while let Some((name, path)) = unvisited.pop() {
        if !includes.contains_key(&name) {
            let mut included = Vec::new();
            if let Some(saved) = read_definition(queue, batch, &name).await? {
                let source = Source::of(&queue.version(&name, saved.version()).await?);
                included.extend(source.into_iter().flat_map(|source| source.deployed));
            }
            includes.insert(name.clone(), included);
        }
        for next in includes.get(&name).into_iter().flatten() {
            let path = format!("{path} -> {next}");
            if next == start {
                return Err(Mistake::new(format!("a workflow includes itself: {path}")).into());
            }
            if visited.insert(next.clone()) {
                unvisited.push((next.clone(), path));
            }
        }
    }
    Ok(())
}
