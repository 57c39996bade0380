//! Checking `triggers`.

use super::Checker;
use crate::file::{Param, Secret, TriggerOptions};
use crate::text::{Mistake, Node, Piece, Template, is_name, pattern_of};

impl Checker<'_, '_> {
    /// Also declares the parameters that the triggers give.
    pub(super) fn check_triggers(&mut self, triggers: &TriggerOptions, node: &Node) {
        for (watch, node) in triggers.watch.iter().zip(node.near("watch").items()) {
            let pieces = watch.path.outline();
            let has_time = pieces.iter().any(|piece| matches!(piece, Piece::Time(_)));
            if has_time || watch.path.names().iter().any(|name| *name != "HOME") {
                let mistake = Mistake::new("a watched path is needed before there is a run");
                self.report(mistake.help("write it without values or times").under("path"), node);
            } else if watch.path.as_literal() == Some("") {
                self.report(Mistake::new("the path is empty").under("path"), node);
            } else if let Err(mistake) = pattern_of(&pieces) {
                self.report(mistake.under("path"), node);
            }
            self.declare_given(watch.param(), None, node.near("as"));
        }
        let Some(webhook) = &triggers.webhook else { return };
        let node = node.near("webhook");
        // A word alone names a variable, unless it could be the secret itself.
        let is_variable = |name: &str| {
            is_name(name)
                && (node.near("secret").get("env").is_some() || !name.contains(char::is_lowercase))
        };
        match &webhook.secret {
            Secret { env: Some(variable), file: None } if is_variable(variable) => {
                self.loading.secret_variables.insert(variable.clone());
            }
            Secret { env: None, file: Some(_) } => {}
            _ => {
                let mistake = Mistake::new("a webhook's secret is not written in the file");
                let help = "name a variable, as `{ env: NAME }`, or a file, as `{ file: PATH }`";
                self.report(mistake.help(help).under("secret"), node);
            }
        }
        let is_header = |name: &String| is_name(name) && name.is_ascii();
        if !webhook.key.as_ref().is_none_or(is_header) {
            self.report(Mistake::new("this is not the name of a header").under("key"), node);
        }
        let empty = Param(Template::default(), false);
        self.declare_given(webhook.param(), Some(empty), node.near("as"));
    }

    fn declare_given(&mut self, name: &str, default: Option<Param>, node: &Node) {
        self.declare(name, node);
        if self.settings.secrets.contains_key(name) {
            self.report(Mistake::new(format!("`{name}` is both a secret and a parameter")), node);
        }
        self.settings.params.entry(name.to_owned()).or_insert(default);
    }
}
