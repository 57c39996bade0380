//! The library under kills, power cuts, failing disks and a hostile world, through its public API.
//!
//! `cargo test --test faults` runs quick rounds, and
//! `WORKCHAIN_LONG=1 cargo test --release --test faults` the long ones. A harness that fails prints
//! its seed, and `WORKCHAIN_SEED` makes the same choices again.

mod cron_checks;
mod cron_fuzz;
mod disk;
mod durable;
mod files;
mod fixtures;
#[cfg(feature = "postgres")]
mod fixtures_postgres;
#[cfg(unix)]
mod forks;
mod io_faults;
mod kills;
mod limits;
mod meanings;
#[cfg(target_os = "linux")]
mod mounts;
mod power_cuts;
mod restore;
mod round;
#[cfg(target_os = "linux")]
mod shared_folders;
mod stale_logs;
#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
#[path = "../suite/support/mod.rs"]
mod support;
mod vfs;
mod views;
mod worker_ends;
mod workload;
mod world;
