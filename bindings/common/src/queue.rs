//! The requests to a queue.

use serde::Deserialize;
use workchain::testing::TestQueue;
use workchain::{
    Condition, Enqueued, Filter, Listing, Queue, Receipt, Recipient, RunId, Signal, Signalled,
    Watch, WorkId,
};

use crate::error::{Error, Result};
use crate::object::{Inner, Json, Object, Reply, chains, only};
use crate::options::{ScheduleOptions, Selection, WorkerOptions};
use crate::time::{Seconds, Time};
use crate::views::{DetailView, ScheduleView, WorkView};
use crate::worker::OpenWorker;

pub(crate) enum OpenQueue {
    Real(Queue),
    Test(TestQueue),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Stores the other objects, which are chains. It has the kind of the last job of each.
    Enqueue(Vec<String>),
    Result(WorkId),
    Get(WorkId),
    List {
        selection: Selection,
        after: Option<WorkId>,
        limit: Option<usize>,
        newest_first: bool,
    },
    Count(Selection),
    Watch(Selection),
    Why(WorkId),
    Log(WorkId),
    Cancel(Selection),
    Retry(Selection),
    RunNow(Selection),
    Signal {
        to: Addressee,
        name: String,
        payload: Json,
        key: Option<String>,
    },
    /// Saves a schedule of the other object, which is a chain.
    Schedule(ScheduleOptions),
    Schedules(()),
    RemoveSchedule(String),
    EnableSchedule {
        name: String,
        enabled: bool,
    },
    StartWorker(WorkerOptions),
    Now(()),
    Check(()),
    Close(()),
    Test(TestRequest),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected the id of a job, or a unique name")]
pub(crate) enum Addressee {
    Id(WorkId),
    UniqueName(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TestRequest {
    Advance(Seconds),
    Jump(Seconds),
    SetCondition(Condition, bool),
}

impl OpenQueue {
    pub(crate) async fn serve(&self, request: Request, others: &[Object]) -> Result<Reply> {
        let queue = match self {
            Self::Real(queue) => queue,
            Self::Test(queue) => queue,
        };
        match request {
            Request::Enqueue(kinds) => {
                let receipts = match others {
                    [chain] => vec![queue.enqueue(chain.chain()?).await?],
                    _ => queue.enqueue_all(chains(others)?).await?,
                };
                let mut handles = Vec::with_capacity(receipts.len());
                for (receipt, kind) in receipts.into_iter().zip(kinds) {
                    handles.push(handle(queue, receipt, kind).await?);
                }
                Reply::value(handles)
            }
            Request::Result(id) => Reply::value(queue.result::<Json>(id).await?),
            Request::Get(id) => {
                Reply::value(queue.get(id).await?.as_ref().map(DetailView::of).transpose()?)
            }
            Request::List { selection, after, limit, newest_first } => {
                let listing = after.into_iter().fold(Listing::new(selection), Listing::after);
                let listing = if newest_first { listing.newest_first() } else { listing };
                let page = queue.list(listing.limit(limit.unwrap_or(usize::MAX))).await?;
                Reply::value(page.iter().map(WorkView::of).collect::<Result<Vec<_>>>()?)
            }
            Request::Count(selection) => Reply::value(queue.counts(selection).await?.total()),
            Request::Watch(selection) => Reply::object(Inner::Watch(queue.watch(selection).into())),
            Request::Why(id) => {
                Reply::value(Vec::from_iter(queue.why(id).await?.iter().map(ToString::to_string)))
            }
            Request::Log(id) => {
                Reply::value(String::from_utf8_lossy(&queue.log(id, 0, u64::MAX).await?))
            }
            Request::Cancel(selection) => Reply::value(queue.cancel(selection).await?),
            Request::Retry(selection) => Reply::value(queue.retry(selection).await?),
            Request::RunNow(selection) => Reply::value(queue.run_now(selection).await?),
            Request::Signal { to, name, payload, key } => {
                let to = match to {
                    Addressee::Id(id) => Recipient::from(id),
                    Addressee::UniqueName(name) => Recipient::from(name),
                };
                let signal = key.into_iter().fold(Signal::new(to, name, payload), Signal::key);
                Reply::value(queue.send(signal).await? == Signalled::Stored)
            }
            Request::Schedule(options) => {
                Reply::value(queue.schedule(options.schedule_of(only(others)?.chain()?)?).await?)
            }
            Request::Schedules(()) => {
                Reply::value(Vec::from_iter(queue.schedules().await?.iter().map(ScheduleView::of)))
            }
            Request::RemoveSchedule(name) => Reply::value(queue.remove_schedule(name).await?),
            Request::EnableSchedule { name, enabled } => {
                Reply::value(queue.set_schedule_enabled(name, enabled).await?)
            }
            Request::StartWorker(options) => {
                Reply::object(Inner::Worker(OpenWorker::new(options.builder(queue).start().await?)))
            }
            Request::Now(()) => Reply::value(Time(queue.now())),
            Request::Check(()) => Reply::value(queue.check().await?),
            Request::Close(()) => Reply::value(queue.close().await?),
            Request::Test(request) => Reply::value(self.serve_test(request).await?),
        }
    }

    async fn serve_test(&self, request: TestRequest) -> Result<()> {
        let Self::Test(queue) = self else {
            return Err(Error::Invalid("only a queue for tests has a fake clock".into()));
        };
        match request {
            TestRequest::Advance(length) => queue.advance(length.0).await?,
            TestRequest::Jump(length) => queue.jump(length.0).await?,
            TestRequest::SetCondition(condition, met) => queue.set_condition(condition, met),
        }
        Ok(())
    }
}

/// The job that a handle is for, its run, and whether that is an earlier run which was kept.
async fn handle(queue: &Queue, receipt: Receipt, kind: String) -> Result<(WorkId, RunId, bool)> {
    let run = receipt.run();
    if receipt.outcome() != Enqueued::Kept {
        return Ok((receipt.work(), run, false));
    }
    let last = Listing::new(Filter::from(run).kind(&kind)).newest_first().limit(1);
    match queue.list(last).await?.first() {
        Some(work) => Ok((work.id(), run, true)),
        None => Err(Error::Invalid(format!(
            "run {run}, which has its unique name, has no job of the kind {kind:?}"
        ))),
    }
}

pub(crate) async fn next_change(watch: &mut Watch) -> Result<Reply> {
    Reply::value(watch.try_next().await?.as_ref().map(WorkView::of).transpose()?)
}
