//! The graph of a run's tasks as its user would draw it, without the internal jobs.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;
use workchain::{LinkedWork, Listing, RunId, WorkId};

use super::{Operations, Task, is_shown};
use crate::{Result, Role};

/// A task with its dependencies in its run's graph.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LinkedTask {
    /// The summary of the task.
    #[serde(flatten)]
    pub task: Task,
    /// The ids of the tasks in this run that this task directly depends on. Nested tasks come after
    /// the task that contains them, and before that task's dependents.
    pub needs: Vec<i64>,
}

struct Links<'a> {
    works: HashMap<WorkId, &'a LinkedWork>,
    /// For each job that contains others: those of them that no other job depends on.
    last_nested: HashMap<WorkId, Vec<WorkId>>,
    ends: HashMap<WorkId, BTreeSet<i64>>,
}

enum Visit<'a> {
    Enter(&'a LinkedWork),
    Leave(WorkId),
}

impl Operations {
    /// Returns all the tasks of a run, however many there are. The oldest comes first, except that
    /// nested tasks directly follow the task that contains them.
    pub async fn run_graph(&self, run: RunId) -> Result<Vec<LinkedTask>> {
        Ok(LinkedTask::all(&self.queue.list_linked(Listing::new(run).limit(usize::MAX)).await?))
    }
}

impl LinkedTask {
    /// Leaves out the internal jobs, and connects the tasks around them. The order is that of
    /// [`Operations::run_graph`].
    pub(super) fn all(works: &[LinkedWork]) -> Vec<Self> {
        let by_id = works.iter().map(|work| (work.id(), work)).collect();
        let mut links = Links { works: by_id, last_nested: HashMap::new(), ends: HashMap::new() };
        let awaited = HashSet::<_>::from_iter(works.iter().flat_map(LinkedWork::parents));
        for work in works.iter().filter(|work| !awaited.contains(&work.id())) {
            if let Some(container) = work.expanded_from() {
                links.last_nested.entry(container).or_default().push(work.id());
            }
        }
        let mut nested = HashMap::<_, Vec<_>>::new();
        for work in works.iter().rev() {
            let container = work.expanded_from().filter(|id| links.works.contains_key(id));
            nested.entry(container).or_default().push(Visit::Enter(work));
        }
        let (mut tasks, mut unvisited) = (Vec::new(), nested.remove(&None).unwrap_or_default());
        while let Some(visit) = unvisited.pop() {
            match visit {
                Visit::Enter(work) => {
                    if links.is_drawn(work) {
                        let needs = Vec::from_iter(links.before(work));
                        tasks.push(Self { task: Task::of(work), needs });
                    }
                    unvisited.push(Visit::Leave(work.id()));
                    unvisited.extend(nested.remove(&Some(work.id())).into_iter().flatten());
                }
                // The ends are found from the inside out, so deep nesting needs no deep recursion.
                Visit::Leave(id) => drop(links.end(id)),
            }
        }
        tasks
    }
}

impl Links<'_> {
    /// An item of `for_each` or a round of `loop` is drawn only until its own tasks are stored.
    fn is_drawn(&self, work: &LinkedWork) -> bool {
        let is_opened =
            Role::of(work) == Role::Task("group") && self.last_nested.contains_key(&work.id());
        (is_shown(work) && !is_opened) || self.works.len() == 1
    }

    fn before(&mut self, work: &LinkedWork) -> BTreeSet<i64> {
        match work.expanded_from().filter(|_| work.parents().is_empty()) {
            Some(container) => self.itself(container),
            None => work.parents().iter().flat_map(|&parent| self.end(parent)).collect(),
        }
    }

    fn itself(&mut self, id: WorkId) -> BTreeSet<i64> {
        match self.works.get(&id).copied() {
            Some(work) if self.is_drawn(work) => [id.into()].into(),
            Some(work) => self.before(work),
            None => BTreeSet::new(),
        }
    }

    /// The last drawn tasks of a job and of all that it contains.
    fn end(&mut self, id: WorkId) -> BTreeSet<i64> {
        if !self.ends.contains_key(&id) {
            let end = match self.last_nested.get(&id).cloned() {
                Some(nested) => nested.into_iter().flat_map(|last| self.end(last)).collect(),
                None => self.itself(id),
            };
            self.ends.insert(id, end);
        }
        self.ends.get(&id).cloned().unwrap_or_default()
    }
}
