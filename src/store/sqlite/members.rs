//! Which works are in each phase of each lane, as bitmaps over their ids.
//!
//! An index on (lane, phase) would cost two writes for every transition. Work mostly moves with
//! its neighbours, so a commit changes a few of these rows however many works it moves.
//!
//! A small commit does not write them, or the lanes' counts, at all. It lists its shifts in its row
//! of the log, which saves two pages of five, and a later commit files what has gathered there.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::session::Session;
use super::{commits, lanes, works};
use crate::model::{LaneId, Phase, WorkId};
use crate::{Error, Result};

const BLOCK_BYTES: usize = 64;
const BLOCK_IDS: i64 = 8 * BLOCK_BYTES as i64;

type Bits = [u8; BLOCK_BYTES];

/// These two bound what a connection has to replay when another has committed.
const MOST_UNFILED_SHIFTS: usize = 128;
const MOST_UNFILED_COMMITS: i64 = 32;

/// A work, its lane, a phase, and whether it enters that phase or leaves it.
pub(super) type Shift = (i64, LaneId, u8, bool);

/// How the stored bitmaps differ from the truth.
#[derive(Default)]
pub(super) struct Unfiled {
    flips: foldhash::HashMap<(LaneId, Phase, i64), Bits>,
    shifts: usize,
}

/// A work enters a phase of a lane, or leaves it.
pub(super) fn count(
    session: &mut Session<'_>,
    id: WorkId,
    lane: LaneId,
    phase: Phase,
    enters: bool,
) -> Result<()> {
    if session.cache.unfiled.shifts >= MOST_UNFILED_SHIFTS {
        session.shifts = None;
    }
    if let Some(shifts) = &mut session.shifts {
        shifts.push((id.0, lane, phase as u8, enters));
    }
    flip(session, id, lane, phase, enters)
}

fn flip(
    session: &mut Session<'_>,
    id: WorkId,
    lane: LaneId,
    phase: Phase,
    enters: bool,
) -> Result<()> {
    let (block, bit) = (id.0.div_euclid(BLOCK_IDS), id.0.rem_euclid(BLOCK_IDS) as usize);
    let Unfiled { flips, shifts } = &mut session.cache.unfiled;
    flips.entry((lane, phase, block)).or_insert([0; BLOCK_BYTES])[bit / 8] ^= 1 << (bit % 8);
    *shifts += 1;
    session.cache.lanes.count(lane, phase, if enters { 1 } else { -1 })
}

/// Brings a cache that has just been loaded up to date.
pub(super) fn replay(session: &mut Session<'_>) -> Result<()> {
    for (id, lane, phase, enters) in commits::unfiled_shifts(session)? {
        flip(session, WorkId(id), lane, works::decode_phase(phase)?, enters)?;
    }
    Ok(())
}

/// Call it last before the commit. Returns the shifts for the log, or files all that there are.
pub(super) fn file_or_put_off(session: &mut Session<'_>) -> Result<Option<Vec<Shift>>> {
    let is_due = (session.counters.version + 1) % MOST_UNFILED_COMMITS == 0;
    match session.shifts.take() {
        Some(shifts) if !is_due => Ok(Some(shifts)),
        _ => file(session).map(|()| None),
    }
}

fn file(session: &mut Session<'_>) -> Result<()> {
    let mut flips = Vec::from_iter(std::mem::take(&mut session.cache.unfiled).flips);
    flips.sort_unstable_by_key(|(place, _)| *place);
    let mut changed_lanes: Vec<LaneId> = flips.iter().map(|((lane, ..), _)| *lane).collect();
    changed_lanes.dedup();
    changed_lanes.into_iter().try_for_each(|lane| lanes::save_counts(session, lane))?;
    for ((lane, phase, block), mut bits) in flips {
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

pub(super) fn ids(
    session: &Session<'_>,
    (lane, phase): (LaneId, Phase),
    within: &RangeInclusive<i64>,
    newest_first: bool,
    limit: usize,
) -> Result<Vec<WorkId>> {
    let flips = session.cache.unfiled.flips.iter();
    let flipped: BTreeSet<WorkId> = flips
        .filter(|((its_lane, its_phase, _), _)| (*its_lane, *its_phase) == (lane, phase))
        .flat_map(|((.., block), bits)| set_in(block * BLOCK_IDS, bits, within))
        .collect();
    // Enough for a whole page, even if every flip takes one away.
    let enough = limit.saturating_add(flipped.len());
    let filed = filed_ids(session, (lane, phase), within, newest_first, enough)?;
    let mut ids: Vec<_> = filed.symmetric_difference(&flipped).copied().collect();
    if newest_first {
        ids.reverse();
    }
    ids.truncate(limit);
    Ok(ids)
}

/// Whole blocks from one end, until there are `enough`.
fn filed_ids(
    session: &Session<'_>,
    (lane, phase): (LaneId, Phase),
    within: &RangeInclusive<i64>,
    newest_first: bool,
    enough: usize,
) -> Result<BTreeSet<WorkId>> {
    let mut statement = session.sqlite.prepare_cached(sql(newest_first))?;
    let mut blocks = statement.query((
        lane,
        phase as u8,
        within.start() / BLOCK_IDS,
        within.end() / BLOCK_IDS,
    ))?;
    let mut ids = Vec::new();
    while ids.len() < enough
        && let Some(row) = blocks.next()?
    {
        let first = row
            .get::<_, i64>(0)?
            .checked_mul(BLOCK_IDS)
            .filter(|first| first.checked_add(BLOCK_IDS).is_some());
        let (first, bits): (i64, Bits) =
            (first.ok_or_else(|| Error::Corrupt("a block is out of range".into()))?, row.get(1)?);
        ids.extend(set_in(first, &bits, within));
    }
    Ok(ids.into_iter().collect())
}

fn set_in(first: i64, bits: &Bits, within: &RangeInclusive<i64>) -> impl Iterator<Item = WorkId> {
    let set = (0..BLOCK_IDS).filter(|&bit| bits[bit as usize / 8] >> (bit % 8) & 1 == 1);
    set.map(move |bit| first + bit).filter(|id| within.contains(id)).map(WorkId)
}
