//! A stream of the changes to work.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::watch::Receiver;

use crate::engine::{Cursor, Engine};
use crate::model::{Filter, WorkInfo};
use crate::{Error, Result};

/// The changes to the work that matches a filter, made by any process. From [`Queue::watch`](crate::Queue::watch).
///
/// It gives each matching work as it stands, and again whenever its state or progress changes. A
/// work that it has given is followed to its end, even if it stops matching. A slow reader may
/// miss steps but never holds the queue up. It misses a final state only if the work is pruned
/// before it is read.
///
/// It is also a `Stream`, which ends only after it has given an error.
///
/// ```
/// # async fn example(queue: workchain::Queue, run: workchain::RunId) -> workchain::Result<()> {
/// let mut changes = queue.watch(run);
/// loop {
///     let work = changes.next().await?;
///     println!("{} is {} at {:?}%", work.label(), work.state(), work.progress::<u8>()?);
/// }
/// # }
/// ```
#[must_use = "a watch does nothing until it is read"]
pub struct Watch {
    changes: VecDeque<WorkInfo>,
    /// Kept between calls, so that a `next` which is dropped loses nothing. `None` after an error.
    reading: Option<Reading>,
}

type Reading = Pin<Box<dyn Future<Output = Result<(Reader, Vec<WorkInfo>)>> + Send + Sync>>;

struct Reader {
    engine: Engine,
    commits: Receiver<Result<i64>>,
    cursor: Cursor,
}

impl Reader {
    async fn read(self) -> Result<(Self, Vec<WorkInfo>)> {
        let Self { engine, mut commits, mut cursor } = self;
        let is_news = |latest: &Result<i64>| {
            latest.as_ref().map_or(true, |&version| cursor.is_behind(version))
        };
        commits.wait_for(is_news).await.map_or(Err(Error::Closed), |latest| latest.clone())?;
        let (changes, cursor) = engine.read(move |store| Ok((cursor.read(store)?, cursor))).await?;
        Ok((Self { engine, commits, cursor }, changes))
    }
}

impl Watch {
    pub(super) fn new(engine: Engine, filter: Filter) -> Self {
        let reader = Reader { commits: engine.commits(), engine, cursor: Cursor::new(filter) };
        Self { changes: VecDeque::new(), reading: Some(Box::pin(reader.read())) }
    }

    /// Waits for the next change. Dropping the future loses none, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<WorkInfo> {
        std::future::poll_fn(|waker| self.poll_change(waker)).await.unwrap_or(Err(Error::Closed))
    }

    pub(crate) fn poll_change(
        &mut self,
        waker: &mut Context<'_>,
    ) -> Poll<Option<Result<WorkInfo>>> {
        loop {
            if let Some(change) = self.changes.pop_front() {
                return Poll::Ready(Some(Ok(change)));
            }
            let Some(reading) = &mut self.reading else { return Poll::Ready(None) };
            let read = ready!(reading.as_mut().poll(waker));
            self.reading = None;
            let (reader, changes) = read?;
            self.changes = changes.into();
            self.reading = Some(Box::pin(reader.read()));
        }
    }
}

impl futures_core::Stream for Watch {
    type Item = Result<WorkInfo>;

    fn poll_next(self: Pin<&mut Self>, waker: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_change(waker)
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
