//! An error as a page gets it.

use serde::Serialize;
use workchain::ErrorKind;

#[derive(Debug, Serialize)]
pub(crate) struct Error {
    /// The name of an [`ErrorKind`].
    kind: String,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind: format!("{kind:?}"), message }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }
}

impl From<workchain::Error> for Error {
    fn from(error: workchain::Error) -> Self {
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
        Self::new(error.kind(), format!("{error}{}", cause.unwrap_or_default()))
    }
}
