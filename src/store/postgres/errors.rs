//! The server's and the driver's errors, as ours.

use std::error::Error as _;
use std::io::ErrorKind;

use tokio_postgres::error::SqlState;

use super::Url;
use crate::Error;
use crate::model::error_chain;

type Cause = tokio_postgres::Error;

pub(super) fn unreachable(url: &Url, reason: String) -> Error {
    Error::Unreachable { address: url.to_string(), reason }
}

pub(super) fn denied(url: &Url, reason: String) -> Error {
    Error::Denied { address: url.to_string(), reason }
}

fn reason(cause: &Cause) -> String {
    cause.as_db_error().map_or_else(|| error_chain(cause).join(": "), |it| it.message().to_owned())
}

/// Whether the connection or the server has gone, which may pass.
pub(super) fn is_loss(cause: &Cause) -> bool {
    match (cause.code(), cause.source().and_then(|it| it.downcast_ref::<std::io::Error>())) {
        (Some(code), _) => {
            ["08", "57P"].iter().any(|class| code.code().starts_with(class))
                && *code != SqlState::PROTOCOL_VIOLATION
                || [SqlState::TOO_MANY_CONNECTIONS, SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT]
                    .contains(code)
        }
        // TLS gives this kind for a certificate that either side refuses.
        (None, Some(io)) => !matches!(io.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput),
        (None, None) => cause.is_closed(),
    }
}

pub(super) fn of_connecting(url: &Url, cause: &Cause) -> Error {
    let unsigned = "it is not signed by an authority that sslrootcert or the system trusts";
    let reason = reason(cause).replace("UnknownIssuer", unsigned);
    if is_loss(cause) { unreachable(url, reason) } else { denied(url, reason) }
}

pub(super) fn of_statement(url: &Url, cause: Cause) -> Error {
    match cause.code() {
        _ if is_loss(&cause) => unreachable(url, reason(&cause)),
        Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED) => Error::Busy,
        Some(&SqlState::DISK_FULL) => Error::DiskFull,
        Some(&SqlState::INSUFFICIENT_PRIVILEGE | &SqlState::READ_ONLY_SQL_TRANSACTION) => {
            denied(url, reason(&cause))
        }
        Some(
            &SqlState::UNDEFINED_TABLE
            | &SqlState::UNDEFINED_COLUMN
            | &SqlState::UNDEFINED_FUNCTION
            | &SqlState::INVALID_SCHEMA_NAME
            | &SqlState::DATA_CORRUPTED
            | &SqlState::INDEX_CORRUPTED,
        ) => Error::Corrupt(reason(&cause)),
        _ => Error::storage("use the database", cause),
    }
}

pub(super) fn column<'r, T: tokio_postgres::types::FromSql<'r>>(
    row: &'r tokio_postgres::Row,
    place: usize,
) -> crate::Result<T> {
    row.try_get(place).map_err(|cause| Error::Corrupt(reason(&cause)))
}
