//! The task types `for_each` and `loop`.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use workchain::{Chain, Failure, WorkId};

use super::holding::{End, Group, frame_within, inner};
use crate::file::{ForEach, Frame, Loop, NEXT, Step, Values};

use crate::run::{LONGEST_VARIABLE, Shape, Task, TaskType, for_good};
use crate::text::{Expression, Length, Mistake, has_word, json_as_text};

const MOST_ITEMS: usize = 100_000;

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
        let (items, label) = (self.items(task)?, task.context().label());
        if items.is_empty() {
            task.output_names().iter().for_each(|name| task.store_output(name, "[]"));
            return Ok(());
        }
        let mut seen = HashSet::new();
        let are_good_labels = items
            .iter()
            .all(|item| item.len() <= 60 && !item.contains(char::is_control) && seen.insert(item));
        let (body, name) = (&inner(task)?.body, self.name.as_deref().unwrap_or("item"));
        let groups = items.iter().zip(1..).map(|(item, number)| {
            let label = if are_good_labels {
                format!("{label}[{item}]")
            } else {
                format!("{label}[{number}]")
            };
            let group =
                Group { fixed: [(name.to_owned(), item.clone())].into(), at_once: self.parallel };
            let work = group.work(label, body, task.output_names());
            // Turns go to the oldest expansion, so for a strict order these must expand in order.
            if self.parallel == Some(1) {
                work.key(format!("for-each {}", task.context().id()))
            } else {
                work
            }
        });
        let end = End { upstream: task.upstream.clone(), gathers: true }
            .work(task.output_names(), &format!("{label}/"));
        let chain =
            Chain::begin_with(groups).then((!task.output_names().is_empty()).then_some(end));
        task.context().expand(chain.params(self.frame(task)?)).map_err(for_good)
    }
}

impl ForEach {
    /// If each item read the whole of a long list, the cost would grow with the square of the items.
    fn frame(&self, task: &Task) -> Result<Frame, Failure> {
        let mut frame = frame_within(task)?;
        let lists =
            self.items.iter().filter(|items| items.is_one_name()).flat_map(|items| items.names());
        for name in
            lists.filter(|name| task.value(name).is_some_and(|list| list.len() > LONGEST_VARIABLE))
        {
            let mut without = frame.clone();
            without.forget(name);
            let could_use =
                json!([&inner(task)?.body, &without.settings.params, &without.settings.sources])
                    .to_string();
            if !has_word(&could_use, name) {
                frame = without;
            }
        }
        Ok(frame)
    }

    fn items(&self, task: &Task) -> Result<Vec<String>, Failure> {
        let mut items = Vec::new();
        for template in &self.items {
            let text = task.fill(template)?;
            match serde_json::from_str::<Vec<&RawValue>>(&text) {
                _ if !template.is_one_name() => items.push(text),
                Ok(array) => items.extend(array.into_iter().map(json_as_text)),
                Err(_) => {
                    let parts: Vec<&str> = match &self.separator {
                        Some(separator) => text.split(separator).map(str::trim).collect(),
                        None => text.lines().collect(),
                    };
                    items.extend(
                        parts.into_iter().filter(|part| !part.trim().is_empty()).map(str::to_owned),
                    );
                }
            }
        }
        if items.len() > MOST_ITEMS {
            return Err(for_good(format!(
                "there are {} items, and the limit is {MOST_ITEMS}",
                items.len()
            )));
        }
        Ok(items)
    }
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
        first.begin(task, frame_within(task)?, Values::new())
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
    upstream: BTreeMap<String, WorkId>,
}

impl Next {
    fn begin(self, task: &Task, mut frame: Frame, carried: Values) -> Result<(), Failure> {
        let inner = inner(task)?;
        frame.within.fixed.extend(carried);
        frame.within.fixed.insert(self.name.clone(), self.round.to_string());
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
        task.context().expand(round.then(next).params(frame)).map_err(for_good)
    }
}

impl TaskType for Next {
    const NAME: &'static str = "next";
    const SHAPE: Shape = Shape::Logic;

    async fn run(self, task: &Task) -> Result<(), Failure> {
        task.pass_on(self.upstream.clone());
        let is_set = |name: &String| {
            task.upstream.contains_key(name) || task.frame.within.fixed.contains_key(name)
        };
        let value = |name: String| Some((name.clone(), task.value(&name)?.to_owned()));
        let carried: Values =
            inner(task)?.body.outputs().into_iter().filter(is_set).filter_map(value).collect();
        if self.until.as_ref().map_or(Ok(self.round == self.max), |until| task.holds(until))? {
            carried.iter().for_each(|(name, value)| task.set_output(name, value));
            Ok(())
        } else if self.round == self.max {
            Err(for_good(format!("`until` still did not hold after {} rounds", self.max)))
        } else {
            Self { round: self.round + 1, ..self }.begin(task, task.frame.clone(), carried)
        }
    }
}
