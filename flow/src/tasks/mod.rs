//! The task types that come with the crate.

mod holding;
#[cfg(feature = "http")]
mod http;
mod procedure;
mod programs;
mod quality;
mod repeating;
mod sql;
mod switch;
mod wait;
mod window;

pub(crate) use holding::{End, Group};
#[cfg(feature = "http")]
pub(crate) use http::Http;
pub(crate) use procedure::Procedure;
pub(crate) use programs::{Command, Java, Python, Shell};
pub(crate) use quality::Quality;
pub(crate) use repeating::Next;
pub(crate) use sql::Sql;
pub(crate) use switch::Switch;
pub(crate) use wait::Wait;
