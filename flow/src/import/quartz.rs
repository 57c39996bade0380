//! A Quartz cron expression as a crontab's.

use super::ConversionResult;

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Crontab {
    pub cron: String,
    /// The first year and the last.
    pub years: Option<(u32, u32)>,
}

pub(super) fn convert(quartz: &str) -> ConversionResult<Crontab> {
    let lower = quartz.to_lowercase();
    let refusal =
        |what: &str| format!("the schedule `{quartz}` has {what}, so the file has no schedule");
    let fields = Vec::from_iter(lower.split_whitespace());
    let &[second, minute, hour, day, month, weekday, ref year @ ..] = &fields[..] else {
        return Err(refusal("too few fields"));
    };
    let plain = |field: &str, bounds, names| {
        let values = values(field, bounds, names)
            .ok_or_else(|| refusal(&format!("`{field}`, which a crontab cannot say")))?;
        Ok::<_, String>(written(field, &values, bounds, names))
    };
    let unclear = |field: &str, sign: &str| {
        refusal(&format!("`{field}`, a list with {sign} that Quartz may not run as it is written"))
    };
    let days = if day.contains(',') && day.contains('w') && !day.contains('l') {
        // Older versions of Quartz run only the earliest day of such a list.
        return Err(unclear(day, "`W`"));
    } else if day.contains(['l', 'w']) {
        // The versions that accept `L` in a list run each of its items.
        let item = |item: &str| relative_day(item).map_or_else(|| plain(item, (1, 31), &[]), Ok);
        items(day).map(item).collect::<ConversionResult<Vec<_>>>()?.join(",")
    } else {
        plain(day, (1, 31), &[])?
    };
    // Quartz numbers Sunday 1, so the day is written by its name.
    let weekdays = match weekday {
        "l" => "sat".to_owned(),
        _ if weekday.contains(',') && weekday.contains(['l', '#']) => {
            return Err(unclear(weekday, "`L` or `#`"));
        }
        _ => relative_weekday(weekday).map_or_else(|| plain(weekday, (1, 7), &WEEKDAYS), Ok)?,
    };
    let years = match year {
        [] | ["*" | "?"] => None,
        [year] => {
            let (first, last) = year.split_once('-').unwrap_or((year, year));
            Some(
                first
                    .parse()
                    .ok()
                    .zip(last.parse().ok())
                    .ok_or_else(|| refusal("years that are not one range"))?,
            )
        }
        _ => return Err(refusal("too many fields")),
    };
    let fields = [
        plain(second, (0, 59), &[])?,
        plain(minute, (0, 59), &[])?,
        plain(hour, (0, 23), &[])?,
        days,
        plain(month, (1, 12), &MONTHS)?,
        weekdays,
    ];
    Ok(Crontab { cron: fields[usize::from(fields[0] == "0")..].join(" "), years })
}

/// The items of a list. Quartz passes over an empty one.
fn items(field: &str) -> impl Iterator<Item = &str> {
    field.split(',').filter(|item| !item.is_empty())
}

/// `L`, `L-3`, `LW`, `L-3W` or `15W`, which mean the same here.
fn relative_day(field: &str) -> Option<String> {
    let is_valid = match field.strip_suffix('w').unwrap_or(field) {
        "l" => true,
        day => match day.strip_prefix("l-") {
            Some(before) => matches!(before.parse(), Ok(0..=30_u32)),
            None => day != field && matches!(day.parse(), Ok(1..=31_u32)),
        },
    };
    is_valid.then(|| field.to_uppercase())
}

/// `6L` or `6#3`, with the day by its name.
fn relative_weekday(field: &str) -> Option<String> {
    let (day, place) = match field.split_once('#') {
        Some((day, nth)) => {
            (day, format!("#{}", nth.parse::<u8>().ok().filter(|it| (1..=5).contains(it))?))
        }
        None => (field.strip_suffix('l')?, "L".to_owned()),
    };
    let is_it = |&(name, number): &(&&str, u32)| *name == day || day.parse() == Ok(number);
    WEEKDAYS.iter().zip(1..).find(is_it).map(|(name, _)| format!("{name}{place}"))
}

fn values(field: &str, (least, most): (u32, u32), names: &[&str]) -> Option<Vec<u32>> {
    let by_name =
        |word: &str| names.iter().zip(least..).find(|(name, _)| **name == word).map(|it| it.1);
    let value =
        |word: &str| by_name(word).or(word.parse().ok()).filter(|it| (least..=most).contains(it));
    let mut all = Vec::new();
    for part in items(field) {
        let (range, step) =
            part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        // Quartz ignores a step after a name.
        let step = step.filter(|_| !range.starts_with(char::is_alphabetic));
        let (first, last) = match range.split_once('-') {
            _ if ["", "*", "?"].contains(&range) => (least, most),
            Some((first, last)) => (value(first)?, value(last)?),
            None => (value(range)?, if step.is_some() { most } else { value(range)? }),
        };
        let step = step.map_or(Some(1), |step| step.parse().ok().filter(|&step| step > 0))?;
        let span = most - least + 1;
        let onward = (0..=(last + span - first) % span).step_by(step);
        all.extend(onward.map(|count| least + (first - least + count) % span));
    }
    all.sort_unstable();
    all.dedup();
    (!all.is_empty()).then_some(all)
}

