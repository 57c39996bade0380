//! Definitions: looking at them, starting them, and saving new versions.

use std::collections::BTreeMap;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use workchain_flow::Moment;

use super::{Done, done};
use crate::app::{Shop, Visitor};
use crate::refusal::{Refusal, Result};
use crate::view::{self, Base, Definition, DefinitionDetail, Diff, Draft, DraftRequest, Version};

#[derive(Deserialize, IntoParams)]
pub(super) struct NamePath {
    name: String,
}

#[derive(Deserialize, IntoParams)]
pub(super) struct VersionPath {
    name: String,
    version: u32,
}

/// Every definition
#[utoipa::path(get, path = "/api/definitions", responses((status = OK, body = Vec<Definition>)))]
pub(super) async fn list_definitions(State(app): Shop) -> Result<Json<Vec<Definition>>> {
    view::definitions(&app).await.map(Json)
}

/// One definition, with its current version
#[utoipa::path(get, path = "/api/definitions/{name}", params(NamePath), responses((status = OK, body = DefinitionDetail)))]
pub(super) async fn get_definition(
    State(app): Shop,
    Path(path): Path<NamePath>,
) -> Result<Json<DefinitionDetail>> {
    DefinitionDetail::of(&app, &path.name).await.map(Json)
}

/// One version
#[utoipa::path(get, path = "/api/definitions/{name}/versions/{version}", params(VersionPath), responses((status = OK, body = Version)))]
pub(super) async fn get_version(
    State(app): Shop,
    Path(path): Path<VersionPath>,
) -> Result<Json<Version>> {
    Version::of(&app, &path.name, path.version).await.map(Json)
}

/// A version's file, just as it was saved. The read-only token cannot have it
#[utoipa::path(get, path = "/api/definitions/{name}/versions/{version}/file", params(VersionPath),
    responses((status = OK, body = String, content_type = "application/yaml")))]
pub(super) async fn get_file(
    State(app): Shop,
    Extension(visitor): Extension<Visitor>,
    Path(path): Path<VersionPath>,
) -> Result<impl IntoResponse> {
    visitor.must_be_able_to_change()?;
    let text = view::source(&app, &path.name, path.version).await?.text().to_owned();
    let name = format!(
        "attachment; filename*=UTF-8''{}.yaml",
        utf8_percent_encode(&path.name, NON_ALPHANUMERIC)
    );
    Ok((
        [
            (header::CONTENT_TYPE, "application/yaml".to_owned()),
            (header::CONTENT_DISPOSITION, name),
        ],
        text,
    ))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct DiffQuery {
    from: u32,
    to: u32,
}

/// What changed from one version to another
#[utoipa::path(get, path = "/api/definitions/{name}/diff", params(NamePath, DiffQuery), responses((status = OK, body = Diff)))]
pub(super) async fn get_diff(
    State(app): Shop,
    Path(path): Path<NamePath>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<Diff>> {
    Diff::of(&app, &path.name, query.from, query.to).await.map(Json)
}

/// How to start a run.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    /// Values over the definition's own.
    #[serde(default)]
    params: BTreeMap<String, Value>,
    /// The day or time that the run stands for, in the workflow's zone. It starts now all the same.
    #[schema(value_type = Option<String>)]
    at: Option<Moment>,
}

/// A run that has been stored.
#[derive(Serialize, ToSchema)]
pub(super) struct Started {
    run: i64,
}

/// Start a run of the current version
#[utoipa::path(post, path = "/api/definitions/{name}/start", params(NamePath), request_body = Option<Start>,
    responses((status = CREATED, body = Started)))]
pub(super) async fn start(
    State(app): Shop,
    Path(path): Path<NamePath>,
    start: Option<Json<Start>>,
) -> Result<(StatusCode, Json<Started>)> {
    let Json(Start { params, at }) = start.unwrap_or_default();
    let chain = app.flow.chain_of_deployed(&app.queue, &path.name, &params, at.as_ref()).await;
    let receipt =
        app.queue.enqueue(chain.map_err(|error| Refusal::from(error).of("params"))?).await?;
    Ok((StatusCode::CREATED, Json(Started { run: receipt.run().into() })))
}

/// Let a definition, and the schedule of its name, start runs again
#[utoipa::path(post, path = "/api/definitions/{name}/enable", params(NamePath), responses((status = OK, body = Done)))]
pub(super) async fn enable(State(app): Shop, Path(path): Path<NamePath>) -> Result<Json<Done>> {
    match app.queue.definition(&path.name).await? {
        Some(_) => app.flow.enable(&app.queue, &path.name).await?,
        // For its error, which names the nearest.
        None => app.queue.set_definition_enabled(&path.name, true).await?,
    }
    Ok(done(format!("{} is enabled.", path.name)))
}

/// Keep a definition and its schedules from starting runs
#[utoipa::path(post, path = "/api/definitions/{name}/disable", params(NamePath), responses((status = OK, body = Done)))]
pub(super) async fn disable(State(app): Shop, Path(path): Path<NamePath>) -> Result<Json<Done>> {
    app.queue.set_definition_enabled(&path.name, false).await?;
    Ok(done(format!("{} is disabled. Runs that have begun go on.", path.name)))
}

