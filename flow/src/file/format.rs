//! The keys of a workflow file. The comments on the fields are also the JSON Schema's descriptions.
//!
//! A struct marked `x-short` can be written as the value of that field alone, which must be its first.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Env, TriggerOptions, is_default};
use crate::text::{Expression, Length, Moment, TaskValue, Template, ValueKind};

/// A workflow for workchain.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(title = "workchain workflow")]
pub(crate) struct File {
    /// The tasks, by name.
    #[expect(dead_code, reason = "the loader reads it from the node")]
    pub tasks: Nested,
    /// What its runs are called. The default is the file's name without its ending.
    pub name: Option<String>,
    /// A note for its readers.
    #[expect(dead_code, reason = "it is for people")]
    pub description: Option<String>,
    /// When it runs, once it is deployed: one schedule, or a list of them.
    #[serde(default)]
    #[schemars(with = "Option<SchedulesAsWritten>")]
    pub schedule: Vec<Timing>,
    /// What else starts it, once it is deployed.
    #[serde(default)]
    pub triggers: TriggerOptions,
    /// The time zone of its dates, such as `Europe/Berlin`. The default is the schedule's, or else the machine's.
    pub zone: Option<String>,
    /// Values for every task. One with no value must be given with `--param`.
    #[serde(default)]
    pub params: Params,
    /// Values that are read on the worker, never stored, and masked in logs.
    #[serde(default)]
    pub secrets: Secrets,
    /// Environment variables for every task, such as `PATH: "bin:${PATH}"`.
    #[serde(default)]
    pub env: Env,
    /// Files of environment variables, such as `.env`. One that ends in `?` may be missing.
    #[serde(default)]
    pub dotenv: Vec<Template>,
    /// Databases by name: a `postgres://` or `mysql://` URL, or the path of a SQLite file.
    #[serde(default)]
    pub sources: BTreeMap<String, SourceOptions>,
    /// With `false`, a machine that lacks the file's folder runs its tasks in an empty one. The
    /// default is to leave them to a machine that has it.
    pub needs_folder: Option<bool>,
    /// The first failure cancels the other branches.
    #[serde(default)]
    pub fail_fast: bool,
    /// Who is told how a run ended.
    #[serde(default)]
    #[expect(dead_code, reason = "the loader reads it from the node")]
    pub alerts: Vec<Nested<'A'>>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only gives the schema")]
enum SchedulesAsWritten {
    One(Timing),
    Several(Vec<Timing>),
}

/// A file with the alerts of a whole queue. Its keys are those of a workflow.
#[derive(Debug, Deserialize)]
pub(crate) struct QueueAlertsFile {
    alerts: Vec<Nested<'A'>>,
    #[serde(default)]
    secrets: Secrets,
    #[serde(default)]
    env: Env,
    #[serde(default)]
    dotenv: Vec<Template>,
}

impl From<QueueAlertsFile> for File {
    fn from(QueueAlertsFile { alerts, secrets, env, dotenv }: QueueAlertsFile) -> Self {
        Self { alerts, secrets, env, dotenv, ..Self::default() }
    }
}

/// A placeholder for a part that the loader reads from the node itself: tasks by name, or with
/// `'T'` one task, or with `'A'` one alert.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Nested<const PART: char = '*'>;

impl<'de, const PART: char> Deserialize<'de> for Nested<PART> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self)
    }
}

impl<const PART: char> JsonSchema for Nested<PART> {
    fn schema_name() -> Cow<'static, str> {
        format!("Nested{PART}").into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        match PART {
            'T' => json_schema!({ "$ref": "#/$defs/Task" }),
            'A' => json_schema!({ "$ref": "#/$defs/Alert" }),
            _ => {
                json_schema!({ "type": "object", "minProperties": 1, "additionalProperties": { "$ref": "#/$defs/Task" } })
            }
        }
    }
}

pub(crate) type Params = BTreeMap<String, Option<Param>>;

/// Text, or a list or an object.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(with = "serde_json::Value", inline)]
pub(crate) struct Param(
    pub Template,
    /// Whether the template gives JSON, and not the value's own text.
    pub bool,
);

