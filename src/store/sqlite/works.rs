//! The rows of works, with their edges and tags.
//!
//! Each query names its index, so no statistics, or lack of them, can turn it into a scan.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rusqlite::{Row, params};

use super::errors::{json_column, text, to_json};
use super::session::{Session, sql_limit};
use super::values;
use crate::model::{Edge, Marks, Options, Phase, RunId, WorkId, WorkRow, is_default};
use crate::store::Select;
use crate::{Error, Result};

macro_rules! select {
    ($($rest:literal)+) => {
        concat!(
            "SELECT id, lane, phase, priority, turn, run, created_at, changed, marks, attempts, starts, \
             worker, started_at, finished_at, due_at, line, options, standing, input, output \
             FROM workchain_works ",
            $($rest),+
        )
    };
}

pub(super) fn one(session: &Session<'_>, id: WorkId) -> Result<Option<WorkRow>> {
    session.first(select!("WHERE id = ?"), [id.0], decode)
}

pub(super) fn select(
    session: &Session<'_>,
    select: Select<'_>,
    limit: usize,
) -> Result<Vec<WorkRow>> {
    let (sql, limit) = (select_sql(select), sql_limit(limit));
    match select {
        Select::Ready(first)
        | Select::Waking(first)
        | Select::CrashDelayed(first)
        | Select::Leaves(RunId(first)) => session.all(sql, (first, limit), decode),
        Select::InLane(first, phase) | Select::InLine(RunId(first), phase) => {
            session.all(sql, (first, phase as u8, limit), decode)
        }
        Select::Keyed(key, lane, phase) => {
            session.all(sql, (key, lane, phase as u8, limit), decode)
        }
    }
}

pub(super) fn select_sql(select: Select<'_>) -> &'static str {
    match select {
        Select::Ready(_) => select!(
            "INDEXED BY workchain_works_ready WHERE lane = ? AND phase = 6 "
            "ORDER BY priority DESC, turn LIMIT ?"
        ),
        Select::Waking(_) => {
            select!("INDEXED BY workchain_works_wake WHERE wake_at <= ? ORDER BY wake_at LIMIT ?")
        }
        Select::CrashDelayed(_) => select!(
            "INDEXED BY workchain_works_wake "
            "WHERE wake_at <= ? AND phase = 2 AND standing ->> 'crashes' > 0 LIMIT ?"
        ),
        Select::InLane(..) => select!(
            "INDEXED BY workchain_works_lane WHERE lane = ? AND phase = ? ORDER BY id LIMIT ?"
        ),
        Select::Keyed(..) => select!(
            "INDEXED BY workchain_works_key "
            "WHERE key = ? AND lane = ? AND phase = ? AND phase BETWEEN 5 AND 8 "
            "ORDER BY priority DESC, turn LIMIT ?"
        ),
        Select::InLine(..) => select!(
            "INDEXED BY workchain_works_line WHERE line = ? AND phase = ? ORDER BY id LIMIT ?"
        ),
        Select::Leaves(_) => select!(
            "INDEXED BY workchain_works_leaf WHERE line = ? AND marks & 1 ORDER BY id LIMIT ?"
        ),
    }
}

pub(super) fn keys(session: &Session<'_>) -> Result<Vec<String>> {
    let sql = "SELECT DISTINCT key FROM workchain_works INDEXED BY workchain_works_key \
               WHERE key IS NOT NULL AND phase BETWEEN 5 AND 8";
    session.all(sql, [], |row| Ok(row.get(0)?))
}

pub(super) fn insert(session: &mut Session<'_>, row: &mut WorkRow, parents: &[Edge]) -> Result<()> {
    notice(session, row);
    session.write(
        "INSERT INTO workchain_works (id, lane, phase, priority, turn, run, created_at, changed, \
         marks, due_at, wake_at, line, key, options, standing, input) \
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            row.id.0,
            row.lane,
            row.phase as u8,
            row.priority,
            row.turn,
            row.run.0,
            row.created_at,
            row.changed,
            pack(row.marks),
            row.due_at,
            row.wake_at(),
            row.line.map(i64::from),
            row.options.key,
            unless_default(&*row.options)?,
            unless_default(&row.standing)?,
            values::column(&row.input),
        ],
    )?;
    for (position, parent) in (0_i64..).zip(parents) {
        let edge = (row.id.0, position, parent.work.0, parent.appended);
        session.write("INSERT INTO workchain_edges VALUES (?, ?, ?, ?)", edge)?;
    }
    insert_tags(session, row)?;
    row.mark_saved();
    session.cache.lanes.count(row.lane, row.phase, 1)
}

pub(super) fn save(session: &mut Session<'_>, row: &mut WorkRow, noticed: bool) -> Result<()> {
    if noticed {
        notice(session, row);
    }
    session.write(
        "UPDATE workchain_works SET phase = ?, turn = ?, changed = ?, marks = ?, attempts = ?, \
         starts = ?, worker = ?, started_at = ?, finished_at = ?, due_at = ?, wake_at = ?, line = ?, \
         standing = ?, output = ? WHERE id = ?",
        params![
            row.phase as u8,
            row.turn,
            row.changed,
            pack(row.marks),
            row.attempts,
            row.starts,
            row.worker,
            row.started_at,
            row.finished_at,
            row.due_at,
            row.wake_at(),
            row.line.map(i64::from),
            unless_default(&row.standing)?,
            values::column(&row.output),
            row.id.0,
        ],
    )?;
    if (row.saved.lane, row.saved.phase) != (row.lane, row.phase) {
        session.cache.lanes.count(row.saved.lane, row.saved.phase, -1)?;
        session.cache.lanes.count(row.lane, row.phase, 1)?;
    }
    row.mark_saved();
    Ok(())
}

