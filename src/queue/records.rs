//! Records: small values that a program keeps in its queue.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Batch, Queue};
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::engine::records;
use crate::model::{Json, bounds, json};

const WHAT: &str = "the record";

impl Queue {
    /// The value that [`set_record`](Self::set_record) has stored under this name.
    ///
    /// # Errors
    /// [`Error::Decode`] if it does not fit `T`.
    pub async fn record<T: DeserializeOwned>(&self, name: impl Into<String>) -> Result<Option<T>> {
        let name = name.into();
        let text = self.engine.read(move |store| records::get(store, &name)).await?;
        text.map(|text| decode(&text)).transpose()
    }

    /// The records whose names start with `prefix`, by their whole names.
    ///
    /// # Errors
    /// [`Error::Decode`] if one does not fit `T`.
    pub async fn records<T: DeserializeOwned>(
        &self,
        prefix: impl Into<String>,
    ) -> Result<BTreeMap<String, T>> {
        let prefix = prefix.into();
        let all = self.engine.read(move |store| records::starting_with(store, &prefix)).await?;
        all.into_iter().map(|(name, text)| Ok((name, decode(&text)?))).collect()
    }

    /// Keeps a value under a name, until it is replaced or removed. A record is never pruned, and is backed up and
    /// moved with the queue. In a [`Batch`], it is stored together with work, so it can say what has been
    /// enqueued already. Names that start with `flow/` belong to the crate `workchain-flow`.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an empty name, [`Error::TooLarge`] and [`Error::Encode`].
    pub async fn set_record(&self, name: impl Into<String>, value: impl Serialize) -> Result<()> {
        let mut batch = Batch::new();
        batch.set_record(name, value);
        self.commit(batch).await
    }

    /// Removes a record, and returns whether there was one.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an empty name.
    pub async fn remove_record(&self, name: impl Into<String>) -> Result<bool> {
        let mut batch = Batch::new();
        let was_there = batch.remove_record(name);
        self.commit(batch).await?;
        was_there.take()
    }
}

impl Batch {
    /// Makes the commit fail with [`Error::Changed`] unless the record of this name has the value `seen`, or
    /// there is none and `seen` is `None`.
    pub fn require_record<T: Serialize>(&mut self, name: impl Into<String>, seen: Option<&T>) {
        let (name, seen) = (name.into(), seen.map(encode).transpose());
        self.require(move |txn| txn.require_record(&name, seen.clone()?.as_deref()));
    }

    /// See [`Queue::set_record`].
    pub fn set_record(&mut self, name: impl Into<String>, value: impl Serialize) {
        let name = name.into();
        let text = bounds::check_name("record name", &name).and_then(|()| encode(&value));
        self.weight += name.len() + text.as_ref().map_or(0, String::len);
        self.add(text, move |txn, text| txn.set_record(&name, text));
    }

    /// See [`Queue::remove_record`].
    pub fn remove_record(&mut self, name: impl Into<String>) -> super::Deferred<bool> {
        let name = name.into();
        self.add(bounds::check_name("record name", &name), move |txn, ()| txn.remove_record(&name))
    }
}

fn encode(value: &impl Serialize) -> Result<String> {
    Ok(json::encode(WHAT, value)?.as_ref().map_or("null", Json::text).to_owned())
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    json::decode(WHAT, Some(&Json::trusted(text)))
}
