//! `workchain deploy`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;
use workchain_flow::{Flow, Source};

use crate::app::{App, Exit};
use crate::output::{timestamp, zoned_clock};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also replace a workflow of the same name that came from another file
    #[arg(long)]
    force: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let flow = Flow::new();
        let workflows =
            self.files.iter().map(|file| flow.load(file)).collect::<Result<Vec<_>, _>>()?;
        for (place, workflow) in workflows.iter().enumerate() {
            if workflows[..place].iter().any(|earlier| earlier.name() == workflow.name()) {
                bail!("two of the files are called `{}`; give one a `name`", workflow.name());
            }
        }
        let queue = app.open_or_create().await?;
        for saved in if self.force { Vec::new() } else { queue.definitions().await? } {
            let Some(workflow) = workflows.iter().find(|it| it.name() == saved.name()) else {
                continue;
            };
            let (name, old) = (saved.name(), queue.version(saved.name(), saved.version()).await?);
            // Another file is another workflow, unless this one has moved from there.
            let is_other =
                |old: &Source| old.path() != workflow.source().path() && old.path().exists();
            if let Some(old) = Source::of(&old).filter(is_other) {
                bail!(
                    "`{name}` was deployed from {}, or an edit of it; give this one another `name`, or replace that with `--force`",
                    old.path().display()
                );
            }
        }
        for workflow in &workflows {
            let (name, version) = (workflow.name(), workflow.deploy(&queue).await?);
            let next = queue
                .schedules()
                .await?
                .iter()
                .find(|schedule| schedule.name() == name)
                .and_then(|schedule| schedule.next_slot());
            let when = next
                .map(|next| {
                    format!("; its next slot is {}, if a worker is alive", zoned_clock(next))
                })
                .unwrap_or_default();
            let answer =
                json!({ "name": name, "version": version, "next_slot": next.map(timestamp) });
            app.out.either(&answer, format_args!("{name} is at version {version}{when}"))?;
        }
        Ok(Exit::Done)
    }
}
