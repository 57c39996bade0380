//! An error as a language gets it.

use std::fmt;

use workchain::{ErrorKind, StopReason};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call has failed.
#[derive(Debug, Clone)]
pub enum Error {
    /// The queue's own error.
    Queue(workchain::Error),
    /// The handler has been told to stop.
    Stopped(StopReason),
    /// The request is wrong.
    Invalid(String),
}

impl Error {
    /// The name of its [`ErrorKind`], or `Stopped`.
    pub fn kind(&self) -> String {
        match self {
            Self::Queue(error) => format!("{:?}", error.kind()),
            Self::Stopped(_) => "Stopped".to_owned(),
            Self::Invalid(_) => format!("{:?}", ErrorKind::InvalidInput),
        }
    }

    pub(crate) fn of_failure(failure: &workchain::Failure) -> Self {
        let stopped = || failure.find().cloned().map(Self::Stopped);
        let own = failure.find().cloned().map(Self::Queue).or_else(stopped);
        own.unwrap_or_else(|| Self::Invalid(format!("{failure:?}")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(error) => match std::error::Error::source(error) {
                Some(cause) => write!(f, "{error}: {cause}"),
                None => error.fmt(f),
            },
            Self::Stopped(reason) => reason.fmt(f),
            Self::Invalid(message) => f.write_str(message),
        }
    }
}

impl From<workchain::Error> for Error {
    fn from(error: workchain::Error) -> Self {
        Self::Queue(error)
    }
}

impl From<StopReason> for Error {
    fn from(reason: StopReason) -> Self {
        Self::Stopped(reason)
    }
}
