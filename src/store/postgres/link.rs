//! One connection of the queue's own, used from a thread that blocks on it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::join_all;
use tokio::runtime::Runtime;
use tokio_postgres::{AsyncMessage, Client, Row};

use super::url::Carrier;
use super::wire::{Statement, Wire};
use super::{Server, Url, effects, errors};
use crate::model::Setback;
use crate::store::Effect;
use crate::store::pool::Reader;
use crate::{Error, Result};

pub(super) struct Link {
    url: Url,
    /// `None` only while it is dropped.
    parts: Option<(Runtime, Client)>,
    carrier: Carrier,
    is_lost: bool,
}

pub(super) fn runtime() -> Result<Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::io("start a runtime", error))
}

/// Moves the connection's messages until `work` is done. An error is the end of the connection.
pub(super) async fn carry<T>(
    carrier: &mut Carrier,
    mut hear: impl FnMut(&str),
    work: impl Future<Output = T>,
) -> Result<T, Option<tokio_postgres::Error>> {
    let mut work = pin!(work);
    poll_fn(|waker| {
        if let Poll::Ready(done) = work.as_mut().poll(waker) {
            return Poll::Ready(Ok(done));
        }
        while let Poll::Ready(message) = carrier.poll_message(waker) {
            match message {
                Some(Ok(AsyncMessage::Notification(note))) => hear(note.payload()),
                Some(Ok(_)) => {}
                ended => return Poll::Ready(Err(ended.and_then(Result::err))),
            }
        }
        work.as_mut().poll(waker).map(Ok)
    })
    .await
}

pub(super) fn lost(url: &Url, cause: Option<tokio_postgres::Error>) -> Error {
    let reason = cause.map(|cause| crate::model::error_chain(&cause).join(": "));
    errors::unreachable(url, reason.unwrap_or_else(|| "the connection was closed".into()))
}

impl Link {
    pub(super) fn connect(url: &Url) -> Result<Self> {
        let runtime = runtime()?;
        let (client, carrier) = runtime.block_on(url.dial())?;
        Ok(Self { url: url.clone(), parts: Some((runtime, client)), carrier, is_lost: false })
    }

    /// It is closed before anything more is done, so the server rolls its transaction back.
    pub(super) fn give_up(&mut self) {
        self.is_lost = true;
    }

    /// The inner error is that of a statement.
    pub(super) fn try_with<T>(&mut self, work: impl AsyncFnOnce(&Client) -> T) -> Result<T> {
        let parts = self.parts.as_ref().filter(|_| !self.is_lost);
        let (runtime, client) = parts.ok_or_else(|| lost(&self.url, None))?;
        let outcome = runtime.block_on(carry(&mut self.carrier, |_| {}, work(client)));
        self.is_lost |= outcome.is_err();
        outcome.map_err(|cause| lost(&self.url, cause))
    }

    pub(super) fn with<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let outcome = self.try_with(work)?.map_err(|cause| errors::of_statement(&self.url, cause));
        // A server that has become a standby denies; another of the URL's hosts may not.
        self.is_lost |= matches!(outcome, Err(Error::Unreachable { .. } | Error::Denied { .. }));
        outcome
    }

    pub(super) fn execute(&mut self, sql: &str) -> Result<()> {
        self.with(async |client| client.batch_execute(sql).await)
    }

    pub(super) fn query(&mut self, statement: &Statement) -> Result<Vec<Row>> {
        self.with(async |client| client.query_typed(&statement.sql, &statement.typed()).await)
    }
}

impl Drop for Link {
    /// Says goodbye, and does not block: this may be a thread of the application's runtime.
    fn drop(&mut self) {
        let Some((runtime, client)) = self.parts.take() else { return };
        drop(client);
        if !self.is_lost {
            let _ = self.carrier.poll_message(&mut Context::from_waker(Waker::noop()));
        }
        runtime.shutdown_background();
    }
}

/// A link that is set up for one queue, with the statements that it has prepared.
pub(super) struct QueueLink {
    pub link: Link,
    pub server: Arc<Server>,
    prepared: HashMap<Cow<'static, str>, tokio_postgres::Statement>,
}

/// With these off, a prepared statement walks the index that it was written for, even if the
/// tables were empty when it was planned.
pub(super) const PLANNER: [(&str, &str); 8] = [
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_sort", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_material", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
];

impl QueueLink {
    pub(super) fn new(mut link: Link, server: Arc<Server>) -> Result<Self> {
        let planner = PLANNER.map(|(name, value)| format!("SET {name} = {value};")).concat();
        // A writer that is cut off or stopped lets go of its locks well before its lease ends.
        let idle = server.patience().as_millis();
        let synced = match server.terms.durability {
            crate::Durability::ProcessCrash => "'off'",
            _ => "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')",
        };
        link.execute(&format!(
            "{planner} SET max_parallel_workers_per_gather = 0; SET statement_timeout = 0; \
             SET default_transaction_read_only = on; SET default_transaction_isolation = 'read committed'; \
             SET idle_in_transaction_session_timeout = {idle}; SET tcp_user_timeout = {idle}; \
             SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4; \
             SELECT set_config('synchronous_commit', {synced}, false)"
        ))?;
        Ok(Self { link, server, prepared: HashMap::new() })
    }

    pub(super) fn connect(server: &Arc<Server>) -> Result<Self> {
        Self::new(Link::connect(&server.url)?, server.clone())
    }
}

impl Reader for QueueLink {
    fn is_broken(&self) -> bool {
        self.link.is_lost
    }
}

impl Wire for QueueLink {
    fn run(&mut self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        let Self { link, server, prepared } = self;
        link.with(async |client| {
            for Statement { sql, values } in &statements {
                if !prepared.contains_key(sql) {
                    let types = Vec::from_iter(values.iter().map(|(_, it)| it.clone()));
                    let statement = client.prepare_typed(&server.qualified(sql), &types).await?;
                    prepared.insert(sql.clone(), statement);
                }
            }
            // Each is sent when it is first polled, and the first error is the cause of the rest.
            let each = statements.iter().map(async |Statement { sql, values }| {
                let values = Vec::from_iter(values.iter().map(|(value, _)| &**value as _));
                client.query(&prepared[sql], &values).await
            });
            join_all(each).await.into_iter().collect()
        })
    }

    fn apply(&mut self, effects: &[Effect]) -> Result<Result<(), Setback>> {
        effects::apply(self, effects)
    }
}
