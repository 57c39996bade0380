//! Reading a workflow file, with the files that it includes, and checking all that can be checked
//! before anything runs.

mod alerts;
mod ancestry;
mod names;
mod near_misses;
mod nested;
mod order;
mod paths;
mod schema;
mod source;
mod task;
mod triggers;
mod variables;
mod workflow;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;

use self::names::NameUse;
use self::near_misses::Suspect;
pub(crate) use self::schema::schema;
pub use self::source::Source;
pub use self::workflow::{Outline, Workflow};
pub(crate) use self::workflow::{check_name, schedule_name, zone_name};
use crate::error::{Problem, Problems};
use crate::file::{Body, Edition, File, QueueAlertsFile, Settings, Variables};
use crate::run::{Registry, scheme_of};
use crate::text::{Form, Mistake, Node, Reader, did_you_mean, parse_yaml};
use crate::{Error, Result};
pub use task::check_group;

const MAX_PROBLEMS: usize = 20;
/// The largest size of a file and all that it includes, each counted as often as it is included.
const MAX_BYTES: usize = 8 << 20;

/// What the files of one workflow share while they are read.
struct Loading<'a> {
    registry: &'a Registry,
    source: Source,
    /// Whether a file that `source` lacks is read from the disk.
    reads_disk: bool,
    /// Whether the file has the alerts of a queue, and no tasks.
    is_of_alerts: bool,
    bytes: usize,
    /// The files that include the one being read, and that one.
    open: Vec<PathBuf>,
    /// How deeply the task that is being read is nested.
    depth: usize,
    first_user: Option<String>,
    secret_variables: BTreeSet<String>,
    /// How many bytes YAML aliases have added, in all the files.
    aliased: usize,
    problems: Vec<Problem>,
}

/// One file while it is read.
struct Checker<'a, 'b> {
    loading: &'a mut Loading<'b>,
    reader: Reader,
    shown_path: PathBuf,
    text: Arc<str>,
    settings: Settings,
    /// Every name that the file declares, to suggest from.
    declared: BTreeSet<String>,
    /// Those of them that are outputs.
    outputs: BTreeSet<String>,
    suspects: Vec<Suspect>,
}

/// `given` are names that the start will give, which the file may use without declaring them.
pub(crate) fn load_file(registry: &Registry, path: &Path, given: &[&str]) -> Result<Workflow> {
    load(Loading::new(registry, Source::empty(path), true), given)
}

pub(crate) fn load_source(registry: &Registry, source: Source) -> Result<Workflow> {
    load(Loading::new(registry, source, false), &[])
}

pub(crate) fn load_edited(registry: &Registry, source: Source) -> Result<Workflow> {
    load(Loading::new(registry, source, true), &[])
}

/// Reads the alerts of a queue, as a workflow that has no tasks.
pub(crate) fn load_alerts(registry: &Registry, path: &Path) -> Result<Workflow> {
    load(Loading { is_of_alerts: true, ..Loading::new(registry, Source::empty(path), true) }, &[])
}

fn load(mut loading: Loading<'_>, given: &[&str]) -> Result<Workflow> {
    let path = loading.source.path().to_owned();
    let workflow = loading.file(&path, given)?;
    let Loading { source, first_user, secret_variables, mut problems, .. } = loading;
    match workflow {
        Some(mut workflow) if problems.is_empty() => {
            (workflow.settings.first_user, workflow.settings.secret_variables) =
                (first_user, secret_variables);
            workflow.source = source.normalized();
            Ok(workflow)
        }
        _ => {
            problems.sort_by_cached_key(|problem| (problem.path.clone(), problem.place()));
            Err(Error::InvalidWorkflow(Problems(problems)))
        }
    }
}

impl<'a> Loading<'a> {
    fn new(registry: &'a Registry, source: Source, reads_disk: bool) -> Self {
        Self {
            registry,
            source: source.reopened(),
            reads_disk,
            is_of_alerts: false,
            bytes: 0,
            open: Vec::new(),
            depth: 0,
            first_user: None,
            secret_variables: BTreeSet::new(),
            aliased: 0,
            problems: Vec::new(),
        }
    }

