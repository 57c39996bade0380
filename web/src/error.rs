//! Why a request was not done.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use workchain::Error;

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

/// Why a request was refused or failed.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[schema(as = Refusal)]
pub(crate) struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// The error message. It names the field, parameter or header that is wrong.
    pub error: String,
    /// Set if `error` begins with the name of a field. It is the message without that name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Set if the request only lacks a confirmation. To confirm, send the request again with these
    /// fields added.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub confirm: Option<Box<Value>>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string(), reason: None, confirm: None }
    }

    fn of_field(status: StatusCode, field: &str, why: impl std::fmt::Display) -> Self {
        Self { reason: Some(why.to_string()), ..Self::new(status, format!("{field}: {why}")) }
    }

    pub(crate) fn conflict(field: &str, why: impl std::fmt::Display) -> Self {
        Self::of_field(StatusCode::CONFLICT, field, why)
    }

    /// The error for a request that will be carried out if it is sent again with this value of
    /// `field`.
    pub(crate) fn unconfirmed(field: &str, value: impl Into<Value>, effect: String) -> Self {
        let confirm = Some(Box::new(json!({ field: value.into() })));
        Self { confirm, ..Self::conflict(field, effect) }
    }

    pub(crate) fn invalid(field: &str, why: impl std::fmt::Display) -> Self {
        Self::of_field(StatusCode::BAD_REQUEST, field, why)
    }

    pub(crate) fn forbidden(error: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub(crate) fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub(crate) fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    /// Prefixes the error with the field's name, if the request was at fault.
    pub(crate) fn of(self, field: &str) -> Self {
        match self.status {
            StatusCode::BAD_REQUEST => Self::invalid(field, self.error),
            _ => self,
        }
    }
}

/// The response has no body yet. The guard adds one, as JSON or as a page.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self), ()).into_response()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let missing =
            |what| Self::not_found(format!("there is no {what}; it may have been pruned"));
        let status = match &error {
            Error::UnknownRun(run) => return missing(format!("run {run}")),
            Error::UnknownWork(task) => return missing(format!("task {task}")),
            Error::UnknownName { what: "parameter", .. }
            | Error::Invalid { .. }
            | Error::TooLarge { .. }
            | Error::TooDeep { .. } => StatusCode::BAD_REQUEST,
            Error::UnknownName { .. } => StatusCode::NOT_FOUND,
            Error::NotRetryable { .. }
            | Error::NameHeld(_)
            | Error::Changed { .. }
            | Error::Disabled(_)
            | Error::Refused(_)
            | Error::Superseded(_)
            | Error::Moved(_) => StatusCode::CONFLICT,
            Error::QueueFull { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::Busy | Error::Unreachable { .. } => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, with_causes(error))
    }
}

impl From<workchain_flow::Error> for ApiError {
    fn from(error: workchain_flow::Error) -> Self {
        match error {
            workchain_flow::Error::Queue(error) => error.into(),
            workchain_flow::Error::InvalidWorkflow(problems) => {
                let lines =
                    problems.iter().map(|it| format!("line {}: {}", it.place().0, it.message()));
                Self::new(StatusCode::BAD_REQUEST, Vec::from_iter(lines).join("; "))
            }
            error @ workchain_flow::Error::NotAsking { .. } => {
                Self::new(StatusCode::CONFLICT, error)
            }
            error @ workchain_flow::Error::Io { .. } => Self::internal(with_causes(error)),
            other => Self::new(StatusCode::BAD_REQUEST, other),
        }
    }
}

impl From<askama::Error> for ApiError {
    fn from(error: askama::Error) -> Self {
        Self::internal(error)
    }
}

fn with_causes(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}
