//! A thread and a connection that listen for commits, and renew the leases of one queue's workers.
//!
//! A lease is counted here from when its renewal was sent, so it ends here before it does there.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_postgres::types::Type;

use super::link::{carry, lost, runtime};
use super::{Backoff, Server, errors};
use crate::store::{Lookout, News};
use crate::{Error, Result};

pub(super) fn start(server: Arc<Server>, hear: Box<dyn Fn(News) + Send>) -> Result<Lookout> {
    let (keep, dropped) = oneshot::channel::<Infallible>();
    let tracing = tracing::dispatcher::get_default(Clone::clone);
    let thread = std::thread::Builder::new().name("workchain-lookout".into()).spawn(move || {
        let _scope = (!tracing.is::<tracing::subscriber::NoSubscriber>())
            .then(|| tracing::dispatcher::set_default(&tracing));
        let runtime = match runtime() {
            Ok(runtime) => runtime,
            Err(error) => return tracing::error!(%error, "cannot renew leases"),
        };
        let watch = Watch { server, hear, renewed_at: Cell::new(None) };
        runtime.block_on(async {
            tokio::select! {
                _ = dropped => {}
                never = watch.stay_connected() => match never {},
                never = watch.count_down() => match never {},
            }
        });
        runtime.shutdown_background();
    });
    thread.map_err(|error| Error::io("start the lookout", error))?;
    Ok(Box::new(keep))
}

struct Watch {
    server: Arc<Server>,
    hear: Box<dyn Fn(News) + Send>,
    /// `None` while no handler may start.
    renewed_at: Cell<Option<Instant>>,
}

impl Watch {
    async fn stay_connected(&self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let before = self.renewed_at.get();
            let Err(error) = self.serve().await;
            if self.renewed_at.get() > before {
                backoff = Backoff::default();
            }
            if backoff.0 == 3 {
                tracing::error!(%error, "cannot listen or renew leases, and will keep trying");
            }
            sleep(backoff.next()).await;
        }
    }

    /// Lasts as long as one connection.
    async fn serve(&self) -> Result<Infallible> {
        let (server, url) = (&self.server, &self.server.url);
        let (client, mut carrier) = url.dial().await?;
        let renewal = server.qualified(
            "UPDATE workchain_workers SET renewed_at = clock_timestamp() WHERE keeper = $1",
        );
        let renew = async {
            let failed = |cause| errors::of_statement(url, cause);
            let setup = "SET default_transaction_isolation = 'read committed'";
            let listen = format!("{setup}; LISTEN \"{}\"", server.channel());
            client.batch_execute(&listen).await.map_err(failed)?;
            let mut workers = None;
            loop {
                let sent_at = Instant::now();
                let keeper = [(&server.keeper as _, Type::INT8)];
                let renewed =
                    timeout(server.patience(), client.execute_typed(&renewal, &keeper)).await;
                let renewed =
                    renewed.map_err(|_| errors::unreachable(url, "it does not answer".into()))?;
                let renewed = renewed.map_err(failed)?;
                // Commits were missed before this connection listened, or a worker was taken for dead.
                if workers.replace(renewed).is_none_or(|before| renewed < before) {
                    (self.hear)(News::Ring);
                }
                if self.renewed_at.replace(Some(sent_at)).is_none() {
                    (self.hear)(News::Leased);
                }
                sleep_until(sent_at + server.terms.lease / 12).await;
            }
        };
        let own = server.keeper.to_string();
        let ring = |sender: &str| {
            if sender != own {
                (self.hear)(News::Ring);
            }
        };
        carry(&mut carrier, ring, renew).await.map_err(|cause| lost(url, cause))?
    }

    async fn count_down(&self) -> Infallible {
        let lease = self.server.terms.lease;
        loop {
            let Some(renewed_at) = self.renewed_at.get() else {
                sleep(lease / 12).await;
                continue;
            };
            sleep_until(renewed_at + lease * 2 / 3).await;
            if self.renewed_at.get() != Some(renewed_at) {
                continue;
            }
            tracing::error!("the lease could not be renewed, so handlers are stopped");
            self.renewed_at.set(None);
            (self.hear)(News::Lapsing);
            sleep_until(renewed_at + lease * 11 / 12).await;
            if self.renewed_at.get().is_none() {
                (self.hear)(News::Lapsed);
            }
        }
    }
}
