//! Reading what an earlier run has left for a run of only some tasks.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use workchain::{Filter, Listing, Queue, RunInfo, State};

use crate::file::{Outcome, REUSED, Reused, RunContext, Step};
use crate::run::Files;
use crate::{Result, Role};

pub(super) struct Earlier {
    pub run: RunInfo,
    pub given: BTreeMap<String, Value>,
    /// The names of the run folders that the new run can copy.
    pub folders: Vec<String>,
    /// What became of each task that has finished, in that run or in the one that it built on.
    pub tasks: HashMap<String, Reused>,
}

impl Earlier {
    pub(super) async fn read(queue: &Queue, run: RunInfo) -> Result<Self> {
        let run_context: RunContext = queue.params(run.id()).await?;
        let own = Listing::new(Filter::all().ids(run.works())).limit(usize::MAX);
        let (mut tasks, files) = (HashMap::new(), Files::of(queue));
        for work in queue.list(own).await? {
            let mut reused = match (Role::of(&work), work.state()) {
                _ if work.kind() == REUSED => {
                    let step = queue.get(work.id()).await?.map(|work| work.input::<Step>());
                    step.transpose()?.and_then(|step| step.reused).unwrap_or_default()
                }
                (Role::Task(_), State::Succeeded) => {
                    let Outcome { outputs, flaws, .. } =
                        queue.output::<Option<_>>(work.id()).await?.unwrap_or_default();
                    let outcome = Outcome { outputs, flaws, ..Outcome::default() };
                    Reused { end: Some((run.id(), State::Succeeded)), outcome, is_excused: false }
                }
                (Role::Task(_), state) if state.is_finished() => Reused {
                    end: Some((run.id(), state)),
                    is_excused: work.is_excused(),
                    ..Reused::default()
                },
                _ => continue,
            };
            files.hand_on(&mut reused.outcome.outputs, &run, &run_context);
            tasks.insert(work.label().to_owned(), reused);
        }
        let folders = files.folders_to_copy(&run, &run_context);
        let given = run_context.given.into_iter().filter(|(_, value)| !value.is_null()).collect();
        Ok(Self { run, given, folders, tasks })
    }
}
