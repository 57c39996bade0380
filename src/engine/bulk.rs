//! Changes of so many jobs that one transaction would hold up the other writers.
//!
//! A cancel, retry, `run_now` or pause is first tried in one transaction. If it reads too many
//! jobs, it is rolled back and becomes a *bulk change*. That is planned on a snapshot, and one
//! commit stores a mark for each of its jobs. From then on it will take effect whatever happens to
//! the caller. A marked job is not claimed, its parents do not move it on, and a caller's change
//! that reads it waits. Short steps visit the
//! marked jobs in the order of their ids, which puts parents first. One change goes at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cancel::Cancel;
use super::marks::{Action, BulkRecord, DECIDE, INDIRECT, Mark, Marks, RECOUNT, REVIVED, TARGET};
use super::retry_plan::{self, Revival};
use super::rows::Rows;
use super::{BulkSizes, Engine, Txn, cancel};
use crate::model::{
    Decision, Edge, Filter, ParentStatus, Phase, RunId, RunRow, Scope, State, Tally, When, WorkId,
    WorkRow,
};
use crate::store::{ALL_IDS, LockKey, NO_LIMIT, Snapshot};
use crate::{Error, Result};

/// A step ends after this, however few jobs it has visited.
const STEP_TIME: Duration = Duration::from_millis(15);
/// How many jobs a step locks at a time.
const LOCKED_AT_ONCE: usize = 256;

/// A change that a caller can aim at any number of jobs.
#[derive(Debug)]
pub(crate) enum Control {
    Cancel(Filter),
    Retry(Filter),
    RunNow(Filter),
    SetPaused(RunId, bool),
}

impl Control {
    fn filter(&self) -> Filter {
        match self {
            Self::Cancel(filter) | Self::Retry(filter) | Self::RunNow(filter) => filter.clone(),
            Self::SetPaused(run, _) => (*run).into(),
        }
    }
}

struct BulkPlan {
    marks: Marks,
    /// What the call returns, unless the steps know better.
    count: u64,
    /// The newest job that the plan knows of.
    newest: WorkId,
    /// The jobs that must not have started meanwhile, as they stood.
    unfinished: BTreeMap<WorkId, Phase>,
}

impl Engine {
    /// Returns how many jobs the change was aimed at, or has revived.
    pub(crate) async fn control(&self, control: Control) -> Result<u64> {
        let (weight, reads) = (control.filter().weight(), self.bulk_sizes().reads_at_once);
        let control = Arc::new(control);
        loop {
            let own = control.clone();
            match self.write(weight, move |txn| txn.control_at_once(&own, reads)).await {
                Err(Error::TooLarge { .. }) => {}
                outcome => return outcome,
            }
            if self.read(|store| Ok(Marks::load(store)?.is_some())).await? {
                self.until_bulk_change_ends(None).await?;
                continue;
            }
            let own = control.clone();
            let plan = self.read(move |store| plan(store, &own)).await?;
            let (own, count, step) = (control.clone(), plan.count, crate::host::random());
            let is_retry = matches!(*control, Control::Retry(_));
            if self.write(weight, move |txn| txn.begin_bulk_change(&own, &plan, step)).await? {
                // It is stored, so a failure from here on only delays it.
                let revived = self.until_bulk_change_ends(Some(step)).await.ok().flatten();
                return Ok(revived.filter(|_| is_retry).unwrap_or(count));
            }
        }
    }
}

