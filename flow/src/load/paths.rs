//! Finding the tasks that write what another task reads, from the text of their paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use glob::Pattern;

use crate::file::{ForEach, Param, Step};
use crate::run::AS_A_SHELL;
use crate::text::{Template, has_wildcard, looks_like_pattern};

/// Stands in a path for a value that only its own task has, such as an item.
const ANY: &str = "\u{fdd0}";

/// A path or a pattern as the file writes it, from the folder of the workflow.
struct Declared {
    text: String,
    pattern: Option<Pattern>,
}

/// Where a task stands: the containers that it is in, and then the task itself.
struct Nesting<'a> {
    steps: Vec<&'a Step>,
    /// What the containers call their items and rounds.
    items: Vec<String>,
    /// The workflow's parameters, if their defaults are to be put in.
    defaults: Option<&'a Params>,
}

type Params = BTreeMap<String, Option<Param>>;

/// How far a default that names other parameters is followed.
const MAX_DEPTH: usize = 4;

/// The file that an `http` saves, or an `sql` loads. It orders tasks, though it does not make them up to date.
fn own_file(step: &Step, keys: &[&str]) -> Option<Template> {
    keys.iter().try_fold(&step.spec, |spec, key| spec.get(key))?.as_str()?.parse().ok()
}

fn saved(step: &Step) -> Option<Template> {
    own_file(step, &["save"])
}

fn loaded(step: &Step) -> Option<Template> {
    own_file(step, &["load", "file"])
}

