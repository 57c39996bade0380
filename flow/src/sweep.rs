//! Removing the records that are of no more use, once a day.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Deserialize;
use workchain::{Batch, Queue};

use crate::Result;
use crate::stamp::nanoseconds;

const LAST_SWEEP: &str = "flow/swept";
const DAY: i64 = 86_400 * 1_000_000_000;

/// The fields by which any of this crate's records says how long it is needed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lifetime {
    /// The record of a task that is up to date is needed while this file exists.
    #[serde(rename = "while")]
    path: Option<PathBuf>,
    /// In nanoseconds since 1970.
    expires: Option<i64>,
    /// The id of a deployed workflow, in its own record.
    id: Option<String>,
}

pub(crate) async fn sweep(queue: &Queue) -> Result<()> {
    let now = nanoseconds(queue.now());
    if queue.record::<i64>(LAST_SWEEP).await?.is_some_and(|last| (last..last + DAY).contains(&now))
    {
        return Ok(());
    }
    let records = queue.records::<serde_json::Value>("flow/").await?;
    let lifetime = |record| Lifetime::deserialize(record).unwrap_or_default();
    let workflows: HashSet<String> =
        records.values().filter_map(|record| lifetime(record).id).collect();
    let mut batch = Batch::new();
    for (name, record) in &records {
        let (Lifetime { path, expires, .. }, owner) =
            (lifetime(record), name.strip_prefix("flow/trigger/"));
        let is_orphan =
            owner.and_then(|it| it.split('/').next()).is_some_and(|id| !workflows.contains(id));
        // On a server, the file may be on another machine.
        let is_gone = queue.path().is_some()
            && path.is_some_and(|path| matches!(path.try_exists(), Ok(false)));
        if is_orphan || is_gone || expires.is_some_and(|expires| expires < now) {
            batch.require_record(name, Some(record));
            batch.remove_record(name);
        }
    }
    batch.set_record(LAST_SWEEP, now);
    match records.is_empty() {
        true => Ok(()),
        // A record that has changed meanwhile is in use, so this is left to the next call.
        false => queue.commit(batch).await.or_else(|error| match error {
            workchain::Error::Changed { .. } => Ok(()),
            error => Err(error.into()),
        }),
    }
}
