//! Gathering the values, secrets and folders of an attempt before it starts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use workchain::{Context, Failure};

use super::{Task, permanent_failure, time_of};
use crate::file::{BUILT_IN_NAMES, Flaw, Outcome, RunContext, Step, given_values};
use crate::run::freshness::{OwnPaths, RUN_DIR};
use crate::run::process::AttemptPaths;
use crate::run::secrets::{self, Mask};
use crate::run::{Scope, Shape, WorkerShared, built_in_of_run, inherit, location, lock};
use crate::text::{HOME, Mistake, Node, Template, ValueKind};

impl Task {
    pub(in crate::run) async fn prepare(
        shared: Arc<WorkerShared>,
        shape: Shape,
        context: Context,
        mut run_context: RunContext,
        step: Step,
    ) -> Result<Self, Failure> {
        if let Some(item) = &step.item {
            run_context.enter(item);
        }
        let run = shared.run(context.run()).await?;
        let zone = run_context
            .settings
            .zone
            .as_deref()
            .map_or_else(|| Ok(TimeZone::system()), TimeZone::get)?;
        let base = Timestamp::try_from(time_of(&run))?.to_zoned_datetime(zone);

        let (queue, cache) = (&shared.queue, &shared.outputs);
        let mut overrides = given_values(&run_context, &step.params);
        let of_container =
            inherit::from_origins(queue, cache, &run_context.within.upstream).await?;
        let mut flaws = of_container.flaws;
        overrides.extend(of_container.values);
        overrides.extend(run_context.within.fixed.clone());
        let mut inherited = if step.inherits {
            inherit::from_ancestors(&context, queue, cache).await?
        } else {
            Default::default()
        };
        for name in &step.ambiguous {
            inherited.values.remove(name);
            inherited.origins.remove(name);
            inherited.flaws.insert(name.clone(), Flaw::Ambiguous);
        }
        flaws.retain(|name, _| {
            !inherited.values.contains_key(name) && !run_context.within.fixed.contains_key(name)
        });
        let named =
            inherit::by_name(&context, &run_context.within.prefix, &step.named_outputs).await?;
        flaws.extend(inherited.flaws.into_iter().chain(named.flaws));
        overrides.extend(inherited.values.into_iter().chain(named.values));
        let taken = shared.files.take_over(&mut overrides, &run, &run_context).await;
        if let Some(error) = taken.err().filter(|_| !step.is_lenient) {
            return Err(format!("could not make the run folder: {error:#}").into());
        }

        let secret_variables = shared.secret_variables.with(queue, &run_context.settings).await?;
        let mut task = Self {
            paths: AttemptPaths::choose(&shared, &run, context.id(), shape, step.user.as_deref())?,
            mask: Mask::default(),
            dir: run_context.within.dir.clone().unwrap_or_else(|| run_context.settings.dir.clone()),
            outcome: Mutex::new(Outcome {
                upstream: inherited.origins.clone(),
                ..Outcome::default()
            }),
            upstream: inherited.origins,
            run_folder: OnceLock::new(),
            values: overrides,
            flaws,
            context,
            shared,
            run_context,
            step,
            run,
            base,
            secrets: BTreeMap::new(),
            variables: BTreeMap::new(),
            secret_variables,
            missing_folder: None,
            is_skipped: false,
            has_begun: false.into(),
            has_outlived_attempt: false.into(),
            next_poll: Mutex::default(),
        };
        // A task that is skipped may well lack values and secrets, so its `if` comes before any such error.
        let resolved = task.resolve().map_err(permanent_failure);
        if let Some(condition) = &task.step.condition {
            match task.holds_after_needs(condition).await {
                Ok(holds) => task.is_skipped = !holds,
                Err(failure) => return resolved.and(Err(failure)),
            }
        }
        if task.is_skipped {
            return Ok(task);
        }
        resolved?;
        // A machine that lacks the folder leaves the task to another, although it lacks the secrets too.
        let read = if shape == Shape::Logic { Ok(()) } else { task.read_environment() };
        task.mask = task.mask_of_secrets()?;
        let chosen = task.choose_folder(shape);
        if task.missing_folder.is_none() {
            read.and(chosen)?;
        }
        Ok(task)
    }

