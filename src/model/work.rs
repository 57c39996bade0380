//! One request for work, before it is stored.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::options::{ChainOptions, Expiry, Options, insert_sorted};
use super::{
    Backoff, Chain, Condition, Existing, Job, Json, LaneKey, Merger, When, WorkId, WorkRow, bounds,
    is_default, job, json, time,
};
use crate::{Error, Result};

/// One request: a kind, an input and options.
///
/// The setters never fail. What is wrong is reported by the call that stores the work.
#[derive(Debug, Clone)]
#[must_use = "work does nothing until it is enqueued"]
pub struct Work {
    pub(crate) kind: Cow<'static, str>,
    pub(crate) version: u32,
    pub(crate) queue: Option<String>,
    pub(crate) requires: Vec<Condition>,
    pub(crate) priority: i32,
    pub(crate) input: Option<Json>,
    /// Its input is a typed job and it names no merger, so its parents only fill in gaps.
    pub(crate) own_fields_win: bool,
    pub(crate) options: Arc<Options>,
    pub(crate) after: Vec<WorkId>,
    /// The output of work that is already done.
    pub(crate) result: Option<Box<Option<Json>>>,
    chosen: Chosen,
    problem: Option<Box<Error>>,
}

/// What was set for this very work, and so is no default of its kind, and is not for its chain to set.
#[derive(Debug, Clone, Copy, Default)]
struct Chosen {
    queue: bool,
    priority: bool,
    attempts: bool,
}

/// How a definition or a schedule stores a [`Work`]. Apart, so that the form is not public API.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Work")]
pub(super) struct StoredWork {
    kind: Cow<'static, str>,
    #[serde(default = "first_version", skip_serializing_if = "is_first_version")]
    version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    queue: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    requires: Vec<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    input: Option<Json>,
    #[serde(default, skip_serializing_if = "is_default")]
    own_fields_win: bool,
    options: Arc<Options>,
    #[serde(skip)]
    after: Vec<WorkId>,
    #[serde(skip)]
    result: Option<Box<Option<Json>>>,
    #[serde(skip)]
    chosen: Chosen,
    #[serde(skip)]
    problem: Option<Box<Error>>,
}

fn first_version() -> u32 {
    1
}

fn is_first_version(version: &u32) -> bool {
    *version == 1
}

impl Work {
    /// Work of the job's kind and with its [defaults](Job::defaults), with the job as its input.
    ///
    /// The handler gets the job's fields as they are. Outputs of parents only fill the fields that
    /// are absent or null, unless a [merger](Self::merger) is named.
    pub fn new<J: Job + Serialize>(job: &J) -> Self {
        let work = Self::with_defaults::<J>();
        Self { own_fields_win: work.own_fields_win, ..work.input(job) }
    }

    /// Work of the job's kind with no input of its own: it comes from its parents.
    pub fn of<J: Job>() -> Self {
        Self { own_fields_win: false, ..Self::with_defaults::<J>() }
    }

    fn with_defaults<J: Job>() -> Self {
        let bare = Self { own_fields_win: true, ..Self::of_kind(Cow::Borrowed(J::KIND)) };
        Self { chosen: Chosen::default(), ..J::defaults(bare.version(J::VERSION)) }
    }

    /// Work of a kind that has no type, for [`handle_named`](crate::WorkerBuilder::handle_named).
    pub fn named(kind: impl Into<String>) -> Self {
        Self::of_kind(Cow::Owned(kind.into()))
    }

    /// Work with no handler, which succeeds when it is sent this [signal](crate::Queue::signal). The payload is
    /// its output. A signal that comes while its parents still run is kept for it. With a
    /// [`timeout`](Self::timeout), it fails if none has come that long after they let it run.
    pub fn signal(name: impl Into<String>) -> Self {
        let name = name.into();
        let mut work = Self::of_kind(Cow::Borrowed("workchain.signal")).label(&name);
        work.options_mut().signal = Some(name);
        work
    }

    fn of_kind(kind: Cow<'static, str>) -> Self {
        Self {
            kind,
            version: 1,
            queue: None,
            requires: Vec::new(),
            priority: 0,
            input: None,
            own_fields_win: false,
            options: Options::none(),
            after: Vec::new(),
            chosen: Chosen::default(),
            result: None,
            problem: None,
        }
    }

