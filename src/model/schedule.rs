//! Schedules: what to start, when, and what to do about missed and overlapping slots.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::slots::{Fired, Slots, Timing};
use super::{Chain, Json, Millis, OverlapGroup, Plan, RunId, bounds, json, time};
use crate::{Error, Result};

/// What a schedule does about slots that passed while no worker was alive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Missed {
    /// Run the latest of them.
    #[default]
    Latest,
    /// Run the latest this many (up to 1,000), oldest first. Unless the overlap policy is
    /// [`Parallel`](Overlap::Parallel), they run one at a time.
    All(u32),
    /// Run none. A slot that is at most a minute late is not missed.
    None,
}

/// What a schedule does when a slot comes and its last run has not finished. Under `Skip` and
/// `Wait`, work of that run which is in a backoff is tried again at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Overlap {
    /// Skip the slot.
    #[default]
    Skip,
    /// Start when the earlier runs have finished.
    Wait,
    /// Cancel the earlier run, and start when its handlers have ended.
    Replace,
    /// Start beside it.
    Parallel,
}

/// Starts a chain or a definition again and again. Each slot fires once, however many processes
/// share the queue, and slots fire while some worker is alive or is [woken](crate::Queue::register_wake_up) for them.
///
/// ```
/// use std::time::Duration;
/// use workchain::{Overlap, Schedule, Work};
///
/// let sync = Schedule::every("sync", Duration::from_secs(300)).chain(Work::named("sync"));
/// let report = Schedule::cron("weekday-report", "30 2 * * mon-fri", "Europe/Berlin")
///     .definition("report", serde_json::json!({ "region": "eu" }))
///     .overlap(Overlap::Wait);
/// ```
#[derive(Debug, Clone)]
#[must_use = "a schedule does nothing until it is saved"]
pub struct Schedule {
    name: String,
    timing: Result<Timing>,
    flex: Option<Duration>,
    start: Option<Millis>,
    end: Option<Millis>,
    missed: Missed,
    overlap: Overlap,
    target: Option<Target>,
    zone: Option<String>,
    on_skip: Option<Chain>,
    pub(crate) is_unlisted: bool,
}

#[derive(Debug, Clone)]
enum Target {
    Chain(Chain),
    Definition(String, Result<Option<Json>>),
}

impl Schedule {
    /// Slots at a fixed interval, without drift. The first is when the schedule is first saved,
    /// or at its [start](Self::starting).
    pub fn every(name: impl Into<String>, interval: Duration) -> Self {
        let interval = time::positive_millis("interval", interval);
        let timing =
            interval.map(|interval| Timing::Every { interval, flex: interval, zone: None });
        Self::new(name.into(), timing)
    }

    /// Slots by a cron expression, in an IANA time zone such as `"Europe/Berlin"` or `"UTC"`.
    ///
    /// The expression means what it does in a crontab: five fields, Sunday is 0 or 7, and a day
    /// matches if either day field does. Six fields put seconds first. A fixed time that the
    /// clocks jump over fires at the jump, and one that they repeat fires once. The day fields also
    /// take [`L`, `W` and `#`](crate::guide::schedules#cron), as in `L`, `15W` and `fri#2`.
    pub fn cron(
        name: impl Into<String>,
        expression: impl Into<String>,
        zone: impl Into<String>,
    ) -> Self {
        let timing = Timing::Cron { expression: expression.into(), zone: zone.into() };
        Self::new(name.into(), Ok(timing))
    }

    fn new(name: String, timing: Result<Timing>) -> Self {
        let (missed, overlap) = Default::default();
        Self {
            name,
            timing,
            flex: None,
            start: None,
            end: None,
            missed,
            overlap,
            target: None,
            zone: None,
            on_skip: None,
            is_unlisted: false,
        }
    }

    /// Each slot starts this chain, which cannot use `unique` or `after`.
    pub fn chain(self, chain: impl Into<Chain>) -> Self {
        Self { target: Some(Target::Chain(chain.into())), ..self }
    }

    /// Each slot starts the current version of this definition, with these parameters: an object,
    /// or `()` for none.
    pub fn definition(self, name: impl Into<String>, params: impl Serialize) -> Self {
        let params = json::encode("the parameters", &params);
        Self { target: Some(Target::Definition(name.into(), params)), ..self }
    }

    /// Puts each slot of an interval this long before the interval's end, not at its start.
    pub fn flex(self, flex: Duration) -> Self {
        Self { flex: Some(flex), ..self }
    }

