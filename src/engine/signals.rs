//! Storing a signal, and handing it to a wait.

use super::Txn;
use crate::model::{
    PendingStep, Phase, Recipient, Signal, Signalled, StoredSignal, WorkRow, bounds,
};
use crate::store::{LockKey, NO_LIMIT};
use crate::{Error, Result};

impl Txn<'_> {
    pub(crate) fn signal(&mut self, signal: &Signal) -> Result<Signalled> {
        let Some(mut row) = self.recipient_of(signal)? else { return Ok(Signalled::TooLate) };
        if let Some(key) = signal.key.as_deref().filter(|_| row.flags.has_signals)
            && !self.store.signal_keys(row.id, Some(key))?.is_empty()
        {
            return Ok(Signalled::Duplicate);
        }
        if !row.is_live() {
            return Ok(Signalled::TooLate);
        }
        row.graph_state.signals_sent += 1;
        row.flags.has_signals = true;
        let (name, number, payload) =
            (signal.name.clone(), row.graph_state.signals_sent, signal.payload.clone()?);
        let (what, count) = (
            "the number of signals that the job has yet to receive",
            row.graph_state.signals_stored + 1,
        );
        bounds::check(what, count as usize, bounds::STORED_SIGNALS, "signals")?;
        signal.key.iter().try_for_each(|key| self.store.add_signal_key(row.id, key))?;
        // A sleep whose time has passed while no worker ran has won any race with this signal.
        let now = self.now;
        let has_won = |step: &PendingStep| {
            step.is_blocking
                && step.until.is_some_and(|until| until <= now)
                && !step.signals.contains(&signal.name)
        };
        if row.phase == Phase::Parked
            && row.options.signal.is_none()
            && row.graph_state.pending.iter().any(has_won)
        {
            self.resume_if_possible(&mut row, has_won)?;
        }
        if let Some(early) =
            self.deliver(&mut row, StoredSignal { name, number, sent_at: self.now, payload })?
        {
            row.graph_state.signals_stored = count;
            self.store.add_signal(row.id, &early)?;
            if row.phase == Phase::Parked {
                self.resume_if_possible(&mut row, |pending| {
                    pending.signals.contains(&signal.name)
                })?;
            }
        }
        self.put(&mut row)?;
        self.propagate().map(|()| Signalled::Stored)
    }

    /// `None` if all the jobs under the name have finished.
    fn recipient_of(&mut self, signal: &Signal) -> Result<Option<WorkRow>> {
        let name = match &signal.to {
            Recipient::Work(id) => {
                return self.find_work(*id)?.ok_or(Error::UnknownWork(*id)).map(Some);
            }
            Recipient::Name(name) => name,
        };
        bounds::check_name("unique name", name)?;
        self.lock(LockKey::Name(name))?;
        let unknown = || Error::unknown_name("job under the unique name", name, [""; 0]);
        let generation = self.store.generation(name)?.ok_or_else(unknown)?;
        let mut live = self.live_in(generation, NO_LIMIT)?;
        let count = live.len();
        let waits_now = |row: &WorkRow| {
            row.graph_state.pending.iter().any(|it| it.signals.contains(&signal.name))
        };
        let will_wait = |row: &WorkRow| row.options.signal.as_ref() == Some(&signal.name);
        if live.iter().any(waits_now) {
            live.retain(waits_now);
        } else if live.iter().any(will_wait) {
            live.retain(will_wait);
        }
        match live.as_slice() {
            [] => Ok(None),
            [only] => self.work(only.id).map(Some),
            _ => {
                let reason = format!(
                    "{count} jobs under the name {name:?} are unfinished, and it is not clear which \
                     of them is meant; send it to the id of one"
                );
                Err(Error::invalid("signal", reason))
            }
        }
    }

    /// Takes the earliest signal that the step waits for, if that was sent in time.
    pub(super) fn take_signal(
        &mut self,
        row: &mut WorkRow,
        step: &PendingStep,
    ) -> Result<Option<StoredSignal>> {
        let mut firsts = Vec::new();
        for name in step.signals.iter().filter(|_| row.graph_state.signals_stored > 0) {
            firsts.extend(self.store.signals(row.id, Some(name))?);
        }
        let earliest = firsts.into_iter().min_by_key(|signal| signal.number);
        let in_time =
            earliest.filter(|signal| step.until.is_none_or(|until| signal.sent_at <= until));
        if let Some(signal) = &in_time {
            row.graph_state.signals_stored -= 1;
            self.store.delete_signal(row.id, signal)?;
        }
        Ok(in_time)
    }
}
