//! Builds the contenders, runs them in turns, and prints the tables.
//!
//!     cargo run --release --manifest-path bench/Cargo.toml -- [peers] [growth] [steady] [flow]
//!
//! With no argument it runs every part. The chart goes to `bench/target/performance.svg`.

mod chart;
mod contenders;
mod flow;
mod growth;
mod peers;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let mut parts: Vec<String> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        parts = ["peers", "growth", "steady", "flow"].map(String::from).into();
    }
    for part in parts {
        match part.as_str() {
            "peers" => peers::report()?,
            "growth" => growth::report()?,
            "steady" => growth::steady_load()?,
            "flow" => flow::report()?,
            other => bail!("there is no part {other:?}: give peers, growth, steady or flow"),
        }
    }
    Ok(())
}