    /// Reads and checks one file. Returns `None` if it has a problem that prevents further checks.
    fn file(&mut self, path: &Path, given: &[&str]) -> Result<Option<Workflow>> {
        let (real, text) = self.source.read(path, self.reads_disk)?;
        self.bytes += text.len();
        if self.bytes > MAX_BYTES {
            let message = format!(
                "{} and what it includes are over the limit of {} MiB",
                self.source.path().display(),
                MAX_BYTES >> 20
            );
            return Err(Mistake::new(message).into());
        }
        if let Some(first) = self.open.iter().position(|open| *open == real) {
            let cycle = self.open[first..]
                .iter()
                .chain([&real])
                .map(|path| path.file_name().unwrap_or_default().to_string_lossy());
            return Err(Mistake::new(format!(
                "a workflow includes itself: {}",
                cycle.collect::<Vec<_>>().join(" -> ")
            ))
            .into());
        }
        let name = real.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let settings = Settings {
            edition: self.source.edition,
            name,
            dir: real.parent().unwrap_or(&real).to_owned(),
            zone: self.source.zone.clone(),
            ..Settings::default()
        };
        self.open.push(real);
        let (reader, declared, outputs, suspects) = Default::default();
        let workflow = Checker {
            loading: self,
            reader,
            shown_path: path.to_owned(),
            text,
            settings,
            declared,
            outputs,
            suspects,
        }
        .workflow(given);
        self.open.pop();
        Ok(workflow)
    }
}

impl Checker<'_, '_> {
    fn report(&mut self, mistake: Mistake, node: &Node) {
        let mistake = mistake.in_node(node);
        let problems = &mut self.loading.problems;
        // An alias can bring one mistake to many tasks.
        if problems.len() < MAX_PROBLEMS && problems.iter().all(|known| known.mistake != mistake) {
            problems.push(Problem {
                path: self.shown_path.clone(),
                source: self.text.clone(),
                mistake,
            });
        }
    }

    fn is_current(&self) -> bool {
        self.settings.edition == Edition::CURRENT
    }

    /// Whether so many problems were found that no more are kept, and suggestions need not be
    /// computed.
    fn has_enough_problems(&self) -> bool {
        self.loading.problems.len() >= MAX_PROBLEMS
    }

    fn ok<T>(&mut self, outcome: Result<T, Mistake>, node: &Node) -> Option<T> {
        outcome.map_err(|mistake| self.report(mistake, node)).ok()
    }

    fn read<T: DeserializeOwned>(&mut self, node: &Node, others: &[&str]) -> Option<T> {
        let outcome = self.reader.read_beside(node, others);
        self.ok(outcome, node)
    }

    /// Reads a part that has been read before, to have the names that it uses noted apart from others.
    fn read_again<T: DeserializeOwned>(&mut self, node: Option<&Node>) {
        node.into_iter().for_each(|node| _ = self.reader.read::<T>(node));
    }

    fn workflow(mut self, given: &[&str]) -> Option<Workflow> {
        let start = Node::scalar("", 0..0);
        let root = parse_yaml(&self.text, &mut self.loading.aliased);
        let root = self.ok(root, &start)?;
        if !matches!(root.form, Form::Map(_)) {
            let help = match self.loading.is_of_alerts {
                true => "it needs `alerts`, such as `alerts: { command: [notify-send, failed] }`",
                false => {
                    "a workflow needs `tasks`, such as `tasks: { hello: { shell: echo hello } }`"
                }
            };
            self.report(
                Mistake::new(format!("expected keys and values, and found {}", root.describe()))
                    .help(help),
                &root,
            );
            return None;
        }
        // Keys that start with `x-` are for anchors and for other tools.
        let keys = root.entries().iter().map(|(key, _)| key.key());
        let ignored: Vec<&str> =
            keys.filter(|key| key.starts_with("x-") || *key == "$schema").take(100).collect();
        let file: File = match self.loading.is_of_alerts {
            true => self.read::<QueueAlertsFile>(&root, &ignored)?.into(),
            false => self.read(&root, &ignored)?,
        };
        self.reader.take_references();
        let mut used = self.read_settings(&file, &root);
        let (body, of_tasks) = if self.loading.is_of_alerts {
            let (alerts, used) = self.alerts(root.get("alerts"), &Default::default(), Vec::new());
            (Body { alerts, ..Body::default() }, used)
        } else {
            self.body(root.near("tasks"), root.get("alerts"))?
        };
        used.extend(of_tasks);
        self.check_uses(used, given);
        self.check_suspects();
        let workflow = Workflow {
            settings: self.settings.clone(),
            body: Body { fail_fast: file.fail_fast, ..body },
            timings: file.schedule,
            triggers: file.triggers,
            source: Source::empty(&self.shown_path),
        };
        for (index, node) in root.get("schedule").iter().flat_map(|it| it.items()).enumerate() {
            self.ok(workflow.schedule(index), node);
        }
        Some(workflow)
    }

