//! `workchain parallel`.

use anyhow::{Context as _, Result};
use serde::Serialize;
use workchain::{Queue, QueueInfo, State};
use workchain_flow::counted;

use crate::app::{App, Exit};
use crate::output::one_line;
use crate::worker_options::default_concurrency;

const DEFAULT_QUEUE: &str = "default";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The most tasks that run at once on all workers together, or `any` for no limit. Tasks that
    /// are already running continue
    #[arg(value_name = "N|any", value_parser = most)]
    most: Option<Most>,
    /// The named queue. Without this option, the command sets the limit of `default`, or shows all
    /// named queues
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
}

/// `None` is no limit.
#[derive(Debug, Clone, Copy)]
struct Most(Option<u32>);

#[derive(Serialize)]
struct NamedQueue {
    queue: String,
    parallel: Option<u32>,
    running: u64,
    waiting: u64,
    paused: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let name = self.queue.as_deref().unwrap_or(DEFAULT_QUEUE);
        let Some(Most(most)) = self.most else {
            let mut queues = queues_with(&app.open_to_read().await?, name).await?;
            queues.retain(|it| self.queue.is_none() || it.queue == name);
            let (heading, rows) =
                (["QUEUE", "PARALLEL", "RUNNING", "WAITING", "STATE"], queues.iter().map(row));
            return app.out.list(&queues, heading, rows.collect(), "").map(|()| Exit::Done);
        };
        let queue = app.open_or_create().await?;
        let limit = queue.limit(name).await?.any_number_running();
        queue.set_limit(name, most.map_or(limit, |most| limit.running(most))).await?;
        let result = queues_with(&queue, name).await?.into_iter().find(|it| it.queue == name);
        let count = most.map_or("any number of tasks".into(), |most| counted(most, "task"));
        app.out
            .json_or_line(&result, format_args!("queue {} runs {count} at once", one_line(name)))?;
        if let Some(most) = most {
            note_if_beyond_workers(app, &queue, most).await?;
        }
        Ok(Exit::Done)
    }
}

/// Every named queue, and the one with this name even if it has never been used.
async fn queues_with(queue: &Queue, name: &str) -> Result<Vec<NamedQueue>> {
    let view = |name: &str, info: &QueueInfo| NamedQueue {
        queue: name.to_owned(),
        parallel: info.limit().most_running(),
        running: info.counts().of(State::Running),
        waiting: info.counts().of(State::Enqueued) + info.counts().of(State::Blocked),
        paused: info.is_paused(),
    };
    let mut queues = Vec::from_iter(queue.queues().await?.iter().map(|it| view(it.name(), it)));
    if let Err(place) = queues.binary_search_by_key(&name, |it| &it.queue) {
        queues.insert(place, view(name, &QueueInfo::default()));
    }
    Ok(queues)
}

fn row(queue: &NamedQueue) -> [String; 5] {
    let most = queue.parallel.map_or("any".into(), |most| most.to_string());
    let state = if queue.paused { "paused" } else { "" };
    [queue.queue.clone(), most, queue.running.to_string(), queue.waiting.to_string(), state.into()]
}

async fn note_if_beyond_workers(app: &App, queue: &Queue, most: u32) -> Result<()> {
    let workers = queue.workers().await?;
    let alive = workers.iter().filter(|worker| worker.is_alive());
    let room = alive.map(|worker| worker.concurrency()).fold(0, usize::saturating_add);
    if room == 0 && most > default_concurrency() {
        app.out.note(format_args!(
            "note: a worker takes only {} at once on this machine, unless it or its service is given `--concurrency {most}`",
            counted(default_concurrency(), "task")
        ));
    } else if (1..most as usize).contains(&room) {
        app.out.note(format_args!(
            "note: the live workers take only {} at once; for the rest, start `{}`",
            counted(room, "task"),
            app.command(format_args!("worker --concurrency {}", most as usize - room))
        ));
    }
    Ok(())
}

fn most(typed: &str) -> Result<Most> {
    if typed.eq_ignore_ascii_case("any") {
        return Ok(Most(None));
    }
    let most = typed.parse().ok().filter(|&most| most > 0);
    most.map(|most| Most(Some(most)))
        .context("give a number from 1 up, or `any`; `pause --queue` lets none start")
}
