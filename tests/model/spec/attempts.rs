//! Which work may start, how attempts end, and what time does.

use serde_json::Value;
use workchain::State::{Failed, Succeeded};
use workchain::StopReason;

use super::{Handler, Model, Stage, Work};
use crate::op::{Area, GRACE, Limits, Name, Opt, Outcome, RunPlan, option};

impl Model {
    pub fn may_start(&self, work: &Work) -> bool {
        let (Some(staff), Stage::Ready) = (self.staff, work.stage) else { return false };
        let (plan, queue) = (&work.plan, work.plan.queue());
        let running = |alike: &dyn Fn(&Work) -> bool| {
            self.those(|other| other.handler.is_some() && alike(other)).len()
        };
        let in_queue = |other: &Work| other.plan.queue() == queue;
        let limits = self.limits.get(queue).copied().unwrap_or_default();
        let areas = [Area::All, Area::Queue(queue), Area::Run(work.run)];
        running(&|_| true) < staff.concurrency
            && (!plan.has(Opt::OddKind) || running(&|it| it.plan.has(Opt::OddKind)) < staff.odd_cap)
            && !areas.iter().any(|area| self.paused.contains(area))
            && !(plan.has(Opt::Conditional) && self.condition_lost)
            && !self.is_fenced(work)
            && limits.running.is_none_or(|most| running(&in_queue) < most as usize)
            && option!(plan, Key).is_none_or(|key| {
                running(&|it| in_queue(it) && it.plan.has(Opt::Key(key)))
                    < limits.per_key.unwrap_or(1) as usize
            })
            && limits.rate.is_none_or(|(most, period)| {
                let recent = |&&(of, at): &&(&str, i64)| of == queue && at + period > self.wall;
                self.starts.iter().filter(recent).count() < most as usize
            })
    }

    pub fn start(&mut self, name: Name) {
        let (wall, began) = (self.wall, self.steady);
        let work = self.work(name);
        work.stage = Stage::Running;
        work.handler = Some(Handler { began, stop: None, dropped_at: None });
        work.first_start.get_or_insert(wall);
        let (run, queue) = (work.run, work.plan.queue());
        self.run(run).has_started = true;
        if self.limits.get(queue).is_some_and(|limits| limits.rate.is_some()) {
            self.starts.push((queue, wall));
        }
    }

    pub fn set_limit(&mut self, queue: &'static str, limits: Limits) {
        self.limits.insert(queue, limits);
        self.starts.retain(|&(of, _)| of != queue || limits.rate.is_some());
    }

    /// The first reason stays.
    pub(super) fn stop(&mut self, name: Name, reason: StopReason) {
        let now = self.steady;
        let work = self.work(name);
        let is_abrupt = work.plan.has(Opt::Deaf)
            && matches!(reason, StopReason::Timeout | StopReason::Deadline);
        let handler = work.handler.as_mut().unwrap();
        handler.stop.get_or_insert(reason);
        handler.dropped_at.get_or_insert(if is_abrupt { now } else { now + GRACE });
    }

    pub fn shut_down(&mut self) {
        self.staff = None;
        for name in self.those(|work| work.handler.is_some()) {
            self.stop(name, StopReason::Shutdown);
        }
    }

    pub fn set_condition(&mut self, met: bool) {
        self.condition_lost = !met;
        for name in self.those(|it| !met && it.handler.is_some() && it.plan.has(Opt::Conditional)) {
            self.stop(name, StopReason::ConditionLost("gpu".into()));
        }
    }

    /// With no outcome, the handler was dropped.
    pub fn end(&mut self, name: Name, outcome: Option<&Outcome>) {
        let stop = self.work(name).handler.take().unwrap().stop;
        self.work(name).deaths = 0;
        match (outcome, stop) {
            _ if self.works[&name].is_dead() => self.reached.push("a result discarded"),
            (Some(Outcome::Ok { output, branch, expansion }), _) => {
                self.succeed(name, output, branch.as_deref(), expansion.as_ref());
            }
            (_, Some(StopReason::Shutdown | StopReason::ConditionLost(_))) => {
                self.reached.push("interrupted");
                self.interrupt(name, 0, 0);
            }
            (_, Some(StopReason::Deadline)) => {
                self.reached.push("deadline while running");
                self.fail(name, Value::Null);
            }
            (_, Some(_)) => {
                self.reached.push("timed out");
                self.use_attempt(name, None);
            }
            (Some(Outcome::Snooze(wait)), None) => self.wait(name, *wait, *wait),
            (Some(Outcome::Fail(output)), None) => self.fail(name, output.clone()),
            (Some(Outcome::RetryAfter(wait)), None) => self.use_attempt(name, Some(*wait)),
            (_, None) => self.use_attempt(name, None),
        }
        self.settle();
        self.fire_timers();
    }