    /// Stores it as succeeded with this output and with no attempt, for a caller who knows the result already.
    ///
    /// That holds only for the commit that enqueues it. It is ordinary work if it has to wait for a parent, as well as
    /// in a definition, a schedule or an update, and when its run is [repeated](crate::Queue::chain_of_run).
    pub fn already_done(self, output: impl Serialize) -> Self {
        self.set(json::encode("the output", &output), |work, it| work.result = Some(Box::new(it)))
    }

    /// Sets its own input, of up to 16 MiB as JSON. By default its parents' outputs
    /// [override](Merger::Overwrite) it.
    pub fn input(mut self, input: impl Serialize) -> Self {
        self.own_fields_win = false;
        self.set(json::encode("the input", &input), |work, input| work.input = input)
    }

    /// Sets its own input as [`new`](Self::new) does for a typed job: its parents' outputs fill only the fields that
    /// are absent or null, unless a [merger](Self::merger) is named afterwards.
    pub fn fields(self, fields: impl Serialize) -> Self {
        Self { own_fields_win: true, ..self.input(fields) }
    }

    /// Changes fields of its input, which is a `J`. An input of an earlier version or kind is
    /// brought up to date first. It is meant for [`Queue::edit`](crate::Queue::edit).
    pub fn edit_job<J>(self, edit: impl FnOnce(&mut J)) -> Self
    where
        J: Job + Serialize + DeserializeOwned,
    {
        let edited =
            job::decode::<J>(&self.kind, self.version, self.input.as_ref()).and_then(|mut job| {
                edit(&mut job);
                json::encode("the input", &job)
            });
        self.set(edited, |work, input| {
            (work.kind, work.version, work.input) = (Cow::Borrowed(J::KIND), J::VERSION, input);
            // The field for the parents' outputs may have been renamed.
            let merger = Self::of::<J>().options.merger.clone();
            if let (Merger::Collect(_), Merger::Collect(_)) = (&work.options.merger, &merger) {
                work.options_mut().merger = merger;
            }
        })
    }

    /// The [version](Job::VERSION) of its input, for a kind that has no type. The default is 1.
    pub fn version(self, version: u32) -> Self {
        self.set(bounds::check_positive("version", version as usize), |work, ()| {
            work.version = version
        })
    }

