//! The trigger `watch`. It lists the folders again and again, which works on every file system, and finds the files that
//! came while nobody looked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use workchain::{Batch, Chain, Existing, Queue};

use super::Starters;
use super::stored::{REMEMBERED, run_of};
use crate::file::Watch;
use crate::run::{matching_now, pieces_without_run};
use crate::stamp::{Stamp, nanoseconds};
use crate::text::{Piece, has_wildcard, pattern_of};
use crate::{Error, Result, digest};

/// The endings of files that browsers and other programs are still writing.
const UNFINISHED: [&str; 6] =
    [".tmp", ".part", ".partial", ".crdownload", ".download", ".filepart"];
/// The most files in one commit.
const BATCH: usize = 500;

/// The record of a file that has started a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Seen {
    path: String,
    stamp: Stamp,
    /// A digest of its last bytes, to tell whether more has been appended.
    end: String,
    /// Its run was for more that had been appended during the run before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_repeat: bool,
    /// Set once it has left the folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<i64>,
}

/// Each file of a workflow's watched folders, with the index of the first `watch` that has it.
pub(super) type Listing = BTreeMap<String, (Stamp, usize)>;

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
        let listed = tokio::task::spawn_blocking(move || list(&starters)).await;
        let (files, problem) = listed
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
            if problem.is_none()
                && self.present.as_ref().is_none_or(|present| present.contains(path))
            {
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
                    match self.judge(queue, path, stamp, record).await? {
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
        path: &str,
        stamp: Stamp,
        earlier: Option<&Seen>,
    ) -> Result<Option<(Seen, bool)>> {
        let end = end_of(path.as_ref(), stamp.size).unwrap_or_default();
        let record = Seen { path: path.to_owned(), stamp, end, is_repeat: false, expires: None };
        let run = match earlier {
            Some(earlier) => {
                run_of(queue, &self.record_name(path)).await?.map(|run| (earlier, run))
            }
            None => None,
        };
        let Some((earlier, run)) = run else { return Ok(Some((record, true))) };
        let Some(finished_at) = run.finished_at() else { return Ok(None) };
        // The queue keeps whole milliseconds.
        let during_run =
            nanoseconds(run.created_at()) - 20_000_000..nanoseconds(finished_at) + 1_000_000;
        if earlier.expires.is_some() || !during_run.contains(&stamp.changed) {
            return Ok(Some((record, true)));
        }
        // A change during its run is the run's own, as when it adds tags to the file. Only if more was appended is it
        // taken for an upload that had stalled, and only once, since the run may be what appends.
        let has_grown = stamp.size > earlier.stamp.size
            && end_of(path.as_ref(), earlier.stamp.size).is_ok_and(|end| end == earlier.end);
        let is_repeat = has_grown && !earlier.is_repeat;
        Ok(Some((Seen { is_repeat, ..record }, is_repeat)))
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
    files: &Listing,
) -> Result<usize> {
    let seen = read_seen(queue, starters).await?;
    Ok(files
        .iter()
        .filter(|(path, (stamp, _))| !seen.get(*path).is_some_and(|it| it.is_same_file(stamp)))
        .count())
}

/// The files of all the watched folders, and what was wrong with the first that could not be read.
fn list(starters: &Starters) -> (Listing, Option<Error>) {
    let (mut files, mut problem) = (Listing::new(), None);
    for (index, watch) in starters.triggers.watch.iter().enumerate().rev() {
        match list_one(&starters.dir, watch) {
            Ok(found) => {
                files.extend(found.into_iter().map(|(path, (stamp, _))| (path, (stamp, index))))
            }
            Err(error) => problem = Some(error),
        }
    }
    (files, problem)
}

pub(super) fn list_one(dir: &Path, watch: &Watch) -> Result<Listing> {
    let mut pieces = pieces_without_run(&watch.path)?;
    let typed: String = pieces.iter().map(Piece::as_str).collect();
    let folder = match typed.find(['*', '?', '[']).filter(|_| has_wildcard(&pieces)) {
        Some(wildcard) => dir.join(
            &typed[..typed[..wildcard].rfind(std::path::is_separator).map_or(0, |end| end + 1)],
        ),
        None => dir.join(&typed),
    };
    if !has_wildcard(&pieces) {
        pieces = vec![Piece::Value(typed.clone()), Piece::Text("/*".into())];
    }
    // A pattern would match nothing in a folder that is missing or closed to us, and give no error.
    std::fs::read_dir(&folder).map_err(Error::io("watch", &folder))?;
    let paths = matching_now(dir, &pattern_of(&pieces)?, usize::MAX)
        .map_err(Error::io("watch", &folder))?;
    let is_unfinished = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.starts_with("~$")
            || UNFINISHED.iter().any(|end| name.ends_with(end) && !typed.ends_with(end))
    };
    let stamped = |path: PathBuf| {
        let path = PathBuf::from_iter(dir.join(path).components());
        let stamp = Stamp::of(&path.metadata().ok().filter(|it| it.is_file())?);
        Some((path.into_os_string().into_string().ok()?, (stamp, 0)))
    };
    Ok(paths.into_iter().filter(|path| !is_unfinished(path)).filter_map(stamped).collect())
}

/// A digest of the last bytes before `size`.
fn end_of(path: &Path, size: u64) -> io::Result<String> {
    let (mut file, mut end) = (File::open(path)?, Vec::new());
    let start = file.seek(io::SeekFrom::Start(size.saturating_sub(4096)))?;
    file.take(size - start).read_to_end(&mut end)?;
    Ok(digest::finish(Sha256::new_with_prefix(end)))
}

/// On Windows a copy has its whole size from the start, but it cannot be opened by a reader that allows no writer.
fn is_being_written(path: &str) -> bool {
    #[cfg(windows)]
    return {
        const SHARING_VIOLATION: i32 = 32;
        let opened =
            std::os::windows::fs::OpenOptionsExt::share_mode(File::options().read(true), 1)
                .open(path);
        opened.is_err_and(|error| error.raw_os_error() == Some(SHARING_VIOLATION))
    };
    #[cfg(not(windows))]
    {
        let _ = path;
        false
    }
}
