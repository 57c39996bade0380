//! The program, as a user runs it.
#![cfg(unix)]

mod commands;
mod definitions;
mod docs;
mod stopping;
mod support;
mod terminal;
