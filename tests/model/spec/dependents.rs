//! What follows from the states of parents, for works, expansions and runs.

use workchain::State::{self, Cancelled, Failed, Skipped, Succeeded};
use workchain::{StopReason, When};

use super::{Model, Stage, Work};
use crate::op::{Name, Opt, option};

impl Model {
    /// Applies the rules, the more urgent first, until none has anything to change.
    pub fn settle(&mut self) {
        let rules = [Self::fall, Self::fail_fast, Self::close_expansion, Self::unblock];
        while rules.iter().any(|rule| self.those(|_| true).into_iter().any(|it| rule(self, it))) {}
        for run in self.runs.keys().copied().collect::<Vec<_>>() {
            let (is_over, now) = (self.run_state(run).is_finished(), self.wall);
            let run = self.run(run);
            run.finished_at = is_over.then(|| run.finished_at.unwrap_or(now));
        }
    }

    pub(super) fn finish(&mut self, name: Name, state: State, cause: Option<Name>) {
        let work = self.work(name);
        (work.stage, work.cause) = (Stage::Done(state), cause);
        self.finishes.push(name);
        if self.works[&name].handler.is_some() {
            self.stop(name, StopReason::Cancelled);
        }
        for member in self.members(name) {
            if self.works[&member].is_live() {
                self.finish(member, Cancelled, cause.or(Some(name)));
            }
        }
    }

    fn fall(&mut self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.stage != Stage::Blocked {
            return false;
        }
        let parents = self.parents(name);
        if parents.iter().any(|parent| parent.declined.contains(&name)) {
            self.reached.push("skipped by a branch");
            self.finish(name, Skipped, None);
            return true;
        }
        match worst(&parents).filter(|_| work.plan.when() == When::AllSucceeded) {
            Some((state, cause)) => self.finish(name, state, Some(cause)),
            None => return false,
        }
        self.reached.push("fell with a parent");
        true
    }

    /// A failure acts once, when it comes about.
    fn fail_fast(&mut self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.stage != Stage::Done(Failed) || !work.in_fail_fast || self.is_excused(work) {
            return false;
        }
        let (run, owner, cause) = (work.run, work.owner, work.cause.unwrap_or(name));
        let beside = |other: &Work| other.run == run && other.owner == owner;
        let tidiers = self.those(|it| beside(it) && it.plan.when() != When::AllSucceeded);
        let spared = self.closure(tidiers, |it| self.children(it));
        let victims = self.those(|it| beside(it) && it.is_live() && !spared.contains(&it.plan.name));
        for &victim in &victims {
            self.reached.push("cancelled by fail-fast");
            self.finish(victim, Cancelled, Some(cause));
        }
        !victims.is_empty()
    }

    fn close_expansion(&mut self, name: Name) -> bool {
        if self.works[&name].stage != Stage::Expanded {
            return false;
        }
        let members: Vec<_> = self.members(name).iter().map(|it| &self.works[it]).collect();
        if !members.iter().all(|member| self.is_over(member.plan.name)) {
            return false;
        }
        let counted: Vec<_> = members.into_iter().filter(|it| !self.is_excused(it)).collect();
        match worst(&counted) {
            Some((state, cause)) => {
                self.reached.push("fell with its expansion");
                self.finish(name, state, Some(cause));
            }
            None => {
                self.reached.push("succeeded with its expansion");
                self.work(name).output = self.expanded_output(name);
                self.finish(name, Succeeded, None);
            }
        }
        true
    }

    fn unblock(&mut self, name: Name) -> bool {
        let work = &self.works[&name];
        if work.stage != Stage::Blocked || !self.parents_are_done(name) {
            return false;
        }
        let parents = self.parents(name);
        let any = |state| parents.iter().any(|parent| parent.state() == state);
        let runs = match work.plan.when() {
            // A skipped leaf counts as succeeded.
            When::AllSucceeded => {
                work.parents.is_empty()
                    || any(Succeeded)
                    || !work.appended_to.is_empty()
                    || parents.len() < work.parents.len()
            }
            When::AnyFailed => any(Failed),
            _ => true,
        };
        if runs {
            let delay = option!(work.plan, Delay).unwrap_or(0);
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

    fn is_excused(&self, work: &Work) -> bool {
        let cause = work.cause.and_then(|cause| self.works.get(&cause));
        work.plan.has(Opt::MayFail)
            || cause.is_some_and(|cause| cause.run == work.run && cause.plan.has(Opt::MayFail))
    }

    pub fn run_state(&self, run: Name) -> State {
        let works: Vec<_> = self.works.values().filter(|work| work.run == run).collect();
        if !works.iter().all(|work| work.state().is_finished()) {
            return if self.runs[&run].has_started { State::Running } else { State::Enqueued };
        }
        let counted: Vec<_> =
            works.into_iter().filter(|it| it.owner.is_none() && !self.is_excused(it)).collect();
        let otherwise = if self.runs[&run].cancelled_whole { Cancelled } else { Succeeded };
        worst(&counted).map_or(otherwise, |(state, _)| state)
    }
}

/// `Failed` if any failed, else `Cancelled` if any was, with the work where that began.
fn worst(works: &[&Work]) -> Option<(State, Name)> {
    [Failed, Cancelled].into_iter().find_map(|state| {
        let work = works.iter().find(|work| work.stage == Stage::Done(state))?;
        Some((state, work.cause.unwrap_or(work.plan.name)))
    })
}
