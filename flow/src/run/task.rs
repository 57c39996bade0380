//! What a task type is given for one attempt.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::de::DeserializeOwned;
use serde_json::Value;
use workchain::{Context, Failure, Queue, RunId, RunInfo, Verdict, WorkId};

use super::process::Places;
use super::remote::{self, Tracked};
use super::secrets::{self, Mask};
use super::{Desk, Entry, Files, Kit, Process, Shape, inherit, location};
use crate::file::{BUILT_IN_NAMES, Flaw, Frame, Outcome, Resolver, Settings, Step, Values, Within};
use crate::text::{Expression, JsonTemplate, Mistake, Node, Piece, Reader, Template};

/// What the attempts of one worker share.
pub(crate) struct Shop {
    pub kit: Arc<Kit>,
    pub queue: Queue,
    pub files: Files,
    pub desk: Desk,
    pub keeps_scratch: bool,
    pub masked: Vec<String>,
    pub withheld: Vec<String>,
    /// Those that any deployed workflow, or any run so far, takes a secret from.
    pub secret_variables: Mutex<BTreeSet<String>>,
    /// The runs whose shared folder this worker will remove when they succeed.
    pub watched: Mutex<HashSet<RunId>>,
}

/// One attempt of one task: its values, its log, and the way to start a process.
pub struct Task {
    context: Context,
    pub(crate) shop: Arc<Shop>,
    pub(crate) frame: Frame,
    pub(crate) step: Step,
    /// The work that set each output which it inherits from ancestors in its own body.
    pub(crate) upstream: BTreeMap<String, WorkId>,
    pub(super) run: RunInfo,
    base: ZonedDateTime,
    dir: PathBuf,
    pub(super) places: Places,
    run_folder: OnceLock<Result<PathBuf, String>>,
    /// Parameters and outputs, without built-ins and secrets.
    pub(crate) values: Values,
    pub(crate) flaws: BTreeMap<String, Flaw>,
    pub(super) secrets: Values,
    pub(super) mask: Mask,
    outcome: Mutex<Outcome>,
}

