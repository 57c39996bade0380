//! The sizes at which a change becomes a bulk change, and is divided into steps.

/// How much one transaction may do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BulkSizes {
    /// A change that reads more jobs than this becomes a bulk change.
    pub reads_at_once: usize,
    pub works_in_step: usize,
    /// How many children one visit tells of a change. It marks the others.
    pub children_in_visit: usize,
    /// Whether jobs are claimed between the steps.
    pub claims_meanwhile: bool,
}

impl BulkSizes {
    pub(crate) const USUAL: Self = Self {
        reads_at_once: 4096,
        works_in_step: 2048,
        children_in_visit: 256,
        claims_meanwhile: true,
    };
    /// For tests that take every change through the steps, and expect what one commit would give.
    pub(crate) const SMALLEST: Self =
        Self { reads_at_once: 0, works_in_step: 2, children_in_visit: 1, claims_meanwhile: false };
}
