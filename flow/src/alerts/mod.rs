//! Deciding which alerts to send, and the channels that come with the crate.

#[cfg(feature = "email")]
mod email;
mod output;
mod router;
#[cfg(feature = "http")]
mod webhook;

use workchain::Failure;

#[cfg(feature = "email")]
pub(crate) use self::email::Email;
pub(crate) use self::router::AlertRouter;
#[cfg(feature = "http")]
pub(crate) use self::webhook::{Slack, Webhook};
use crate::run::{Alert, AlertChannel, Process, Task};
use crate::tasks::{Command, PowerShell, Shell};

/// A process whose environment describes the alert.
async fn process_for<'a>(alert: &Alert, task: &'a Task) -> Result<Process<'a>, Failure> {
    Ok((task.process().await?)
        .env("WORKCHAIN_ALERT", &alert.message)
        .env("WORKCHAIN_ALERT_EVENT", &alert.event)
        .env("WORKCHAIN_ALERT_OUTPUT", alert.output.as_deref().unwrap_or_default())
        .env("WORKCHAIN_ALERT_TASK", alert.task.as_deref().unwrap_or_default())
        .env("WORKCHAIN_ALERT_ERROR", alert.error.as_deref().unwrap_or_default()))
}

impl AlertChannel for Command {
    const NAME: &'static str = "command";

    fn check(&self) -> Result<(), crate::Mistake> {
        crate::TaskType::check(self)
    }

    async fn send(self, alert: Alert, task: &Task) -> Result<(), Failure> {
        self.run_in(process_for(&alert, task).await?, task).await
    }
}

impl AlertChannel for Shell {
    const NAME: &'static str = "shell";

    async fn send(self, alert: Alert, task: &Task) -> Result<(), Failure> {
        self.run_in(process_for(&alert, task).await?, task).await
    }
}

impl AlertChannel for PowerShell {
    const NAME: &'static str = "powershell";

    async fn send(self, alert: Alert, task: &Task) -> Result<(), Failure> {
        self.run_in(process_for(&alert, task).await?).await
    }
}
