//! Takes each step on the model and on the real queue, and compares them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use serde_json::Value;
use workchain::{Enqueued, Error, State, Updated, WorkInfo};

use crate::op::{Area, Name, Op, Opt, Target, WorkPlan, option};
use crate::real::{Real, is_in_bulk, millis, name_of};
use crate::spec::{Model, Stage};

/// How the two differ. The words before the colon say in what, whichever work it concerns.
#[derive(Debug)]
pub struct Mismatch(pub String);

impl From<Error> for Mismatch {
    fn from(error: Error) -> Self {
        Self(format!("an error: {error}"))
    }
}

/// Checking the whole file takes longer than the rest of a step, so a very long round can do it less often.
static STEPS_PER_CHECK: LazyLock<u64> = LazyLock::new(|| {
    let chosen = std::env::var("WORKCHAIN_CHECK_EVERY");
    chosen.map_or(1, |steps| steps.parse().expect("WORKCHAIN_CHECK_EVERY is a number"))
});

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

/// What the real queue said to a step, where it says anything.
#[derive(Default)]
struct Answer {
    receipt: Option<Enqueued>,
    /// `None` is a refusal.
    revived: Option<u64>,
    /// So is this `None`.
    updated: Option<Updated>,
    dropped: Vec<Name>,
    /// One for each of the steps that were taken together.
    parts: Vec<Answer>,
}

/// Takes a step that is one request to the writer.
async fn request(real: &Real, op: &Op) -> Result<Answer, Error> {
    let mut answer = Answer::default();
    match *op {
        Op::Enqueue(ref plan) => {
            answer.receipt = Some(real.queue.enqueue(real.chain(plan)).await?.outcome());
        }
        Op::Cancel(target) => _ = real.queue.cancel(real.filter(target)).await?,
        Op::Retry(target) => match real.queue.retry(real.filter(target)).await {
            Err(Error::NameHeld(_) | Error::NotRetryable { .. }) => {}
            revived => answer.revived = Some(revived?),
        },
        Op::RunNow(target) => _ = real.queue.run_now(real.filter(target)).await?,
        Op::Update(ref plan) => {
            match real.queue.update(real.ids[&plan.name], real.work(plan)).await {
                Err(Error::Invalid { .. }) => {}
                updated => answer.updated = Some(updated?),
            }
        }
        Op::Pause(area, paused) => real.set_paused(area, paused).await?,
        Op::SetLimit(queue, limits) => real.set_limit(queue, limits).await?,
        _ => unreachable!("{op:?} is no request"),
    }
    Ok(answer)
}

fn has_deadline(plan: &WorkPlan) -> bool {
    option!(plan, Deadline).is_some()
}

pub struct Lockstep {
    pub model: Model,
    real: Real,
    /// The state of each work after the step before.
    states: BTreeMap<Name, State>,
    steps_taken: u64,
}

impl Lockstep {
    pub async fn new() -> Self {
        Self {
            model: Model::default(),
            real: Real::new().await.unwrap(),
            states: BTreeMap::new(),
            steps_taken: 0,
        }
    }

    pub async fn close(self) {
        self.real.close().await;
    }

    fn tags_an_owner_and_its_member(&self) -> bool {
        let targets = self.model.those(|work| work.is_live() && work.plan.has(Opt::Tagged));
        let owner_of = |name: &Name| self.model.works.get(name)?.owner;
        let mut owners =
            targets.iter().flat_map(|it| std::iter::successors(owner_of(it), owner_of));
        owners.any(|owner| targets.contains(&owner))
    }

    /// Shrinking a history can take away what a later step acts on.
    pub fn can_take(&self, op: &Op) -> bool {
        let model = &self.model;
        match op {
            Op::Enqueue(plan) => (plan.works.iter().flat_map(|work| work.stored_parents()))
                .all(|parent| model.works.contains_key(&parent)),
            Op::End(name, _) | Op::Checkpoint(name, _) => self.real.puppets.contains_key(name),
            // A bulk change cannot be refused once it turns out that all its work falls again.
            Op::Retry(target)
                if is_in_bulk()
                    && (!self.can_take(&Op::RunNow(*target))
                        || model.clone().retry(*target).is_none()) =>
            {
                false
            }
            // A bulk change cancels an owner's whole expansion first, so a job there that one commit
            // would skip, as it follows another target, is cancelled.
            Op::Cancel(Target::Tagged) if is_in_bulk() && self.tags_an_owner_and_its_member() => {
                false
            }
            Op::Cancel(target) | Op::Retry(target) | Op::RunNow(target) => match target {
                Target::Work(name) => model.works.contains_key(name),
                Target::Run(run) => model.runs.contains_key(run),
                _ => true,
            },
            // From which of its starts a work's first deadline would count is open.
            Op::Update(new) => model.works.get(&new.name).is_some_and(|old| {
                old.first_start.is_none() || has_deadline(&old.plan) || !has_deadline(new)
            }),
            // A bulk change takes several commits, so others can overtake it.
            Op::Together(_) if is_in_bulk() => false,
            // Whether a deadline passes between two of them would depend on thread timing.
            Op::Together(ops) => {
                ops.iter().all(|op| self.can_take(op))
                    && model
                        .those(|it| {
                            it.first_start.is_some() && it.is_live() && has_deadline(&it.plan)
                        })
                        .is_empty()
            }
            Op::Pause(Area::Run(run), _) => model.runs.contains_key(run),
            Op::Start(_) => model.staff.is_none() && self.real.puppets.is_empty(),
            Op::Shutdown => model.staff.is_some(),
            // The rules for the fifth death in a row and later have tests of their own.
            Op::Crash(_) => model.works.values().all(|work| work.deaths < 4),
            _ => true,
        }
    }

