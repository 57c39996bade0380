//! Random histories, run on the real queue and on a model of the documented behaviour.
//!
//! - `cargo test --test model` runs a quick round.
//! - `WORKCHAIN_LONG=1 cargo test --release --test model` runs 1,000,000 operations, and 200,000
//!   more in histories that have updates and shared commits, and 120,000 on jobs of steps.
//! - `WORKCHAIN_SEED=n` runs the one history that a failure names, and `m..n` runs those seeds.
//! - `WORKCHAIN_CHECK_EVERY=n` checks the file after every nth step. States are still compared after each.
//! - `RUST_TEST_THREADS=n` runs that many histories at once.
//! - `WORKCHAIN_TEST_STORE=postgres://...` runs them on that server.

mod generate;
mod lockstep;
mod op;
mod reached;
mod real;
mod shrink;
mod spec;
mod steps;

use std::sync::Mutex;

use generate::{FIRST_CROWDED_SEED, Generator};
use lockstep::{Lockstep, Mismatch};
use op::Op;
use reached::Reached;

const STEPS_PER_HISTORY: u64 = 100;
const QUICK_OPERATIONS: u64 = 2_500;
const LONG_OPERATIONS: u64 = 1_000_000;

fn chosen_seeds() -> Option<std::ops::Range<u64>> {
    let chosen = std::env::var("WORKCHAIN_SEED").ok()?;
    let seed = |text: &str| text.parse::<u64>().expect("WORKCHAIN_SEED is n or m..n");
    Some(match chosen.split_once("..") {
        Some((first, end)) => seed(first)..seed(end),
        None => seed(&chosen)..seed(&chosen) + 1,
    })
}

fn is_long() -> bool {
    std::env::var_os("WORKCHAIN_LONG").is_some_and(|on| !on.is_empty() && on != "0")
}

#[test]
fn the_engine_behaves_as_the_model_does() {
    if let Some(seeds) = chosen_seeds() {
        round(seeds);
        return;
    }
    let operations = if is_long() { LONG_OPERATIONS } else { QUICK_OPERATIONS };
    let histories = operations / STEPS_PER_HISTORY;
    let reached = round((0..histories).chain((FIRST_CROWDED_SEED..).take(histories as usize / 5)));
    println!("{reached:?}");
    assert_eq!(reached.missing(), [""; 0], "the round never reached these");
}

/// This same binary again, with its queues on the server.
#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn it_does_on_postgres_too() {
    let server = std::env::var("WORKCHAIN_TEST_POSTGRES").expect("run it under .ci/servers");
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(again.env("WORKCHAIN_TEST_STORE", server).status().unwrap().success());
}

/// This same binary again, with every cancel, retry and pause taken in steps.
#[test]
fn it_does_in_bulk_changes_too() {
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["the_engine_behaves", "steps_behave"]).env("WORKCHAIN_BULK", "1");
    let seeds = std::env::var("WORKCHAIN_SEED").unwrap_or("0..25".into());
    assert!(again.env("WORKCHAIN_SEED", seeds).status().unwrap().success());
}

/// Shares the histories among the cores, and panics at the first that fails.
fn round(seeds: impl Iterator<Item = u64>) -> Reached {
    let (seeds, reached) = (Mutex::new(Vec::from_iter(seeds).into_iter()), Mutex::default());
    let next_seed = || seeds.lock().unwrap().next();
    let work_through = || {
        // One thread for the test and the handlers: `Real` relies on that.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        while let Some(seed) = next_seed() {
            let Err((history, mismatch)) = runtime.block_on(run(seed, &reached)) else { continue };
            *seeds.lock().unwrap() = Default::default();
            println!("WORKCHAIN_SEED={seed} fails. {}\n{}", mismatch.0, listed(&history));
            let (history, mismatch) = runtime.block_on(shrink::shrink(history, mismatch));
            panic!("WORKCHAIN_SEED={seed} fails. Cut down: {}\n{}", mismatch.0, listed(&history));
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let allowed = std::env::var("RUST_TEST_THREADS").ok().and_then(|count| count.parse().ok());
    std::thread::scope(|threads| {
        for _ in 0..allowed.unwrap_or(cores) {
            threads.spawn(work_through);
        }
    });
    reached.into_inner().unwrap()
}

async fn run(seed: u64, reached: &Mutex<Reached>) -> Result<(), (Vec<Op>, Mismatch)> {
    let (mut generator, mut both) = (Generator::new(seed), Lockstep::new().await);
    let (mut history, mut compared) = (Vec::new(), Ok(()));
    while compared.is_ok() && (history.len() as u64) < STEPS_PER_HISTORY {
        let op = generator.next(&both.model);
        if both.can_take(&op) {
            compared = both.step(&op).await;
            history.push(op);
        }
    }
    reached.lock().unwrap().note(&history, &both.model.reached);
    both.close().await;
    compared.map_err(|mismatch| (history, mismatch))
}

fn listed(history: &[Op]) -> String {
    history.iter().map(|op| format!("  {op:?}\n")).collect()
}
