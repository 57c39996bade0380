//! The order of tasks: each after those that it needs, and otherwise as in the file.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashSet};

/// The indexes of all tasks in that order, or a cycle of tasks that each need the next.
pub(super) fn sorted(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut unmet: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut followers = vec![Vec::new(); needs.len()];
    for (task, needed) in needs.iter().enumerate() {
        needed.iter().for_each(|&need| followers[need].push(task));
    }
    let mut ready: BinaryHeap<_> =
        (0..needs.len()).filter(|&task| unmet[task] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(task)) = ready.pop() {
        order.push(task);
        for &follower in &followers[task] {
            unmet[follower] -= 1;
            ready.extend((unmet[follower] == 0).then_some(Reverse(follower)));
        }
    }
    let Some(mut task) = unmet.iter().position(|&left| left > 0) else { return Ok(order) };
    let (mut path, mut met_at) = (Vec::new(), vec![None; needs.len()]);
    loop {
        if let Some(start) = met_at[task].replace(path.len()) {
            return Err(path.split_off(start));
        }
        path.push(task);
        task = needs[task].iter().copied().find(|&need| unmet[need] > 0).unwrap_or(task);
    }
}

/// Has each reader need the writer that it is paired with, unless the `needs` put the reader first.
pub(super) fn add_implied(needs: &mut [Vec<usize>], pairs: &BTreeSet<(usize, usize)>) {
    let Ok(order) = sorted(needs) else { return };
    let mut places = vec![0; needs.len()];
    order.iter().enumerate().for_each(|(place, &task)| places[task] = place);
    let comes_first = |reader: usize, writer: usize| {
        let (mut unvisited, mut seen) = (vec![writer], HashSet::new());
        while let Some(task) = unvisited.pop() {
            if task == reader {
                return true;
            } else if places[task] > places[reader] && seen.insert(task) {
                unvisited.extend(&needs[task]);
            }
        }
        false
    };
    let known: HashSet<_> = needs
        .iter()
        .zip(0..)
        .flat_map(|(all, task)| all.iter().map(move |&it| (task, it)))
        .collect();
    let implied = pairs.iter().filter(|pair| !known.contains(pair) && !comes_first(pair.0, pair.1));
    for &(reader, writer) in Vec::from_iter(implied) {
        needs[reader].push(writer);
    }
}