    /// Calls `act` with the task's values, in which secrets are hidden.
    pub(crate) fn with_scope<T>(&self, act: impl FnOnce(Scope<'_>) -> T) -> T {
        let Self { run_context, step, base, values, .. } = self;
        act(Scope { run_context, step, base, values, built_in: &|name| self.built_in(name) })
    }

    /// Reads the `dotenv` files, then the secrets, which can come from those, and then `env`, which can use both.
    fn read_environment(&mut self) -> Result<(), Failure> {
        self.variables = self.with_scope(|scope| scope.dotenv())?;
        let settings = &self.run_context.settings;
        for (name, secret) in settings.secrets.iter().chain(&self.step.secrets) {
            match secrets::read(name, secret, &settings.dir, &self.variables) {
                Ok(value) => drop(self.secrets.insert(name.clone(), value)),
                Err(error) if !self.step.is_lenient => return Err(error.into()),
                Err(_) => {}
            }
        }
        let variables = self.with_scope(|it| it.with_env(self.variables.clone(), &self.secrets));
        self.variables = variables.map_err(permanent_failure)?;
        Ok(())
    }

    fn mask_of_secrets(&self) -> anyhow::Result<Mask> {
        let of_worker = |name: &String| std::env::var(name).ok();
        let used = self.with_scope(|scope| scope.used_from_worker());
        let own = self.variables.iter().chain(&used);
        let own = own.filter(|(name, value)| secrets::looks_secret(name, value));
        let mut guessed = Vec::from_iter(own.map(|(_, value)| value.clone()));
        if let Some(environment) = &self.run_context.within.environment {
            let value = |name| environment.variables.get(name).cloned().or_else(|| of_worker(name));
            guessed.extend(environment.secrets.iter().filter_map(value));
        }
        // Masking a short value that may not even be a secret would spoil more than it hides.
        guessed.retain(|value| value.len() >= 6);
        let declared = Vec::from_iter(self.secret_variables.iter().filter_map(of_worker));
        let of_dotenv = self.run_context.settings.secret_variables.iter();
        let all =
            (self.secrets.values().chain(&declared).chain(&guessed).chain(&self.shared.masked))
                .chain(of_dotenv.filter_map(|name| self.variables.get(name)));
        Mask::new(all.map(String::as_str))
    }

    fn choose_folder(&mut self, shape: Shape) -> Result<(), Failure> {
        let base = self.dir.clone();
        if let Some(dir) = &self.step.dir {
            self.dir = self.path(dir)?;
        }
        let works_in_folder = match shape {
            Shape::Process | Shape::Remote => true,
            _ => self.is_current() && !self.step.is_lenient && self.reads_files(),
        };
        if !works_in_folder || !self.dir.starts_with(&base) || self.shared.files.has_had(&base)? {
            return Ok(());
        }
        let settings = &self.run_context.settings;
        if self.is_current() && !settings.needs_no_folder && !self.step.is_lenient {
            self.missing_folder = Some(base);
        } else if self.dir == settings.dir {
            self.dir = self.shared.files.make_fallback_folder(&settings.name)?;
            // A remote task would log this at every poll.
            if shape == Shape::Process {
                let (missing, own) = (base.display(), self.dir.display());
                self.log(format_args!(
                    "[workchain] this machine has no {missing}, so the task runs in {own}"
                ));
            }
        }
        Ok(())
    }

    /// Whether a task that starts no program uses files all the same.
    fn reads_files(&self) -> bool {
        let spec = Node::from_json(&self.step.spec);
        let source =
            spec.get("source").and_then(|name| self.run_context.settings.sources.get(name.key()));
        let is_file = |url: String| {
            location::scheme_of(&url).is_none_or(|it| it == "sqlite") && !url.ends_with(":memory:")
        };
        let is_pattern = |item: &Node| {
            item.key()
                .parse::<Template>()
                .is_ok_and(|it| crate::text::looks_like_pattern(&it.outline()))
        };
        source.is_some_and(|url| self.location(url).is_ok_and(is_file))
            || self.step.has_files()
            || self.with_scope(|scope| scope.has_dotenv())
            || ["save", "load"].iter().any(|key| spec.get(key).is_some())
            || (self.step.inner.is_none() && spec.get("file").is_some())
            || spec.get("items").is_some_and(|items| items.items().iter().any(is_pattern))
    }

    /// Adds the parameters to the values. If one cannot be filled, the others are added all the same.
    fn resolve(&mut self) -> Result<(), Mistake> {
        let (mut values, outcome) = match self.with_scope(|scope| scope.with_params()) {
            Ok(values) => (values, Ok(())),
            Err(mistake) => {
                let step = &Step { is_lenient: true, ..self.step.clone() };
                (self.with_scope(|scope| Scope { step, ..scope }.with_params())?, Err(mistake))
            }
        };
        if let Some(summary) = values.get("alert.summary").cloned() {
            values.entry("alert.message".into()).or_insert(summary);
        }
        if !self.is_current() {
            values.values_mut().for_each(|value| value.kind = ValueKind::Text);
        }
        self.values = values;
        outcome
    }

    pub(super) fn built_in(&self, name: &str) -> Option<String> {
        let shown = |path: &Path| path.to_string_lossy().into_owned();
        Some(match name {
            HOME if !self.is_current() => HOME.to_owned(),
            HOME | "HOME" => shown(&self.paths.home()?),
            "system.task.execute.path" | "WORKCHAIN_SCRATCH" => shown(&self.paths.scratch()),
            "system.task.instance.id" => self.context.id().to_string(),
            "system.workflow.instance.id" => self.context.run().to_string(),
            "WORKCHAIN_RUN_DIR" => shown(self.run_folder().ok()?),
            "WORKCHAIN_INPUT" => shown(&self.paths.input()),
            "WORKCHAIN_OUTPUT" => shown(&self.paths.output()),
            _ => return built_in_of_run(name, &self.run_context.settings, &self.base, self.name()),
        })
    }

    /// The worker's variables that its programs get with another value, or not at all: those that only
    /// other tasks' secrets come from, and those that the worker withholds.
    pub(in crate::run) fn replaced_variables(
        &self,
    ) -> impl Iterator<Item = (&String, Option<&String>)> {
        let own = self.run_context.settings.secrets.iter().chain(&self.step.secrets);
        let is_own = move |variable: &str| {
            own.clone().any(|(name, secret)| secret.variable(name) == Some(variable))
        };
        let (secret, replaced) = match self.is_current() {
            true => (&self.secret_variables, &*self.shared.replaced),
            false => (&self.run_context.settings.secret_variables, &[][..]),
        };
        let removed = secret.iter().chain(&self.shared.withheld).map(|name| (name, None));
        let replaced = replaced.iter().map(|(name, value)| (name, value.as_ref()));
        replaced.chain(removed).filter(move |(name, _)| !is_own(name))
    }

    /// All values but the secrets, for `$WORKCHAIN_INPUT`.
    pub(in crate::run) fn whole_input(&self) -> BTreeMap<&str, Cow<'_, str>> {
        let built_in = BUILT_IN_NAMES.into_iter().filter(|name| name.starts_with("system."));
        let built_in = built_in.filter_map(|name| Some((name, self.built_in(name)?.into())));
        built_in
            .chain(
                self.values.iter().map(|(name, value)| (name.as_str(), value.text.as_str().into())),
            )
            .collect()
    }

