//! Enqueueing and signalling within the application's own transaction.

use super::wake_up::{Occasion, log_failure};
use super::writer::Message;
use super::{Engine, Txn};
use crate::host::PeerEvent;
use crate::model::{Plan, Receipt, Signal, Signalled};
use crate::store::{Database, Transaction};
use crate::{Error, Result};

/// What the application can store within its own transaction.
pub(crate) trait CallerChange: Send + 'static {
    type Outcome: Send + 'static;

    fn apply(&self, txn: &mut Txn<'_>) -> Result<Self::Outcome>;
}

impl CallerChange for Plan {
    type Outcome = Receipt;

    fn apply(&self, txn: &mut Txn<'_>) -> Result<Receipt> {
        txn.enqueue(self)
    }
}

impl CallerChange for Signal {
    type Outcome = Signalled;

    fn apply(&self, txn: &mut Txn<'_>) -> Result<Signalled> {
        self.validate()?;
        txn.signal(self)
    }
}

impl Engine {
    pub(crate) fn change_in<C: CallerChange>(
        &self,
        theirs: &rusqlite::Connection,
        change: &C,
    ) -> Result<C::Outcome> {
        self.check_open()?;
        #[cfg_attr(not(feature = "postgres"), expect(irrefutable_let_patterns))]
        let Database::Sqlite(database) = self.database() else {
            let reason = "the queue is on PostgreSQL, so use enqueue_in_postgres";
            return Err(Error::invalid("transaction", reason));
        };
        let outcome = database.write_within(theirs, |store| self.change_on(store, change))?;
        // The peers then wait for the write lock, and so for the end of the transaction.
        self.coordination().notify_peers();
        self.send(Message::PeerEvent(PeerEvent::Commit));
        Ok(outcome)
    }

    fn change_on<C: CallerChange>(
        &self,
        store: &mut dyn Transaction,
        change: &C,
    ) -> Result<C::Outcome> {
        let (mut rules_cache, mut random) = (Default::default(), fastrand::Rng::new());
        let mut txn = Txn::new(store, &mut rules_cache, &mut random, self.clock().now());
        // On a server the application's transaction would hold that record, for as long as it likes.
        let keeps_clock = !txn.store.is_shared() && !self.is_on_writer();
        if keeps_clock {
            txn.follow_clock(None)?;
        }
        txn.is_for_caller = true;
        let outcome = change.apply(&mut txn)?;
        if keeps_clock {
            txn.note_clock()?;
        }
        txn.flush()?;
        // The writer's own transaction sets it at its end.
        if !self.is_on_writer() {
            let occasion = Occasion::Change { has_own_worker: false };
            txn.set_wake_up_timer(self.coordination(), occasion)?
                .unwrap_or_else(|it| log_failure(&it));
        }
        Ok(outcome)
    }
}

#[cfg(feature = "postgres")]
impl Engine {
    /// The engine blocks, so it runs on another thread and has this one send its statements.
    pub(crate) async fn change_in_postgres<C: CallerChange>(
        &self,
        theirs: &mut tokio_postgres::Transaction<'_>,
        change: C,
    ) -> Result<C::Outcome> {
        let engine = self.clone();
        self.server()?.relay(theirs, move |wire| engine.change_on_wire(wire, &change)).await
    }

    pub(super) fn change_on_wire<C: CallerChange>(
        &self,
        wire: &mut dyn crate::store::postgres::Wire,
        change: &C,
    ) -> Result<C::Outcome> {
        self.server()?.write_within(wire, |store| self.change_on(store, change))
    }

    pub(crate) fn change_in_blocking_postgres<C: CallerChange>(
        &self,
        theirs: &mut postgres::Transaction<'_>,
        change: &C,
    ) -> Result<C::Outcome> {
        self.server()?.write_within_blocking(theirs, |store| self.change_on(store, change))
    }

    fn server(&self) -> Result<&crate::store::postgres::Database> {
        self.check_open()?;
        match self.database() {
            Database::Postgres(database) => Ok(database),
            Database::Sqlite(_) => {
                Err(Error::invalid("transaction", "the queue is on SQLite, so use enqueue_in"))
            }
        }
    }
}
