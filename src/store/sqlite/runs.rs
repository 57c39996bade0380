//! The rows of runs, and the unique names that they hold.

use rusqlite::Row;

use super::errors::{json_column, to_json};
use super::session::{Session, sql_limit};
use super::values;
use crate::Result;
use crate::model::{Json, RunId, RunRow, Slot};
use crate::store::SelectRuns;

macro_rules! select {
    ($($rest:literal)+) => {
        concat!(
            "SELECT id, root, size, unfinished, failed, cancelled, created_at, finished_at, gate, \
             waiting, details FROM workchain_runs ",
            $($rest),+
        )
    };
}

pub(super) fn one(session: &Session<'_>, id: RunId) -> Result<Option<RunRow>> {
    session.first(select!("WHERE id = ?"), [id.0], decode)
}

pub(super) fn select(
    session: &Session<'_>,
    select: SelectRuns,
    limit: usize,
) -> Result<Vec<RunRow>> {
    let sql = select_sql(select);
    match select {
        SelectRuns::Gated { gate, waiting } => {
            session.all(sql, (gate, waiting, sql_limit(limit)), decode)
        }
        SelectRuns::Within(run) => session.all(sql, (run.0, sql_limit(limit)), decode),
        SelectRuns::Finished { failed, after: (at, run), until } => {
            session.all(sql, (failed, at, run.0, until, sql_limit(limit)), decode)
        }
    }
}

pub(super) fn select_sql(select: SelectRuns) -> &'static str {
    match select {
        SelectRuns::Gated { .. } => select!(
            "INDEXED BY workchain_runs_gate WHERE gate = ? AND waiting = ? AND finished_at IS NULL "
            "ORDER BY id LIMIT ?"
        ),
        SelectRuns::Within(_) => {
            select!("INDEXED BY workchain_runs_root WHERE root = ? ORDER BY id LIMIT ?")
        }
        SelectRuns::Finished { .. } => select!(
            "INDEXED BY workchain_runs_finished WHERE (failed > 0) = ?1 AND root IS NULL "
            "AND finished_at BETWEEN ?2 AND ?4 AND (finished_at > ?2 OR id > ?3) "
            "ORDER BY finished_at, id LIMIT ?5"
        ),
    }
}

pub(super) fn insert(session: &mut Session<'_>, row: &RunRow, params: Option<&Json>) -> Result<()> {
    let root = row.root.map(i64::from);
    session.write(
        "INSERT INTO workchain_runs VALUES (?1, ?2, ?3, ?3, 0, 0, ?4, NULL, ?5, ?6, ?7)",
        (row.id.0, root, row.size, row.created_at, row.gate, row.waiting, details(row)?),
    )?;
    if params.is_some() {
        values::write(session, row.id.0, Slot::Params, params)?;
    }
    Ok(())
}

pub(super) fn save(session: &mut Session<'_>, row: &RunRow) -> Result<()> {
    session.write(
        "UPDATE workchain_runs SET size = ?, unfinished = ?, failed = ?, cancelled = ?, \
         finished_at = ?, waiting = ?, details = ? WHERE id = ?",
        (
            row.size,
            row.unfinished,
            row.failed,
            row.cancelled,
            row.finished_at,
            row.waiting,
            details(row)?,
            row.id.0,
        ),
    )?;
    Ok(())
}

pub(super) fn delete(session: &mut Session<'_>, id: RunId) -> Result<()> {
    session.write("DELETE FROM workchain_runs WHERE id = ?", [id.0])?;
    values::write(session, id.0, Slot::Params, None)
}

pub(super) fn line(session: &Session<'_>, name: &str) -> Result<Option<RunId>> {
    session.first("SELECT line FROM workchain_names WHERE name = ?", [name], |row| {
        Ok(RunId(row.get(0)?))
    })
}

pub(super) fn set_line(session: &mut Session<'_>, name: &str, line: Option<RunId>) -> Result<()> {
    match line {
        Some(line) => {
            session.write("REPLACE INTO workchain_names VALUES (?, ?)", (name, line.0))?
        }
        None => session.write("DELETE FROM workchain_names WHERE name = ?", [name])?,
    };
    Ok(())
}

fn details(row: &RunRow) -> Result<Option<String>> {
    row.details.as_deref().map(to_json).transpose()
}

fn decode(row: &Row<'_>) -> Result<RunRow> {
    Ok(RunRow {
        id: RunId(row.get(0)?),
        root: row.get::<_, Option<i64>>(1)?.map(RunId),
        size: row.get(2)?,
        unfinished: row.get(3)?,
        failed: row.get(4)?,
        cancelled: row.get(5)?,
        created_at: row.get(6)?,
        finished_at: row.get(7)?,
        gate: row.get(8)?,
        waiting: row.get(9)?,
        details: json_column(row, 10)?,
    })
}
