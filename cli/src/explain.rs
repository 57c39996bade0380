//! Sentences that say why a run or a task is in its state.

use anyhow::Result;
use workchain::{Filter, Listing, Queue, RunInfo, State, Waiting, WorkInfo};
use workchain_flow::operations::is_shown;
use workchain_flow::{Role, counted, native_quoted};

use crate::app::App;
use crate::output::one_line;

const MAX_CLAUSES: usize = 3;

pub async fn run(app: &App, queue: &Queue, run: &RunInfo) -> Result<String> {
    let id = run.id();
    let (start, works) = match run.state() {
        State::Succeeded => return Ok(format!("Run {id} has succeeded.")),
        State::Cancelled => return Ok(format!("Run {id} was cancelled.")),
        State::Failed => ("failed", app.operations(queue).tasks_to_blame(run, usize::MAX).await?),
        _ if run.is_paused() => {
            let resume = app.command(format_args!("resume {id}"));
            return Ok(format!("Run {id} is paused; `{resume}` lets it go on."));
        }
        _ => ("has not finished", unfinished(queue, run).await?),
    };
    let mut clauses = Vec::new();
    for work in works.iter().take(MAX_CLAUSES) {
        clauses.push(clause(app, queue, work).await?);
    }
    let more = works.iter().skip(MAX_CLAUSES).filter(|work| is_shown(work)).count();
    clauses.extend((more > 0).then(|| format!("and so on for {}", counted(more, "more task"))));
    Ok(format!("Run {id} {start}: {}.", clauses.join("; ")))
}

/// The running, the parked and the enqueued tasks. Other blocked ones only wait for those, so one is
/// given only if there are no others.
async fn unfinished(queue: &Queue, run: &RunInfo) -> Result<Vec<WorkInfo>> {
    let listing = |state, max| Listing::new(Filter::from(run.id()).state(state)).limit(max);
    let mut works = Vec::from_iter(queue.list(listing(State::Running, usize::MAX)).await?);
    works
        .extend(queue.list(Listing::new(Filter::from(run.id()).parked()).limit(usize::MAX)).await?);
    works.extend(queue.list(listing(State::Enqueued, usize::MAX)).await?);
    if works.is_empty() {
        works.extend(queue.list(listing(State::Blocked, 1)).await?);
    }
    Ok(works)
}

pub async fn task(app: &App, queue: &Queue, work: &WorkInfo) -> Result<String> {
    Ok(format!("In run {}, {}.", work.run(), clause(app, queue, work).await?))
}

async fn clause(app: &App, queue: &Queue, work: &WorkInfo) -> Result<String> {
    let operations = app.operations(queue);
    let mut why = operations.why(work).await?;
    if let Some(approval) = operations.approval(work).await?.filter(|approval| approval.open) {
        let required = approval.fields.iter().filter(|(_, default)| default.is_none());
        let fields: String = required.map(|(name, _)| format!(" --field {name}=...")).collect();
        let command = app.command(format_args!(
            "approve {} {}{fields}",
            work.run(),
            native_quoted(work.label())
        ));
        why += &format!(" (`{command}`, or `reject`)");
    }
    Ok(one_line(&format!("{} {why}", work.label())))
}

/// Prints a note if the run cannot continue until a worker is started.
pub async fn note_if_no_worker(app: &App, queue: &Queue, run: workchain::RunId) -> Result<()> {
    let next =
        queue.list(Listing::new(Filter::all().run(run).state(State::Enqueued)).limit(1)).await?;
    if let Some(work) =
        next.first().filter(|work| !app.out.is_json && Role::of(work) != Role::Foreign)
        && queue.why(work.id()).await?.iter().any(|reason| matches!(reason, Waiting::NoWorker(_)))
        && queue.wake_up().await?.is_none()
    {
        app.out.note(format_args!(
            "note: no worker is alive; start one with `{}`",
            app.command("worker")
        ));
    }
    Ok(())
}
