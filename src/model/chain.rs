//! Chains: steps of work, each depending on the step before.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::heading::Heading;
use super::options::{ChainOptions, insert_sorted};
use super::{Condition, Work, WorkId, json, time};
use crate::Error;

/// What an enqueue does when its unique name is already in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Existing {
    /// If anything under the name is unfinished, keep it and store nothing.
    Keep,
    /// Cancel what is unfinished under the name, and start when its handlers have ended.
    Replace,
    /// Run after the work under the name, and fail or be cancelled with it.
    Append,
    /// Run after the work under the name, leaving behind what has failed or was cancelled.
    AppendOrReplace,
    /// Keep at most one run started and one waiting; the newest request takes the waiting place.
    /// With a [`delay`](Work::delay) this is a debounce.
    Coalesce,
}

/// Steps of work to be stored as one run. Each work of a step depends on every work of the step
/// before.
///
/// A chain is cheap to clone, and extending it leaves it as it was. Chains that grew from the same
/// one share that work when they are [combined](Self::combine).
///
/// ```
/// use workchain::{Chain, Work};
///
/// let fetch = Chain::begin_with(Work::named("fetch"));
/// let small = fetch.then(Work::named("thumbnail"));
/// let large = fetch.then(Work::named("poster")).then(Work::named("watermark"));
/// let diamond = Chain::combine([small, large]).then(Work::named("publish"));
/// ```
#[derive(Clone, Default)]
#[must_use = "a chain does nothing until it is enqueued"]
pub struct Chain {
    /// The steps that the next one would depend on.
    pub(super) tips: Vec<Arc<Step>>,
    /// Those of the tips that only an empty step has followed.
    pub(super) emptied: Vec<Arc<Step>>,
    pub(super) after: Vec<Arc<After>>,
    /// For all its work.
    pub(super) options: Option<Arc<ChainOptions>>,
    pub(super) parts: Vec<Arc<Part>>,
    pub(super) unique: Option<(String, Existing)>,
    pub(super) longest_wait: Option<Duration>,
    pub(super) fail_fast: bool,
    pub(super) heading: Option<Box<Heading>>,
    pub(super) problem: Option<Box<Error>>,
}

pub(super) struct Step {
    pub works: Vec<Work>,
    /// For a graph, each work's parents as indexes into `works`. Otherwise empty.
    pub edges: Vec<Vec<u32>>,
    pub before: Vec<Arc<Step>>,
    /// The places in `before` of the steps that an empty step lies between.
    pub emptied: Vec<usize>,
}

impl Step {
    pub(super) fn first(works: Vec<Work>, edges: Vec<Vec<u32>>) -> Arc<Self> {
        Arc::new(Self { works, edges, before: Vec::new(), emptied: Vec::new() })
    }
}

/// The options of a chain that was combined with others, which stay with its own work.
pub(super) struct Part {
    pub options: Arc<ChainOptions>,
    pub tips: Vec<Arc<Step>>,
    pub before: Vec<Arc<Part>>,
}

/// A stored parent for the first work of the chain as it stood when the parent was given.
pub(super) struct After {
    pub parent: WorkId,
    pub tips: Vec<Arc<Step>>,
    pub before: Vec<Arc<After>>,
}

/// A link of a list that chains share, so that extending a chain copies none of it.
pub(super) trait Link: Sized {
    fn before(&self) -> &[Arc<Self>];
    fn take_before(&mut self) -> Vec<Arc<Self>>;
}

macro_rules! link {
    ($($name:ty),*) => {$(
        impl Link for $name {
            fn before(&self) -> &[Arc<Self>] {
                &self.before
            }

            fn take_before(&mut self) -> Vec<Arc<Self>> {
                std::mem::take(&mut self.before)
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                drop_in_a_loop(self);
            }
        }
    )*};
}

link!(Step, After, Part);

/// The derived drop would recurse once for each link, and overflow the stack on a long chain.
fn drop_in_a_loop(last: &mut impl Link) {
    let mut earlier = last.take_before();
    while let Some(link) = earlier.pop() {
        if let Some(mut link) = Arc::into_inner(link) {
            earlier.extend(link.take_before());
        }
    }
}

