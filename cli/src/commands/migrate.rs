//! `workchain migrate`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;
use workchain::{Filter, Queue, Service};
use workchain_flow::{Files, HOLDS_SECRETS, counted};

use crate::app::{App, Exit};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The destination: a postgres:// URL or the path of a file. It must not hold a queue yet
    #[arg(long, value_name = "URL")]
    to: PathBuf,
    /// Also move commands from `add` whose stored variables look like secrets
    #[arg(long)]
    with_secrets: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (old, is_to_server) = (app.open().await?, self.to.to_string_lossy().contains("://"));
        let with_secrets = old.counts(Filter::all().tag(HOLDS_SECRETS)).await?.total();
        if with_secrets > 0 && old.path().is_some() && is_to_server && !self.with_secrets {
            bail!(
                "the queue has {} with variables that look like secrets; remove them with `{}` once they have finished, or give `--with-secrets`",
                counted(with_secrets, "added command"),
                app.command("prune --older-than 0")
            );
        }
        let schedules = old.schedules_tagged(HOLDS_SECRETS).await?;
        if !schedules.is_empty() && old.path().is_some() && is_to_server && !self.with_secrets {
            bail!(
                "these scheduled commands have variables that look like secrets: {}; `remove` them and add them again on the server, or give `--with-secrets`",
                schedules.join(", ")
            );
        }
        Files::of(&old).end_orphans().await?;
        let wake_up = old.wake_up().await?;
        old.move_to(&self.to).await?;
        let builder = if is_to_server { Queue::builder() } else { app.builder()? };
        let new = builder.must_exist().open(&self.to).await?;
        Files::of(&old).move_to(&Files::of(&new))?;

        if let Some(name) = wake_up.as_ref().map(|it| it.name()) {
            let done = match Service::new(name).uninstall() {
                Ok(()) => "has been removed",
                Err(_) => "could not be removed",
            };
            app.out.note(format_args!("note: the service `{name}` of the old queue {done}; run `service install` for the new one"));
        }

        let (counts, to) = (old.counts(Filter::all()).await?, new.address());
        let (tasks, unfinished) = (counts.total(), counts.unfinished());
        let (workflows, schedules) = (old.definitions().await?.len(), old.schedules().await?.len());
        app.out.json_or_line(
            &json!({ "to": to, "tasks": tasks, "unfinished": unfinished, "definitions": workflows, "schedules": schedules }),
            format_args!(
                "moved {} ({unfinished} unfinished), {} and {} to {to}, and checked the copy\n\
                 give that as --db or WORKCHAIN_DB from now on; {} can only be read",
                counted(tasks, "task"),
                counted(workflows, "workflow"),
                counted(schedules, "schedule"),
                old.address(),
            ),
        )?;
        Ok(Exit::Done)
    }
}
