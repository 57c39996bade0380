//! Cancelling: by a caller, by a policy, or because a sibling failed.

use std::collections::{BTreeMap, HashSet};

use super::Txn;
use super::marks::INDIRECT;
use super::rows::Rows;
use crate::Result;
use crate::model::{Decision, Filter, Phase, RunId, State, When, WorkId, WorkRow};
use crate::store::{NO_LIMIT, SelectRuns};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cancel {
    /// A caller chose these jobs.
    Works,
    /// Their runs end as cancelled, even if all that was left may fail.
    WholeRuns,
    /// They fall with this job, and a retry of it revives them.
    Because(WorkId),
}

/// The jobs that a cancel is aimed at, in the order of their ids.
pub(super) fn targets(rows: &mut Rows<'_, '_>, filter: &Filter) -> Result<Vec<WorkId>> {
    let unfinished = filter.narrowed_to(&[State::Blocked, State::Enqueued, State::Running]);
    let mut targets = Vec::new();
    for (id, phase) in rows.find(&unfinished)? {
        if phase != Phase::Stopping || rows.work(id)?.is_live() {
            targets.push(id);
        }
    }
    if let Some(ids) = filter.only_ids() {
        targets.extend(live_beyond_finished(rows, ids)?);
    }
    targets.sort_unstable();
    targets.dedup();
    Ok(targets)
}

/// Cancelling a finished job by its id still reaches the jobs that depend on it.
fn live_beyond_finished(rows: &mut Rows<'_, '_>, ids: &[WorkId]) -> Result<Vec<WorkId>> {
    let mut live = Vec::new();
    let mut seen: HashSet<WorkId> = ids.iter().copied().collect();
    let mut finished = Vec::new();
    rows.expect(ids.iter().copied())?;
    for &id in ids {
        finished.extend(rows.stored_work(id)?.filter(|row| row.phase.is_finished()));
    }
    while let Some(row) = finished.pop() {
        for edge in rows.children(&row)? {
            if !seen.insert(edge.work) {
                continue;
            }
            let child = rows.work(edge.work)?;
            if child.phase.is_finished() {
                finished.push(child);
            } else if child.is_live() && child.options.when == When::AllSucceeded {
                live.push(child.id);
            }
        }
    }
    Ok(live)
}

impl Txn<'_> {
    /// Returns how many jobs it was aimed at.
    pub(crate) fn cancel(&mut self, filter: &Filter) -> Result<u64> {
        self.require_unmarked(filter)?;
        let targets = targets(&mut Rows::Locked(self), filter)?;
        let count = targets.len() as u64;
        let why = if filter.takes_whole_runs() { Cancel::WholeRuns } else { Cancel::Works };
        self.cancel_works(targets, why)?;
        self.propagate()?;
        Ok(count)
    }

    /// A job that would fall with another target is left to, so that a retry of that one revives it.
    /// All else is marked before any child is told, so that no target is unblocked or skipped.
    pub(super) fn cancel_works(&mut self, targets: Vec<WorkId>, why: Cancel) -> Result<()> {
        // For each job to look at, whether a parent is going down. Parents have the lower ids.
        let mut ahead: BTreeMap<WorkId, bool> = targets.iter().map(|&id| (id, false)).collect();
        let targets: HashSet<WorkId> = targets.into_iter().collect();
        let mut left_to_fall = Vec::new();
        while let Some((id, mut loses_parent)) = ahead.pop_first() {
            let row = self.work(id)?;
            if row.phase == Phase::Blocked && self.is_marked(id)? {
                // It may be about to fall, once a bulk change has come to it.
                let mut recounted = row.clone();
                self.recount_parents(&mut recounted)?;
                loses_parent |= matches!(recounted.decision(), Decision::Fall(_));
            }
            let (is_target, has_children) = (targets.contains(&id), row.flags.has_children);
            if loses_parent && row.phase == Phase::Blocked && row.options.when == When::AllSucceeded
            {
                left_to_fall.extend(is_target.then_some(id));
            } else if is_target && row.is_live() {
                self.cancel_one(row, why)?;
            } else {
                continue;
            }
            if has_children {
                ahead.extend(self.store.children(id)?.into_iter().map(|edge| (edge.work, true)));
            }
        }
        self.tell_children()?;
        if why == Cancel::WholeRuns {
            left_to_fall.into_iter().try_for_each(|id| self.count_against_run(id))?;
        }
        Ok(())
    }

    /// Takes back the excuse of a job that has finished.
    pub(super) fn count_against_run(&mut self, id: WorkId) -> Result<()> {
        let mut row = self.work(id)?;
        if !std::mem::take(&mut row.flags.excused) {
            return Ok(());
        }
        self.run_mut(row.group())?.count(row.phase, false, 1);
        self.put(&mut row)
    }

    pub(super) fn cancel_one(&mut self, mut row: WorkRow, why: Cancel) -> Result<()> {
        if let Cancel::Because(cause) = why {
            row.graph_state.cause = Some(cause);
        }
        if row.phase.is_running() {
            (row.phase, row.graph_state.restarts) = (Phase::Stopping, false);
        } else {
            self.end_unattended(&mut row, Phase::Cancelled)?;
        }
        row.flags.excused = row.options.may_fail() && why != Cancel::WholeRuns;
        self.put(&mut row)
    }

    pub(super) fn cancel_expansion(&mut self, expansion: RunId, cause: WorkId) -> Result<()> {
        let mut works = self.run(expansion)?.works();
        if self.is_in_bulk_cancel()? {
            return works.try_for_each(|id| self.mark(id, INDIRECT));
        }
        self.cancel_works(works.collect(), Cancel::Because(cause))
    }

    /// Cancels all of the group but its clean-ups and what follows them.
    pub(super) fn fail_fast(&mut self, group: RunId, cause: WorkId) -> Result<()> {
        let mut spared = HashSet::new();
        let mut targets = Vec::new();
        for id in self.run(group)?.works() {
            let row = self.work(id)?;
            if row.options.when != When::AllSucceeded || spared.contains(&id) {
                spared.extend(self.store.children(id)?.into_iter().map(|edge| edge.work));
            } else if row.is_live() {
                targets.push(id);
            }
        }
        self.cancel_works(targets, Cancel::Because(cause))
    }

    /// The jobs of a run and of its expansions.
    pub(super) fn works_of(&mut self, run: RunId) -> Result<Vec<WorkId>> {
        let own = self.run(run)?.works();
        let expansions = self.store.runs(SelectRuns::Within(run), NO_LIMIT)?;
        Ok(own.chain(expansions.iter().flat_map(|part| part.works())).collect())
    }
}