    /// Counts an interval of whole days on the calendar of this IANA zone, so that its slots keep
    /// their time of day when the clocks change. It has no effect on any other schedule.
    pub fn days_in(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Starts this chain when a slot is skipped because the last run has not finished. Of several
    /// skips in a row, only the first starts it.
    pub fn on_skip(self, chain: impl Into<Chain>) -> Self {
        Self { on_skip: Some(chain.into()), ..self }
    }

    /// No slot is earlier than this, and an interval counts from it.
    pub fn starting(self, start: SystemTime) -> Self {
        Self { start: Some(time::instant(start)), ..self }
    }

    /// No slot is later than this.
    pub fn ending(self, end: SystemTime) -> Self {
        Self { end: Some(time::instant(end)), ..self }
    }

    /// What to do about slots that passed while no worker was alive.
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// [`set_schedules`](crate::Queue::set_schedules) saves it as [`schedule`](crate::Queue::schedule)
    /// would, so a later list that lacks it does not remove it.
    pub fn unlisted(self) -> Self {
        Self { is_unlisted: true, ..self }
    }

    /// What to do when a slot comes and the last run has not finished.
    pub fn overlap(self, overlap: Overlap) -> Self {
        Self { overlap, ..self }
    }

    /// The slots later than `after`, without saving anything. An interval with no start counts
    /// from `after`.
    ///
    /// # Errors
    /// Those of [`Queue::schedule`](crate::Queue::schedule) that concern the timing.
    pub fn slots_after(
        &self,
        after: SystemTime,
    ) -> Result<impl Iterator<Item = SystemTime> + use<>> {
        let after = time::instant(after);
        let slots = self.rules()?.slots(after)?;
        let all = std::iter::successors(slots.next(after), move |&slot| slots.next(slot));
        Ok(all.map(time::system_time))
    }

    fn rules(&self) -> Result<Rules> {
        let mut timing = self.timing.clone()?;
        if let Some(asked) = self.flex {
            let Timing::Every { interval, flex, .. } = &mut timing else {
                return Err(Error::invalid("flex", "only an interval has one"));
            };
            *flex = time::positive_millis("flex", asked)?;
            if flex > interval {
                return Err(Error::invalid("flex", "it is longer than the interval"));
            }
        }
        if let Timing::Every { interval, zone, .. } = &mut timing
            && *interval % time::DAY == 0
        {
            zone.clone_from(&self.zone);
        }
        if self.start.zip(self.end).is_some_and(|(start, end)| end < start) {
            return Err(Error::invalid("schedule", "it ends before it starts"));
        }
        if let Missed::All(most) = self.missed {
            bounds::check_positive("catch-up", most as usize)?;
            bounds::check("the catch-up", most as usize, bounds::CATCH_UP_SLOTS, "slots")?;
        }
        let Self { start, end, missed, overlap, .. } = *self;
        Ok(Rules { timing, start, end, missed, overlap, definition: None, on_skip: None })
    }

    pub(crate) fn check(self) -> Result<(String, Rules, Scheduled)> {
        bounds::check_name("schedule name", &self.name)?;
        let mut rules = self.rules()?;
        rules.slots(0)?;
        if let Some(chain) = self.on_skip {
            let plan = serde_json::to_string(&Plan::detached(chain, "schedule")?);
            rules.on_skip = Some(plan.map_err(|error| Error::storage("write a record", error))?);
        }
        let scheduled = match self.target {
            Some(Target::Chain(chain)) => Scheduled::Chain(Plan::detached(chain, "schedule")?),
            Some(Target::Definition(name, params)) => {
                rules.definition = Some(name.clone());
                Scheduled::Definition { name, params: params? }
            }
            None => return Err(Error::invalid("schedule", "give it a chain or a definition")),
        };
        Ok((self.name, rules, scheduled))
    }
}

/// What a schedule starts. It can be large, so it is stored apart from the record.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scheduled {
    Chain(Plan),
    Definition { name: String, params: Option<Json> },
}

impl Scheduled {
    /// Roughly the memory that it holds, in bytes.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Chain(plan) => plan.weight(),
            Self::Definition { params, .. } => params.as_ref().map_or(0, Json::len),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub timing: Timing,
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub missed: Missed,
    pub overlap: Overlap,
    pub definition: Option<String>,
    /// The plan that a skipped slot starts, as JSON, which is read only then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_skip: Option<String>,
}

