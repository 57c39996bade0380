//! Reading the next ready work while the handlers of the last are running.
//!
//! A worker that has just claimed many will soon want as many again, and the writer has nothing
//! else to do until they end. What is read holds only while no other connection commits.

use super::session::Session;
use super::works;
use crate::Result;
use crate::model::{LaneId, Phase, WorkRow};
use crate::store::Select;

/// For fewer, the transaction costs more than it saves. More would hold up callers.
const WORTHWHILE: std::ops::RangeInclusive<usize> = 16..=256;

#[derive(Default)]
pub(super) struct Ahead {
    wanted: Option<(LaneId, usize)>,
    /// The first of one lane's ready work, in order.
    rows: Vec<WorkRow>,
}

impl Ahead {
    pub(super) fn is_wanted(&self) -> bool {
        self.wanted.is_some()
    }

    pub(super) fn take(&mut self, lane: LaneId, limit: usize) -> Option<Vec<WorkRow>> {
        self.wanted = WORTHWHILE.contains(&limit).then_some((lane, limit));
        let mut rows = std::mem::take(&mut self.rows);
        rows.truncate(limit);
        (rows.len() == limit && rows.first()?.lane == lane).then_some(rows)
    }

    /// New work goes to the back, unless its priority is higher.
    pub(super) fn note_insert(&mut self, row: &WorkRow) {
        if self.rows.last().is_some_and(|last| row.priority > last.priority) {
            self.rows.clear();
        }
    }

    pub(super) fn note_save(&mut self, row: &WorkRow) {
        if row.phase == Phase::Ready || row.saved.phase == Phase::Ready {
            self.forget();
        }
    }

    pub(super) fn forget(&mut self) {
        self.rows.clear();
    }
}

pub(super) fn read(session: &mut Session<'_>) -> Result<()> {
    if let Some((lane, limit)) = session.cache.ahead.wanted.take() {
        session.cache.ahead.rows = works::select(session, Select::Ready(lane), limit)?;
    }
    Ok(())
}
