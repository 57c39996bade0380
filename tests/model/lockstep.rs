//! Takes each step on the model and on the real queue, and compares them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use workchain::{Enqueued, Error, State, WorkInfo};

use crate::op::{Area, Name, Op, Opt, Target};
use crate::real::{Real, millis, name_of};
use crate::spec::{Model, Stage};

/// How the two differ. The words before the colon say in what, whichever work it concerns.
#[derive(Debug)]
pub struct Mismatch(pub String);

impl From<Error> for Mismatch {
    fn from(error: Error) -> Self {
        Self(format!("an error: {error}"))
    }
}

type Compared = Result<(), Mismatch>;

macro_rules! same {
    ($model:expr, $engine:expr, $($what:tt)+) => {{
        let (model, engine) = (&$model, &$engine);
        if model != engine {
            let what = format!($($what)+);
            return Err(Mismatch(format!("{what}: the model has {model:?}, the engine {engine:?}")));
        }
    }};
}

pub struct Lockstep {
    pub model: Model,
    real: Real,
    /// The state of each work after the step before.
    states: BTreeMap<Name, State>,
}

impl Lockstep {
    pub async fn new() -> Self {
        Self { model: Model::default(), real: Real::new().await.unwrap(), states: BTreeMap::new() }
    }

    /// Shrinking a history can take away what a later step acts on.
    pub fn can_take(&self, op: &Op) -> bool {
        let model = &self.model;
        match op {
            Op::Enqueue(plan) => (plan.works.iter().flat_map(|work| work.stored_parents()))
                .all(|parent| model.works.contains_key(&parent)),
            Op::End(name, _) | Op::Checkpoint(name, _) => self.real.puppets.contains_key(name),
            Op::Cancel(target) | Op::Retry(target) | Op::RunNow(target) => match target {
                Target::Work(name) => model.works.contains_key(name),
                Target::Run(run) => model.runs.contains_key(run),
                _ => true,
            },
            Op::Pause(Area::Run(run), _) => model.runs.contains_key(run),
            Op::Start(_) => model.staff.is_none() && self.real.puppets.is_empty(),
            Op::Shutdown => model.staff.is_some(),
            // The rules for the fifth death in a row and later have tests of their own.
            Op::Crash(_) => model.works.values().all(|work| work.deaths < 4),
            _ => true,
        }
    }

    pub async fn step(&mut self, op: &Op) -> Compared {
        self.apply(op).await?;
        self.model.fire_timers();
        let works = self.real.look().await?;
        self.real.queue.check().await?;
        self.adopt_jitter(&works);
        self.adopt_starts(&works).await?;
        self.compare_works(&works)?;
        self.compare_runs().await
    }

    async fn apply(&mut self, op: &Op) -> Compared {
        let Self { model, real, .. } = self;
        match *op {
            Op::Enqueue(ref plan) => {
                let outcome = real.queue.enqueue(real.chain(plan)).await?.outcome();
                same!(model.enqueue(plan), outcome, "receipt");
                model.reached.push(match outcome {
                    Enqueued::Kept => "kept",
                    Enqueued::Appended => "appended",
                    Enqueued::Replaced => "replaced",
                    _ => "stored",
                });
            }
            Op::End(name, ref outcome) => {
                real.end(name, outcome)?;
                same!(Some(name), real.next_end().await, "handler that ended");
                model.end(name, Some(outcome));
            }
            Op::Checkpoint(name, value) => {
                real.puppets[&name].ctx.checkpoint(value).await?;
                let work = model.work(name);
                if work.checkpoint.replace(value) != Some(value) {
                    work.deaths = 0;
                }
            }
            Op::Cancel(target) => {
                real.queue.cancel(real.filter(target)).await?;
                model.cancel(target);
            }
            Op::Retry(target) => {
                let answer = match real.queue.retry(real.filter(target)).await {
                    Err(error @ (Error::NameHeld(_) | Error::NotRetryable { .. })) => Err(error),
                    other => Ok(other?),
                };
                same!(model.retry(target), answer.as_ref().ok().copied(), "revived: {answer:?}");
                model.reached.extend(answer.is_err().then_some("retry refused"));
            }
            Op::RunNow(target) => {
                real.queue.run_now(real.filter(target)).await?;
                model.run_now(target);
            }
            Op::Pause(area, paused) => {
                real.set_paused(area, paused).await?;
                model.paused.retain(|other| *other != area);
                model.paused.extend(paused.then_some(area));
            }
            Op::SetLimit(queue, limits) => {
                real.set_limit(queue, limits).await?;
                model.set_limit(queue, limits);
            }
            Op::SetCondition(met) => {
                real.queue.set_condition("gpu", met);
                model.set_condition(met);
            }
            Op::Prune(age) => self.prune(age).await?,
            Op::Pass(length) => self.move_clocks(length, length).await?,
            Op::SetClock(change) => self.move_clocks(change, 0).await?,
            Op::Start(staff) => {
                real.start(staff).await?;
                model.staff = Some(staff);
            }
            Op::Shutdown => {
                real.begin_shutdown().await;
                model.shut_down();
            }
            Op::Crash(staff) => {
                real.crash().await?;
                real.start(staff).await?;
                model.recover();
                model.staff = Some(staff);
            }
        }
        Ok(())
    }

