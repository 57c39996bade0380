//! Checked tasks, as they are stored, and the library's work that each becomes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use workchain::{Chain, Graph, Merger, Work};

use super::format::Growth;
use super::{
    Backoff, Event, Frame, OnInterrupt, Params, Resource, Secret, Settings, When, is_default,
};
use crate::text::{Expression, Length, Template};

/// The kinds of the work that no file names. One item or round of a `for_each` or `loop`:
pub(crate) const GROUP: &str = "flow.group";
/// Gives the holder of tasks its outputs:
pub(crate) const END: &str = "flow.end";
/// Decides whether a loop goes on:
pub(crate) const NEXT: &str = "flow.next";
/// Chooses the alerts to send:
pub(crate) const JUDGE: &str = "flow.judge";

pub(crate) fn kind_of(task_type: &str) -> String {
    format!("flow.{task_type}")
}

/// Tasks, each after those that it needs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Body {
    pub tasks: Vec<Planned>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<PlannedAlert>,
    #[serde(skip_serializing_if = "is_default")]
    pub fail_fast: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Planned {
    pub name: String,
    pub task_type: String,
    /// Places in the body.
    pub needs: Vec<usize>,
    pub policy: Policy,
    pub step: Step,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<PlannedAlert>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PlannedAlert {
    pub judged: Judged,
    pub task: Planned,
}

/// When an alert is sent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Judged {
    pub on: Vec<Event>,
    pub condition: Option<Expression>,
}

/// What the queue keeps to for a task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Policy {
    pub when: When,
    pub retries: u32,
    pub backoff: Option<Backoff>,
    pub timeout: Option<Length>,
    pub deadline: Option<Length>,
    pub delay: Option<Length>,
    pub on_interrupt: OnInterrupt,
    pub may_fail: bool,
    pub requires: Vec<String>,
    pub priority: i32,
    pub key: Option<String>,
}

/// A task's input, in the library's sense.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Step {
    /// What stands under the key of its type.
    pub spec: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub params: Params,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Vec<String>,
    /// Some ancestor has outputs.
    #[serde(skip_serializing_if = "is_default")]
    pub inherits: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "is_default")]
    pub dir: Option<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Vec<Resource>,
    /// The labels of children that are not tasks, which a branch must not skip.
    #[serde(skip_serializing_if = "is_default")]
    pub watchers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inner: Option<Box<Inner>>,
}

/// The tasks that a task holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Inner {
    pub body: Body,
    /// Those of another file. Without them, it has the holder's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<Settings>,
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Vec<String>,
}

impl Step {
    pub(crate) fn work(&self, kind: impl Into<String>, label: impl Into<String>) -> Work {
        Work::named(kind).label(label).input(self).merger(Merger::None).max_attempts(1)
    }
}

