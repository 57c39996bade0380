//! Cron expressions as crontab means them, in a named zone.
//!
//! The fields give the next matching time on the wall clock, and jiff applies the zone.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};

use super::relative_day::RelativeDay;
use super::time::{Millis, SECOND};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Cron {
    seconds: BTreeSet<i8>,
    minutes: BTreeSet<i8>,
    hours: BTreeSet<i8>,
    months: BTreeSet<i8>,
    days: Days,
    /// It names times of day, so it fires once on a day when the clocks change. Otherwise it follows the clock: it
    /// fires again in a repeated hour, and not at all in a skipped one.
    fixed_time: bool,
    zone: TimeZone,
}

/// The two day fields.
#[derive(Debug, Clone)]
struct Days {
    of_month: DayList,
    of_week: DayList,
    either_will_do: bool,
}

#[derive(Debug, Clone, Default)]
struct DayList {
    numbers: BTreeSet<i8>,
    relative: Vec<RelativeDay>,
}

struct Field {
    name: &'static str,
    min: i8,
    max: i8,
    /// Names of the values, from `min` up.
    words: &'static [&'static str],
}

const SECONDS: Field = Field { name: "second", min: 0, max: 59, words: &[] };
const MINUTES: Field = Field { name: "minute", min: 0, max: 59, words: &[] };
const HOURS: Field = Field { name: "hour", min: 0, max: 23, words: &[] };
const DAYS: Field = Field { name: "day of the month", min: 1, max: 31, words: &[] };
#[rustfmt::skip]
const MONTHS: Field = Field { name: "month", min: 1, max: 12, words: &[
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
] };
#[rustfmt::skip]
const WEEKDAYS: Field = Field { name: "weekday", min: 0, max: 7, words: &[
    "sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
] };

const NICKNAMES: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// February 29 can take 40 years to fall on a given weekday again.
const YEARS_TO_SEARCH: i16 = 41;

impl Cron {
    pub(crate) fn parse(expression: &str, zone: &str) -> Result<Self> {
        super::bounds::check_name("cron expression", expression)?;
        let lower = expression.trim().to_lowercase();
        let mut fields: Vec<&str> = spell_out(&lower)?.split_whitespace().collect();
        if fields.len() == 5 {
            fields.insert(0, "0");
        }
        let &[second, minute, hour, day, month, weekday] = fields.as_slice() else {
            return Err(invalid(format!(
                "{expression:?} has {} fields; give minute, hour, day, month and weekday, \
                 with or without seconds before them",
                fields.len()
            )));
        };
        let (seconds, minutes) = (SECONDS.values(second)?, MINUTES.values(minute)?);
        let (hours, of_month) = (HOURS.values(hour)?, DAYS.days(day, RelativeDay::of_month)?);
        let months = MONTHS.values(month)?;
        let mut of_week =
            WEEKDAYS.days(weekday, |text| RelativeDay::of_week(text, |day| WEEKDAYS.value(day)))?;
        of_week.numbers = of_week.numbers.iter().map(|day| day % 7).collect();
        let is_open = |field: &str| field.starts_with(['*', '?']);
        let days = Days { of_month, of_week, either_will_do: !is_open(day) && !is_open(weekday) };
        let fixed_time = !is_open(minute) && !is_open(hour);
        let cron =
            Self { seconds, minutes, hours, months, days, fixed_time, zone: find_zone(zone)? };
        match cron.next_on_the_wall(0) {
            Some(_) => Ok(cron),
            None => Err(invalid(format!("{expression:?} can never fire: there is no such date"))),
        }
    }

    /// The first slot later than `after`.
    pub(crate) fn next(&self, after: Millis) -> Option<Millis> {
        let mut from = after;
        let mut offset = self.offset_at(after)?;
        // A fixed time that has passed once is not due again when the clocks go back and repeat it.
        let mut wall = if self.fixed_time { self.latest_wall_time(after)? } else { after + offset };
        for _ in 0..4 * YEARS_TO_SEARCH {
            let found = self.next_on_the_wall(wall)?;
            let change = self.zone.following(Timestamp::from_millisecond(from).ok()?).next();
            let change = change.map(|change| change.timestamp().as_millisecond());
            let Some(change) = change.filter(|&change| change <= found - offset) else {
                return Some(found - offset);
            };
            (from, offset) = (change, self.offset_at(change)?);
            if !self.fixed_time {
                wall = change + offset - 1;
            } else if found - offset < change {
                return Some(change);
            }
        }
        None
    }

    fn offset_at(&self, instant: Millis) -> Option<Millis> {
        let offset = self.zone.to_offset(Timestamp::from_millisecond(instant).ok()?);
        Some(Millis::from(offset.seconds()) * SECOND)
    }

    /// The latest time that the wall clock has shown so far.
    fn latest_wall_time(&self, now: Millis) -> Option<Millis> {
        let shown = now + self.offset_at(now)?;
        let next_second = now - now.rem_euclid(SECOND) + SECOND;
        let Some(change) =
            self.zone.preceding(Timestamp::from_millisecond(next_second).ok()?).next()
        else {
            return Some(shown);
        };
        let change = change.timestamp().as_millisecond();
        Some(shown.max(change - 1 + self.offset_at(change - SECOND)?))
    }

    /// The first match later than `after`, both being wall-clock times labelled as UTC.
    fn next_on_the_wall(&self, after: Millis) -> Option<Millis> {
        let start =
            Offset::UTC.to_datetime(Timestamp::from_second(after.div_euclid(SECOND) + 1).ok()?);
        let (mut date, mut earliest) = (start.date(), start.time());
        while date.year() < start.year() + YEARS_TO_SEARCH {
            if !self.months.contains(&date.month()) {
                date = date.last_of_month();
            } else if self.days.include(date)
                && let Some(time) = self.first_time_from(earliest)
            {
                return Some(
                    Offset::UTC.to_timestamp(date.to_datetime(time)).ok()?.as_millisecond(),
                );
            }
            (date, earliest) = (date.tomorrow().ok()?, Time::MIN);
        }
        None
    }