/// A failure that another attempt would only repeat.
pub(crate) fn for_good(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Failure {
    Verdict::fail(cause).into()
}

/// The time that a run stands for, which its dates are worked out from.
pub(crate) fn time_of(run: &RunInfo) -> SystemTime {
    run.scheduled_for().unwrap_or(run.created_at())
}

/// The pause between looks at something that has been awaited for this long.
pub(crate) fn usual_pause(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_millis(250), Duration::from_secs(10))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Task {
    /// The handler of every kind of task.
    pub(crate) async fn attempt(
        shop: Arc<Shop>,
        entry: Entry,
        context: Context,
        step: Step,
    ) -> Result<Option<Outcome>, Failure> {
        let frame = context.params().map_err(for_good)?;
        let task = match Self::prepare(shop, entry.shape, context.clone(), frame, step).await {
            Err(failure) if entry.shape == Shape::Remote => {
                return Err(remote::keep_track(&context, failure).await);
            }
            prepared => prepared?,
        };
        (entry.run)(&task).await.map_err(|failure| task.masked_failure(failure))?;
        if matches!(entry.shape, Shape::Process | Shape::Remote) {
            for name in task.unset_outputs() {
                task.warn(format_args!("the task did not set its output `{name}`"));
                if task.value(name).is_none() {
                    lock(&task.outcome).flaws.insert(name.clone(), Flaw::Unset);
                }
            }
        }
        let outcome = std::mem::take(&mut *lock(&task.outcome));
        Ok((outcome != Outcome::default()).then_some(outcome))
    }

    /// The clean-up of every kind of task that has one.
    pub(crate) async fn clean_up(
        shop: Arc<Shop>,
        entry: Entry,
        context: Context,
        checkpoint: Option<Value>,
    ) -> Result<(), Failure> {
        shop.desk.end_orphans(&shop.files).await?;
        let (Some(clean_up), Some(checkpoint)) = (entry.clean_up, checkpoint) else {
            return Ok(());
        };
        let tracked: Tracked = serde_json::from_value(checkpoint).map_err(for_good)?;
        let (frame, step) = (tracked.frame.clone(), tracked.step.clone());
        let task = Self::prepare(shop, entry.shape, context, frame, step).await?;
        clean_up(&task, tracked).await.map_err(|failure| task.masked_failure(failure))
    }

    /// Enough to make a task that reaches the same system: no secret's value, and no long value.
    pub(super) fn essentials(&self) -> (Frame, Step) {
        let short = self.values.iter().filter(|(_, value)| value.len() <= 4096);
        let within = Within {
            dir: self.frame.within.dir.clone(),
            fixed: short.map(|(name, value)| (name.clone(), value.clone())).collect(),
            ..Within::default()
        };
        let settings =
            Settings { params: Default::default(), guest: None, ..self.frame.settings.clone() };
        let step = Step {
            spec: self.step.spec.clone(),
            secrets: self.step.secrets.clone(),
            dir: self.step.dir.clone(),
            is_lenient: true,
            ..Step::default()
        };
        (Frame { settings, within, ..Frame::default() }, step)
    }

    fn masked_failure(&self, failure: Failure) -> Failure {
        failure.map_message(|message| self.mask.text(message))
    }

    async fn prepare(
        shop: Arc<Shop>,
        shape: Shape,
        context: Context,
        mut frame: Frame,
        step: Step,
    ) -> Result<Self, Failure> {
        if let Some(item) = &step.item {
            frame.enter(item);
        }
        let run = shop.queue.get_run(context.run()).await?.ok_or("its run has gone")?;
        let zone =
            frame.settings.zone.as_deref().map_or_else(|| Ok(TimeZone::system()), TimeZone::get)?;
        let base = Timestamp::try_from(time_of(&run))?.to_zoned_datetime(zone);

        let as_text =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let given = frame.given.iter().filter(|(_, value)| !value.is_null());
        let mut settled: Values =
            given.map(|(name, value)| (name.clone(), as_text(value))).collect();
        let of_holder = inherit::from_origins(&shop.queue, &frame.within.upstream).await?;
        let mut flaws = of_holder.flaws;
        settled.extend(of_holder.values);
        settled.extend(frame.within.fixed.clone());
        let inherited = if step.inherits {
            inherit::from_ancestors(&context, &shop.queue).await?
        } else {
            Default::default()
        };
        flaws.retain(|name, _| {
            !inherited.values.contains_key(name) && !frame.within.fixed.contains_key(name)
        });
        flaws.extend(inherited.flaws);
        settled.extend(inherited.values);

        let mut secrets = Values::new();
        if shape != Shape::Logic {
            for (name, secret) in frame.settings.secrets.iter().chain(&step.secrets) {
                match secrets::read(name, secret, &frame.settings.dir) {
                    Ok(value) => drop(secrets.insert(name.clone(), value)),
                    Err(error) if !step.is_lenient => return Err(error.into()),
                    Err(_) => {}
                }
            }
        }
        let of_others: Vec<String> = {
            let mut variables = lock(&shop.secret_variables);
            variables.extend(frame.settings.secret_variables.iter().cloned());
            variables.iter().filter_map(|variable| std::env::var(variable).ok()).collect()
        };
        let mut task = Self {
            places: Places::choose(&shop, &run, context.id(), shape, step.user.as_deref())?,
            mask: Mask::new(
                secrets.values().chain(&of_others).chain(&shop.masked).map(String::as_str),
            )?,
            dir: frame.within.dir.clone().unwrap_or_else(|| frame.settings.dir.clone()),
            outcome: Mutex::new(Outcome {
                upstream: inherited.origins.clone(),
                ..Outcome::default()
            }),
            upstream: inherited.origins,
            run_folder: OnceLock::new(),
            values: Values::new(),
            flaws,
            context,
            shop,
            frame,
            step,
            run,
            base,
            secrets,
        };
        task.values = task.resolve(settled).map_err(for_good)?;
        if let Some(dir) = &task.step.dir {
            task.dir = task.path(dir)?;
        } else if matches!(shape, Shape::Process | Shape::Remote)
            && task.is_away_from_its_folder()?
        {
            let own = task.shop.files.make_stand_in(&task.frame.settings.name)?;
            // A remote task would say it at every poll.
            if shape == Shape::Process {
                let (missing, own) = (task.dir.display(), own.display());
                task.log(format_args!(
                    "[workchain] this machine has no {missing}, so the task runs in {own}"
                ));
            }
            task.dir = own;
        }
        Ok(task)
    }

    /// A folder that was asked for must be there, and so must one that this machine has had.
    fn is_away_from_its_folder(&self) -> std::io::Result<bool> {
        Ok(self.dir == self.frame.settings.dir && !self.shop.files.has_had(&self.dir)?)
    }

    fn resolve(&self, settled: Values) -> Result<Values, Mistake> {
        let (layers, built_in) =
            ([&self.step.params, &self.frame.settings.params], |name: &str| self.built_in(name));
        let mut resolver = Resolver::new(&self.base, &settled, layers, &built_in);
        let names = layers
            .into_iter()
            .flatten()
            .filter(|(name, param)| param.is_some() && !settled.contains_key(*name));
        let mut values = Values::new();
        for (name, _) in names {
            match resolver.value(name) {
                Ok(value) => drop(values.insert(name.clone(), value)),
                Err(mistake) if !self.step.is_lenient => return Err(mistake),
                Err(_) => {}
            }
        }
        if let Some(summary) = settled.get("alert.summary") {
            values.entry("alert.message".into()).or_insert_with(|| summary.clone());
        }
        values.extend(settled);
        Ok(values)
    }

    fn built_in(&self, name: &str) -> Option<String> {
        let shown = |path: &Path| path.to_string_lossy().into_owned();
        let settings = &self.frame.settings;
        Some(match name {
            "system.biz.date" => self.base.date().yesterday().ok()?.strftime("%Y%m%d").to_string(),
            "system.biz.curdate" => self.base.strftime("%Y%m%d").to_string(),
            "system.datetime" => self.base.strftime("%Y%m%d%H%M%S").to_string(),
            "system.task.execute.path" | "WORKCHAIN_SCRATCH" => shown(&self.places.scratch()),
            "system.task.instance.id" => self.context.id().to_string(),
            "system.task.definition.name" | "system.task.definition.code" => self.name().to_owned(),
            "system.workflow.instance.id" => self.context.run().to_string(),
            "system.workflow.definition.name" | "system.workflow.definition.code" => {
                settings.name.clone()
            }
            "system.project.name" | "system.project.code" => {
                shown(settings.dir.file_name().unwrap_or_default().as_ref())
            }
            "WORKCHAIN_RUN_DIR" => shown(self.run_folder().ok()?),
            "WORKCHAIN_INPUT" => shown(&self.places.input()),
            "WORKCHAIN_OUTPUT" => shown(&self.places.output()),
            _ => return None,
        })
    }

    /// Those that only other tasks' secrets come from, or that the worker withholds.
    pub(super) fn foreign_secret_variables(&self) -> impl Iterator<Item = &String> {
        let own = self.frame.settings.secrets.iter().chain(&self.step.secrets);
        let is_own = move |variable: &str| {
            own.clone().any(|(name, secret)| secret.variable(name) == Some(variable))
        };
        self.frame
            .settings
            .secret_variables
            .iter()
            .chain(&self.shop.withheld)
            .filter(move |variable| !is_own(variable))
    }

    /// All but the secrets, for `$WORKCHAIN_INPUT`.
    pub(super) fn whole_input(&self) -> BTreeMap<&str, Cow<'_, str>> {
        let built_in = BUILT_IN_NAMES.into_iter().filter(|name| name.starts_with("system."));
        let built_in = built_in.filter_map(|name| Some((name, self.built_in(name)?.into())));
        built_in
            .chain(self.values.iter().map(|(name, value)| (name.as_str(), value.into())))
            .collect()
    }

    pub(super) fn run_folder(&self) -> Result<&Path, Failure> {
        let made = self.run_folder.get_or_init(|| {
            self.tidy_when_finished();
            let made =
                self.shop.files.make_run_folder(&self.run, self.frame.settings.guest.as_deref());
            made.map_err(|error| format!("could not make the run's folder: {error:#}"))
        });
        Ok(made.as_deref().map_err(String::clone)?)
    }

    fn tidy_when_finished(&self) {
        let run = self.run.id();
        if !lock(&self.shop.watched).insert(run) {
            return;
        }
        let (shop, queue, files) =
            (Arc::downgrade(&self.shop), self.shop.queue.clone(), self.shop.files.clone());
        let closed = self.shop.desk.closed();
        tokio::spawn(async move {
            let finished =
                tokio::select! { finished = queue.wait(run) => finished.ok(), () = closed => None };
            if let Some(finished) = finished
                && let Err(error) = files.tidy_run(&finished).await
            {
                tracing::warn!(%error, "could not remove a run's folder");
            }
            shop.upgrade().inspect(|shop| _ = lock(&shop.watched).remove(&run));
        });
    }

    pub(crate) fn spec<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Reader::default().read(&Node::from_json(&self.step.spec)).map_err(for_good)
    }

    /// The library's view of the attempt, for checkpoints and progress.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The queue that it is in.
    pub fn queue(&self) -> &Queue {
        &self.shop.queue
    }

    /// Its name in the file.
    pub fn name(&self) -> &str {
        let label = self.context.label();
        label.strip_prefix(&self.frame.within.prefix).unwrap_or(label)
    }

    /// The folder that it works in.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The time that the run stands for: its slot, or else when it was enqueued, in the workflow's zone.
    pub fn base_time(&self) -> &ZonedDateTime {
        &self.base
    }

    /// A parameter, or an output of an earlier task.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The template with its values put in, each apart from the text around it.
    ///
    /// # Errors
    /// A failure for good if no earlier task has set a name that it uses.
    pub fn pieces(&self, template: &Template) -> Result<Vec<Piece>, Failure> {
        let mut value_of = |name: &str| match self.secrets.get(name).or(self.values.get(name)) {
            Some(_) if self.flaws.get(name) == Some(&Flaw::Masked) && !self.step.is_lenient => {
                Err(Flaw::Masked.of(name))
            }
            Some(value) => Ok(value.into()),
            None => self.built_in(name).map(Cow::Owned).ok_or_else(|| self.missing(name)),
        };
        template.pieces(&self.base, &mut value_of).map_err(for_good)
    }

    fn missing(&self, name: &str) -> Mistake {
        let secret = self.step.secrets.get(name).or(self.frame.settings.secrets.get(name));
        match secret.and_then(|secret| secrets::read(name, secret, &self.frame.settings.dir).err())
        {
            Some(error) => Mistake::new(format!("{error:#}")),
            None => Flaw::Unset.of(name),
        }
    }

    /// The template with its values put in as they are.
    ///
    /// # Errors
    /// Those of [`pieces`](Self::pieces).
    pub fn fill(&self, template: &Template) -> Result<String, Failure> {
        Ok(self.pieces(template)?.iter().map(Piece::as_str).collect())
    }

    /// Each of the templates, filled.
    ///
    /// # Errors
    /// Those of [`pieces`](Self::pieces).
    pub fn fill_all(&self, templates: &[Template]) -> Result<Vec<String>, Failure> {
        templates.iter().map(|template| self.fill(template)).collect()
    }

    /// The template as a path, from the task's [folder](Self::dir).
    ///
    /// # Errors
    /// Those of [`pieces`](Self::pieces).
    pub fn path(&self, template: &Template) -> Result<PathBuf, Failure> {
        Ok(self.dir.join(self.fill(template)?))
    }

    /// The template as a URL, with each value percent-encoded. A value at the very start is taken
    /// for the URL's base, and what is no URL is filled as a path would be.
    ///
    /// # Errors
    /// Those of [`pieces`](Self::pieces), and a failure for good if a value would change the host.
    pub fn location(&self, template: &Template) -> Result<String, Failure> {
        location::join(&self.pieces(template)?).map_err(for_good)
    }

    /// The JSON with each of its strings filled.
    ///
    /// # Errors
    /// Those of [`pieces`](Self::pieces).
    pub fn json(&self, template: &JsonTemplate) -> Result<Value, Failure> {
        self.fill_json(&template.0)
    }

    pub(crate) fn fill_json(&self, value: &Value) -> Result<Value, Failure> {
        let fill = |text: &str| self.fill(&text.parse().map_err(for_good)?);
        match value {
            Value::String(text) => fill(text).map(Value::String),
            Value::Array(items) => items.iter().map(|item| self.fill_json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| Ok((fill(key)?, self.fill_json(value)?))).collect()
            }
            other => Ok(other.clone()),
        }
    }

    /// Whether the condition holds for its values.
    ///
    /// # Errors
    /// A failure for good if a value is missing, or is not the number that the condition takes it for.
    pub fn holds(&self, condition: &Expression) -> Result<bool, Failure> {
        self.holds_after(condition, None)
    }

    pub(crate) fn holds_after(
        &self,
        condition: &Expression,
        ends: Option<&Values>,
    ) -> Result<bool, Failure> {
        let input = self.whole_input();
        condition.holds(|name| input.get(name).map(|value| &**value), ends).map_err(for_good)
    }

    /// The names in its `outputs`.
    pub fn output_names(&self) -> &[String] {
        &self.step.outputs
    }

    pub(super) fn unset_outputs(&self) -> impl Iterator<Item = &String> {
        self.output_names().iter().filter(|name| !lock(&self.outcome).outputs.contains_key(*name))
    }

    pub(super) fn outputs_so_far(&self) -> BTreeMap<String, String> {
        lock(&self.outcome).outputs.clone()
    }

    /// Sets an output, if the task declares it.
    pub fn set_output(&self, name: &str, value: &str) {
        if self.output_names().iter().any(|declared| declared == name) {
            self.store_output(name, value);
        }
    }

    pub(crate) fn store_output(&self, name: &str, value: &str) {
        let masked = self.mask.text(value);
        if masked != value {
            self.warn(format_args!("the output `{name}` held a secret, which is masked in it"));
            lock(&self.outcome).flaws.insert(name.to_owned(), Flaw::Masked);
        } else {
            lock(&self.outcome).flaws.remove(name);
        }
        lock(&self.outcome).outputs.insert(name.to_owned(), masked);
    }

    /// For work that stands in for a holder: later tasks inherit these, and not what it did itself.
    pub(crate) fn pass_on(&self, upstream: BTreeMap<String, WorkId>) {
        lock(&self.outcome).upstream = upstream;
    }

    /// The text with the task's secrets masked, for what is stored in other ways than by its log,
    /// its outputs or its error.
    pub fn masked(&self, text: &str) -> String {
        self.mask.text(text)
    }

    /// Adds a line to its log, with secrets masked.
    pub fn log(&self, line: impl fmt::Display) {
        self.context.log(self.mask.text(&line.to_string()));
    }

    /// Adds a warning to its log.
    pub fn warn(&self, warning: impl fmt::Display) {
        self.log(format_args!("[workchain] warning: {warning}"));
    }

    /// Drops the future as soon as the task is cancelled, times out or is interrupted.
    ///
    /// # Errors
    /// The future's own, or the reason for the stop.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            reason = self.context.stopped() => Err(reason.into()),
            outcome = work => outcome,
        }
    }

    /// Makes the attempt's folders and fetches its resources, to run a program.
    ///
    /// # Errors
    /// If a folder cannot be made or a resource cannot be fetched.
    pub async fn process(&self) -> Result<Process<'_>, Failure> {
        Process::prepare(self, true).await
    }

    /// As [`process`](Self::process), without its resources: to ask a system's client something.
    ///
    /// # Errors
    /// If a folder cannot be made.
    pub async fn client(&self) -> Result<Process<'_>, Failure> {
        Process::prepare(self, false).await
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("context", &self.context).finish_non_exhaustive()
    }
}
