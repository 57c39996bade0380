//! The seam between the engine's rules and the SQL.
//!
//! A [`Store`] is one open transaction. It reads and writes rows and decides nothing.

mod sqlite;

use std::ops::RangeInclusive;

pub use sqlite::Durability;
pub(crate) use sqlite::{Connection, Database, Effect};

use crate::Result;
use crate::model::{
    Attempt, Edge, Filter, Gate, Json, Lane, LaneId, LaneKey, Millis, Options, Phase, RunId,
    RunRow, ScheduleRecord, Setback, Slot, Work, WorkId, WorkRow,
};

/// The sets of work that the engine reads, each from one range of one index.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Select<'a> {
    /// Ready work of a lane, in the order in which it is to run.
    Ready(LaneId),
    /// Work that time alone changes by this instant, earliest first.
    Waking(Millis),
    /// Work that was delayed by a crash and is due by this instant.
    CrashDelayed(Millis),
    InLane(LaneId, Phase),
    /// Work with a key, in the order in which it is to run. The phase is from held to stopping.
    Keyed(&'a str, LaneId, Phase),
    InLine(RunId, Phase),
    Leaves(RunId),
}

/// The sets of runs that the engine reads.
#[derive(Debug, Clone, Copy)]
pub(crate) enum SelectRuns<'a> {
    /// Runs with this label and a lower id than `before`, newest first.
    Labelled { label: &'a str, before: RunId },
    /// Unfinished runs of a gate, oldest first.
    Gated { gate: Gate, waiting: bool },
    /// The expansions within a run, at any depth.
    Within(RunId),
    /// Runs that finished by `until`, earliest first, from just past `after`.
    Finished { failed: bool, after: (Millis, RunId), until: Millis },
}

/// The sections of the catalog of small records.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Section {
    Settings,
    Queue,
    Worker,
    Definition,
    Version,
    Scheduled,
}

/// The next things that time alone will change.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Agenda {
    pub work: Option<Millis>,
    pub slot: Option<Millis>,
    /// The latest clock reading that a schedule has seen.
    pub seen: Option<Millis>,
}

pub(crate) const NO_LIMIT: usize = usize::MAX;
pub(crate) const ALL_IDS: RangeInclusive<i64> = 0..=i64::MAX;

/// One transaction. Dropping it rolls back.
///
/// SQLite holds one lock for the whole transaction. A store with many writers must instead lock
/// what [`line`](Self::line) and [`run`](Self::run) read.
pub(crate) trait Store {
    /// The number of the last commit that this transaction sees.
    fn version(&self) -> i64;
    /// How many writes it has made.
    fn writes(&self) -> u64;
    fn commit(&mut self) -> Result<()>;
    /// The work that changed after a commit, or `None` if that is too long ago to know.
    fn changes(&mut self, after: i64) -> Result<Option<Vec<WorkId>>>;

    /// The first of `count` ids in a row that were never used.
    fn take_ids(&mut self, count: u32) -> i64;
    fn take_turn(&mut self) -> i64;

    /// Every lane, with counts that include this transaction's writes.
    fn lanes(&self) -> &[Lane];
    fn lane(&self, id: LaneId) -> Result<&Lane>;
    fn lane_for(&mut self, work: &Work) -> Result<LaneId>;
    fn lane_with(&mut self, key: LaneKey) -> Result<LaneId>;
    fn delete_empty_lanes(&mut self) -> Result<()>;

    fn work(&mut self, id: WorkId) -> Result<Option<WorkRow>>;
    fn works(&mut self, select: Select<'_>, limit: usize) -> Result<Vec<WorkRow>>;
    fn find(
        &mut self,
        filter: &Filter,
        within: RangeInclusive<i64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Vec<(WorkId, Phase)>>;
    /// The keys that have work which is held, ready or running.
    fn keys(&mut self) -> Result<Vec<String>>;
    fn insert_work(&mut self, row: WorkRow, parents: &[Edge]) -> Result<()>;
    /// Saves what transitions change. `noticed` says whether watchers are to be told.
    fn save_work(&mut self, row: &mut WorkRow, noticed: bool) -> Result<()>;
    /// Saves what only an update changes: the lane, priority, options and input.
    fn save_request(&mut self, row: &WorkRow, old: &Options) -> Result<()>;
    /// Deletes works with their values, tags, attempts and the edges to their parents.
    fn delete_works(&mut self, ids: RangeInclusive<i64>) -> Result<()>;

    /// In the order declared. A parent may have been pruned.
    fn parents(&mut self, child: WorkId) -> Result<Vec<Edge>>;
    fn children(&mut self, parent: WorkId) -> Result<Vec<Edge>>;
    /// The children of these works that are not among them.
    fn children_beyond(&mut self, ids: RangeInclusive<i64>) -> Result<Vec<WorkId>>;

    fn value(&mut self, row: &WorkRow, slot: Slot) -> Result<Option<Json>>;
    /// The row must be inserted or saved afterwards.
    fn set_value(&mut self, row: &mut WorkRow, slot: Slot, value: Option<&Json>) -> Result<()>;
    fn params(&mut self, run: RunId) -> Result<Option<Json>>;

    /// The latest attempts that went wrong, newest first.
    fn attempts(&mut self, work: WorkId, limit: usize) -> Result<Vec<Attempt>>;
    fn add_attempt(&mut self, work: WorkId, attempt: &Attempt) -> Result<()>;

    /// Read it before saving a change of its work that it is to count.
    fn run(&mut self, id: RunId) -> Result<Option<RunRow>>;
    fn runs(&mut self, select: SelectRuns<'_>, limit: usize) -> Result<Vec<RunRow>>;
    fn insert_run(&mut self, row: &RunRow, params: Option<&Json>) -> Result<()>;
    fn save_run(&mut self, row: &RunRow) -> Result<()>;
    fn delete_run(&mut self, id: RunId) -> Result<()>;

    /// The line of runs that holds a unique name.
    fn line(&mut self, name: &str) -> Result<Option<RunId>>;
    fn set_line(&mut self, name: &str, line: Option<RunId>) -> Result<()>;

    fn record(&mut self, section: Section, name: &str) -> Result<Option<String>>;
    fn records(&mut self, section: Section) -> Result<Vec<(String, String)>>;
    fn set_record(&mut self, section: Section, name: &str, record: Option<&str>) -> Result<()>;

    fn schedule(&mut self, name: &str) -> Result<Option<ScheduleRecord>>;
    /// All schedules, or with `at` those that are due then or have seen a later clock.
    fn schedules(&mut self, at: Option<Millis>) -> Result<Vec<(String, ScheduleRecord)>>;
    fn set_schedule(&mut self, name: &str, record: Option<&ScheduleRecord>) -> Result<()>;
    fn agenda(&mut self) -> Result<Agenda>;

    /// What the database's own check finds wrong with its pages and indexes.
    fn damage(&mut self) -> Result<Vec<String>>;

    /// Runs a handler's own statements, all or none. The inner error is the handler's.
    fn apply(&mut self, effects: &[Effect]) -> Result<Result<(), Setback>>;
}
