//! The list of runs.

use askama::Template;
use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Html;

use super::{Frame, html, words};
use crate::app::{Shop, Visitor};
use crate::refusal::Result;
use crate::view::{self, RunPage, RunQuery, RunState};

/// A query's `state` and `task_state`.
type Choice = (Option<RunState>, Option<view::State>);

const TABS: [(Choice, &str); 6] = [
    ((None, None), "All"),
    ((None, Some(view::State::Running)), "Running now"),
    ((Some(RunState::Unfinished), None), "Unfinished"),
    ((Some(RunState::Failed), None), "Failed"),
    ((Some(RunState::Cancelled), None), "Cancelled"),
    ((Some(RunState::Succeeded), None), "Succeeded"),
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
        let tab = |(choice, name): (Choice, _)| {
            let link = self.link(|query| (query.state, query.task_state) = choice);
            (name, link, choice == self.choice())
        };
        TABS.map(tab).into()
    }

    fn choice(&self) -> Choice {
        (self.query.state, self.query.task_state)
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
        let state = match self.choice() {
            choice if TABS.iter().any(|tab| tab.0 == choice) => None,
            (_, Some(state)) => Some(("task", state.name())),
            (Some(RunState::Enqueued), _) => Some(("state", "enqueued")),
            _ => Some(("state", "running")),
        };
        let without = || self.link(|query| (query.state, query.task_state) = (None, None));
        let state = state.map(|(name, value)| (name, value.into(), without()));
        places.into_iter().filter_map(filter).chain(state).collect()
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
