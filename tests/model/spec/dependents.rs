//! What follows from the states of parents, for works, expansions and runs.

use workchain::State::{self, Cancelled, Failed, Skipped, Succeeded};
use workchain::{StopReason, When};

use super::{Model, Stage, Work};
use crate::op::{Name, Opt, option};

impl Model {
    /// Applies the rules, the more urgent first, until none has anything to change.
    pub fn settle(&mut self) {
        let rules =
            [Self::unblock, Self::abandon_expansion, Self::fail_fast, Self::close_expansion];
        loop {
            self.spread_falls();
            if !rules.iter().any(|rule| self.those(|_| true).into_iter().any(|it| rule(self, it))) {
                break;
            }
        }
        for run in self.runs.keys().copied().collect::<Vec<_>>() {
            let (is_over, now) = (self.run_state(run).is_finished(), self.wall);
            let run = self.run(run);
            run.finished_at = is_over.then(|| run.finished_at.unwrap_or(now));
        }
        self.let_waiting_runs_in();
        self.old_finishes = self.finishes.len();
    }

    pub(super) fn finish(&mut self, name: Name, state: State, cause: Option<Name>) {
        let work = self.work(name);
        (work.stage, work.cause) = (Stage::Done(state), cause);
        work.is_excused = work.plan.has(Opt::MayFail);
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

    /// When a blocked work hears of a dead parent, and the parent that it then falls with. News
    /// spreads breadth first; work that is new or revived finds older falls only after that.
    fn downfall(&self, work: &Work) -> Option<(usize, &Work)> {
        if work.stage != Stage::Blocked || work.tidies() || work.declined_by.is_some() {
            return None;
        }
        let parents = self.parents(work.plan.name);
        let worst = self.worst(parents.clone())?;
        let dead = parents.into_iter().filter(|parent| parent.is_dead());
        let news = (dead.filter_map(|parent| Some((self.place_in_finishing(parent)?, parent))))
            .filter(|&(place, _)| place >= self.old_finishes)
            .min_by_key(|&(place, _)| place);
        Some(match news {
            Some((place, parent)) if parent.stage == worst.stage => (place, parent),
            _ => (news.map_or(usize::MAX, |(place, _)| place), worst),
        })
    }

    fn spread_falls(&mut self) {
        while let Some((name, (_, parent))) = (self.works.iter())
            .filter_map(|(&name, work)| Some((name, self.downfall(work)?)))
            .min_by_key(|&(_, (place, _))| place)
        {
            let state = if parent.state() == Failed { Failed } else { Cancelled };
            let is_excused = parent.is_excused && parent.group == self.works[&name].group;
            self.finish(name, state, Some(parent.origin()));
            self.work(name).is_excused |= is_excused;
            self.reached.push("fell with a parent");
        }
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
        self.reached.push("cancelled with its owner");
        self.cancel_all(&members, Some(name));
        true
    }

    /// Only the first failure acts.
    fn fail_fast(&mut self, name: Name) -> bool {
        if !self.works[&name].in_fail_fast || self.failed_fast.contains(&name) {
            return false;
        }
        let Some(cause) = self.failure_in(name).map(Work::origin) else { return false };
        self.failed_fast.insert(name);
        let tidiers = self.those(|it| it.group == name && it.tidies());
        let spared = self.closure(tidiers, |it| self.children(it));
        let victims =
            self.those(|it| it.group == name && it.is_live() && !spared.contains(&it.plan.name));
        self.reached.extend(victims.first().map(|_| "cancelled by fail-fast"));
        self.cancel_all(&victims, Some(cause));
        true
    }

    pub(super) fn failure_in(&self, group: Name) -> Option<&Work> {
        self.downfall_of_group(group).filter(|work| work.state() == Failed)
    }

    fn downfall_of_group(&self, group: Name) -> Option<&Work> {
        self.worst(self.works.values().filter(|it| it.group == group && !it.is_excused).collect())
    }

    fn close_expansion(&mut self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.stage != Stage::Expanded || !self.members(name).iter().all(|&it| self.is_over(it)) {
            return false;
        }
        match self.downfall_of_group(work.expansion.unwrap()) {
            Some(member) => {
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
        if work.stage == Stage::Blocked && work.declined_by.is_some() {
            self.reached.push("skipped by a branch");
            self.finish(name, Skipped, None);
            return true;
        }
        if work.stage != Stage::Blocked || !self.parents_are_done(name) {
            return false;
        }
        let parents = self.parents(name);
        let any = |state| parents.iter().any(|parent| parent.state() == state);
        let runs = match work.plan.when() {
            // A skipped leaf counts as succeeded.
            When::AllSucceeded => {
                work.parents.is_empty() || any(Succeeded) || !work.appended_to.is_empty()
            }
            When::AnyFailed => any(Failed),
            _ => true,
        };
        if runs {
            let delay = option!(work.plan, Delay).filter(|_| !work.has_started).unwrap_or(0);
            self.wait(name, delay, delay);
        } else {
            self.reached.push("skipped by its parents");
            self.finish(name, Skipped, None);
        }
        true
    }

    pub(super) fn parents_are_done(&self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.plan.when() == When::AllSucceeded {
            return self.parents(name).iter().all(|parent| parent.state().is_finished());
        }
        self.ancestors(name).into_iter().all(|ancestor| self.is_over(ancestor))
    }

    pub(super) fn ancestors(&self, name: Name) -> Vec<Name> {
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
