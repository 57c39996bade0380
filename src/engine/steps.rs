//! Recording steps, and parking a job until one of its sleeps, waits or calls has ended.
//!
//! A step that has begun is kept in its job's row, and moves to the table of steps when it ends.
//! Whatever can end one takes the lock of that row first, and so does parking. So neither can miss the
//! other. While a handler runs, only its own attempt records steps, and so it knows them all.

use super::propagate::FollowUp;
use super::{AttemptId, Success, Txn};
use crate::model::{
    AttemptError, Expiry, Json, PendingStep, Phase, StepInfo, StepRecord, StoredSignal, ValueField,
    WaitRequest, WorkId, WorkRow, bounds,
};
use crate::store::NO_LIMIT;
use crate::{Error, Result};

/// A claim brings fewer steps than this with it, if none is larger than that.
const FEW_STEPS: usize = 16;
const SMALL_STEP_BYTES: usize = 4096;

impl Txn<'_> {
    /// Stores a step of code, with what it has asked to be stored along. The inner error is that of its
    /// own statements, after which nothing is stored.
    pub(crate) fn record_step(
        &mut self,
        attempt_id: AttemptId,
        step: &StepInfo,
        along: &Success,
    ) -> Result<Result<(), AttemptError>> {
        let superseded = || Error::Superseded(attempt_id.work);
        let mut row = self.held_by(attempt_id)?.ok_or_else(superseded)?;
        if !along.effects.is_empty() {
            if let Err(error) = self.run_effects(&mut row, &along.effects)? {
                return Ok(Err(error));
            }
            row = self.held_by(attempt_id)?.ok_or_else(superseded)?;
        }
        let saved = |row: &WorkRow| {
            (row.flags.has_steps, row.graph_state.crashes, row.graph_state.has_heavy_steps)
        };
        let before = saved(&row);
        self.add_step(&mut row, step)?;
        if saved(&row) != before {
            self.put(&mut row)?;
        }
        self.enqueue_from(&row, &along.enqueues).map(Ok)
    }

    /// The row must be saved afterwards. A step is progress, so the count of crashes starts again.
    fn add_step(&mut self, row: &mut WorkRow, step: &StepInfo) -> Result<()> {
        (row.flags.has_steps, row.graph_state.crashes) = (true, 0);
        row.graph_state.has_heavy_steps |= step.weight() > SMALL_STEP_BYTES;
        self.store.add_step(row.id, step)
    }

    /// All of its steps if they are few, which spares the handler a read on another thread. The row must be
    /// saved afterwards.
    pub(super) fn steps_for_claim(&mut self, row: &mut WorkRow) -> Result<Option<Vec<StepInfo>>> {
        if !row.flags.has_steps || row.graph_state.has_heavy_steps {
            return Ok(None);
        }
        let steps = self.store.steps(row.id, 0, FEW_STEPS)?;
        row.graph_state.has_heavy_steps = steps.len() == FEW_STEPS;
        Ok(Some(steps).filter(|steps| steps.len() < FEW_STEPS))
    }

    /// Begins a sleep, a wait or a call, unless an earlier attempt has. Gives the step if it ends now.
    pub(crate) fn try_step(
        &mut self,
        attempt_id: AttemptId,
        request: &WaitRequest,
    ) -> Result<Option<StepInfo>> {
        let held = self.held_by(attempt_id)?.filter(|row| row.phase == Phase::Running);
        let mut row = held.ok_or(Error::Superseded(attempt_id.work))?;
        let before = row.graph_state.pending.clone();
        let place = match before.iter().position(|pending| pending.name == request.name) {
            Some(place) if before[place].kind() == request.kind() => place,
            Some(place) => {
                return Err(Error::step_has_changed(&request.name, before[place].kind()));
            }
            None => {
                let (what, count) = ("the number of steps that wait at once", before.len() + 1);
                bounds::check(what, count, bounds::PENDING_STEPS, "steps")?;
                let mut pending = request.begun_at(self.now_up);
                pending.child =
                    request.children.as_ref().map(|it| self.call(&row, it)).transpose()?;
                row.graph_state.pending.push(pending);
                before.len()
            }
        };
        // A new build of the handler may wait for other signals. The deadline stays.
        row.graph_state.pending[place].signals.clone_from(&request.signals);
        let ended = self.end_if_possible(&mut row, place)?;
        if ended.is_some() || row.graph_state.pending != before {
            self.put(&mut row)?;
        }
        Ok(ended)
    }

    /// Ends an attempt that can go no further until one of these steps has ended.
    pub(super) fn park(&mut self, row: &mut WorkRow, steps: &[String]) -> Result<()> {
        row.attempts = row.attempts.saturating_sub(1);
        self.store.set_value(row, ValueField::Progress, None)?;
        let steps = foldhash::HashSet::from_iter(steps);
        row.graph_state.pending.iter_mut().for_each(|it| it.is_blocking = steps.contains(&it.name));
        row.phase = Phase::Parked;
        self.resume_if_possible(row, |_| true)
    }

    /// For a job that has no handler, and only waits for a signal. It is parked where other jobs get ready.
    pub(super) fn park_unattended(&mut self, row: &mut WorkRow, signal: &str) {
        let (name, until) = (signal.to_owned(), row.options.timeout.map(Expiry::After));
        let request = WaitRequest { signals: vec![name.clone()], name, until, children: None };
        let pending = PendingStep { is_blocking: true, ..request.begun_at(self.now_up) };
        (row.phase, row.due_at, row.started_at) = (Phase::Parked, pending.until, Some(self.now));
        row.graph_state.pending = vec![pending];
        if row.flags.has_signals {
            self.follow_ups.push_back(FollowUp::Resume(row.id));
        }
    }

    pub(super) fn resume_stored(
        &mut self,
        id: WorkId,
        may_have_ended: impl Fn(&PendingStep) -> bool,
    ) -> Result<()> {
        if let Some(mut row) = self.store.locked_work(id)?.filter(|row| row.phase == Phase::Parked)
        {
            self.resume_if_possible(&mut row, may_have_ended)?;
            self.put(&mut row)?;
        }
        Ok(())
    }

    /// Ends those steps of a parked job that can end. If any has, the job goes on. The row must be
    /// saved afterwards.
    pub(super) fn resume_if_possible(
        &mut self,
        row: &mut WorkRow,
        may_have_ended: impl Fn(&PendingStep) -> bool,
    ) -> Result<()> {
        // Steps whose times have passed unseen end in the order of those times, so that the earliest wins a race.
        row.graph_state.pending.sort_by_key(|it| it.until.filter(|&until| until <= self.now));
        let (mut place, mut last_ended) = (0, None);
        while let Some(pending) = row.graph_state.pending.get(place) {
            let is_wanted = pending.is_blocking && may_have_ended(pending);
            match if is_wanted { self.end_if_possible(row, place)? } else { None } {
                None => place += 1,
                ended => last_ended = ended,
            }
        }
        self.go_on_after(row, last_ended)
    }

    /// Hands a signal to the wait that the job is parked in, without storing it first. Returns it if there
    /// is no such wait. The row must be saved afterwards.
    pub(super) fn deliver(
        &mut self,
        row: &mut WorkRow,
        signal: StoredSignal,
    ) -> Result<Option<StoredSignal>> {
        let takes_it = |step: &PendingStep| {
            step.is_blocking
                && step.signals.contains(&signal.name)
                && step.until.is_none_or(|until| signal.sent_at <= until)
        };
        let place = row.graph_state.pending.iter().position(takes_it);
        let Some(place) =
            place.filter(|_| row.phase == Phase::Parked && row.graph_state.signals_stored == 0)
        else {
            return Ok(Some(signal));
        };
        let record =
            StepRecord { signal: Some((signal.name, signal.sent_at)), ..StepRecord::default() };
        let step = self.end_step(row, place, record, signal.payload)?;
        self.go_on_after(row, Some(step)).map(|()| None)
    }

    fn go_on_after(&mut self, row: &mut WorkRow, last_ended: Option<StepInfo>) -> Result<()> {
        let blocking = || row.graph_state.pending.iter().filter(|pending| pending.is_blocking);
        if last_ended.is_none() && blocking().next().is_some() {
            row.due_at = blocking().filter_map(|pending| pending.until).min();
            return Ok(());
        }
        row.graph_state.pending.iter_mut().for_each(|pending| pending.is_blocking = false);
        match last_ended.filter(|_| row.options.signal.is_some()) {
            None => {
                row.due_at = Some(self.now);
                self.make_due(row)
            }
            Some(step) if step.has_timed_out() => self
                .fail_unattended(row, format!("the signal {:?} did not come in time", step.name)),
            Some(step) => {
                self.store.set_value(row, ValueField::Output, step.value.as_ref())?;
                self.conclude(row, Phase::Succeeded)
            }
        }
    }

    /// Moves the pending step at this place to the table of steps, if it has ended.
    fn end_if_possible(&mut self, row: &mut WorkRow, place: usize) -> Result<Option<StepInfo>> {
        let pending = row.graph_state.pending[place].clone();
        let mut record = StepRecord::default();
        let value = if let Some(child) = pending.child {
            let Some((results, has_failed)) = self.results_of_call(child)? else { return Ok(None) };
            (record.child, record.has_failed) = (Some(child), has_failed);
            results
        } else if let Some(signal) = self.take_signal(row, &pending)? {
            record.signal = Some((signal.name, signal.sent_at));
            signal.payload
        } else if pending.until.is_some_and(|until| until <= self.now) {
            None
        } else {
            return Ok(None);
        };
        self.end_step(row, place, record, value).map(Some)
    }

    /// `record` has only what has ended the step.
    fn end_step(
        &mut self,
        row: &mut WorkRow,
        place: usize,
        record: StepRecord,
        value: Option<Json>,
    ) -> Result<StepInfo> {
        let pending = row.graph_state.pending.remove(place);
        let (kind, started_at, ended_at) = (pending.kind(), pending.since.min(self.now), self.now);
        let step = StepInfo {
            name: pending.name,
            record: StepRecord { kind, started_at, ended_at, ..record },
            value,
        };
        self.add_step(row, &step).map(|()| step)
    }

    /// For a retry. Recorded steps stay, apart from the failed calls at the end, which are what the
    /// job has failed with. Their children are retried with it, and a wait for a signal begins anew.
    pub(super) fn reopen_steps(&mut self, row: &mut WorkRow) -> Result<()> {
        let count = if row.flags.has_steps { self.store.step_count(row.id)? } else { 0 };
        let mut kept = if row.options.signal.is_some() { 0 } else { count };
        while kept > 0
            && let Some(last) = self.store.steps(row.id, kept - 1, 1)?.pop()
            && last.record.has_failed
        {
            let (name, since, child) = (last.name, last.record.started_at, last.record.child);
            row.graph_state.pending.push(PendingStep {
                name,
                since,
                child,
                ..PendingStep::default()
            });
            kept -= 1;
        }
        if kept < count {
            self.keep_first_steps(row, kept)?;
        }
        for mut pending in std::mem::take(&mut row.graph_state.pending) {
            let stays = match pending.child {
                Some(child) => self.find_run(child)?.is_some(),
                None => pending.signals.is_empty(),
            };
            if stays {
                pending.is_blocking = false;
                self.calls_to_retry.extend(pending.child);
                row.graph_state.pending.push(pending);
            }
        }
        Ok(())
    }

    /// The job runs again because a parent does, so nothing that it has done holds any more.
    pub(super) fn forget_steps(&mut self, row: &mut WorkRow) -> Result<()> {
        let calls = row.graph_state.pending.drain(..).filter_map(|pending| pending.child);
        self.follow_ups.extend(calls.map(FollowUp::CancelCall));
        self.keep_first_steps(row, 0)
    }

    fn keep_first_steps(&mut self, row: &mut WorkRow, count: u64) -> Result<()> {
        row.graph_state.step_edition += 1;
        self.store.keep_first_steps(row.id, count)
    }

    /// Drops a step and those that were recorded after it, and retries the job.
    pub(crate) fn retry_from(&mut self, id: WorkId, step: &str) -> Result<u64> {
        let mut row = self.find_work(id)?.ok_or(Error::UnknownWork(id))?;
        if !matches!(row.phase, Phase::Failed | Phase::Cancelled) {
            let reason = format!("its state is {}, not failed or cancelled", row.phase.state());
            return Err(Error::NotRetryable { work: id, reason });
        }
        let steps = self.store.steps(id, 0, NO_LIMIT)?;
        let pending = row.graph_state.pending.iter().map(|pending| pending.name.as_str());
        let names = Vec::from_iter(steps.iter().map(StepInfo::name).chain(pending));
        let Some(place) = names.iter().position(|&name| name == step) else {
            return Err(Error::unknown_name("step", step, names));
        };
        row.graph_state.pending.truncate(place.saturating_sub(steps.len()));
        self.keep_first_steps(&mut row, place.min(steps.len()) as u64)?;
        self.put(&mut row)?;
        self.retry(&id.into())
    }
}
