//! What another crate can add: task types, alert channels, data sources and resource stores.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use url::Url;
use workchain::Failure;

use super::remote::{self, RemoteType, Tracked};
use super::{Task, permanent_failure};
use crate::file::{REMOTE, Settings};
use crate::text::{Length, Mistake, Node, Reader, Reference, ReferenceKind, Template};

/// A type of task. The implementing type is what a file writes under the key [`NAME`](Self::NAME).
///
/// A field that is a [`Template`](crate::Template), an [`Expression`](crate::Expression) or a
/// [`SourceName`](crate::SourceName) has its names checked with the file. A file can write one
/// value for a list of one, and for a struct whose first field that is. serde's `flatten` and
/// `untagged` lose all of this. `JsonSchema` is that of [`schemars`](crate::schemars).
pub trait TaskType: DeserializeOwned + JsonSchema + Send + 'static {
    /// Its key in a task. Work is stored under the kind `flow.<NAME>`.
    const NAME: &'static str;
    /// Which options of a task apply to it.
    const SHAPE: Shape = Shape::Call;
    /// The `timeout` of a task that gives none.
    const TIMEOUT: Option<Length> = None;
    /// Whether it [chooses](workchain::Context::branch) which of the tasks that need it go on. Then
    /// `may_fail` has no effect on it, since with no choice they would all run.
    const BRANCHES: bool = false;

    /// Checks what its fields' types cannot, when a file is read.
    ///
    /// # Errors
    /// What is to be shown at its place in the file.
    fn check(&self) -> Result<(), Mistake> {
        Ok(())
    }

    /// One attempt. It can return a [`Verdict`](workchain::Verdict), as any handler can. When it is
    /// told to [stop](Task::unless_stopped), it has ten seconds before it is dropped.
    ///
    /// # Errors
    /// A failed attempt, which the task's `retries` repeat unless it is a `Verdict::fail`.
    fn run(self, task: &Task) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// How a [`TaskType`] does its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// It starts a [`Process`](crate::Process), so it can have a `user` and `resources`.
    Process,
    /// It works within the worker.
    Call,
    /// It snoozes until something has happened, and its `timeout` covers the whole wait.
    Wait,
    /// It only steers other tasks, so it has no `retries` and sees no secrets.
    Logic,
    /// The shape of every [`RemoteType`]. Its `timeout` covers the whole wait.
    Remote,
}

/// A way to send alerts. The implementing type is what a file writes under the key
/// [`NAME`](Self::NAME) of an alert, and is read as a [`TaskType`] is.
pub trait AlertChannel: DeserializeOwned + JsonSchema + Send + 'static {
    /// Its key in an alert.
    const NAME: &'static str;

    /// Checks what its fields' types cannot, when a file is read.
    ///
    /// # Errors
    /// What is to be shown at its place in the file.
    fn check(&self) -> Result<(), Mistake> {
        Ok(())
    }

    /// Sends it. After a crash it is called again.
    ///
    /// # Errors
    /// A failed attempt, which the alert's `retries` repeat unless it is a `Verdict::fail`.
    fn send(self, alert: Alert, task: &Task) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// The contents of an alert.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Alert {
    /// `failure`, `timeout`, `success` or `waiting`. An alert on `output` has one of the first three.
    pub event: String,
    /// The workflow's name.
    pub workflow: String,
    /// The run.
    pub run: workchain::RunId,
    /// The task that failed or that the alert belongs to, if there is one.
    pub task: Option<String>,
    /// The task's error, if there is one.
    pub error: Option<String>,
    /// What the tasks printed, for an alert on `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The text to show.
    pub message: String,
}

/// A kind of database, for the `sources` whose URLs have its scheme.
#[async_trait]
pub trait DataSource: std::any::Any + Send + Sync {
    /// The SQL that it speaks, or the nearest.
    fn dialect(&self) -> Dialect;

    /// `dir` is what a relative path counts from.
    ///
    /// # Errors
    /// Fails the task's attempt. It must not show the URL's password.
    async fn connect(&self, url: &str, dir: &Path) -> Result<Box<dyn Connection>, Failure>;
}

/// Decides how statements are split, and how their parameters and quotes are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Parameters are `?`.
    Sqlite,
    /// Parameters are `$1`, `$2` and so on.
    Postgres,
    /// Parameters are `?`, and a backslash escapes in strings.
    MySql,
}

/// A parameter of a statement.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bound {
    /// Its value.
    pub text: String,
    /// The statement had it in quotes, so it is meant as text even if it looks like a number.
    pub is_quoted: bool,
    /// It is NULL, and its text is empty.
    pub is_null: bool,
    /// It is compared by size, or with something that is no column, so `1.10` is meant as a number.
    pub is_compared: bool,
}

/// Is given the names of the columns, and one row as text.
pub type OnRow<'a> =
    &'a mut (dyn FnMut(&[String], Vec<Option<String>>) -> Result<(), Failure> + Send);

/// What [`Connection::canceller`] gives.
pub type Canceller = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;