    fn succeed(
        &mut self,
        name: Name,
        output: &Value,
        branch: Option<&[Name]>,
        expansion: Option<&RunPlan>,
    ) {
        let run = self.works[&name].run;
        if let Some(chosen) = branch {
            let mut children = self.children(name);
            children.retain(|child| self.works[child].run == run);
            if !chosen.iter().all(|it| children.contains(it)) {
                self.reached.push("an unknown branch");
                return self.fail(name, Value::Null);
            }
            let goes_on = self.closure(chosen.to_vec(), |it| self.children(it));
            children.retain(|child| !goes_on.contains(child));
            self.work(name).declined = children;
        }
        self.work(name).output = output.clone();
        self.work(name).used_attempts += 1;
        match expansion {
            Some(plan) => {
                self.work(name).stage = Stage::Expanded;
                self.add(plan, run, Some(name), &[]);
            }
            None => self.finish(name, Succeeded, None),
        }
    }

    fn fail(&mut self, name: Name, output: Value) {
        self.work(name).output = output;
        self.finish(name, Failed, None);
    }

    fn use_attempt(&mut self, name: Name, own_wait: Option<i64>) {
        let work = self.work(name);
        work.used_attempts += 1;
        let used = work.used_attempts;
        if used >= option!(work.plan, Attempts).unwrap_or(10) {
            self.reached.push("out of attempts");
            return self.fail(name, Value::Null);
        }
        let (least, most) = match (own_wait, option!(work.plan, Linear), option!(work.plan, Jittered)) {
            (Some(wait), ..) => (wait, wait),
            (_, Some(base), _) => (base * i64::from(used), base * i64::from(used)),
            (_, _, Some(wait)) => (wait / 2, wait),
            _ => (30_000 << (used - 1), 30_000 << (used - 1)),
        };
        self.wait(name, least, most);
    }

    fn interrupt(&mut self, name: Name, least: i64, most: i64) {
        if self.works[&name].plan.has(Opt::AtMostOnce) {
            self.reached.push("failed as at-most-once");
            self.fail(name, Value::Null);
        } else {
            self.wait(name, least, most);
        }
    }

    pub(super) fn wait(&mut self, name: Name, least: i64, most: i64) {
        let now = self.wall;
        self.work(name).stage =
            if most == 0 { Stage::Ready } else { Stage::Waiting(now + least, now + most) };
    }

    pub fn recover(&mut self) {
        for name in self.those(|work| work.handler.is_some()) {
            let work = self.work(name);
            work.handler = None;
            work.deaths += 1;
            match work.deaths {
                _ if work.is_dead() => {}
                1 => self.interrupt(name, 0, 0),
                _ => {
                    self.reached.push("died twice in a row");
                    self.interrupt(name, 1_000, 10_000);
                }
            }
            self.settle();
        }
    }

    pub fn move_clocks(&mut self, wall: i64, steady: i64) {
        self.wall += wall;
        self.steady += steady;
        for (_, at) in &mut self.starts {
            *at = self.wall.min(*at);
        }
        self.fire_timers();
    }

    pub fn fire_timers(&mut self) {
        let deadline = |work: &Work| Some(work.first_start? + option!(work.plan, Deadline)?);
        let mut late = self.those(|work| deadline(work).is_some_and(|at| at <= self.wall));
        late.sort_by_key(|name| deadline(&self.works[name]));
        for name in self.those(|work| work.handler.is_some()) {
            let work = &self.works[&name];
            let began = work.handler.as_ref().unwrap().began;
            if late.contains(&name) {
                self.stop(name, StopReason::Deadline);
            } else if option!(work.plan, Timeout).is_some_and(|it| began + it <= self.steady) {
                self.stop(name, StopReason::Timeout);
            }
        }
        for name in late {
            if self.works[&name].is_live() && self.works[&name].handler.is_none() {
                self.reached.push("deadline while waiting");
                self.fail(name, Value::Null);
                self.settle();
            }
        }
        for work in self.works.values_mut() {
            if matches!(work.stage, Stage::Waiting(_, due) if due <= self.wall) {
                work.stage = Stage::Ready;
            }
        }
    }

    /// The handlers whose grace has run out.
    pub fn overdue(&self) -> Vec<Name> {
        let dropped_at = |work: &Work| work.handler.as_ref()?.dropped_at;
        self.those(|work| dropped_at(work).is_some_and(|at| at <= self.steady))
    }
}
