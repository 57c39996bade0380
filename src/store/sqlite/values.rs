//! What a work has beside its row: large values, checkpoints, progress and past attempts.

use super::errors::{from_json, text, to_json};
use super::session::{Session, sql_limit};
use crate::model::{Attempt, Json, Place, Slot, WorkId, WorkRow, bounds};
use crate::{Error, Result};

/// An input or output up to this long stays in the work's row, which saves a write and a lookup.
const IN_ROW_BYTES: usize = 400;

pub(super) fn place(column: Option<&str>) -> Place {
    match column {
        None => Place::Nowhere,
        Some("") => Place::Apart,
        Some(json) => Place::InRow(Json::trusted(json)),
    }
}

pub(super) fn column(place: &Place) -> Option<&str> {
    match place {
        Place::Nowhere => None,
        Place::Apart => Some(""),
        Place::InRow(json) => Some(json.text()),
    }
}

fn is_apart(row: &WorkRow, slot: Slot) -> bool {
    match slot {
        Slot::Input => row.input == Place::Apart,
        Slot::Output => row.output == Place::Apart,
        Slot::Checkpoint => row.marks.has_checkpoint,
        Slot::Progress => row.marks.has_progress,
        Slot::Params => false,
    }
}

pub(super) fn get(session: &Session<'_>, row: &WorkRow, slot: Slot) -> Result<Option<Json>> {
    match (slot, &row.input, &row.output) {
        (Slot::Input, Place::InRow(json), _) | (Slot::Output, _, Place::InRow(json)) => {
            Ok(Some(json.clone()))
        }
        _ if !is_apart(row, slot) => Ok(None),
        _ => match read(session, row.id.0, slot)? {
            None => Err(Error::Corrupt(format!("the {slot:?} of work {} is missing", row.id))),
            found => Ok(found),
        },
    }
}

pub(super) fn set(
    session: &mut Session<'_>,
    row: &mut WorkRow,
    slot: Slot,
    value: Option<&Json>,
) -> Result<()> {
    let fits =
        |json: &Json| matches!(slot, Slot::Input | Slot::Output) && json.len() <= IN_ROW_BYTES;
    let place = match value {
        None => Place::Nowhere,
        Some(json) if fits(json) => Place::InRow(json.clone()),
        Some(_) => Place::Apart,
    };
    let apart = place == Place::Apart;
    if apart || is_apart(row, slot) {
        write(session, row.id.0, slot, value.filter(|_| apart))?;
    }
    match slot {
        Slot::Input => row.input = place,
        Slot::Output => row.output = place,
        Slot::Checkpoint => row.marks.has_checkpoint = apart,
        Slot::Progress => row.marks.has_progress = apart,
        Slot::Params => {}
    }
    Ok(())
}

fn key(owner: i64, slot: Slot) -> i64 {
    owner.wrapping_mul(8) | slot as i64
}

pub(super) fn read(session: &Session<'_>, owner: i64, slot: Slot) -> Result<Option<Json>> {
    let sql = "SELECT json FROM workchain_values WHERE id = ?";
    Ok(session
        .first(sql, [key(owner, slot)], |row| Ok(text(row, 0)?.map(Json::trusted)))?
        .flatten())
}

pub(super) fn write(
    session: &mut Session<'_>,
    owner: i64,
    slot: Slot,
    value: Option<&Json>,
) -> Result<()> {
    let key = key(owner, slot);
    match value {
        Some(json) => {
            session.write("REPLACE INTO workchain_values VALUES (?, ?)", (key, json.text()))?
        }
        None => session.write("DELETE FROM workchain_values WHERE id = ?", [key])?,
    };
    Ok(())
}

pub(super) fn delete_all(session: &mut Session<'_>, row: &WorkRow) -> Result<()> {
    for slot in [Slot::Input, Slot::Output, Slot::Checkpoint, Slot::Progress] {
        if is_apart(row, slot) {
            write(session, row.id.0, slot, None)?;
        }
    }
    if row.marks.has_history {
        session.write("DELETE FROM workchain_attempts WHERE work = ?", [row.id.0])?;
    }
    Ok(())
}

pub(super) fn attempts(session: &Session<'_>, work: WorkId, limit: usize) -> Result<Vec<Attempt>> {
    let sql = "SELECT record FROM workchain_attempts WHERE work = ? ORDER BY number DESC LIMIT ?";
    session.all(sql, (work.0, sql_limit(limit)), |row| from_json(text(row, 0)?.unwrap_or_default()))
}

pub(super) fn add_attempt(
    session: &mut Session<'_>,
    work: WorkId,
    attempt: &Attempt,
) -> Result<()> {
    let sql = "SELECT number FROM workchain_attempts WHERE work = ? ORDER BY number DESC LIMIT 1";
    let number = session.first(sql, [work.0], |row| Ok(row.get::<_, i64>(0)?))?.unwrap_or(0) + 1;
    session.write(
        "INSERT INTO workchain_attempts VALUES (?, ?, ?)",
        (work.0, number, to_json(attempt)?),
    )?;
    let oldest_dropped = number - i64::from(bounds::ATTEMPTS_KEPT);
    session.write(
        "DELETE FROM workchain_attempts WHERE work = ? AND number <= ?",
        (work.0, oldest_dropped),
    )?;
    Ok(())
}
