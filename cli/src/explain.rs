//! Why a run or a task stands as it does, in a sentence.

use anyhow::Result;
use workchain::{Filter, Listing, Queue, RunInfo, State, Waiting, WorkId, WorkInfo};
use workchain_flow::{Role, awaited_by};

use crate::app::App;
use crate::output::{clock, counted, one_line};
use crate::report::is_shown;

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
    let cause = match work.cause() {
        Some(cause) => Some(name(queue, work, cause).await?),
        None => None,
    };
    let standing = match (work.state(), cause) {
        (State::Succeeded, _) => "has succeeded".to_owned(),
        (State::Skipped, Some(cause)) => {
            format!("was skipped, because {cause} chose another branch")
        }
        (State::Skipped, None) => {
            "was skipped, because the tasks that it needs did not end as its `when` asks".to_owned()
        }
        (State::Failed, Some(cause)) => format!("failed because {cause} did"),
        (State::Failed, None) => format!(
            "failed after {} ({})",
            counted(work.attempts(), "attempt"),
            work.error().unwrap_or("no error was kept")
        ),
        (State::Cancelled, Some(cause)) => format!("was cancelled along with {cause}"),
        (State::Cancelled, None) => "was cancelled".to_owned(),
        _ => reasons(app, queue, work).await?,
    };
    Ok(one_line(&format!("{} {standing}", work.label())))
}

async fn reasons(app: &App, queue: &Queue, work: &WorkInfo) -> Result<String> {
    let awaited = queue.get(work.id()).await?.as_ref().and_then(awaited_by);
    let mut reasons = Vec::from_iter(awaited.clone());
    for reason in queue.why(work.id()).await? {
        reasons.push(match reason {
            Waiting::Until(_) | Waiting::Turn if awaited.is_some() => continue,
            Waiting::Until(due) => match work.error() {
                Some(error) => format!("is tried again at {} ({error})", clock(due)),
                None => format!("is due at {}", clock(due)),
            },
            Waiting::Parents(parents) => {
                let mut names = Vec::new();
                for &parent in parents.iter().take(MOST_CLAUSES) {
                    names.push(name(queue, work, parent).await?);
                }
                names.extend(
                    (parents.len() > MOST_CLAUSES)
                        .then(|| format!("{} more", parents.len() - MOST_CLAUSES)),
                );
                format!("waits for {}", names.join(", "))
            }
            Waiting::Expansion => "waits for the tasks that it holds".to_owned(),
            Waiting::NoWorker(_) | Waiting::DeadWorker if Role::of(work) != Role::Foreign => {
                let groups = work
                    .requires()
                    .iter()
                    .filter(|it| matches!(it, workchain::Condition::Named { .. }));
                let command =
                    app.command(groups.fold("worker".to_owned(), |words, group| {
                        format!("{words} --group {group}")
                    }));
                format!(
                    "{} (start one with `{command}`)",
                    if reason == Waiting::DeadWorker {
                        "has lost its worker"
                    } else {
                        "has no live worker"
                    }
                )
            }
            other => other.to_string(),
        });
    }
    Ok(match (reasons.is_empty(), work.is_stopping()) {
        (true, true) => "was cancelled, and is stopping".to_owned(),
        (true, false) => "is running".to_owned(),
        _ => reasons.join(" and "),
    })
}

async fn name(queue: &Queue, beside: &WorkInfo, id: WorkId) -> Result<String> {
    Ok(match queue.list(id).await?.first() {
        Some(work) if work.run() == beside.run() => work.label().to_owned(),
        Some(work) => format!("{} of run {}", work.label(), work.run()),
        None => format!("task {id}"),
    })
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
