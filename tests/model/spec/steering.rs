//! Cancel, retry, run-now and prune.

use std::collections::BTreeSet;

use serde_json::Value;
use workchain::{State, When};

use super::{Model, Stage};
use crate::op::{Name, Opt, Target};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Refusal {
    NameHeld,
    NotRetryable,
}

impl Model {
    fn matching(&self, target: Target) -> Vec<Name> {
        match target {
            Target::Work(name) => vec![name],
            Target::Run(run) => self.those(|work| work.run == run),
            Target::Unique(unique) => self.under(unique),
            Target::Tagged => self.those(|work| work.plan.has(Opt::Tagged)),
        }
    }

    pub fn cancel(&mut self, target: Target) {
        let mut aimed = self.matching(target);
        if let Target::Work(name) = target {
            // The id of a finished work still reaches its dependents.
            let beyond = |it| {
                let mut next = self.children(it);
                next.retain(|child| {
                    !self.works[&it].is_live() && self.works[child].plan.when() == When::AllSucceeded
                });
                next
            };
            aimed = self.closure(vec![name], beyond).into_iter().collect();
        }
        for name in aimed {
            if self.works[&name].is_live() {
                let run = self.works[&name].run;
                self.run(run).cancelled_whole |= matches!(target, Target::Run(_) | Target::Unique(_));
                self.finish(name, State::Cancelled, None);
            }
        }
        self.settle();
    }

    pub fn run_now(&mut self, target: Target) -> u64 {
        let mut waiting = self.matching(target);
        waiting.retain(|name| matches!(self.works[name].stage, Stage::Waiting(..)));
        for &name in &waiting {
            self.work(name).stage = Stage::Ready;
        }
        waiting.len() as u64
    }

    pub fn retry(&mut self, target: Target) -> Result<(), Refusal> {
        let mut asked = self.matching(target);
        asked.retain(|name| self.works[name].is_dead());
        if matches!(target, Target::Work(_) | Target::Run(_))
            && asked.iter().any(|&name| self.has_lost_name(name))
        {
            return Err(Refusal::NameHeld);
        }
        asked.retain(|&name| !self.has_lost_name(name));
        let revived = self.closure(asked.clone(), |name| self.revived_with(name));
        let is_in_the_way = |name: &Name| {
            let work = &self.works[name];
            work.handler.is_some() || self.parents(*name).len() < work.parents.len()
        };
        if revived.iter().any(is_in_the_way) {
            return Err(Refusal::NotRetryable);
        }
        let mut after = self.clone();
        for &name in &revived {
            after.reset(name);
        }
        after.settle();
        if asked.iter().any(|name| after.works[name].is_dead()) {
            return Err(Refusal::NotRetryable);
        }
        *self = after;
        Ok(())
    }

    fn has_lost_name(&self, name: Name) -> bool {
        let work = &self.works[&name];
        !work.holds_name && self.runs[&work.run].unique.is_some_and(|it| !self.under(it).is_empty())
    }

    fn revived_with(&self, name: Name) -> Vec<Name> {
        let work = &self.works[&name];
        let below = self.closure(self.children(name), |it| self.children(it));
        self.those(|other| {
            let it = other.plan.name;
            let tidies = other.plan.when() != When::AllSucceeded && other.run == work.run;
            !self.has_lost_name(it)
                && (other.is_dead() && other.cause == Some(name)
                    || other.is_dead() && (other.owner == Some(name) || work.owner == Some(it))
                    || below.contains(&it) && tidies && !other.is_dead()
                    || other.parents.contains(&name)
                        && (other.is_live() || other.stage == Stage::Done(State::Skipped)))
        })
    }

    fn reset(&mut self, name: Name) {
        let resumes = !self.members(name).is_empty();
        let work = self.work(name);
        (work.cause, work.first_start, work.checkpoint) = (None, None, None);
        (work.used_attempts, work.deaths, work.holds_name) = (0, 0, true);
        work.stage = if resumes { Stage::Expanded } else { Stage::Blocked };
        if !resumes {
            (work.output, work.declined) = (Value::Null, Vec::new());
        }
        let run = work.run;
        self.run(run).cancelled_whole = false;
    }

    /// The runs that a prune must delete, and those that it may. A run that only finished work
    /// follows is the engine's to choose.
    pub fn prunable(&self, age: i64) -> (BTreeSet<Name>, BTreeSet<Name>) {
        let is_old = |run: Name| self.runs[&run].finished_at.is_some_and(|at| at + age <= self.wall);
        let (mut must, mut may) = (BTreeSet::new(), BTreeSet::new());
        for run in self.runs.keys().copied().filter(|&run| is_old(run)) {
            let own = self.those(|work| work.run == run);
            let followers =
                self.those(|it| it.run != run && it.parents.iter().any(|it| own.contains(it)));
            let is_needed = followers.iter().map(|it| &self.works[it]).any(|follower| {
                !follower.state().is_finished() || follower.is_dead() && !is_old(follower.run)
            });
            if !is_needed {
                may.insert(run);
            }
            let mut above = own.iter().flat_map(|&it| self.ancestors(it));
            if followers.is_empty() && above.all(|it| is_old(self.works[&it].run)) {
                must.insert(run);
            }
        }
        (must, may)
    }

    pub fn forget(&mut self, run: Name) {
        self.reached.push("pruned");
        self.runs.remove(&run);
        self.works.retain(|_, work| work.run != run);
    }
}