impl Param {
    pub(crate) fn literal(value: &TaskValue) -> Self {
        match value.kind {
            ValueKind::Text => Self(Template::literal(&value.text), false),
            _ => Self(Template::literal(value.to_json()), true),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct JsonParam<T> {
    json: T,
}

impl Serialize for Param {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self(json, true) => JsonParam { json }.serialize(serializer),
            Self(text, false) => text.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Param {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = (String, bool);

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text, a list or an object")
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                stored: D,
            ) -> Result<Self::Value, D::Error> {
                stored.deserialize_any(self)
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok((text.to_owned(), false))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                Ok((JsonParam::deserialize(MapAccessDeserializer::new(map))?.json, true))
            }
        }

        // This name makes the file's reader pass a list or an object in the form in which it is
        // stored.
        let (text, is_json) = deserializer.deserialize_newtype_struct("$param", Visitor)?;
        Ok(Self(text.parse().map_err(de::Error::custom)?, is_json))
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "Source", extend("x-short" = "url"))]
pub(crate) struct SourceOptions {
    /// A `postgres://` or `mysql://` URL, or the path of a SQLite file.
    pub url: Template,
    /// Any task can make the SQLite file if it is missing.
    #[serde(default)]
    pub create: bool,
}

/// Give `cron` or `every`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "Schedule", extend("x-short" = "cron"))]
pub(crate) struct Timing {
    /// As in a crontab, such as `30 2 * * mon-fri`. Days can also be such as `L`, `15W` or `fri#2`.
    pub cron: Option<String>,
    /// An interval, such as `15m`.
    pub every: Option<Length>,
    /// A time zone, such as `Europe/Berlin`. The default is the machine's.
    pub zone: Option<String>,
    /// No slot is earlier.
    pub start: Option<Moment>,
    /// No slot is later.
    pub end: Option<Moment>,
    /// Which slots to run of those that passed while no worker was alive.
    #[serde(default)]
    pub missed: Missed,
    /// What to do when a slot comes and the last run has not finished.
    #[serde(default)]
    pub overlap: Overlap,
    /// Values for the workflow's parameters in the runs of this schedule.
    #[serde(default)]
    pub params: BTreeMap<String, Template>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(crate) enum Missed {
    #[default]
    Latest,
    All,
    None,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(crate) enum Overlap {
    #[default]
    Skip,
    Wait,
    Replace,
    Parallel,
}

/// What every task can say, beside the key that names its type.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct TaskOptions {
    /// The tasks that come first.
    pub needs: Vec<String>,
    /// What must have become of the tasks that it needs.
    pub when: When,
    /// It is skipped unless this holds, such as `rows | int > 0`.
    #[serde(rename = "if")]
    pub condition: Option<Expression>,
    /// The files, folders and patterns that it reads. It does not run again while it is up to date.
    pub reads: Vec<Template>,
    /// The files, folders and patterns that it makes. It does not run again while it is up to date.
    pub writes: Vec<Template>,
    /// Environment variables for this task, over those of the workflow.
    pub env: Env,
    /// Files of environment variables, such as `.env`. One that ends in `?` may be missing.
    pub dotenv: Vec<Template>,
    /// A note for its readers.
    pub description: Option<String>,
    /// Values for this task, over those of the workflow.
    pub params: Params,
    /// The names that it must set for later tasks. It can leave out one that ends in `?`.
    pub outputs: Vec<String>,
    /// Its outputs come from `${setValue(name=value)}` anywhere in what it prints, and not from variables.
    pub printed_outputs: bool,
    /// Values that are read on the worker, never stored, and masked in logs.
    pub secrets: Secrets,
    /// How often it is tried again after a failure. The default is 0.
    pub retries: Option<u32>,
    /// The wait before the first retry, which then doubles. The default is `1s`.
    pub backoff: Option<Backoff>,
    /// Bounds one attempt. For a task that waits or holds other tasks, it bounds the whole.
    pub timeout: Option<Length>,
    /// How long it waits once it could start.
    pub delay: Option<Length>,
    /// What becomes of it after a crash, a reboot or a shutdown.
    pub on_interrupt: OnInterrupt,
    /// If it fails, the tasks that need it run all the same, and the run can still succeed.
    pub may_fail: bool,
    /// The machine does not go to sleep by itself while it runs.
    pub keep_awake: bool,
    /// What the machine must offer, such as `network`, `unmetered`, `charging` or `idle`.
    pub requires: Vec<String>,
    /// It runs only on a worker that was started with this `--group`.
    pub group: Option<String>,
    /// Higher starts first. The default is 0.
    pub priority: i32,
    /// Of all tasks in the queue with this key, one runs at a time.
    pub key: Option<String>,
    /// The folder that it runs in. The default is that of the file.
    pub dir: Option<Template>,
    /// The account that it runs as. The worker must be root.
    pub user: Option<String>,
    /// Files to fetch into `$WORKCHAIN_SCRATCH` first.
    pub resources: Vec<Resource>,
    /// Who is told how this task ended.
    pub alerts: Vec<Nested<'A'>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(crate) enum When {
    #[default]
    AllSucceeded,
    AllFinished,
    AnyFailed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(crate) enum OnInterrupt {
    #[default]
    Rerun,
    Fail,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-short" = "wait"))]
pub(crate) struct Backoff {
    /// The wait before the first retry.
    pub wait: Length,
    /// How later waits grow.
    #[serde(default)]
    pub grow: Growth,
    /// The longest wait. The default is `5h`.
    pub cap: Option<Length>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(crate) enum Growth {
    #[default]
    Exponential,
    Linear,
    Fixed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-short" = "from"))]
pub(crate) struct Resource {
    /// A path, or an `http://`, `https://`, `s3://`, `webhdfs://` or `swebhdfs://` URL.
    pub from: Template,
    /// Its name in the scratch folder. The default is the last part of `from`.
    #[serde(rename = "as", default, skip_serializing_if = "is_default")]
    pub name: Option<Template>,
    /// Settings of the store, such as `endpoint` for S3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub with: BTreeMap<String, Template>,
}

/// With neither key, the environment variable of the secret's own name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-short" = "env"))]
pub(crate) struct Secret {
    /// An environment variable of the worker.
    pub env: Option<String>,
    /// A file on the worker. A line break at its end is dropped.
    pub file: Option<String>,
}

impl Secret {
    /// The environment variable that a secret of this name comes from, unless it is in a file.
    pub(crate) fn variable<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.file.is_none().then(|| self.env.as_deref().unwrap_or(name))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(with = "SecretsAsWritten")]
pub(crate) struct Secrets(pub BTreeMap<String, Secret>);

#[derive(JsonSchema)]
#[schemars(untagged, rename = "Secrets")]
#[expect(dead_code, reason = "it only gives the schema")]
enum SecretsAsWritten {
    ByName(BTreeMap<String, Option<Secret>>),
    Variables(Vec<String>),
}

impl<'de> Deserialize<'de> for Secrets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "secrets by name, or the names of environment variables";
        deserializer.deserialize_any(ByName(expected, PhantomData)).map(Self)
    }
}

/// The fields of an approval, each with its default.
#[derive(Debug, Clone, Default, JsonSchema)]
#[schemars(with = "FieldsAsWritten")]
pub(crate) struct Fields(pub BTreeMap<String, Option<Template>>);

#[derive(JsonSchema)]
#[schemars(untagged, rename = "Fields")]
#[expect(dead_code, reason = "it only gives the schema")]
enum FieldsAsWritten {
    ByName(BTreeMap<String, Option<Template>>),
    Names(Vec<String>),
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ByName("defaults by name, or names", PhantomData)).map(Self)
    }
}

/// Reads values by name, or only names, whose values are then the default. It holds what to say it expects.
struct ByName<T>(&'static str, PhantomData<T>);

impl<'de, T: Default + Deserialize<'de>> de::Visitor<'de> for ByName<T> {
    type Value = BTreeMap<String, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(BTreeMap::new())
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok([(name.to_owned(), T::default())].into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, names: A) -> Result<Self::Value, A::Error> {
        let names = Vec::<String>::deserialize(SeqAccessDeserializer::new(names))?;
        Ok(names.into_iter().map(|name| (name, T::default())).collect())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, values: A) -> Result<Self::Value, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(values))
    }
}

/// What every alert can say, beside the key that names its channel.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AlertOptions {
    /// The events to tell of. The default is `failure` and `waiting`, or `success` if there is an `if`.
    pub on: Vec<Event>,
    /// It is sent only if this holds, such as `late | int > 0` on a query's output.
    #[serde(rename = "if")]
    pub condition: Option<Expression>,
    /// What it says. The default is `${alert.summary}`.
    pub message: Option<Template>,
    /// How often sending is tried again. The default is 5.
    pub retries: Option<u32>,
    /// The wait before the first retry, which then doubles. The default is `1s`.
    pub backoff: Option<Backoff>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub(crate) enum Event {
    Failure,
    Output,
    Success,
    Timeout,
    Waiting,
}
