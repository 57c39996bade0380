//! The program, as a user runs it.
#![cfg(unix)]

mod adding;
mod bulk;
mod commands;
mod definitions;
mod developing;
mod docs;
mod editing;
#[cfg(feature = "aws")]
mod engines;
#[cfg(target_os = "linux")]
mod full_disk;
mod importing;
mod overview;
#[cfg(feature = "postgres")]
mod postgres;
mod released;
mod reporting;
mod restore;
mod serve;
mod steps;
mod stopping;
mod support;
mod terminal;
#[cfg(all(feature = "email", feature = "http"))]
mod tls;
mod triggers;