impl Nesting<'_> {
    /// The text with the tasks' own parameters put in. Other values stay as `${name}`, which is the same in every task.
    fn text_of(&self, template: &Template) -> String {
        self.text_within(template, MAX_DEPTH)
    }

    fn text_within(&self, template: &Template, depth: usize) -> String {
        let mut text = template.to_string();
        for name in template.names() {
            let whole = name.split('.').next().unwrap_or(name);
            let param = self.steps.iter().rev().find_map(|step| step.params.get(whole)?.as_ref());
            let is_own = self.items.iter().any(|it| it == whole)
                || name.starts_with("system.task.")
                || name == "WORKCHAIN_SCRATCH";
            let value = match param.map(|param| param.0.as_literal().filter(|_| whole == name)) {
                Some(literal) => literal.unwrap_or(ANY).to_owned(),
                None if is_own => ANY.to_owned(),
                None => match self.defaults.and_then(|all| all.get(name)?.as_ref()) {
                    Some(Param(default, _)) if depth > 0 && text.len() < 4096 => {
                        self.text_within(default, depth - 1)
                    }
                    _ => continue,
                },
            };
            text = text.replace(&format!("${{{name}}}"), &value);
        }
        text
    }

    /// `None` if nothing of the path is known.
    fn declared(&self, path: &Template) -> Option<Declared> {
        let mut whole = std::path::PathBuf::new();
        for part in self
            .steps
            .iter()
            .filter_map(|step| step.dir.as_ref())
            .chain([path])
            .map(|it| self.text_of(it))
        {
            if ["~/", "${HOME}", "${WORKCHAIN_RUN_DIR}"].iter().any(|start| part.starts_with(start))
            {
                whole.clear();
            }
            whole.push(part);
        }
        let mut parts = Vec::new();
        for part in whole.components().filter(|part| *part != Component::CurDir) {
            match (part, parts.last()) {
                (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        let text =
            Vec::from_iter(parts.iter().map(|it| it.as_os_str().to_string_lossy())).join("/");
        let pattern = Pattern::new(&text.replace("$[", "$[[]"))
            .ok()
            .filter(|_| has_wildcard(&path.outline()));
        (!self.text_of(path).ends_with(ANY) || !self.text_of(path).starts_with(ANY))
            .then_some(Declared { text, pattern })
    }

    /// Adds what the last of its tasks reads and writes, along with the tasks that this holds.
    fn gather(&self, reads: &mut Vec<Declared>, writes: &mut Vec<Declared>) {
        let Some(step) = self.steps.last() else { return };
        reads.extend(step.reads.iter().chain(&loaded(step)).filter_map(|path| self.declared(path)));
        writes
            .extend(step.writes.iter().chain(&saved(step)).filter_map(|path| self.declared(path)));
        let Some(inner) = step.inner.as_ref().filter(|inner| inner.settings.is_none()) else {
            return;
        };
        let (for_each, before) = (step.spec_as::<ForEach>().ok(), reads.len() + writes.len());
        let name = step.spec.get("as").and_then(|name| name.as_str());
        let item = name.unwrap_or(if for_each.is_some() { "item" } else { "round" }).to_owned();
        let mut has_files = false;
        for task in &inner.body.tasks {
            has_files |= task.step.has_files();
            let steps = [&self.steps[..], &[&task.step]].concat();
            let items = [&self.items[..], std::slice::from_ref(&item)].concat();
            Nesting { steps, items, defaults: self.defaults }.gather(reads, writes);
        }
        if has_files || reads.len() + writes.len() > before {
            let items =
                for_each.iter().flat_map(|it| &it.items).filter_map(|item| item.as_scalar());
            let patterns = items.filter(|item| looks_like_pattern(&item.outline()));
            reads.extend(patterns.filter_map(|pattern| self.declared(&pattern)));
        }
    }
}

impl Declared {
    fn is_wildcard(&self, letter: char) -> bool {
        ANY.starts_with(letter) || (self.pattern.is_some() && "*?[]".contains(letter))
    }

    /// What every path within it starts with.
    fn start(&self) -> &str {
        self.text.split(|it| self.is_wildcard(it)).next().unwrap_or_default()
    }

    /// What every path that it matches ends with.
    fn end(&self) -> &str {
        self.text.rsplit(|it| self.is_wildcard(it)).next().unwrap_or_default()
    }

    /// Whether it stands for another path, or for a folder that has it. The other starts as this one does.
    fn covers(&self, other: &Self) -> bool {
        let is_it = |path: &Path| match &self.pattern {
            Some(pattern) => pattern.matches_path_with(path, AS_A_SHELL),
            None => path == Path::new(&self.text),
        };
        let is_open = |it: &Self| it.start().len() < it.text.len();
        let could_be_one = is_open(self)
            && (self.text.contains(ANY) || other.text.contains(ANY))
            && (other.end().ends_with(self.end())
                || (is_open(other) && self.end().ends_with(other.end())));
        could_be_one || Path::new(&other.text).ancestors().any(is_it)
    }
}

/// Each pair of a reader and a writer of the same files, by their indexes.
pub(super) fn readers_and_writers(steps: &[&Step], params: &Params) -> BTreeSet<(usize, usize)> {
    let mut all: [BTreeMap<String, (Declared, Vec<usize>)>; 2] = Default::default();
    for (index, &step) in steps.iter().enumerate() {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        // One task can name a file through a parameter, and another can spell it out.
        for defaults in [None].into_iter().chain((!params.is_empty()).then_some(Some(params))) {
            let nesting = Nesting { steps: vec![step], items: Vec::new(), defaults };
            nesting.gather(&mut reads, &mut writes);
        }
        for (all, paths) in all.iter_mut().zip([reads, writes]) {
            for path in paths {
                all.entry(path.text.clone()).or_insert((path, Vec::new())).1.push(index);
            }
        }
    }
    let ([reads, writes], mut pairs) = (all, BTreeSet::new());
    for (wider, narrower, wider_is_read) in [(&reads, &writes, true), (&writes, &reads, false)] {
        for (wide, of_wide) in wider.values() {
            let near = narrower.range(wide.start().to_owned()..);
            let near = near.take_while(|(text, _)| text.starts_with(wide.start()));
            for (_, (_, of_narrow)) in near.filter(|(_, (narrow, _))| wide.covers(narrow)) {
                let (readers, writers) =
                    if wider_is_read { (of_wide, of_narrow) } else { (of_narrow, of_wide) };
                pairs
                    .extend(readers.iter().flat_map(|&it| writers.iter().map(move |&to| (it, to))));
            }
        }
    }
    pairs.retain(|(reader, writer)| reader != writer);
    pairs
}
