//! A handler's own statements, to be run in the commit that records its success.

use crate::model::Failure;

type Statements<C> = Box<dyn Fn(&C) -> Result<(), Failure> + Send>;

pub(crate) enum Effect {
    Sqlite(Statements<rusqlite::Connection>),
    #[cfg(feature = "postgres")]
    Postgres(Box<dyn super::postgres::AsyncEffect>),
}
