//! The overview of a queue, as tables.

use workchain::State;
use workchain_flow::counted;
use workchain_flow::operations::{Overview, Time, UnfinishedTask};

use crate::app::App;
use crate::output::{duration, local_time, zoned_time};
use crate::report::{WORKER_COLUMNS, worker_row};

pub fn print(app: &App, overview: &Overview, now: Time) {
    let Overview { running, waiting, failed, schedules, workers, counts, truncated, .. } = overview;
    let rows = running.iter().map(|it| {
        let took = it.task.took(now).map(duration).unwrap_or_default();
        [
            it.task.run.to_string(),
            name(it),
            it.task.status().to_owned(),
            it.task.queue.clone(),
            took,
        ]
    });
    section(app, "running", "nothing is running", ["RUN", "NAME", "STATE", "QUEUE", "TOOK"], rows);
    app.out.line("");
    let rows = waiting
        .iter()
        .map(|it| [it.task.run.to_string(), name(it), it.task.queue.clone(), it.why.clone()]);
    section(app, "waiting", "nothing is waiting", ["RUN", "NAME", "QUEUE", "WHY"], rows);
    if *truncated {
        app.out.line(format_args!(
            "and more: in all, {} running and {} waiting; see `{}`",
            counted(counts.of(State::Running), "task"),
            counts.of(State::Enqueued) + counts.of(State::Blocked),
            app.command("list --state unfinished")
        ));
    }
    if !failed.is_empty() {
        app.out.line("\nfailed in the last day");
        let rows = failed.iter().map(|run| {
            let finished = run.finished_at.map(local_time).unwrap_or_default();
            [run.run.to_string(), run.name.clone(), finished, run.error.clone().unwrap_or_default()]
        });
        app.out.table(["RUN", "NAME", "FINISHED", "ERROR"], rows);
    }
    if !schedules.is_empty() {
        app.out.line("\nnext slots");
        let rows = schedules.iter().map(|schedule| {
            let next = schedule.next_slot.map(zoned_time).unwrap_or_default();
            let next = if schedule.overdue { format!("overdue since {next}") } else { next };
            [schedule.name.clone(), schedule.timing.clone(), next]
        });
        app.out.table(["NAME", "WHEN", "NEXT"], rows);
    }
    app.out.line("");
    let none = match &overview.service {
        Some(name) => {
            format!("no worker is alive; the service `{name}` starts one when a task is due")
        }
        None => "no worker is alive".to_owned(),
    };
    section(app, "workers", &none, WORKER_COLUMNS, workers.iter().map(|it| worker_row(it, now)));
}

/// Prints the table under its title, or `none` if it has no rows.
fn section<const N: usize>(
    app: &App,
    title: &str,
    none: &str,
    heading: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) {
    if rows.len() == 0 {
        return app.out.line(none);
    }
    app.out.line(title);
    app.out.table(heading, rows);
}

fn name(UnfinishedTask { task, run_name, .. }: &UnfinishedTask) -> String {
    if task.name == *run_name { task.name.clone() } else { format!("{run_name}: {}", task.name) }
}
