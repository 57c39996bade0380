//! Plain values and pure rules. Nothing here does I/O or reads a clock.

mod activity;
mod attempt;
mod backfill;
mod backoff;
mod batching;
pub(crate) mod bounds;
mod chain;
mod clock_record;
mod condition;
mod cron;
mod definition;
mod failed_work;
mod failure;
mod filter;
mod finite;
mod graph;
mod heading;
mod id;
mod info;
mod input_keys;
pub(crate) mod job;
pub(crate) mod json;
mod log;
pub(crate) mod merge;
mod options;
mod overview;
mod plan;
mod position;
mod pruned;
mod receipt;
mod relative_day;
mod row;
mod rules;
mod run_progress;
mod schedule;
mod signal;
mod slots;
mod state;
mod step;
mod tally;
pub(crate) mod time;
mod version;
mod wait;
mod work;
mod workers;

pub use activity::{Activity, Throughput};
pub use attempt::{Attempt, AttemptEnd, CleanUp, Parent, StopReason};
pub use backfill::Backfill;
pub use backoff::Backoff;
pub use batching::Batching;
pub use chain::{Chain, Existing};
pub use condition::Condition;
pub use definition::{Definition, DefinitionInfo, VersionDetail, VersionInfo, VersionWork};
pub use failed_work::FailedWork;
pub use failure::{Failure, Verdict};
pub use filter::{Filter, Listing, Page, RunListing};
pub use graph::{Graph, Node};
pub use id::{RunId, WorkId};
pub use info::{Counts, LinkedWork, RunInfo, WorkDetail, WorkInfo};
pub use job::{DerivedJob, Job};
pub use merge::Merger;
pub use overview::{Backlog, QueueInfo};
pub use position::Position;
pub use receipt::{Enqueued, Receipt, Remaining, Updated};
pub use rules::{Limit, Retention, Scope, WhenFull};
pub use run_progress::RunProgress;
pub use schedule::{Missed, Overlap, Schedule, ScheduleInfo, SlotOutcome, SlotRecord};
pub use signal::{Received, Recipient, Signal, Signalled};
pub use state::State;
pub use step::{PendingStep, StepInfo, StepKind};
pub use tally::When;
pub use wait::Waiting;
pub use work::Work;
pub use workers::{WorkerInfo, WorkerState};

pub(crate) use activity::{ALL_TIME, minute_of};
pub(crate) use backfill::{BackfillRequest, Backfilled};
pub(crate) use backoff::crash_delay;
pub(crate) use clock_record::{ClockRecord, Correction, SMALLEST_STEP};
pub(crate) use definition::{DefinitionRecord, VersionRecord};
pub(crate) use failure::{AttemptError, Retry, error_chain, panic_message};
pub(crate) use id::{LaneId, WorkerId};
pub(crate) use input_keys::Keys;
pub(crate) use json::Json;
pub(crate) use log::Log;
pub(crate) use options::{Expiry, Options};
pub(crate) use plan::{Plan, Planned};
pub(crate) use pruned::PrunedWork;
pub(crate) use row::{
    Edge, Flags, Lane, LaneKey, Origin, OverlapGroup, Owner, Place, RunDetails, RunRow, Saved,
    ValueField, WorkRow,
};
pub(crate) use rules::{QueueRecord, Settings};
pub(crate) use schedule::{Rules, ScheduleRecord, Scheduled};
pub(crate) use signal::StoredSignal;
pub(crate) use slots::{Fired, Slots, Timing};
pub(crate) use state::{Phase, PhaseCounts, Phases, phase};
pub(crate) use step::{ChildResult, StepRecord, WaitRequest};
pub(crate) use tally::{Decision, ParentStatus, Tally};
pub(crate) use time::Millis;
pub(crate) use version::Version;
#[cfg(feature = "postgres")]
pub(crate) use workers::Lease;
pub(crate) use workers::{Registration, WorkFilter, WorkerRecord};

/// For `skip_serializing_if`, so that stored JSON holds only what differs from the defaults.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
