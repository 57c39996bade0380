//! The task types `for_each` and `loop`.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use workchain::{Chain, Failure};

use super::nested::{End, Group, inner, nested_context};
use crate::file::{ForEach, Loop, NEXT, Origins, RunContext, Step, Values};
use crate::run::{
    MAX_VARIABLE_BYTES, Shape, Task, TaskType, matching, permanent_failure, split_at_wildcard,
    text_of,
};
use crate::text::{
    Expression, Length, Mistake, Piece, TaskValue, Template, has_word, looks_like_pattern,
    pattern_of,
};

const MAX_ITEMS: usize = 100_000;

impl TaskType for ForEach {
    const NAME: &'static str = "for_each";
    const SHAPE: Shape = Shape::Logic;

    fn check(&self) -> Result<(), Mistake> {
        match (self.parallel, self.separator.as_deref()) {
            (Some(0 | 1001..), _) => {
                Err(Mistake::new("`parallel` is from 1 to 1,000").under("parallel"))
            }
            (_, Some("")) => Err(Mistake::new("the separator is empty").under("separator")),
            _ => Ok(()),
        }
    }

    async fn run(self, task: &Task) -> Result<(), Failure> {
        let (items, label) = (self.items(task).await?, task.context().label());
        if items.is_empty() {
            task.output_names()
                .iter()
                .for_each(|name| task.store_output(name, TaskValue::list([])));
            return Ok(());
        }
        let (body, name) = (&inner(task)?.body, self.name.as_deref().unwrap_or("item"));
        let groups = items.iter().zip(labels_of_items(label, &items)).map(|(item, label)| {
            let group =
                Group { fixed: [(name.to_owned(), item.clone())].into(), at_once: self.parallel };
            let work = group.work(label, body, task.output_names());
            // The oldest expansion runs first, so for a strict order the items must expand in
            // order.
            if self.parallel == Some(1) {
                work.key(format!("for-each {}", task.context().id()))
            } else {
                work
            }
        });
        let end = End { upstream: task.upstream.clone(), gathers: true, required: Vec::new() }
            .work(task.output_names(), &format!("{label}/"));
        let chain =
            Chain::begin_with(groups).then((!task.output_names().is_empty()).then_some(end));
        task.context().expand(chain.params(self.run_context(task)?)).map_err(permanent_failure)
    }
}

/// Each item is called by its text, if all are short and distinct, and otherwise by its number.
pub(crate) fn labels_of_items(label: &str, items: &[TaskValue]) -> Vec<String> {
    let mut seen = HashSet::new();
    let are_good_labels = items.iter().all(|item| {
        let text = &item.text;
        text.len() <= 60
            && !item.has_parts()
            && !text.contains(char::is_control)
            && seen.insert(text)
    });
    let label = |(item, number): (&TaskValue, usize)| match are_good_labels {
        true => format!("{label}[{}]", item.text),
        false => format!("{label}[{number}]"),
    };
    items.iter().zip(1..).map(label).collect()
}

impl ForEach {
    /// The context of the items, without any long list that they do not use. If each item read such
    /// a list, the cost would be quadratic.
    fn run_context(&self, task: &Task) -> Result<RunContext, Failure> {
        let mut run_context = nested_context(task)?;
        let lists = Vec::from_iter(self.items.iter().filter_map(|items| items.as_scalar()));
        let is_long =
            |name: &&str| task.value(name).is_some_and(|list| list.len() > MAX_VARIABLE_BYTES);
        for name in lists.iter().filter_map(Template::as_one_name).filter(is_long) {
            let mut without = run_context.clone();
            without.forget(name);
            let could_use =
                json!([&inner(task)?.body, &without.settings.params, &without.settings.sources])
                    .to_string();
            if !has_word(&could_use, name) {
                run_context = without;
            }
        }
        Ok(run_context)
    }

    async fn items(&self, task: &Task) -> Result<Vec<TaskValue>, Failure> {
        let mut items = Vec::new();
        for item in &self.items {
            let Some(template) = item.as_scalar() else {
                items.push(TaskValue::from_json(&task.shaped_json(&item.0)?));
                continue;
            };
            let (value, pieces) = (task.fill_shaped(&template)?, task.pieces(&template)?);
            let is_pattern =
                task.is_current() && self.patterns != Some(false) && looks_like_pattern(&pieces);
            if template.as_one_name().is_some() {
                items.extend(value.items(self.separator.as_deref()));
            } else if is_pattern && !task.dir().join(&value.text).exists() {
                let files = files_like(task, &pieces, &value.text).await?;
                // Among other items, it can as well be text such as `*.example.org`.
                if files.is_empty() && self.items.len() > 1 && self.patterns.is_none() {
                    return Err(permanent_failure(format!(
                        "no file matches `{}`; write `patterns: false` if it is text, or `patterns: true` to allow that",
                        value.text
                    )));
                }
                items.extend(files);
            } else {
                items.push(value);
            }
        }
        if items.len() > MAX_ITEMS {
            return Err(permanent_failure(format!(
                "there are {} items, and the limit is {MAX_ITEMS}",
                items.len()
            )));
        }
        Ok(items)
    }
}

