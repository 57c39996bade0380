//! The page of one run: its graph, its timeline, and one of its tasks.

use std::collections::HashMap;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query};
use axum::response::{Html, Redirect};
use serde::{Deserialize, Serialize};
use workchain::{Filter, State};
use workchain_flow::operations::{
    Approval, RunDetail, Task, TaskDetail, TaskFilter, TaskPage, Time,
};

use super::{PageContext, format, graph_of, html};
use crate::app::{Access, App, AppState};
use crate::draw::{Graph, Vertex};
use crate::error::{ApiError, Result};

const LOG_BYTES: u64 = 64 << 10;
/// The most of a log that is shown to a user who has scrolled up in it.
const MAX_LOG_BYTES: u64 = 1 << 20;
const MAX_APPROVALS: usize = 5;
const ROWS: usize = 100;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Selection {
    task: Option<i64>,
    /// These two choose the rows of the timeline.
    state: Option<State>,
    after: Option<i64>,
    /// The byte that the log starts at. By default its end is shown.
    #[serde(skip_serializing)]
    log_from: Option<u64>,
}

#[derive(Template)]
#[template(path = "run.html")]
struct Page {
    context: PageContext,
    detail: RunDetail,
    selection: Selection,
    graph: Option<Graph>,
    rows: TaskPage,
    chosen: Option<TaskDetail>,
    /// The task that made the chosen one fail, if that can be retried.
    cause: Option<Task>,
    /// Whether a new run can start at the chosen task.
    can_run_from: bool,
    failure: Option<Task>,
    /// The oldest questions that wait for an answer.
    approvals: Vec<Approval>,
    /// The name and the current version of its definition, unless that has been removed.
    definition: Option<(String, u32)>,
    log: String,
    log_from: u64,
}

fn link(run: i64, selection: Selection) -> String {
    format!("runs/{run}?{}", serde_urlencoded::to_string(selection).unwrap_or_default())
}

