//! Workflows through the crate's public API, on a queue with a fake clock.
//!
//! "Report N" is a bug of Apache DolphinScheduler, by its number in that tracker. The ignored tests
//! need the servers that `.ci/servers` starts.
//!
//! The modules that are only for Unix run bash and its tools. `cli/tests/everywhere.rs` runs programs on any system.

#[cfg(unix)]
mod alerts;
#[cfg(unix)]
mod approvals;
mod checks;
mod databases;
mod deploying;
mod drafts;
#[cfg(unix)]
mod environment;
mod http;
#[cfg(unix)]
mod imports;
#[cfg(unix)]
mod logic;
mod near_misses;
mod passwords;
#[cfg(unix)]
mod planning;
#[cfg(unix)]
mod processes;
mod remote;
#[cfg(unix)]
mod resources;
#[cfg(unix)]
mod scripts;
#[cfg(unix)]
mod shapes;
#[cfg_attr(not(unix), allow(dead_code))]
mod support;
#[cfg(unix)]
mod triggers;
#[cfg(unix)]
mod up_to_date;
#[cfg(unix)]
mod values;
#[cfg(unix)]
mod waits;