/// The version for new runs to use.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rollback {
    /// The default is the one before the current.
    version: Option<u32>,
}

/// Make another version the current one, with the schedule that it had
#[utoipa::path(post, path = "/api/definitions/{name}/rollback", params(NamePath), request_body = Rollback, responses((status = OK, body = Done)))]
pub(super) async fn rollback(
    State(app): Shop,
    Path(path): Path<NamePath>,
    Json(to): Json<Rollback>,
) -> Result<Json<Done>> {
    let current = app.queue.definition(&path.name).await?.map(|saved| saved.version());
    let version = to.version.unwrap_or(current.unwrap_or(1) - 1);
    if (to.version, current) == (None, Some(1)) {
        return Err(Refusal::invalid("version", "it is at its first"));
    }
    let outcome = app.flow.rollback(&app.queue, &path.name, version).await;
    outcome.map_err(|error| Refusal::from(error).of("version"))?;
    Ok(done(format!("{} is at version {version}.", path.name)))
}

/// Days or times in the schedule's zone. Both are included.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Backfill {
    #[schema(value_type = String, example = "2026-03-01")]
    from: Moment,
    #[schema(value_type = String, example = "2026-03-07")]
    to: Moment,
    /// How many runs go at a time, from 1 to 1000. The default is 1.
    parallel: Option<u32>,
}

/// The runs of a backfill, oldest first.
#[derive(Serialize, ToSchema)]
pub(super) struct Backfilled {
    runs: Vec<i64>,
    done: String,
}

/// Store a run for each slot of a range. With no schedule, there is a slot each midnight
#[utoipa::path(post, path = "/api/definitions/{name}/backfill", params(NamePath), request_body = Backfill,
    responses((status = CREATED, body = Backfilled)))]
pub(super) async fn backfill(
    State(app): Shop,
    Path(path): Path<NamePath>,
    Json(range): Json<Backfill>,
) -> Result<(StatusCode, Json<Backfilled>)> {
    let at_once = range.parallel.unwrap_or(1);
    if !(1..=1000).contains(&at_once) {
        return Err(Refusal::invalid("parallel", "it must be from 1 to 1000"));
    }
    let receipts = app.flow.backfill(&app.queue, &path.name, &range.from, &range.to, at_once).await;
    let receipts = receipts.map_err(|error| match &error {
        workchain_flow::Error::Queue(workchain::Error::Invalid { what: "parameters", .. }) => {
            Refusal::from(error)
                .of("name: a backfill gives no parameters, and this one has no default")
        }
        _ => Refusal::from(error).of("from, to"),
    })?;
    let runs = Vec::from_iter(receipts.iter().map(|receipt| receipt.run().into()));
    let done = format!("Enqueued {} {}.", runs.len(), if runs.len() == 1 { "run" } else { "runs" });
    Ok((StatusCode::CREATED, Json(Backfilled { runs, done })))
}

/// A workflow file to deploy.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Save {
    text: String,
    /// Needed to change a definition that is there. If that is no longer its current version, the answer is 409.
    base: Option<Base>,
}

/// A text that is the same as the current version makes no new one.
#[derive(Serialize, ToSchema)]
pub(super) struct Saved {
    name: String,
    version: u32,
}

/// Save a workflow as a new version, with its schedule
#[utoipa::path(post, path = "/api/definitions", request_body = Save, responses((status = OK, body = Saved)))]
pub(super) async fn save_definition(
    State(app): Shop,
    Json(save): Json<Save>,
) -> Result<Json<Saved>> {
    let of_text = |error| Refusal::from(error).of("text");
    let source = view::source_of(&app, &save.text, save.base.as_ref()).await?;
    let workflow = app.compute(|app| app.flow.load_source(source)).await?.map_err(of_text)?;
    let (name, _alone) = (workflow.name().to_owned(), app.saving.lock().await);
    let current = view::definitions(&app).await?.into_iter().find(|saved| saved.name == name);
    let conflict = match (current, save.base.filter(|base| base.name == name)) {
        (Some(_), None) => format!(
            "name: there is a definition {name:?} already; choose another name, or edit that one"
        ),
        (Some(current), Some(base)) if current.version != base.version => format!(
            "base: {name:?} has gone from version {} to {} since this was opened; download your text, and open it again",
            base.version, current.version
        ),
        _ => {
            return Ok(Json(Saved {
                version: workflow.deploy(&app.queue).await.map_err(of_text)?,
                name,
            }));
        }
    };
    Err(Refusal::new(StatusCode::CONFLICT, conflict))
}

/// Check a workflow's text, after making one change to it. Nothing is stored
#[utoipa::path(post, path = "/api/drafts", request_body = DraftRequest, responses((status = OK, body = Draft)))]
pub(super) async fn edit_draft(
    State(app): Shop,
    Json(request): Json<DraftRequest>,
) -> Result<Json<Draft>> {
    Draft::of(&app, request).await.map(Json)
}

/// The JSON Schema of workflow files
#[utoipa::path(get, path = "/api/schema", responses((status = OK, body = Object)))]
pub(super) async fn get_schema(State(app): Shop) -> Json<Value> {
    Json(app.flow.schema())
}
