//! Finding a lane in a store's list of them, which is in the order of their ids.

use crate::model::{Lane, LaneId, Work};
use crate::{Error, Result};

pub(super) fn place(all: &[Lane], id: LaneId) -> Result<usize> {
    let place = all.binary_search_by_key(&id, |lane| lane.id);
    place.map_err(|_| Error::Corrupt(format!("lane {id} is missing")))
}

/// Whether the lane is still there, and is the work's.
pub(super) fn takes(all: &[Lane], id: LaneId, work: &Work) -> bool {
    all.binary_search_by_key(&id, |lane| lane.id)
        .is_ok_and(|place| work.belongs_in(&all[place].key))
}