fn values_of(task: &TaskDetail) -> [(&'static str, serde_json::Value); 3] {
    let output = serde_json::to_value(&task.task.output).unwrap_or_default();
    [("Output", output), ("Input", task.input.clone()), ("Checkpoint", task.checkpoint.clone())]
}

impl Page {
    fn task_link(&self, task: &i64) -> String {
        link(self.detail.run.run, Selection { task: Some(*task), ..self.selection })
    }

    fn rows_link(&self, state: Option<State>, after: Option<i64>) -> String {
        link(self.detail.run.run, Selection { state, after, ..self.selection })
    }

    fn is_chosen(&self, task: &Task) -> bool {
        self.is_chosen_id(&task.id)
    }

    fn is_chosen_id(&self, task: &i64) -> bool {
        self.chosen.as_ref().is_some_and(|chosen| chosen.task.id == *task)
    }

    fn has_delayed_task(&self) -> bool {
        self.rows
            .tasks
            .iter()
            .chain(self.detail.tasks.iter().map(|it| &it.task))
            .any(Task::can_run_now)
    }

    /// The time from the first start among the rows to the last end.
    fn span(&self) -> Option<(Time, Time)> {
        let spans = || self.rows.tasks.iter().filter_map(|task| self.span_of(task));
        spans().map(|it| it.0).min().zip(spans().map(|it| it.1).max())
    }

    fn span_of(&self, task: &Task) -> Option<(Time, Time)> {
        task.started_at.map(|start| (start, task.finished_at.unwrap_or(self.context.now)))
    }

    /// The left edge and the width of a task's bar, in percent.
    fn bar(&self, task: &Task, span: &Option<(Time, Time)>) -> Option<(f64, f64)> {
        let ((first, last), (start, end)) = span.zip(self.span_of(task))?;
        let share = |from: Time, to| {
            (from.seconds_until(to) / first.seconds_until(last).max(0.001) * 9900.0).round() / 100.0
        };
        Some((share(first, start), share(start, end).max(1.0)))
    }
}

pub(super) async fn page(
    axum::extract::State(app): AppState,
    Extension(access): Extension<Access>,
    Path(run): Path<i64>,
    Query(selection): Query<Selection>,
) -> Result<Html<String>> {
    let (operations, stored) = (&app.operations, app.operations.find_run(run).await?);
    let (detail, context) =
        (operations.detail_of(&stored).await?, PageContext::new(&app, access, "runs"));
    let rows = rows(&app, &detail, selection).await?;
    let failure = detail.failure.clone();
    let approvals = match detail.may_have(State::Blocked) {
        true => operations.open_approvals(stored.id(), MAX_APPROVALS).await?,
        false => Vec::new(),
    };
    let asking = approvals.first().map(|approval| approval.task);
    let chosen = match selection.task.or(failure.as_ref().map(|task| task.id)).or(asking) {
        Some(task) => Some(task),
        None => default_task(&app, &detail, &rows).await?,
    };
    let chosen = match chosen {
        Some(task) => Some(operations.task_detail(task).await?),
        None => None,
    };
    let (mut log, mut log_from, mut cause) = (String::new(), 0, None);
    if let Some(TaskDetail { task, log_length, .. }) = &chosen {
        if task.run != run {
            return Err(ApiError::not_found(format!("run {run} has no task {}", task.id)));
        }
        log_from = selection.log_from.unwrap_or(log_length.saturating_sub(LOG_BYTES));
        let end = log_from.saturating_add(MAX_LOG_BYTES).min(*log_length);
        log = readable(&operations.log(task.id, log_from, end.saturating_sub(log_from)).await?);
        let causes = app.queue.list(Filter::all().ids(task.cause.map(Into::into))).await?;
        cause = causes.first().map(Task::of).filter(Task::can_retry);
    }
    let can_run_from = match &chosen {
        Some(chosen) => operations.can_run_from(&stored, chosen.task.id).await?,
        None => false,
    };
    let definition = app.queue.definition_of(&stored).await?;
    let definition = definition.map(|saved| (saved.name().to_owned(), saved.version()));

    let indexes: HashMap<_, _> =
        detail.tasks.iter().zip(0..).map(|(it, index)| (it.task.id, index)).collect();
    let vertices = Vec::from_iter(detail.tasks.iter().map(|linked| {
        let (task, took) = (&linked.task, format::took(&linked.task, &context.now));
        Vertex {
            name: task.name.clone(),
            note: if took.is_empty() {
                task.outcome().into()
            } else {
                format!("{} · {took}", task.status())
            },
            status: task.status(),
            link: Some(link(run, Selection { task: Some(task.id), ..selection })),
            is_chosen: chosen.as_ref().is_some_and(|chosen| chosen.task.id == task.id),
            needs: linked.needs.iter().filter_map(|need| indexes.get(need).copied()).collect(),
        }
    }));
    let graph = graph_of(&app, vertices).await?;
    html(&Page {
        context,
        detail,
        selection,
        graph,
        rows,
        chosen,
        cause,
        can_run_from,
        failure,
        approvals,
        definition,
        log,
        log_from,
    })
}

pub(super) async fn of_task(
    axum::extract::State(app): AppState,
    Extension(access): Extension<Access>,
    Path(task): Path<i64>,
) -> Result<Redirect> {
    let run = app.operations.find_task(task).await?.run();
    Ok(Redirect::to(&format!("{}runs/{run}?task={task}", access.root)))
}

async fn rows(
    app: &App,
    detail: &RunDetail,
    Selection { state, after, .. }: Selection,
) -> Result<TaskPage> {
    if state.is_some_and(|state| !detail.may_have(state)) {
        return Ok(TaskPage { tasks: Vec::new(), next: None });
    } else if !detail.complete {
        let filter = TaskFilter { run: Some(detail.run.run), state, ..TaskFilter::default() };
        return Ok(app.operations.tasks(filter, after, ROWS).await?);
    }
    let tasks = detail.tasks.iter().map(|linked| &linked.task);
    let mut tasks =
        tasks.filter(|task| state.is_none_or(|it| it == task.state) && Some(task.id) > after);
    let page = Vec::from_iter(tasks.by_ref().take(ROWS).cloned());
    Ok(TaskPage { next: tasks.next().and(page.last()).map(|last| last.id), tasks: page })
}

/// The task to show if none was chosen: one that is running, or else one that is enqueued or parked, or else
/// the one that started last.
async fn default_task(app: &App, detail: &RunDetail, rows: &TaskPage) -> Result<Option<i64>> {
    let mut running = Vec::new();
    if !detail.complete && detail.may_have(State::Running) {
        let (run, state) = (Some(detail.run.run), Some(State::Running));
        running = app
            .operations
            .tasks(TaskFilter { run, state, ..Default::default() }, None, 1)
            .await?
            .tasks;
    }
    let rank = |task: &&Task| match task.state {
        State::Running => (0, None),
        State::Enqueued => (1, None),
        _ if task.parked => (1, None),
        _ => (2, Some(std::cmp::Reverse(task.started_at))),
    };
    let drawn = detail.tasks.iter().map(|linked| &linked.task);
    Ok(drawn.chain(&rows.tasks).chain(&running).min_by_key(rank).map(|task| task.id))
}

/// The log as a terminal would show it: without escape codes, and with only the last version of a
/// line that was overwritten.
fn readable(log: &[u8]) -> String {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(log)).to_string();
    let lines = text
        .lines()
        .map(|line| line.rsplit('\r').find(|form| !form.is_empty()).unwrap_or_default());
    Vec::from_iter(lines).join("\n")
}
