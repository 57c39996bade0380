//! Why a task is in its state, in words.

use std::time::SystemTime;

use workchain::{Condition, State, Waiting, WorkId, WorkInfo};

use super::{Operations, Time, without_passwords};
use crate::Result;
use crate::stored::{Role, awaited_by, is_polled, was_up_to_date};
use crate::text::counted;

/// How many of the tasks that a task waits for are named.
const MAX_NAMES: usize = 3;

impl Operations {
    /// Explains why a task is in its current state. The text is a clause to put after the task's
    /// name, such as `failed because fetch did` or `waits for load`.
    pub async fn why(&self, work: &WorkInfo) -> Result<String> {
        let cause = match work.cause() {
            Some(cause) => Some(self.name(work, cause).await?),
            None => None,
        };
        Ok(without_passwords(&match (work.state(), cause) {
            (State::Succeeded, _) if was_up_to_date(work) => {
                "was up to date, so it counts as succeeded without having run".to_owned()
            }
            (State::Skipped, None) if work.started_at().is_some() => match Role::of(work) {
                Role::Foreign => "was skipped by its handler".to_owned(),
                _ => "was skipped, because its `if` did not hold".to_owned(),
            },
            (State::Succeeded, _) => "has succeeded".to_owned(),
            (State::Skipped, Some(cause)) => {
                format!("was skipped, because {cause} chose another branch")
            }
            (State::Skipped, None) => {
                "was skipped, because the tasks that it needs did not end as its `when` asks"
                    .to_owned()
            }
            (State::Failed, Some(cause)) => format!("failed because {cause} did"),
            (State::Failed, None) => format!(
                "failed after {} ({})",
                counted(work.attempts(), "attempt"),
                work.error().unwrap_or("no error was kept")
            ),
            (State::Cancelled, Some(cause)) => format!("was cancelled along with {cause}"),
            (State::Cancelled, None) => "was cancelled".to_owned(),
            _ => self.why_waiting(work, &self.queue.why(work.id()).await?).await?,
        }))
    }

    /// Works like [`why`](Self::why), for an unfinished task whose reasons for waiting you have
    /// already read.
    pub async fn why_waiting(&self, work: &WorkInfo, reasons: &[Waiting]) -> Result<String> {
        if work.pending_steps().next().is_some() {
            return self.why_parked(work).await;
        }
        let awaited = match is_polled(work) {
            true => self.queue.get(work.id()).await?.as_ref().and_then(awaited_by),
            false => None,
        };
        // The wait wrote this time in the workflow's zone, so it is formatted again.
        let awaited = awaited.map(|text| match reasons.first() {
            Some(Waiting::Until(due)) if text.starts_with("waits until ") => {
                format!("waits until {}", self.format_time(*due))
            }
            _ => text,
        });
        let mut clauses = Vec::from_iter(awaited.clone());
        for reason in reasons {
            if awaited.is_none() || !matches!(reason, Waiting::Until(_) | Waiting::Turn) {
                clauses.push(self.clause(work, reason).await?);
            }
        }
        Ok(match (clauses.is_empty(), work.is_stopping()) {
            (true, true) => "was cancelled, and is stopping".to_owned(),
            (true, false) => "is running".to_owned(),
            _ => without_passwords(&clauses.join(" and ")),
        })
    }

    async fn why_parked(&self, work: &WorkInfo) -> Result<String> {
        let (approval, mut clauses) = (self.approval(work).await?, Vec::new());
        for step in work.pending_steps().take(MAX_NAMES) {
            let until = step.until().map(|time| format!(" until {}", self.format_time(time)));
            let until = until.unwrap_or_default();
            clauses.push(match (&approval, step.child(), step.signals()) {
                (Some(approval), ..) => {
                    format!("waits{until} for an answer to {:?}", approval.question)
                }
                (_, Some(child), _) => Waiting::Child(child).to_string(),
                (.., []) => format!("waits{until} in the step {:?}", step.name()),
                (.., signals) => {
                    let names = Vec::from_iter(signals.iter().map(|name| format!("{name:?}")));
                    format!("waits{until} for the signal {}", names.join(" or "))
                }
            });
        }
        let more = work.pending_steps().count() - clauses.len();
        clauses.extend((more > 0).then(|| format!("waits in {more} more of its steps")));
        Ok(without_passwords(&clauses.join(" and ")))
    }

    async fn clause(&self, work: &WorkInfo, reason: &Waiting) -> Result<String> {
        Ok(match reason {
            Waiting::Until(due) => match work.error() {
                Some(error) => format!("is tried again at {} ({error})", self.format_time(*due)),
                None => format!("is due at {}", self.format_time(*due)),
            },
            Waiting::RateLimit(end) => {
                format!("is held by a rate limit until {}", self.format_time(*end))
            }
            Waiting::Parents(parents) => {
                let mut names = Vec::new();
                for &parent in parents.iter().take(MAX_NAMES) {
                    names.push(self.name(work, parent).await?);
                }
                let more = parents.len() - names.len();
                names.extend((more > 0).then(|| format!("{more} more")));
                format!("waits for {}", names.join(", "))
            }
            Waiting::Expansion => "waits for the tasks that it holds".to_owned(),
            Waiting::NoWorker(_)
            | Waiting::DeadWorker
            | Waiting::Condition(Condition::Named { .. })
                if Role::of(work) != Role::Foreign =>
            {
                let groups =
                    work.requires().iter().filter(|it| matches!(it, Condition::Named { .. }));
                let groups: String = groups.map(|group| format!(" --group {group}")).collect();
                let lack = match reason {
                    Waiting::DeadWorker => "has lost its worker",
                    Waiting::Condition(_) => "has no live worker in its group",
                    _ => "has no live worker",
                };
                // The system starts no worker for a group that a live worker merely lacks.
                let wake_up = self.queue.wake_up().await?;
                match wake_up.filter(|_| !matches!(reason, Waiting::Condition(_))) {
                    Some(service) => {
                        let needs = if groups.is_empty() { "" } else { ", which needs" };
                        let name = service.name();
                        format!("{lack} (the service `{name}` starts one{needs}{groups})")
                    }
                    None => format!("{lack} (start one with `{}{groups}`)", self.worker_command),
                }
            }
            other => other.to_string(),
        })
    }

    async fn name(&self, beside: &WorkInfo, id: WorkId) -> Result<String> {
        Ok(match self.queue.list(id).await?.first() {
            Some(work) if work.run() == beside.run() => work.label().to_owned(),
            Some(work) => format!("{} of run {}", work.label(), work.run()),
            None => format!("task {id}"),
        })
    }

    fn format_time(&self, time: SystemTime) -> String {
        let Time(at) = time.into();
        if !self.has_local_times {
            return format!("{at:.0}");
        }
        at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
    }
}
