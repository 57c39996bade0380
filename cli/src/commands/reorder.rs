//! `workchain move`.

use anyhow::{Result, bail};
use serde_json::json;
use workchain::{Position, Queue, State, WorkInfo};

use crate::app::{App, Exit};
use crate::output::one_line;
use crate::target::{Target, id};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("place").required(true))]
pub struct Arguments {
    /// The run id that `add` printed, or the id of any task. The task gets the priority of its new
    /// neighbour
    #[arg(value_name = "RUN", value_parser = id)]
    id: i64,
    /// Move the task ahead of all others that wait in its named queue
    #[arg(long, group = "place")]
    first: bool,
    /// Move the task behind all others that wait in its named queue
    #[arg(long, group = "place")]
    last: bool,
    /// Move the task just ahead of this run or task
    #[arg(long, group = "place", value_name = "RUN", value_parser = id)]
    ahead_of: Option<i64>,
    /// Move the task just behind this run or task, without making it depend on that one
    #[arg(long, group = "place", value_name = "RUN", value_parser = id)]
    behind: Option<i64>,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let task = due_task(app, &queue, self.id).await?;
        let (place, words) = match self.ahead_of.or(self.behind) {
            None if self.first => (Position::First, "to the first place".to_owned()),
            None => (Position::Last, "to the last place".to_owned()),
            Some(typed) => {
                let other = due_task(app, &queue, typed).await?;
                if other.id() == task.id() || other.queue() != task.queue() {
                    bail!(
                        "{typed} is not another command of the named queue {}",
                        one_line(task.queue())
                    );
                }
                match self.behind {
                    Some(_) => (Position::Behind(other.id()), format!("behind {typed}")),
                    None => (Position::AheadOf(other.id()), format!("ahead of {typed}")),
                }
            }
        };
        queue.reorder(task.id(), place).await?;
        let priority = queue.get(task.id()).await?.map_or(task.priority(), |it| it.priority());
        let change = match priority == task.priority() {
            true => String::new(),
            false => format!(", where its priority is {priority}"),
        };
        let result = json!({ "run": task.run(), "task": task.id(), "queue": task.queue(), "priority": priority });
        app.out.json_or_line(&result, format_args!("moved {} {words}{change}", self.id))?;
        Ok(Exit::Done)
    }
}

/// Returns the task that an id names. Only a task that is due can be moved.
async fn due_task(app: &App, queue: &Queue, id: i64) -> Result<WorkInfo> {
    let task = Target::find(queue, id, None).await?.one_task(queue).await?;
    let is_delayed = task.due_at().is_some_and(|due| due > queue.now());
    if task.state() == State::Enqueued && !is_delayed {
        return Ok(task);
    }
    let why = one_line(&app.operations(queue).why(&task).await?);
    if is_delayed || task.state() == State::Blocked {
        let edit = app.command(format_args!("edit {id} --priority N"));
        bail!("{id} cannot be moved yet, as it {why}; to change where it will start, run `{edit}`");
    }
    bail!("{id} cannot be moved, as it {why}")
}
