//! Random histories, run on the real queue and on a model of the documented behaviour.
//!
//! - `cargo test --test model` runs a quick round.
//! - `WORKCHAIN_LONG=1 cargo test --release --test model` runs 1,000,000 operations.
//! - `WORKCHAIN_SEED=n` runs the one history that a failure names.

mod generate;
mod lockstep;
mod op;
mod reached;
mod real;
mod shrink;
mod spec;

use generate::Generator;
use lockstep::{Lockstep, Mismatch};
use op::Op;
use reached::Reached;

const STEPS_PER_HISTORY: u64 = 100;
const QUICK_OPERATIONS: u64 = 3_000;
const LONG_OPERATIONS: u64 = 1_000_000;

#[tokio::test]
async fn the_engine_behaves_as_the_model_does() {
    let mut reached = Reached::default();
    if let Ok(seed) = std::env::var("WORKCHAIN_SEED") {
        return expect_agreement(seed.parse().expect("a number"), &mut reached).await;
    }
    if let Ok(range) = std::env::var("SURVEY") {
        // SURVEY
        let v: Vec<u64> = range.split(' ').map(|x| x.parse().unwrap()).collect(); // SURVEY
        let mut fails = Vec::new(); // SURVEY
        for seed in v[0]..v[1] {
            if let Err((h, m)) = run(seed, &mut reached).await {
                fails.push((seed, h, m));
            }
        } // SURVEY
        println!("{} failed; missing {:?}", fails.len(), reached.missing());
        for f in &fails {
            println!("seed {} len {} {}", f.0, f.1.len(), f.2.0);
        }
        fails.sort_by_key(|f| f.1.len()); // SURVEY
        let began = std::time::Instant::now(); // SURVEY
        for (seed, h, m) in fails {
            if began.elapsed().as_secs() >= v[2] {
                continue;
            }
            let (h, m) = shrink::shrink(h, m).await;
            println!(
                "== seed {seed} {}\n{}",
                m.0,
                listed(&h)
                    .replace("as_chain: true, ", "")
                    .replace("as_chain: false, ", "")
                    .replace(", fail_fast: false", "")
                    .replace("unique: None", "")
                    .replace(", branch: None", "")
                    .replace(", expansion: None", "")
                    .replace("RunPlan { works: ", "{")
            );
        } // SURVEY
        return; // SURVEY
    } // SURVEY
    let is_long = std::env::var_os("WORKCHAIN_LONG").is_some();
    let operations = if is_long { LONG_OPERATIONS } else { QUICK_OPERATIONS };
    for seed in 0..operations / STEPS_PER_HISTORY {
        expect_agreement(seed, &mut reached).await;
    }
    println!("{operations} operations reached {reached:#?}");
    assert_eq!(reached.missing(), [""; 0], "the round never reached these");
}

async fn expect_agreement(seed: u64, reached: &mut Reached) {
    let Err((history, mismatch)) = run(seed, reached).await else { return };
    println!("WORKCHAIN_SEED={seed} fails: {}\n{}", mismatch.0, listed(&history));
    let (history, mismatch) = shrink::shrink(history, mismatch).await;
    panic!("WORKCHAIN_SEED={seed} fails. Cut down: {}\n{}", mismatch.0, listed(&history));
}

async fn run(seed: u64, reached: &mut Reached) -> Result<(), (Vec<Op>, Mismatch)> {
    let (mut generator, mut both) = (Generator::new(seed), Lockstep::new().await);
    let mut history = Vec::new();
    while (history.len() as u64) < STEPS_PER_HISTORY {
        let op = generator.next(&both.model);
        if both.can_take(&op) {
            let compared = both.step(&op).await;
            history.push(op);
            if let Err(mismatch) = compared {
                return Err((history, mismatch));
            }
        }
    }
    reached.note(&history, &both.model.reached);
    Ok(())
}

fn listed(history: &[Op]) -> String {
    history.iter().map(|op| format!("  {op:?}\n")).collect()
}
