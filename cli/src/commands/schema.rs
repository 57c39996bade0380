//! `workchain schema`.

use anyhow::Result;
use workchain_flow::Flow;

use crate::app::{App, Exit};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub fn run(self, app: &App) -> Result<Exit> {
        app.out.json(&Flow::new().schema()).map(|()| Exit::Done)
    }
}
