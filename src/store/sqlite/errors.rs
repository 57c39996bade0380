//! SQLite's errors, and unreadable rows, as ours.

use rusqlite::ErrorCode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed), _) => Self::Busy,
            (Some(ErrorCode::DiskFull), _) => Self::DiskFull,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
            | (
                _,
                FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..),
            ) => Self::Corrupt(error.to_string()),
            _ => Self::storage("use the database", error),
        }
    }
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::Corrupt(format!("stored JSON: {error}")))
}

pub(super) fn to_json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::storage("write a row", error))
}

/// A text column, borrowed from the row.
pub(super) fn text<'row>(row: &'row rusqlite::Row<'_>, column: usize) -> Result<Option<&'row str>> {
    let value = row.get_ref(column)?.as_str_or_null();
    value.map_err(|error| Error::Corrupt(format!("stored text: {error}")))
}

/// A JSON column that is NULL when it holds only defaults.
pub(super) fn json_column<T: DeserializeOwned>(
    row: &rusqlite::Row<'_>,
    column: usize,
) -> Result<Option<T>> {
    text(row, column)?.map(from_json).transpose()
}