impl Chain {
    /// Starts a chain with one work, or with many that run side by side.
    pub fn begin_with(works: impl IntoIterator<Item = Work>) -> Self {
        Self::default().then(works)
    }

    /// Adds a step of one work or many. After an empty step, the next one follows the step
    /// before it, and [collects](crate::Merger::collect) no outputs.
    pub fn then(&self, works: impl IntoIterator<Item = Work>) -> Self {
        let mut chain = self.clone();
        let works: Vec<Work> = works.into_iter().collect();
        if works.is_empty() {
            chain.emptied = chain.tips.clone();
        } else {
            let before = std::mem::take(&mut chain.tips);
            let mut emptied = Vec::new();
            if !chain.emptied.is_empty() {
                let steps = addresses(&std::mem::take(&mut chain.emptied));
                let is_emptied = |&place: &usize| steps.contains(&Arc::as_ptr(&before[place]));
                emptied.extend((0..before.len()).filter(is_emptied));
            }
            chain.tips = vec![Arc::new(Step { works, edges: Vec::new(), before, emptied })];
        }
        chain
    }

    /// Puts chains side by side, so that a next step depends on the last step of each.
    ///
    /// What any of them says of its run applies to the whole: a unique name, fail-fast, a pause, a label,
    /// a slot and each parameter. Where two disagree, the enqueue is refused, unless the whole has
    /// been given a label, slot or parameters of its own. A chain's [tags](Self::tag), conditions,
    /// queue and priority stay with its own work.
    pub fn combine(chains: impl IntoIterator<Item = impl Into<Chain>>) -> Self {
        let mut all = Self::default();
        let (mut seen, mut headings) = (HashSet::new(), Vec::new());
        let mut not_emptied: HashSet<*const Step> = HashSet::new();
        for chain in chains.into_iter().map(Into::into) {
            not_emptied.extend(addresses(&chain.tips).difference(&addresses(&chain.emptied)));
            match chain.options {
                Some(options) => {
                    let (tips, before) = (chain.tips.clone(), chain.parts);
                    all.parts.push(Arc::new(Part { options, tips, before }));
                }
                None => all.parts.extend(chain.parts),
            }
            all.tips.extend(chain.tips.into_iter().filter(|tip| seen.insert(Arc::as_ptr(tip))));
            all.after.extend(chain.after);
            all.fail_fast |= chain.fail_fast;
            headings.extend(chain.heading.map(|heading| *heading));
            all.longest_wait = all.longest_wait.into_iter().chain(chain.longest_wait).min();
            all.problem = all.problem.or(chain.problem);
            match (&all.unique, chain.unique) {
                (None, unique) => all.unique = unique,
                (Some(ours), Some(theirs)) if *ours != theirs => {
                    let reason = format!("a run has one, but {ours:?} is combined with {theirs:?}");
                    all.problem = Some(Box::new(Error::invalid("unique name", reason)));
                }
                _ => {}
            }
        }
        let is_emptied = |tip: &&Arc<Step>| !not_emptied.contains(&Arc::as_ptr(tip));
        all.emptied = all.tips.iter().filter(is_emptied).cloned().collect();
        let mut seen = HashSet::new();
        all.parts.retain(|part| seen.insert(Arc::as_ptr(part)));
        let mut seen = HashSet::new();
        all.after.retain(|after| seen.insert(Arc::as_ptr(after)));
        all.heading = (!headings.is_empty()).then(|| Box::new(Heading::combine(&headings)));
        all
    }

    /// Makes the chain's first work depend on work that is already stored.
    pub fn after(&self, parent: WorkId) -> Self {
        let mut chain = self.clone();
        let before = std::mem::take(&mut chain.after);
        chain.after = vec![Arc::new(After { parent, tips: self.tips.clone(), before })];
        chain
    }

    /// Adds a tag to all its work: to the steps that are added later too, and to the work that its
    /// handlers [expand](crate::Context::expand) into.
    pub fn tag(&self, tag: impl Into<String>) -> Self {
        self.with_options(|options| insert_sorted(&mut options.tags, tag.into()))
    }

    /// Adds a condition to all its work, as [`tag`](Self::tag) adds a tag.
    pub fn requires(&self, condition: impl Into<Condition>) -> Self {
        self.with_options(|options| insert_sorted(&mut options.requires, condition.into()))
    }

