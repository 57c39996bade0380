//! `workchain alerts`.

use std::path::PathBuf;

use anyhow::Result;
use workchain_flow::{Flow, QueueAlerts, counted};

use crate::app::{App, Exit};
use crate::output::one_line;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A file with an `alerts` key, written as in a workflow, and no tasks. Without a file, the
    /// queue's current alerts are shown
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Remove the queue's alerts
    #[arg(long, conflicts_with = "file")]
    remove: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let alerts = match &self.file {
            Some(file) => {
                let alerts = Flow::new().load_alerts(file)?;
                alerts.set(&app.open_or_create().await?).await?;
                Some(alerts).filter(|alerts| alerts.count > 0)
            }
            None if self.remove => QueueAlerts::remove(&app.open().await?).await.map(|_| None)?,
            None => QueueAlerts::of(&app.open_to_read().await?).await?,
        };
        let line = alerts.as_ref().map_or("the queue has no alerts".to_owned(), |alerts| {
            let (count, file) = (counted(alerts.count, "alert"), alerts.file.display());
            format!("every run of the queue has {count}, from {file}")
        });
        app.out.json_or_line(&alerts, line)?;
        let shown = alerts.iter().filter(|_| self.file.is_none());
        shown.flat_map(|alerts| alerts.text.lines()).for_each(|line| app.out.line(one_line(line)));
        Ok(Exit::Done)
    }
}
