//! The PostgreSQL clients whose transactions a queue can join, and a way to connect by its URL.
//!
//! [The guide](crate::guide::postgres) has the rest.

/// The version that [`blocking::Queue::enqueue_in_postgres`](crate::blocking::Queue::enqueue_in_postgres) works with.
pub use ::postgres as blocking;
/// The version that [`Queue::enqueue_in_postgres`](crate::Queue::enqueue_in_postgres) and
/// [`Context::commit_with_postgres`](crate::Context::commit_with_postgres) work with.
pub use tokio_postgres;

pub use crate::store::postgres::Url;
