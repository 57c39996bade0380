//! Reading the logs of a run's tasks as they grow.

use std::collections::HashMap;

use anyhow::Result;
use workchain::{Queue, WorkId};

/// A line that is longer is given in parts.
const LONGEST_LINE: usize = 64 << 10;

pub struct Logs {
    queue: Queue,
    /// How much of each has been given.
    given: HashMap<WorkId, u64>,
}

impl Logs {
    pub fn of(queue: &Queue) -> Self {
        Self { queue: queue.clone(), given: HashMap::new() }
    }

    /// Passes over what the work has written so far.
    pub async fn skip(&mut self, work: WorkId) -> Result<()> {
        self.news(work, true).await.map(drop)
    }

    /// What is new in a log. Unless `is_all`, a line that is still being written waits.
    pub async fn news(&mut self, work: WorkId, is_all: bool) -> Result<Vec<u8>> {
        let given = self.given.entry(work).or_default();
        let mut news = self.queue.log(work, *given, u64::MAX).await?;
        let whole = news.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        if !is_all && news.len() - whole < LONGEST_LINE {
            news.truncate(whole);
        }
        *given += news.len() as u64;
        Ok(news)
    }
}
