//! Starting deployed workflows for files, requests and reboots.
//!
//! Each start is one commit with a record that says what it was for, and is refused if that record has changed. So any
//! number of processes can fire the triggers, and a crash neither loses a start nor repeats one.

mod changes;
mod folders;
mod listing;
mod reboot;
mod schedules;
mod stored;
mod watch;
mod webhook;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use workchain::{Batch, Queue};

pub use self::listing::Trigger;
pub(crate) use self::stored::{Starters, trigger_of};
use self::watch::Watcher;
pub use self::webhook::{Delivery, Webhook, WebhookRefusal};
use crate::Result;

/// How soon a workflow that has just been deployed is watched.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Fires the `watch` and `reboot` triggers of a queue's deployed workflows. For `webhook` triggers,
/// use [`Webhook`].
#[derive(Debug)]
pub struct Triggers {
    queue: Queue,
    /// By the name of the workflow.
    watchers: HashMap<String, Watcher>,
    /// The last problem that was logged for each workflow.
    problems: HashMap<String, String>,
}

/// Commits a batch that can add or remove triggers, and has the system start a worker if they need one.
pub(crate) async fn commit(queue: &Queue, batch: Batch) -> Result<()> {
    queue.commit(batch).await?;
    // The batch is stored, so this is no failure of it. The next worker that is woken tries again.
    if queue.path().is_some()
        && let Err(error) = Triggers::update_wake_up(queue).await
    {
        tracing::warn!(%error, "could not tell the queue whether its triggers need a worker");
    }
    Ok(())
}

impl Triggers {
    /// Creates a `Triggers` for this queue.
    pub fn of(queue: &Queue) -> Self {
        Self { queue: queue.clone(), watchers: HashMap::new(), problems: HashMap::new() }
    }

    /// Returns whether any enabled workflow has a `watch` trigger, which needs a running worker.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue).
    pub async fn any_watch(queue: &Queue) -> Result<bool> {
        Ok(Trigger::all(queue).await?.iter().any(|it| it.enabled && it.trigger_type == "watch"))
    }

    /// Tells the queue that it [needs a worker](Queue::set_worker_needed) if there is
    /// [any watch](Self::any_watch) and none otherwise, and returns whether it does.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue).
    pub async fn update_wake_up(queue: &Queue) -> Result<bool> {
        let mut is_needed = Self::any_watch(queue).await?;
        loop {
            queue.set_worker_needed(is_needed).await?;
            // Another process may have changed the workflows meanwhile.
            if Self::any_watch(queue).await? == is_needed {
                return Ok(is_needed);
            }
            is_needed = !is_needed;
        }
    }

    /// Keeps firing the triggers until the future is dropped. Run this alongside a long-running worker.
    pub async fn run(mut self) -> Infallible {
        loop {
            let began = Instant::now();
            if let Err(error) = self.look().await {
                tracing::warn!(%error, "could not fire the triggers");
            }
            let pause = self.watchers.values().map(Watcher::pause).min().unwrap_or(LONGEST_PAUSE);
            let listing_time: Duration = self.watchers.values().map(Watcher::listing_time).sum();
            // Listing large folders takes at most a fiftieth of the time.
            tokio::time::sleep(pause.max(listing_time * 50).saturating_sub(began.elapsed())).await;
        }
    }

    /// Fires the triggers for the files that are there now, and returns how many runs it started.
    /// Use this with a worker that exits when it is idle.
    ///
    /// It waits for new files to settle, but not for files that keep changing.
    ///
    /// # Errors
    /// The same as for [`look`](Self::look).
    pub async fn fire_once(mut self) -> Result<usize> {
        let started = self.look().await?;
        let Some(settled) = self.watchers.values().filter_map(Watcher::all_settled_at).max() else {
            return Ok(started);
        };
        let wait = settled.duration_since(self.queue.now()).unwrap_or_default();
        tokio::time::sleep(wait + Duration::from_millis(2)).await;
        Ok(started + self.look().await?)
    }

    /// Checks the triggers once, and returns how many runs it started.
    ///
    /// A file starts a run if it is unchanged since an earlier call, and its `settle` time has
    /// passed on the queue's clock. If a folder cannot be read, that is only logged.
    ///
    /// # Errors
    /// [`Error::Queue`](crate::Error::Queue).
    pub async fn look(&mut self) -> Result<usize> {
        let (queue, mut started) = (&self.queue, 0);
        let mut earlier = std::mem::take(&mut self.watchers);
        for (name, starters) in Starters::all(queue).await? {
            if !queue.definition(&name).await?.is_some_and(|saved| saved.is_enabled()) {
                continue;
            }
            let mut watcher = earlier.remove(&name).filter(|it| it.starters == starters);
            let fired = async {
                started += reboot::fire(queue, &name, &starters).await?;
                if !starters.triggers.watch.is_empty() {
                    let watcher = watcher.get_or_insert_with(|| Watcher::new(starters.clone()));
                    started += watcher.look(queue, &name).await?;
                }
                Result::<()>::Ok(())
            };
            match fired.await.map_err(|error| format!("{:#}", anyhow::Error::from(error))) {
                Ok(()) => drop(self.problems.remove(&name)),
                Err(problem) if self.problems.get(&name) == Some(&problem) => {}
                Err(problem) => {
                    tracing::error!("a trigger of {name} could not fire: {problem}");
                    self.problems.insert(name.clone(), problem);
                }
            }
            self.watchers.extend(watcher.map(|watcher| (name, watcher)));
        }
        Ok(started)
    }
}
