//! Comparing the files on the disk with what was deployed or started from them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use workchain::{DefinitionInfo, Queue, RunInfo};

use crate::file::{RunContext, Settings};
use crate::{Flow, Result, Source, Workflow, load};

/// A deployed workflow that a new file would replace, or would duplicate under another name.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Predecessor {
    /// The name of the new workflow, which is about to be deployed.
    pub of: String,
    /// The name of the workflow that is already deployed.
    pub name: String,
    /// The file that the deployed workflow came from.
    pub path: PathBuf,
    /// How the new workflow is related to the deployed one.
    pub relation: Relation,
}

/// How a new workflow file is related to a [`Predecessor`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Relation {
    /// Both have the same name, but the deployed workflow came from another file that still exists.
    SameName,
    /// The deployed workflow came from the same file, which now gives a different name.
    SameFile,
    /// Only the file's name has changed, and no other workflow refers to the old name.
    Renamed,
    /// The deployed workflow's file is gone, and it had the same text as the new file, or tasks
    /// that have the same names or run the same.
    Moved,
}

/// What has changed since a run or a definition was stored, so that a new run would differ from it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// Set if a file has changed. It holds the workflow's own file, and the first changed file
    /// among that one and those that it includes.
    pub file: Option<(PathBuf, PathBuf)>,
    /// Set if another version of the definition is now current. It holds the definition's name and
    /// that version.
    pub definition: Option<(String, u32)>,
}

/// Something by which a workflow is recognized under another name.
#[derive(PartialEq, Eq, Hash)]
enum Fingerprint<'a> {
    Path(&'a Path),
    TextInFolder(&'a str, Option<&'a Path>),
    Text(&'a str),
    /// The name and the type of each task.
    TaskNames(BTreeSet<(String, String)>),
    /// The type of each task and what it runs, whatever its name.
    TaskContents(BTreeSet<(String, String)>),
}

impl Fingerprint<'_> {
    fn of_tasks(workflow: &Workflow) -> [Self; 2] {
        let tasks = || workflow.body.tasks.iter();
        let contents = tasks().map(|it| (it.task_type.clone(), it.step.spec.to_string()));
        let names = tasks().map(|it| (it.name.clone(), it.task_type.clone()));
        [Self::TaskContents(contents.collect()), Self::TaskNames(names.collect())]
    }
}

impl Flow {
    /// Finds the deployed workflows that these new workflows would replace or duplicate. Pass all
    /// the workflows that you will deploy together. Each deployed workflow is read once.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue).
    pub async fn predecessors(&self, queue: &Queue, new: &[Workflow]) -> Result<Vec<Predecessor>> {
        let (mut sources, mut taken) = (BTreeMap::new(), HashSet::new());
        for saved in queue.definitions().await? {
            let source = Source::of(&queue.version(saved.name(), saved.version()).await?);
            sources.extend(source.map(|source| (saved.name().to_owned(), source)));
            taken.insert(saved.name().to_owned());
        }
        let new_names: HashSet<&str> = new.iter().map(Workflow::name).collect();
        let others = || sources.iter().filter(|(name, _)| !new_names.contains(name.as_str()));
        let mut fingerprints = HashMap::new();
        for (name, source) in others() {
            let (path, text) = (source.path(), source.text());
            fingerprints.insert(Fingerprint::Path(path), name);
            if !path.exists() {
                let tasks = load::load_source(&self.registry, source.clone());
                let own = [Fingerprint::TextInFolder(text, path.parent()), Fingerprint::Text(text)];
                let all = own.into_iter().chain(tasks.iter().flat_map(Fingerprint::of_tasks));
                fingerprints.extend(all.map(|fingerprint| (fingerprint, name)));
            }
        }

        let (mut found, mut renamed) = (Vec::new(), HashSet::new());
        for workflow in new {
            let (name, source) = (workflow.name(), workflow.source());
            let (path, text, is_new) = (source.path(), source.text(), !taken.contains(name));
            let mut note = |old: &str, relation| {
                let path = sources[old].path().to_owned();
                found.push(Predecessor { of: name.into(), name: old.into(), path, relation });
            };
            let own = sources.get(name);
            if own.is_some_and(|own| own.path() != path && own.path().exists()) {
                note(name, Relation::SameName);
            } else if let Some(old) = fingerprints.get(&Fingerprint::Path(path)).filter(|_| is_new)
            {
                note(old, Relation::SameFile);
            } else if let Some(old) =
                fingerprints.get(&Fingerprint::TextInFolder(text, path.parent()))
                && is_new
                && !(others().map(|(_, source)| source).chain(new.iter().map(Workflow::source)))
                    .any(|source| self.depends_on(source, old))
                && renamed.insert(old)
            {
                note(old, Relation::Renamed);
            } else if own.is_none_or(|own| own.text() != text) {
                let tasks = Fingerprint::of_tasks(workflow);
                let tasks = tasks.iter().find_map(|it| fingerprints.get(it)).filter(|_| is_new);
                let old = fingerprints.get(&Fingerprint::Text(text)).or(tasks);
                old.into_iter().for_each(|old| note(old, Relation::Moved));
            }
        }
        Ok(found)
    }
}

impl Changes {
    /// Returns the changes since the current version of a definition was saved.
    ///
    /// # Errors
    /// The same as for [`Queue::version`].
    pub async fn since_deploy(queue: &Queue, saved: &DefinitionInfo) -> Result<Self> {
        let (name, version) = (saved.name(), saved.version());
        let source = Source::of(&queue.version(name, version).await?);
        let file = source.and_then(|source| changed_file(&source.digests()));
        Ok(Self { file, definition: Some((name.into(), version)) })
    }

    /// Returns the changes since a run was stored. For a run of a deployed workflow, the file is
    /// compared with the current version.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue).
    pub async fn since_run(queue: &Queue, run: &RunInfo) -> Result<Self> {
        if let Some(saved) = queue.definition_of(run).await? {
            return Self::since_deploy(queue, &saved).await;
        }
        let params: Value = queue.params(run.id()).await?;
        let settings = Settings::deserialize(&params[RunContext::SETTINGS]).unwrap_or_default();
        Ok(Self { file: changed_file(&settings.read_from), definition: None })
    }
}

fn changed_file(digests: &[(String, String)]) -> Option<(PathBuf, PathBuf)> {
    Some((PathBuf::from(&digests.first()?.0), Source::first_changed(digests)?.to_owned()))
}
