//! Cuts a failing history down to the steps and options that it needs to fail.

use std::time::{Duration, Instant};

use crate::lockstep::{Lockstep, Mismatch};
use crate::op::{Op, Outcome, RunPlan};

/// After this long, the failure is reported as far as it has been cut down.
const BUDGET: Duration = Duration::from_secs(60);

pub async fn shrink(mut history: Vec<Op>, mut mismatch: Mismatch) -> (Vec<Op>, Mismatch) {
    let sort = |mismatch: &Mismatch| mismatch.0.split(':').next().map(str::to_owned);
    let began = Instant::now();
    // Whole stretches first, since each try costs a replay.
    for length in [32, 8] {
        for start in (0..history.len()).step_by(length).rev() {
            let kept = |(place, _): &(usize, &Op)| !(start..start + length).contains(place);
            let candidate = history.iter().enumerate().filter(kept).map(|(_, op)| op.clone());
            let failure = replay(candidate.collect()).await;
            if let Some(failure) = failure.filter(|it| sort(&it.1) == sort(&mismatch)) {
                (history, mismatch) = failure;
            }
        }
    }
    let mut has_shrunk = true;
    while std::mem::take(&mut has_shrunk) {
        for place in (0..history.len()).rev() {
            let mut tried = 0;
            while let Some(simpler) = history.get(place).and_then(|op| simpler(op).nth(tried)) {
                if began.elapsed() > BUDGET {
                    return (history, mismatch);
                }
                let mut candidate = history.clone();
                candidate.splice(place..=place, simpler);
                match replay(candidate).await {
                    Some(failure) if sort(&failure.1) == sort(&mismatch) => {
                        (history, mismatch) = failure;
                        has_shrunk = true;
                    }
                    _ => tried += 1,
                }
            }
        }
    }
    (history, mismatch)
}

/// The steps that were taken, if they end in a mismatch.
async fn replay(history: Vec<Op>) -> Option<(Vec<Op>, Mismatch)> {
    let (mut both, mut taken, mut compared) = (Lockstep::new().await, Vec::new(), Ok(()));
    for op in history {
        if compared.is_ok() && both.can_take(&op) {
            compared = both.step(&op).await;
            taken.push(op);
        }
    }
    both.close().await;
    compared.err().map(|mismatch| (taken, mismatch))
}

/// What could stand in a step's place: nothing, or the step with one thing less.
fn simpler(op: &Op) -> impl Iterator<Item = Option<Op>> + use<> {
    let ops = match op {
        Op::Enqueue(plan) => smaller(plan).into_iter().map(Op::Enqueue).collect(),
        Op::End(name, Outcome::Ok { output, branch, expansion }) => {
            let end = |branch, expansion| {
                Op::End(*name, Outcome::Ok { output: output.clone(), branch, expansion })
            };
            let mut ops = Vec::from_iter(branch.is_some().then(|| end(None, expansion.clone())));
            if let Some(plan) = expansion {
                ops.push(end(branch.clone(), None));
                ops.extend(smaller(plan).into_iter().map(|plan| end(branch.clone(), Some(plan))));
            }
            ops
        }
        Op::Together(ops) if ops.len() == 1 => ops.clone(),
        Op::Together(ops) => (0..ops.len())
            .map(|place| Op::Together([&ops[..place], &ops[place + 1..]].concat()))
            .collect(),
        _ => Vec::new(),
    };
    std::iter::once(None).chain(ops.into_iter().map(Some))
}

fn smaller(plan: &RunPlan) -> Vec<RunPlan> {
    let mut plans = Vec::new();
    let mut with = |change: &dyn Fn(&mut RunPlan)| {
        plans.push(plan.clone());
        change(plans.last_mut().unwrap());
    };
    for (place, work) in plan.works.iter().enumerate().rev() {
        if plan.works.len() > 1 {
            with(&|plan| {
                plan.works.remove(place);
                plan.works.iter_mut().for_each(|it| it.parents.retain(|&it| it != work.name));
            });
        }
        for option in 0..work.options.len() {
            with(&|plan| _ = plan.works[place].options.remove(option));
        }
    }
    if plan.unique.is_some() {
        with(&|plan| plan.unique = None);
    }
    if plan.fail_fast {
        with(&|plan| plan.fail_fast = false);
    }
    plans
}
