//! Reading the tasks that are nested in a task, and checking the cases of a `switch`.

use std::collections::{HashMap, HashSet};

use super::Checker;
use super::ancestry::Ancestry;
use super::names::NameUse;
use super::task::ParsedTask;
use crate::Error;
use crate::file::{Body, Inner, Step, SubWorkflow};
use crate::text::{Form, Mistake, Node, Reader, Template, did_you_mean};

/// The deepest nesting. Each level takes five of the hundred levels that stored JSON may have.
const MAX_DEPTH: usize = 10;

impl Checker<'_, '_> {
    /// Reads the tasks that are nested in a task, if its type has any. `used` has the names that
    /// the task's own keys use, and gains those that the nested tasks need from outside.
    pub(super) fn read_nested(
        &mut self,
        task_type: &str,
        task: &Node,
        step: &mut Step,
        used: &mut Vec<NameUse>,
    ) {
        if !["workflow", "for_each", "loop"].contains(&task_type) {
            return;
        }
        let node = task.near(task_type);
        if self.loading.depth == MAX_DEPTH {
            return self.report(
                Mistake::new(format!("tasks hold each other over {MAX_DEPTH} deep")),
                node,
            );
        }
        self.loading.depth += 1;
        let inner = if task_type == "workflow" {
            self.included(node)
        } else {
            self.repeated(task_type, node, step, used)
        };
        self.loading.depth -= 1;
        let Some(inner) = inner else { return };
        let offered = inner.body.outputs();
        let (mut ancestry, all) =
            (Ancestry::of(&inner.body.tasks), Vec::from_iter(0..inner.body.tasks.len()));
        for name in task.get("outputs").iter().flat_map(|outputs| outputs.items()) {
            let output = name.key().trim_end_matches('?');
            if let Some([one, other]) = ancestry.conflicting_setters(&all, output) {
                let mistake = Mistake::new(format!(
                    "`{one}` and `{other}` inside both set `{output}`, in either order"
                ));
                self.refuse(mistake.help("let one need the other, or rename one's output"), name);
            }
            // The outputs of a deployed workflow are known only when it starts.
            if !inner.body.tasks.is_empty() && !offered.iter().any(|it| it == output) {
                let help = did_you_mean(output, offered.iter().map(String::as_str));
                self.report(
                    Mistake::new(format!("no task inside has the output `{output}`"))
                        .maybe_help(help),
                    name,
                );
            }
        }
        step.inner = Some(Box::new(inner));
    }

    fn included(&mut self, node: &Node) -> Option<Inner> {
        let SubWorkflow { file, name, params } = Reader::default().read(node).ok()?;
        if name.as_ref().and_then(Template::as_literal) == Some(&self.settings.name) {
            self.report(Mistake::new("a workflow includes itself").under("name"), node);
        }
        self.loading
            .source
            .deployed
            .extend(name.as_ref().and_then(Template::as_literal).map(str::to_owned));
        let Some(file) = file else { return Some(Inner::default()) };
        let path = self.settings.dir.join(crate::home::in_home(&file));
        let given: Vec<&str> = params.keys().map(String::as_str).collect();
        let workflow = self.loading.file(&path, &given).map_err(|error| {
            let mistake = match error {
                Error::Io { source, .. } => {
                    Mistake::new(format!("could not read {}: {source}", path.display())).maybe_help(
                        path.extension()
                            .is_none()
                            .then(|| "for a deployed workflow, write `{ name: ... }`".into()),
                    )
                }
                other => Mistake::new(other.to_string()),
            };
            self.report(mistake.under("file"), node);
        });
        let workflow = workflow.ok()??;
        let declared = workflow.params();
        for (name, _) in node.get("params").iter().flat_map(|params| params.entries()) {
            if !declared.contains_key(name.key()) {
                let help = did_you_mean(name.key(), declared.keys().copied());
                self.report(
                    Mistake::new(format!("{} has no parameter `{}`", workflow.name(), name.key()))
                        .maybe_help(help),
                    name,
                );
            }
        }
        Some(Inner { body: workflow.body, settings: Some(workflow.settings), ..Inner::default() })
    }