    /// Puts all its work in a named queue, as [`tag`](Self::tag) adds a tag. This overrides the
    /// default of a kind, but not [`Work::queue`].
    pub fn queue(&self, queue: impl Into<String>) -> Self {
        self.with_options(|options| options.queue = Some(queue.into()))
    }

    /// Gives all its work a priority, as [`queue`](Self::queue) gives it a queue.
    pub fn priority(&self, priority: i32) -> Self {
        self.with_options(|options| options.priority = Some(priority))
    }

    fn with_options(&self, change: impl FnOnce(&mut ChainOptions)) -> Self {
        let mut chain = self.clone();
        change(Arc::make_mut(chain.options.get_or_insert_default()));
        chain
    }

    /// Names the whole run, and says what to do if the name is in use when it is enqueued.
    pub fn unique(&self, name: impl Into<String>, existing: Existing) -> Self {
        Self { unique: Some((name.into(), existing)), ..self.clone() }
    }

    /// Bounds a debounce: under [`Existing::Coalesce`], a delay ends at most this long after the
    /// first of the requests that displaced each other.
    pub fn longest_wait(&self, wait: Duration) -> Self {
        Self { longest_wait: Some(wait), ..self.clone() }
    }

    /// The first failure cancels the run's other branches. Work that waits for
    /// [`AllFinished`](crate::When::AllFinished) or [`AnyFailed`](crate::When::AnyFailed), and
    /// what follows it, is spared.
    pub fn fail_fast(&self) -> Self {
        Self { fail_fast: true, ..self.clone() }
    }

    /// Stores the run [paused](crate::Queue::pause), so that none of it starts until it is resumed.
    /// A definition, a schedule and an expansion refuse such a chain.
    pub fn paused(&self) -> Self {
        self.with_heading(|heading| heading.is_paused = true)
    }

    /// Calls the run something, to show it and to [list](crate::RunListing::label) it by. Unlike a
    /// [unique name](Self::unique), any number of runs can share a label.
    pub fn label(&self, label: impl Into<String>) -> Self {
        self.setting(Heading::LABEL, |heading| heading.label = Some(label.into()))
    }

    /// Gives the run an object of parameters. It is stored once, and every handler of the run can
    /// [read](crate::Context::params) it. An expansion can have its own, in place of the run's.
    pub fn params(&self, params: impl Serialize) -> Self {
        let params = json::encode("the parameters", &params).and_then(|params| match params {
            Some(json) if !json.is_object() => {
                Err(Error::invalid("parameters", "they must be an object"))
            }
            params => Ok(params),
        });
        match params {
            Ok(params) => self.setting(Heading::PARAMS, |heading| heading.params = params),
            Err(problem) => Self { problem: Some(Box::new(problem)), ..self.clone() },
        }
    }

    /// Says which slot the run [stands for](crate::Context::scheduled_for), as a schedule or a
    /// backfill does. It does not make the run wait.
    pub fn scheduled_for(&self, slot: SystemTime) -> Self {
        let slot = Some(time::instant(slot));
        self.setting(Heading::SLOT, |heading| heading.origin.get_or_insert_default().slot = slot)
    }

    fn setting(&self, what: &str, set: impl FnOnce(&mut Heading)) -> Self {
        self.with_heading(|heading| {
            heading.conflicts.remove(what);
            set(heading);
        })
    }

    pub(crate) fn with_heading(&self, change: impl FnOnce(&mut Heading)) -> Self {
        let mut chain = self.clone();
        change(chain.heading.get_or_insert_default());
        chain
    }
}

fn addresses(steps: &[Arc<Step>]) -> HashSet<*const Step> {
    steps.iter().map(Arc::as_ptr).collect()
}

impl From<Work> for Chain {
    fn from(work: Work) -> Self {
        Self::begin_with(work)
    }
}

impl From<&Chain> for Chain {
    fn from(chain: &Chain) -> Self {
        chain.clone()
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last: Vec<_> = self.tips.iter().flat_map(|step| &step.works).map(|w| &w.kind).collect();
        f.debug_struct("Chain")
            .field("last_step", &last)
            .field("unique", &self.unique)
            .field("fail_fast", &self.fail_fast)
            .finish_non_exhaustive()
    }
}
