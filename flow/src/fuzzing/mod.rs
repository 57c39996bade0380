//! What must hold for any input to a parser. The fuzzer in `fuzz/` and the tests share these checks.
//!
//! Each check takes an input, and panics if a property does not hold for it.

mod editor;
mod importers;
mod passwords;
mod sql;

use std::sync::LazyLock;

pub use self::passwords::check as hidden_passwords;
use crate::load::{Source, load_source};
use crate::text::fuzz as text;
use crate::{Error, Flow, Problems};

static FLOW: LazyLock<Flow> = LazyLock::new(Flow::new);

/// Returns the check of the fuzzer's target that has this name.
pub fn target(name: &str) -> Option<fn(&str)> {
    let check: fn(&str) = match name {
        "time_expressions" => text::check_times,
        "templates" => templates,
        "sql" => sql::check,
        "outputs" => crate::run::check_outputs,
        "importers" => importers::check,
        "editor" => editor::check,
        _ => return None,
    };
    Some(check)
}

fn templates(input: &str) {
    text::check_template(input);
    text::check_condition(input);
    text::check_yaml(input);
    problems_of(input);
}

/// Loads a workflow without reading the disk, and checks the problems that it has.
fn problems_of(text: &str) -> Option<Problems> {
    problems_in(load_source(&FLOW.registry, Source::new("fuzz.yaml", text)).err()?)
}

fn problems_in(error: Error) -> Option<Problems> {
    let Error::InvalidWorkflow(problems) = error else { return None };
    assert!(problems.iter().next().is_some(), "a file is refused with no reason");
    problems.iter().for_each(|it| text::check_mistake(&it.mistake, &it.source));
    Some(problems)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checks_hold_for_the_fuzzers_seeds() {
        let names = ["time_expressions", "templates", "sql", "outputs", "importers", "editor"];
        let targets = names.map(|name| (name, target(name).unwrap()));
        for (name, check) in targets.into_iter().chain([("urls", hidden_passwords as fn(&str))]) {
            let path = format!("{}/../fuzz/seeds/{name}.txt", env!("CARGO_MANIFEST_DIR"));
            for seed in std::fs::read_to_string(path).unwrap().trim_end().split("\n%%\n") {
                assert!(std::panic::catch_unwind(|| check(seed)).is_ok(), "{name}: {seed:?}");
            }
        }
    }
}
