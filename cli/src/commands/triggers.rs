//! `workchain triggers`.

use anyhow::Result;
use workchain_flow::{Trigger, counted};

use crate::app::{App, Exit};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open_to_read().await?;
        let mut triggers = Trigger::all(&queue).await?;
        for trigger in &mut triggers {
            trigger.examine(&queue).await?;
        }
        let (heading, rows) = (["NAME", "TRIGGER", "PATH", "NOTE"], triggers.iter().map(row));
        app.out.list(&triggers, heading, rows.collect(), "no triggers").map(|()| Exit::Done)
    }
}

fn row(trigger: &Trigger) -> [String; 4] {
    let note = match (&trigger.problem, trigger.waiting) {
        _ if !trigger.enabled => "disabled".to_owned(),
        (Some(problem), _) => problem.clone(),
        (None, Some(count @ 1..)) => counted(count, "new file"),
        _ => String::new(),
    };
    let path = trigger.path.clone().unwrap_or_default();
    [trigger.workflow.clone(), trigger.trigger_type.to_owned(), path, note]
}
