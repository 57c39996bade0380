//! What a page can call. Each command names a kind, and reaches no job of any other kind.

use serde_json::Value;
use tauri::ipc::Channel;
use tauri::{Runtime, State, Webview, command};
use workchain::{ErrorKind, Filter, Listing, Queue, Signalled, Watch, WorkId};

use crate::error::Error;
use crate::forms::{Change, EnqueueOptions, JobDetail, JobInfo, Selection};
use crate::scope::Scope;
use crate::state::Shared;

/// A job of another kind looks the same as a job that does not exist.
async fn require_among(queue: &Queue, of_kind: Filter, id: WorkId) -> Result<(), Error> {
    match queue.counts(of_kind.id(id)).await?.total() {
        0 => Err(workchain::Error::UnknownWork(id).into()),
        _ => Ok(()),
    }
}

#[command]
pub(crate) async fn enqueue(
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    input: Value,
    options: EnqueueOptions,
) -> Result<WorkId, Error> {
    scope.require(&kind)?;
    let unknown = || {
        Error::new(
            ErrorKind::NotFound,
            format!("the plug-in's builder has no `job` of the kind {kind:?}"),
        )
    };
    let work = shared.decoders.get(kind.as_str()).ok_or_else(unknown)?(input)?;
    Ok(shared.queue.enqueue(options.applied_to(work, &kind)).await?.work())
}

#[command]
pub(crate) async fn get(
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    id: WorkId,
) -> Result<Option<JobDetail>, Error> {
    scope.require(&kind)?;
    let work = shared.queue.get(id).await?.filter(|work| work.kind() == kind);
    work.as_ref().map(JobDetail::of).transpose()
}

#[command]
pub(crate) async fn list(
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    selection: Selection,
    after: Option<WorkId>,
    limit: Option<usize>,
) -> Result<Vec<JobInfo>, Error> {
    let listing = Listing::new(selection.within(scope.work_of(&kind)?)).newest_first();
    let listing =
        limit.into_iter().fold(after.into_iter().fold(listing, Listing::after), Listing::limit);
    shared.queue.list(listing).await?.iter().map(JobInfo::of).collect()
}

#[command]
pub(crate) async fn watch<R: Runtime>(
    webview: Webview<R>,
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    selection: Selection,
    channel: Channel<Change>,
) -> Result<(), Error> {
    let changes = shared.queue.watch(selection.within(scope.work_of(&kind)?));
    let id = (webview.label().to_owned(), channel.id());
    let task = tauri::async_runtime::spawn(async move {
        let error = forward(changes, &channel).await.err();
        let _ = channel.send(Change::End(error));
    });
    shared.watches.add(id, task);
    Ok(())
}

async fn forward(mut changes: Watch, channel: &Channel<Change>) -> Result<(), Error> {
    while let Some(work) = changes.try_next().await?
        && channel.send(Change::Job(JobInfo::of(&work)?)).is_ok()
    {}
    Ok(())
}

#[command]
pub(crate) fn unwatch<R: Runtime>(webview: Webview<R>, shared: State<'_, Shared>, channel: u32) {
    shared.watches.end(webview.label(), Some(channel));
}

#[command]
pub(crate) async fn cancel(
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    id: WorkId,
) -> Result<bool, Error> {
    require_among(&shared.queue, scope.work_of(&kind)?, id).await?;
    Ok(shared.queue.cancel(id).await? > 0)
}

#[command]
pub(crate) async fn retry(
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    id: WorkId,
) -> Result<bool, Error> {
    require_among(&shared.queue, scope.work_of(&kind)?, id).await?;
    Ok(shared.queue.retry(id).await? > 0)
}

#[command]
pub(crate) async fn signal(
    shared: State<'_, Shared>,
    scope: Scope,
    kind: String,
    id: WorkId,
    name: String,
    payload: Value,
) -> Result<bool, Error> {
    require_among(&shared.queue, scope.work_of(&kind)?, id).await?;
    Ok(shared.queue.signal(id, name, payload).await? == Signalled::Stored)
}
