//! `workchain deploy`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use serde_json::json;
use workchain::Queue;
use workchain_flow::operations::Time;
use workchain_flow::{
    Deployment, Flow, Predecessor, Relation, Trigger, Workflow, counted, native_quoted,
};

use crate::app::{App, Exit};
use crate::output::{one_line, zoned_time};

/// How often a deploy starts over because another process changed the same workflows.
const MAX_CONFLICTS: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The workflow files. Either all of them are deployed or none is
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Deploy each file under the name that it has now. This replaces a workflow of that name from
    /// another file, and keeps any workflow that the file was deployed as before
    #[arg(long)]
    force: bool,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let flow = Flow::new();
        let workflows =
            self.files.iter().map(|file| flow.load(file)).collect::<Result<Vec<_>, _>>()?;
        let mut names = HashSet::new();
        if let Some(second) = workflows.iter().find(|workflow| !names.insert(workflow.name())) {
            bail!("two of the files are called `{}`; give one a `name`", second.name());
        }
        let queue = app.open_or_create().await?;
        let mut conflicts = 0;
        let (versions, notes) = loop {
            let mut deployment = Deployment::new(&queue, &workflows).await?;
            let notes = match self.force {
                true => Vec::new(),
                false => follow_moves(app, &flow, &queue, &workflows, &mut deployment).await?,
            };
            match deployment.commit().await {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                versions => break (versions?, notes),
            }
        };
        notes.iter().for_each(|note| app.out.note(note));
        report(app, &queue, &workflows, versions).await.map(|()| Exit::Done)
    }
}

/// Has the deployment rename the workflows whose files have only been renamed, and refuses a file
/// that may be a deployed workflow in any other way. Returns the notes to print after the commit.
async fn follow_moves(
    app: &App,
    flow: &Flow,
    queue: &Queue,
    new: &[Workflow],
    deployment: &mut Deployment<'_>,
) -> Result<Vec<String>> {
    let (mut notes, triggers) = (Vec::new(), Trigger::all(queue).await?);
    let (predecessors, slots) = (flow.predecessors(queue, new).await?, next_slots(queue).await?);
    for Predecessor { of, name, path, relation, .. } in &predecessors {
        let path = path.display();
        let similarity = match relation {
            Relation::Renamed => {
                deployment.rename(flow, name, of).await?;
                notes.push(format!("note: {path} has moved, so {name} is now {of}"));
                continue;
            }
            Relation::SameName => bail!(
                "`{name}` was deployed from {path}, or an edit of it; give this one another `name`, or replace that with `--force`"
            ),
            Relation::SameFile => {
                format!("{path} is deployed as `{name}`, and now gives the name `{of}`")
            }
            _ => format!("`{of}` looks like `{name}`, whose file {path} is gone"),
        };
        let remedy = match queue.definition(of).await? {
            Some(_) => app.command(format_args!("remove {}", native_quoted(name))),
            None => {
                app.command(format_args!("rename {} {}", native_quoted(name), native_quoted(of)))
            }
        };
        if slots.contains_key(name) || triggers.iter().any(|it| it.workflow == *name && it.enabled)
        {
            let what = if slots.contains_key(name) { "schedule" } else { "trigger" };
            bail!(
                "{similarity}, and the {what} of `{name}` would go on firing; if they are one workflow, first run `{remedy}`; to keep both, give `--force`"
            );
        }
        let removal = app.command(format_args!("remove {}", native_quoted(name)));
        notes.push(format!("note: {similarity}; `{name}` stays until `{removal}`"));
    }
    Ok(notes)
}

fn in_words(trigger: &Trigger) -> String {
    let path = trigger.path.as_deref().unwrap_or_default();
    match (trigger.trigger_type, trigger.waiting) {
        ("watch", Some(count @ 1..)) => {
            format!(
                "a worker watches {path}, and starts with the {} there",
                counted(count, "new file")
            )
        }
        ("watch", ..) => format!("a worker watches {path}"),
        ("webhook", ..) => format!("`workchain serve` takes its webhook at POST {path}"),
        _ => "a worker starts it after each boot".to_owned(),
    }
}

/// The next slot of each deployed workflow that has one, by name.
async fn next_slots(queue: &Queue) -> Result<HashMap<String, SystemTime>> {
    let mut slots = HashMap::new();
    for schedule in queue.schedules().await? {
        if let Some((name, slot)) = schedule.definition().zip(schedule.next_slot()) {
            slots.entry(name.to_owned()).and_modify(|next| *next = slot.min(*next)).or_insert(slot);
        }
    }
    Ok(slots)
}

async fn report(
    app: &App,
    queue: &Queue,
    workflows: &[Workflow],
    versions: Vec<u32>,
) -> Result<()> {
    let (slots, mut triggers) = (next_slots(queue).await?, Trigger::all(queue).await?);
    let has_wake_up = queue.wake_up().await?.is_some();
    let provided = if has_wake_up { "" } else { ", if a worker is alive" };
    for (name, version) in workflows.iter().map(Workflow::name).zip(versions) {
        let next = slots.get(name).copied();
        let when = next
            .map(|next| format!("; its next slot is {}{provided}", zoned_time(next)))
            .unwrap_or_default();
        let mut own = Vec::from_iter(triggers.extract_if(.., |trigger| trigger.workflow == name));
        for trigger in &mut own {
            trigger.examine(queue).await?;
        }
        let result = json!({ "name": name, "version": version, "next_slot": next.map(Time::from), "triggers": own });
        app.out.json_or_line(&result, format_args!("{name} is at version {version}{when}"))?;
        for trigger in &own {
            app.out.line(format_args!("  {}", one_line(&in_words(trigger))));
            if let Some(problem) = &trigger.problem {
                app.out.note(format_args!("note: {}", one_line(problem)));
            }
        }
    }
    Ok(())
}