    fn repeated(
        &mut self,
        task_type: &str,
        node: &Node,
        step: &mut Step,
        used: &mut Vec<NameUse>,
    ) -> Option<Inner> {
        let (body, mut of_body): (Body, _) = match (node.get("tasks"), node.entry("do")) {
            (Some(tasks), None) => self.body(tasks, None)?,
            (None, Some((key, task))) => {
                let form = Form::Map([(Node::scalar("do", key.span.clone()), task.clone())].into());
                self.body(&Node { span: task.span.clone(), form }, None)?
            }
            _ => {
                self.report(
                    Mistake::new(format!("a `{task_type}` has either `tasks` or `do`")),
                    node,
                );
                return None;
            }
        };
        let own_name = node.get("as").and_then(Node::text).unwrap_or(if task_type == "loop" {
            "round"
        } else {
            "item"
        });
        self.declare(own_name, node.near("as"));
        of_body.retain(|it| !it.is_in(|name| name == own_name));
        if task_type == "loop" {
            let outputs = body.outputs();
            let is_output =
                |name: &str| outputs.binary_search_by(|it| it.as_str().cmp(name)).is_ok();
            used.retain(|it| !it.is_in(|name| name == own_name || is_output(name)));
            of_body.retain(|it| !(it.is_variable && is_output(&it.name)));
        }
        used.extend(of_body);
        // The tasks are stored once, as they were checked.
        step.spec.as_object_mut()?.retain(|key, _| {
            !crate::text::same_word(key, "tasks") && !crate::text::same_word(key, "do")
        });
        Some(Inner { body, ..Inner::default() })
    }

    pub(super) fn check_conditions(&mut self, all: &[ParsedTask<'_>]) {
        for read in all.iter().filter(|read| read.planned.step.condition.is_some()) {
            self.check_asked_tasks(read.node.near("if"), read, all);
        }
    }

    /// A condition can ask only how those tasks ended that its own task needs.
    fn check_asked_tasks(&mut self, condition: &Node, of: &ParsedTask<'_>, all: &[ParsedTask<'_>]) {
        let Ok(parsed) = condition.key().parse::<crate::Expression>() else { return };
        let is_needed =
            |name: &str| of.planned.needs.iter().any(|&it| all[it].planned.name == name);
        if let Some(name) = parsed.tasks().find(|name| !is_needed(name)) {
            let mistake =
                Mistake::new(format!("`{}` does not need a task `{name}`", of.planned.name));
            self.report(mistake.help("name one of its `needs`, in quotes"), condition);
        }
    }

    pub(super) fn check_switches(&mut self, all: &[ParsedTask<'_>]) {
        if all.iter().all(|read| read.planned.task_type != "switch") {
            return;
        }
        let indexes: HashMap<&str, usize> =
            all.iter().enumerate().map(|(index, read)| (&*read.planned.name, index)).collect();
        let mut children = vec![Vec::new(); all.len()];
        for (index, read) in all.iter().enumerate() {
            read.planned.needs.iter().for_each(|&need| children[need].push(index));
        }
        for (index, read) in
            all.iter().enumerate().filter(|(_, read)| read.planned.task_type == "switch")
        {
            let (switch, problems, mut reached) =
                (&read.planned.name, self.loading.problems.len(), Vec::new());
            for condition in
                read.node.near("switch").items().iter().filter_map(|case| case.get("if"))
            {
                self.check_asked_tasks(condition, read, all);
            }
            for target in
                read.node.near("switch").items().iter().flat_map(|case| case.near("then").items())
            {
                let (name, Some(_)) = (target.key(), target.text()) else { continue };
                match indexes.get(name) {
                    Some(&child) if all[child].planned.needs.contains(&index) => {
                        reached.push(child)
                    }
                    Some(_) => self.report(
                        Mistake::new(format!("`{name}` does not need `{switch}`"))
                            .help(format!("give it `needs: [{switch}]`")),
                        target,
                    ),
                    None => {
                        let help = did_you_mean(
                            name,
                            children[index].iter().map(|&child| &*all[child].planned.name),
                        );
                        self.report(
                            Mistake::new(format!("there is no task `{name}`")).maybe_help(help),
                            target,
                        );
                    }
                }
            }
            let (last, mut seen) = (children[index].last().copied().unwrap_or(0), HashSet::new());
            while let Some(task) = reached.pop() {
                if task <= last && seen.insert(task) {
                    reached.extend(&children[task]);
                }
            }
            let never = children[index].iter().find(|child| !seen.contains(child));
            if let Some(&child) = never.filter(|_| problems == self.loading.problems.len()) {
                let message = format!(
                    "no case of `{switch}` leads to `{}`, so it would never run",
                    all[child].planned.name
                );
                self.report(
                    Mistake::new(message).help("name it in a case's `then`").under("needs"),
                    all[child].node,
                );
            }
        }
    }
}
