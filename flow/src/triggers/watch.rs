//! The trigger `watch`. It lists the folders again and again, which works on every file system, and finds the files that
//! came while nobody looked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use workchain::{Batch, Chain, Existing, Queue};

use super::Starters;
use super::changes::{Writer, writer_at};
use super::folders::{Listing, is_being_written};
use super::stored::{REMEMBERED, run_of};
use crate::stamp::{Stamp, nanoseconds};
use crate::{Error, Result, digest};

/// The most files in one commit.
const BATCH: usize = 500;

/// The record of a file that has started a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Seen {
    path: String,
    stamp: Stamp,
    /// Its run was for a change that the run before may have made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_repeat: bool,
    /// Set once it has left the folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<i64>,
}

/// Watches the folders of one workflow.
#[derive(Debug)]
pub(super) struct Watcher {
    pub starters: Starters,
    /// The records by path. They are read again after a conflict with another process.
    seen: Option<HashMap<String, Seen>>,
    /// The files of the last look. Before the first, any may have been there.
    present: Option<HashSet<String>>,
    /// The files that are new or have changed, each with the time at which it has settled if it stays as it is.
    settling: HashMap<String, (Stamp, SystemTime)>,
    listing_time: Duration,
}

impl Watcher {
    pub(super) fn new(starters: Starters) -> Self {
        Self {
            starters,
            seen: None,
            present: None,
            settling: HashMap::new(),
            listing_time: Duration::ZERO,
        }
    }

    pub(super) fn pause(&self) -> Duration {
        let shortest = self.starters.triggers.watch.iter().map(|watch| watch.settle().0).min();
        (shortest.unwrap_or_default() / 2)
            .clamp(Duration::from_millis(100), Duration::from_millis(2500))
    }

    pub(super) fn listing_time(&self) -> Duration {
        self.listing_time
    }

    pub(super) fn all_settled_at(&self) -> Option<SystemTime> {
        self.settling.values().map(|(_, time)| *time).max()
    }

    /// Returns how many runs it has started.
    pub(super) async fn look(&mut self, queue: &Queue, workflow: &str) -> Result<usize> {
        let (starters, began) = (self.starters.clone(), Instant::now());
        let listed = tokio::task::spawn_blocking(move || Listing::of(&starters, |_| true)).await;
        let Listing { files, problem, lacks_folder } = listed
            .map_err(|error| Error::io("watch", &self.starters.dir)(io::Error::other(error)))?;
        self.listing_time = began.elapsed();
        let mut seen = match self.seen.take() {
            Some(seen) => seen,
            None => read_seen(queue, &self.starters).await?,
        };
        let now = queue.now();
        let mut changes = Vec::new();
        for (path, record) in
            seen.iter().filter(|(path, it)| it.expires.is_none() && !files.contains_key(*path))
        {
            if !lacks_folder && self.present.as_ref().is_none_or(|present| present.contains(path)) {
                let expires = Some(nanoseconds(now).saturating_add(REMEMBERED));
                changes.push((Seen { expires, ..record.clone() }, None));
            }
        }
        let mut earlier = std::mem::take(&mut self.settling);
        for (path, &(stamp, index)) in &files {
            let (watch, record) = (&self.starters.triggers.watch[index], seen.get(path));
            if let Some(record) = record.filter(|record| record.is_same_file(&stamp)) {
                changes.extend(
                    record.expires.map(|_| (Seen { expires: None, ..record.clone() }, None)),
                );
                continue;
            }
            match earlier.remove(path).filter(|(before, _)| *before == stamp) {
                Some((_, settled)) if settled <= now && !is_being_written(path) => {
                    match self.judge(queue, (path, stamp), watch.param(), record).await? {
                        Some((record, starts)) => {
                            changes.push((record, starts.then_some(watch.param().to_owned())))
                        }
                        None => drop(self.settling.insert(path.clone(), (stamp, settled))),
                    }
                }
                unsettled => drop(
                    self.settling
                        .insert(path.clone(), unsettled.unwrap_or((stamp, now + watch.settle().0))),
                ),
            }
        }
        self.present = Some(files.into_keys().collect());

        let mut started = 0;
        for (done, part) in (0..).step_by(BATCH).zip(changes.chunks(BATCH)) {
            match self.commit(queue, workflow, part, &seen).await {
                Err(error) => {
                    // The files have settled, so the next look need not wait for them again.
                    let left =
                        changes[done..].iter().filter(|(record, _)| record.expires.is_none());
                    self.settling.extend(left.map(|(it, _)| (it.path.clone(), (it.stamp, now))));
                    self.present = None;
                    return if error.is_conflict() { Ok(started) } else { Err(error) };
                }
                Ok(()) => seen
                    .extend(part.iter().map(|(record, _)| (record.path.clone(), record.clone()))),
            }
            started += part.iter().filter(|(_, param)| param.is_some()).count();
        }
        seen.retain(|_, record| record.expires.is_none_or(|expires| expires > nanoseconds(now)));
        self.seen = Some(seen);
        problem.map_or(Ok(started), Err)
    }

