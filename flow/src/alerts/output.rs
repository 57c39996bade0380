//! Gathering what tasks have printed, for an alert on `output`.

use workchain::{Failure, Listing, RunId};

use crate::Role;
use crate::run::{Shape, Task};

/// The most that an alert holds. It must fit into an environment variable.
const MAX_BYTES: u64 = 64 << 10;

/// What the programs of a run have printed, or those of its task `watched` and of the tasks within that.
pub(super) async fn printed(
    router: &Task,
    run: RunId,
    watched: Option<&str>,
) -> Result<String, Failure> {
    let (queue, types) = (router.queue(), &router.shared.registry.task_types);
    let prefix = watched.map_or(router.run_context.within.prefix.clone(), str::to_owned);
    let is_watched = |label: &str| {
        let is_within =
            |rest: &str| watched.is_none() || rest.is_empty() || rest.starts_with(['/', '[']);
        label.strip_prefix(&prefix).is_some_and(is_within)
    };
    let (mut parts, mut room) = (Vec::new(), MAX_BYTES);
    for work in queue.list(Listing::new(run).limit(usize::MAX)).await? {
        let Role::Task(task_type) = Role::of(&work) else { continue };
        let is_program = types.get(task_type).is_some_and(|entry| entry.shape == Shape::Process);
        if !is_program || !is_watched(work.label()) || work.starts() == 0 {
            continue;
        }
        let log = queue.log(work.id(), 0, room + 1).await?;
        let text = String::from_utf8_lossy(&log);
        let lines = text.lines().filter(|line| !line.starts_with("[workchain] "));
        let text = Vec::from_iter(lines).join("\n").replace('\0', "");
        if !text.is_empty() {
            room = room.saturating_sub(work.label().len() as u64 + 4);
            parts.push((work.label().to_owned(), text));
        }
        let Some(left) = room.checked_sub(log.len() as u64) else {
            let rest = format!("\n[there is more, which `workchain logs {run}` shows]");
            return Ok(joined(&parts) + &rest);
        };
        room = left;
    }
    Ok(joined(&parts))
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
