//! Finding the outputs of a task's ancestors, by way of its parents alone.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use workchain::{Context, Queue, Result, State, WorkId};

use crate::file::{Flaw, Outcome, Values};

/// Each name with the work that set it last, and its value.
#[derive(Debug, Default)]
pub(super) struct Inherited {
    pub origins: BTreeMap<String, WorkId>,
    pub values: Values,
    pub flaws: BTreeMap<String, Flaw>,
}

pub(super) async fn from_ancestors(context: &Context, queue: &Queue) -> Result<Inherited> {
    let (mut candidates, mut seen) = (BTreeSet::new(), HashSet::new());
    let mut found = context.parents().await?;
    let mut ids: Vec<WorkId> = found.iter().map(|parent| parent.id()).collect();
    while !ids.is_empty() {
        for work in found.iter().filter(|work| work.state() == State::Succeeded) {
            let Outcome { outputs, upstream, flaws } =
                work.output::<Option<_>>()?.unwrap_or_default();
            candidates.extend(upstream.into_iter().map(|(name, id)| (id, name)));
            candidates
                .extend(outputs.into_keys().chain(flaws.into_keys()).map(|name| (work.id(), name)));
            seen.insert(work.id());
        }
        // Work that did not succeed has passed nothing on, so the walk goes on behind it.
        let mut behind = Vec::new();
        for id in ids.into_iter().filter(|&id| seen.insert(id)) {
            behind.extend(queue.get(id).await?.iter().flat_map(|work| work.parents()));
        }
        ids = behind;
        found =
            if ids.is_empty() { Vec::new() } else { queue.outputs(ids.iter().copied()).await? };
    }
    read(queue, candidates).await
}

pub(super) async fn from_origins(
    queue: &Queue,
    origins: &BTreeMap<String, WorkId>,
) -> Result<Inherited> {
    read(queue, origins.iter().map(|(name, &id)| (id, name.clone())).collect()).await
}

async fn read(queue: &Queue, candidates: BTreeSet<(WorkId, String)>) -> Result<Inherited> {
    let mut inherited = Inherited::default();
    if candidates.is_empty() {
        return Ok(inherited);
    }
    let ids: BTreeSet<WorkId> = candidates.iter().map(|(id, _)| *id).collect();
    for work in queue.outputs(ids).await? {
        let outcome: Outcome = work.output::<Option<_>>()?.unwrap_or_default();
        for (name, value) in outcome.outputs {
            let key = (work.id(), name);
            if candidates.contains(&key) {
                inherited.origins.insert(key.1.clone(), work.id());
                inherited.flaws.remove(&key.1);
                inherited.values.insert(key.1, value);
            }
        }
        for (name, flaw) in outcome.flaws {
            let key = (work.id(), name);
            if candidates.contains(&key)
                && (flaw == Flaw::Masked || !inherited.values.contains_key(&key.1))
            {
                inherited.origins.insert(key.1.clone(), work.id());
                inherited.flaws.insert(key.1, flaw);
            }
        }
    }
    Ok(inherited)
}
