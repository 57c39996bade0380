//! The tasks of a run of only part of a workflow.
//!
//! Each task that is left out has a stand-in, which carries its outputs from the earlier run. So the chosen tasks inherit
//! as they always do, and the next such run needs to read only this one.

use serde_json::json;
use workchain::State;

use super::Start;
use super::earlier::Earlier;
use crate::Workflow;
use crate::file::{Body, Outcome, Planned, REUSED, Reused, Step, When};
use crate::text::{Mistake, did_you_mean, has_word};

pub(super) struct Chosen {
    pub body: Body,
    /// The tasks before the chosen ones that have not succeeded.
    pub unfinished: Vec<String>,
    /// Whether all the other tasks have succeeded, and none comes after a chosen one.
    pub completes: bool,
    /// Whether a task that comes before them has succeeded earlier.
    pub follows_others: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Place {
    is_named: bool,
    runs: bool,
    /// A task that runs comes after it.
    is_before: bool,
    /// It comes after a chosen task.
    is_after: bool,
}

pub(super) fn choose(
    workflow: &Workflow,
    start: &Start,
    earlier: Option<&Earlier>,
) -> Result<Chosen, Mistake> {
    let (tasks, places) = (&workflow.body.tasks, places(workflow, start)?);
    let reused = |task: &Planned| {
        earlier.and_then(|it| it.tasks.get(&task.name)).cloned().unwrap_or_default()
    };
    let running =
        || tasks.iter().zip(&places).filter(|(_, place)| place.runs).map(|(task, _)| task);
    let could_use = json!([Vec::from_iter(running()), workflow.settings]).to_string();
    let mut chosen = Chosen {
        body: workflow.body.clone(),
        unfinished: Vec::new(),
        completes: true,
        follows_others: false,
    };
    for (index, (task, place)) in tasks.iter().zip(&places).enumerate() {
        let planned = &mut chosen.body.tasks[index];
        if place.runs {
            // Nothing that it needs will fail here, and it has been asked for.
            if place.is_named && task.policy.when == When::AnyFailed {
                planned.policy.when = When::AllSucceeded;
            }
            continue;
        }
        let reused = reused(task);
        let is_settled =
            reused.is_excused || matches!(reused.end, Some((_, State::Succeeded | State::Skipped)));
        chosen.completes &= is_settled && !place.is_after;
        if place.is_before {
            require_outputs(task, &reused, is_settled, &could_use, earlier)?;
            chosen.follows_others |= is_settled;
            chosen.unfinished.extend((!is_settled).then(|| task.name.clone()));
        }
        let is_switch = |&need: &usize| places[need].runs && tasks[need].task_type == "switch";
        *planned = Planned {
            name: task.name.clone(),
            task_type: REUSED["flow.".len()..].to_owned(),
            // Unless it passes something on, it must not fail along with a chosen task.
            needs: task
                .needs
                .iter()
                .copied()
                .filter(|need| place.is_before || is_switch(need))
                .collect(),
            known: Some(Outcome { lacks_upstream: task.step.inherits, ..reused.outcome.clone() }),
            step: Step { inherits: task.step.inherits, reused: Some(reused), ..Step::default() },
            ..Planned::default()
        };
    }
    // A switch decides only about the tasks that come after a chosen one.
    for (task, _) in tasks.iter().zip(&places).filter(|(_, it)| it.is_named || !it.runs) {
        for &need in task.needs.iter().filter(|&&need| tasks[need].task_type == "switch") {
            chosen.body.tasks[need].step.watchers.push(task.name.clone());
        }
    }
    Ok(chosen)
}

fn places(workflow: &Workflow, start: &Start) -> Result<Vec<Place>, Mistake> {
    let tasks = &workflow.body.tasks;
    let (mut places, mut goes_on) = (vec![Place::default(); tasks.len()], vec![false; tasks.len()]);
    for name in start.only.iter().chain(&start.from) {
        let index = tasks
            .iter()
            .position(|task| task.name == *name)
            .ok_or_else(|| unknown(workflow, name))?;
        places[index].is_named = true;
        goes_on[index] |= start.from.contains(name);
    }
    for (index, task) in tasks.iter().enumerate() {
        goes_on[index] |= task.needs.iter().any(|&need| goes_on[need]);
        places[index].runs = places[index].is_named || goes_on[index];
        places[index].is_after =
            task.needs.iter().any(|&need| places[need].runs || places[need].is_after);
    }
    for (index, task) in tasks.iter().enumerate().rev() {
        let Place { is_named, runs, is_before, .. } = places[index];
        for &need in &task.needs {
            places[need].is_before |= runs || is_before;
            // A switch has no effect of its own, so it chooses again among the tasks that were not named.
            places[need].runs |= runs && !is_named && tasks[need].task_type == "switch";
        }
    }
    Ok(places)
}

fn unknown(workflow: &Workflow, name: &str) -> Mistake {
    let names = || workflow.body.tasks.iter().map(|task| task.name.as_str());
    let holds_it =
        |outer: &&str| name.strip_prefix(*outer).is_some_and(|it| it.starts_with(['/', '[']));
    let help = match names().find(holds_it) {
        Some(outer) => format!("name `{outer}`, which holds it"),
        None => did_you_mean(name, names())
            .unwrap_or_else(|| format!("it has {}", Vec::from_iter(names().take(20)).join(", "))),
    };
    Mistake::new(format!("{} has no task `{name}`", workflow.name())).help(help)
}

/// Refuses to leave a task out if the others name an output that it should have set, and has not.
fn require_outputs(
    task: &Planned,
    reused: &Reused,
    is_settled: bool,
    could_use: &str,
    earlier: Option<&Earlier>,
) -> Result<(), Mistake> {
    let has_succeeded = matches!(reused.end, Some((_, State::Succeeded)));
    let is_missing = |name: &&String| {
        (has_succeeded || !is_settled)
            && !task.step.optional_outputs.contains(name)
            && !reused.outcome.outputs.contains_key(*name)
            && is_named_in(could_use, name)
    };
    let Some(output) = task.step.outputs.iter().find(is_missing) else { return Ok(()) };
    let reason = match (reused.end, earlier) {
        (Some((run, State::Succeeded)), _) => format!("it did not set that in run {run}"),
        (Some((run, State::Failed)), _) => format!("it failed in run {run}"),
        (_, Some(earlier)) => format!("it has not succeeded in run {}", earlier.run.id()),
        (_, None) => "the workflow has no earlier run".to_owned(),
    };
    let name = &task.name;
    Err(Mistake::new(format!("the output `{output}` of `{name}` is missing, since {reason}"))
        .help(format!("run `{name}` too, as `--from {name}` does")))
}

/// Whether the text has the name as a word of its own.
fn is_named_in(text: &str, name: &str) -> bool {
    // The text is JSON, where a line break or a tab is an escape that ends in a letter.
    let is_start = |before: &str| {
        !before.ends_with(|it: char| it.is_alphanumeric() || it == '_')
            || before[..before.len() - 1].ends_with('\\')
    };
    text.match_indices(name).any(|(start, _)| {
        let is_key = text[start + name.len()..].starts_with("\":");
        !is_key
            && is_start(&text[..start])
            && has_word(&text[start..text.ceil_char_boundary(start + name.len() + 1)], name)
    })
}
