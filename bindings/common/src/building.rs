//! Opening queues, and building jobs and chains.

use std::path::PathBuf;

use serde::Deserialize;
use workchain::testing::TestQueue;
use workchain::{Chain, Existing, Work};

use crate::error::Result;
use crate::object::{Inner, Json, Object, Reply, chains, works};
use crate::options::{QueueOptions, WorkOptions};
use crate::queue::OpenQueue;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LibraryRequest {
    /// With no address, the queue is a temporary one.
    Open {
        address: Option<PathBuf>,
        options: QueueOptions,
    },
    /// Opens a temporary queue with a fake clock, on a server if there is a URL.
    OpenForTest(Option<String>),
    Template {
        kind: String,
        options: Box<WorkOptions>,
    },
    /// Makes the other objects, which are chains, one chain.
    Combine(()),
}

pub(crate) async fn serve_library(request: LibraryRequest, others: &[Object]) -> Result<Reply> {
    Reply::object(match request {
        LibraryRequest::Open { address, options } => Inner::Queue(OpenQueue::Real(match address {
            Some(address) => Box::pin(options.builder().open(address)).await?,
            None => Box::pin(options.builder().temporary()).await?,
        })),
        LibraryRequest::OpenForTest(url) => Inner::Queue(OpenQueue::Test(match url {
            Some(url) => Box::pin(TestQueue::on(&url)).await?,
            None => Box::pin(TestQueue::new()).await?,
        })),
        LibraryRequest::Template { kind, options } => Inner::Template(kind, options),
        LibraryRequest::Combine(()) => Inner::Chain(Chain::combine(chains(others)?)),
    })
}

#[derive(Deserialize)]
pub(crate) struct TemplateRequest {
    /// The fields of the input.
    work: Json,
}

pub(crate) fn work(kind: &str, options: &WorkOptions, request: TemplateRequest) -> Result<Reply> {
    Reply::object(Inner::Work(options.applied_to(Work::named(kind).fields(request.work))?))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChainRequest {
    /// Adds the other objects, which are jobs, as its next step.
    Then(()),
    Unique {
        name: String,
        existing: Existing,
    },
    Label(String),
    FailFast(()),
}

pub(crate) fn serve_chain(
    chain: &Chain,
    request: ChainRequest,
    others: &[Object],
) -> Result<Reply> {
    Reply::object(Inner::Chain(match request {
        ChainRequest::Then(()) => chain.then(works(others)?),
        ChainRequest::Unique { name, existing } => chain.unique(name, existing),
        ChainRequest::Label(label) => chain.label(label),
        ChainRequest::FailFast(()) => chain.fail_fast(),
    }))
}
