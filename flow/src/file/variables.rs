//! The keys `env` and `dotenv`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::is_default;
use crate::text::Template;

/// What a workflow or a task adds to the environment of its programs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Variables {
    #[serde(skip_serializing_if = "is_default")]
    pub dotenv: Vec<Template>,
    /// In the order of the file, since each can use those before it.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<(String, Template)>,
}

/// Environment variables by name, as a file writes them.
#[derive(Debug, Clone, Default, JsonSchema)]
#[schemars(with = "BTreeMap<String, String>", inline)]
pub(crate) struct Env(pub Vec<(String, Template)>);

impl<'de> Deserialize<'de> for Env {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;

        impl<'de> de::Visitor<'de> for InOrder {
            type Value = Env;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("variables by name")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Env, A::Error> {
                let mut variables = Vec::new();
                while let Some((name, value)) = map.next_entry::<String, Option<Template>>()? {
                    variables.push((name, value.unwrap_or_default()));
                }
                Ok(Env(variables))
            }
        }

        deserializer.deserialize_map(InOrder)
    }
}
