//! Setting and reading the alerts of a whole queue.

use std::path::{Path, PathBuf};

use serde::Serialize;
use workchain::{Queue, RunId};

use crate::operations::without_passwords;
use crate::run::queue_alerts::{RECORD, Stored, run_about, stored};
use crate::{Flow, Result, load};

/// The alerts that are sent about every run of a workflow or an added command, beside the run's own.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct QueueAlerts {
    /// The file that they were read from.
    pub file: PathBuf,
    /// Its text, with the passwords of URLs hidden.
    pub text: String,
    /// How many alerts it has.
    pub count: usize,
    #[serde(skip)]
    stored: Stored,
}

impl Flow {
    /// Reads and checks a file that has `alerts` and no tasks. It can also have `secrets`, `env` and `dotenv`.
    ///
    /// # Errors
    /// Those of [`load`](Self::load).
    pub fn load_alerts(&self, path: impl AsRef<Path>) -> Result<QueueAlerts> {
        let workflow = load::load_alerts(&self.registry, path.as_ref())?;
        let (path, text) =
            (workflow.source().path().to_owned(), workflow.source().text().to_owned());
        Ok(Stored { settings: workflow.settings, body: workflow.body, path, text }.into())
    }
}

impl From<Stored> for QueueAlerts {
    fn from(stored: Stored) -> Self {
        let (file, text) = (stored.path.clone(), without_passwords(&stored.text));
        Self { file, text, count: stored.body.alerts.len(), stored }
    }
}

/// Each of these can fail with [`Error::Queue`](crate::Error::Queue).
impl QueueAlerts {
    /// Those that the queue has.
    pub async fn of(queue: &Queue) -> Result<Option<Self>> {
        Ok(stored(queue).await?.map(Self::from))
    }

    /// Makes them the queue's, in place of any others. They hold for the runs that start from then on.
    pub async fn set(&self, queue: &Queue) -> Result<()> {
        match self.count {
            0 => Self::remove(queue).await.map(drop),
            _ => Ok(queue.set_record(RECORD, &self.stored).await?),
        }
    }

    /// Removes the queue's alerts, and returns whether it had any.
    pub async fn remove(queue: &Queue) -> Result<bool> {
        Ok(queue.remove_record(RECORD).await?)
    }

    /// The run that sends them about another, for a worker that takes only the runs which it has reserved.
    pub async fn run_about(queue: &Queue, run: RunId) -> Result<Option<RunId>> {
        Ok(run_about(queue, run).await?)
    }
}
