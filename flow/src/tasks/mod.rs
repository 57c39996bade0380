//! The task types that come with the crate.

mod approval;
#[cfg(feature = "http")]
mod http;
mod nested;
mod procedure;
mod programs;
mod quality;
mod repeating;
mod shell;
mod sql;
mod switch;
mod wait;
mod windows_shells;

pub(crate) use approval::Approval;
#[cfg(feature = "http")]
pub(crate) use http::Http;
pub(crate) use nested::{End, Group};
pub(crate) use procedure::Procedure;
pub(crate) use programs::{Command, Java, Python};
pub(crate) use quality::Quality;
pub(crate) use repeating::{Next, labels_of_items};
pub(crate) use shell::Shell;
pub(crate) use sql::Sql;
pub(crate) use switch::Switch;
pub(crate) use wait::Wait;
pub(crate) use windows_shells::{Cmd, PowerShell};