    /// Reads everything but the tasks and the alerts, and returns the names that those parts use.
    fn read_settings(&mut self, file: &File, root: &Node) -> Vec<NameUse> {
        if let Some(name) = file.name.clone() {
            self.check_label(&name, root.near("name"));
            self.settings.name = name;
        }
        if let Some(zone) = &file.zone {
            self.settings.zone = self.ok(zone_named(zone), root.near("zone"));
        }
        for (index, node) in root.get("schedule").iter().flat_map(|it| it.items()).enumerate() {
            if let Some(zone) = file.schedule.get(index).and_then(|timing| timing.zone.as_ref()) {
                let zone = self.ok(zone_named(zone), node.near("zone"));
                if index == 0 && file.zone.is_none() {
                    self.settings.zone = zone;
                }
            }
        }
        self.settings.params.clone_from(&file.params);
        self.settings.secrets.clone_from(&file.secrets.0);
        self.settings.needs_no_folder = file.needs_folder == Some(false);
        for (name, source) in &file.sources {
            self.settings.sources.insert(name.clone(), source.url.clone());
            self.settings.created_sources.extend(source.create.then(|| name.clone()));
        }
        self.check_triggers(&file.triggers, root.near("triggers"));
        let mut used = self.check_values(root, &Default::default(), &file.secrets.0);
        let variables = Variables { dotenv: file.dotenv.clone(), env: file.env.0.clone() };
        used.extend(self.check_variables(root, &variables));
        self.settings.variables.extend((variables != Variables::default()).then_some(variables));
        for (_, node) in root.get("sources").iter().flat_map(|sources| sources.entries()) {
            let node = node.near("url");
            let (scheme, known) = (scheme_of(node.key()), &self.loading.registry.sources);
            if let Some(scheme) = scheme.filter(|scheme| !known.contains_key(scheme)) {
                let help = did_you_mean(&scheme, known.keys().map(String::as_str));
                self.report(
                    Mistake::new(format!("this build has no data source for `{scheme}://`"))
                        .maybe_help(help),
                    node,
                );
            }
            self.read::<crate::Template>(node, &[]);
        }
        used.extend(self.take_uses(true));
        used
    }

    fn check_label(&mut self, name: &str, node: &Node) {
        if !(1..=200).contains(&name.len()) || name.contains(char::is_control) {
            self.report(Mistake::new("a name must be 1 to 200 bytes long, and on one line"), node);
        }
    }
}

pub(crate) fn zone_named(typed: &str) -> Result<String, Mistake> {
    match TimeZone::get(typed) {
        Ok(zone) => Ok(zone.iana_name().unwrap_or(typed).to_owned()),
        Err(_) => {
            let zones: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
            let by_city = zones.iter().find(|zone| {
                zone.rsplit('/').next().is_some_and(|city| crate::text::same_word(typed, city))
            });
            let help = did_you_mean(
                by_city.map_or(typed, String::as_str),
                zones.iter().map(String::as_str),
            );
            Err(Mistake::new(format!("there is no time zone `{typed}`")).maybe_help(help))
        }
    }
}
