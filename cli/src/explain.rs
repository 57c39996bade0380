//! Why a run or a task stands as it does, in a sentence.

use anyhow::Result;
use workchain::{Filter, Listing, Queue, RunInfo, State, Waiting, WorkInfo};
use workchain_flow::{Explainer, Role, is_shown, stops_remote_job};

use crate::app::App;
use crate::output::{counted, one_line};

const MOST_CLAUSES: usize = 3;

pub async fn run(app: &App, queue: &Queue, run: &RunInfo) -> Result<String> {
    let (id, of_run) = (run.id(), || Filter::all().run(run.id()));
    let (start, telling) = match run.state() {
        State::Succeeded => return Ok(format!("Run {id} has succeeded.")),
        State::Cancelled => return Ok(format!("Run {id} was cancelled.")),
        State::Failed => ("failed", vec![State::Failed]),
        _ if run.is_paused() => {
            return Ok(format!(
                "Run {id} is paused; `{}` lets it go on.",
                app.command(format_args!("resume {id}"))
            ));
        }
        _ => ("has not finished", vec![State::Running, State::Enqueued, State::Blocked]),
    };
    let mut works = Vec::new();
    for state in telling {
        // Blocked work says only that it waits for the rest, unless there is no rest.
        if state != State::Blocked || works.is_empty() {
            works.extend(queue.list(Listing::new(of_run().state(state)).limit(usize::MAX)).await?);
        }
    }
    if run.state() == State::Failed
        && works.iter().any(|work| work.cause().is_none() && !work.is_excused())
    {
        works.retain(|work| work.cause().is_none() && !work.is_excused());
    } else if works
        .first()
        .is_some_and(|first| matches!(first.state(), State::Blocked | State::Failed))
    {
        works.truncate(1);
    }
    let mut clauses = Vec::new();
    for work in works.iter().take(MOST_CLAUSES) {
        clauses.push(clause(app, queue, work).await?);
    }
    let more = works.iter().skip(MOST_CLAUSES).filter(|work| is_shown(work)).count();
    clauses.extend((more > 0).then(|| format!("and so on for {}", counted(more, "more task"))));
    Ok(format!("Run {id} {start}: {}.", clauses.join("; ")))
}

pub async fn task(app: &App, queue: &Queue, work: &WorkInfo) -> Result<String> {
    Ok(format!("In run {}, {}.", work.run(), clause(app, queue, work).await?))
}

async fn clause(app: &App, queue: &Queue, work: &WorkInfo) -> Result<String> {
    let standing = Explainer::new(queue, app.command("worker")).why(work).await?;
    Ok(one_line(&format!("{} {standing}", work.label())))
}

/// Says so if the run cannot go on until a worker is started.
pub async fn note_if_unworked(app: &App, queue: &Queue, run: workchain::RunId) -> Result<()> {
    let next =
        queue.list(Listing::new(Filter::all().run(run).state(State::Enqueued)).limit(1)).await?;
    if let Some(work) =
        next.first().filter(|work| !app.out.is_json && Role::of(work) != Role::Foreign)
        && queue.why(work.id()).await?.iter().any(|reason| matches!(reason, Waiting::NoWorker(_)))
    {
        app.out.note(format_args!(
            "note: no worker is alive; start one with `{}`",
            app.command("worker")
        ));
    }
    Ok(())
}

/// Says so if a cancelled task's remote job cannot be stopped until a worker is started.
pub async fn note_if_jobs_run_on(app: &App, queue: &Queue) -> Result<()> {
    let latest =
        queue.list(Listing::new(Filter::all().state(State::Enqueued)).newest_first()).await?;
    if let Some(clean_up) = latest.iter().find(|work| stops_remote_job(work))
        && queue.why(clean_up.id()).await?.iter().any(|it| matches!(it, Waiting::NoWorker(_)))
    {
        let worker = app.command("worker --until-idle");
        app.out.note(format_args!(
            "note: no worker is alive, so a remote job runs on until `{worker}` stops it"
        ));
    }
    Ok(())
}
