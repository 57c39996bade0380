//! The names that a file declares and uses.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Checker;
use crate::file::{BUILT_IN_NAMES, Params, Planned, Resolver, Secret};
use crate::text::{Expression, Mistake, Node, Reference, Refers, Template, did_you_mean, is_name};

/// A use of a name that nothing has declared so far.
#[derive(Debug, Clone)]
pub(super) struct Wanted {
    pub name: String,
    node: Node,
    /// What is made from it is not stored.
    pub may_be_secret: bool,
}

impl Checker<'_, '_> {
    /// The names in all that was read since the last call.
    pub(super) fn take_wanted(&mut self, may_be_secret: bool) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        for Reference { refers, node } in self.reader.take_references() {
            // One that does not parse has been reported by whatever read it.
            let names = match refers {
                Refers::Template => Ok(node
                    .key()
                    .parse::<Template>()
                    .unwrap_or_default()
                    .names()
                    .into_iter()
                    .map(str::to_owned)
                    .collect()),
                Refers::Expression => match node.key().parse::<Expression>() {
                    Ok(condition) => condition.check_types().map(|()| condition.names()),
                    Err(_) => continue,
                },
                Refers::Source => self.check_source(node.key()).map(|()| Default::default()),
            };
            let may_be_secret = may_be_secret && refers == Refers::Template;
            let names = self.ok(names, &node).into_iter().flatten();
            wanted.extend(names.map(|name| Wanted {
                node: self.narrowed(&node, &name),
                name,
                may_be_secret,
            }));
        }
        wanted
    }

    /// Just the `${name}` in a long text.
    fn narrowed(&self, node: &Node, name: &str) -> Node {
        const SEARCHED: usize = 4096;
        let (start, typed) = (node.span.start, format!("${{{name}}}"));
        let end = self.text.floor_char_boundary(node.span.end.min(start + SEARCHED));
        match self.text.get(start..end).and_then(|text| text.find(&typed)) {
            Some(offset) => {
                Node { span: start + offset..start + offset + typed.len(), ..node.clone() }
            }
            None => node.clone(),
        }
    }

    fn check_source(&self, name: &str) -> Result<(), Mistake> {
        let sources = &self.settings.sources;
        if sources.contains_key(name) {
            return Ok(());
        }
        let help = did_you_mean(name, sources.keys().map(String::as_str));
        Err(Mistake::new(format!("there is no source `{name}`"))
            .help("name the database under `sources`")
            .maybe_help(help))
    }

    pub(super) fn declare(&mut self, name: &str, node: &Node) {
        if !is_name(name) {
            self.report(
                Mistake::new(format!("`{name}` cannot be a name"))
                    .help("use letters, digits and `_`"),
                node,
            );
        } else if name.starts_with("WORKCHAIN_") || name.starts_with("alert.") {
            self.report(Mistake::new(format!("`{name}` is kept for workchain's own use")), node);
        } else if ["PWD", "OLDPWD", "RANDOM", "SECONDS", "LINENO", "PPID", "IFS"].contains(&name) {
            self.report(
                Mistake::new(format!(
                    "bash sets `{name}` itself, so a script would never see this value"
                )),
                node,
            );
        }
        self.declared.insert(name.to_owned());
    }

    /// Checks the `params` and `secrets` of a task or the file, and returns the names that the
    /// parameters use.
    pub(super) fn check_values(
        &mut self,
        node: &Node,
        of_task: &Params,
        secrets: &BTreeMap<String, Secret>,
    ) -> Vec<Wanted> {
        let (base, nothing) =
            (Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), BTreeMap::new());
        let mut resolver =
            Resolver::new(&base, &nothing, [of_task, &self.settings.params], &|_| Some("1".into()));
        let params = node.get("params").map_or(&[][..], Node::entries);
        let with_value = params.iter().filter(|(_, value)| !value.items().is_empty());
        let wrong = with_value
            .clone()
            .find_map(|(name, value)| Some((resolver.value(name.key()).err()?, value)));
        wrong.into_iter().for_each(|(mistake, value)| self.report(mistake, value));
        params.iter().for_each(|(name, _)| self.declare(name.key(), name));
        with_value.for_each(|(_, value)| _ = self.reader.read::<crate::file::Param>(value));

        for (name, secret) in secrets {
            let place =
                node.near("secrets").entry(name).map_or(node.near("secrets"), |(key, _)| key);
            self.declare(name, place);
            self.loading.secret_variables.extend(secret.variable(name).map(str::to_owned));
            if of_task.contains_key(name) || self.settings.params.contains_key(name) {
                self.report(
                    Mistake::new(format!("`{name}` is both a secret and a parameter")),
                    place,
                );
            } else if secret.env.is_some() && secret.file.is_some() {
                self.report(Mistake::new("a secret comes from either `env` or `file`"), place);
            } else if secret.env.as_ref().is_some_and(|variable| !is_name(variable)) {
                let help =
                    "a secret names a variable, as `{ env: NAME }`, or a file, as `{ file: PATH }`";
                self.report(
                    Mistake::new("this is not the name of an environment variable").help(help),
                    place,
                );
            }
        }
        self.take_wanted(false)
    }

    /// The last place where a name can be declared is the file itself.
    pub(super) fn check_wanted(&mut self, wanted: Vec<Wanted>, given: &[&str]) {
        for Wanted { name, node, may_be_secret } in wanted {
            let is_secret = self.settings.secrets.contains_key(&name);
            if self.has_enough_problems()
                || self.settings.params.contains_key(&name)
                || BUILT_IN_NAMES.contains(&&*name)
                || (is_secret && may_be_secret)
            {
                continue;
            }
            let mistake = if is_secret {
                Mistake::new(format!(
                    "the secret `{name}` cannot be used here, where it could be stored"
                ))
                .help("use it in the task that needs it")
            } else if given.contains(&&*name) {
                self.settings.params.insert(name, None);
                continue;
            } else if self.declared.contains(&name) {
                Mistake::new(format!("`{name}` is not known here"))
                    .help("a task sees the outputs of the tasks that it `needs`, and of theirs")
            } else {
                let is_near = |known: &&str| {
                    strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase())
                        <= name.len().div_ceil(3).max(2)
                };
                let help = did_you_mean(
                    &name,
                    self.declared.iter().map(String::as_str).chain(BUILT_IN_NAMES).filter(is_near),
                );
                Mistake::new(format!("`{name}` is not defined"))
                    .help("declare it under `params` or an earlier task's `outputs`, or write `$${` for a plain `${`")
                    .maybe_help(help)
            };
            self.report(mistake, &node);
        }
    }
}

