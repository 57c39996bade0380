//! Enqueueing and signalling within a transaction of sqlx.

use super::CallerChange;
use super::Engine;
use crate::store::Database;
use crate::{Error, Result};

impl Engine {
    #[cfg(feature = "sqlx-sqlite")]
    pub(crate) async fn change_in_sqlx_sqlite<C: CallerChange>(
        &self,
        theirs: &mut sqlx::SqliteConnection,
        change: C,
    ) -> Result<C::Outcome> {
        self.check_open()?;
        #[cfg_attr(not(feature = "postgres"), expect(irrefutable_let_patterns))]
        let Database::Sqlite(database) = self.database() else {
            return Err(Error::invalid(
                "transaction",
                "it is on SQLite, and the queue on PostgreSQL",
            ));
        };
        let loan = database.borrow_from_sqlx(theirs).await?;
        let (engine, borrower) = (self.clone(), loan.borrower());
        let apply = move || borrower.with(|sqlite| engine.change_in(sqlite, &change));
        let outcome = super::off_thread::off_thread(apply).await?;
        loan.keep().map(|()| outcome)
    }

    #[cfg(feature = "sqlx-postgres")]
    pub(crate) async fn change_in_sqlx_postgres<C: CallerChange>(
        &self,
        theirs: &mut sqlx::PgConnection,
        change: C,
    ) -> Result<C::Outcome> {
        self.check_open()?;
        let Database::Postgres(database) = self.database() else {
            return Err(Error::invalid(
                "transaction",
                "it is on PostgreSQL, and the queue on SQLite",
            ));
        };
        let engine = self.clone();
        database.relay_to_sqlx(theirs, move |wire| engine.change_on_wire(wire, &change)).await
    }
}
