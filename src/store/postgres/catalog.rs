//! Records that are read whole: the catalog, workers and schedules.

use std::collections::BTreeMap;

use super::errors::column;
use super::row::Row;
use super::sql::{Purpose, Sql};
use super::wire::{Statement, search_name, sql};
use crate::Result;
use crate::model::{Lease, Millis, Registration, ScheduleRecord, WorkerId, WorkerRecord};
use crate::store::columns::{from_json, to_json};
use crate::store::{NextDue, Section};

/// After a restart of the server, workers have five seconds to come back before any is given up.
macro_rules! workers {
    ($rest:literal) => {
        concat!(
            "SELECT id, record, (extract(epoch FROM renewed_at) * 1000)::bigint, \
             greatest(renewed_at + lease, pg_postmaster_start_time() + interval '5 s') < clock_timestamp() \
             FROM workchain_workers ",
            $rest
        )
    };
}

/// The records that every write transaction needs, which it reads as it begins.
#[derive(Default)]
pub(super) struct Catalog {
    /// The section, name and record of the settings and of each queue.
    rules: Option<Vec<(String, String, String)>>,
    pub next_due: Option<NextDue>,
    /// Held back until the commit, so that no renewal waits for them and each lease starts then.
    workers: BTreeMap<WorkerId, WorkerRecord>,
}

impl Catalog {
    pub(super) fn take_rules(&mut self, rows: &[Row]) -> Result<()> {
        let rule = |row: &Row| Ok((column(row, 0)?, column(row, 1)?, column(row, 2)?));
        self.rules = Some(rows.iter().map(rule).collect::<Result<_>>()?);
        Ok(())
    }

    pub(super) fn take_next_due(&mut self, rows: &[Row]) -> Result<()> {
        let decode = |row: &Row| -> Result<_> {
            Ok(NextDue { work: column(row, 0)?, slot: column(row, 1)?, seen: column(row, 2)? })
        };
        self.next_due = rows.first().map(decode).transpose()?;
        Ok(())
    }

    pub(super) fn record(
        &mut self,
        db: &mut Sql<'_>,
        section: Section,
        name: &str,
    ) -> Result<Option<String>> {
        if let Some(mut rules) = self.rules(section) {
            return Ok(rules.find(|(own, _)| own == name).map(|(_, record)| record));
        }
        let text = "SELECT record FROM workchain_catalog WHERE section = $1 AND name = $2";
        let rows = db.query(sql!(text, section.stored_name().to_owned(), search_name(name)))?;
        rows.first().map(|row| column(row, 0)).transpose()
    }

    pub(super) fn records(
        &mut self,
        db: &mut Sql<'_>,
        section: Section,
        prefix: &str,
    ) -> Result<Vec<(String, String)>> {
        if let Some(rules) = self.rules(section) {
            return Ok(rules.filter(|(name, _)| name.starts_with(prefix)).collect());
        } else if prefix.contains('\0') {
            return Ok(Vec::new());
        }
        let section = section.stored_name().to_owned();
        // The range ends at the prefix with its last character raised by one, if that can be raised.
        let mut end = prefix.trim_end_matches(char::MAX).to_owned();
        let rows = db.query(match end.pop().and_then(|last| (last..=char::MAX).nth(1)) {
            Some(next) => {
                let text = "SELECT name, record FROM workchain_catalog \
                    WHERE section = $1 AND name >= $2 AND name < $3 ORDER BY name";
                sql!(text, section, prefix.to_owned(), format!("{end}{next}"))
            }
            None => {
                let text = "SELECT name, record FROM workchain_catalog \
                    WHERE section = $1 AND name >= $2 ORDER BY name";
                sql!(text, section, prefix.to_owned())
            }
        })?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }

    pub(super) fn set_record(
        &mut self,
        db: &mut Sql<'_>,
        section: Section,
        name: &str,
        record: Option<&str>,
    ) -> Result<()> {
        self.rules = None;
        let (section, name) = (section.stored_name().to_owned(), name.to_owned());
        let text = "INSERT INTO workchain_catalog VALUES ($1, $2, $3) \
            ON CONFLICT (section, name) DO UPDATE SET record = excluded.record";
        let delete = "DELETE FROM workchain_catalog WHERE section = $1 AND name = $2";
        let statement = match record {
            Some(record) => sql!(text, section, name, record.to_owned()),
            None => sql!(delete, section, name),
        };
        db.write(record.map_or(0, str::len), statement)
    }

    pub(super) fn worker(&self, db: &mut Sql<'_>, id: WorkerId) -> Result<Option<Registration>> {
        if let Some(record) = self.workers.get(&id) {
            return Ok(Some(Registration { id, record: record.clone(), lease: None }));
        }
        // A renewal changes no key, so it does not wait for this lock.
        let locking = workers!("WHERE id = $1 FOR KEY SHARE");
        let text = if db.is_writing() { locking } else { workers!("WHERE id = $1") };
        db.query(sql!(text, id))?.first().map(decode_worker).transpose()
    }