impl Rules {
    /// `anchor` is what an interval with no start counts from.
    pub(crate) fn slots(&self, anchor: Millis) -> Result<Slots> {
        Slots::new(&self.timing, self.start.unwrap_or(anchor), self.start, self.end)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ScheduleRecord {
    pub rules: Rules,
    pub anchor: Millis,
    #[serde(rename = "gate")]
    pub overlap_group: OverlapGroup,
    pub disabled: bool,
    pub next_at: Option<Millis>,
    pub seen_at: Millis,
    pub fired: Fired,
    pub history: VecDeque<SlotRecord>,
    /// The owners whose lists it is in. It is removed when the last of them drops it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub listed_by: BTreeSet<String>,
}

impl ScheduleRecord {
    const HISTORY: usize = 100;

    pub(crate) fn slots(&self) -> Result<Slots> {
        self.rules.slots(self.anchor)
    }

    pub(crate) fn note(&mut self, first: Millis, last: Millis, outcome: SlotOutcome) {
        if self.history.len() == Self::HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(SlotRecord { first, last, outcome });
    }

    pub(crate) fn amend(&mut self, old: &SlotOutcome, new: SlotOutcome) {
        if let Some(record) = self.history.iter_mut().find(|record| record.outcome == *old) {
            record.outcome = new;
        }
    }
}

/// What became of a slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SlotOutcome {
    /// It started this run.
    Started(RunId),
    /// It passed while no worker was alive, and the [`Missed`] policy skipped it.
    Missed,
    /// An earlier run had not finished, and [`Overlap::Skip`] skipped it.
    Overlapped,
    /// This earlier run was in a backoff, and was tried again at once in the slot's place.
    Retried(RunId),
    /// Its run could not be stored, for this reason.
    Refused(String),
}

impl SlotOutcome {
    /// Its name in lower case.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Started(_) => "started",
            Self::Missed => "missed",
            Self::Overlapped => "overlapped",
            Self::Retried(_) => "retried",
            Self::Refused(_) => "refused",
        }
    }
}

impl std::fmt::Display for SlotOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Started(run) => write!(f, "run {run}"),
            Self::Missed => f.write_str("missed"),
            Self::Overlapped => f.write_str("skipped, as the last run was going"),
            Self::Retried(run) => write!(f, "tried run {run} again"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
        }
    }
}

/// One slot, or several in a row that were skipped together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotRecord {
    first: Millis,
    last: Millis,
    outcome: SlotOutcome,
}

impl SlotRecord {
    /// The slot, or the first of several.
    pub fn slot(&self) -> SystemTime {
        time::system_time(self.first)
    }

    /// The last of several; otherwise the same as [`slot`](Self::slot).
    pub fn last_slot(&self) -> SystemTime {
        time::system_time(self.last)
    }

    /// What became of it.
    pub fn outcome(&self) -> &SlotOutcome {
        &self.outcome
    }
}

/// A stored schedule.
#[derive(Debug, Clone)]
pub struct ScheduleInfo {
    pub(crate) name: String,
    pub(crate) record: ScheduleRecord,
    pub(crate) is_definition_disabled: bool,
}

impl ScheduleInfo {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is enabled, and its definition too if it has one.
    pub fn is_enabled(&self) -> bool {
        !self.record.disabled && !self.is_definition_disabled
    }

    /// Whether it has been disabled on its own, and so stays disabled when its definition is enabled.
    pub fn is_disabled_itself(&self) -> bool {
        self.record.disabled
    }

    /// Its next slot, unless it or its definition is disabled, or it has ended.
    pub fn next_slot(&self) -> Option<SystemTime> {
        self.record.next_at.map(time::system_time)
    }

    /// Its slots from the [next](Self::next_slot) on.
    pub fn next_slots(&self) -> impl Iterator<Item = SystemTime> {
        let slots = self.record.slots().ok();
        let after = move |&slot: &Millis| self.record.fired.next_open(slots.as_ref()?, slot);
        std::iter::successors(self.record.next_at, after).map(time::system_time)
    }

    /// What it does when a slot comes and its last run has not finished.
    pub fn overlap(&self) -> Overlap {
        self.record.rules.overlap
    }

    /// Its interval, if it has one.
    pub fn interval(&self) -> Option<Duration> {
        match self.record.rules.timing {
            Timing::Every { interval, .. } => Some(time::duration(interval)),
            Timing::Cron { .. } => None,
        }
    }

    /// Its cron expression and zone, if it has them.
    pub fn cron(&self) -> Option<(&str, &str)> {
        match &self.record.rules.timing {
            Timing::Every { .. } => None,
            Timing::Cron { expression, zone } => Some((expression, zone)),
        }
    }

    /// The definition that it starts, unless it starts a plain chain.
    pub fn definition(&self) -> Option<&str> {
        self.record.rules.definition.as_deref()
    }

    /// What became of its latest slots: up to 100 records, oldest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &SlotRecord> + ExactSizeIterator {
        self.record.history.iter()
    }
}
