//! The instants at which a schedule fires, and which of them it has fired.

use serde::{Deserialize, Serialize};

use super::Millis;
use super::cron::Cron;
use crate::Result;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Timing {
    Every { interval: Millis, flex: Millis },
    Cron { expression: String, zone: String },
}

#[derive(Debug, Clone)]
pub(crate) struct Slots {
    pattern: Pattern,
    start: Millis,
    end: Millis,
}

#[derive(Debug, Clone)]
enum Pattern {
    /// Reaches back from `one_slot` too, in case that was worked out under a wrong clock.
    Every {
        interval: Millis,
        one_slot: Millis,
    },
    Cron(Cron),
}

impl Slots {
    pub(crate) fn new(
        timing: &Timing,
        anchor: Millis,
        start: Option<Millis>,
        end: Option<Millis>,
    ) -> Result<Self> {
        let pattern = match *timing {
            Timing::Every { interval, flex } => {
                Pattern::Every { interval, one_slot: anchor + interval - flex }
            }
            Timing::Cron { ref expression, ref zone } => {
                Pattern::Cron(Cron::parse(expression, zone)?)
            }
        };
        Ok(Self { pattern, start: start.unwrap_or(0), end: end.unwrap_or(Millis::MAX) })
    }

    /// The first slot later than `after`.
    pub(crate) fn next(&self, after: Millis) -> Option<Millis> {
        let after = after.max(self.start - 1);
        let slot = match self.pattern {
            Pattern::Every { interval, one_slot } => {
                after - (after - one_slot).rem_euclid(interval) + interval
            }
            Pattern::Cron(ref cron) => cron.next(after)?,
        };
        (slot <= self.end).then_some(slot)
    }

    /// The last slot from `first` to `last`, both included. It bisects, so a century costs no
    /// more than a few days.
    pub(crate) fn latest(&self, first: Millis, last: Millis) -> Option<Millis> {
        let next_within = |after| self.next(after).filter(|&slot| slot <= last);
        let mut found = next_within(first - 1)?;
        let mut none_after = last;
        while let Some(later) = next_within(found) {
            found = later;
            let middle = found + (none_after - found) / 2;
            match next_within(middle) {
                Some(slot) => found = slot,
                None => none_after = middle,
            }
        }
        Some(found)
    }
}

/// The stretches of time whose slots have been dealt with, in order.
///
/// A single high-water mark would do while clocks are right. But one boot with a far-future clock
/// would then silence the schedule, and lowering the mark would repeat slots.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fired(Vec<(Millis, Millis)>);

impl Fired {
    const STRETCHES: usize = 64;

    pub(crate) fn add(&mut self, slots: &Slots, slot: Millis) {
        let place = self.0.partition_point(|&(first, _)| first <= slot);
        match place.checked_sub(1).map(|before| &mut self.0[before].1) {
            Some(last) if *last >= slot => {}
            Some(last) if slots.next(*last) == Some(slot) => *last = slot,
            _ => self.0.insert(place, (slot, slot)),
        }
        if self.0.len() > Self::STRETCHES {
            self.0[1].0 = self.0[0].0;
            self.0.remove(0);
        }
    }

    /// The stretch that holds this slot.
    pub(crate) fn around(&self, slot: Millis) -> Option<(Millis, Millis)> {
        self.0.iter().copied().find(|&(first, last)| (first..=last).contains(&slot))
    }

    /// The first slot later than `after` that has not been dealt with.
    pub(crate) fn next_open(&self, slots: &Slots, after: Millis) -> Option<Millis> {
        let mut slot = slots.next(after)?;
        while let Some((_, last)) = self.around(slot) {
            slot = slots.next(last)?;
        }
        Some(slot)
    }

    pub(crate) fn last_until(&self, now: Millis) -> Option<Millis> {
        self.0.iter().map(|&(_, last)| last).rfind(|&last| last <= now)
    }
}