impl Body {
    /// Every name that its tasks set.
    pub(crate) fn outputs(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.tasks.iter().flat_map(|task| task.step.outputs.clone()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Each name that a start can give, and whether it must.
    pub(crate) fn params<'a>(&'a self, settings: &'a Settings) -> BTreeMap<&'a str, bool> {
        let (mut params, mut bodies) = (BTreeMap::new(), vec![self]);
        while let Some(body) = bodies.pop() {
            for step in body.tasks.iter().map(|task| &task.step) {
                params.extend(step.params.keys().map(|name| (name.as_str(), false)));
                bodies.extend(
                    step.inner
                        .iter()
                        .filter(|inner| inner.settings.is_none())
                        .map(|inner| &inner.body),
                );
            }
        }
        params.extend(settings.params.iter().map(|(name, value)| (name.as_str(), value.is_none())));
        params
    }

    /// Whether any of its work would leave an output.
    pub(crate) fn leaves_outputs(&self) -> bool {
        !self.alerts.is_empty()
            || self
                .tasks
                .iter()
                .any(|task| !task.step.outputs.is_empty() || !task.alerts.is_empty())
    }

    /// It has no parameters yet, since a definition declares them apart.
    pub(crate) fn chain(&self, frame: &Frame) -> Chain {
        let (prefix, mut graph, mut nodes) = (&frame.within.prefix, Graph::new(), Vec::new());
        for task in &self.tasks {
            let label = format!("{prefix}{}", task.name);
            let node =
                graph.add(task.work(&label, frame), task.needs.iter().map(|&place| nodes[place]));
            nodes.push(node);
            add_alerts(
                &mut graph,
                &task.alerts,
                &format!("{label}/"),
                Some(&label),
                &[node],
                frame,
            );
        }
        add_alerts(&mut graph, &self.alerts, prefix, None, &nodes, frame);
        let chain = Chain::from(graph);
        if self.fail_fast { chain.fail_fast() } else { chain }
    }
}

/// An alert is work in the run, so it is as durable as a task. A judge that waits for all the
/// watched tasks branches to those that are to be sent.
fn add_alerts(
    graph: &mut Graph,
    alerts: &[PlannedAlert],
    prefix: &str,
    task: Option<&str>,
    watched: &[workchain::Node],
    frame: &Frame,
) {
    if alerts.is_empty() {
        return;
    }
    let labels: Vec<String> =
        alerts.iter().map(|alert| format!("{prefix}{}", alert.task.name)).collect();
    let rules: BTreeMap<_, _> =
        labels.iter().zip(alerts.iter().map(|alert| &alert.judged)).collect();
    let spec = serde_json::json!({ "task": task, "rules": rules });
    let mut step = Step {
        spec,
        inherits: true,
        params: alerts[0].task.step.params.clone(),
        ..Step::default()
    };
    step.params.remove("alert.message");
    let judge =
        step.work(JUDGE, format!("{prefix}(alerts)")).when(workchain::When::AllFinished).may_fail();
    let judge = graph.add(judge, watched.iter().copied());
    for (alert, label) in alerts.iter().zip(&labels) {
        graph.add(alert.task.work(label, frame), [judge]);
    }
}

impl Planned {
    fn work(&self, label: &str, frame: &Frame) -> Work {
        let Policy {
            when,
            retries,
            backoff,
            timeout,
            deadline,
            delay,
            on_interrupt,
            may_fail,
            requires,
            priority,
            key,
        } = &self.policy;
        let watchers = (!self.alerts.is_empty()).then(|| format!("{label}/(alerts)"));
        let step = Step { watchers: watchers.into_iter().collect(), ..self.step.clone() };
        let mut work = step
            .work(kind_of(&self.task_type), label)
            .priority(*priority)
            .max_attempts(retries.saturating_add(1));
        work = work.when(match when {
            When::AllSucceeded => workchain::When::AllSucceeded,
            When::AllFinished => workchain::When::AllFinished,
            When::AnyFailed => workchain::When::AnyFailed,
        });
        work = requires
            .iter()
            .chain(&frame.within.requires)
            .fold(work, |work, it| work.requires(it.as_str()));
        work = key.iter().fold(work, Work::key);
        work = timeout.iter().fold(work, |work, it| work.timeout(it.0));
        work = deadline.iter().fold(work, |work, it| work.deadline(it.0));
        work = delay.iter().fold(work, |work, it| work.delay(it.0));
        if *retries > 0 {
            work = work.backoff(backoff.unwrap_or(Backoff::DEFAULT).into());
        }
        if *on_interrupt == OnInterrupt::Fail {
            work = work.at_most_once();
        }
        if *may_fail { work.may_fail() } else { work }
    }
}

impl Backoff {
    const DEFAULT: Self = Self { wait: Length::seconds(1), grow: Growth::Exponential, cap: None };
}

impl From<Backoff> for workchain::Backoff {
    fn from(Backoff { wait, grow, cap }: Backoff) -> Self {
        let backoff = match grow {
            Growth::Exponential => Self::exponential(wait.0),
            Growth::Linear => Self::linear(wait.0),
            Growth::Fixed => Self::fixed(wait.0),
        };
        cap.map_or(backoff, |cap| backoff.cap(cap.0))
    }
}
