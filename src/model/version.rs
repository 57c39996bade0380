//! Which commits a transaction sees.

/// Each commit has a number. With several writers, they do not land in the order of their numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Version {
    /// It sees no commit with this number or a higher one.
    pub next: i64,
    /// Lower numbers that had not landed yet.
    pub open: Vec<i64>,
}

impl Version {
    pub(crate) fn sees(&self, commit: i64) -> bool {
        commit < self.next && !self.open.contains(&commit)
    }
}
