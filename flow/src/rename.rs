//! Renaming and removing deployed workflows, and finding the workflows that depend on them.

use serde_json::Value;
use workchain::{Batch, Queue, VersionDetail};

use crate::deployment::{read_definition, retry_on_conflict};
use crate::file::{Body, RunContext};
use crate::text::same_word;
use crate::triggers::{self, Starters};
use crate::{Flow, Result, Source, Workflow, load};

impl Flow {
    /// Renames a deployed workflow or a definition, as [`Queue::rename_definition`] does.
    ///
    /// The `name` in the text of every version changes in the same commit, so a rollback keeps the
    /// new name. The file on the disk does not change, and neither do the [workflows that refer to
    /// this one](Self::dependents).
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if a workflow cannot have the new name. Also the
    /// errors of [`Queue::rename_definition`].
    pub async fn rename(&self, queue: &Queue, name: &str, to: &str) -> Result<()> {
        retry_on_conflict(|| async {
            let mut batch = Batch::new();
            self.add_rename(queue, &mut batch, name, to).await?;
            Ok(queue.commit(batch).await?)
        })
        .await
    }

    pub(crate) async fn add_rename(
        &self,
        queue: &Queue,
        batch: &mut Batch,
        name: &str,
        to: &str,
    ) -> Result<()> {
        load::check_name(to)?;
        let (mut versions, saved) = (Vec::new(), read_definition(queue, batch, name).await?);
        for version in saved.iter().flat_map(|saved| saved.versions()) {
            versions.push(self.renamed(queue.version(name, version.number()).await?, to)?);
        }
        batch.rename_definition_with(name, to, versions);
        Starters::rename(queue, batch, name, to).await
    }

    /// A copy of a version under the new name. The workflow is not loaded again, so all else stays
    /// as it was stored.
    fn renamed(&self, version: VersionDetail, to: &str) -> Result<VersionDetail> {
        let settings = version.params().find(|(name, _)| *name == RunContext::SETTINGS);
        let settings = settings.and_then(|(_, settings)| settings?.as_object().cloned());
        let Some((source, mut settings)) = Source::of(&version).zip(settings) else {
            return Ok(version);
        };
        let mut draft = self.draft(source.text());
        if draft.name().is_some() || source.path().file_stem().is_none_or(|stem| stem != to) {
            draft.set(None, "name", to)?;
        }
        settings.insert("name".into(), to.into());
        let version = version.with_source(source.renamed(draft.text()))?;
        Ok(version.with_default(RunContext::SETTINGS, settings)?)
    }

    /// Removes a deployed workflow or a definition, as [`Queue::remove_definition`] does.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue) if no definition has this name.
    pub async fn remove(&self, queue: &Queue, name: &str) -> Result<()> {
        // This fails if there is no such definition, with an error that suggests the nearest name.
        queue.version(name, 1).await?;
        let mut batch = Batch::new();
        batch.remove_definition(name);
        Starters::remove(&mut batch, name);
        triggers::commit(queue, batch).await
    }

    /// Returns the names of the other deployed workflows whose current versions run this one or
    /// wait for it. It misses a workflow that builds the name from values, as in `${name}`.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue).
    pub async fn dependents(&self, queue: &Queue, name: &str) -> Result<Vec<String>> {
        let mut dependents = Vec::new();
        for saved in queue.definitions().await?.iter().filter(|saved| saved.name() != name) {
            let source = Source::of(&queue.version(saved.name(), saved.version()).await?);
            if source.is_some_and(|source| self.depends_on(&source, name)) {
                dependents.push(saved.name().to_owned());
            }
        }
        Ok(dependents)
    }

    pub(crate) fn depends_on(&self, source: &Source, name: &str) -> bool {
        let waits = |workflow: Workflow| waits_for(&workflow.body, name);
        source.deployed.contains(name)
            || (source.mentions(name)
                && load::load_source(&self.registry, source.clone()).is_ok_and(waits))
    }
}

fn waits_for(body: &Body, name: &str) -> bool {
    let is_awaited = |(key, value): (&String, &Value)| same_word(key, "workflow") && value == name;
    body.tasks.iter().any(|task| {
        let keys = task.step.spec.as_object().filter(|_| task.task_type == "wait");
        keys.into_iter().flatten().any(is_awaited)
            || task.step.inner.as_ref().is_some_and(|inner| waits_for(&inner.body, name))
    })
}
