//! Times and lengths of time, as numbers of seconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let length = Duration::try_from_secs_f64(seconds);
        length.map(Self).map_err(|_| "it is negative or too long")
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub(crate) struct Time(pub SystemTime);

impl TryFrom<f64> for Time {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        // A float is not exact to the nanosecond, and the queue rounds a time up to its next millisecond.
        let since = Duration::from_micros((seconds * 1e6).round() as u64);
        let time = UNIX_EPOCH.checked_add(since).filter(|_| seconds >= 0.0);
        time.map(Self).ok_or("the time is before 1970, or too late")
    }
}

impl From<Time> for f64 {
    fn from(Time(time): Time) -> Self {
        time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
    }
}