    pub async fn step(&mut self, op: &Op) -> Compared {
        let answer = self.act(op).await?;
        let works = self.real.look().await?;
        self.steps_taken += 1;
        if self.steps_taken.is_multiple_of(*STEPS_PER_CHECK) {
            self.real.queue.check().await?;
        }
        let fall = |(&name, work): (&Name, &WorkInfo)| {
            let state = if work.is_stopping() { State::Cancelled } else { work.state() };
            Some((name, (state, self.real.name(work.cause()?)?)))
        };
        self.model.tie_breaks = works.iter().filter_map(fall).collect();
        self.follow(op, answer, &works)?;
        self.model.fire_timers();
        if is_in_bulk() && matches!(op, Op::Cancel(_)) {
            self.adopt_causes(&works);
        }
        self.adopt_jitter(&works);
        self.adopt_starts(&works).await?;
        self.compare_works(&works)?;
        self.compare_runs().await
    }

    /// Takes the step on the real queue.
    async fn act(&mut self, op: &Op) -> Result<Answer, Mismatch> {
        let (real, mut answer) = (&mut self.real, Answer::default());
        match *op {
            Op::End(name, ref outcome) => {
                real.end(name, outcome)?;
                same!(Some(name), real.next_end().await, "handler that ended");
            }
            Op::Together(ref ops) => answer.parts = self.act_together(ops).await?,
            Op::Checkpoint(name, value) => real.puppets[&name].ctx.checkpoint(value).await?,
            Op::SetCondition(met) => real.queue.set_condition("gpu", met),
            Op::Prune(age) => _ = real.queue.prune(millis(age)).await?,
            Op::Pass(length) => answer.dropped = self.move_clocks(length, length).await?,
            Op::SetClock(change) => answer.dropped = self.move_clocks(change, 0).await?,
            Op::Start(staff) => real.start(staff).await?,
            Op::Shutdown => real.begin_shutdown().await,
            Op::Crash(staff) => {
                real.crash().await?;
                real.start(staff).await?;
            }
            _ => answer = request(real, op).await?,
        }
        Ok(answer)
    }

    /// The write lock is held while they are sent, so they pile up behind the first that the writer
    /// takes. Nothing starts until the last, so where the commits fall makes no difference.
    async fn act_together(&mut self, ops: &[Op]) -> Result<Vec<Answer>, Mismatch> {
        let resume = Op::Pause(Area::All, self.model.paused.contains(&Area::All));
        self.real.set_paused(Area::All, true).await?;
        let lock = self.real.hold_up_writers().await;
        let (ends, requests) = ops.split_at(ops.partition_point(|op| matches!(op, Op::End(..))));
        let mut answers = Vec::new();
        for end in ends {
            answers.push(Box::pin(self.act(end)).await?);
        }
        let mut calls = Vec::new();
        for op in requests.iter().chain([&resume]) {
            let mut call = Box::pin(tokio::task::coop::unconstrained(request(&self.real, op)));
            let first_poll = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            calls.push((first_poll, call));
        }
        drop(lock);
        for (first_poll, call) in calls {
            answers.push(if let Poll::Ready(answer) = first_poll { answer } else { call.await }?);
        }
        Ok(answers)
    }

