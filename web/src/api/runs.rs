//! Finding runs, and acting on one or many.

use std::collections::{HashMap, HashSet};

use axum::Json;
use axum::extract::{Path, Query, State};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use workchain::{Filter, RunId, RunInfo};
use workchain_flow::operations::{RunDetail, RunPage, RunQuery};

use super::tasks::TaskAction;
use crate::app::{App, AppState};
use crate::error::{ApiError, Result};
use crate::pages::format::counted;

const MAX_AT_ONCE: usize = 1000;

/// List runs, newest first
#[utoipa::path(get, path = "/api/runs", params(RunQuery), responses((status = OK, body = RunPage)))]
pub(super) async fn list_runs(
    State(app): AppState,
    Query(query): Query<RunQuery>,
) -> Result<Json<RunPage>> {
    Ok(Json(app.operations.search_runs(&query).await?))
}

#[derive(Deserialize, IntoParams)]
pub(super) struct RunPath {
    run: i64,
}

/// Get one run, with its graph of tasks
#[utoipa::path(get, path = "/api/runs/{run}", params(RunPath), responses((status = OK, body = RunDetail)))]
pub(super) async fn get_run(
    State(app): AppState,
    Path(path): Path<RunPath>,
) -> Result<Json<RunDetail>> {
    Ok(Json(app.operations.run_detail(path.run).await?))
}

/// An action on a run. `retry` keeps the results of the tasks that succeeded, while `rerun` starts
/// a new run of all the same tasks. `run-now` ends delays and backoffs. `cancel-backfill` cancels
/// every unfinished run of the backfill that the run belongs to.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum RunAction {
    Cancel,
    Retry,
    RunNow,
    Pause,
    Resume,
    Rerun,
    CancelBackfill,
}

#[derive(Deserialize, IntoParams)]
pub(super) struct ActionPath {
    run: i64,
    action: RunAction,
}

/// What was done to a run.
#[derive(Serialize, ToSchema)]
pub(super) struct Acted {
    /// The id of the run. After `rerun`, it is the id of the new run.
    run: i64,
    /// `false` if the action did not apply to the run. `done` then says why.
    changed: bool,
    done: String,
}

/// Apply an action to one run
#[utoipa::path(post, path = "/api/runs/{run}/{action}", params(ActionPath), responses((status = OK, body = Acted)))]
pub(super) async fn act_on_run(
    State(app): AppState,
    Path(path): Path<ActionPath>,
) -> Result<Json<Acted>> {
    path.action.apply(&app, &app.operations.find_run(path.run).await?).await.map(Json)
}

impl RunAction {
    async fn apply(self, app: &App, run: &RunInfo) -> Result<Acted> {
        let (queue, id) = (&app.queue, i64::from(run.id()));
        let on_tasks = async |action: TaskAction, otherwise: &str| -> Result<_> {
            let acted = action.apply(app, run.id().into()).await?;
            Ok(if acted.tasks > 0 {
                (true, acted.done)
            } else {
                (false, format!("Run {id} {otherwise}."))
            })
        };
        let (changed, done) = match self {
            Self::Cancel => on_tasks(TaskAction::Cancel, "has nothing left to cancel").await?,
            Self::Retry => on_tasks(TaskAction::Retry, "has no task to retry").await?,
            Self::RunNow => on_tasks(TaskAction::RunNow, "has no delay or backoff").await?,
            Self::Pause if run.state().is_finished() => (false, format!("Run {id} has finished.")),
            Self::Pause => {
                // The run may be paused only until an edit ends, so it is paused again in any case.
                app.operations.forget_hold(run.id()).await?;
                queue.pause(run.id()).await?;
                match run.is_paused() {
                    true => (false, format!("Run {id} is paused already.")),
                    false => (true, format!("Run {id} is paused.")),
                }
            }
            Self::Resume if !run.is_paused() => (false, format!("Run {id} is not paused.")),
            Self::Resume => {
                app.operations.forget_hold(run.id()).await?;
                queue.resume(run.id()).await?;
                (true, format!("Run {id} is resumed."))
            }
            Self::CancelBackfill => match app.operations.cancel_backfill(run.id()).await? {
                0 => (false, format!("The backfill of run {id} has finished.")),
                runs => (true, format!("Cancelled {} of the backfill.", counted(runs, "run"))),
            },
            Self::Rerun => {
                let new = queue.enqueue(app.operations.chain_of_rerun(run).await?).await?.run();
                let done = format!("Run {new} is enqueued.");
                return Ok(Acted { run: new.into(), changed: true, done });
            }
        };
        Ok(Acted { run: id, changed, done })
    }

