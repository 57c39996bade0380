//! The times of a crontab's line, as a schedule.

use std::time::UNIX_EPOCH;

use workchain::Schedule;

use crate::import::NoteKind;
use crate::text::Mistake;

/// The lowest and the highest value of each of the five fields.
const BOUNDS: [(u32, u32); 5] = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Times {
    Cron(String),
    Reboot,
    Never,
}

/// Reads five fields or a nickname, and says what does not carry over. `seed` decides the values that
/// cron would choose at random.
pub(super) fn read(
    fields: &[&str],
    seed: u64,
) -> Result<(Times, Option<(NoteKind, String)>), Mistake> {
    let typed = fields.join(" ");
    if typed.eq_ignore_ascii_case("@reboot") {
        return Ok((Times::Reboot, None));
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let field = |(field, bounds): (&&str, _)| {
        Vec::from_iter(field.split(',').map(|it| plain(it, bounds, &mut random))).join(",")
    };
    let cron = Vec::from_iter(fields.iter().zip(BOUNDS).map(field)).join(" ");
    match check(&cron, "UTC") {
        // People write such a date to turn a job off.
        Err(mistake) if mistake.message.contains("can never fire") => {
            let message = format!("`{typed}` is a date that never comes, so it has no schedule");
            Ok((Times::Never, Some((NoteKind::NotConverted, message))))
        }
        checked => {
            let message =
                format!("cron chose a time at random for `{typed}`, and here it is `{cron}`");
            checked.map(|()| {
                (Times::Cron(cron), typed.contains('~').then_some((NoteKind::Differs, message)))
            })
        }
    }
}

pub(super) fn check(cron: &str, zone: &str) -> Result<(), Mistake> {
    let slots = Schedule::cron("imported", cron, zone).slots_after(UNIX_EPOCH);
    slots.map(drop).map_err(|error| Mistake::new(error.to_string()))
}

/// One item of a field's list, without the forms that only cron takes. Those are `a~b` for a random
/// value, and a step that is longer than the field, which leaves just the first value.
fn plain(item: &str, (min, max): (u32, u32), random: &mut fastrand::Rng) -> String {
    let number =
        |text: &str, default| if text.is_empty() { Some(default) } else { text.parse().ok() };
    let range = item.split_once('~');
    let range = range.and_then(|(first, last)| Some((number(first, min)?, number(last, max)?)));
    let longest = max - min + 1;
    match (range, item.split_once('/')) {
        (Some((first, last)), _) if first <= last && last <= max => {
            random.u32(first..=last).to_string()
        }
        (_, Some((range, step))) if step.parse().is_ok_and(|step: u32| step > longest) => {
            format!("{range}/{longest}")
        }
        _ => item.to_owned(),
    }
}
