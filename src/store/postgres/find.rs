//! Finding work by a [`Filter`], in one statement and so as of one moment.
//!
//! The narrowest part of the filter gives one or more sources that are each in the order of ids.
//! A page is read from each and the pages are merged, so nothing reads past a page.

use std::ops::RangeInclusive;

use super::errors::column;
use super::session::{Purpose, Session};
use super::wire::{Statement, Value, each, sought, sql};
use crate::Result;
use crate::model::{Filter, Phase, WorkId};
use crate::store::columns::{decode_phase, sql_limit};

/// A statement that is being put together.
struct Query {
    statement: Statement,
    conditions: String,
}

impl Query {
    /// Returns how the statement names the value.
    fn bind(&mut self, value: impl Value) -> String {
        self.statement.bind(value);
        format!("${}", self.statement.values.len())
    }

    /// `condition` has `?` for the value, whose name is returned.
    fn require(&mut self, condition: &str, value: Option<impl Value>) -> Option<String> {
        let name = self.bind(value?);
        self.conditions += &format!(" AND {}", condition.replace('?', &name));
        Some(name)
    }
}

pub(super) fn find(
    session: &mut Session<'_>,
    filter: &Filter,
    within: RangeInclusive<i64>,
    newest_first: bool,
    limit: usize,
) -> Result<Vec<(WorkId, Phase)>> {
    let statement = statement(session, filter, within, newest_first, limit);
    let rows = session.flushed()?.ask(statement)?;
    let found =
        rows.iter().map(|row| Ok((WorkId(column(row, 0)?), decode_phase(column::<i32>(row, 1)?)?)));
    let found = found.collect::<Result<Vec<_>>>()?;
    if session.purpose != Purpose::Read {
        session.works.heard_of.extend(found.iter().map(|&(id, _)| id));
    }
    Ok(found)
}

fn statement(
    session: &Session<'_>,
    filter: &Filter,
    within: RangeInclusive<i64>,
    newest_first: bool,
    limit: usize,
) -> Statement {
    let mut query = Query {
        statement: sql!("", *within.start(), *within.end(), sql_limit(limit)),
        conditions: String::new(),
    };
    let names = |names: &Option<Vec<String>>| {
        names.as_deref().map(|names| each(names, |name| sought(name)))
    };
    // Each condition is written so that no index serves it, but that of the source.
    let phases =
        query.require("w.phase + 0 = ANY (?)", Some(each(&filter.phases(), |&phase| phase as i32)));
    let phases = phases.unwrap_or_default();
    let runs = filter.runs.as_deref().map(|runs| each(runs, |run| run.0));
    let runs = query.require("coalesce(w.run, w.id - 1) = ANY (?)", runs);
    let lines = "w.line + 0 = ANY (ARRAY(SELECT line FROM workchain_names WHERE name = ANY (?)))";
    let lines = query.require(lines, names(&filter.names));
    let tags = "(SELECT true FROM workchain_tags WHERE tag = ANY (?) AND work = w.id LIMIT 1)";
    let tags = query.require(tags, names(&filter.tags));
    query.require("w.created_at >= ?", filter.created.0);
    query.require("w.created_at < ?", filter.created.1);
    query.require("w.finished_at + 0 >= ?", filter.finished.0);
    query.require("w.finished_at + 0 < ?", filter.finished.1);
    if let Some(seen) = &filter.changed_after {
        let (next, open) = (query.bind(seen.next), query.bind(seen.open.clone()));
        query.require(
            &format!("(w.changed >= {next} OR w.changed = ANY ({open})) AND w.changed < ?"),
            Some(session.version.next),
        );
    }
    let mut lanes = String::new();
    if filter.narrows_lanes() || filter.states.is_some() {
        // Those that this transaction has made have no rows yet, and it may not know those of others.
        let own = session.lanes.all().iter().filter(|lane| filter.allows_lane(&lane.key));
        let own = query.bind(Vec::from_iter(own.map(|lane| lane.id)));
        lanes = format!("SELECT unnest({own}) UNION SELECT id FROM workchain_lanes WHERE true");
        for (column, names) in [("kind", names(&filter.kinds)), ("queue", names(&filter.queues))] {
            lanes.extend(names.map(|names| format!(" AND {column} = ANY ({})", query.bind(names))));
        }
        query.conditions += &format!(" AND w.lane + 0 = ANY (ARRAY({lanes}))");
    }

    let (works, mut most) = ("workchain_works w WHERE", "$3");
    let (sources, from, id) = if let Some(ids) = &filter.ids {
        let ids = query.bind(each(ids, |id| id.0));
        (format!("unnest({ids}) s(id)"), format!("{works} w.id = s.id"), "w.id + 0")
    } else if let Some(runs) = runs {
        let stretches = format!(
            "(SELECT id + 1, id + size FROM workchain_runs WHERE id = ANY ({runs}) \
              UNION ALL SELECT id + 1, id + size FROM workchain_runs WHERE root = ANY ({runs}) \
              UNION ALL SELECT id + 1, id + 1 FROM unnest({runs}) id WHERE id < 9223372036854775807) s(first, last)"
        );
        (stretches, format!("{works} w.id BETWEEN s.first AND s.last"), "w.id")
    } else if let Some(names) = lines {
        let lines = format!(
            "(SELECT line FROM workchain_names WHERE name = ANY ({names})) s, unnest({phases}) p(phase)"
        );
        (lines, format!("{works} w.line = s.line AND -w.phase = -p.phase"), "w.id + 0")
    } else if let Some(tags) = tags {
        let tagged = "workchain_tags t, LATERAL (SELECT * FROM workchain_works WHERE id = t.work OFFSET 0) w \
            WHERE t.tag = s.tag";
        (format!("unnest({tags}) s(tag)"), tagged.into(), "t.work")
    } else if !lanes.is_empty() && session.purpose == Purpose::Read {
        // Its counts are exact. Stopping at them spares a walk over the index entries of all the work
        // that has left a phase since the last vacuum.
        let (phases, lanes) = (filter.phases(), session.lanes.all().iter());
        let lanes = lanes.filter(|lane| filter.allows_lane(&lane.key));
        let counts = lanes
            .flat_map(|lane| phases.iter().map(move |&phase| (lane.id, phase, lane.count(phase))));
        let counts = Vec::from_iter(counts.filter(|it| it.2 > 0));
        let (ids, phases, counts) = (
            query.bind(each(&counts, |it| it.0)),
            query.bind(each(&counts, |it| it.1 as i32)),
            query.bind(each(&counts, |it| it.2)),
        );
        most = "least($3, s.works)";
        let counts = format!("unnest({ids}, {phases}, {counts}) s(lane, phase, works)");
        (counts, format!("{works} w.lane = s.lane AND w.phase = s.phase"), "w.id + 0")
    } else if !lanes.is_empty() {
        let lanes = format!("({lanes}) s(lane), unnest({phases}) p(phase)");
        (lanes, format!("{works} w.lane = s.lane AND w.phase = p.phase"), "w.id + 0")
    } else {
        ("(SELECT) s".into(), format!("{works} true"), "w.id")
    };
    let (order, conditions) = (if newest_first { "DESC" } else { "ASC" }, query.conditions);
    let text = format!(
        "SELECT DISTINCT page.* FROM {sources}, LATERAL (SELECT w.id, w.phase FROM {from} \
         AND {id} BETWEEN $1 AND $2{conditions} ORDER BY {id} {order} LIMIT {most}) page ORDER BY page.id {order} LIMIT $3"
    );
    Statement { sql: text.into(), ..query.statement }
}
