//! Writing the rows of works.
//!
//! New rows wait in the session until something reads, and go in many to a statement. An update
//! names only the columns that it may have changed, since SQLite opens every index on any of them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rusqlite::{Statement, params};

use super::errors::to_json;
use super::session::Session;
use super::{members, values, works};
use crate::Result;
use crate::model::{Edge, Options, Phase, WorkId, WorkRow, is_default};

const ROWS_PER_INSERT: usize = 32;
const COLUMNS: usize = 17;

/// A new row is padded by what its first attempt will add. Pages are filled to the brim, so a row
/// that grew would split its page, and a claim would write three pages for one.
fn slack(row: &WorkRow) -> Option<&'static [u8]> {
    const ZEROS: [u8; 16] = [0; 16];
    match row.phase {
        _ if row.phase.is_finished() => None,
        _ if row.starts == 0 => Some(&ZEROS),
        Phase::Running => Some(&ZEROS[..4]),
        _ => None,
    }
}

pub(super) fn insert(session: &mut Session<'_>, mut row: WorkRow, parents: &[Edge]) -> Result<()> {
    session.count_write();
    notice(session, &mut row);
    row.is_alone = session.lone_run.take() == Some(row.run);
    for (position, parent) in (0_i64..).zip(parents) {
        let edge = (row.id.0, position, parent.work.0, parent.appended);
        session.write("INSERT INTO workchain_edges VALUES (?, ?, ?, ?)", edge)?;
    }
    insert_tags(session, &row)?;
    members::count(session, row.id, row.lane, row.phase, true)?;
    session.unwritten.push(row);
    if session.unwritten.len() == ROWS_PER_INSERT { flush(session) } else { Ok(()) }
}

pub(super) fn flush(session: &mut Session<'_>) -> Result<()> {
    static SQL: LazyLock<[String; 2]> = LazyLock::new(|| [1, ROWS_PER_INSERT].map(insert_sql));
    if session.unwritten.is_empty() {
        return Ok(());
    }
    let is_full = session.unwritten.len() == ROWS_PER_INSERT;
    let mut statement = session.sqlite.prepare_cached(&SQL[usize::from(is_full)])?;
    for rows in session.unwritten.chunks(if is_full { ROWS_PER_INSERT } else { 1 }) {
        statement.clear_bindings();
        (0..)
            .step_by(COLUMNS)
            .zip(rows)
            .try_for_each(|(before, row)| bind(&mut statement, before, row))?;
        statement.raw_execute()?;
    }
    session.unwritten.clear();
    Ok(())
}

/// `OR FAIL` spares SQLite a journal of the statement. Any failure undoes the whole transaction.
fn insert_sql(rows: usize) -> String {
    let values = vec![format!("({})", ["?"; COLUMNS].join(",")); rows].join(",");
    format!(
        "INSERT OR FAIL INTO workchain_works (id, lane, phase, priority, turn, created_at, changed, marks, \
         run, due_at, wake_at, line, key, options, standing, input, slack) VALUES {values}"
    )
}

/// Leaves alone what is NULL, as most of it is.
fn bind(statement: &mut Statement<'_>, before: usize, row: &WorkRow) -> Result<()> {
    let always = [
        row.id.0,
        row.lane,
        row.phase as i64,
        row.priority.into(),
        row.turn,
        row.created_at,
        row.changed,
        works::pack(row.marks).into(),
    ];
    let numbers =
        [(!row.is_alone).then_some(row.run.0), row.due_at, row.wake_at(), row.line.map(i64::from)];
    let (options, standing) = (options_column(row)?, unless_default(&row.standing)?);
    let texts = [
        row.options.key.as_deref(),
        options.as_deref(),
        standing.as_deref(),
        values::column(&row.input),
    ];
    let mut places = before + 1..;
    for (number, place) in always.map(Some).into_iter().chain(numbers).zip(&mut places) {
        number.map_or(Ok(()), |number| statement.raw_bind_parameter(place, number))?;
    }
    for (text, place) in texts.into_iter().zip(&mut places) {
        text.map_or(Ok(()), |text| statement.raw_bind_parameter(place, text))?;
    }
    Ok(statement.raw_bind_parameter(before + COLUMNS, slack(row))?)
}

