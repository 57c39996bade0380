//! `workchain backup`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::app::{App, Exit};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The SQLite file to make. Run folders are not in it
    to: PathBuf,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        app.open().await?.backup(&self.to).await?;
        let to = self.to.to_string_lossy();
        app.out
            .either(&json!({ "backup": to }), format_args!("copied the queue to {to}"))
            .map(|()| Exit::Done)
    }
}