/// The files that match a pattern. It is no error if none does, unless the folder is missing.
async fn files_like(task: &Task, pieces: &[Piece], shown: &str) -> Result<Vec<TaskValue>, Failure> {
    let pattern = pattern_of(pieces).map_err(permanent_failure)?;
    let found = matching(task.dir(), &pattern, MAX_ITEMS + 1).await?;
    if found.is_empty() {
        let folder = task.dir().join(split_at_wildcard(task.dir(), &pattern).0);
        if !folder.is_dir() {
            return Err(permanent_failure(format!(
                "the folder {} of `{shown}` does not exist",
                folder.display()
            )));
        }
        task.warn(format_args!("no file matches `{shown}`; `patterns: false` takes it as text"));
    }
    found
        .iter()
        .map(|path| text_of(path).map(TaskValue::single).map_err(permanent_failure))
        .collect()
}

impl TaskType for Loop {
    const NAME: &'static str = "loop";
    const SHAPE: Shape = Shape::Logic;

    fn check(&self) -> Result<(), Mistake> {
        if (1..=10_000).contains(&self.max) {
            Ok(())
        } else {
            Err(Mistake::new("`max` is from 1 to 10,000").under("max"))
        }
    }

    async fn run(self, task: &Task) -> Result<(), Failure> {
        let Self { max, until, every, name, .. } = self;
        let (label, name) =
            (task.context().label().to_owned(), name.unwrap_or_else(|| "round".into()));
        let first =
            Next { round: 1, max, until, every, name, label, upstream: task.upstream.clone() };
        first.begin(task, nested_context(task)?, Values::new())
    }
}

/// Follows a round of a loop, and either ends the loop or expands into the next round.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Next {
    round: u32,
    max: u32,
    until: Option<Expression>,
    every: Option<Length>,
    name: String,
    label: String,
    #[schemars(skip)]
    upstream: Origins,
}

impl Next {
    fn begin(
        self,
        task: &Task,
        mut run_context: RunContext,
        carried: Values,
    ) -> Result<(), Failure> {
        let inner = inner(task)?;
        run_context.within.fixed.extend(carried);
        run_context.within.fixed.insert(self.name.clone(), self.round.to_string().into());
        let label = format!("{}[{}]", self.label, self.round);
        let round = Group { fixed: Values::new(), at_once: None }.work(
            label.clone(),
            &inner.body,
            &inner.body.outputs(),
        );
        let round = round.delay(self.every.filter(|_| self.round > 1).unwrap_or_default().0);
        let (outputs, inner) = (task.output_names().to_vec(), task.step.inner.clone());
        let next = Step { spec: json!(self), outputs, inherits: true, inner, ..Step::default() }
            .work(NEXT, format!("{label}/(next)"));
        task.context().expand(round.then(next).params(run_context)).map_err(permanent_failure)
    }
}

impl TaskType for Next {
    const NAME: &'static str = "next";
    const SHAPE: Shape = Shape::Logic;

    async fn run(self, task: &Task) -> Result<(), Failure> {
        task.pass_on(self.upstream.clone());
        let is_set = |name: &String| {
            task.upstream.contains_key(name) || task.run_context.within.fixed.contains_key(name)
        };
        let value = |name: String| Some((name.clone(), task.values.get(&name)?.clone()));
        let carried: Values =
            inner(task)?.body.outputs().into_iter().filter(is_set).filter_map(value).collect();
        if self.until.as_ref().map_or(Ok(self.round == self.max), |until| task.holds(until))? {
            carried.iter().for_each(|(name, value)| task.set_shaped(name, value.clone()));
            Ok(())
        } else if self.round == self.max {
            Err(permanent_failure(format!("`until` still did not hold after {} rounds", self.max)))
        } else {
            Self { round: self.round + 1, ..self }.begin(task, task.run_context.clone(), carried)
        }
    }
}