fn plan(store: &mut dyn Snapshot, control: &Control) -> Result<BulkPlan> {
    let newest = store.find(&Filter::all(), ALL_IDS, true, 1)?.pop().map_or(WorkId(0), |it| it.0);
    let mut rows = Rows::of_snapshot(store);
    let (mut resumed, mut unfinished) = Default::default();
    let (action, targets) = match control {
        Control::Retry(filter) => {
            let plan = retry_plan::plan(&mut rows, filter)?;
            let resumes = plan.revived.iter().filter(|&(_, &revival)| revival == Revival::Resume);
            (resumed, unfinished) = (Vec::from_iter(resumes.map(|(&id, _)| id)), plan.unfinished);
            (Action::Retry { newest }, plan.revived.into_keys().collect())
        }
        Control::Cancel(filter) => {
            let stops_running = filter.phases().contains(&Phase::Running);
            let action = Action::Cancel { whole_runs: filter.takes_whole_runs(), stops_running };
            (action, cancel::targets(&mut rows, filter)?)
        }
        Control::RunNow(filter) => {
            let found = rows.find(&filter.narrowed_to(&[State::Enqueued]))?.into_iter();
            (Action::RunNow, found.filter(|it| it.1 == Phase::Delayed).map(|it| it.0).collect())
        }
        Control::SetPaused(..) => {
            let found = rows.find(&control.filter())?;
            (Action::Readmit, found.into_iter().map(|(id, _)| id).collect())
        }
    };
    let mut marks = Marks::new(BulkRecord::new(action));
    targets.iter().try_for_each(|&id| marks.add(store, id, TARGET))?;
    if let Control::Cancel(filter) = control {
        mark_added_work(store, &mut marks, filter)?;
    }
    resumed.into_iter().try_for_each(|id| marks.add(store, id, INDIRECT))?;
    // What comes after a revived job must not start before that is back.
    unfinished.keys().try_for_each(|&id| marks.add(store, id, DECIDE))?;
    Ok(BulkPlan { marks, count: targets.len() as u64, newest, unfinished })
}

/// What the targets of a cancel have expanded into or called must not start either.
fn mark_added_work(store: &mut dyn Snapshot, marks: &mut Marks, filter: &Filter) -> Result<()> {
    let mut owners =
        store.find(&filter.narrowed_to(&[State::Blocked]), ALL_IDS, false, NO_LIMIT)?;
    while let Some((id, phase)) = owners.pop() {
        let owner =
            if matches!(phase, Phase::Expanded | Phase::Parked) { store.work(id)? } else { None };
        let Some(WorkRow { graph_state, .. }) = owner else { continue };
        let calls = graph_state.pending.iter().filter_map(|step| step.child);
        let mut added = Vec::new();
        for run in calls.chain(graph_state.expanded_into) {
            if let Some(ids) = store.run(run)?.map(|run| run.ids()) {
                added.extend(store.find(&Filter::all(), ids, false, NO_LIMIT)?);
            }
        }
        for (id, phase) in added {
            if !phase.is_finished() && marks.get(store, id)? == 0 {
                marks.add(store, id, INDIRECT)?;
                owners.push((id, phase));
            }
        }
    }
    Ok(())
}

