//! What follows from the states of parents, for works, expansions and runs.

use workchain::State::{self, Cancelled, Failed, Skipped, Succeeded};
use workchain::{StopReason, When};

use super::{Model, Stage, Work};
use crate::op::{Name, Opt, option};

impl Model {
    /// Applies the rules, the more urgent first, until none has anything to change.
    pub fn settle(&mut self) {
        while self.fall(true)
            || self.apply(Self::unblock)
            || self.apply(Self::abandon_expansion)
            || self.apply(Self::close_expansion)
            || self.fall(false)
            || self.apply(Self::fail_fast)
        {}
        for run in self.runs.keys().copied().collect::<Vec<_>>() {
            let (is_over, now) = (self.run_state(run).is_finished(), self.wall);
            let run = self.run(run);
            run.finished_at = is_over.then(|| run.finished_at.unwrap_or(now));
        }
        self.let_waiting_runs_in();
        self.old_finishes = self.finishes.len();
    }

    /// Applies a rule to the first work that it changes.
    fn apply(&mut self, rule: fn(&mut Self, Name) -> bool) -> bool {
        self.those(|_| true).into_iter().any(|name| rule(self, name))
    }

    pub(super) fn finish(&mut self, name: Name, state: State, cause: Option<Name>) {
        let work = self.work(name);
        (work.stage, work.cause) = (Stage::Done(state), cause);
        (work.is_excused, work.restarts) = (work.plan.has(Opt::MayFail), false);
        self.finishes.push(name);
        if self.works[&name].handler.is_some() {
            self.stop(name, StopReason::Cancelled);
        }
    }

    pub(super) fn place_in_finishing(&self, work: &Work) -> Option<usize> {
        self.finishes.iter().rposition(|&it| it == work.plan.name)
    }

