//! `workchain backup`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::app::{App, Exit};
use crate::full_disk;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The SQLite file to create. The backup does not include the run folders
    to: PathBuf,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open_to_read().await?;
        let copied = queue.backup(&self.to).await;
        copied.map_err(|error| full_disk::in_backup(queue.path(), &self.to, error))?;
        let to = self.to.to_string_lossy();
        app.out
            .json_or_line(&json!({ "backup": to }), format_args!("copied the queue to {to}"))
            .map(|()| Exit::Done)
    }
}
