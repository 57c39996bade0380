//! Saving a workflow's list of schedules. Each is named after its place, which an edit of the list can change.

use workchain::{Batch, Schedule, ScheduleInfo};

use crate::load::schedule_name;
use crate::{Mistake, Result};

/// Has the batch put the `new` schedules, each with its id, in place of those with the `old` ids. There are no old ids
/// if the workflow has never had more than one schedule. One that was disabled stays so, wherever it has moved.
pub(super) fn save<'a>(
    saved: &[ScheduleInfo],
    batch: &mut Batch,
    (former_name, name): (&str, &str),
    old: Option<&[String]>,
    new: impl Iterator<Item = (&'a String, Schedule)>,
) -> Result<()> {
    let (ids, schedules): (Vec<_>, Vec<_>) = new.unzip();
    let (origins, dropped) = origins(old.unwrap_or_default(), &ids);
    let is_disabled = |place: usize| {
        let name = schedule_name(former_name, place);
        saved.iter().any(|it| it.name() == name && it.is_disabled_itself())
    };
    if let Some(&place) = dropped.iter().find(|&&place| is_disabled(place))
        && origins.contains(&None)
    {
        let own = format!("{former_name}#{}", place + 1);
        let reason = format!("`{own}` is disabled, and it is not clear which schedule that is now");
        return Err(Mistake::new(reason)
            .help("change it and the others in separate deploys")
            .into());
    }
    for (place, (schedule, origin)) in schedules.into_iter().zip(origins).enumerate() {
        let own = schedule_name(name, place);
        // It must not take over the slots that are due, or the state, of the one that stood here.
        let has_moved = old.is_some() && origin != Some(place);
        if has_moved {
            batch.remove_schedule(&own);
        }
        batch.schedule(schedule);
        if has_moved && origin.is_some_and(is_disabled) {
            batch.set_schedule_enabled(own, false);
        }
    }
    for place in ids.len()..old.map_or(0, <[_]>::len).max(1) {
        batch.remove_schedule(schedule_name(name, place));
    }
    Ok(())
}

/// The former place of each new schedule, and the places of the old ones that are gone. If as many have come as have
/// gone, they are taken for edits.
fn origins(old: &[String], new: &[&String]) -> (Vec<Option<usize>>, Vec<usize>) {
    let mut left = Vec::from_iter(0..old.len());
    let mut take = |id: &String| Some(left.remove(left.iter().position(|&it| old[it] == *id)?));
    let mut origins = Vec::from_iter(new.iter().map(|id| take(id)));
    if origins.iter().filter(|it| it.is_none()).count() == left.len() {
        let edited = origins.iter_mut().filter(|it| it.is_none());
        edited.zip(left.drain(..)).for_each(|(origin, place)| *origin = Some(place));
    }
    (origins, left)
}