    /// The first to fail, or else the first to be cancelled.
    fn worst<'a>(&self, mut works: Vec<&'a Work>) -> Option<&'a Work> {
        works.retain(|work| work.is_dead());
        works.into_iter().min_by_key(|it| (it.state() != Failed, self.place_in_finishing(it)))
    }

    fn wins_tie(&self, name: Name, fallen: &Work) -> bool {
        self.tie_breaks.get(&name).is_some_and(|&(state, cause)| {
            fallen.stage == Stage::Done(state) && fallen.origin() == cause
        })
    }

    /// The parent that a blocked work falls with. One that had failed before this step comes
    /// before any that was cancelled.
    fn downfall(&self, work: &Work, only_tie_winners: bool) -> Option<&Work> {
        if work.stage != Stage::Blocked || work.tidies() || !work.declined_by.is_empty() {
            return None;
        }
        let is_old = |parent: &Work| self.place_in_finishing(parent) < Some(self.old_finishes);
        let mut parents = self.parents(work.plan.name);
        parents.retain(|parent| parent.brings_down_children());
        if parents.iter().any(|parent| parent.state() == Failed && is_old(parent)) {
            parents.retain(|parent| parent.state() == Failed);
        }
        parents.retain(|it| !only_tie_winners || self.wins_tie(work.plan.name, it));
        parents.into_iter().min_by_key(|parent| self.place_in_finishing(parent))
    }

    /// Brings down one work, if any has to fall.
    fn fall(&mut self, only_tie_winners: bool) -> bool {
        let falls = |work| self.downfall(work, only_tie_winners).map(|parent| (work, parent));
        let Some((work, parent)) = self.works.values().find_map(falls) else { return false };
        let state = if parent.state() == Failed { Failed } else { Cancelled };
        let name = work.plan.name;
        self.finish(name, state, Some(parent.origin()));
        self.work(name).is_excused = false;
        self.reached.push("fell with a parent");
        true
    }

    fn spread_falls(&mut self) {
        while self.fall(true) || self.fall(false) {}
    }

    /// Work that would fall with another of these does, so that a retry of that one revives it.
    pub(super) fn cancel_all(&mut self, names: &[Name], cause: Option<Name>) {
        let mut future = self.clone();
        for &name in names {
            if future.works[&name].is_live() {
                future.finish(name, Cancelled, cause);
                future.spread_falls();
                self.finish(name, Cancelled, cause);
            }
        }
        self.spread_falls();
    }

    fn abandon_expansion(&mut self, name: Name) -> bool {
        if !self.works[&name].is_dead() {
            return false;
        }
        let mut members = self.members(name);
        members.retain(|member| self.works[member].is_live());
        if members.is_empty() {
            return false;
        }
        if !self.apply(Self::close_expansion_if_blamed) {
            self.reached.push("cancelled with its owner");
            self.cancel_all(&members, Some(name));
        }
        true
    }

    /// One commit can cancel both a job's owner and a job within its expansion. The job then falls
    /// with whichever of them the engine has chosen.
    fn close_expansion_if_blamed(&mut self, name: Name) -> bool {
        let cause = self.tie_breaks.get(&name).map(|&(_, cause)| cause);
        let mut owners = std::iter::successors(cause, |it| self.works.get(it)?.owner);
        owners.any(|it| it == name) && self.close_expansion(name)
    }

    /// Only the first failure acts.
    fn fail_fast(&mut self, name: Name) -> bool {
        if !self.works[&name].in_fail_fast || self.failed_fast.contains(&name) {
            return false;
        }
        let Some(first) = self.failure_in(name).map(Work::origin) else { return false };
        self.failed_fast.insert(name);
        let tidiers = self.those(|it| it.group == name && it.tidies());
        let spared = self.closure(tidiers, |it| self.children(it));
        let victims =
            self.those(|it| it.group == name && it.is_live() && !spared.contains(&it.plan.name));
        let blamed = victims.first().and_then(|victim| self.tie_breaks.get(victim));
        let has_failed = |cause: &Name| {
            let mut counted = self.counted_in(name).into_iter();
            counted.any(|work| work.state() == Failed && work.origin() == *cause)
        };
        let cause = blamed.map(|&(_, cause)| cause).filter(has_failed).unwrap_or(first);
        self.reached.extend(victims.first().map(|_| "cancelled by fail-fast"));
        self.cancel_all(&victims, Some(cause));
        true
    }

    pub(super) fn failure_in(&self, group: Name) -> Option<&Work> {
        self.downfall_of_group(group).filter(|work| work.state() == Failed)
    }

    fn counted_in(&self, group: Name) -> Vec<&Work> {
        self.works.values().filter(|work| work.group == group && !work.is_excused).collect()
    }

    fn downfall_of_group(&self, group: Name) -> Option<&Work> {
        self.worst(self.counted_in(group))
    }

    fn close_expansion(&mut self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.stage != Stage::Expanded || !self.members(name).iter().all(|&it| self.is_over(it)) {
            return false;
        }
        let counted = self.counted_in(work.expansion.unwrap());
        match self.worst(counted.clone()) {
            Some(worst) => {
                let ties = |it: &&Work| it.stage == worst.stage && self.wins_tie(name, it);
                let member = counted.into_iter().find(ties).unwrap_or(worst);
                self.finish(name, member.state(), Some(member.origin()));
                self.reached.push("fell with its expansion");
            }
            None => {
                self.work(name).output = self.expanded_output(name);
                self.finish(name, Succeeded, None);
                self.reached.push("succeeded with its expansion");
            }
        }
        true
    }

    fn unblock(&mut self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.stage == Stage::Blocked && !work.declined_by.is_empty() {
            self.reached.push("skipped by a branch");
            self.finish(name, Skipped, None);
            return true;
        }
        if work.stage != Stage::Blocked || !self.parents_are_done(name) {
            return false;
        }
        if self.downfall(work, false).is_some() {
            return false;
        }
        if self.parents_call_for(name) {
            let delay = option!(work.plan, Delay).filter(|_| !work.has_started).unwrap_or(0);
            let follows_a_failure = self.parents(name).iter().any(|it| it.is_tolerated());
            self.reached.extend(follows_a_failure.then_some("ran after a tolerated failure"));
            self.work(name).unblocked_at = self.wall;
            self.wait(name, delay, delay);
        } else {
            self.reached.push("skipped by its parents");
            self.finish(name, Skipped, None);
        }
        true
    }

    /// Whether parents that have finished let it run.
    pub(super) fn parents_call_for(&self, name: Name) -> bool {
        let work = &self.works[&name];
        let parents = self.parents(name);
        let any = |state| parents.iter().any(|parent| parent.state() == state);
        match work.plan.when() {
            // A skipped leaf counts as succeeded.
            When::AllSucceeded => {
                work.parents.is_empty()
                    || any(Succeeded)
                    || parents.iter().any(|parent| parent.is_tolerated())
                    || !work.appended_to.is_empty()
            }
            When::AnyFailed => any(Failed),
            _ => true,
        }
    }

    pub(super) fn parents_are_done(&self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.plan.when() == When::AllSucceeded {
            return self.parents(name).iter().all(|parent| parent.state().is_finished());
        }
        self.ancestors(name).into_iter().all(|ancestor| self.is_over(ancestor))
    }

    pub fn ancestors(&self, name: Name) -> Vec<Name> {
        let parents = |it| self.works[&it].parents.clone();
        self.closure(parents(name), parents).into_iter().collect()
    }

    /// It has finished, and so has all that it added.
    pub(super) fn is_over(&self, name: Name) -> bool {
        let whole = self.closure(vec![name], |it| self.members(it));
        whole.iter().all(|it| self.works[it].state().is_finished())
    }

    pub(super) fn has_started(&self, run: Name) -> bool {
        self.works.values().any(|work| work.run == run && work.has_started)
    }

    pub fn run_state(&self, run: Name) -> State {
        if self.works.values().any(|work| work.run == run && !work.state().is_finished()) {
            return if self.has_started(run) { State::Running } else { State::Enqueued };
        }
        self.downfall_of_group(run).map_or(Succeeded, Work::state)
    }
}
