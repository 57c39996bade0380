//! Printing what a run would do.

use anyhow::Result;
use console::style;
use serde_json::json;
use workchain::State;
use workchain_flow::{Action, Plan, TaskPreview, Workflow, counted, posix_quoted};

use crate::app::{App, Exit};
use crate::output::{coloured, one_line};

pub async fn print(app: &App, workflow: &Workflow, plan: &Plan) -> Result<Exit> {
    let tasks = plan.preview().await?;
    for task in tasks.iter().filter(|_| !app.out.is_json) {
        app.out.bytes(lines_of(task).as_bytes());
    }
    let count = |action| tasks.iter().filter(|task| task.action == action).count();
    let mut parts = vec![format!("{} would run", counted(count(Action::Run), "task"))];
    for (action, words) in
        [(Action::MayRun, "may run"), (Action::UpToDate, "up to date"), (Action::Skip, "skipped")]
    {
        parts.extend((count(action) > 0).then(|| format!("{} {words}", count(action))));
    }
    let problems: usize = tasks.iter().map(|task| task.problems.len()).sum();
    parts.extend((problems > 0).then(|| counted(problems, "problem")));
    let result = json!({ "name": workflow.name(), "builds_on": plan.earlier(), "tasks": tasks });
    app.out.json_or_line(&result, format_args!("{}; nothing was started", parts.join(", ")))?;
    Ok(Exit::Done)
}

fn lines_of(task: &TaskPreview) -> String {
    let (colour, action) = match task.action {
        Action::Run => (State::Running, "run"),
        Action::MayRun => (State::Cancelled, "may run"),
        Action::UpToDate => (State::Succeeded, "up to date"),
        Action::Reused => (State::Skipped, "left out"),
        _ => (State::Skipped, "skip"),
    };
    let after = (!task.needs.is_empty()).then(|| format!(", after {}", task.needs.join(", ")));
    let reason = task.reason.as_ref().map(|reason| format!(" ({reason})"));
    let heading = one_line(&format!(
        "{}{}{}",
        task.name,
        after.unwrap_or_default(),
        reason.unwrap_or_default()
    ));
    let mut lines = format!("{} {heading}\n", coloured(colour, format_args!("{action:>10}")));

    let dir = task.dir.iter().map(|dir| format!("cd {}", posix_quoted(&dir.to_string_lossy())));
    let variables = task.variables.iter().map(|(name, value)| match value.as_str() {
        "***" => format!("{name}=***"),
        _ => format!("{name}={}", posix_quoted(&console::truncate_str(value, 500, "…"))),
    });
    for line in dir.chain(variables).chain(task.command.lines().map(str::to_owned)) {
        lines += &format!("{:10} {} {}\n", "", style("|").dim(), one_line(&line));
    }
    for problem in &task.problems {
        lines +=
            &format!("{:10} {} {}\n", "", coloured(State::Failed, "problem:"), one_line(problem));
    }
    lines
}
