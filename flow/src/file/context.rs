//! What is stored for a run besides its tasks, and what a task passes on to later ones.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use workchain::{RunId, WorkId};

use super::{Params, Secret, Variables, is_default};
use crate::text::{Mistake, TaskValue, Template};

pub(crate) type Values = BTreeMap<String, TaskValue>;

/// What all the tasks of a run or an expansion share. It is stored once, as the library's
/// parameters of that run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunContext {
    #[serde(rename = "$workflow")]
    pub settings: Settings,
    #[serde(rename = "$within", skip_serializing_if = "is_default")]
    pub within: Within,
    /// The parameters that were given at the start. They are top-level keys, so that a program can
    /// start a deployed workflow as it starts any definition. A `null` counts as not given.
    #[serde(flatten)]
    pub given: BTreeMap<String, Value>,
}

impl RunContext {
    pub(crate) const SETTINGS: &str = "$workflow";

    pub(crate) fn enter(&mut self, item: &Item) {
        self.within.prefix.clone_from(&item.prefix);
        self.within.fixed.extend(item.fixed.clone());
    }

    /// Removes a value from every source from which its tasks could get it.
    pub(crate) fn forget(&mut self, name: &str) {
        self.given.remove(name);
        self.settings.params.remove(name);
        self.within.upstream.remove(name);
        self.within.fixed.remove(name);
    }
}

/// The version of the rules under which a file was read. It is stored, so that stored jobs keep
/// their meaning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Edition {
    /// The rules of stored format 1.
    #[default]
    First,
    Second,
}

impl Edition {
    pub(crate) const CURRENT: Self = Self::Second;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub edition: Edition,
    pub name: String,
    pub dir: PathBuf,
    /// The time zone, by default that of the machine which read the file. If that has no name, this
    /// is `None` and the worker's zone is used.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub params: Params,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "is_default")]
    pub sources: BTreeMap<String, Template>,
    /// Those of the workflow, and then those of each container.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: Vec<Variables>,
    /// The sources whose SQLite file any task can make.
    #[serde(skip_serializing_if = "is_default")]
    pub created_sources: BTreeSet<String>,
    /// A machine that lacks `dir` can run its tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_no_folder: bool,
    /// The first `user` of any task, who must be able to reach the run folder.
    #[serde(rename = "guest", skip_serializing_if = "is_default")]
    pub first_user: Option<String>,
    /// The worker's variables that any secret of the run comes from. A task that does not declare
    /// such a secret would otherwise inherit it, unmasked.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_variables: BTreeSet<String>,
    /// For a run of a file that is not deployed: that file and those that it includes, each with a
    /// digest of its text.
    #[serde(skip_serializing_if = "is_default")]
    pub read_from: Vec<(String, String)>,
    /// For a run that has no definition, such as one of only some tasks: it was planned from the deployed workflow.
    #[serde(skip_serializing_if = "is_default")]
    pub is_deployed: bool,
}

impl Settings {
    /// The zone of its dates, which is this machine's unless it names one that is known here.
    pub(crate) fn time_zone(&self) -> TimeZone {
        let named = self.zone.as_deref().and_then(|zone| TimeZone::get(zone).ok());
        named.unwrap_or_else(TimeZone::system)
    }
}

/// What nested tasks get from the task that contains them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Within {
    /// What their labels start with, such as `resize[a.png]/`.
    pub prefix: String,
    /// The container's `dir`.
    #[serde(skip_serializing_if = "is_default")]
    pub dir: Option<PathBuf>,
    /// The outputs that the container inherits, each with the job that set it.
    #[serde(skip_serializing_if = "is_default")]
    pub upstream: Origins,
    /// Values such as the item of a `for_each`, which override the container's outputs.
    #[serde(skip_serializing_if = "is_default")]
    pub fixed: Values,
    /// The conditions that the containers require, which apply to their tasks too.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Vec<String>,
    /// The deployed workflows that they are inside of.
    #[serde(skip_serializing_if = "is_default")]
    pub deployed: Vec<String>,
    /// The environment of the user who added a command, which replaces the worker's.
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<Environment>,
    /// For a run that only sends alerts, the run that they are about.
    #[serde(skip_serializing_if = "is_default")]
    pub alerts_about: Option<RunId>,
    /// Its tasks run even if they are up to date.
    #[serde(skip_serializing_if = "is_default")]
    pub is_forced: bool,
    /// For a run of only some of a workflow's tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub partial: Option<Partial>,
}

