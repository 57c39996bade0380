//! The list of runs.

use askama::Template;
use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Html;

use super::{Frame, html, words};
use crate::app::{Shop, Visitor};
use crate::refusal::Result;
use crate::view::{RunPage, RunQuery, RunState};

const STATES: [(Option<RunState>, &str); 6] = [
    (None, "All"),
    (Some(RunState::Running), "Running"),
    (Some(RunState::Unfinished), "Unfinished"),
    (Some(RunState::Failed), "Failed"),
    (Some(RunState::Cancelled), "Cancelled"),
    (Some(RunState::Succeeded), "Succeeded"),
];

#[derive(Template)]
#[template(path = "runs.html")]
struct Page {
    frame: Frame,
    query: RunQuery,
    page: RunPage,
}

impl Page {
    /// To the first page of this query, once it is changed.
    fn link(&self, change: impl FnOnce(&mut RunQuery)) -> String {
        let mut query = RunQuery { before: None, ..self.query.clone() };
        change(&mut query);
        format!("runs?{}", serde_urlencoded::to_string(query).unwrap_or_default())
    }

    fn page_at(&self, before: Option<i64>) -> String {
        self.link(|query| query.before = before)
    }

    /// Each with its link, and whether it is chosen.
    fn states(&self) -> Vec<(&'static str, String, bool)> {
        let tab = |(state, name)| {
            let link = self.link(|query| (query.state, query.task_state) = (state, None));
            (name, link, state == self.query.state)
        };
        STATES.map(tab).into()
    }

    /// Each with its value, and the link that drops it.
    fn filters(&self) -> Vec<(&'static str, String, String)> {
        type Place = fn(&mut RunQuery) -> &mut Option<String>;
        let places: [(_, Place); 4] = [
            ("name", |it| &mut it.name),
            ("queue", |it| &mut it.queue),
            ("kind", |it| &mut it.kind),
            ("tag", |it| &mut it.tag),
        ];
        let filter = |(name, place): (_, Place)| {
            Some((
                name,
                place(&mut self.query.clone()).take()?,
                self.link(|query| *place(query) = None),
            ))
        };
        let task = self
            .query
            .task_state
            .map(|state| ("task", state.name().into(), self.link(|it| it.task_state = None)));
        places.into_iter().filter_map(filter).chain(task).collect()
    }

    /// What a new search keeps.
    fn kept(&self) -> Vec<(String, String)> {
        let link = self.link(|query| query.search = None);
        serde_urlencoded::from_str(link.trim_start_matches("runs?")).unwrap_or_default()
    }
}

pub(super) async fn page(
    State(app): Shop,
    Extension(visitor): Extension<Visitor>,
    Query(query): Query<RunQuery>,
) -> Result<Html<String>> {
    html(&Page {
        page: RunPage::of(&app, &query).await?,
        frame: Frame::new(&app, visitor, "runs"),
        query,
    })
}
