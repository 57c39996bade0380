//! The page that lists definitions, and the page of one definition.

use std::collections::BTreeSet;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::response::Html;
use serde::Deserialize;
use workchain::{RunInfo, RunListing};
use workchain_flow::Trigger;
use workchain_flow::operations::{Run, RunQuery, Schedule, Time};

use super::{PageContext, format, graph_of, html};
use crate::app::{Access, App, AppState};
use crate::draw::{Graph, Vertex};
use crate::error::Result;
use crate::view::{self, Change, Definition, Diff, Version};

#[derive(Template)]
#[template(path = "definitions.html")]
struct ListPage {
    context: PageContext,
    /// Each definition with its latest run.
    rows: Vec<(Definition, Option<Run>)>,
    schedules: Vec<Schedule>,
    triggers: Vec<Trigger>,
}

impl ListPage {
    fn schedules_of(&self, definition: &Definition) -> impl Iterator<Item = &Schedule> {
        self.schedules.iter().filter(|it| it.definition.as_ref() == Some(&definition.name))
    }

    /// The timing of each of its schedules, and the type of each of its triggers.
    fn starters_of(&self, definition: &Definition) -> Vec<&str> {
        let triggers = self.triggers.iter().filter(|trigger| trigger.workflow == definition.name);
        let timings = self.schedules_of(definition).map(|schedule| &*schedule.timing);
        timings.chain(triggers.map(|trigger| trigger.trigger_type)).collect()
    }

    fn next_slot_of(&self, definition: &Definition) -> Option<Time> {
        self.schedules_of(definition).filter_map(|schedule| schedule.next_slot).min()
    }
}

async fn latest_runs(app: &App, name: &str, limit: usize) -> Result<Vec<Run>> {
    let query = RunQuery { name: Some(name.into()), limit: Some(limit), ..RunQuery::default() };
    Ok(app.operations.search_runs(&query).await?.runs)
}

pub(super) async fn list(
    State(app): AppState,
    Extension(access): Extension<Access>,
) -> Result<Html<String>> {
    let mut rows = Vec::new();
    for definition in view::definitions(&app).await? {
        let latest = latest_runs(&app, &definition.name, 1).await?.pop();
        rows.push((definition, latest));
    }
    html(&ListPage {
        context: PageContext::new(&app, access, "definitions"),
        rows,
        schedules: app.operations.schedules().await?,
        triggers: Trigger::all(&app.queue).await?,
    })
}

#[derive(Deserialize)]
pub(super) struct VersionQuery {
    version: Option<u32>,
    /// The version to compare it with.
    from: Option<u32>,
}

#[derive(Template)]
#[template(path = "definition.html")]
struct DetailPage {
    context: PageContext,
    definition: Definition,
    /// Its name, encoded for a URL.
    slug: String,
    shown: Version,
    graph: Option<Graph>,
    diff: Option<Diff>,
    schedules: Vec<Schedule>,
    triggers: Vec<Trigger>,
    next_slots: Vec<Time>,
    runs: Vec<Run>,
    /// The newest run of each backfill that has not finished.
    backfills: Vec<Run>,
}

impl DetailPage {
    /// Each version's number and time, newest first.
    fn versions(&self) -> Vec<(u32, Time)> {
        let mut versions = Vec::from_iter((1..).zip(self.definition.versions.iter().copied()));
        versions.reverse();
        versions
    }

    /// The two versions that are compared, or else the one that is shown and a neighbour.
    fn compared(&self) -> (u32, u32) {
        let to = self.shown.version.max(2);
        self.diff.as_ref().map_or((to - 1, to), |diff| (diff.from, diff.to))
    }
}

pub(super) async fn one(
    State(app): AppState,
    Extension(access): Extension<Access>,
    Path(name): Path<String>,
    Query(query): Query<VersionQuery>,
) -> Result<Html<String>> {
    let definition = view::saved(&app, &name).await?;
    let shown = Version::of(&app, &name, query.version.unwrap_or(definition.version)).await?;
    let diff = match query.from {
        Some(from) => Some(Diff::of(&app, &name, from, shown.version).await?),
        None => None,
    };
    let vertices = Vec::from_iter(shown.tasks.iter().map(|task| Vertex {
        name: task.name.clone(),
        note: task.task_type.clone(),
        status: "planned",
        needs: task.needs.clone(),
        ..Vertex::default()
    }));
    let graph = graph_of(&app, vertices).await?;
    let mut schedules = app.operations.schedules().await?;
    schedules.retain(|schedule| schedule.definition.as_ref() == Some(&name));
    let mut triggers = Trigger::all(&app.queue).await?;
    triggers.retain(|trigger| trigger.workflow == name);
    let (context, runs) =
        (PageContext::new(&app, access, "definitions"), latest_runs(&app, &name, 5).await?);
    let (next_slots, backfills) = (next_slots(&app, &name).await?, backfills(&app, &name).await?);
    html(&DetailPage {
        context,
        definition,
        slug: format::in_url(&name),
        shown,
        graph,
        diff,
        schedules,
        triggers,
        next_slots,
        runs,
        backfills,
    })
}

/// The next slots of all the schedules that start a definition.
async fn next_slots(app: &App, name: &str) -> Result<Vec<Time>> {
    let schedules = app.queue.schedules().await?;
    let own = schedules.iter().filter(|schedule| schedule.definition() == Some(name));
    let slots = BTreeSet::from_iter(own.flat_map(|it| it.next_slots().take(view::NEXT_SLOTS)));
    Ok(slots.into_iter().take(view::NEXT_SLOTS).map(Time::from).collect())
}

/// The newest run of each unfinished backfill. Its runs finish in order, so the others need not be
/// read.
async fn backfills(app: &App, name: &str) -> Result<Vec<Run>> {
    const MAX_READS: usize = 20;
    let (mut backfills, mut listing) = (Vec::new(), RunListing::new().label(name).limit(25));
    for _ in 0..MAX_READS {
        let runs = app.queue.list_runs(listing.clone()).await?;
        let newest = runs.iter().find(|run| run.backfill().is_some() && !run.state().is_finished());
        let Some(run) = newest.or(runs.last()) else { break };
        listing = listing.before(newest.and_then(RunInfo::backfill).unwrap_or(run.id()));
        if newest.is_some() {
            backfills.push(app.operations.run(run).await?);
        }
    }
    Ok(backfills)
}
