//! Finding tasks, reading their logs, and acting on one or on all that match.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use workchain::{Error, Filter, WorkId};
use workchain_flow::Start;
use workchain_flow::operations::{StateSchema, StepPage, Task, TaskDetail, TaskFilter, TaskPage};

use crate::app::{App, AppState};
use crate::error::{ApiError, Result};
use crate::pages::format::counted;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskQuery {
    run: Option<i64>,
    #[param(inline, value_type = Option<StateSchema>)]
    state: Option<workchain::State>,
    queue: Option<String>,
    kind: Option<String>,
    tag: Option<String>,
    /// Where to continue: the `next` of the previous page.
    after: Option<i64>,
    /// The most tasks on the page, from 1 to 1000. The default is 100.
    limit: Option<usize>,
}

/// List tasks, oldest first
#[utoipa::path(get, path = "/api/tasks", params(TaskQuery), responses((status = OK, body = TaskPage)))]
pub(super) async fn list_tasks(
    State(app): AppState,
    Query(query): Query<TaskQuery>,
) -> Result<Json<TaskPage>> {
    let TaskQuery { run, state, queue, kind, tag, after, limit } = query;
    let filter = TaskFilter { run, state, queue, kind, tag };
    Ok(Json(app.operations.tasks(filter, after, limit.unwrap_or(100)).await?))
}

#[derive(Deserialize, IntoParams)]
pub(super) struct TaskPath {
    pub task: i64,
}

/// Get one task, with its input, its output, its attempts and the reason for its state
#[utoipa::path(get, path = "/api/tasks/{task}", params(TaskPath), responses((status = OK, body = TaskDetail)))]
pub(super) async fn get_task(
    State(app): AppState,
    Path(path): Path<TaskPath>,
) -> Result<Json<TaskDetail>> {
    Ok(Json(app.operations.task_detail(path.task).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct LogQuery {
    /// How many bytes to skip. To follow a log, give the previous `log_length` that you saw.
    from: Option<u64>,
    /// The byte to stop at. To follow a log, give the current `log_length`.
    to: Option<u64>,
}

/// Get a task's log, which covers all its attempts
#[utoipa::path(get, path = "/api/tasks/{task}/log", params(TaskPath, LogQuery),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub(super) async fn get_log(
    State(app): AppState,
    Path(path): Path<TaskPath>,
    Query(query): Query<LogQuery>,
) -> Result<impl IntoResponse> {
    app.operations.find_task(path.task).await?;
    let (from, to) = (query.from.unwrap_or(0), query.to.unwrap_or(u64::MAX));
    let log = app.operations.log(path.task, from, to.saturating_sub(from)).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], log))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct StepQuery {
    /// How many steps to skip. To continue, give the `next` of the previous page.
    from: Option<u64>,
    /// The most steps on the page, from 1 to 1000. The default is 100.
    limit: Option<usize>,
}

/// List the steps that a job has recorded, oldest first
#[utoipa::path(get, path = "/api/tasks/{task}/steps", params(TaskPath, StepQuery), responses((status = OK, body = StepPage)))]
pub(super) async fn list_steps(
    State(app): AppState,
    Path(path): Path<TaskPath>,
    Query(StepQuery { from, limit }): Query<StepQuery>,
) -> Result<Json<StepPage>> {
    Ok(Json(app.operations.steps(path.task, from.unwrap_or(0), limit.unwrap_or(100)).await?))
}

/// An action on a task. `cancel` and `retry` also apply to the task's dependents. `run-now` ends a
/// delay or a backoff.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum TaskAction {
    Cancel,
    Retry,
    RunNow,
}

/// What was done to tasks.
#[derive(Serialize, ToSchema)]
pub(super) struct ActedOnTasks {
    /// How many tasks the action applied to.
    pub tasks: u64,
    pub done: String,
}

