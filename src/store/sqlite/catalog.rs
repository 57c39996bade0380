//! Records that are read whole: the catalog with its workers, and schedules.

use rusqlite::{Row, params_from_iter};

use super::sql::Sql;
use crate::Result;
use crate::model::{Millis, Registration, ScheduleRecord, WorkerId, WorkerRecord};
use crate::store::NextDue;
use crate::store::columns::{from_json, to_json};
use crate::store::rows::StoredRow;

const WORKERS: &str = "worker";

pub(super) fn record(db: &Sql<'_>, section: &str, name: &str) -> Result<Option<String>> {
    let sql = "SELECT record FROM workchain_catalog WHERE section = ? AND name = ?";
    db.first(sql, (section, name), |row| Ok(row.get(0)?))
}

pub(super) fn records(db: &Sql<'_>, section: &str, prefix: &str) -> Result<Vec<(String, String)>> {
    let sql = "SELECT name, record FROM workchain_catalog WHERE section = ?1 \
        AND name >= ?2 AND name < ?2 || x'ff' ORDER BY name";
    // No UTF-8 text has that byte, so it sorts after every name that has the prefix.
    db.all(sql, [section, prefix], |row| Ok((row.get(0)?, row.get(1)?)))
}

pub(super) fn set_record(db: &Sql<'_>, section: &str, name: &str, to: Option<&str>) -> Result<()> {
    let set =
        "INSERT INTO workchain_catalog VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET record = ?3";
    let delete = "DELETE FROM workchain_catalog WHERE section = ? AND name = ?";
    match to {
        Some(record) => db.write(set, (section, name, record)).map(drop),
        None => db.write(delete, (section, name)).map(drop),
    }
}

pub(super) fn workers(db: &Sql<'_>) -> Result<Vec<Registration>> {
    let registration = |(name, record): (String, String)| {
        let id = name.parse().ok()?;
        Some(from_json(&record).map(|record| Registration { id, record, lease: None }))
    };
    records(db, WORKERS, "")?.into_iter().filter_map(registration).collect()
}

pub(super) fn worker(db: &Sql<'_>, id: WorkerId) -> Result<Option<Registration>> {
    let record = record(db, WORKERS, &id.to_string())?;
    record.map(|text| Ok(Registration { id, record: from_json(&text)?, lease: None })).transpose()
}

pub(super) fn set_worker(db: &Sql<'_>, id: WorkerId, record: Option<&WorkerRecord>) -> Result<()> {
    set_record(db, WORKERS, &id.to_string(), record.map(to_json).transpose()?.as_deref())
}

pub(super) fn schedule(db: &Sql<'_>, name: &str) -> Result<Option<ScheduleRecord>> {
    let sql = "SELECT name, record FROM workchain_schedules WHERE name = ?";
    Ok(db.first(sql, [name], decode_schedule)?.map(|(_, record)| record))
}

pub(super) fn schedules(db: &Sql<'_>, at: Option<Millis>) -> Result<Vec<(String, ScheduleRecord)>> {
    let due = "SELECT name, record FROM workchain_schedules WHERE next_at <= ?1 \
               UNION SELECT name, record FROM workchain_schedules WHERE seen_at > ?1";
    let all = "SELECT name, record FROM workchain_schedules ORDER BY name";
    db.all(if at.is_some() { due } else { all }, params_from_iter(at), decode_schedule)
}

pub(super) fn set_schedule(db: &Sql<'_>, name: &str, to: Option<&ScheduleRecord>) -> Result<()> {
    let set = "REPLACE INTO workchain_schedules VALUES (?, ?, ?, ?)";
    match to {
        Some(it) => db.write(set, (name, it.next_at, it.seen_at, to_json(it)?)).map(drop),
        None => db.write("DELETE FROM workchain_schedules WHERE name = ?", [name]).map(drop),
    }
}

pub(super) const NEXT_DUE: &str = "SELECT \
    (SELECT min(wake_at) FROM workchain_works INDEXED BY workchain_works_wake WHERE wake_at IS NOT NULL), \
    (SELECT min(next_at) FROM workchain_schedules), \
    (SELECT max(seen_at) FROM workchain_schedules)";

pub(super) fn next_due(db: &Sql<'_>) -> Result<NextDue> {
    let decode =
        |row: &Row<'_>| Ok(NextDue { work: row.get(0)?, slot: row.get(1)?, seen: row.get(2)? });
    Ok(db.first(NEXT_DUE, [], decode)?.unwrap_or_default())
}

fn decode_schedule(row: &Row<'_>) -> Result<(String, ScheduleRecord)> {
    Ok((row.get(0)?, from_json(row.text(1)?.unwrap_or_default())?))
}
