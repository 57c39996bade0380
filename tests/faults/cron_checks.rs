//! What must hold for any cron expression. `cron_fuzz` and the fuzzer in `fuzz/` share these checks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use workchain::{Error, Schedule};

/// An input has up to four parts between `¦`: an expression, a zone, a start in seconds from 1970, and
/// a number of seconds. With the last, the start moves to that long before the clocks next change.
pub fn check(input: &str) {
    let mut parts = input.split('¦');
    let (expression, zone) = (parts.next().unwrap_or_default(), parts.next().unwrap_or("UTC"));
    let mut seconds =
        |limit: u64| Some(Duration::from_secs(parts.next()?.parse::<u64>().ok()? % limit));
    let start = UNIX_EPOCH + seconds(4000 * 365 * 86_400).unwrap_or_default();
    let near_change = seconds(2 * 86_400).and_then(|lead| Some(next_change(zone, start)? - lead));
    try_one(expression, zone, near_change.unwrap_or(start).max(UNIX_EPOCH));
}

/// When the zone's clocks change next.
pub fn next_change(zone: &str, after: SystemTime) -> Option<SystemTime> {
    let zone = TimeZone::get(zone).ok()?;
    let change = zone.following(after.try_into().ok()?).next()?.timestamp();
    change.try_into().ok()
}

pub enum Tried {
    Refused,
    Consistent,
    Compared,
}

pub fn try_one(expression: &str, zone: &str, start: SystemTime) -> Tried {
    let schedule = Schedule::cron("s", expression, zone);
    let oracle = Oracle::of(expression).filter(|_| zone == "UTC");
    let slots: Vec<_> = match schedule.slots_after(start) {
        Ok(slots) => slots.take(4).collect(),
        Err(
            error @ (Error::Invalid { .. } | Error::UnknownName { .. } | Error::TooLarge { .. }),
        ) => {
            if let Some(oracle) = oracle.filter(|_| error.to_string().contains("can never fire")) {
                assert_eq!(oracle.next(start), None);
            }
            return Tried::Refused;
        }
        Err(error) => panic!("{error:?}"),
    };
    // In a zone, the one hour that it names can fall in a gap every year.
    assert!(slots.len() == 4 || zone != "UTC", "it was accepted, and runs out");
    for (&before, &slot) in [start].iter().chain(&slots).zip(&slots) {
        let gap = slot.duration_since(before).expect("slots go back");
        assert!(!gap.is_zero(), "a slot is repeated");
        // A program that restarts between two slots must arrive at the same next one.
        for restart in [before + gap / 2, slot - Duration::from_millis(1)] {
            assert_eq!(schedule.slots_after(restart).unwrap().next(), Some(slot), "{restart:?}");
        }
        if let Some(oracle) = &oracle {
            assert_eq!(oracle.next(before), Some(slot));
        }
    }
    if oracle.is_some() { Tried::Compared } else { Tried::Consistent }
}

/// crontab(5) the slow way, in UTC, for expressions that have only numbers.
struct Oracle {
    /// The values of each field, from seconds to weekdays.
    fields: Vec<Vec<i8>>,
    either_day_will_do: bool,
}

impl Oracle {
    fn of(expression: &str) -> Option<Self> {
        let mut texts: Vec<&str> = expression.split_whitespace().collect();
        if texts.len() == 5 {
            texts.insert(0, "0");
        }
        let &[_, _, _, day, _, weekday] = texts.as_slice() else { return None };
        let bounds = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 7)];
        let fields = texts.iter().zip(bounds).map(|(text, bounds)| Self::values(text, bounds));
        let either_day_will_do = !day.starts_with(['*', '?']) && !weekday.starts_with(['*', '?']);
        Some(Self { fields: fields.collect::<Option<_>>()?, either_day_will_do })
    }

    fn values(text: &str, (min, max): (i8, i8)) -> Option<Vec<i8>> {
        let mut values = Vec::new();
        for part in text.split(',') {
            let (range, step) = part.split_once('/').unwrap_or((part, "1"));
            let (first, last) = match range.split_once('-') {
                Some((first, last)) => (first.parse().ok()?, last.parse().ok()?),
                None if range == "*" || range == "?" => (min, max),
                None if part.contains('/') => (range.parse().ok()?, max),
                None => (range.parse().ok()?, range.parse().ok()?),
            };
            let step = step.parse().ok().filter(|&step| step > 0 && first <= last)?;
            values.extend((first..=last).step_by(step));
        }
        values.sort_unstable();
        values.dedup();
        Some(values)
    }

    fn next(&self, after: SystemTime) -> Option<SystemTime> {
        let after = TimeZone::UTC.to_datetime(Timestamp::try_from(after).unwrap());
        let [seconds, minutes, hours, ..] = self.fields.as_slice() else { unreachable!() };
        let dates = std::iter::successors(Some(after.date()), |date| date.tomorrow().ok());
        for date in dates.take(41 * 366).filter(|&date| self.fires_on(date)) {
            for (&hour, &minute) in
                hours.iter().flat_map(|hour| minutes.iter().map(move |it| (hour, it)))
            {
                let mut times = seconds.iter().map(|&second| date.at(hour, minute, second, 0));
                if date.at(hour, minute, 59, 0) > after
                    && let Some(time) = times.find(|&time| time > after)
                {
                    return Some(TimeZone::UTC.to_timestamp(time).unwrap().try_into().unwrap());
                }
            }
        }
        None
    }

    fn fires_on(&self, date: Date) -> bool {
        let [.., days, months, weekdays] = self.fields.as_slice() else { unreachable!() };
        months.contains(&date.month()) && {
            let is_day = days.contains(&date.day());
            let is_weekday =
                weekdays.iter().any(|it| it % 7 == date.weekday().to_sunday_zero_offset());
            if self.either_day_will_do { is_day || is_weekday } else { is_day && is_weekday }
        }
    }
}