    /// What its programs find in the environment variable of this name.
    pub(crate) fn inherits(&self, name: &str) -> Option<String> {
        let own = self.secrets.get(name).map(String::as_str).or(self.value(name));
        own.or(self.variables.get(name).map(String::as_str))
            .map(str::to_owned)
            .or_else(|| std::env::var(name).ok())
    }

    /// The paths that differ from attempt to attempt, each with the name that stands for it.
    pub(in crate::run) fn own_paths(&self) -> OwnPaths {
        let paths = [
            (self.shared.files.run_folder(&self.run), RUN_DIR),
            (self.paths.scratch(), "$WORKCHAIN_SCRATCH"),
            (self.paths.input(), "$WORKCHAIN_INPUT"),
            (self.paths.output(), "$WORKCHAIN_OUTPUT"),
        ];
        paths.map(|(path, name)| (path.to_string_lossy().into_owned(), name)).into()
    }

    pub(in crate::run) fn run_folder(&self) -> Result<&Path, Failure> {
        let made = self.run_folder.get_or_init(|| {
            self.tidy_when_finished();
            let made = self.shared.files.make_run_folder(&self.run, &self.run_context);
            made.map_err(|error| format!("could not make the run folder: {error:#}"))
        });
        Ok(made.as_deref().map_err(String::clone)?)
    }

    fn tidy_when_finished(&self) {
        let run = self.run.id();
        if !lock(&self.shared.watched).insert(run) {
            return;
        }
        let (shared, queue, files) =
            (Arc::downgrade(&self.shared), self.shared.queue.clone(), self.shared.files.clone());
        let closed = self.shared.worker_dir.closed();
        tokio::spawn(async move {
            let finished =
                tokio::select! { finished = queue.wait(run) => finished.ok(), () = closed => None };
            if let Some(finished) = finished
                && let Err(error) = files.tidy_run(&finished).await
            {
                tracing::warn!(%error, "could not remove a run's folder");
            }
            shared.upgrade().inspect(|shared| _ = lock(&shared.watched).remove(&run));
        });
    }
}