    /// Returns the handlers that were dropped, in the order in which they were.
    async fn move_clocks(&mut self, wall: i64, steady: i64) -> Result<Vec<Name>, Mismatch> {
        let (mut foreseen, real) = (self.model.clone(), &mut self.real);
        foreseen.move_clocks(wall, steady);
        let overdue = foreseen.overdue();
        // Dropped handlers report one by one. A start in between would depend on thread timing.
        let holds_starts = !overdue.is_empty() && !foreseen.paused.contains(&Area::All);
        if holds_starts {
            real.set_paused(Area::All, true).await?;
        }
        if steady > 0 {
            real.queue.jump(millis(steady)).await?;
        } else {
            real.queue.set_clock(real.time(foreseen.wall)).await?;
        }
        let mut dropped = Vec::new();
        for _ in &overdue {
            let name = real.next_end().await.filter(|name| overdue.contains(name));
            dropped.push(name.ok_or_else(|| Mismatch(format!("dropped: not all of {overdue:?}")))?);
        }
        if holds_starts {
            real.set_paused(Area::All, false).await?;
        }
        Ok(dropped)
    }

    /// Takes the step on the model.
    fn follow(&mut self, op: &Op, answer: Answer, works: &BTreeMap<Name, WorkInfo>) -> Compared {
        let model = &mut self.model;
        match *op {
            Op::Enqueue(ref plan) => {
                let outcome = model.enqueue(plan);
                same!(Some(outcome), answer.receipt, "receipt");
                model.reached.push(match outcome {
                    Enqueued::Kept => "kept",
                    Enqueued::Appended => "appended",
                    Enqueued::Replaced => "replaced",
                    _ => "stored",
                });
            }
            Op::End(name, ref outcome) => model.end(name, Some(outcome)),
            Op::Checkpoint(name, value) => {
                let work = model.work(name);
                if work.checkpoint.replace(value) != Some(value) {
                    work.deaths = 0;
                }
            }
            Op::Cancel(target) => model.cancel(target),
            Op::Retry(target) => {
                let revived = model.retry(target);
                // A bulk change also counts work that a later step brings down again.
                let counted =
                    if is_in_bulk() { answer.revived.min(revived) } else { answer.revived };
                same!(revived, counted, "revived");
                model.reached.extend(answer.revived.is_none().then_some("retry refused"));
            }
            Op::RunNow(target) => model.run_now(target),
            Op::Update(ref plan) => {
                same!(model.update(plan), answer.updated, "updated");
                model.reached.extend(answer.updated.is_none().then_some("update refused"));
            }
            Op::Together(ref ops) => {
                let mut parts = ops.iter().zip(answer.parts);
                return parts.try_for_each(|(op, answer)| self.follow(op, answer, works));
            }
            Op::Pause(area, true) => _ = model.paused.insert(area),
            Op::Pause(area, false) => _ = model.paused.remove(&area),
            Op::SetLimit(queue, limits) => model.set_limit(queue, limits),
            Op::SetCondition(met) => model.set_condition(met),
            Op::Prune(age) => {
                let (must, may) = model.prunable(age);
                let mut gone = Vec::new();
                for run in model.runs.keys() {
                    let is_gone = !works.contains_key(run);
                    same!(
                        if is_gone { &may } else { &must }.contains(run),
                        is_gone,
                        "pruned: {run}"
                    );
                    gone.extend(is_gone.then_some(run));
                }
                model.forget(&gone);
            }
            Op::Pass(length) => model.move_clocks(length, length),
            Op::SetClock(change) => model.move_clocks(change, 0),
            Op::Start(staff) => model.staff = Some(staff),
            Op::Shutdown => model.shut_down(),
            Op::Crash(staff) => {
                model.recover();
                model.staff = Some(staff);
            }
        }
        for name in answer.dropped {
            model.reached.push("handler dropped");
            model.end(name, None);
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

    /// A bulk change cancels in the order of ids, so a target that is in or after the expansion of
    /// another target can fall with that before its own turn comes.
    fn adopt_causes(&mut self, works: &BTreeMap<Name, WorkInfo>) {
        for name in self.model.those(|ours| ours.is_dead()) {
            let mut line = self.model.ancestors(name).into_iter().chain([name]);
            if line.any(|it| {
                let work = self.model.works.get(&it);
                work.is_some_and(|work| work.owner.is_some() || work.expansion.is_some())
            }) {
                self.model.work(name).cause =
                    works[&name].cause().and_then(|id| self.real.name(id));
            }
        }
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
            same!(model.unique_name(ours), theirs.unique_name(), "unique name: of {name}");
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
        let Self { model, real, states, .. } = self;
        let moved = (model.works.iter())
            .filter(|&(&name, work)| states.insert(name, work.state()) != Some(work.state()));
        for run in moved.map(|(_, work)| work.run).collect::<BTreeSet<_>>() {
            let theirs = real.queue.get_run(real.run_ids[&run]).await?.map(|run| run.state());
            same!(Some(model.run_state(run)), theirs, "run state: of {run}");
        }
        Ok(())
    }
}
