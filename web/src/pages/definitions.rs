//! The list of definitions, and one of them.

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::response::Html;
use serde::Deserialize;

use super::{Frame, graph_of, html, words};
use crate::app::{App, Shop, Visitor};
use crate::draw::{Graph, Vertex};
use crate::refusal::Result;
use crate::view::{self, Change, Definition, Diff, Run, RunPage, RunQuery, Schedule, Version};

#[derive(Template)]
#[template(path = "definitions.html")]
struct List {
    frame: Frame,
    /// Each with its latest run.
    rows: Vec<(Definition, Option<Run>)>,
    schedules: Vec<Schedule>,
}

impl List {
    fn schedule_of(&self, definition: &Definition) -> Option<&Schedule> {
        self.schedules
            .iter()
            .find(|schedule| schedule.definition.as_ref() == Some(&definition.name))
    }
}

async fn latest_runs(app: &App, name: &str, limit: usize) -> Result<Vec<Run>> {
    let query = RunQuery { name: Some(name.into()), limit: Some(limit), ..RunQuery::default() };
    Ok(RunPage::of(app, &query).await?.runs)
}

pub(super) async fn list(
    State(app): Shop,
    Extension(visitor): Extension<Visitor>,
) -> Result<Html<String>> {
    let mut rows = Vec::new();
    for definition in view::definitions(&app).await? {
        let latest = latest_runs(&app, &definition.name, 1).await?.pop();
        rows.push((definition, latest));
    }
    html(&List {
        frame: Frame::new(&app, visitor, "definitions"),
        rows,
        schedules: view::schedules(&app).await?,
    })
}

#[derive(Deserialize)]
pub(super) struct Choice {
    version: Option<u32>,
    /// The version to compare it with.
    from: Option<u32>,
}

#[derive(Template)]
#[template(path = "definition.html")]
struct One {
    frame: Frame,
    definition: Definition,
    /// Its name, as part of an address.
    slug: String,
    shown: Version,
    graph: Option<Graph>,
    diff: Option<Diff>,
    schedules: Vec<Schedule>,
    runs: Vec<Run>,
}

impl One {
    /// Newest first.
    fn versions(&self) -> Vec<(u32, view::Time)> {
        let mut versions = Vec::from_iter((1..).zip(self.definition.versions.iter().copied()));
        versions.reverse();
        versions
    }
}

pub(super) async fn one(
    State(app): Shop,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    Query(choice): Query<Choice>,
) -> Result<Html<String>> {
    let definition = view::saved(&app, &name).await?;
    let shown = Version::of(&app, &name, choice.version.unwrap_or(definition.version)).await?;
    let diff = match choice.from {
        Some(from) => Some(Diff::of(&app, &name, from, shown.version).await?),
        None => None,
    };
    let vertices = Vec::from_iter(shown.tasks.iter().map(|task| Vertex {
        name: task.name.clone(),
        note: task.task_type.clone(),
        standing: "planned",
        needs: task.needs.clone(),
        ..Vertex::default()
    }));
    let graph = graph_of(&app, vertices).await?;
    let mut schedules = view::schedules(&app).await?;
    schedules.retain(|schedule| schedule.definition.as_ref() == Some(&name));
    let (frame, runs) =
        (Frame::new(&app, visitor, "definitions"), latest_runs(&app, &name, 5).await?);
    html(&One {
        frame,
        definition,
        slug: words::in_url(&name),
        shown,
        graph,
        diff,
        schedules,
        runs,
    })
}
