//! Finding the tasks that write what another task reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use glob::Pattern;

use crate::file::Step;
use crate::run::AS_A_SHELL;
use crate::text::{Template, has_wildcard};

/// A path or a pattern as the file writes it, from the folder of the workflow.
struct Declared {
    text: String,
    pattern: Option<Pattern>,
}

impl Declared {
    /// `None` if its text could stand for another path in another task.
    fn of(path: &Template, step: &Step) -> Option<Self> {
        let own = |template: &Template| {
            let mut text = template.to_string();
            for name in template.names() {
                if let Some(param) = step.params.get(name) {
                    text = text.replace(&format!("${{{name}}}"), param.as_ref()?.0.as_literal()?);
                } else if name.starts_with("system.task.") || name == "WORKCHAIN_SCRATCH" {
                    return None;
                }
            }
            Some(text)
        };
        let (dir, typed) = (step.dir.as_ref().map_or(Some(String::new()), own)?, own(path)?);
        let is_whole =
            ["~/", "${HOME}", "${WORKCHAIN_RUN_DIR}"].iter().any(|it| typed.starts_with(it));
        let (whole, mut parts) =
            (Path::new(if is_whole { "" } else { &dir }).join(&typed), Vec::new());
        for part in whole.components().filter(|part| *part != Component::CurDir) {
            match (part, parts.last()) {
                (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        let text =
            Vec::from_iter(parts.iter().map(|it| it.as_os_str().to_string_lossy())).join("/");
        let pattern = has_wildcard(&path.outline())
            .then(|| Pattern::new(&text.replace("$[", "$[[]")).ok())
            .flatten();
        Some(Self { text, pattern })
    }

    /// What every path within it starts with.
    fn start(&self) -> &str {
        let wildcard = self.pattern.as_ref().and_then(|_| self.text.find(['*', '?', '[']));
        &self.text[..wildcard.unwrap_or(self.text.len())]
    }

    fn covers(&self, other: &str) -> bool {
        let is_it = |path: &Path| match &self.pattern {
            Some(pattern) => pattern.matches_path_with(path, AS_A_SHELL),
            None => path == Path::new(&self.text),
        };
        Path::new(other).ancestors().any(is_it)
    }
}

/// Each pair of a reader and a writer of the same files, by their indexes.
pub(super) fn readers_and_writers(steps: &[&Step]) -> BTreeSet<(usize, usize)> {
    let all = |paths_of: fn(&Step) -> &[Template]| {
        let mut all = BTreeMap::<String, (Declared, Vec<usize>)>::new();
        for (index, step) in steps.iter().enumerate() {
            for path in paths_of(step).iter().filter_map(|path| Declared::of(path, step)) {
                all.entry(path.text.clone()).or_insert((path, Vec::new())).1.push(index);
            }
        }
        all
    };
    let (reads, writes, mut pairs) = (all(|it| &it.reads), all(|it| &it.writes), BTreeSet::new());
    for (wider, narrower, wider_is_read) in [(&reads, &writes, true), (&writes, &reads, false)] {
        for (wide, of_wide) in wider.values() {
            let near = narrower.range(wide.start().to_owned()..);
            let near = near.take_while(|(text, _)| text.starts_with(wide.start()));
            for (_, (_, of_narrow)) in near.filter(|(text, _)| wide.covers(text)) {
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