    fn first_time_from(&self, earliest: Time) -> Option<Time> {
        for &hour in self.hours.range(earliest.hour()..) {
            let earliest = if hour == earliest.hour() { earliest } else { Time::MIN };
            for &minute in self.minutes.range(earliest.minute()..) {
                let earliest = if minute == earliest.minute() { earliest } else { Time::MIN };
                if let Some(&second) = self.seconds.range(earliest.second()..).next() {
                    return Time::new(hour, minute, second, 0).ok();
                }
            }
        }
        None
    }
}

impl Days {
    fn include(&self, date: Date) -> bool {
        let has = |list: &DayList, number| {
            list.numbers.contains(&number) || list.relative.iter().any(|day| day.falls_on(date))
        };
        let by_month = has(&self.of_month, date.day());
        let by_week = has(&self.of_week, date.weekday().to_sunday_zero_offset());
        if self.either_will_do { by_month || by_week } else { by_month && by_week }
    }
}

pub(super) fn find_zone(name: &str) -> Result<TimeZone> {
    super::bounds::check_name("time zone", name)?;
    TimeZone::get(name.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let city = format!("/{}", name.trim().to_lowercase().replace(' ', "_"));
        match known.iter().find(|zone| zone.to_lowercase().ends_with(&city)) {
            Some(zone) => Error::unknown_name("time zone", name, [zone]),
            None => {
                // Among hundreds of zones, the nearest to any word is rarely what was meant.
                let typed = name.to_lowercase();
                let is_near = |zone: &&String| {
                    strsim::osa_distance(&typed, &zone.to_lowercase()) <= 1 + typed.len() / 4
                };
                Error::unknown_name("time zone", name, known.iter().filter(is_near))
            }
        }
    })
}

fn spell_out(expression: &str) -> Result<&str> {
    if !expression.starts_with('@') {
        return Ok(expression);
    }
    if expression.starts_with("@every") {
        return Err(invalid("@every is not cron: use Schedule::every for an interval"));
    }
    if expression == "@reboot" {
        return Err(invalid("@reboot names no time: enqueue the job when the program starts"));
    }
    let found = NICKNAMES.iter().find(|(name, _)| *name == expression);
    found.map(|(_, fields)| *fields).ok_or_else(|| {
        Error::unknown_name("cron nickname", expression, NICKNAMES.map(|(name, _)| name))
    })
}

impl Field {
    fn days(
        &self,
        text: &str,
        relative: impl Fn(&str) -> Result<Option<RelativeDay>>,
    ) -> Result<DayList> {
        let mut list = DayList::default();
        for part in text.split(',') {
            match relative(part)? {
                Some(day) => list.relative.push(day),
                None => list.numbers.extend(self.values(part)?),
            }
        }
        Ok(list)
    }

    fn values(&self, text: &str) -> Result<BTreeSet<i8>> {
        let mut values = BTreeSet::new();
        for part in text.split(',') {
            let (range, step) = match part.split_once('/') {
                Some((range, step)) => (range, Some(self.step(step)?)),
                None => (part, None),
            };
            let (first, last) = match range.split_once('-') {
                _ if range == "*" || range == "?" => (self.min, self.max),
                Some((first, last)) => (self.value(first)?, self.value(last)?),
                None if step.is_some() => (self.value(range)?, self.max),
                None => (self.value(range)?, self.value(range)?),
            };
            // In `sat-sun`, Sunday is 7.
            let last = if self.max == WEEKDAYS.max && last == 0 && first > 0 { 7 } else { last };
            if first > last {
                let (name, min, max) = (self.name, self.min, self.max);
                let fix = format!("{first}-{max},{min}-{last}");
                return Err(invalid(format!(
                    "the {name} range {range} runs backwards: write {fix}"
                )));
            }
            values.extend((first..=last).step_by(step.unwrap_or(1)));
        }
        Ok(values)
    }

    fn step(&self, text: &str) -> Result<usize> {
        let longest = (self.max - self.min + 1) as usize;
        text.parse().ok().filter(|step| (1..=longest).contains(step)).ok_or_else(|| {
            invalid(format!("the {} step {text:?} is not from 1 to {longest}", self.name))
        })
    }

    fn value(&self, text: &str) -> Result<i8> {
        let Self { name, min, max, words } = self;
        if let Some(index) = words.iter().position(|word| text.len() >= 3 && word.starts_with(text))
        {
            return Ok(min + index as i8);
        }
        if let Some(number) = text.parse().ok().filter(|number| (min..=max).contains(&number)) {
            return Ok(number);
        }
        let day = text.trim_end_matches(['l', 'w']);
        let is_day =
            day.bytes().all(|b| b.is_ascii_digit()) || words.iter().any(|w| w[..3] == *day);
        if text.contains('#') || (day != text && is_day) {
            return Err(invalid(format!(
                "the {name} cannot have {text:?} there: L, L-3, 15W and LW are days of the month, \
                 5L and fri#2 are weekdays, and none can be part of a range or have a step"
            )));
        }
        if !words.is_empty() && text.starts_with(char::is_alphabetic) {
            let spellings = words.iter().flat_map(|word| [&word[..3], word]);
            return Err(Error::unknown_name(name, text, spellings));
        }
        Err(invalid(format!("the {name} {text:?} is not a number from {min} to {max}")))
    }
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::invalid("cron expression", reason)
}
