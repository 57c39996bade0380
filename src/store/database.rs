//! An open queue on either store.

use std::path::Path;

#[cfg(feature = "postgres")]
use super::postgres;
use super::{Admin, Connection, Location, StoreOptions, sqlite};
use crate::Result;
use crate::host::CoordinationDir;

#[cfg_attr(
    feature = "postgres",
    allow(clippy::large_enum_variant, reason = "there is one for each queue")
)]
pub(crate) enum Database {
    Sqlite(sqlite::Database),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Database),
}

impl Database {
    /// Opens or creates the queue. On a server, the clock of the `options` becomes the server's.
    pub(crate) fn open(
        at: &Location,
        options: &StoreOptions,
    ) -> Result<(Self, Box<dyn Connection>)> {
        match at {
            Location::File(path) => {
                let (database, writer) = sqlite::Database::open(path, options)?;
                Ok((Self::Sqlite(database), Box::new(writer)))
            }
            #[cfg(feature = "postgres")]
            Location::Server(_) if options.encryption_key.is_some() => Err(crate::Error::invalid(
                "encryption key",
                "only a file can have one, and this queue is on a server",
            )),
            #[cfg(feature = "postgres")]
            Location::Server(url) => {
                let (database, writer) = postgres::Database::open(url, options)?;
                Ok((Self::Postgres(database), Box::new(writer)))
            }
        }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(database) => Some(database.path()),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }

    /// The path, or the URL without its password.
    pub(crate) fn address(&self) -> String {
        match self {
            Self::Sqlite(database) => database.path().display().to_string(),
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => database.address(),
        }
    }

    /// Whether both are the same queue, however differently they were named.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            #[cfg(feature = "postgres")]
            (Self::Postgres(one), Self::Postgres(other)) => one.identity() == other.identity(),
            _ => self.path() == other.path(),
        }
    }

    /// For a queue on a server it is within the `scratch` folder, if there is one.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub(crate) fn coordination_dir(&self, scratch: Option<&Path>) -> CoordinationDir {
        match self {
            Self::Sqlite(database) => CoordinationDir::of(database.path()),
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => CoordinationDir::of_server(database.identity(), scratch),
        }
    }

    pub(crate) fn close_readers(&self) {
        match self {
            Self::Sqlite(database) => database.close_readers(),
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => database.close_readers(),
        }
    }

    /// Reads one snapshot. It blocks, and begins again if a server is lost for a while.
    pub(crate) fn read<T>(&self, read: impl FnMut(&mut dyn Admin) -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(database) => database.read(read),
            #[cfg(feature = "postgres")]
            Self::Postgres(database) => database.read(read),
        }
    }
}
