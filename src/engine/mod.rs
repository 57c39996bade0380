//! Every transition, written once against [`Transaction`](crate::store::Transaction), and the writer that
//! groups them into commits.
//!
//! A transition is a method of [`Txn`]. It changes the rows that it is about, and
//! [`Txn::propagate`] carries the consequences to dependents, runs and names.

mod attempt_control;
mod backfill;
mod backlog;
mod bulk;
mod bulk_sizes;
mod caller_transaction;
mod calls;
mod cancel;
mod catalog;
mod check;
mod claim;
mod clock_steps;
mod commit_thread;
mod config;
mod control;
mod copy;
pub(crate) mod define;
mod enqueue;
mod expand;
mod failure_hooks;
mod finish;
mod handle;
mod keys;
pub(crate) mod look;
mod marks;
mod off_thread;
pub(crate) mod order;
pub(crate) mod outputs;
mod overlap;
pub(crate) mod overview;
mod preconditions;
mod propagate;
mod prune;
mod pruned;
mod ready;
pub(crate) mod records;
mod recover;
pub(crate) mod rename;
mod reporter;
mod reserve;
mod restore;
mod retry;
mod retry_plan;
mod round_robin;
mod rows;
mod running;
pub(crate) mod runs;
mod schedule;
mod scratch;
mod signals;
#[cfg(any(feature = "sqlx-sqlite", feature = "sqlx-postgres"))]
mod sqlx_transaction;
mod steps;
mod txn;
mod unique;
mod wake_up;
mod wake_up_registration;
mod watch;
mod why;
mod workers;
mod writer;

pub(crate) use attempt_control::AttemptControl;
pub(crate) use bulk::Control;
pub(crate) use bulk_sizes::BulkSizes;
#[cfg(any(feature = "sqlx-sqlite", feature = "sqlx-postgres"))]
pub(crate) use caller_transaction::CallerChange;
pub(crate) use check::check;
pub(crate) use claim::{AttemptId, AttemptInfo, Claim, ClaimLimits};
pub(crate) use commit_thread::CommitThread;
pub(crate) use config::Config;
pub(crate) use finish::{AttemptOutcome, Success};
pub(crate) use handle::Engine;
pub(crate) use prune::PrunePass;
pub(crate) use reporter::Reporter;
pub(crate) use restore::restore;
pub(crate) use scratch::Scratch;
pub(crate) use txn::Txn;
pub(crate) use watch::Cursor;
pub(crate) use why::why;
pub(crate) use workers::workers;
pub(crate) use writer::{Executor, Needs, Readings, WorkerConfig};
