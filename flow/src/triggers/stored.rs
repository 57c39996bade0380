//! What is stored of the ways in which a deployed workflow starts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use workchain::{Batch, Queue, RunInfo, ScheduleInfo};

use crate::file::TriggerOptions;
use crate::load::schedule_name;
use crate::run::random_name;
use crate::stamp::nanoseconds;
use crate::text::Template;
use crate::{Mistake, Result, Workflow};

const WORKFLOWS: &str = "flow/workflow/";
const TRIGGERS: &str = "flow/trigger/";
pub(super) const TYPES: [&str; 3] = ["watch", "webhook", "reboot"];

/// How long a webhook's keys, and the files that have left a watched folder, are remembered.
pub(super) const REMEMBERED: i64 = 7 * 86_400 * 1_000_000_000;

/// The record of a workflow that has, or has had, a trigger or several schedules.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Starters {
    /// It stays the same through a rename, and is in the names of the triggers' own records.
    id: String,
    pub(super) dir: PathBuf,
    pub(super) dotenv: Vec<Template>,
    pub(super) triggers: TriggerOptions,
    /// The id of each of its schedules.
    schedules: Vec<String>,
    /// Since when it has had the trigger `reboot`, in nanoseconds since 1970.
    pub(super) reboot_since: Option<i64>,
}

impl Starters {
    pub(super) async fn of(queue: &Queue, workflow: &str) -> Result<Option<Self>> {
        Ok(queue.record(format!("{WORKFLOWS}{workflow}")).await?)
    }

    /// Those of all workflows that have triggers, by name.
    pub(super) async fn all(queue: &Queue) -> Result<Vec<(String, Self)>> {
        let all = queue.records::<Self>(WORKFLOWS).await?.into_iter();
        let with_triggers = all.filter(|(_, it)| it.triggers != TriggerOptions::default());
        Ok(with_triggers.map(|(name, it)| (name[WORKFLOWS.len()..].to_owned(), it)).collect())
    }

    /// The start of the names of one type of trigger's records. Such a name is also the unique name of a run.
    pub(super) fn records_of(&self, trigger: &str) -> String {
        format!("{TRIGGERS}{}/{trigger}/", self.id)
    }

    /// Has the batch save a workflow's schedules and triggers, in place of those that are stored under `former_name`.
    pub(crate) async fn save(
        queue: &Queue,
        batch: &mut Batch,
        workflow: &Workflow,
        former_name: &str,
    ) -> Result<()> {
        let (name, schedules) = (workflow.name(), workflow.schedules()?);
        let (count, stored) = (schedules.len(), Self::of(queue, former_name).await?);
        let saved = queue.schedules().await?;
        refuse_clash(queue, &saved, name, count).await?;
        let (old, new) = (stored.as_ref().map(|it| &*it.schedules), workflow.schedule_ids());
        let names = (former_name, name);
        super::schedules::save(&saved, batch, names, old, new.iter().zip(schedules))?;
        if stored.is_none() && count < 2 && workflow.triggers == TriggerOptions::default() {
            return Ok(());
        }
        let Self { id, reboot_since, .. } =
            stored.unwrap_or_else(|| Self { id: random_name(), ..Self::default() });
        let starters = Self {
            id,
            dir: workflow.settings.dir.clone(),
            dotenv: workflow.settings.variables.iter().flat_map(|it| it.dotenv.clone()).collect(),
            triggers: workflow.triggers.clone(),
            schedules: new,
            reboot_since: workflow
                .triggers
                .reboot
                .then(|| reboot_since.unwrap_or(nanoseconds(queue.now()))),
        };
        batch.set_record(format!("{WORKFLOWS}{name}"), starters);
        Ok(())
    }

    pub(crate) async fn rename(
        queue: &Queue,
        batch: &mut Batch,
        workflow: &str,
        to: &str,
    ) -> Result<()> {
        if let Some(starters) = Self::of(queue, workflow).await? {
            Self::remove(batch, workflow);
            batch.set_record(format!("{WORKFLOWS}{to}"), starters);
        }
        Ok(())
    }

    pub(crate) fn remove(batch: &mut Batch, workflow: &str) {
        batch.remove_record(format!("{WORKFLOWS}{workflow}"));
    }
}

/// Refuses a workflow whose schedule would have the name of another workflow's, or replace one that is no workflow's.
async fn refuse_clash(
    queue: &Queue,
    saved: &[ScheduleInfo],
    name: &str,
    schedules: usize,
) -> Result<()> {
    let clash = |name: &str| {
        Mistake::new(format!("`{name}` would be both a workflow and a schedule of another"))
            .help("rename one")
    };
    for own in (1..schedules).map(|index| schedule_name(name, index)) {
        if queue.definition(&own).await?.is_some() {
            return Err(clash(&own).into());
        }
    }
    let is_its_own = |other: &str| (0..schedules.max(1)).any(|it| schedule_name(name, it) == other);
    if let Some(other) = saved.iter().find(|it| it.definition().is_none() && is_its_own(it.name()))
    {
        let reason = format!("`{}` is the schedule of a command or of a program", other.name());
        return Err(Mistake::new(reason)
            .help("rename the workflow, or `remove` that first")
            .into());
    }
    if let Some((other, _)) = name.rsplit_once('#')
        && let Some(starters) = Starters::of(queue, other).await?
        && (1..starters.schedules.len()).any(|index| schedule_name(other, index) == name)
    {
        return Err(clash(name).into());
    }
    Ok(())
}

/// The type of the trigger that has started a run.
pub(crate) fn trigger_of(run: &RunInfo) -> Option<&'static str> {
    let own = run.unique_name()?.strip_prefix(TRIGGERS)?.split('/').nth(1)?;
    TYPES.into_iter().find(|&name| name == own)
}

/// The run that was last started under the name of a record, unless it has been pruned.
pub(super) async fn run_of(queue: &Queue, record: &str) -> Result<Option<RunInfo>> {
    let first = workchain::Listing::new(workchain::Filter::all().unique_name(record)).limit(1);
    match queue.list(first).await?.first() {
        Some(work) => Ok(queue.get_run(work.run()).await?),
        None => Ok(None),
    }
}
