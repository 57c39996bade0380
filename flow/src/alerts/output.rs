//! Gathering what tasks have printed, for an alert on `output`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use workchain::{Failure, Listing, RunId};

use crate::Role;
use crate::run::{Shape, Task};
use crate::stamp::nanoseconds;

/// The most that an alert holds. It must fit into an environment variable.
const MAX_BYTES: u64 = 64 << 10;

/// How long the record of what was sent is kept, in nanoseconds.
const REMEMBERED: i64 = 90 * 86_400 * 1_000_000_000;

/// For each task's id, a place in its log.
type Offsets = BTreeMap<i64, u64>;

/// The record of the parts of the logs that were last sent. A retry of the run sends only what follows them.
#[derive(Default, Serialize, Deserialize)]
struct Sent {
    /// How often the run had been retried.
    revivals: u32,
    from: Offsets,
    to: Offsets,
    expires: i64,
}

/// What the programs of a run have printed since its last alert, or those of its task `watched` and of the tasks within that.
pub(super) async fn printed(
    router: &Task,
    run: RunId,
    watched: Option<&str>,
) -> Result<String, Failure> {
    let (queue, id) = (router.queue(), router.context().id());
    let name = format!("flow/sent/{id}");
    let revivals = queue.get(id).await?.map_or(0, |work| work.revivals());
    let last = queue.record::<Sent>(&name).await?.unwrap_or_default();
    // After a crash, the same part is sent again.
    let from = if last.revivals == revivals { last.from } else { last.to };
    let mut to = from.clone();
    let text = read(router, run, watched, &mut to).await?;
    if !text.is_empty() {
        let expires = nanoseconds(queue.now()).saturating_add(REMEMBERED);
        queue.set_record(name, Sent { revivals, from, to, expires }).await?;
    }
    Ok(text)
}

/// Reads the logs from these offsets, and moves those to the logs' ends.
async fn read(
    router: &Task,
    run: RunId,
    watched: Option<&str>,
    offsets: &mut Offsets,
) -> Result<String, Failure> {
    let (queue, types) = (router.queue(), &router.shared.registry.task_types);
    let prefix = watched.map_or(router.run_context.within.prefix.clone(), str::to_owned);
    let is_watched = |label: &str| {
        let is_within =
            |rest: &str| watched.is_none() || rest.is_empty() || rest.starts_with(['/', '[']);
        label.strip_prefix(&prefix).is_some_and(is_within)
    };
    let (mut parts, mut room, mut has_more) = (Vec::new(), MAX_BYTES, false);
    for work in queue.list(Listing::new(run).limit(usize::MAX)).await? {
        let Role::Task(task_type) = Role::of(&work) else { continue };
        let is_program = types.get(task_type).is_some_and(|entry| entry.shape == Shape::Process);
        if !is_program || !is_watched(work.label()) || work.starts() == 0 {
            continue;
        }
        let length = queue.get(work.id()).await?.map_or(0, |work| work.log_length());
        let from = offsets.get(&work.id().into()).copied().unwrap_or(0);
        if length > from {
            offsets.insert(work.id().into(), length);
        }
        if length <= from || has_more {
            continue;
        }
        let log = queue.log(work.id(), from, room + 1).await?;
        let text = String::from_utf8_lossy(&log);
        let lines = text.lines().filter(|line| !line.starts_with("[workchain] "));
        let text = Vec::from_iter(lines).join("\n").replace('\0', "");
        if !text.is_empty() {
            room = room.saturating_sub(work.label().len() as u64 + 4);
            parts.push((work.label().to_owned(), text));
        }
        has_more = log.len() as u64 > room;
        room = room.saturating_sub(log.len() as u64);
    }
    let rest = format!("\n[there is more, which `workchain logs {run}` shows]");
    Ok(joined(&parts) + if has_more { &rest } else { "" })
}

fn joined(parts: &[(String, String)]) -> String {
    let mut text = match parts {
        [(_, only)] => only.clone(),
        _ => {
            Vec::from_iter(parts.iter().map(|(task, text)| format!("{task}:\n{text}"))).join("\n\n")
        }
    };
    // Bytes that are not UTF-8 have grown in the reading.
    text.truncate(text.floor_char_boundary(MAX_BYTES as usize));
    text
}
