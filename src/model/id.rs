//! Ids. Runs and works draw on one sequence, so a number never means both.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub(crate) i64);

        impl From<i64> for $name {
            fn from(number: i64) -> Self {
                Self(number)
            }
        }

        impl From<$name> for i64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

id! {
    /// The id of one stored work. It is never used again, even after pruning.
    WorkId
}
id! {
    /// The id of a run: all the work of one enqueue. It is never used again, even after pruning.
    RunId
}

impl RunId {
    /// The works of a run follow it in the sequence.
    pub(crate) fn work(self, index: u32) -> WorkId {
        WorkId(self.0 + 1 + i64::from(index))
    }
}

pub(crate) type LaneId = i64;

/// Random, so that a worker can name and take its lock before it is registered.
pub(crate) type WorkerId = i64;
