//! Reviving failed or cancelled work, with what fell with it.
//!
//! First the whole set is worked out, since any of it can refuse the retry. Then it is put back,
//! and only when every tally is right again is anything unblocked.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Txn;
use crate::model::{Edge, Filter, Phase, RunId, Slot, State, When, WorkId, WorkRow};
use crate::store::{ALL_IDS, NO_LIMIT};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Revival {
    /// It goes back to waiting for its expansion. Its handler has succeeded, and does not rerun.
    Resume,
    Rerun,
}

/// How the walk came to a work's children.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Via {
    Revived,
    /// Through work that stays as it is.
    Untouched,
    /// Through such work in a later run under the name. What has finished there stays finished.
    LaterRun,
}

struct Sweep {
    /// The work to name in a refusal.
    asked: WorkId,
    revived: BTreeMap<WorkId, Revival>,
    to_revive: Vec<WorkId>,
    to_walk: Vec<(WorkId, Via)>,
    walked: HashSet<(WorkId, Via)>,
    swept_groups: HashSet<RunId>,
    /// For each run, the name that stands in its way.
    held: HashMap<RunId, Option<String>>,
}

impl Sweep {
    fn refuse<T>(&self, reason: String) -> Result<T> {
        Err(Error::NotRetryable { work: self.asked, reason })
    }

    fn walk(&mut self, id: WorkId, via: Via) {
        if self.walked.insert((id, via)) {
            self.to_walk.push((id, via));
        }
    }

    fn mark(&mut self, id: WorkId, revival: Revival) {
        let known = self.revived.entry(id).or_insert(revival);
        *known = revival.max(*known);
        self.walk(id, Via::Revived);
    }
}