impl TaskAction {
    pub(super) async fn apply(self, app: &App, filter: Filter) -> Result<ActedOnTasks> {
        let (outcome, verb, remark) = match self {
            Self::Cancel => (Ok(app.operations.cancel(filter).await?), "Cancelled", ""),
            Self::Retry => (app.queue.retry(filter).await, "Retrying", ""),
            Self::RunNow => {
                let some = app.queue.list(filter.clone().state(workchain::State::Enqueued)).await?;
                let is_between_polls = |task: Task| task.due_at.is_some() && !task.can_run_now();
                let remark = match some.iter().map(Task::of).any(is_between_polls) {
                    true => " A wait or a remote task only looks again, and goes on waiting.",
                    false => "",
                };
                (app.queue.run_now(filter).await, "Brought forward", remark)
            }
        };
        let (tasks, done) = match outcome {
            Ok(0) => (0, "There was no task that this applies to.".to_owned()),
            Ok(tasks) => (tasks, format!("{verb} {}.{remark}", counted(tasks, "task"))),
            Err(Error::NotRetryable { work, reason, .. }) => {
                let message =
                    with_names(app, &format!("job {work} cannot be retried: {reason}")).await?;
                return Err(ApiError::new(StatusCode::CONFLICT, message));
            }
            Err(error) => return Err(error.into()),
        };
        Ok(ActedOnTasks { tasks, done })
    }
}

/// Replaces each `job 7` in an error of the library with the name by which the user knows that
/// task.
async fn with_names(app: &App, text: &str) -> Result<String> {
    let mut parts = text.split("job ");
    let mut named = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (id, rest) = part.split_at(part.bytes().take_while(u8::is_ascii_digit).count());
        let ids = id.parse::<i64>().ok().map(WorkId::from);
        named += &match app.queue.list(Filter::all().ids(ids)).await?.first() {
            Some(task) => format!("{} (task {id}){rest}", Task::of(task).name),
            None => format!("task {part}"),
        };
    }
    Ok(named)
}

#[derive(Deserialize, IntoParams)]
pub(super) struct ActionPath {
    task: i64,
    action: TaskAction,
}

/// Apply an action to one task
#[utoipa::path(post, path = "/api/tasks/{task}/{action}", params(ActionPath), responses((status = OK, body = ActedOnTasks)))]
pub(super) async fn act_on_task(
    State(app): AppState,
    Path(path): Path<ActionPath>,
) -> Result<Json<ActedOnTasks>> {
    let id = app.operations.find_task(path.task).await?.id();
    path.action.apply(&app, id.into()).await.map(Json)
}

/// One action for all the tasks that match.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ManyTasks {
    action: TaskAction,
    /// The filter that selects the tasks. It must have at least one key.
    filter: TaskFilter,
}

/// Apply an action to all the tasks that match, in one commit
#[utoipa::path(post, path = "/api/bulk/tasks", request_body = ManyTasks, responses((status = OK, body = ActedOnTasks)))]
pub(super) async fn act_on_tasks(
    State(app): AppState,
    Json(many): Json<ManyTasks>,
) -> Result<Json<ActedOnTasks>> {
    let filter = Filter::from(many.filter);
    if filter == Filter::all() {
        return Err(ApiError::invalid(
            "filter",
            "it would match every task; give at least one key",
        ));
    }
    many.action.apply(&app, filter).await.map(Json)
}

/// A run that has been enqueued.
#[derive(Serialize, ToSchema)]
pub(super) struct RunFrom {
    run: i64,
    done: String,
}

/// Start a new run of a workflow's task and all the tasks that come after it
///
/// The tasks run even if they are up to date. The new run uses the workflow as it is now. It takes
/// the outputs, the run folder and the parameters from the run that the task belongs to.
#[utoipa::path(post, path = "/api/tasks/{task}/run-from", params(TaskPath), responses((status = OK, body = RunFrom)))]
pub(super) async fn run_from_task(
    State(app): AppState,
    Path(path): Path<TaskPath>,
) -> Result<Json<RunFrom>> {
    let (queue, task) = (&app.queue, app.operations.find_task(path.task).await?);
    let workflow =
        app.flow.workflow_of(queue, &app.operations.find_run(task.run().into()).await?).await?;
    let mut start = Start::default();
    (start.from, start.earlier, start.force) =
        (vec![task.label().to_owned()], Some(task.run()), true);
    let run =
        queue.enqueue(app.flow.plan(Some(queue), &workflow, &start).await?.chain()).await?.run();
    Ok(Json(RunFrom { run: run.into(), done: format!("Run {run} is enqueued.") }))
}