/// What a run of only some tasks takes from an earlier run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Partial {
    pub earlier: Option<RunId>,
    /// The names of the run folders that its own can start as a copy of. The first is that of the
    /// earlier run, which the reused outputs name. The others count if that run never made its copy.
    pub folders: Vec<String>,
    /// Whether its success means that the whole workflow has succeeded.
    pub completes: bool,
}

impl Within {
    /// Whether the run leaves tasks undone even if it succeeds.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.partial.as_ref().is_some_and(|partial| !partial.completes)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The names of those that look like secrets. They are masked, and the worker's own value is
    /// used for one that was not stored.
    pub secrets: BTreeSet<String>,
}

pub(crate) type Origins = BTreeMap<String, Origin>;

/// The job that set an output, and a digest of the value by which a worker can find it in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredOrigin", into = "StoredOrigin")]
pub(crate) struct Origin {
    pub work: WorkId,
    pub digest: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredOrigin {
    WithDigest(WorkId, u64),
    Alone(WorkId),
}

impl Origin {
    pub(crate) fn of(work: WorkId, value: Option<&TaskValue>) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self { work, digest: value.map(|value| hasher.hash_one((work, value))) }
    }
}

impl From<StoredOrigin> for Origin {
    fn from(stored: StoredOrigin) -> Self {
        match stored {
            StoredOrigin::WithDigest(work, digest) => Self { work, digest: Some(digest) },
            StoredOrigin::Alone(work) => Self { work, digest: None },
        }
    }
}

impl From<Origin> for StoredOrigin {
    fn from(Origin { work, digest }: Origin) -> Self {
        digest.map_or(Self::Alone(work), |digest| Self::WithDigest(work, digest))
    }
}

/// What distinguishes one item or round. Each of its tasks carries this, so that all items can
/// share one [`RunContext`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub prefix: String,
    pub fixed: Values,
}

/// What a task stores as the output of its job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outcome {
    pub outputs: Values,
    /// The job that set each output of its ancestors. With these, a task reads its parents and not
    /// all that came before them, and no value is stored twice.
    pub upstream: Origins,
    #[serde(skip_serializing_if = "is_default")]
    pub flaws: BTreeMap<String, Flaw>,
    /// It did not run, so it has no `upstream`, and a later task reads its parents too.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_upstream: bool,
}

/// Why a later task must not use an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Flaw {
    /// It was declared, and has no value.
    Unset,
    /// It held a secret, so what is stored is not its value.
    Masked,
    /// Several earlier tasks have set it, in either order.
    Ambiguous,
}

impl Flaw {
    pub(crate) fn of(self, name: &str) -> Mistake {
        match self {
            Self::Ambiguous => Mistake::new(format!(
                "several tasks set `{name}`, and any can finish last"
            ))
            .help(format!(
                "name the one that you mean, as in `params: {{ {name}: \"${{task.{name}}}\" }}`"
            )),
            Self::Unset => {
                Mistake::new(format!("`{name}` has no value: no earlier task has set it"))
            }
            Self::Masked => Mistake::new(format!(
                "the output `{name}` held a secret, and is stored only masked"
            ))
            .help("pass it in a file in $WORKCHAIN_RUN_DIR; a variable with a name such as API_KEY counts as a secret too"),
        }
    }
}
