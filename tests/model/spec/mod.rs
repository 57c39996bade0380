//! The model: the documented behaviour, in memory.
//!
//! It is naive on purpose. It stores the graph and what has happened to each work, and works
//! everything else out again whenever it is asked, so that it cannot share a bookkeeping fault
//! with the engine.

mod attempts;
mod control;
mod dependents;
mod inputs;
mod names;
mod retry;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use workchain::{State, StopReason, When};

use crate::op::{Area, Limits, Name, Opt, RunPlan, Staff, WorkPlan};

#[derive(Debug, Clone, Default)]
pub struct Model {
    pub works: BTreeMap<Name, Work>,
    pub runs: BTreeMap<Name, Run>,
    pub wall: i64,
    pub steady: i64,
    /// `None` with no worker, or one that is shutting down.
    pub staff: Option<Staff>,
    pub paused: BTreeSet<Area>,
    pub limits: BTreeMap<&'static str, Limits>,
    pub condition_lost: bool,
    /// The line that holds each unique name.
    holders: BTreeMap<&'static str, Name>,
    /// The runs and expansions in which fail-fast has acted.
    failed_fast: BTreeSet<Name>,
    starts: Vec<Start>,
    /// Each work as it finished, oldest first.
    finishes: Vec<Name>,
    /// How many of `finishes` there were when everything was last settled.
    old_finishes: usize,
    /// The state and cause that the engine gave to each work that fell. Which of several falls in
    /// one step came first is open, so these break such ties, and decide nothing else.
    pub tie_breaks: BTreeMap<Name, (State, Name)>,
    /// What has come about, for the round to prove that it reached everything.
    pub reached: Vec<&'static str>,
}

/// A start under a rate limit.
#[derive(Debug, Clone)]
struct Start {
    queue: &'static str,
    at: i64,
    /// The limit was lifted or the clock set back since, so it need not count any more.
    is_doubtful: bool,
}

#[derive(Debug, Clone)]
pub struct Run {
    unique: Option<&'static str>,
    /// The run that began the line of runs that it joined under its name.
    line: Name,
    coalesces: bool,
    /// It has the waiting place of `Coalesce`.
    is_behind: bool,
    /// The works under its name that were stopping when it came, and still are.
    fenced_by: Vec<Name>,
    finished_at: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Work {
    pub plan: WorkPlan,
    pub run: Name,
    /// In the order declared. Some may have been pruned.
    pub parents: Vec<Name>,
    /// The parents that it has only because its run was appended.
    pub appended_to: Vec<Name>,
    /// The work whose expansion added it.
    pub owner: Option<Name>,
    /// The first work of its run or expansion.
    group: Name,
    in_fail_fast: bool,
    /// Its expansion, unless it has run again since.
    pub expansion: Option<Name>,
    /// A policy took it out of its line.
    is_dropped: bool,
    /// Pruning its dependent under the name does not make it a leaf.
    had_dependent: bool,
    pub stage: Stage,
    /// The work where the failure or cancel that brought it down began.
    pub cause: Option<Name>,
    /// It does not count against its run or expansion.
    is_excused: bool,
    has_started: bool,
    /// It was retried while its handler was stopping, and starts afresh when that has ended.
    restarts: bool,
    /// When its delay began.
    unblocked_at: i64,
    /// A cancelled work keeps this until its handler has ended.
    pub handler: Option<Handler>,
    pub used_attempts: u32,
    pub deaths: u32,
    pub first_start: Option<i64>,
    pub checkpoint: Option<u32>,
    pub output: Value,
    /// The parents whose branches turned it down.
    declined_by: Vec<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Blocked,
    /// Due at some time in this range, which is one instant unless there is jitter.
    Waiting(i64, i64),
    Ready,
    Running,
    Expanded,
    Done(State),
}

#[derive(Debug, Clone)]
pub struct Handler {
    /// The work as it was at the start, whatever updates came since.
    pub plan: WorkPlan,
    /// On the steady clock, as is `dropped_at`.
    pub began: i64,
    pub stop: Option<StopReason>,
    pub dropped_at: Option<i64>,
}

impl Work {
    pub fn state(&self) -> State {
        match self.stage {
            _ if self.handler.is_some() => State::Running,
            Stage::Blocked | Stage::Expanded => State::Blocked,
            Stage::Waiting(..) | Stage::Ready => State::Enqueued,
            Stage::Running => State::Running,
            Stage::Done(state) => state,
        }
    }