    /// Adds an entry to the map of text that travels with it, beside its input. Handlers and
    /// [middleware](crate::Middleware) can read the map, which can have 16 KiB in all.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options_mut().metadata.insert(key.into(), value.into());
        self
    }

    /// Names it among its neighbours, for [`branch`](crate::Context::branch) and as the key of an
    /// output that is not an object. The default is its kind.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.options_mut().label = Some(label.into());
        self
    }

    /// Adds a tag to find or cancel it by.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        insert_sorted(&mut self.options_mut().tags, tag.into());
        self
    }

    /// Puts it in a named queue, which can be limited, paused or served apart. The default is
    /// `default`.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        (self.queue, self.chosen.queue) = (Some(queue.into()), true);
        self
    }

    /// Of the work in its queue that has this key, one runs at a time, across all processes.
    /// [`Limit::running_per_key`](crate::Limit::running_per_key) allows more.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.options_mut().key = Some(key.into());
        self
    }

    /// Higher runs first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        (self.priority, self.chosen.priority) = (priority, true);
        self
    }

    /// Adds a condition that must hold while it runs.
    pub fn requires(mut self, condition: impl Into<Condition>) -> Self {
        insert_sorted(&mut self.requires, condition.into());
        self
    }

    /// Takes away the conditions that it has so far, such as those of its kind.
    pub fn without_conditions(mut self) -> Self {
        self.requires.clear();
        self
    }

    /// Takes a tag away, if it has it.
    pub fn without_tag(mut self, tag: &str) -> Self {
        self.options_mut().tags.retain(|own| own != tag);
        self
    }

    /// Takes away the timeout, deadline and expiry that it has so far, such as those of its kind.
    pub fn without_time_limits(mut self) -> Self {
        let options = self.options_mut();
        (options.timeout, options.deadline, options.expiry) = (None, None, None);
        self
    }

    /// How its input is made from its own and its parents' outputs.
    pub fn merger(mut self, merger: Merger) -> Self {
        self.own_fields_win = false;
        self.options_mut().merger = merger;
        self
    }

    /// What must have become of its parents for it to run.
    pub fn when(mut self, when: When) -> Self {
        self.options_mut().when = when;
        self
    }

    /// If it fails, its dependents run all the same, without an output from it, and its run can
    /// still succeed. That covers only a failure of its own: if it falls with a parent, so do its
    /// dependents and its run. Only a success chooses a [branch](crate::Context::branch), so after
    /// a failure all of its dependents run.
    pub fn may_fail(mut self) -> Self {
        self.options_mut().is_optional = true;
        self
    }

    /// It fails when it is interrupted by a shutdown, a lost condition or a crash, and does not
    /// start again. It has one attempt, unless [`max_attempts`](Self::max_attempts) gives more.
    pub fn at_most_once(mut self) -> Self {
        self.options_mut().at_most_once = true;
        if !self.chosen.attempts {
            self.options_mut().max_attempts = None;
        }
        self
    }

    /// It starts again when it is interrupted. That is the default, unless its kind is [`at_most_once`](Self::at_most_once).
    pub fn at_least_once(mut self) -> Self {
        self.options_mut().at_most_once = false;
        self
    }

    /// The machine does not go to sleep by itself while this runs. The screen can still turn off, and
    /// a closed lid still wins. If the system refuses, the work runs all the same.
    pub fn keep_awake(mut self) -> Self {
        self.options_mut().keeps_awake = true;
        self
    }

    /// It fails after this many failed attempts, the first included. The default is 10.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.chosen.attempts = true;
        let checked = bounds::check_positive("max_attempts", attempts as usize);
        self.set(checked, |work, ()| work.options_mut().max_attempts = Some(attempts))
    }

    /// It is tried until it succeeds, fails for good or is cancelled.
    pub fn unlimited_attempts(self) -> Self {
        self.max_attempts(u32::MAX)
    }

    /// The wait between attempts.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.set(backoff.validate(), |work, ()| work.options_mut().backoff = backoff)
    }

    /// Its first attempt waits this long, counted from when its parents let it run.
    pub fn delay(self, delay: Duration) -> Self {
        self.set(time::millis("delay", delay), |work, delay| work.options_mut().delay = delay)
    }

    /// Its first attempt does not start before this time. Unlike a [delay](Self::delay), the time
    /// stays as it is when the clock is set.
    pub fn run_at(mut self, time: SystemTime) -> Self {
        self.options_mut().run_at = Some(time::instant_up(time));
        self
    }

    /// It fails if it has not started this long after it was stored, or after a later
    /// [`run_at`](Self::run_at), whatever it has waited for.
    /// Once it has started, only a [deadline](Self::deadline) bounds it.
    pub fn expires_after(self, length: Duration) -> Self {
        let millis = time::positive_millis("expiry", length);
        self.set(millis, |work, millis| work.options_mut().expiry = Some(Expiry::After(millis)))
    }

    /// As [`expires_after`](Self::expires_after), at a time of the clock.
    pub fn expires_at(mut self, time: SystemTime) -> Self {
        self.options_mut().expiry = Some(Expiry::At(time::instant(time)));
        self
    }

    /// Bounds one attempt. An attempt that takes longer is stopped and counts as failed.
    pub fn timeout(self, timeout: Duration) -> Self {
        let millis = time::positive_millis("timeout", timeout);
        self.set(millis, |work, millis| work.options_mut().timeout = Some(millis))
    }

    /// Bounds all attempts, the waits between them and any expansion together, counted from the
    /// first start. When it passes, the work fails.
    pub fn deadline(self, deadline: Duration) -> Self {
        let millis = time::positive_millis("deadline", deadline);
        self.set(millis, |work, millis| work.options_mut().deadline = Some(millis))
    }

    /// Makes work that is already stored one of its parents.
    pub fn after(mut self, parent: WorkId) -> Self {
        self.after.push(parent);
        self
    }

    /// A chain of this work and then `next`. See [`Chain::then`].
    pub fn then(self, next: impl IntoIterator<Item = Work>) -> Chain {
        Chain::from(self).then(next)
    }

    /// A chain of this work alone, under a unique name. See [`Chain::unique`].
    pub fn unique(self, name: impl Into<String>, existing: Existing) -> Chain {
        Chain::from(self).unique(name, existing)
    }

    /// Takes the options of a chain that it is in. An inner chain's come first.
    pub(crate) fn inherit(&mut self, chain: &Arc<ChainOptions>) {
        if let (Some(queue), false) = (&chain.queue, self.chosen.queue) {
            (self.queue, self.chosen.queue) = (Some(queue.clone()), true);
        }
        if let (Some(priority), false) = (chain.priority, self.chosen.priority) {
            (self.priority, self.chosen.priority) = (priority, true);
        }
        chain.requires.iter().for_each(|it| insert_sorted(&mut self.requires, it.clone()));
        let options = self.options_mut();
        chain.tags.iter().for_each(|tag| insert_sorted(&mut options.tags, tag.clone()));
        let inner = options.inherited.take().map(|inner| Arc::new(inner.within(chain)));
        options.inherited = Some(inner.unwrap_or_else(|| chain.clone()));
    }

    pub(crate) fn options_mut(&mut self) -> &mut Options {
        Arc::make_mut(&mut self.options)
    }

    fn set<T>(mut self, value: Result<T>, apply: impl FnOnce(&mut Self, T)) -> Self {
        match value {
            Ok(value) => apply(&mut self, value),
            Err(problem) => drop(self.problem.get_or_insert(Box::new(problem))),
        }
        self
    }

    pub(crate) fn queue_name(&self) -> &str {
        self.queue.as_deref().unwrap_or("default")
    }

    pub(crate) fn lane_key(&self) -> LaneKey {
        LaneKey {
            kind: self.kind.to_string(),
            version: self.version,
            queue: self.queue_name().to_owned(),
            requires: self.requires.clone(),
            merger: self.options.merger.custom_name().map(str::to_owned),
            worker: None,
        }
    }

    /// The request that a stored work was made from.
    pub(crate) fn of_stored(row: &WorkRow, lane: &LaneKey, input: Option<Json>) -> Self {
        Self {
            version: lane.version,
            queue: Some(lane.queue.clone()),
            requires: lane.requires.clone(),
            priority: row.priority,
            input,
            own_fields_win: row.flags.own_fields_win,
            options: row.options.clone(),
            ..Self::named(&lane.kind)
        }
    }

    pub(crate) fn belongs_in(&self, lane: &LaneKey) -> bool {
        lane.worker.is_none()
            && lane.kind == self.kind
            && lane.version == self.version
            && lane.queue == self.queue_name()
            && lane.requires == self.requires
            && lane.merger.as_deref() == self.options.merger.custom_name()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if let Some(problem) = &self.problem {
            return Err(Error::clone(problem));
        }
        let options = &self.options;
        bounds::check("the metadata", options.metadata_bytes(), bounds::METADATA_BYTES, "bytes")?;
        if options.metadata.values().any(|value| value.contains('\0')) {
            return Err(Error::invalid("metadata", "it holds a NUL character"));
        }
        if matches!(options.merger, Merger::Collect(_))
            && !self.input.as_ref().is_none_or(Json::is_object)
        {
            return Err(Error::invalid(
                "input",
                "it must be an object to collect parents' outputs",
            ));
        }
        if matches!(options.expiry, Some(Expiry::After(length)) if length <= options.delay) {
            return Err(Error::invalid("expiry", "the work would expire before its delay ends"));
        }
        if matches!((options.expiry, options.run_at), (Some(Expiry::At(end)), Some(start)) if end <= start)
        {
            return Err(Error::invalid("expiry", "the work would expire before its `run_at`"));
        }
        if options.signal.is_some() && (options.delay > 0 || options.run_at.is_some()) {
            return Err(Error::invalid(
                "delay",
                "work that only waits for a signal cannot have one",
            ));
        }
        let single = [
            ("name of a signal", options.signal.as_deref()),
            ("kind", Some(&*self.kind)),
            ("queue name", self.queue.as_deref()),
            ("label", options.label.as_deref()),
            ("key", options.key.as_deref()),
            ("merger name", options.merger.custom_name()),
        ];
        (single.into_iter().filter_map(|(what, name)| Some((what, name?))))
            .chain(options.tags.iter().map(|tag| ("tag", tag.as_str())))
            .chain(options.metadata.keys().map(|key| ("key of the metadata", key.as_str())))
            .chain(self.requires.iter().map(|condition| ("condition", condition.as_str())))
            .try_for_each(|(what, name)| bounds::check_name(what, name))
    }

    /// Roughly the memory that it points to, in bytes.
    pub(crate) fn weight(&self) -> usize {
        let Options { label, key, tags, .. } = &*self.options;
        let names = [&self.queue, label, key].into_iter().flatten().chain(tags).map(String::as_str);
        let names = names.chain(self.requires.iter().map(Condition::as_str));
        names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
            + self.kind.len()
            + self.options.metadata_bytes()
            + self.input.as_ref().map_or(0, Json::len)
            + self.result.iter().flat_map(|output| &**output).map(Json::len).sum::<usize>()
            + size_of_val(&*self.after)
    }
}

/// Lets one work stand wherever many are accepted.
impl IntoIterator for Work {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}
