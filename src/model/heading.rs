//! What a chain says of its run as a whole, and how that of several chains is combined.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::RawFields;
use super::{Json, Origin, json};
use crate::{Error, Result};

/// What a run is called, what it is given, and where it came from. Most have none of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Heading {
    pub label: Option<String>,
    pub params: Option<Json>,
    #[serde(skip)]
    pub origin: Option<Origin>,
    #[serde(skip)]
    pub is_paused: bool,
    /// What combined chains disagree on, and how. Setting that anew settles it.
    #[serde(skip)]
    pub(super) conflicts: BTreeMap<&'static str, String>,
}

impl Heading {
    pub(super) const LABEL: &str = "label";
    pub(super) const PARAMS: &str = "parameters";
    pub(super) const SLOT: &str = "slot";

    pub(super) fn combine(parts: &[Self]) -> Self {
        let mut conflicts = BTreeMap::from_iter(parts.iter().flat_map(|it| it.conflicts.clone()));
        let origins = || parts.iter().filter_map(|part| part.origin.as_ref());
        let label = sole(parts.iter().filter_map(|part| part.label.clone()));
        let label = label.unwrap_or_else(|(one, other)| {
            let reason = format!(
                "the combined chains are called {one:?} and {other:?}; give the whole a label"
            );
            conflicts.insert(Self::LABEL, reason);
            None
        });
        let slot = sole(origins().filter_map(|origin| origin.slot)).unwrap_or_else(|_| {
            conflicts.insert(Self::SLOT, "the combined chains stand for different slots".into());
            None
        });
        let params = merged(parts.iter().filter_map(|part| part.params.as_ref()));
        let params = params.unwrap_or_else(|reason| {
            conflicts.insert(Self::PARAMS, reason);
            None
        });
        // A run that is made of two definitions is a run of neither.
        let definition = sole(origins().filter_map(|it| it.definition.clone())).unwrap_or(None);
        let origin = origins().next().map(|_| Origin { definition, schedule: None, slot });
        let is_paused = parts.iter().any(|part| part.is_paused);
        Self { label, params, origin, is_paused, conflicts }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let conflict = self.conflicts.first_key_value();
        conflict.map_or(Ok(()), |(what, reason)| Err(Error::invalid(what, reason)))
    }
}

/// The value that all agree on, or two that differ.
fn sole<T: Ord>(values: impl Iterator<Item = T>) -> Result<Option<T>, (T, T)> {
    let mut different = BTreeSet::from_iter(values).into_iter();
    match (different.next(), different.next()) {
        (Some(one), Some(other)) => Err((one, other)),
        (only, _) => Ok(only),
    }
}

fn merged<'a>(objects: impl Iterator<Item = &'a Json>) -> Result<Option<Json>, String> {
    let mut all: Option<RawFields<'_>> = None;
    for object in objects {
        let all = all.get_or_insert_default();
        for (name, value) in json::fields(object).map_err(|error| error.to_string())? {
            match all.entry(name) {
                Entry::Vacant(place) => _ = place.insert(value),
                Entry::Occupied(known) if are_equal(known.get().get(), value.get()) => {}
                Entry::Occupied(known) => {
                    let name = known.key();
                    return Err(format!("the combined chains give {name:?} different values"));
                }
            }
        }
    }
    json::encode("the parameters", &all).map_err(|error| error.to_string())
}

/// The same object can be written with its keys in any order.
fn are_equal(one: &str, other: &str) -> bool {
    let object = |text: &str| {
        serde_json::from_str(text).ok().filter(|it: &Value| it.is_object() || it.is_array())
    };
    one == other || object(one).is_some_and(|one| Some(one) == object(other))
}