    /// Neither finished nor cancelled.
    pub fn is_live(&self) -> bool {
        !matches!(self.stage, Stage::Done(_))
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.stage, Stage::Done(State::Failed | State::Cancelled))
    }

    /// It has failed by itself, and may.
    fn is_tolerated(&self) -> bool {
        self.stage == Stage::Done(State::Failed) && self.is_excused
    }

    fn brings_down_children(&self) -> bool {
        self.is_dead() && !self.is_tolerated()
    }

    /// What a handler returned with an expansion is no output until that has succeeded.
    pub fn shown_output(&self) -> &Value {
        let is_held_back = self.expansion.is_some() && self.state() != State::Succeeded;
        if is_held_back { &Value::Null } else { &self.output }
    }

    /// Where its fall began, as its dependents see it.
    pub fn origin(&self) -> Name {
        self.cause.unwrap_or(self.plan.name)
    }

    /// It waits for every ancestor, as a clean-up does.
    fn tidies(&self) -> bool {
        self.plan.when() != When::AllSucceeded
    }

    fn runs_with(&self, option: Opt) -> bool {
        self.handler.as_ref().is_some_and(|handler| handler.plan.has(option))
    }

    pub fn is_stopping(&self) -> bool {
        (self.is_dead() || self.restarts) && self.handler.is_some()
    }
}

impl Model {
    pub fn those(&self, wanted: impl Fn(&Work) -> bool) -> Vec<Name> {
        self.works.values().filter(|work| wanted(work)).map(|work| work.plan.name).collect()
    }

    pub fn work(&mut self, name: Name) -> &mut Work {
        self.works.get_mut(&name).unwrap()
    }

    fn run(&mut self, name: Name) -> &mut Run {
        self.runs.get_mut(&name).unwrap()
    }

    pub fn parents(&self, name: Name) -> Vec<&Work> {
        self.works[&name].parents.iter().filter_map(|parent| self.works.get(parent)).collect()
    }

    pub fn children(&self, name: Name) -> Vec<Name> {
        self.those(|work| work.parents.contains(&name))
    }

    pub fn members(&self, owner: Name) -> Vec<Name> {
        self.those(|work| Some(work.group) == self.works[&owner].expansion)
    }

    /// `from`, and all that `next` leads to from there.
    fn closure(&self, from: Vec<Name>, next: impl Fn(Name) -> Vec<Name>) -> BTreeSet<Name> {
        let (mut found, mut left) = (BTreeSet::new(), from);
        while let Some(name) = left.pop() {
            if self.works.contains_key(&name) && found.insert(name) {
                left.extend(next(name));
            }
        }
        found
    }

    fn add(&mut self, plan: &RunPlan, run: Name, owner: Option<Name>, appended_to: &[Name]) {
        for work in &plan.works {
            let mut parents = work.parents.clone();
            parents.extend(work.stored_parents());
            let mut appended_to = appended_to.to_vec();
            appended_to.retain(|leaf| work.parents.is_empty() && !parents.contains(leaf));
            parents.extend(&appended_to);
            let inherited = owner.is_some_and(|owner| self.works[&owner].in_fail_fast);
            let added = Work {
                plan: work.clone(),
                run,
                parents,
                appended_to,
                owner,
                group: plan.works[0].name,
                in_fail_fast: plan.fail_fast || inherited,
                expansion: None,
                is_dropped: false,
                had_dependent: false,
                is_excused: false,
                has_started: false,
                restarts: false,
                unblocked_at: 0,
                stage: Stage::Blocked,
                cause: None,
                handler: None,
                used_attempts: 0,
                deaths: 0,
                first_start: None,
                checkpoint: None,
                output: Value::Null,
                declined_by: Vec::new(),
            };
            self.works.insert(work.name, added);
        }
    }
}