impl Txn<'_> {
    /// Returns how many works were revived.
    pub(crate) fn retry(&mut self, filter: &Filter) -> Result<u64> {
        self.check_known(filter)?;
        let dead = filter.narrowed_to(&[State::Failed, State::Cancelled, State::Running]);
        let found = self.store.find(&dead, ALL_IDS, false, NO_LIMIT)?;
        let targets: Vec<WorkId> =
            found.into_iter().filter(|(_, phase)| phase.is_dead()).map(|(id, _)| id).collect();
        let Some(&asked) = targets.first() else { return Ok(0) };
        let (revived, to_revive, to_walk, walked, swept_groups, held) = Default::default();
        let mut sweep = Sweep { asked, revived, to_revive, to_walk, walked, swept_groups, held };
        // A search passes over what cannot be revived; work that was named is an error.
        let is_named = filter.ids.is_some() || filter.runs.is_some();
        for &id in &targets {
            let Some(row) = self.find_work(id)? else { continue };
            match self.name_in_the_way(&row, &mut sweep)? {
                Some(name) if is_named => return Err(Error::NameHeld(name)),
                None if !self.is_outdated(&row)? => sweep.to_revive.push(id),
                None if filter.ids.is_some() => {
                    return sweep.refuse("the work that added it has run again since".into());
                }
                _ => {}
            }
        }
        self.gather(&mut sweep)?;
        let revived = self.put_back(&sweep)?;
        let mut count = 0;
        for &id in &revived {
            count += u64::from(!self.work(id)?.phase.is_dead());
        }
        if count == 0 && !revived.is_empty() {
            let cause = self.work(asked)?.standing.cause.unwrap_or(asked);
            return sweep.refuse(format!("it fell with work {cause}, so retry that"));
        }
        Ok(count)
    }

    fn check_known(&mut self, filter: &Filter) -> Result<()> {
        for &id in filter.ids.iter().flatten() {
            self.find_work(id)?.ok_or(Error::UnknownWork(id))?;
        }
        for &id in filter.runs.iter().flatten() {
            self.find_run(id)?.ok_or(Error::UnknownRun(id))?;
        }
        Ok(())
    }

    fn name_in_the_way(&mut self, row: &WorkRow, sweep: &mut Sweep) -> Result<Option<String>> {
        let Some(name) = self.run(row.run)?.details().name.clone() else { return Ok(None) };
        let Some(line) = row.line else { return Ok(Some(name)) };
        if let Some(known) = sweep.held.get(&row.run) {
            return Ok(known.clone());
        }
        let mut others = self.gated(line.0, true, 2)?;
        others.extend(self.gated(line.0, false, 2)?);
        let is_held = self.store.line(&name)?.is_some_and(|holder| holder != line)
            || others.iter().any(|other| other.id != row.run && other.details().width.is_some())
            // Of two runs that both lost the name, one retry must not revive both.
            || self.another_takes(&name, line, sweep)?;
        sweep.held.insert(row.run, is_held.then(|| name.clone()));
        Ok(is_held.then_some(name))
    }

    fn another_takes(&mut self, name: &str, line: RunId, sweep: &Sweep) -> Result<bool> {
        if self.store.line(name)?.is_some() {
            return Ok(false);
        }
        for (&run, _) in sweep.held.iter().filter(|(_, held)| held.is_none()) {
            let run = self.run(run)?;
            if run.details().name.as_deref() == Some(name) && run.gate != Some(line.0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether it is in an expansion that its owner has left behind.
    fn is_outdated(&mut self, row: &WorkRow) -> Result<bool> {
        let mut within = row.standing.within;
        while let Some(group) = within {
            let Some(owner) = self.run(group)?.details().owner else { break };
            let owner = self.work(owner.work)?;
            if owner.standing.expanded_into != Some(group) {
                return Ok(true);
            }
            within = owner.standing.within;
        }
        Ok(false)
    }

    fn gather(&mut self, sweep: &mut Sweep) -> Result<()> {
        loop {
            if let Some(id) = sweep.to_revive.pop() {
                self.gather_dead(id, sweep)?;
            } else if let Some((id, via)) = sweep.to_walk.pop() {
                for edge in self.store.children(id)? {
                    self.gather_child(id, edge, via, sweep)?;
                }
            } else {
                return Ok(());
            }
        }
    }

    /// A dead work, with its expansion, the works that it is an expansion of, and its victims.
    fn gather_dead(&mut self, id: WorkId, sweep: &mut Sweep) -> Result<()> {
        let mut row = self.work(id)?;
        let mut revival = Revival::Rerun;
        if let Some(expansion) = row.standing.expanded_into {
            let (dead, all) = (self.dead_in(expansion, |_| true)?, self.run(expansion)?);
            if all.outcome() != Phase::Succeeded
                || all.unfinished > 0
                || (row.phase != Phase::Failed && !dead.is_empty())
            {
                revival = Revival::Resume;
                sweep
                    .to_revive
                    .extend(dead.into_iter().filter(|id| !sweep.revived.contains_key(id)));
            }
        }
        loop {
            if row.phase == Phase::Stopping {
                return sweep.refuse(format!("the handler of work {} is still stopping", row.id));
            }
            let is_new = !sweep.revived.contains_key(&row.id);
            sweep.mark(row.id, revival);
            let group = self.run(row.group())?.details().clone();
            if group.fail_fast
                && row.phase == Phase::Failed
                && sweep.swept_groups.insert(row.group())
            {
                let is_victim =
                    |row: &WorkRow| row.phase != Phase::Failed && row.standing.cause.is_some();
                sweep.to_revive.extend(self.dead_in(row.group(), is_victim)?);
            }
            let Some(owner) = group.owner.filter(|_| is_new) else { return Ok(()) };
            (row, revival) = (self.work(owner.work)?, Revival::Resume);
            if !row.phase.is_dead() {
                return Ok(());
            }
        }
    }

    fn dead_in(&mut self, group: RunId, wanted: impl Fn(&WorkRow) -> bool) -> Result<Vec<WorkId>> {
        let mut dead = Vec::new();
        for id in self.run(group)?.works() {
            let row = self.work(id)?;
            if row.phase.is_dead() && wanted(&row) {
                dead.push(id);
            }
        }
        Ok(dead)
    }

    fn gather_child(
        &mut self,
        parent: WorkId,
        edge: Edge,
        via: Via,
        sweep: &mut Sweep,
    ) -> Result<()> {
        let Some(child) = self.find_work(edge.work)? else { return Ok(()) };
        let in_later_run = edge.appended || via == Via::LaterRun;
        let waits_for_ancestors = child.options.when != When::AllSucceeded;
        let is_affected = waits_for_ancestors || via == Via::Revived;
        let never_ran = child.starts == 0 || child.standing.cause.is_some() && child.attempts == 0;
        let comes_back = match child.phase {
            _ if !is_affected => false,
            Phase::Running | Phase::Stopping | Phase::Expanded => {
                return sweep
                    .refuse(format!("work {}, which comes after it, is running", child.id));
            }
            Phase::Blocked => false,
            phase if phase.is_enqueued() => true,
            _ if waits_for_ancestors => !in_later_run,
            Phase::Skipped => child.standing.declined_by.is_none_or(|brancher| brancher == parent),
            phase => phase.is_dead() && never_ran && child.standing.cause.is_some(),
        };
        if comes_back
            && (child.phase.is_enqueued() || self.name_in_the_way(&child, sweep)?.is_none())
        {
            sweep.mark(child.id, Revival::Rerun);
            if child.phase == Phase::Failed && self.run(child.group())?.details().fail_fast {
                sweep
                    .to_revive
                    .extend((!sweep.swept_groups.contains(&child.group())).then_some(child.id));
            }
        } else {
            sweep.walk(child.id, if in_later_run { Via::LaterRun } else { Via::Untouched });
        }
        Ok(())
    }

    fn put_back(&mut self, sweep: &Sweep) -> Result<Vec<WorkId>> {
        self.deciding = false;
        let put_back = self.reset_all(sweep).and_then(|revived| self.settle().map(|()| revived));
        self.deciding = true;
        let revived = put_back?;
        revived.iter().try_for_each(|&id| self.decide_stored(id))?;
        self.settle()?;
        Ok(revived)
    }

    fn reset_all(&mut self, sweep: &Sweep) -> Result<Vec<WorkId>> {
        let mut left_behind = HashSet::new();
        let mut revived = Vec::new();
        for (&id, &revival) in &sweep.revived {
            let mut row = self.work(id)?;
            let is_left_behind =
                row.standing.within.is_some_and(|group| left_behind.contains(&group));
            if let Some(expansion) =
                row.standing.expanded_into.filter(|_| is_left_behind || revival == Revival::Rerun)
            {
                if self.run(expansion)?.finished_at.is_none() {
                    return sweep.refuse(format!("the work that work {id} added has not finished"));
                }
                left_behind.insert(expansion);
            }
            if is_left_behind {
                continue;
            }
            self.check_parents_kept(&row, sweep)?;
            self.reset(&mut row, revival)?;
            revived.push(id);
        }
        Ok(revived)
    }

    fn check_parents_kept(&mut self, row: &WorkRow, sweep: &Sweep) -> Result<()> {
        for edge in if row.marks.has_parents { self.store.parents(row.id)? } else { Vec::new() } {
            if edge.work.0 < row.run.0 && self.find_work(edge.work)?.is_none() {
                return sweep.refuse(format!(
                    "work {}, a parent of work {}, has been pruned",
                    edge.work, row.id
                ));
            }
        }
        Ok(())
    }

    fn reset(&mut self, row: &mut WorkRow, revival: Revival) -> Result<()> {
        if let (Some(line), Some(name)) = (row.line, self.run(row.run)?.details().name.clone())
            && self.store.line(&name)?.is_none()
        {
            self.store.set_line(&name, Some(line))?;
        }
        row.finished_at = None;
        row.marks.excused = false;
        row.standing.cause = None;
        row.standing.deadline_at = None;
        if revival == Revival::Resume {
            row.phase = Phase::Expanded;
            row.standing.deadline_at = row.options.deadline.map(|deadline| self.now_up + deadline);
            return self.put(row);
        }
        (row.phase, row.attempts, row.due_at, row.started_at) = (Phase::Blocked, 0, None, None);
        row.marks.has_clean_up = false;
        row.standing.crashes = 0;
        row.standing.expanded_into = None;
        for slot in [Slot::Output, Slot::Checkpoint, Slot::Progress] {
            self.store.set_value(row, slot, None)?;
        }
        self.put(row)?;
        if row.starts > 0 {
            self.forget_choice(row.id)?;
        }
        Ok(())
    }

    fn forget_choice(&mut self, brancher: WorkId) -> Result<()> {
        for edge in self.store.children(brancher)? {
            let mut child = self.work(edge.work)?;
            if child.standing.declined_by.take_if(|by| *by == brancher).is_some() {
                self.put(&mut child)?;
            }
        }
        Ok(())
    }
}
