//! A stream of the changes to work.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use tokio::sync::watch::Receiver;

use crate::engine::{Cursor, Engine};
use crate::host::lock;
use crate::model::{Filter, WorkInfo};
use crate::{Error, Result};

/// The changes to the work that matches a filter, made by any process. From [`Queue::watch`](crate::Queue::watch).
///
/// It gives each matching work as it stands, and again whenever its state or progress changes. A
/// work that it has given is followed to its end, even if it stops matching. A slow reader may
/// miss steps but never holds the queue up. It misses a final state only if the work is pruned
/// before it is read. While a server cannot be reached, it waits.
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
    commits: Receiver<Result<()>>,
    cursor: Arc<Mutex<Cursor>>,
}

impl Reader {
    async fn read(self) -> Result<(Self, Vec<WorkInfo>)> {
        let Self { engine, mut commits, cursor } = self;
        if !lock(&cursor).is_behind() {
            commits.changed().await.map_err(|_| Error::Closed)?;
        }
        // A batch of what is pending tells of no later commit, so news of one must be kept.
        if lock(&cursor).is_midway() {
            commits.borrow().clone()
        } else {
            commits.borrow_and_update().clone()
        }?;
        let shared = cursor.clone();
        let changes = engine.read_patiently(move |store| lock(&shared).read(store)).await?;
        Ok((Self { engine, commits, cursor }, changes))
    }
}

impl Watch {
    pub(super) fn new(engine: Engine, filter: Filter) -> Self {
        let cursor = Arc::new(Mutex::new(Cursor::new(filter)));
        let reader = Reader { commits: engine.commits(), engine, cursor };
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
