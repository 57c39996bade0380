//! The days that cron writes with `L`, `W` and `#`, whose dates differ from month to month.

use jiff::civil::{Date, Weekday};

use crate::{Error, Result};

/// Weekdays are numbered from 0, which is Sunday.
#[derive(Debug, Clone, Copy)]
pub(super) enum RelativeDay {
    /// `L` and `L-3`: so many days before the month's last.
    BeforeLast(i8),
    /// `LW` and `L-3W`.
    WorkdayNearBeforeLast(i8),
    /// `15W`.
    WorkdayNear(i8),
    /// `5L`.
    Last { weekday: i8 },
    /// `5#2`.
    Nth { weekday: i8, nth: i8 },
}

impl RelativeDay {
    /// Reads one item of the day of the month, in lower case. `None` if it has no `L`, `W` or `#`.
    pub(super) fn of_month(text: &str) -> Result<Option<Self>> {
        if !text.contains(['l', 'w', '#']) {
            return Ok(None);
        }
        let (day, is_workday) = text.strip_suffix('w').map_or((text, false), |day| (day, true));
        let before_last = if day == "l" {
            Some(0)
        } else {
            day.strip_prefix("l-").and_then(|it| it.parse().ok())
        };
        match (before_last, day.parse(), is_workday) {
            (Some(days @ 0..=30), _, false) => Ok(Some(Self::BeforeLast(days))),
            (Some(days @ 0..=30), _, true) => Ok(Some(Self::WorkdayNearBeforeLast(days))),
            (_, Ok(day @ 1..=31), true) => Ok(Some(Self::WorkdayNear(day))),
            _ => Err(invalid(format!(
                "the day of the month {text:?} is not L, L-1 to L-30, 1W to 31W, LW or L-1W to \
                 L-30W; a form such as 5L or fri#2 belongs in the weekday"
            ))),
        }
    }

    /// As [`of_month`](Self::of_month), for the weekday. `number_of` reads a weekday's name or number.
    pub(super) fn of_week(
        text: &str,
        number_of: impl Fn(&str) -> Result<i8>,
    ) -> Result<Option<Self>> {
        let (day, nth) = match (text.split_once('#'), text.strip_suffix('l')) {
            (Some((day, nth)), _) => (day, Some(nth)),
            (None, Some(day)) => (day, None),
            (None, None) => return Ok(None),
        };
        if day.is_empty() || day.contains(['*', '?', '-', '/']) {
            return Err(invalid(format!(
                "the weekday {text:?} needs one day before its L or #, as in friL or mon#1,fri#1"
            )));
        }
        let weekday = number_of(day)? % 7;
        match nth.map(str::parse) {
            None => Ok(Some(Self::Last { weekday })),
            Some(Ok(nth @ 1..=5)) => Ok(Some(Self::Nth { weekday, nth })),
            Some(_) => Err(invalid(format!(
                "the weekday {text:?} needs a number from 1 to 5 after its #; \
                 the month's last is {day}L"
            ))),
        }
    }

    pub(super) fn falls_on(self, date: Date) -> bool {
        let (day, last) = (date.day(), date.days_in_month());
        let is = |weekday| date.weekday().to_sunday_zero_offset() == weekday;
        match self {
            Self::BeforeLast(days) => day + days == last,
            Self::WorkdayNearBeforeLast(days) => workday_near(last - days, date) == Some(day),
            Self::WorkdayNear(near) => workday_near(near, date) == Some(day),
            Self::Last { weekday } => is(weekday) && day + 7 > last,
            Self::Nth { weekday, nth } => is(weekday) && (day + 6) / 7 == nth,
        }
    }
}

/// The nearest day from Monday to Friday within the month. `None` if the month lacks that day.
fn workday_near(day: i8, month: Date) -> Option<i8> {
    Some(match Date::new(month.year(), month.month(), day).ok()?.weekday() {
        Weekday::Saturday if day == 1 => 3,
        Weekday::Saturday => day - 1,
        Weekday::Sunday if day == month.days_in_month() => day - 2,
        Weekday::Sunday => day + 1,
        _ => day,
    })
}

fn invalid(reason: String) -> Error {
    Error::invalid("cron expression", reason)
}
