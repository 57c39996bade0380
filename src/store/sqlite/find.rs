//! Finding work by a [`Filter`].
//!
//! The narrowest part of the filter gives one or more index ranges that are each in the order of
//! ids. A page is read from each and the pages are merged, so no query sorts or reads past a page.

use std::ops::RangeInclusive;

use rusqlite::types::Value;
use rusqlite::{ToSql, named_params};

use super::errors::to_json;
use super::session::{Session, sql_limit};
use super::{runs, works};
use crate::Result;
use crate::model::{Filter, Lane, Phase, RunId, WorkId};
use crate::store::{NO_LIMIT, SelectRuns};

#[derive(Debug, Clone, Copy)]
pub(super) enum Source {
    /// `:a` is a JSON array of ids.
    Ids,
    Table,
    /// `:a` is the line, and `:b` the phase.
    Line,
    /// `:a` is the tag.
    Tag,
    /// `:a` is the lane, and `:b` the phase.
    Lane,
}

struct Range {
    source: Source,
    keys: (Value, Value),
    ids: RangeInclusive<i64>,
}

pub(super) fn sql(source: Source, newest_first: bool) -> String {
    let (from, id) = match source {
        Source::Ids => (
            "workchain_works w NOT INDEXED WHERE w.id IN (SELECT value FROM json_each(:a)) AND :b IS NULL",
            "+w.id",
        ),
        Source::Table => ("workchain_works w NOT INDEXED WHERE :a IS NULL AND :b IS NULL", "w.id"),
        Source::Line => (
            "workchain_works w INDEXED BY workchain_works_line WHERE line = :a AND phase = :b",
            "w.id",
        ),
        Source::Tag => (
            "workchain_tags t CROSS JOIN workchain_works w ON w.id = t.work WHERE t.tag = :a AND :b IS NULL",
            "t.work",
        ),
        Source::Lane => (
            "workchain_works w INDEXED BY workchain_works_lane WHERE lane = :a AND phase = :b",
            "w.id",
        ),
    };
    let order = if newest_first { "DESC" } else { "ASC" };
    format!(
        "SELECT w.id, phase FROM {from} AND {id} BETWEEN :first AND :last AND :phases >> phase & 1 \
         AND (:runs IS NULL OR run IN (SELECT value FROM json_each(:runs))) \
         AND (:lines IS NULL OR line IN (SELECT value FROM json_each(:lines))) \
         AND (:lanes IS NULL OR lane IN (SELECT value FROM json_each(:lanes))) \
         AND (:tags IS NULL OR EXISTS (SELECT 1 FROM json_each(:tags) CROSS JOIN workchain_tags \
                                       ON tag = value AND work = w.id)) \
         AND (:created_since IS NULL OR created_at >= :created_since) \
         AND (:created_before IS NULL OR created_at < :created_before) \
         AND (:finished_since IS NULL OR finished_at >= :finished_since) \
         AND (:finished_before IS NULL OR finished_at < :finished_before) \
         AND (:changed_after IS NULL OR changed > :changed_after) \
         ORDER BY {id} {order} LIMIT :limit"
    )
}

pub(super) fn find(
    session: &Session<'_>,
    filter: &Filter,
    within: RangeInclusive<i64>,
    newest_first: bool,
    limit: usize,
) -> Result<Vec<(WorkId, Phase)>> {
    let all_lanes = session.cache.lanes.all().iter();
    let lanes: Vec<&Lane> = all_lanes.filter(|lane| filter.allows_lane(&lane.key)).collect();
    let lines = filter.names.as_ref().map(|names| lines(session, names)).transpose()?;
    let lane_ids = (filter.kinds.is_some() || filter.queues.is_some())
        .then(|| lanes.iter().map(|lane| lane.id).collect::<Vec<_>>());
    let phases: u32 = filter.phases().into_iter().map(|phase| 1 << phase as u32).sum();
    let rest = named_params! {
        ":phases": phases,
        ":runs": filter.runs.as_ref().map(to_json).transpose()?,
        ":lines": lines.as_ref().map(to_json).transpose()?,
        ":lanes": lane_ids.as_ref().map(to_json).transpose()?,
        ":tags": filter.tags.as_ref().map(to_json).transpose()?,
        ":created_since": filter.created.0,
        ":created_before": filter.created.1,
        ":finished_since": filter.finished.0,
        ":finished_before": filter.finished.1,
        ":changed_after": filter.changed_after,
        ":limit": sql_limit(limit),
    };
    let mut found = Vec::new();
    for Range { source, keys, ids } in ranges(session, filter, &lanes, lines.as_deref())? {
        let (first, last) = (within.start().max(ids.start()), within.end().min(ids.end()));
        let own = named_params! { ":a": keys.0, ":b": keys.1, ":first": first, ":last": last };
        let params: Vec<(&str, &dyn ToSql)> = [own, rest].concat();
        found.extend(session.all(&sql(source, newest_first), &*params, |row| {
            Ok((WorkId(row.get(0)?), works::decode_phase(row.get(1)?)?))
        })?);
    }
    found.sort_by_key(|&(id, _)| if newest_first { -id.0 } else { id.0 });
    found.dedup();
    found.truncate(limit);
    Ok(found)
}

fn lines(session: &Session<'_>, names: &[String]) -> Result<Vec<RunId>> {
    names.iter().filter_map(|name| runs::line(session, name).transpose()).collect()
}

fn ranges(
    session: &Session<'_>,
    filter: &Filter,
    lanes: &[&Lane],
    lines: Option<&[RunId]>,
) -> Result<Vec<Range>> {
    let range = |source, a: Value, b: Value| Range { source, keys: (a, b), ids: 0..=i64::MAX };
    let table = || range(Source::Table, Value::Null, Value::Null);
    let phases = filter.phases();
    let mut ranges = Vec::new();
    if let Some(ids) = &filter.ids {
        ranges.push(range(Source::Ids, to_json(ids)?.into(), Value::Null));
    } else if let Some(run_ids) = &filter.runs {
        for &run in run_ids {
            let expansions = runs::select(session, SelectRuns::Within(run), NO_LIMIT)?;
            let parts = runs::one(session, run)?.into_iter().chain(expansions);
            ranges.extend(parts.map(|part| Range { ids: part.ids(), ..table() }));
        }
    } else if let Some(lines) = lines {
        for line in lines {
            ranges.extend(
                phases
                    .iter()
                    .map(|&phase| range(Source::Line, line.0.into(), (phase as i64).into())),
            );
        }
    } else if let Some(tags) = &filter.tags {
        ranges.extend(tags.iter().map(|tag| range(Source::Tag, tag.clone().into(), Value::Null)));
    } else if filter.kinds.is_some() || filter.queues.is_some() || filter.states.is_some() {
        for lane in lanes {
            let present = phases.iter().filter(|&&phase| lane.count(phase) > 0);
            ranges.extend(
                present.map(|&phase| range(Source::Lane, lane.id.into(), (phase as i64).into())),
            );
        }
    } else {
        ranges.push(table());
    }
    Ok(ranges)
}
