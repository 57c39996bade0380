//! The resource stores that come with the crate.

#[cfg(feature = "aws")]
mod s3;
mod web;

#[cfg(feature = "aws")]
pub(crate) use s3::S3;
pub(crate) use web::{Web, WebHdfs};
