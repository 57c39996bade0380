//! `workchain rename`.

use anyhow::{Result, bail};
use serde_json::json;
use workchain_flow::{Flow, Source};

use super::remove::refuse_if_depended_on;
use crate::app::{App, Exit};
use crate::target::definition;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The current name of a deployed workflow
    old: String,
    /// The new name
    new: String,
    /// Rename the workflow even if other workflows run it or wait for it by its old name
    #[arg(long)]
    force: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (flow, queue, Self { old, new, force }) = (Flow::new(), app.open().await?, self);
        let version = definition(&queue, &old).await?.version();
        if queue.definition(&new).await?.is_some() {
            bail!("there is a deployed workflow `{new}` already; choose another name");
        }
        if !force {
            refuse_if_depended_on(&queue, &old).await?;
        }
        flow.rename(&queue, &old, &new).await?;
        app.out.json_or_line(
            &json!({ "name": new, "was": old }),
            format_args!("{old} is now {new}"),
        )?;
        if let Some(source) = Source::of(&queue.version(&new, version).await?)
            && source.path().is_file()
            && flow.load(source.path()).is_ok_and(|workflow| workflow.name() == old)
        {
            app.out.note(format_args!(
                "note: {} still gives the name {old}; write `name: {new}` in it before you deploy it again",
                source.path().display()
            ));
        }
        Ok(Exit::Done)
    }
}
