//! Telling whether a task with `reads` or `writes` is up to date.
//!
//! When such a task succeeds, a record keeps a digest of its text and values, the fingerprints that its inputs had before
//! it started, those of what it wrote, and its outputs. Before the task runs again, the record is replaced by one that
//! only says that it has begun, so a task that fails or is interrupted is not up to date.

mod attempt;
mod files;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use serde::{Deserialize, Serialize};
use workchain::Queue;

pub(super) use self::attempt::run_unless_up_to_date;
use self::files::{Declared, Fingerprint, Found, Known};
use super::{Entry, Files, Scope};
use crate::digest;
use crate::file::{BUILT_IN_NAMES, Outcome, Settings};
use crate::stamp::Stamp;
use crate::text::Template;

/// What the names of all these records start with.
pub(crate) const RECORDS: &str = "flow/done/";

/// What stands for the run folder, whose path differs from run to run.
pub(crate) const RUN_DIR: &str = "$WORKCHAIN_RUN_DIR";

/// What is kept of a task's last success.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Done {
    /// The digest of its text and values. It is empty from the start of an attempt until one succeeds.
    task: String,
    /// During that time: the [stamps](FileTask::stamps) from before the first of those attempts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    before: Vec<String>,
    reads: Vec<Fingerprint>,
    writes: Vec<Fingerprint>,
    pub outcome: Outcome,
    /// One of its files. Once that is gone, the record is of no more use.
    #[serde(rename = "while")]
    pub path: PathBuf,
}

/// The start of the names of one workflow's records.
pub(crate) fn records_of(settings: &Settings) -> String {
    format!("{RECORDS}{}/", digest::of(&(settings.dir.to_string_lossy(), &settings.name)))
}

