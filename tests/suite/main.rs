//! The library through its public API, in one binary to save linking.
//!
//! "Case N" is a behaviour of Android's WorkManager. Where we differ on purpose, the test's name
//! or comment has the word DEPARTURE. "Report" marks a bug that some other queue has had.

mod api;
mod bad_input;
mod chains;
mod conditions;
mod cron;
mod definitions;
mod dependents;
mod dynamic;
mod found_by_model;
mod inputs;
mod limits;
mod looking;
mod processes;
mod pruning;
mod reserving;
mod results;
mod retry;
mod runs;
mod scale;
mod schedules;
mod stopping;
mod support;
mod transactions;
mod turns;
mod unique;
mod update;
mod writes;
