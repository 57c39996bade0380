//! The resource stores that come with the crate.

#[cfg(feature = "s3")]
mod s3;
mod web;

#[cfg(feature = "s3")]
pub(crate) use s3::S3;
pub(crate) use web::{Web, WebHdfs};
