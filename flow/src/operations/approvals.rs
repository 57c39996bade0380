//! The questions that `approval` tasks ask, and answering them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use workchain::{Filter, Listing, Signal, Signalled, StepInfo, StepKind, WorkId, WorkInfo};

use super::{Operations, Time, without_passwords};
use crate::approval::{APPROVAL, Question, StoredAnswer, round_of};
use crate::file::kind_of;
use crate::{Error, Result, Role};

/// The latest question of an `approval` task, with its answer if it has one.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Approval {
    /// The id of the task.
    pub task: i64,
    /// The name of the task.
    pub name: String,
    /// The id of the task's run.
    pub run: i64,
    /// The question that the person is asked.
    pub question: String,
    /// The fields of the answer, each with its default. A field without a default must be given.
    pub fields: BTreeMap<String, Option<String>>,
    /// A number that rises each time the task is retried and so asks again.
    pub round: u32,
    /// When the question was asked.
    pub asked_at: Time,
    /// When the question times out, if the task has a timeout.
    pub until: Option<Time>,
    /// Whether the question can be answered now.
    pub open: bool,
    /// The answer, if one has been given.
    pub answer: Option<GivenAnswer>,
}

/// An answer that has been given.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct GivenAnswer {
    /// `true` for an approval, and `false` for a rejection.
    pub approved: bool,
    /// The value of each field.
    pub fields: BTreeMap<String, String>,
    /// The note that the person added.
    pub note: Option<String>,
    /// When the answer was given.
    pub at: Time,
}

/// The values that are sent with an approval or a rejection.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    /// Values for the question's fields.
    pub fields: BTreeMap<String, String>,
    /// A note to store with the answer.
    pub note: Option<String>,
    /// If this is given, the answer is refused unless the question still has this `round`.
    pub round: Option<u32>,
}

impl Operations {
    /// Returns the latest question of a task, or `None` if the task is not an `approval` or has not
    /// asked yet.
    pub async fn approval(&self, task: &WorkInfo) -> Result<Option<Approval>> {
        Ok(self.question(task).await?.map(|(_, approval)| approval))
    }

    /// Returns the oldest unanswered questions of the tasks that match.
    pub async fn open_approvals(
        &self,
        among: impl Into<Filter>,
        max: usize,
    ) -> Result<Vec<Approval>> {
        // The count is stored, while a search may have to read every task of a large run.
        if self.count_open_approvals().await? == 0 {
            return Ok(Vec::new());
        }
        let parked = Listing::new(among.into().kind(kind_of(APPROVAL)).parked()).limit(max);
        let mut open = Vec::new();
        for task in self.queue.list(parked).await? {
            open.extend(self.approval(&task).await?.filter(|approval| approval.open));
        }
        Ok(open)
    }

    /// Returns how many questions are waiting for an answer.
    pub async fn count_open_approvals(&self) -> Result<u64> {
        Ok(self.queue.counts(Filter::all().kind(kind_of(APPROVAL)).parked()).await?.total())
    }

    /// Approves an `approval` task, so that it succeeds. The answer is on disk when this returns.
    /// Only the first answer counts.
    ///
    /// # Errors
    /// [`Error::NotAsking`] if the task is not waiting for an answer. [`Error::Invalid`] if a field
    /// is unknown, or if a required field has no value. Also the errors of
    /// [`find_task`](Self::find_task).
    pub async fn approve(&self, task: i64, answer: Answer) -> Result<()> {
        self.answer(task, true, answer).await
    }

    /// Rejects an `approval` task, so that it fails. A retry of the task asks the question again.
    ///
    /// # Errors
    /// The same as for [`approve`](Self::approve).
    pub async fn reject(&self, task: i64, answer: Answer) -> Result<()> {
        self.answer(task, false, answer).await
    }

    async fn answer(
        &self,
        id: i64,
        approved: bool,
        Answer { fields, note, round }: Answer,
    ) -> Result<()> {
        let task = self.find_task(id).await?;
        let refuse = |reason: &str| {
            Err(Error::NotAsking { task: task.label().into(), reason: reason.into() })
        };
        let (question, approval) = match self.question(&task).await? {
            Some(asked) => asked,
            None if Role::of(&task) != Role::Task(APPROVAL) => {
                return refuse("it is not an `approval` task");
            }
            None => return refuse(&format!("it has not asked, and {}", self.why(&task).await?)),
        };
        match approval.answer {
            _ if round.is_some_and(|round| round != approval.round) => {
                return refuse("it has asked a new question since");
            }
            Some(GivenAnswer { approved: true, .. }) => {
                return refuse("it has been approved already");
            }
            Some(_) => return refuse("it has been rejected already"),
            None if !approval.open && !task.state().is_finished() && !task.is_stopping() => {
                return refuse("it has timed out");
            }
            None if !approval.open => return refuse(&format!("it {}", self.why(&task).await?)),
            None => {}
        }
        let note = note.filter(|note| !note.trim().is_empty());
        let answer = question.complete(StoredAnswer { approved, fields, note })?;
        let signal = Signal::new(task.id(), question.signal(), answer).key(question.signal());
        match self.queue.send(signal).await? {
            Signalled::Stored if self.has_timed_out(task.id(), &question).await? => {
                refuse("it has timed out")
            }
            Signalled::Stored => Ok(()),
            Signalled::Duplicate => refuse("it has been answered already"),
            _ => refuse("it has finished"),
        }
    }

    async fn has_timed_out(&self, task: WorkId, question: &Question) -> Result<bool> {
        let steps = self.queue.steps(task, 0, usize::MAX).await?;
        Ok(steps.iter().any(|step| step.name() == question.signal() && step.has_timed_out()))
    }

    async fn question(&self, task: &WorkInfo) -> Result<Option<(Question, Approval)>> {
        if Role::of(task) != Role::Task(APPROVAL) || !task.has_steps() {
            return Ok(None);
        }
        let Some(task) = self.queue.get(task.id()).await? else { return Ok(None) };
        let last = self.queue.steps(task.id(), task.step_count().saturating_sub(2), 2).await?;
        let Some(place) = last.iter().rposition(|step| step.kind() == StepKind::Code) else {
            return Ok(None);
        };
        let (question, end): (Question, _) = (last[place].value()?, last.get(place + 1));
        let is_current = question.round == round_of(&task);
        let is_live = !task.state().is_finished() && !task.is_stopping();
        if !is_current {
            // It has been retried, and has not asked again.
            return Ok(None);
        }
        let until = task.pending_steps().find_map(|step| step.until());
        let hidden = |text: &String| without_passwords(text);
        let approval = Approval {
            task: task.id().into(),
            name: without_passwords(task.label()),
            run: task.run().into(),
            question: hidden(&question.text),
            fields: question
                .fields
                .iter()
                .map(|(name, it)| (name.clone(), it.as_ref().map(hidden)))
                .collect(),
            round: question.round,
            asked_at: last[place].ended_at().into(),
            until: until.map(Time::from),
            open: is_live && end.is_none() && until.is_none_or(|until| until >= self.queue.now()),
            answer: end.and_then(given_in),
        };
        Ok(Some((question, approval)))
    }
}

fn given_in(step: &StepInfo) -> Option<GivenAnswer> {
    let (at, StoredAnswer { approved, fields, note }) =
        (step.signal()?.1.into(), step.value().ok()?);
    let fields =
        fields.into_iter().map(|(name, value)| (name, without_passwords(&value))).collect();
    Some(GivenAnswer { approved, fields, note: note.as_deref().map(without_passwords), at })
}