impl Txn<'_> {
    /// Fails as [`Error::TooLarge`] if it reads too many jobs, or any that are marked.
    fn control_at_once(&mut self, control: &Control, reads: usize) -> Result<u64> {
        self.reads_left = Some(reads);
        let outcome = match control {
            Control::Cancel(filter) => self.cancel(filter),
            Control::Retry(filter) => self.retry(filter),
            Control::RunNow(filter) => self.run_now(filter),
            Control::SetPaused(run, paused) => {
                self.set_paused(&Scope::Run(*run), *paused).map(|()| 0)
            }
        };
        self.reads_left = None;
        outcome
    }

    /// Refuses a change, for now, if a bulk change may have yet to visit any of these jobs. That
    /// need not be in the state yet which would make the filter match it.
    pub(super) fn require_unmarked(&mut self, filter: &Filter) -> Result<()> {
        if self.marks()?.is_none() {
            return Ok(());
        }
        let (in_any_state, most) =
            (Filter { states: None, ..filter.clone() }, BulkSizes::USUAL.reads_at_once);
        let found = self.store.find(&in_any_state, ALL_IDS, false, most)?;
        for &(id, _) in &found {
            if found.len() == most || self.is_marked(id)? {
                return Err(self.must_wait_for_bulk_change());
            }
        }
        Ok(())
    }

    /// Returns `false`, and changes nothing, if the plan is out of date.
    fn begin_bulk_change(&mut self, control: &Control, plan: &BulkPlan, step: u64) -> Result<bool> {
        self.lock(LockKey::Catalog)?;
        self.reread_rules();
        if self.marks()?.is_some() {
            return Ok(false);
        }
        // Of very many, only some are looked at. A visit passes over any that has started.
        for (&id, &phase) in plan.unfinished.iter().take(BulkSizes::USUAL.reads_at_once) {
            if self.store.locked_work(id)?.map(|row| row.phase.state()) != Some(phase.state()) {
                return Ok(false);
            }
        }
        let (mut marks, action) = (plan.marks.clone(), plan.marks.record.action);
        if let Control::SetPaused(run, paused) = *control {
            self.find_run(run)?.ok_or(Error::UnknownRun(run))?;
            self.run_mut(run)?.details_mut().paused = paused;
            let since = plan.newest.0 + 1..=i64::MAX;
            for (id, _) in self.store.find(&run.into(), since, false, NO_LIMIT)? {
                marks.add(self.store, id, TARGET)?;
            }
        }
        self.set_marks(Some(marks));
        self.is_for_caller = false;
        if matches!(action, Action::Cancel { .. }) {
            self.stop_marked_attempts(action)?;
        }
        self.save_marks(step).map(|_| true)
    }

    /// A running job is told to stop at once, or it could succeed and add jobs that have no mark.
    fn stop_marked_attempts(&mut self, action: Action) -> Result<()> {
        for WorkRow { id, .. } in super::ready::in_phase(self.store, Phase::Running)? {
            let mark = self.with_marks(|marks, store| marks.get(store, id))? & (TARGET | INDIRECT);
            if mark != 0 && self.work(id)?.phase == Phase::Running {
                self.as_visit(0, |txn| txn.visit(id, mark, action))?;
            }
        }
        Ok(())
    }

    /// Does the next part of the bulk change, unless another has done one since `last`. It then
    /// goes by the number `step`. Returns how many jobs were revived, if that was the last part.
    pub(super) fn step_bulk_change(
        &mut self,
        (last, step): (u64, u64),
        sizes: BulkSizes,
    ) -> Result<Option<u64>> {
        if !self.store.try_lock(LockKey::Catalog)? {
            return Ok(None);
        }
        self.reread_rules();
        let record = self.marks()?.map(|marks| &marks.record).filter(|record| record.step == last);
        let Some(action) = record.map(|record| record.action) else { return Ok(None) };
        let (began, mut left) = (Instant::now(), sizes.works_in_step);
        loop {
            let most = left.clamp(1, LOCKED_AT_ONCE);
            let ids = self.with_marks(|marks, store| marks.next(store, most))?;
            if ids.is_empty() || left == 0 || began.elapsed() >= STEP_TIME {
                return self.save_marks(step);
            }
            self.store.lock_works(&ids)?;
            self.marks_added = false;
            for id in ids {
                let mark = self.with_marks(|marks, store| marks.take(store, id))?;
                self.as_visit(sizes.children_in_visit, |txn| txn.visit(id, mark, action))?;
                left -= 1;
                // A new mark can be on a job that comes before the rest of these.
                if self.marks_added || began.elapsed() >= STEP_TIME {
                    break;
                }
            }
        }
    }

    fn save_marks(&mut self, step: u64) -> Result<Option<u64>> {
        let revived = self.with_marks(|marks, store| {
            marks.record.step = step;
            Ok((!marks.save(store)?).then_some(marks.record.revived))
        })?;
        if revived.is_some() {
            self.set_marks(None);
        }
        Ok(revived)
    }

    /// Makes a change whose consequences reach only so many children. The others are marked.
    fn as_visit(
        &mut self,
        children: usize,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.children_left = Some(children);
        let outcome = change(self).and_then(|()| self.propagate());
        self.children_left = None;
        outcome
    }

    fn visit(&mut self, id: WorkId, mark: Mark, action: Action) -> Result<()> {
        let Some(mut row) = self.find_work(id)? else { return Ok(()) };
        if mark & RECOUNT != 0 {
            self.recount_parents(&mut row)?;
            self.put(&mut row)?;
        }
        match action {
            Action::Cancel { whole_runs, stops_running }
                if mark & TARGET != 0 && (stops_running || !row.phase.is_running()) =>
            {
                return self.cancel_visited(row, cancel_reason(whole_runs));
            }
            Action::Cancel { .. } if mark & INDIRECT != 0 => {
                // A job that no other has expanded into is a child of a call.
                let owner = self.run(row.group())?.details().owner;
                return self.cancel_visited(
                    row,
                    owner.map_or(Cancel::WholeRuns, |it| Cancel::Because(it.work)),
                );
            }
            Action::Retry { newest } if mark & TARGET != 0 => {
                let revival = if mark & INDIRECT == 0 { Revival::Rerun } else { Revival::Resume };
                return self.revive_visited(row, revival, newest);
            }
            Action::RunNow if mark & TARGET != 0 && row.phase == Phase::Delayed => {
                self.make_due(&mut row)?;
                return self.put(&mut row);
            }
            Action::Readmit if row.phase.is_due() => {
                self.readmit(&mut row)?;
                return self.put(&mut row);
            }
            _ => {}
        }
        if self.is_marked(id)? {
            return Ok(());
        }
        if mark & REVIVED != 0 {
            self.cancel_if_owner_is_dead(id)?;
        }
        self.decide_stored(id)?;
        if mark & REVIVED != 0 {
            self.end_wait_for_finished_expansion(id)?;
            let is_back = !self.work(id)?.is_dead();
            self.marks()?.into_iter().for_each(|marks| marks.record.revived += u64::from(is_back));
        }
        Ok(())
    }

    /// A run that fails fast can cancel the owner of an expansion while a retry is reviving its jobs.
    fn cancel_if_owner_is_dead(&mut self, id: WorkId) -> Result<()> {
        let row = self.work(id)?;
        if row.group() != row.run
            && let Some(owner) = self.run(row.group())?.details().owner
            && self.work(owner.work)?.is_dead()
        {
            self.cancel_visited(row, Cancel::Because(owner.work))?;
        }
        Ok(())
    }

    /// A job that falls with a parent does so, so that a retry of that one revives it.
    fn cancel_visited(&mut self, row: WorkRow, why: Cancel) -> Result<()> {
        if row.phase == Phase::Blocked && matches!(row.decision(), Decision::Fall(_)) {
            self.decide_stored(row.id)?;
            if why == Cancel::WholeRuns { self.count_against_run(row.id) } else { Ok(()) }
        } else if row.is_live() {
            self.cancel_one(row, why)
        } else {
            Ok(())
        }
    }

    /// Passes over a job that has been revived, or has lost its name, since the plan was made.
    fn revive_visited(&mut self, mut row: WorkRow, revival: Revival, newest: WorkId) -> Result<()> {
        let has_run_again = row.phase == Phase::Succeeded && row.options.when == When::AllSucceeded;
        let is_going = row.is_live() && !row.phase.is_enqueued();
        let has_name = match self.run(row.run)?.details().name.clone() {
            Some(name) => self.store.generation(&name)?.is_none_or(|it| Some(it) == row.generation),
            None => true,
        };
        if has_run_again || is_going || !(has_name || row.phase.is_enqueued()) {
            return self.mark(row.id, DECIDE);
        }
        if row.is_unrelated() && !self.is_marked(row.id)? {
            self.reset(&mut row, revival)?;
            return self.visit(row.id, DECIDE | REVIVED, Action::Retry { newest });
        }
        self.mark(row.id, DECIDE | REVIVED)?;
        for (run, _) in self.finished_in_line(&row)? {
            self.run_mut(run)?.waiting = true;
        }
        let children =
            if row.flags.has_children { self.store.children(row.id)? } else { Vec::new() };
        for edge in children.into_iter().filter(|edge| edge.work > newest) {
            let child = self.work(edge.work)?;
            if child.is_dead() && child.starts == 0 && child.graph_state.cause.is_some() {
                self.mark(child.id, TARGET)?;
            }
        }
        self.reset(&mut row, revival)?;
        self.propagate()?;
        self.mark_calls_to_retry()
    }

    /// The children of a revived caller come back in visits of their own.
    fn mark_calls_to_retry(&mut self) -> Result<()> {
        while let Some(call) = self.calls_to_retry.pop() {
            let revived = match retry_plan::plan(&mut Rows::Locked(self), &call.into()) {
                Err(Error::NotRetryable { .. }) => continue,
                plan => plan?.revived,
            };
            for (id, revival) in revived {
                self.mark(id, if revival == Revival::Resume { TARGET | INDIRECT } else { TARGET })?;
            }
        }
        Ok(())
    }

    pub(super) fn is_in_bulk_cancel(&mut self) -> Result<bool> {
        let is_in_visit = self.children_left.is_some();
        Ok(is_in_visit
            && self.marks()?.is_some_and(|it| matches!(it.record.action, Action::Cancel { .. })))
    }

    /// Whether a bulk change has yet to revive any job of this run.
    pub(super) fn is_being_retried(&mut self, run: &RunRow) -> Result<bool> {
        if !self.marks()?.is_some_and(|marks| matches!(marks.record.action, Action::Retry { .. })) {
            return Ok(false);
        }
        for id in run.works() {
            if self.is_marked(id)?
                && self.with_marks(|marks, store| marks.get(store, id))? & TARGET != 0
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Works out again what its parents would have told it.
    pub(super) fn recount_parents(&mut self, row: &mut WorkRow) -> Result<()> {
        let pruned =
            ParentStatus { outcome: Some(State::Succeeded), has_failed: false, settled: true };
        let (mut tally, edges) = (Tally::default(), self.store.parents(row.id)?);
        self.store.expect(&Vec::from_iter(edges.iter().map(|edge| edge.work)), &[])?;
        for edge in edges {
            let parent = self.store.work(edge.work)?;
            tally.count(parent.as_ref().map_or(pruned, WorkRow::status).across(edge.appended), 1);
            if parent.is_some_and(|parent| parent.attempts == 0) {
                row.graph_state.declined_by.retain(|&brancher| brancher != edge.work);
            }
        }
        if let Some(expansion) = row.graph_state.expanded_into {
            tally.unsettled += i32::from(self.run(expansion)?.finished_at.is_none());
        }
        row.graph_state.parents = tally;
        Ok(())
    }

    /// The children of a job that are to be told of a change now. In a visit that can tell no
    /// more, they are marked instead.
    pub(super) fn children_to_tell(&mut self, parent: WorkId) -> Result<Vec<Edge>> {
        let children = self.store.children(parent)?;
        match self.children_left.map(|left| left.checked_sub(children.len())) {
            None => {}
            Some(Some(left)) => self.children_left = Some(left),
            Some(None) => {
                children.iter().try_for_each(|edge| self.mark(edge.work, RECOUNT))?;
                return Ok(Vec::new());
            }
        }
        Ok(children)
    }

    pub(super) fn mark(&mut self, id: WorkId, mark: Mark) -> Result<()> {
        self.marks_added |= mark & (DECIDE | REVIVED) == 0;
        self.with_marks(|marks, store| marks.add(store, id, mark))
    }
}

fn cancel_reason(whole_runs: bool) -> Cancel {
    if whole_runs { Cancel::WholeRuns } else { Cancel::Works }
}