    async fn prune(&mut self, age: i64) -> Compared {
        let (must, may) = self.model.prunable(age);
        self.real.queue.prune(millis(age)).await?;
        let mut gone = Vec::new();
        for &run in self.model.runs.keys() {
            let is_gone = self.real.queue.get_run(self.real.run_ids[&run]).await?.is_none();
            same!(if is_gone { &may } else { &must }.contains(&run), is_gone, "pruned: run {run}");
            gone.extend(is_gone.then_some(run));
        }
        self.model.forget(&gone);
        Ok(())
    }

    async fn move_clocks(&mut self, wall: i64, steady: i64) -> Compared {
        let Self { model, real, .. } = self;
        model.move_clocks(wall, steady);
        let mut overdue = model.overdue();
        // Dropped handlers report one by one. A start in between would depend on thread timing.
        let holds_starts = !overdue.is_empty() && !model.paused.contains(&Area::All);
        if holds_starts {
            real.set_paused(Area::All, true).await?;
        }
        if steady > 0 {
            real.queue.jump(millis(steady)).await?;
        } else {
            real.queue.set_clock(real.time(model.wall)).await?;
        }
        while !overdue.is_empty() {
            let ended = real.next_end().await;
            let Some(name) = ended.filter(|name| overdue.contains(name)) else {
                return Err(Mismatch(format!(
                    "dropped handler: {ended:?}, not one of {overdue:?}"
                )));
            };
            overdue.retain(|other| *other != name);
            model.reached.push("handler dropped");
            model.end(name, None);
        }
        if holds_starts {
            real.look().await?;
            real.set_paused(Area::All, false).await?;
        }
        Ok(())
    }

    /// Takes the engine's due time where it is within what jitter allows.
    fn adopt_jitter(&mut self, works: &BTreeMap<Name, WorkInfo>) {
        for (name, work) in &mut self.model.works {
            let due = works.get(name).and_then(WorkInfo::due_at).map(|due| self.real.wall(due));
            if let (Stage::Waiting(least, most), Some(due)) = (work.stage, due)
                && (least..=most).contains(&due)
            {
                work.stage = Stage::Waiting(due, due);
            }
        }
    }

    /// Takes the engine's choice of what to start, if the rules allow it and leave nothing more.
    async fn adopt_starts(&mut self, works: &BTreeMap<Name, WorkInfo>) -> Compared {
        let Self { model, real, .. } = self;
        let running = works.values().filter(|work| work.state() == State::Running).count();
        let mut started = Vec::new();
        while real.puppets.len() < running {
            let name = real.next_start().await;
            started.push(name.ok_or(Mismatch("start: no handler, or a second one".into()))?);
        }
        started.sort_by_key(|name| -works[name].priority());
        for name in started {
            let Some(work) = model.works.get(&name).filter(|work| model.may_start(work)) else {
                let stage = model.works.get(&name).map(|work| work.stage);
                return Err(Mismatch(format!("start: {name} may not, and is {stage:?}")));
            };
            let puppet = &real.puppets[&name];
            let priority = work.plan.priority();
            let ahead = model.those(|it| model.must_start(it) && it.plan.priority() > priority);
            same!(ahead.first().unwrap_or(&name), &name, "priority");
            same!(model.input(name), puppet.input, "input: of {name}");
            same!(work.used_attempts + 1, puppet.ctx.attempt(), "attempt: of {name}");
            same!(work.checkpoint, puppet.ctx.last_checkpoint()?, "checkpoint: of {name}");
            for parent in puppet.ctx.parents().await? {
                let ours = &model.works[&name_of(parent.label())];
                let theirs = (parent.state(), parent.output::<Value>()?);
                same!((ours.state(), ours.shown_output().clone()), theirs, "parent: of {name}");
            }
            model.start(name);
        }
        Ok(())
    }

    fn compare_works(&self, works: &BTreeMap<Name, WorkInfo>) -> Compared {
        let Self { model, real, .. } = self;
        same!(model.those(|_| true), works.keys().copied().collect::<Vec<_>>(), "stored work");
        for (name, ours) in &model.works {
            let theirs = &works[name];
            same!(ours.state(), theirs.state(), "state: of {name}");
            same!(ours.is_stopping(), theirs.is_stopping(), "stopping: of {name}");
        }
        for (name, ours) in &model.works {
            let theirs = &works[name];
            same!(model.unique_name(ours), theirs.name(), "unique name: of {name}");
            if ours.is_dead() {
                same!(ours.cause, theirs.cause().and_then(|id| real.name(id)), "cause: of {name}");
            }
            let due = if let Stage::Waiting(due, _) = ours.stage { Some(due) } else { None };
            let their_due = theirs.due_at().map(|due| real.wall(due));
            same!(due, their_due, "due time: of {name}");
            if let Some(handler) = ours.handler.as_ref().filter(|_| !ours.plan.has(Opt::Deaf)) {
                let stop = real.puppets[name].ctx.bail_if_stopped().err();
                same!(handler.stop, stop, "stop reason: of {name}");
            }
        }
        match model.those(|work| model.must_start(work)).first() {
            Some(name) => Err(Mismatch(format!("idle: {name} could start"))),
            None => Ok(()),
        }
    }

    /// A read costs more than the rest of a step, so runs in which nothing moved are left out.
    async fn compare_runs(&mut self) -> Compared {
        let Self { model, real, states } = self;
        let moved = (model.works.iter())
            .filter(|&(&name, work)| states.insert(name, work.state()) != Some(work.state()));
        for run in moved.map(|(_, work)| work.run).collect::<BTreeSet<_>>() {
            let theirs = real.queue.get_run(real.run_ids[&run]).await?.map(|run| run.state());
            same!(Some(model.run_state(run)), theirs, "run state: of {run}");
        }
        Ok(())
    }
}
