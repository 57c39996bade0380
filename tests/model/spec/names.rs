//! Enqueueing, and the table of unique names.

use workchain::{Enqueued, Existing, State};

use super::{Model, Run, Work};
use crate::op::{Name, RunPlan};

impl Model {
    pub fn enqueue(&mut self, plan: &RunPlan) -> Enqueued {
        let (outcome, leaves) = match plan.unique {
            Some((unique, existing)) => self.make_way(unique, existing),
            None => (Enqueued::Stored, Vec::new()),
        };
        if outcome != Enqueued::Kept {
            let run = Run {
                unique: plan.unique.map(|(unique, _)| unique),
                fail_fast: plan.fail_fast,
                coalesces: matches!(plan.unique, Some((_, Existing::Coalesce))),
                has_started: false,
                cancelled_whole: false,
                finished_at: None,
            };
            self.runs.insert(plan.works[0].name, run);
            self.add(plan, plan.works[0].name, None, &leaves);
        }
        self.settle();
        outcome
    }

    pub fn unique_name(&self, work: &Work) -> Option<&'static str> {
        self.runs[&work.run].unique.filter(|_| work.holds_name)
    }

    pub(super) fn under(&self, unique: &str) -> Vec<Name> {
        self.those(|work| self.unique_name(work) == Some(unique))
    }

    /// Returns the parents that the new run gets.
    fn make_way(&mut self, unique: &str, existing: Existing) -> (Enqueued, Vec<Name>) {
        let named = self.under(unique);
        let live: Vec<_> = named.iter().copied().filter(|it| self.works[it].is_live()).collect();
        let leaves = self.leaves(&named);
        let has_dead_leaf = leaves.iter().any(|leaf| self.works[leaf].is_dead());
        match existing {
            Existing::Keep if !live.is_empty() => (Enqueued::Kept, Vec::new()),
            Existing::Append | Existing::AppendOrReplace
                if !named.is_empty() && (existing == Existing::Append || !has_dead_leaf) =>
            {
                (Enqueued::Appended, leaves)
            }
            Existing::AppendOrReplace if !live.is_empty() => {
                self.reached.push("dead work dropped from a name");
                for name in named {
                    self.work(name).holds_name = !self.works[&name].is_dead();
                }
                let mut last = self.leaves(&self.under(unique));
                last.retain(|it| live.contains(it));
                (Enqueued::Appended, last)
            }
            _ => {
                let stays = |run: Name| {
                    existing == Existing::Coalesce
                        && self.runs[&run].has_started
                        && live.iter().any(|it| self.works[it].run == run)
                };
                let goes: Vec<_> =
                    named.into_iter().filter(|it| !stays(self.works[it].run)).collect();
                let mut outcome = Enqueued::Stored;
                for name in goes {
                    self.work(name).holds_name = false;
                    if live.contains(&name) {
                        outcome = Enqueued::Replaced;
                        self.run(self.works[&name].run).cancelled_whole = true;
                        self.finish(name, State::Cancelled, None);
                    }
                }
                self.settle();
                (outcome, Vec::new())
            }
        }
    }

    /// An expansion is part of the work that added it, so it has no leaves of its own.
    fn leaves(&self, among: &[Name]) -> Vec<Name> {
        let is_leaf = |&name: &Name| {
            self.works[&name].owner.is_none()
                && !self.children(name).iter().any(|child| among.contains(child))
        };
        among.iter().copied().filter(is_leaf).collect()
    }

    /// Whether an earlier run of its name keeps it from starting.
    pub(super) fn is_fenced(&self, work: &Work) -> bool {
        let run = &self.runs[&work.run];
        self.works.values().any(|other| {
            run.unique.is_some()
                && other.run < work.run
                && self.runs[&other.run].unique == run.unique
                && (other.is_stopping() || run.coalesces && other.is_live())
        })
    }
}
