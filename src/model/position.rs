//! Where a work is moved to among the work that waits with it.

use super::WorkId;

/// A place among the due work of one named queue, for [`Queue::reorder`](crate::Queue::reorder).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Position {
    /// Ahead of all the others.
    First,
    /// Behind all the others.
    Last,
    /// Just ahead of this work.
    AheadOf(WorkId),
    /// Just behind this work.
    Behind(WorkId),
}