/// The paths that differ from attempt to attempt, each with the name that stands for it.
pub(crate) type OwnPaths = Vec<(String, &'static str)>;

/// A task with `reads` or `writes`, as it would run now.
#[derive(Debug, Clone)]
pub(crate) struct FileTask {
    /// The name of its record.
    pub record: String,
    digest: String,
    dir: PathBuf,
    reads: Vec<Declared>,
    writes: Vec<Declared>,
    own_paths: OwnPaths,
    /// What the paths of the queue's own files start with.
    of_queue: Vec<String>,
    /// It uses the run folder in a way that it does not declare, so it cannot be up to date.
    uses_run_folder: bool,
}

pub(crate) enum Verdict {
    /// It has the record with the stamps that the files have now.
    UpToDate(Done),
    /// It says why.
    Stale(String),
}

/// The files that a task reads, as they are before it starts.
#[derive(Default)]
struct Inputs {
    files: Vec<(PathBuf, Fingerprint)>,
    /// The patterns that match nothing.
    unmatched: Vec<String>,
}

impl FileTask {
    pub(crate) fn of(
        scope: Scope<'_>,
        (name, kind): (&str, &str),
        entry: Entry,
        own_paths: OwnPaths,
        queue: Option<&Queue>,
    ) -> Result<Self> {
        let Scope { run_context, step, .. } = scope;
        let stable = |text: &str| stable(text, &own_paths);
        let declared = |paths: &[Template]| -> Result<Vec<_>> {
            paths.iter().map(|path| Ok(Declared::of(&scope.pieces(&path.as_path())?)?)).collect()
        };
        let (dir, reads, writes) = (scope.dir()?, declared(&step.reads)?, declared(&step.writes)?);
        let [read, written] =
            [&reads, &writes].map(|all| Vec::from_iter(all.iter().map(|it| stable(&it.text))));
        let spec = step.spec.to_string();

        let mut templates = entry.templates(&step.spec, &run_context.settings);
        templates.extend(step.resources.iter().map(|resource| resource.from.clone()));
        // A name with no value fails the task only if it is used, which is not for this to decide.
        let mut filled =
            Vec::from_iter(templates.iter().map(|it| stable(&scope.fill(it).unwrap_or_default())));
        let named = BUILT_IN_NAMES
            .iter()
            .filter(|name| name.starts_with("system.") && spec.contains(*name));
        filled.extend(named.filter_map(|name| (scope.built_in)(name)).map(|it| stable(&it)));
        let values =
            BTreeMap::from_iter(scope.values.iter().map(|(name, it)| (name, stable(&it.text))));
        let mut variables = scope.variables_without_secrets()?;
        variables.values_mut().for_each(|value| *value = stable(value));

        let place = stable(&dir.to_string_lossy());
        let options = (
            &step.outputs,
            &step.optional_outputs,
            step.printed_outputs,
            &step.user,
            &step.resources,
        );
        let text = (kind, &spec, &filled, &values, &variables, options, &read);
        let is_named = |text: &String| text.contains(RUN_DIR);
        let used =
            values.iter().filter(|(name, _)| spec.contains(name.as_str())).map(|(_, value)| value);
        let uses_run_folder =
            spec.contains(&RUN_DIR[1..]) || filled.iter().chain(used).any(is_named);
        let of_queue = queue
            .map(|queue| (queue.path().map(Path::to_owned), Files::of(queue).root().to_owned()));
        Ok(Self {
            // Each set of written files has a record of its own, so that the run for one day leaves that of another in place.
            record: records_of(&run_context.settings) + &digest::of(&(name, place, &written)),
            digest: digest::of(&text),
            uses_run_folder: uses_run_folder && !read.iter().chain(&written).any(is_named),
            of_queue: (of_queue
                .into_iter()
                .flat_map(|(file, folder)| file.into_iter().chain([folder])))
            .map(|path| path.to_string_lossy().into_owned())
            .collect(),
            dir,
            reads,
            writes,
            own_paths,
        })
    }

    fn name(&self, path: &Path) -> String {
        stable(&path.to_string_lossy(), &self.own_paths)
    }

    fn shown(&self, path: &Path) -> String {
        self.name(path.strip_prefix(&self.dir).unwrap_or(path))
    }

    fn find(&self, entries: &[Declared]) -> Result<Found> {
        let is_of_queue = |path: &Path| {
            let name = self.name(path);
            let rest = |own: &String| {
                name.strip_prefix(own).map(|it| it.is_empty() || it.starts_with(['-', '/', '\\']))
            };
            self.of_queue.iter().any(|own| rest(own) == Some(true))
        };
        Found::of(entries, &self.dir, &is_of_queue)
    }

    fn fingerprints(
        &self,
        found: &Found,
        known: &Known<'_>,
        syncs: bool,
    ) -> Result<Vec<(PathBuf, Fingerprint)>> {
        let of_file = |(path, stamp): (&PathBuf, _)| {
            let name = self.name(path);
            let read = || Fingerprint::read(&name, path, stamp, syncs);
            let fingerprint = known.get(&name, stamp).map_or_else(read, Ok);
            Ok((
                path.clone(),
                fingerprint.with_context(|| format!("could not read {}", path.display()))?,
            ))
        };
        found.files.iter().map(of_file).collect()
    }

    /// The files that it reads and does not write, and those that it writes.
    fn files(&self) -> Result<(Found, Found)> {
        let (mut reads, writes) = (self.find(&self.reads)?, self.find(&self.writes)?);
        reads.files.retain(|path, _| !writes.files.contains_key(path));
        Ok((reads, writes))
    }

    /// Whether it is up to date as far as stamps can show, with no file read.
    pub(crate) fn has_same_stamps(&self, done: &Done) -> bool {
        let are_same = |found: &Found, earlier: &[Fingerprint]| {
            let known = Known::of(earlier);
            found.files.len() == earlier.len()
                && found
                    .files
                    .iter()
                    .all(|(path, stamp)| known.get(&self.name(path), stamp).is_some())
        };
        done.task == self.digest
            && !self.uses_run_folder
            && self.files().is_ok_and(|(reads, writes)| {
                writes.missing.is_empty()
                    && reads.missing.iter().all(Declared::is_pattern)
                    && are_same(&reads, &done.reads)
                    && are_same(&writes, &done.writes)
            })
    }

    /// Compares the task with its record, and reads the files whose stamps have changed.
    pub(crate) fn verdict(&self, done: Option<&Done>) -> Result<Verdict> {
        self.judge(done).map(|(verdict, _)| verdict)
    }

    fn judge(&self, done: Option<&Done>) -> Result<(Verdict, Inputs)> {
        let (reads, writes) = self.files()?;
        if let Some(missing) = reads.missing.iter().find(|entry| !entry.is_pattern()) {
            bail!("it reads {}, which does not exist", missing.text);
        }
        let known = Known::of(done.iter().flat_map(|done| done.reads.iter().chain(&done.writes)));
        let inputs = Inputs {
            files: self.fingerprints(&reads, &known, false)?,
            unmatched: reads.missing.into_iter().map(|entry| entry.text).collect(),
        };
        let stale = |reason: &str| Verdict::Stale(reason.to_owned());
        let verdict = match (done, writes.missing.first()) {
            _ if self.uses_run_folder => {
                stale("it uses the run folder, and names no file there under `reads` or `writes`")
            }
            (_, Some(missing)) => {
                stale(&format!("{} is missing", self.name(missing.text.as_ref())))
            }
            (None, _) => stale("it has not succeeded with these files"),
            (Some(done), _) if done.task.is_empty() => stale("its last attempt did not succeed"),
            (Some(done), _) if done.task != self.digest => {
                stale("its text or its values have changed")
            }
            (Some(done), _)
                if let Some(change) = self.change(&inputs.files, &done.reads, "reads") =>
            {
                stale(&change)
            }
            (Some(done), _) => {
                let written = self.fingerprints(&writes, &known, false)?;
                match self.change(&written, &done.writes, "wrote") {
                    Some(change) => stale(&change),
                    None => Verdict::UpToDate(self.record(
                        inputs.files.clone(),
                        written,
                        done.outcome.clone(),
                    )),
                }
            }
        };
        Ok((verdict, inputs))
    }

    fn change(
        &self,
        now: &[(PathBuf, Fingerprint)],
        then: &[Fingerprint],
        verb: &str,
    ) -> Option<String> {
        let known: HashSet<&str> = then.iter().map(Fingerprint::contents).collect();
        match now.iter().find(|(_, it)| !known.contains(it.contents())) {
            Some((path, _)) => Some(format!("{} has changed", self.shown(path))),
            None => (now.len() != then.len()).then(|| format!("a file that it {verb} is gone")),
        }
    }

    /// Each single file under `writes` that exists, with a digest of its name and its stamp.
    fn stamps(&self) -> Vec<(&str, String)> {
        let stamp = |entry: &Declared| {
            let file = self.dir.join(&entry.text).metadata().ok().filter(|it| it.is_file())?;
            Some(digest::of(&(self.name(entry.text.as_ref()), Stamp::of(&file))))
        };
        let single = self.writes.iter().filter(|entry| !entry.is_pattern());
        single.filter_map(|entry| Some((&*entry.text, stamp(entry)?))).collect()
    }

    /// The record of an attempt that begins, and the stamps of the files that attempts which did not succeed have left.
    fn record_of_start(&self, earlier: Option<Done>) -> (Done, Vec<String>) {
        let mut stamps = Vec::from_iter(self.stamps().into_iter().map(|(_, stamp)| stamp));
        let before = earlier.filter(|it| it.task.is_empty()).map_or(stamps.clone(), |it| it.before);
        stamps.retain(|stamp| !before.contains(stamp));
        let single = self.writes.iter().find(|entry| !entry.is_pattern());
        let path = self.dir.join(single.map_or("", |entry| &entry.text));
        (
            Done { before, path: path.to_string_lossy().into_owned().into(), ..Done::default() },
            stamps,
        )
    }

    /// A program that skips the outputs which exist would pass a half-written one off as done.
    fn refuse_left_over(&self, left_over: &[String]) -> Result<()> {
        match self.stamps().iter().find(|(_, stamp)| left_over.contains(stamp)) {
            Some((path, _)) => bail!(
                "it did not write {path}, which an attempt that did not succeed has left; delete that, or give `--force` if it is whole"
            ),
            None => Ok(()),
        }
    }

    /// The record of an attempt that has succeeded. It fails if the attempt has not written what it declares.
    fn record_of_success(&self, mut inputs: Inputs, outcome: Outcome) -> Result<Done> {
        let writes = self.find(&self.writes)?;
        if let Some(missing) = writes.missing.first() {
            bail!("it did not write {}, which is under its `writes`", missing.text);
        }
        inputs.files.retain(|(path, _)| !writes.files.contains_key(path));
        let written = self.fingerprints(&writes, &Known::of([]), true)?;
        Ok(self.record(inputs.files, written, outcome))
    }

    fn record(
        &self,
        reads: Vec<(PathBuf, Fingerprint)>,
        writes: Vec<(PathBuf, Fingerprint)>,
        outcome: Outcome,
    ) -> Done {
        let paths = writes.iter().chain(&reads).map(|(path, _)| path.to_str());
        let lasting = paths.flatten().find(|path| stable(path, &self.own_paths) == *path);
        let path =
            lasting.map_or_else(|| self.dir.to_string_lossy().into_owned().into(), PathBuf::from);
        let [reads, writes] =
            [reads, writes].map(|all| all.into_iter().map(|(_, it)| it).collect());
        Done { task: self.digest.clone(), before: Vec::new(), reads, writes, outcome, path }
    }
}

/// The text with a name in place of each path that differs from attempt to attempt.
fn stable(text: &str, own_paths: &OwnPaths) -> String {
    own_paths.iter().fold(text.to_owned(), |text, (path, name)| match text.contains(path) {
        true => text.replace(path, name),
        false => text,
    })
}
