//! The values of a task, as far as they can be known without starting it. An attempt and a preview both use this,
//! so that they agree on what a task would do.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::ZonedDateTime;

use super::dotenv;
use super::secrets::looks_secret;
use crate::file::{Flaw, Param, Resolver, RunContext, Settings, Step, Values, Variables};
use crate::text::{HOME, Mistake, Piece, TaskValue, Template, as_paths};

/// What stands for a secret.
pub(crate) const HIDDEN: &str = "***";

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub run_context: &'a RunContext,
    pub step: &'a Step,
    pub base: &'a ZonedDateTime,
    /// Parameters and outputs.
    pub values: &'a Values,
    pub built_in: &'a (dyn Fn(&str) -> Option<String> + Sync),
}

/// The built-in values that follow from the workflow, the time of its run and the name of the task.
pub(crate) fn built_in_of_run(
    name: &str,
    settings: &Settings,
    base: &ZonedDateTime,
    task: &str,
) -> Option<String> {
    Some(match name {
        "system.biz.date" => base.date().yesterday().ok()?.strftime("%Y%m%d").to_string(),
        "system.biz.curdate" => base.strftime("%Y%m%d").to_string(),
        "system.datetime" => base.strftime("%Y%m%d%H%M%S").to_string(),
        "system.task.definition.name" | "system.task.definition.code" => task.to_owned(),
        "system.workflow.definition.name" | "system.workflow.definition.code" => {
            settings.name.clone()
        }
        "system.project.name" | "system.project.code" => {
            settings.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
        _ => return None,
    })
}

/// The pieces of a path that is needed when there is no run, and so can use only the home folder.
pub(crate) fn pieces_without_run(path: &Template) -> Result<Vec<Piece>, Mistake> {
    let base = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system());
    path.as_path().pieces(&base, &mut |name| match (name, std::env::home_dir()) {
        (HOME | "HOME", Some(home)) => Ok(home.to_string_lossy().into_owned().into()),
        _ => Err(Flaw::Unset.of(name)),
    })
}

impl RunContext {
    /// Makes it the context of the tasks within a task, which works in `dir`.
    pub(crate) fn nest(&mut self, container: Scope<'_>, dir: &Path) -> Result<(), Mistake> {
        let Scope { step, values, .. } = container;
        for name in step.params.keys() {
            self.settings.params.insert(name.clone(), values.get(name).map(Param::literal));
        }
        self.settings.secrets.extend(step.secrets.clone());
        if step.variables != Variables::default() {
            let whole = |path| Ok(Template::literal(container.path(dir, path)?.to_string_lossy()));
            let dotenv = step.variables.dotenv.iter().map(whole).collect::<Result<_, Mistake>>()?;
            self.settings.variables.push(Variables { dotenv, env: step.variables.env.clone() });
        }
        self.within.dir = Some(dir.to_owned());
        Ok(())
    }
}

impl<'a> Scope<'a> {
    /// Adds the parameters of the task and of its workflow to the values, which override them.
    pub(crate) fn with_params(&self) -> Result<Values, Mistake> {
        let (layers, overrides) =
            ([&self.step.params, &self.run_context.settings.params], self.values);
        let mut resolver = Resolver::new(self.base, overrides, layers, self.built_in);
        let names = layers
            .into_iter()
            .flatten()
            .filter(|(name, param)| param.is_some() && !overrides.contains_key(*name));
        let mut values = Values::new();
        for (name, _) in names {
            match resolver.value(name) {
                Ok(value) => drop(values.insert(name.clone(), value)),
                Err(mistake) if !self.step.is_lenient => return Err(mistake),
                Err(_) => {}
            }
        }
        values.extend(overrides.clone());
        // A workflow's parameter does not replace an ambiguous output, but the task's own does.
        for name in self.step.ambiguous.iter().filter(|it| !self.step.params.contains_key(*it)) {
            values.remove(name);
        }
        Ok(values)
    }