pub(super) fn save_request(session: &mut Session<'_>, row: &WorkRow, old: &Options) -> Result<()> {
    let (options, input) = (unless_default(&*row.options)?, values::column(&row.input));
    session.write(
        "UPDATE workchain_works SET lane = ?, priority = ?, key = ?, options = ?, input = ? WHERE id = ?",
        (row.lane, row.priority, &row.options.key, options, input, row.id.0),
    )?;
    delete_tags(session, row.id, old)?;
    insert_tags(session, row)
}

pub(super) fn delete(session: &mut Session<'_>, ids: RangeInclusive<i64>) -> Result<()> {
    let range = (*ids.start(), *ids.end());
    for row in session.all(select!("WHERE id BETWEEN ? AND ?"), range, decode)? {
        delete_tags(session, row.id, &row.options)?;
        values::delete_all(session, &row)?;
        if row.marks.has_parents {
            session.write("DELETE FROM workchain_edges WHERE child = ?", [row.id.0])?;
        }
        session.write("DELETE FROM workchain_works WHERE id = ?", [row.id.0])?;
        session.cache.lanes.count(row.lane, row.phase, -1)?;
    }
    Ok(())
}

pub(super) fn parents(session: &Session<'_>, child: WorkId) -> Result<Vec<Edge>> {
    let sql = "SELECT parent, appended FROM workchain_edges WHERE child = ? ORDER BY position";
    session.all(sql, [child.0], decode_edge)
}

pub(super) fn children(session: &Session<'_>, parent: WorkId) -> Result<Vec<Edge>> {
    let sql = "SELECT child, appended FROM workchain_edges INDEXED BY workchain_edges_parent \
               WHERE parent = ? ORDER BY child";
    session.all(sql, [parent.0], decode_edge)
}

pub(super) fn children_beyond(
    session: &Session<'_>,
    ids: RangeInclusive<i64>,
) -> Result<Vec<WorkId>> {
    let sql = "SELECT DISTINCT child FROM workchain_edges INDEXED BY workchain_edges_parent \
               WHERE parent BETWEEN ?1 AND ?2 AND child > ?2";
    session.all(sql, ids.into_inner(), |row| Ok(WorkId(row.get(0)?)))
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

fn unless_default<T: Default + PartialEq + serde::Serialize>(value: &T) -> Result<Option<String>> {
    (!is_default(value)).then(|| to_json(value)).transpose()
}

fn decode(row: &Row<'_>) -> Result<WorkRow> {
    let options = json_column(row, 16)?.map_or_else(Options::none, Arc::new);
    let mut work =
        WorkRow::new(WorkId(row.get(0)?), RunId(row.get(5)?), row.get(1)?, row.get(6)?, options);
    work.phase = decode_phase(row.get(2)?)?;
    work.priority = row.get(3)?;
    work.turn = row.get(4)?;
    work.changed = row.get(7)?;
    work.marks = unpack(row.get(8)?);
    work.attempts = row.get(9)?;
    work.starts = row.get(10)?;
    work.worker = row.get(11)?;
    work.started_at = row.get(12)?;
    work.finished_at = row.get(13)?;
    work.due_at = row.get(14)?;
    work.line = row.get::<_, Option<i64>>(15)?.map(RunId);
    work.standing = json_column(row, 17)?.unwrap_or_default();
    work.input = values::place(text(row, 18)?);
    work.output = values::place(text(row, 19)?);
    work.mark_saved();
    Ok(work)
}

pub(super) fn decode_phase(number: u8) -> Result<Phase> {
    let phase = Phase::ALL.get(usize::from(number)).copied();
    phase.ok_or_else(|| Error::Corrupt(format!("there is no phase {number}")))
}

fn decode_edge(row: &Row<'_>) -> Result<Edge> {
    Ok(Edge { work: WorkId(row.get(0)?), appended: row.get(1)? })
}

/// The marks in the order of their bits, lowest first.
fn bits(marks: &mut Marks) -> [&mut bool; 9] {
    [
        &mut marks.leaf,
        &mut marks.has_parents,
        &mut marks.has_children,
        &mut marks.excused,
        &mut marks.has_checkpoint,
        &mut marks.has_progress,
        &mut marks.has_history,
        &mut marks.has_clean_up,
        &mut marks.has_origin,
    ]
}

fn pack(mut marks: Marks) -> u32 {
    (0..).zip(bits(&mut marks)).map(|(bit, &mut set)| u32::from(set) << bit).sum()
}

fn unpack(packed: u32) -> Marks {
    let mut marks = Marks::default();
    (0..).zip(bits(&mut marks)).for_each(|(bit, set)| *set = packed >> bit & 1 == 1);
    marks
}
