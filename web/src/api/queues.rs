//! The whole queue: its named queues, workers and schedules.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use workchain::Scope;
use workchain_flow::operations::{Schedule, Worker};

use super::{Done, done};
use crate::app::AppState;
use crate::error::{ApiError, Result};
use crate::view::{self, NamedQueue, Overview};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct OverviewQuery {
    /// How many hours `activity` covers, from 1 to 24. The default is 1.
    hours: Option<u32>,
}

/// Get an overview of what is running, what is waiting, and why
#[utoipa::path(get, path = "/api/overview", params(OverviewQuery), responses((status = OK, body = Overview)))]
pub(super) async fn get_overview(
    State(app): AppState,
    Query(query): Query<OverviewQuery>,
) -> Result<Json<Overview>> {
    Overview::of(&app, query.hours.unwrap_or(1)).await.map(Json)
}

/// List the named queues, with their numbers of tasks
#[utoipa::path(get, path = "/api/queues", responses((status = OK, body = Vec<NamedQueue>)))]
pub(super) async fn list_queues(State(app): AppState) -> Result<Json<Vec<NamedQueue>>> {
    view::queues(&app).await.map(Json)
}

/// List the workers on all machines
#[utoipa::path(get, path = "/api/workers", responses((status = OK, body = Vec<Worker>)))]
pub(super) async fn list_workers(State(app): AppState) -> Result<Json<Vec<Worker>>> {
    Ok(Json(app.operations.workers().await?))
}

/// List the schedules, with the time at which each is next due
#[utoipa::path(get, path = "/api/schedules", responses((status = OK, body = Vec<Schedule>)))]
pub(super) async fn list_schedules(State(app): AppState) -> Result<Json<Vec<Schedule>>> {
    Ok(Json(app.operations.schedules().await?))
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Switch {
    Enable,
    Disable,
}

#[derive(Deserialize, IntoParams)]
pub(super) struct SchedulePath {
    name: String,
    action: Switch,
}

/// Enable or disable a schedule. Enabling it also enables the definition of the same name
#[utoipa::path(post, path = "/api/schedules/{name}/{action}", params(SchedulePath), responses((status = OK, body = Done)))]
pub(super) async fn switch_schedule(
    State(app): AppState,
    Path(path): Path<SchedulePath>,
) -> Result<Json<Done>> {
    let enabled = path.action == Switch::Enable;
    if enabled && app.queue.schedules().await?.iter().any(|it| it.name() == path.name) {
        app.flow.enable(&app.queue, &path.name).await?;
    } else {
        app.queue.set_schedule_enabled(&path.name, enabled).await?;
    }
    Ok(done(format!(
        "The schedule {} is {}.",
        path.name,
        if enabled { "enabled" } else { "disabled" }
    )))
}

/// What to pause or resume.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    /// The name of a named queue. Without it, the request applies to the whole queue.
    queue: Option<String>,
}

impl Pause {
    fn scope(self) -> (Scope, String) {
        match self.queue {
            Some(name) => (Scope::queue(&name), format!("The named queue {name}")),
            None => (Scope::All, "Everything".into()),
        }
    }
}

/// Pause a named queue or the whole queue, so that no new task starts there
#[utoipa::path(post, path = "/api/pause", request_body = Pause, responses((status = OK, body = Done)))]
pub(super) async fn pause(State(app): AppState, Json(what): Json<Pause>) -> Result<Json<Done>> {
    let (scope, name) = what.scope();
    app.queue.pause(scope).await.map_err(|error| ApiError::from(error).of("queue"))?;
    Ok(done(format!("{name} is paused. Running tasks finish.")))
}

/// Resume a named queue or the whole queue
#[utoipa::path(post, path = "/api/resume", request_body = Pause, responses((status = OK, body = Done)))]
pub(super) async fn resume(State(app): AppState, Json(what): Json<Pause>) -> Result<Json<Done>> {
    let (scope, name) = what.scope();
    app.queue.resume(scope).await.map_err(|error| ApiError::from(error).of("queue"))?;
    Ok(done(format!("{name} is resumed.")))
}
