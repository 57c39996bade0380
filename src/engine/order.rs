//! The order in which due jobs start: reading it, and moving a job within it.

use std::cmp::Reverse;

use super::{Txn, look};
use crate::model::{Phase, Phases, Position, WorkId, WorkInfo, WorkRow, bounds};
use crate::store::{Select, Snapshot};
use crate::{Error, Result};

/// A move can rewrite all the due jobs of its named queue, and does that in one transaction.
const MOST_REORDERED: usize = 100_000;

fn rank(row: &WorkRow) -> (Reverse<i32>, i64) {
    (Reverse(row.priority), row.turn)
}

pub(crate) fn upcoming(store: &mut dyn Snapshot, most: usize) -> Result<Vec<WorkInfo>> {
    let mut rows = Vec::new();
    for lane in store.all_lanes()?.iter().filter(|lane| lane.count(Phase::Ready) > 0) {
        rows.extend(store.works(Select::Upcoming(lane.id), most)?);
    }
    rows.sort_by_key(rank);
    rows.into_iter().take(most).map(|row| look::info(store, row)).collect()
}

impl Txn<'_> {
    pub(crate) fn reorder(&mut self, id: WorkId, position: Position) -> Result<()> {
        let mut moved = self.row_if_due(id)?;
        let queue = self.lane_of(&moved)?.queue.clone();
        let mut others = self.due_in(&queue)?;
        others.retain(|row| row.id != id);
        let (neighbour, goes_behind) = match position {
            Position::First => (others.first().filter(|it| rank(it) < rank(&moved)), false),
            Position::Last => (others.last().filter(|it| rank(it) > rank(&moved)), true),
            Position::AheadOf(other) | Position::Behind(other) => {
                self.row_if_due(other)?;
                let Some(neighbour) = others.iter().find(|row| row.id == other) else {
                    let reason =
                        format!("job {other} is not another job of the named queue {queue:?}");
                    return Err(Error::invalid("position", reason));
                };
                (Some(neighbour), matches!(position, Position::Behind(_)))
            }
        };
        let Some((priority, turn)) = neighbour.map(|it| (it.priority, it.turn)) else {
            return Ok(());
        };
        if moved.priority != priority {
            moved.priority = priority;
            moved.graph_state.updates += 1;
            self.store.save_request(&moved, &moved.options)?;
        }
        // No turn lies between two others, so it takes a new one, and so do all that are to follow it.
        let first_to_follow = turn + i64::from(goes_behind);
        others.retain(|row| row.priority == priority && row.turn >= first_to_follow);
        for mut row in [moved].into_iter().chain(others) {
            row.turn = self.store.take_turn();
            self.touch_key(&row)?;
            self.store.save_work(&mut row, false)?;
        }
        Ok(())
    }

    fn row_if_due(&mut self, id: WorkId) -> Result<WorkRow> {
        let row = self.find_work(id)?.ok_or(Error::UnknownWork(id))?;
        let reason = match row.phase {
            phase if phase.is_due() => return Ok(row),
            Phase::Delayed => "has no place in the order until it is due",
            Phase::Blocked => "has no place in the order while it is blocked",
            phase if phase.is_finished() => "has finished",
            _ => "has started",
        };
        Err(Error::invalid("position", format!("job {id} {reason}")))
    }

    /// Locks the due jobs of a named queue, and gives them in their order.
    fn due_in(&mut self, queue: &str) -> Result<Vec<WorkRow>> {
        let mut ids = Vec::new();
        for lane in self.store.all_lanes()?.iter().filter(|lane| lane.key.queue == queue) {
            let due = self.store.works(Select::InLane(lane.id, Phases::DUE), MOST_REORDERED + 1)?;
            ids.extend(due.iter().map(|row| row.id));
            bounds::check("the queue to reorder", ids.len(), MOST_REORDERED, "jobs")?;
        }
        self.store.lock_works(&ids)?;
        let mut rows = Vec::new();
        for id in ids {
            rows.extend(self.stored_work(id)?.filter(|row| row.phase.is_due()));
        }
        rows.sort_by_key(rank);
        Ok(rows)
    }
}