/// One connection to a [`DataSource`]. Dropping it rolls back any open transaction.
#[async_trait]
pub trait Connection: Send {
    /// Runs one statement, and returns how many rows it gave or changed.
    ///
    /// # Errors
    /// Fails the task's attempt.
    async fn run(
        &mut self,
        sql: &str,
        params: &[Bound],
        on_row: Option<OnRow<'_>>,
    ) -> Result<u64, Failure>;

    /// A future that, when it is awaited, makes the server stop the statement that is running then.
    fn canceller(&self) -> Canceller;
}

/// A place that `resources` are fetched from, for the URLs with its scheme.
#[async_trait]
pub trait ResourceStore: Send + Sync + 'static {
    /// The keys that a resource's `with` can have, or `None` for any.
    fn settings(&self) -> Option<&[&str]>;

    /// Makes the file or folder `to`, which does not exist yet.
    ///
    /// # Errors
    /// Fails the task's attempt.
    async fn fetch(
        &self,
        from: &Url,
        with: &BTreeMap<String, String>,
        to: &Path,
    ) -> Result<(), Failure>;
}

/// All that is registered.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    pub task_types: BTreeMap<&'static str, Entry>,
    pub channels: BTreeMap<&'static str, Entry>,
    pub sources: BTreeMap<String, Arc<dyn DataSource>>,
    pub stores: BTreeMap<String, Arc<dyn ResourceStore>>,
}

/// A task type or an alert channel, without its Rust type.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub shape: Shape,
    pub takes_resources: bool,
    pub timeout: Option<Length>,
    pub branches: bool,
    pub check: fn(&Reader, &Node) -> Result<(), Mistake>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub run: for<'a> fn(&'a Task) -> TaskFuture<'a>,
    /// Stops a remote job.
    pub clean_up: Option<for<'a> fn(&'a Task, Tracked) -> TaskFuture<'a>>,
}

type TaskFuture<'a> = BoxFuture<'a, Result<(), Failure>>;

fn checked<T: DeserializeOwned>(
    reader: &Reader,
    node: &Node,
    check: fn(&T) -> Result<(), Mistake>,
) -> Result<(), Mistake> {
    check(&reader.read(node)?).map_err(|mistake| mistake.in_node(node))
}

impl Entry {
    /// What follows `flow.` in the kind of its work.
    pub(crate) fn stored_name(&self, name: &str) -> String {
        format!("{}{name}", if self.shape == Shape::Remote { REMOTE } else { "" })
    }

    /// The templates among the keys of a task of this type, and those of the sources that it names.
    pub(crate) fn templates(&self, spec: &serde_json::Value, settings: &Settings) -> Vec<Template> {
        let reader = Reader::default();
        // The task has passed its checks, which read all of it.
        let _ = (self.check)(&reader, &Node::from_json(spec));
        let template = |Reference { kind, node }| match kind {
            ReferenceKind::Template | ReferenceKind::Key => node.key().parse().ok(),
            ReferenceKind::Source => settings.sources.get(node.key()).cloned(),
            ReferenceKind::Expression => None,
        };
        reader.take_references().into_iter().filter_map(template).collect()
    }

    pub(crate) fn task_type<T: TaskType>() -> Self {
        Self {
            shape: T::SHAPE,
            takes_resources: T::SHAPE == Shape::Process,
            timeout: T::TIMEOUT,
            branches: T::BRANCHES,
            check: |reader, node| checked(reader, node, T::check),
            schema: SchemaGenerator::subschema_for::<T>,
            run: |task| Box::pin(async move { task.spec::<T>()?.run(task).await }),
            clean_up: None,
        }
    }

    pub(crate) fn remote_type<T: RemoteType>() -> Self {
        Self {
            shape: Shape::Remote,
            takes_resources: T::TAKES_RESOURCES,
            timeout: None,
            branches: false,
            check: |reader, node| checked(reader, node, T::check),
            schema: SchemaGenerator::subschema_for::<T>,
            run: |task| Box::pin(remote::follow::<T>(task)),
            clean_up: Some(|task, tracked| Box::pin(remote::clean_up::<T>(task, tracked))),
        }
    }

    pub(crate) fn channel<C: AlertChannel>() -> Self {
        Self {
            shape: Shape::Call,
            takes_resources: false,
            timeout: None,
            branches: false,
            check: |reader, node| checked(reader, node, C::check),
            schema: SchemaGenerator::subschema_for::<C>,
            run: |task| {
                Box::pin(async move {
                    let value = |name| {
                        task.value(name).filter(|value| !value.is_empty()).map(str::to_owned)
                    };
                    let alert = Alert {
                        event: value("alert.event").ok_or_else(|| {
                            permanent_failure("it is not known how the run ended")
                        })?,
                        workflow: task.run_context.settings.name.clone(),
                        run: task.run_context.within.alerts_about.unwrap_or(task.context().run()),
                        task: value("alert.task"),
                        error: value("alert.error"),
                        output: value("alert.output"),
                        message: value("alert.message").unwrap_or_default(),
                    };
                    task.spec::<C>()?.send(alert, task).await
                })
            },
            clean_up: None,
        }
    }
}
