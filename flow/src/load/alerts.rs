//! Reading alerts.

use super::Checker;
use super::names::NameUse;
use super::near_misses::has_own_variables;
use crate::approval::APPROVAL;
use crate::file::{
    ALERT_NAMES, AlertOptions, AlertTrigger, Event, Param, Planned, PlannedAlert, Policy, Step,
    When,
};
use crate::text::{Length, Mistake, Node, Template};

impl Checker<'_, '_> {
    /// Reads a list of alerts, and also returns the names that they use. They get the parameters, secrets and
    /// variables of `owner`, the task that they belong to. Each of `approvals` is given those that it sends
    /// when it begins to wait.
    pub(super) fn alerts(
        &mut self,
        list: Option<&Node>,
        owner: &Step,
        mut approvals: Vec<&mut Step>,
    ) -> (Vec<PlannedAlert>, Vec<NameUse>) {
        let (registry, mut alerts, mut used) =
            (self.loading.registry, Vec::<PlannedAlert>::new(), Vec::new());
        for (node, number) in list.iter().flat_map(|list| list.items()).zip(1..) {
            let first_use = used.len();
            let typed = self.typed::<AlertOptions>((node, node), &registry.channels, "channel");
            used.extend(self.take_uses(false));
            let Some((options, channel, entry, spec)) = typed else { continue };
            self.ok((entry.check)(&self.reader, spec), spec);
            used.extend(self.take_uses_with(true, has_own_variables(channel, spec)));
            self.check_spec(channel, spec);

            let AlertOptions { mut on, condition, message, retries, backoff } = options;
            let is_field = |name: &str| {
                let is_param =
                    owner.params.contains_key(name) || self.settings.params.contains_key(name);
                !is_param && approvals.iter().any(|step| step.outputs.iter().any(|it| it == name))
            };
            let field = used[first_use..].iter().find(|it: &&NameUse| it.is_in(is_field));
            if on.contains(&Event::Waiting) {
                self.check_waiting_alert(node, !approvals.is_empty(), field);
            }
            match condition {
                _ if !on.is_empty() => {}
                Some(_) => on.push(Event::Success),
                None if field.is_some() => on.push(Event::Failure),
                None => on.extend([Event::Failure, Event::Waiting]),
            }
            let usual = match on.contains(&Event::Output) {
                true => "${alert.summary}\n\n${alert.output}",
                false => "${alert.summary}",
            };
            let mut params = owner.params.clone();
            let message: Option<Template> = message.or_else(|| usual.parse().ok());
            params.insert("alert.message".into(), message.map(|it| Param(it, false)));
            let policy = Policy {
                // This makes a retry of the run reset the alert.
                when: When::AllFinished,
                retries: retries.unwrap_or(5),
                backoff,
                timeout: Some(Length::seconds(60)),
                may_fail: true,
                ..Policy::default()
            };
            let task = Planned {
                name: format!("alert {number}"),
                task_type: format!("alert.{channel}"),
                policy,
                step: Step {
                    spec: spec.to_json(),
                    params,
                    secrets: owner.secrets.clone(),
                    variables: owner.variables.clone(),
                    inherits: true,
                    is_lenient: true,
                    ..Step::default()
                },
                ..Planned::default()
            };
            let mut alert = PlannedAlert { trigger: AlertTrigger { on, condition }, task };
            if alert.trigger.on.contains(&Event::Waiting) {
                approvals.iter_mut().for_each(|step| step.waiting_alerts.push(alert.clone()));
            }
            alert.trigger.on.retain(|event| *event != Event::Waiting);
            alerts.extend((!alert.trigger.on.is_empty()).then_some(alert));
        }
        used.retain(|used| !ALERT_NAMES.contains(&&*used.name));
        (alerts, used)
    }

    /// `field` is its use of an approval's field.
    fn check_waiting_alert(&mut self, node: &Node, has_approvals: bool, field: Option<&NameUse>) {
        if let Some(NameUse { name, node, .. }) = field {
            self.report(
                Mistake::new(format!("`{name}` has no value until the question is answered")),
                node,
            );
        } else if !has_approvals && self.loading.problems.is_empty() {
            let mistake =
                Mistake::new("`waiting` is about `approval` tasks, and there is none here");
            self.report(
                mistake.help("put the alert in the file that has the approval").under("on"),
                node,
            );
        }
    }
}

/// The task if it is an approval, or else the approvals that it holds in the same file.
pub(super) fn approvals_in<'a>(task_type: &str, step: &'a mut Step) -> Vec<&'a mut Step> {
    if task_type == APPROVAL {
        return vec![step];
    }
    let inner = step.inner.iter_mut().filter(|inner| inner.settings.is_none());
    let tasks = inner.flat_map(|inner| &mut inner.body.tasks);
    tasks.flat_map(|task| approvals_in(&task.task_type, &mut task.step)).collect()
}
