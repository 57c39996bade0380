//! `workchain signal`.

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use serde_json::value::RawValue;
use workchain::{Recipient, Signal, Signalled};

use crate::app::{App, Exit};
use crate::output::one_line;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The job's id, the id of its run, or its unique name
    to: String,
    /// The name of the signal
    name: String,
    /// The signal's payload, as JSON
    #[arg(default_value = "null", allow_negative_numbers = true, value_parser = payload)]
    payload: Box<RawValue>,
    /// Send nothing if the job has already received a signal with this key
    #[arg(long)]
    key: Option<String>,
    /// Read TO as a unique name even if it is a number
    #[arg(long)]
    unique: bool,
}

fn payload(typed: &str) -> Result<Box<RawValue>> {
    serde_json::from_str(typed)
        .ok()
        .context("this is not JSON; write text in two pairs of quotes, as '\"yes\"'")
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let to = match self.to.trim().parse().ok().filter(|_| !self.unique) {
            Some(id) => app.operations(&queue).recipient(id, &self.name).await?,
            None => Recipient::from(self.to.as_str()),
        };
        let shown = match &to {
            Recipient::Work(id) => format!("job {id}"),
            _ => format!("the job named {}", one_line(&self.to)),
        };
        let signal =
            self.key.into_iter().fold(Signal::new(to, &self.name, self.payload), Signal::key);
        let (name, to) = (one_line(&self.name), shown);
        let (stored, line) = match queue.send(signal).await? {
            Signalled::Stored => (true, format!("sent {name} to {to}")),
            Signalled::Duplicate => (
                false,
                format!("{to} has already received a signal with that key, so nothing was sent"),
            ),
            _ => bail!("{to} has finished, so the signal was not sent"),
        };
        app.out.json_or_line(&json!({ "stored": stored }), line).map(|()| Exit::Done)
    }
}
