//! Lanes and their counts: what others have committed, and what this transaction has added.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio_postgres::Row;

use super::errors::column;
use super::session::Session;
use super::wire::{Statement, sql};
use crate::model::{Lane, LaneId, LaneKey, Phase};
use crate::store::columns::{from_json, to_json};
use crate::store::lanes::place;
use crate::{Error, Result};

type Counts = [i64; Phase::ALL.len()];

#[derive(Default)]
pub(super) struct Lanes {
    /// In the order of their ids.
    all: Vec<Lane>,
    added: BTreeMap<LaneId, Counts>,
    /// How many rows there are, and whether they are to be merged at the commit.
    parts: usize,
    pub must_merge: bool,
    /// Work mostly arrives in streaks of one kind.
    pub last_used: LaneId,
}

pub(super) fn all() -> Statement {
    sql!("SELECT id, kind, queue, requires, merger, worker, counts FROM workchain_lanes")
}

impl Lanes {
    /// A lane that it knows stays, even if it has no row.
    pub(super) fn take(&mut self, rows: &[Row]) -> Result<()> {
        for lane in &mut self.all {
            lane.counts = self.added.get(&lane.id).copied().unwrap_or_default();
        }
        for row in rows {
            let key = || {
                Ok(LaneKey {
                    kind: column(row, 1)?,
                    queue: column(row, 2)?,
                    requires: from_json(column(row, 3)?)?,
                    merger: column(row, 4)?,
                    worker: column(row, 5)?,
                })
            };
            let counts = &mut self.entry(column(row, 0)?, key)?.counts;
            counts.iter_mut().zip(column::<Vec<i64>>(row, 6)?).for_each(|(sum, part)| *sum += part);
        }
        self.parts = rows.len();
        Ok(())
    }

    fn entry(&mut self, id: LaneId, key: impl FnOnce() -> Result<LaneKey>) -> Result<&mut Lane> {
        let place = self.all.partition_point(|lane| lane.id < id);
        if self.all.get(place).is_none_or(|lane| lane.id != id) {
            self.all.insert(place, Lane { id, key: Arc::new(key()?), counts: Counts::default() });
        }
        Ok(&mut self.all[place])
    }

    pub(super) fn all(&self) -> &[Lane] {
        &self.all
    }

    pub(super) fn get(&self, id: LaneId) -> Result<&Lane> {
        Ok(&self.all[place(&self.all, id)?])
    }

    pub(super) fn count(&mut self, id: LaneId, phase: Phase, works: i64) -> Result<()> {
        let place = place(&self.all, id)?;
        self.all[place].counts[phase as usize] += works;
        self.added.entry(id).or_default()[phase as usize] += works;
        Ok(())
    }

    /// Two who make the same lane at once agree on its id, and need no lock.
    pub(super) fn intern(&mut self, key: LaneKey) -> Result<LaneId> {
        let LaneKey { kind, queue, requires, merger, worker } = &key;
        let hash = Sha256::digest(to_json(&(kind, queue, requires, merger, worker))?);
        self.last_used = hash.iter().take(8).fold(0, |id, &byte| id << 8 | i64::from(byte));
        Ok(self.entry(self.last_used, || Ok(key))?.id)
    }
}

/// For rows that were just read: another may have made their lanes since this one looked.
pub(super) fn know(session: &mut Session<'_>, ids: &[LaneId]) -> Result<()> {
    if ids.iter().all(|&id| session.lanes.get(id).is_ok()) {
        return Ok(());
    }
    let rows = session.ask(all())?;
    session.lanes.take(&rows)?;
    // It has emptied again, so the rows were read without a lock and are out of date.
    if session.is_read_committed && ids.iter().any(|&id| session.lanes.get(id).is_err()) {
        return Err(Error::Busy);
    }
    Ok(())
}

const ADD: &str = "WITH added AS (UPDATE workchain_lanes \
        SET counts = ARRAY(SELECT old + new FROM unnest(counts, $8) AS pair(old, new)) \
        WHERE id = $1 AND part = (SELECT part FROM workchain_lanes WHERE id = $1 LIMIT 1 FOR UPDATE SKIP LOCKED) \
        RETURNING 1) \
    INSERT INTO workchain_lanes SELECT $1, $2, $3, $4, $5, $6, $7, $8 WHERE NOT EXISTS (SELECT FROM added)";
const NEW_PART: &str = "INSERT INTO workchain_lanes VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
/// Whichever parts it gets, their sums stay; and parts that come to nothing go.
const MERGE: &str = "WITH gone AS (DELETE FROM workchain_lanes WHERE (id, part) IN \
        (SELECT id, part FROM workchain_lanes FOR UPDATE SKIP LOCKED) RETURNING *), \
    sums AS (SELECT id, kind, queue, requires, merger, worker, phase, sum(works)::bigint AS works \
        FROM gone, unnest(counts) WITH ORDINALITY AS one(works, phase) GROUP BY 1, 2, 3, 4, 5, 6, 7) \
    INSERT INTO workchain_lanes SELECT id, $1, kind, queue, requires, merger, worker, array_agg(works ORDER BY phase) \
    FROM sums GROUP BY id, kind, queue, requires, merger, worker HAVING bool_or(works <> 0)";

pub(super) fn flush(session: &mut Session<'_>) -> Result<Vec<Statement>> {
    let (lanes, mut statements) = (&mut session.lanes, Vec::new());
    for (id, added) in std::mem::take(&mut lanes.added) {
        if added != Counts::default() {
            let LaneKey { kind, queue, requires, merger, worker } =
                LaneKey::clone(&lanes.get(id)?.key);
            let text = if session.is_read_committed { ADD } else { NEW_PART };
            let requires = to_json(&requires)?;
            statements.push(sql!(
                text,
                id,
                fastrand::i64(..),
                kind,
                queue,
                requires,
                merger,
                worker,
                added.to_vec()
            ));
        }
    }
    if std::mem::take(&mut lanes.must_merge) || lanes.parts > 4 * lanes.all.len() + 32 {
        statements.push(sql!(MERGE, fastrand::i64(..)));
    }
    Ok(statements)
}