pub(super) fn save(session: &mut Session<'_>, row: &mut WorkRow, noticed: bool) -> Result<()> {
    if noticed {
        notice(session, row);
    }
    let (id, was) = (row.id.0, row.saved);
    let (phase, output) = (row.phase as u8, values::column(&row.output));
    let is_plain = (was.marks, was.wake_at, was.line, was.standing)
        == (row.marks, row.wake_at(), row.line, row.standing);
    if is_plain && (was.phase, row.phase) == (Phase::Ready, Phase::Running) {
        session.write(
            "UPDATE workchain_works SET phase = 7, changed = ?, attempts = ?, starts = ?, worker = ?, \
             started_at = ?, slack = ? WHERE id = ?",
            (row.changed, row.attempts, row.starts, row.worker, row.started_at, slack(row), id),
        )?;
    } else if is_plain && (was.phase, row.phase) == (Phase::Running, Phase::Succeeded) {
        session.write(
            "UPDATE workchain_works SET phase = 9, turn = ?, changed = ?, worker = NULL, finished_at = ?, \
             due_at = NULL, output = ?, slack = NULL WHERE id = ?",
            (row.turn, row.changed, row.finished_at, output, id),
        )?;
    } else {
        session.write(
            "UPDATE workchain_works SET phase = ?, turn = ?, changed = ?, marks = ?, attempts = ?, \
             starts = ?, worker = ?, started_at = ?, finished_at = ?, due_at = ?, wake_at = ?, line = ?, \
             standing = ?, output = ?, slack = ? WHERE id = ?",
            params![
                phase, row.turn, row.changed, works::pack(row.marks), row.attempts, row.starts, row.worker,
                row.started_at, row.finished_at, row.due_at, row.wake_at(), row.line.map(i64::from),
                unless_default(&row.standing)?, output, slack(row), id,
            ],
        )?;
    }
    if (was.lane, was.phase) != (row.lane, row.phase) {
        members::count(session, row.id, was.lane, was.phase, false)?;
        members::count(session, row.id, row.lane, row.phase, true)?;
    }
    row.mark_saved();
    if row.phase.is_running() {
        session.cache.running.insert(row.id, row.clone());
    } else if was.phase.is_running() {
        session.cache.running.remove(&row.id);
    }
    Ok(())
}

pub(super) fn save_request(session: &mut Session<'_>, row: &WorkRow, old: &Options) -> Result<()> {
    session.write(
        "UPDATE workchain_works SET lane = ?, priority = ?, key = ?, options = ?, input = ? WHERE id = ?",
        (row.lane, row.priority, &row.options.key, options_column(row)?, values::column(&row.input), row.id.0),
    )?;
    delete_tags(session, row.id, old)?;
    insert_tags(session, row)
}

pub(super) fn delete(session: &mut Session<'_>, ids: RangeInclusive<i64>) -> Result<()> {
    for row in works::between(session, ids)? {
        delete_tags(session, row.id, &row.options)?;
        values::delete_all(session, &row)?;
        if row.marks.has_parents {
            session.write("DELETE FROM workchain_edges WHERE child = ?", [row.id.0])?;
        }
        session.write("DELETE FROM workchain_works WHERE id = ?", [row.id.0])?;
        members::count(session, row.id, row.lane, row.phase, false)?;
    }
    Ok(())
}

fn notice(session: &mut Session<'_>, row: &mut WorkRow) {
    let this_commit = session.counters.version + 1;
    if row.changed != this_commit {
        row.changed = this_commit;
        session.noticed.push(row.id.0);
    }
}

fn insert_tags(session: &mut Session<'_>, row: &WorkRow) -> Result<()> {
    for tag in &row.options.tags {
        session.write("INSERT INTO workchain_tags VALUES (?, ?)", (tag, row.id.0))?;
    }
    Ok(())
}

fn delete_tags(session: &mut Session<'_>, work: WorkId, options: &Options) -> Result<()> {
    for tag in &options.tags {
        session.write("DELETE FROM workchain_tags WHERE tag = ? AND work = ?", (tag, work.0))?;
    }
    Ok(())
}

fn options_column(row: &WorkRow) -> Result<Option<String>> {
    if Options::is_none(&row.options) { Ok(None) } else { unless_default(&*row.options) }
}

fn unless_default<T: Default + PartialEq + serde::Serialize>(value: &T) -> Result<Option<String>> {
    (!is_default(value)).then(|| to_json(value)).transpose()
}
