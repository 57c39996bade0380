//! Nouns in the singular or the plural, for messages.

/// Returns the noun in the form that fits the count, such as `rows` for 2.
pub(crate) fn noun_for(count: u64, noun: &str) -> String {
    format!("{noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns the count with its noun, such as `2 rows`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {}", noun_for(count, noun))
}
