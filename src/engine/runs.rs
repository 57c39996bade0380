//! Reading whole runs: pages of them, and the chain that one was made from.

use super::look::{self, whole_run};
use crate::model::{
    Chain, Filter, Json, Origin, Plan, Planned, RunId, RunInfo, RunListing, Slot, State, Work,
    bounds,
};
use crate::store::{SelectRuns, Store};
use crate::{Error, Result};

pub(crate) fn list(store: &mut dyn Store, listing: &RunListing) -> Result<Vec<RunInfo>> {
    bounds::check_positive("page limit", listing.limit)?;
    let (signs, mut before, mut runs) = (signs_of(listing), listing.before, Vec::new());
    while runs.len() < listing.limit {
        let group = match &listing.label {
            Some(label) => {
                store.runs(SelectRuns::Labelled { label, before }, 1)?.pop().map(|run| run.id)
            }
            None => match store.find(&signs, 0..=before.0, true, 1)?.pop() {
                Some((id, _)) => store.work(id)?.map(|row| row.group()),
                None => None,
            },
        };
        let Some(group) = group else { break };
        let is_wanted = |run: &RunInfo| {
            listing.states.as_ref().is_none_or(|states| states.contains(&run.state))
        };
        runs.extend(look::run(store, group)?.filter(is_wanted));
        before = group;
    }
    Ok(runs)
}

/// Work that every wanted run has, so that the search passes over most of the others.
fn signs_of(listing: &RunListing) -> Filter {
    match &listing.states {
        Some(states) if !states.contains(&State::Succeeded) => {
            states.iter().fold(Filter::all(), |signs, &state| {
                if state.is_finished() { signs.state(state) } else { signs.unfinished() }
            })
        }
        _ => Filter::all(),
    }
}

pub(crate) fn params(store: &mut dyn Store, id: RunId) -> Result<Option<Json>> {
    whole_run(store, id)?;
    store.params(id)
}

pub(crate) fn chain(store: &mut dyn Store, id: RunId) -> Result<Chain> {
    let run = whole_run(store, id)?;
    let mut plan = Plan { fail_fast: run.details().fail_fast, ..Plan::default() };
    for id in run.works() {
        let row = store.work(id)?.ok_or(Error::UnknownWork(id))?;
        let input = store.value(&row, Slot::Input)?;
        let work = Work::of_stored(&row, &store.lane(row.lane)?.key, input);
        let edges = store.parents(id)?.into_iter().map(|edge| edge.work.0);
        let within = edges.filter(|parent| run.ids().contains(parent));
        let parents = within.map(|parent| (parent - run.ids().start()) as u32).collect();
        plan.nodes.push(Planned { work, parents, has_children: false });
    }
    let params = store.params(id)?;
    let origin = run.details().origin.clone().map(|origin| Origin { schedule: None, ..origin });
    Ok(plan.into_chain().with_heading(|heading| {
        (heading.label, heading.params, heading.origin) = (run.label, params, origin);
    }))
}
