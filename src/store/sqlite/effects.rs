//! A handler's own statements, run in the commit that records its success.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, ErrorCode, ffi};

use super::session::{Session, control};
use crate::model::{Retry, Setback};
use crate::store::Effect;
use crate::{Error, Result};

thread_local! {
    static IN_EFFECT: Cell<bool> = const { Cell::new(false) };
}

/// Keeps an effect from ending the transaction, which other work shares.
pub(super) fn guard_transaction(sqlite: &mut Connection) -> rusqlite::Result<()> {
    // After an error that rolled the transaction back, its next statement would commit by itself.
    sqlite.commit_hook(Some(|| IN_EFFECT.get()))?;
    sqlite.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Transaction { .. } if IN_EFFECT.get() => Authorization::Deny,
        _ => Authorization::Allow,
    }))
}

pub(super) fn apply(session: &mut Session<'_>, effects: &[Effect]) -> Result<Result<(), Setback>> {
    let sqlite = session.sqlite;
    session.count_write();
    control(sqlite, "SAVEPOINT workchain_effect")?;
    IN_EFFECT.set(true);
    let run = |effect: &Effect| match effect {
        Effect::Sqlite(statements) => statements(sqlite),
        #[cfg(feature = "postgres")]
        Effect::Postgres(_) => {
            Err(crate::Verdict::fail("the queue is on SQLite, so use commit_with").into())
        }
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| effects.iter().try_for_each(run)));
    IN_EFFECT.set(false);
    // The effect may have passed the error on as text, or as a panic, or not at all.
    let has_failed = !matches!(outcome, Ok(Ok(()))) || sqlite.is_autocommit();
    if has_failed && let Some(error) = storage_failure(&last_error(sqlite)) {
        return Err(error);
    }
    let setback = match outcome {
        Ok(Ok(())) if breaks_a_deferred_key(sqlite) => {
            Some(Setback::new(Retry::Backoff, "commit_with broke a deferred foreign key"))
        }
        Ok(Ok(())) => None,
        Ok(Err(failure)) => match failure.find::<rusqlite::Error>().and_then(storage_failure) {
            Some(error) => return Err(error),
            None => Some(Setback::from(&failure)),
        },
        Err(panic) => Some(Setback::panicked(&*panic)),
    };
    if sqlite.is_autocommit() {
        // Such as by `ON CONFLICT ROLLBACK`. The writer begins again, and fails only this attempt.
        let why =
            setback.map_or_else(String::new, |setback| format!(": {}", setback.errors.join(": ")));
        return Err(Error::invalid("commit_with", format!("it rolled the transaction back{why}")));
    }
    if setback.is_some() {
        control(sqlite, "ROLLBACK TO workchain_effect")?;
    }
    control(sqlite, "RELEASE workchain_effect")?;
    Ok(setback.map_or(Ok(()), Err))
}

/// A failure of the disk is not the handler's, so its result is kept and tried again.
fn storage_failure(error: &rusqlite::Error) -> Option<Error> {
    match error.sqlite_error_code()? {
        ErrorCode::DiskFull => Some(Error::DiskFull),
        ErrorCode::SystemIoFailure => {
            Some(Error::storage("run commit_with", std::io::Error::other(error.to_string())))
        }
        _ => None,
    }
}

#[allow(unsafe_code, reason = "rusqlite does not wrap sqlite3_extended_errcode")]
fn last_error(sqlite: &Connection) -> rusqlite::Error {
    // SAFETY: the handle lives as long as `sqlite`.
    let code = unsafe { ffi::sqlite3_extended_errcode(sqlite.handle()) };
    rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)
}

/// Otherwise this would only show at the commit, and fail the work of everyone in it.
#[allow(unsafe_code, reason = "rusqlite does not wrap sqlite3_db_status")]
fn breaks_a_deferred_key(sqlite: &Connection) -> bool {
    let (mut broken, mut highest) = (0, 0);
    // SAFETY: the handle lives as long as `sqlite`, and both pointers are to live integers.
    unsafe {
        ffi::sqlite3_db_status(
            sqlite.handle(),
            ffi::SQLITE_DBSTATUS_DEFERRED_FKS,
            &mut broken,
            &mut highest,
            0,
        );
    }
    broken != 0
}