fn written(field: &str, values: &[u32], (least, most): (u32, u32), names: &[&str]) -> String {
    let step = values.get(1).map_or(0, |second| second - values[0]) as usize;
    if values.iter().copied().eq(least..=most) {
        return "*".into();
    } else if names.is_empty()
        && least == 0
        && field.contains('/')
        && step > 0
        && values.iter().copied().eq((0..=most).step_by(step))
    {
        return format!("*/{step}");
    }
    let word = |value: u32| {
        names
            .get((value - least) as usize)
            .map_or_else(|| value.to_string(), |name| (*name).to_owned())
    };
    let range = |run: &[u32]| match *run {
        [first, _, .., last] => format!("{}-{}", word(first), word(last)),
        _ => Vec::from_iter(run.iter().copied().map(word)).join(","),
    };
    Vec::from_iter(values.chunk_by(|a, b| a + 1 == *b).map(range)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_days_is_converted_item_by_item_or_refused_with_the_cause() {
        for (quartz, expected) in [
            ("0 0 0 15,L * ?", "0 0 15,L * *"),
            ("0 0 0 1/10,15W,L-2,LW * ?", "0 0 1,11,21,31,15W,L-2,LW * *"),
            ("0 0 0 L, * ?", "0 0 L * *"),
            ("0 0 6, 1,,15 * ?", "0 6 1,15 * *"),
        ] {
            assert_eq!(convert(quartz).unwrap().cron, expected, "{quartz}");
        }
        for (quartz, cause) in [
            ("0 0 0 1,15W * ?", "`1,15w`, a list with `W`"),
            ("0 0 0 1,L-31 * ?", "`l-31`, which"),
            ("0 0 0 ? * 2,L", "`2,l`, a list with `L` or `#`"),
            ("0 0 0 ? * 2#1,6#3", "a list with `L` or `#`"),
            ("0 0 0 , * ?", "`,`, which"),
        ] {
            assert!(convert(quartz).unwrap_err().contains(cause), "{quartz}");
        }
    }

    #[test]
    fn weekdays_are_renumbered_and_what_a_crontab_lacks_is_refused() {
        for (quartz, expected) in [
            ("0 0 6 * * ? *", "0 6 * * *"),
            ("0 30 2 ? * 2-6", "30 2 * * mon-fri"),
            ("0 0 0 ? * 1", "0 0 * * sun"),
            ("0 0 0 ? * 7,1", "0 0 * * sun,sat"),
            ("0 0 0 ? * FRI-MON", "0 0 * * sun,mon,fri,sat"),
            ("0 0 0 ? * 2/2", "0 0 * * mon,wed,fri"),
            ("0 0 0 ? * L", "0 0 * * sat"),
            ("0 0 0 L * ?", "0 0 L * *"),
            ("0 0 0 l-3 * ?", "0 0 L-3 * *"),
            ("0 0 0 LW * ?", "0 0 LW * *"),
            ("0 0 0 L-3W * ?", "0 0 L-3W * *"),
            ("0 0 0 15W JUL ?", "0 0 15W jul *"),
            ("0 0 0 ? * 6L", "0 0 * * friL"),
            ("0 0 0 ? * WEDL", "0 0 * * wedL"),
            ("0 0 0 ? * 1#3", "0 0 * * sun#3"),
            ("0 0 0 ? * 7#5", "0 0 * * sat#5"),
            ("0 0 0 ? * Fri#2", "0 0 * * fri#2"),
            ("30 0/15 22-2 1/10 1,Jul ?", "30 */15 0-2,22,23 1,11,21,31 jan,jul *"),
        ] {
            assert_eq!(convert(quartz).unwrap().cron, expected, "{quartz}");
        }
        assert_eq!(convert("0 0 0 * * ? 2030-2031").unwrap().years, Some((2030, 2031)));
        for quartz in [
            "0 0 0 L-31 * ?",
            "0 0 0 32W * ?",
            "0 0 0 1W,15W * ?",
            "0 0 0 ? * 6#6",
            "0 0 0 ? * 0L",
            "0 0 0 ? * 2-6#1",
            "0 0 0 ? * 2,6#1",
            "0 0 0 ? * 0",
            "0 0 * * *",
            "0 0 0 * * ? 2030/2",
        ] {
            assert!(convert(quartz).unwrap_err().contains(quartz), "{quartz}");
        }
    }
}