    pub(super) fn set_worker(
        &mut self,
        db: &mut Sql<'_>,
        id: WorkerId,
        record: Option<&WorkerRecord>,
    ) -> Result<()> {
        let Some(record) = record else {
            self.workers.remove(&id);
            return db.write(0, sql!("DELETE FROM workchain_workers WHERE id = $1", id));
        };
        self.workers.insert(id, record.clone());
        db.writes += 1;
        Ok(())
    }

    pub(super) fn flush_workers(&mut self, db: &mut Sql<'_>) -> Result<Vec<Statement>> {
        let text = "INSERT INTO workchain_workers VALUES ($1, $2, clock_timestamp(), $3 * interval '1 ms', $4) \
            ON CONFLICT (id) DO UPDATE SET record = excluded.record";
        let (instance, lease) = (db.server.instance, db.server.options.lease.as_millis() as i64);
        let workers = std::mem::take(&mut self.workers).into_iter();
        workers.map(|(id, record)| Ok(sql!(text, id, instance, lease, to_json(&record)?))).collect()
    }

    pub(super) fn set_schedule(
        &mut self,
        db: &mut Sql<'_>,
        name: &str,
        record: Option<&ScheduleRecord>,
    ) -> Result<()> {
        self.next_due = None;
        let set = "INSERT INTO workchain_schedules VALUES ($1, $2, $3, $4) \
            ON CONFLICT (name) DO UPDATE SET next_at = $2, seen_at = $3, record = $4";
        let statement = match record {
            Some(it) => sql!(set, name.to_owned(), it.next_at, it.seen_at, to_json(it)?),
            None => sql!("DELETE FROM workchain_schedules WHERE name = $1", name.to_owned()),
        };
        db.write(0, statement)
    }

    fn rules(&self, section: Section) -> Option<impl Iterator<Item = (String, String)>> {
        let is_kept = matches!(section, Section::Settings | Section::Queue);
        let rules = self.rules.as_ref().filter(|_| is_kept)?;
        let own = rules.iter().filter(move |(of, ..)| of == section.stored_name());
        Some(own.map(|(_, name, record)| (name.clone(), record.clone())))
    }
}

pub(super) fn rules() -> Statement {
    sql!(
        "SELECT section, name, record FROM workchain_catalog WHERE section IN ('queue', 'settings') ORDER BY section, name"
    )
}

pub(super) fn workers(db: &mut Sql<'_>) -> Result<Vec<Registration>> {
    db.query(sql!(workers!("ORDER BY id")))?.iter().map(decode_worker).collect()
}

pub(super) fn lock_worker(id: WorkerId) -> Statement {
    sql!(workers!("WHERE id = $1 FOR UPDATE"), id)
}

pub(super) fn decode_worker(row: &Row) -> Result<Registration> {
    let lease = Lease { renewed_at: column(row, 2)?, has_ended: column(row, 3)? };
    let record = from_json(column(row, 1)?)?;
    Ok(Registration { id: column(row, 0)?, record, lease: Some(lease) })
}

pub(super) fn schedule(db: &mut Sql<'_>, name: &str) -> Result<Option<ScheduleRecord>> {
    let text = "SELECT record FROM workchain_schedules WHERE name = $1 FOR UPDATE";
    Ok(db.all(sql!(text, search_name(name)), |row| from_json(column(row, 0)?))?.pop())
}

pub(super) fn schedules(
    db: &mut Sql<'_>,
    at: Option<Millis>,
) -> Result<Vec<(String, ScheduleRecord)>> {
    let rows = db.query(match (at, db.purpose) {
        (Some(now), _) => sql!(
            "SELECT name, record FROM workchain_schedules WHERE next_at <= $1 OR seen_at > $1 \
             ORDER BY name FOR UPDATE SKIP LOCKED",
            now
        ),
        (None, Purpose::Read) => sql!("SELECT name, record FROM workchain_schedules ORDER BY name"),
        (None, _) => sql!("SELECT name, record FROM workchain_schedules ORDER BY name FOR UPDATE"),
    })?;
    // It is asked only when one is due.
    db.has_passed_over |= at.is_some() && rows.is_empty();
    rows.iter().map(|row| Ok((column(row, 0)?, from_json(column(row, 1)?)?))).collect()
}

pub(super) fn next_due() -> Statement {
    sql!(
        "SELECT (SELECT min(wake_at) FROM workchain_works WHERE wake_at IS NOT NULL), \
         (SELECT min(next_at) FROM workchain_schedules), (SELECT max(seen_at) FROM workchain_schedules)"
    )
}