    /// The new record of a file that has settled, and whether it starts a run. `None` if that cannot be told yet.
    async fn judge(
        &self,
        queue: &Queue,
        (path, stamp): (&str, Stamp),
        param: &str,
        earlier: Option<&Seen>,
    ) -> Result<Option<(Seen, bool)>> {
        let record = Seen { path: path.to_owned(), stamp, is_repeat: false, expires: None };
        let run = match earlier {
            Some(earlier) => {
                run_of(queue, &self.record_name(path)).await?.map(|run| (earlier, run))
            }
            None => None,
        };
        let Some((earlier, run)) = run else { return Ok(Some((record, true))) };
        if run.finished_at().is_none() {
            return Ok(None);
        } else if earlier.expires.is_some() {
            return Ok(Some((record, true)));
        }
        Ok(Some(match writer_at(queue, &run, param, stamp.changed).await? {
            Writer::Other => (record, true),
            Writer::Run => (record, false),
            Writer::Unknown if !earlier.is_repeat => (Seen { is_repeat: true, ..record }, true),
            Writer::Unknown => {
                tracing::warn!(
                    "{path} has changed during two of its runs in a row, so it starts no third; if a task changes it, give that `writes: ${{{param}}}`"
                );
                (record, false)
            }
        }))
    }

    fn record_name(&self, path: &str) -> String {
        self.starters.records_of("watch") + &digest::of(&path)
    }

    /// Stores each record, with a run if it names the parameter that gets its path.
    async fn commit(
        &self,
        queue: &Queue,
        workflow: &str,
        changes: &[(Seen, Option<String>)],
        seen: &HashMap<String, Seen>,
    ) -> Result<()> {
        let mut batch = Batch::new();
        for (record, param) in changes {
            let name = self.record_name(&record.path);
            batch.require_record(&name, seen.get(&record.path));
            batch.set_record(&name, record);
            if let Some(param) = param {
                let params = BTreeMap::from([(param, Value::from(&*record.path))]);
                let chain: Chain = queue.chain_of_definition(workflow, params).await?;
                batch.enqueue(chain.unique(name, Existing::Replace));
            }
        }
        Ok(queue.commit(batch).await?)
    }
}

impl Seen {
    /// A file that has left and come back is new, unless only its disk was away.
    fn is_same_file(&self, now: &Stamp) -> bool {
        match self.expires {
            Some(_) => self.stamp == *now,
            None => (self.stamp.size, self.stamp.modified) == (now.size, now.modified),
        }
    }
}

async fn read_seen(queue: &Queue, starters: &Starters) -> Result<HashMap<String, Seen>> {
    let records = queue.records::<Seen>(starters.records_of("watch")).await?;
    Ok(records.into_values().map(|record| (record.path.clone(), record)).collect())
}

/// How many of the files have not started a run.
pub(super) async fn count_new(
    queue: &Queue,
    starters: &Starters,
    Listing { files, .. }: &Listing,
) -> Result<usize> {
    let seen = read_seen(queue, starters).await?;
    Ok(files
        .iter()
        .filter(|(path, (stamp, _))| !seen.get(*path).is_some_and(|it| it.is_same_file(stamp)))
        .count())
}
