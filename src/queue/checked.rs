//! The changes that both a [`Queue`](super::Queue) and a [`Batch`](super::Batch) make, and the checks of their
//! arguments.

use std::time::Duration;

use serde::Serialize;

use crate::Result;
use crate::engine::Txn;
use crate::model::{
    Backfill, Definition, Json, Limit, Plan, Receipt, Retention, Schedule, Scope, Signal,
    Signalled, Updated, VersionDetail, Work, WorkId, bounds, json, time,
};

/// Makes a change in a transaction. It is called again if that transaction fails.
pub(super) trait Apply<T>: Fn(&mut Txn<'_>) -> Result<T> + Send + 'static {}

impl<T, F: Fn(&mut Txn<'_>) -> Result<T> + Send + 'static> Apply<T> for F {}

/// A change whose arguments have passed their checks.
pub(super) struct Checked<F> {
    /// Roughly the memory that it holds, in bytes.
    pub weight: usize,
    pub apply: F,
}

fn checked<T, F: Fn(&mut Txn<'_>) -> Result<T>>(weight: usize, apply: F) -> Result<Checked<F>> {
    Ok(Checked { weight, apply })
}

pub(super) fn send(signal: Signal) -> Result<Checked<impl Apply<Signalled>>> {
    signal.validate()?;
    checked(signal.weight(), move |txn| txn.signal(&signal))
}

pub(super) fn update(id: WorkId, work: Work) -> Result<Checked<impl Apply<Updated>>> {
    checked(weight_of_update(&work)?, move |txn| txn.update(id, &work))
}

/// Refuses what cannot replace a stored job.
pub(super) fn weight_of_update(work: &Work) -> Result<usize> {
    Ok(Plan::detached(work.clone().into(), "update")?.weight())
}

pub(super) fn set_paused(scope: Scope, paused: bool) -> Result<Checked<impl Apply<()>>> {
    if let Scope::Queue(name) = &scope {
        bounds::check_name("queue name", name)?;
    }
    checked(0, move |txn| txn.set_paused(&scope, paused))
}

pub(super) fn set_limit(queue: String, limit: Limit) -> Result<Checked<impl Apply<()>>> {
    bounds::check_name("queue name", &queue)?;
    limit.validate()?;
    checked(0, move |txn| txn.set_limit(&queue, limit))
}

pub(super) fn set_retention(retention: Retention) -> Result<Checked<impl Apply<()>>> {
    retention.validate()?;
    checked(0, move |txn| txn.set_retention(retention))
}

pub(super) fn keep_runs(label: String, at_least: Duration) -> Result<Checked<impl Apply<()>>> {
    bounds::check_name("label", &label)?;
    let length = time::millis("retention", at_least)?;
    checked(0, move |txn| txn.keep_runs(&label, length))
}

pub(super) fn define(definition: Definition) -> Result<Checked<impl Apply<u32>>> {
    let (name, version, weight) = definition.into_version()?;
    checked(weight, move |txn| txn.define(&name, &version))
}

pub(super) fn define_as_current(definition: Definition) -> Result<Checked<impl Apply<u32>>> {
    let (name, version, weight) = definition.into_version()?;
    checked(weight, move |txn| txn.define_as_current(&name, &version))
}

pub(super) fn params(params: &impl Serialize) -> Result<Option<Json>> {
    json::encode("the parameters", params)
}

pub(super) fn rename_definition(
    from: String,
    to: String,
    versions: Option<Vec<VersionDetail>>,
) -> Result<Checked<impl Apply<()>>> {
    bounds::check_name("definition name", &to)?;
    let weight = versions.iter().flatten().map(|version| version.0.plan.weight()).sum();
    checked(weight, move |txn| txn.rename_definition(&from, &to, versions.as_deref()))
}

pub(super) fn schedule(schedule: Schedule) -> Result<Checked<impl Apply<()>>> {
    let (name, rules, scheduled) = schedule.check()?;
    checked(scheduled.weight(), move |txn| txn.save_schedule(&name, &rules, &scheduled, None))
}

pub(super) fn start_backfill(backfill: Backfill) -> Result<Checked<impl Apply<Vec<Receipt>>>> {
    let request = backfill.check()?;
    checked(0, move |txn| txn.backfill(&request))
}
