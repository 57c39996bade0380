//! Which works are in each phase of each lane, as bitmaps over their ids.
//!
//! An index on (lane, phase) would cost two writes for every transition. Work mostly moves with
//! its neighbours, so a commit changes a few of these rows however many works it moves.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::session::Session;
use crate::model::{LaneId, Phase, WorkId};
use crate::{Error, Result};

const BLOCK_BYTES: usize = 64;
const BLOCK_IDS: i64 = 8 * BLOCK_BYTES as i64;

type Bits = [u8; BLOCK_BYTES];

/// The bits that this transaction has flipped, and not yet written.
#[derive(Default)]
pub(super) struct Flips(BTreeMap<(LaneId, Phase, i64), Bits>);

/// A work enters a phase of a lane, or leaves it.
pub(super) fn count(
    session: &mut Session<'_>,
    id: WorkId,
    lane: LaneId,
    phase: Phase,
    enters: bool,
) -> Result<()> {
    let (block, bit) = (id.0.div_euclid(BLOCK_IDS), id.0.rem_euclid(BLOCK_IDS) as usize);
    session.flips.0.entry((lane, phase, block)).or_insert([0; BLOCK_BYTES])[bit / 8] ^=
        1 << (bit % 8);
    session.cache.lanes.count(lane, phase, if enters { 1 } else { -1 })
}

pub(super) fn flush(session: &mut Session<'_>) -> Result<()> {
    for ((lane, phase, block), mut bits) in std::mem::take(&mut session.flips.0) {
        if is_empty(&bits) {
            continue;
        }
        let (phase, sql) = (
            phase as u8,
            "SELECT bits FROM workchain_members WHERE lane = ? AND phase = ? AND block = ?",
        );
        if let Some(stored) =
            session.first(sql, (lane, phase, block), |row| Ok(row.get::<_, Bits>(0)?))?
        {
            bits.iter_mut().zip(stored).for_each(|(flipped, stored)| *flipped ^= stored);
        }
        if is_empty(&bits) {
            session.write_late(
                "DELETE FROM workchain_members WHERE lane = ? AND phase = ? AND block = ?",
                (lane, phase, block),
            )?;
        } else {
            session.write_late(
                "REPLACE INTO workchain_members VALUES (?, ?, ?, ?)",
                (lane, phase, block, bits),
            )?;
        }
    }
    Ok(())
}

fn is_empty(bits: &Bits) -> bool {
    *bits == [0; BLOCK_BYTES]
}

pub(super) fn sql(newest_first: bool) -> &'static str {
    macro_rules! sql {
        ($order:literal) => {
            concat!("SELECT block, bits FROM workchain_members WHERE lane = ? AND phase = ? AND block BETWEEN ? AND ? ORDER BY block ", $order)
        };
    }
    if newest_first { sql!("DESC") } else { sql!("ASC") }
}

/// Call [`flush`] first.
pub(super) fn ids(
    session: &Session<'_>,
    (lane, phase): (LaneId, Phase),
    within: &RangeInclusive<i64>,
    newest_first: bool,
    limit: usize,
) -> Result<Vec<WorkId>> {
    let mut statement = session.sqlite.prepare_cached(sql(newest_first))?;
    let mut blocks = statement.query((
        lane,
        phase as u8,
        within.start() / BLOCK_IDS,
        within.end() / BLOCK_IDS,
    ))?;
    let mut ids = Vec::new();
    while ids.len() < limit
        && let Some(row) = blocks.next()?
    {
        let first = row
            .get::<_, i64>(0)?
            .checked_mul(BLOCK_IDS)
            .filter(|first| first.checked_add(BLOCK_IDS).is_some());
        let (first, bits): (i64, Bits) =
            (first.ok_or_else(|| Error::Corrupt("a block is out of range".into()))?, row.get(1)?);
        let set = (0..BLOCK_IDS).filter(|&bit| bits[bit as usize / 8] >> (bit % 8) & 1 == 1);
        let known = ids.len();
        ids.extend(set.map(|bit| first + bit).filter(|id| within.contains(id)).map(WorkId));
        if newest_first {
            ids[known..].reverse();
        }
    }
    ids.truncate(limit);
    Ok(ids)
}