    /// What a `${name}` stands for. A secret is [`HIDDEN`].
    pub(crate) fn value(&self, name: &str) -> Result<Cow<'a, TaskValue>, Mistake> {
        let secrets = [&self.step.secrets, &self.run_context.settings.secrets];
        if secrets.iter().any(|secrets| secrets.contains_key(name)) {
            return Ok(Cow::Owned(TaskValue::single(HIDDEN)));
        } else if let Some(value) = self.values.get(name) {
            return Ok(Cow::Borrowed(value));
        } else if let Some(text) = (self.built_in)(name) {
            return Ok(Cow::Owned(text.into()));
        }
        let found =
            as_paths(name).find_map(|(whole, path)| Some((whole, self.values.get(whole)?, path)));
        let (whole, value, path) = found.ok_or_else(|| Flaw::Unset.of(name))?;
        value.part(whole, path).map(Cow::Owned)
    }

    pub(crate) fn pieces(&self, template: &Template) -> Result<Vec<Piece>, Mistake> {
        template.pieces(self.base, &mut |name| Ok(self.value(name)?.into_owned().text.into()))
    }

    pub(crate) fn fill(&self, template: &Template) -> Result<String, Mistake> {
        Ok(self.pieces(template)?.iter().map(Piece::as_str).collect())
    }

    /// The folder that the task works in.
    pub(crate) fn dir(&self) -> Result<PathBuf, Mistake> {
        let outer = self.run_context.within.dir.as_ref().unwrap_or(&self.run_context.settings.dir);
        self.step.dir.iter().try_fold(outer.clone(), |outer, dir| self.path(&outer, dir))
    }

    fn path(&self, from: &Path, path: &Template) -> Result<PathBuf, Mistake> {
        Ok(from.join(self.fill(&path.as_path())?))
    }

    fn layers(&self) -> impl Iterator<Item = &'a Variables> + use<'a> {
        self.run_context.settings.variables.iter().chain([&self.step.variables])
    }

    pub(crate) fn has_dotenv(&self) -> bool {
        self.layers().any(|layer| !layer.dotenv.is_empty())
    }

    /// The variables in the `dotenv` files of the workflow and of the task.
    pub(crate) fn dotenv(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let (settings, mut variables) = (&self.run_context.settings, BTreeMap::new());
        let outer = settings.variables.iter().flat_map(|layer| &layer.dotenv);
        let own = self.step.variables.dotenv.iter().map(|path| self.path(&self.dir()?, path));
        for path in outer.map(|path| self.path(&settings.dir, path)).chain(own) {
            match path.map_err(Into::into).and_then(|path| dotenv::read(&path, &mut variables)) {
                Err(error) if !self.step.is_lenient => return Err(error),
                _ => {}
            }
        }
        Ok(variables)
    }

    /// Adds the variables of `env` to those of `dotenv`. A secret that `secrets` lacks is [`HIDDEN`] in them.
    pub(crate) fn with_env(
        &self,
        mut variables: BTreeMap<String, String>,
        secrets: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, Mistake> {
        for (name, template) in self.layers().flat_map(|layer| &layer.env) {
            let value = template.fill(self.base, &mut |used| {
                let own = secrets.get(used).or(variables.get(used)).cloned();
                let value = own.or_else(|| Some(self.value(used).ok()?.into_owned().text));
                value.or_else(|| std::env::var(used).ok()).map(Cow::Owned).ok_or_else(|| {
                    Mistake::new(format!("the variable {name} uses `{used}`, which is not set"))
                })
            });
            match value {
                Ok(value) => drop(variables.insert(name.clone(), value)),
                Err(mistake) if !self.step.is_lenient => return Err(mistake),
                Err(_) => {}
            }
        }
        Ok(variables)
    }

    /// The variables of `dotenv` and `env`, with each secret and all that looks like one [`HIDDEN`].
    pub(crate) fn shown_variables(&self) -> anyhow::Result<BTreeMap<String, String>> {
        self.variables_hiding(looks_secret)
    }

    /// The variables of `dotenv` and `env`, with only the declared secrets [`HIDDEN`].
    pub(crate) fn variables_without_secrets(&self) -> anyhow::Result<BTreeMap<String, String>> {
        self.variables_hiding(|_, _| false)
    }

    /// The worker's own variables that `env` names.
    pub(crate) fn used_from_worker(&self) -> BTreeMap<String, String> {
        let used = self.layers().flat_map(|layer| &layer.env).flat_map(|(_, value)| value.names());
        used.filter_map(|it| Some((it.to_owned(), std::env::var(it).ok()?))).collect()
    }

    fn variables_hiding(
        &self,
        is_hidden: fn(&str, &str) -> bool,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let mut dotenv = self.dotenv()?;
        let secrets = self.run_context.settings.secrets.iter().chain(&self.step.secrets);
        let hide = |variables: &mut BTreeMap<String, String>| {
            for (name, value) in variables {
                let is_declared = secrets.clone().any(|(own, it)| it.variable(own) == Some(name));
                if is_declared || is_hidden(name, value) {
                    HIDDEN.clone_into(value);
                }
            }
        };
        hide(&mut dotenv);
        // A secret of the worker can also come in by a `${NAME}`.
        let mut hidden = self.used_from_worker();
        hide(&mut hidden);
        hidden.retain(|_, value| value == HIDDEN);
        let mut variables = self.with_env(dotenv, &hidden)?;
        hide(&mut variables);
        Ok(variables)
    }
}