    /// Changes in one call as many of the runs as it can, and returns those. The others need calls of their own.
    async fn apply_together(self, app: &App, runs: &[RunInfo]) -> Result<HashSet<RunId>> {
        match self {
            Self::Cancel => {
                let waiting = runs.iter().filter(|run| run.state() == workchain::State::Enqueued);
                let waiting = HashSet::from_iter(waiting.map(RunInfo::id));
                let filter = waiting.iter().copied().fold(Filter::all(), Filter::run);
                let is_done = !waiting.is_empty() && app.operations.cancel(filter).await.is_ok();
                Ok(if is_done { waiting } else { HashSet::new() })
            }
            Self::Retry => Ok(app.operations.retry_runs(runs).await?.1),
            _ => Ok(HashSet::new()),
        }
    }

    /// The start of a sentence that goes on with the number of changed runs.
    fn past_tense(self) -> &'static str {
        match self {
            Self::Cancel => "Cancelled",
            Self::Retry => "Retrying",
            Self::RunNow => "Ended the delays of",
            Self::Pause => "Paused",
            Self::Resume => "Resumed",
            Self::Rerun => "Started again",
            Self::CancelBackfill => "Cancelled the backfills of",
        }
    }
}

/// One action for many runs.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ManyRuns {
    action: RunAction,
    /// The ids of the runs. Give from 1 to 1000.
    runs: Vec<i64>,
}

/// The result of an action on many runs. If it is refused for one run, it is still applied to the others.
#[derive(Serialize, ToSchema)]
pub(super) struct ActedOnMany {
    done: String,
    acted: Vec<Acted>,
    refused: Vec<RefusedRun>,
}

/// A run that the action did not change.
#[derive(Serialize, ToSchema)]
struct RefusedRun {
    run: i64,
    error: String,
}

/// Apply an action to many runs
#[utoipa::path(post, path = "/api/bulk/runs", request_body = ManyRuns, responses((status = OK, body = ActedOnMany)))]
pub(super) async fn act_on_runs(
    State(app): AppState,
    Json(many): Json<ManyRuns>,
) -> Result<Json<ActedOnMany>> {
    let ManyRuns { action, mut runs } = many;
    runs.sort_unstable();
    runs.dedup();
    if !(1..=MAX_AT_ONCE).contains(&runs.len()) {
        return Err(ApiError::invalid("runs", format!("give from 1 to {MAX_AT_ONCE}")));
    }
    let (mut acted, mut refused, mut first_refusal) = (Vec::new(), Vec::new(), None);
    let stored = app.queue.get_runs(runs.iter().map(|&run| run.into())).await?;
    let changed = &action.apply_together(&app, &stored).await?;
    let stored = HashMap::<i64, _>::from_iter(stored.iter().map(|run| (run.id().into(), run)));
    let (app, stored) = (&app, &stored);
    let apply = |run: i64| async move {
        if changed.contains(&RunId::from(run)) {
            let done = format!("{} run {run}.", action.past_tense());
            return Ok(Acted { run, changed: true, done });
        }
        action.apply(app, stored.get(&run).ok_or(workchain::Error::UnknownRun(run.into()))?).await
    };
    // They are applied concurrently, so that they share commits. A rerun first reads all the inputs of its run.
    let at_once = if matches!(action, RunAction::Rerun) { 32 } else { MAX_AT_ONCE };
    for chunk in runs.chunks(at_once) {
        for (&run, outcome) in chunk.iter().zip(join_all(chunk.iter().copied().map(apply)).await) {
            match outcome {
                Ok(one) if one.changed => acted.push(one),
                Ok(Acted { done, .. }) => {
                    first_refusal.get_or_insert_with(|| done.clone());
                    refused.push(RefusedRun { run, error: done });
                }
                Err(ApiError { error, .. }) => {
                    first_refusal.get_or_insert_with(|| format!("Run {run}: {error}"));
                    refused.push(RefusedRun { run, error });
                }
            }
        }
    }
    let (verb, all) = (action.past_tense(), counted(runs.len() as u64, "run"));
    let done = match first_refusal {
        None => format!("{verb} {all}."),
        Some(why) => format!("{verb} {} of {all}. {why}", acted.len()),
    };
    Ok(Json(ActedOnMany { done, acted, refused }))
}
