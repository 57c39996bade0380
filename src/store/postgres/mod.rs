//! The store on PostgreSQL. All its SQL is in this folder and in `schema-postgres.sql`.
//!
//! A writer's transaction is `READ COMMITTED`, and locks what it will change as it reads it. It
//! keeps those rows in memory, and writes them back many to a statement.
//!
//! From the bottom up: `connect`, `link` and `wire` reach the server; `sql` batches statements; each table has a file
//! on top of that; `session` puts them together as one transaction; `reads`, `locks` and `edge_reads` fill its caches;
//! and `snapshot` and `transaction` implement the store's traits.

mod activity;
mod backend;
mod caller_transaction;
mod catalog;
mod commits;
mod connect;
mod connection;
mod driver;
mod edge_reads;
mod edges;
mod effects;
mod errors;
mod find;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lanes;
mod lease_thread;
mod link;
mod lock_numbers;
mod locks;
mod migrate;
mod open;
mod password_file;
mod queue_link;
mod reads;
mod relay;
mod row;
mod runs;
mod sequences;
mod server;
mod session;
mod settings;
mod snapshot;
mod sql;
#[cfg(feature = "sqlx-postgres")]
mod sqlx_savepoint;
#[cfg(feature = "sqlx-postgres")]
mod sqlx_transaction;
mod steps;
mod temporary;
mod tls;
mod transaction;
mod url;
mod values;
mod wire;
mod work_writes;
mod works;
mod x509;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use temporary::TemporarySchema;
pub use url::Url;
pub(crate) use wire::Wire;

use super::pool::Readers;
use super::{Admin, StoreOptions};
use crate::{Error, Result};
use connection::Connection;
use queue_link::QueueLink;
use server::{Backoff, Server};
use session::{ConnectionState, Session};
use sql::Purpose;

/// A queue on a server, and the connections that read it.
pub(crate) struct Database {
    server: Arc<Server>,
    readers: Readers<QueueLink>,
}

impl Database {
    pub(super) fn close_readers(&self) {
        self.readers.close();
    }

    pub(super) fn open(url: &Url, options: &StoreOptions) -> Result<(Self, Connection)> {
        let url = open::with_defaults(url.clone());
        let link = retry_while_unreachable(options.busy_timeout, || open::open(&url, options))?;
        let database = Self { server: link.server.clone(), readers: Readers::new() };
        Ok((database, Connection::new(link)))
    }

    pub(super) fn address(&self) -> String {
        self.server.url.to_string()
    }

    pub(super) fn identity(&self) -> &str {
        &self.server.identity
    }

    pub(super) fn read<T>(&self, mut read: impl FnMut(&mut dyn Admin) -> Result<T>) -> Result<T> {
        retry_while_unreachable(self.server.options.busy_timeout, || {
            let connect = || QueueLink::connect(&self.server);
            self.readers.with(connect, |link| {
                let mut state = ConnectionState::default();
                read(&mut Session::begin(link, &self.server, &mut state, Purpose::Read)?)
            })
        })
    }
}

/// Makes the call again for as long as the server cannot be reached, up to the timeout.
fn retry_while_unreachable<T>(timeout: Duration, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let (began, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        let outcome = call();
        let Err(error @ Error::Unreachable { .. }) = &outcome else { return outcome };
        if backoff.0 == 7 {
            tracing::warn!(%error, "waiting for the server");
        }
        std::thread::sleep(backoff.next());
        if began.elapsed() >= timeout {
            return outcome;
        }
    }
}