/// Says which outputs each task of a body inherits. Tasks must be asked about in their order.
pub(super) struct Ancestry<'a> {
    tasks: &'a [Planned],
    /// For each output, tasks that are known to pass it on.
    passing: HashMap<&'a str, HashSet<usize>>,
}

impl<'a> Ancestry<'a> {
    pub(super) fn of(tasks: &'a [Planned]) -> Self {
        let mut passing: HashMap<&str, HashSet<usize>> = HashMap::new();
        for (place, task) in tasks.iter().enumerate() {
            task.step
                .outputs
                .iter()
                .for_each(|name| _ = passing.entry(name).or_default().insert(place));
        }
        Self { tasks, passing }
    }

    pub(super) fn sets(&self, name: &str) -> bool {
        self.passing.contains_key(name)
    }

    pub(super) fn inherits(&mut self, task: usize, name: &str) -> bool {
        let Some(passing) = self.passing.get_mut(name) else { return false };
        let (mut to_visit, mut seen) = (vec![task], HashSet::new());
        while let Some(later) = to_visit.pop() {
            let needs = &self.tasks[later].needs;
            if needs.iter().any(|need| passing.contains(need)) {
                passing.extend([task, later]);
                return true;
            }
            to_visit.extend(needs.iter().filter(|&&need| seen.insert(need)));
        }
        false
    }
}
