//! Checking `env` and `dotenv`.

use super::Checker;
use super::names::NameUse;
use crate::file::Variables;
use crate::text::{Mistake, Node, Template};

/// Whether a `${name}` in a variable's value can stand for a variable of the worker. Any other name must be
/// declared, so that a typo is found.
fn is_in_capitals(name: &str) -> bool {
    name.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
}

impl Checker<'_, '_> {
    /// Checks the variables of the file or of a task, and returns the names that they use.
    pub(super) fn check_variables(&mut self, node: &Node, variables: &Variables) -> Vec<NameUse> {
        self.read_again::<Vec<Template>>(node.get("dotenv"));
        let mut used = self.take_uses(false);
        let entries = node.get("env").map_or(&[][..], Node::entries);
        for ((key, value), (name, template)) in entries.iter().zip(&variables.env) {
            if name.is_empty() || name.contains(['=', '\0']) || name.starts_with("WORKCHAIN_") {
                self.report(Mistake::new(format!("`{name}` cannot be set as a variable")), key);
            } else if template.as_one_name() != Some(name) {
                let mistake = Mistake::new(format!("`{name}` is both a variable and a value"));
                let help = "a parameter, an output and a secret are in the environment already";
                self.suspect_if_declared(name, mistake.help(help), key);
            }
            self.refuse_shell_variables(value);
            self.read_again::<Option<Template>>(Some(value));
        }
        for mut name in self.take_uses_with(true, true) {
            let all = self.settings.variables.iter().chain([variables]).flat_map(|it| &it.env);
            name.is_variable =
                is_in_capitals(&name.name) || all.clone().any(|(own, _)| *own == name.name);
            used.push(name);
        }
        used
    }
}
