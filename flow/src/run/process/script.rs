//! Whether a shell or Python script uses a variable, as far as its text shows.

use crate::text::has_word;

fn plain_reads(name: &str) -> [String; 4] {
    [
        format!("${name}"),
        format!("${{{name}}}"),
        format!("environ[\"{name}\"]"),
        format!("environ['{name}']"),
    ]
}

/// In any way, `${name:-default}` included.
pub(super) fn mentions(script: &str, name: &str) -> bool {
    plain_reads(name).iter().chain([&format!("${{{name}")]).any(|read| has_word(script, read))
}

/// Not if it gives the name a default, or sets a variable of its own.
pub(super) fn relies_on(script: &str, name: &str) -> bool {
    let reads = plain_reads(name);
    let rest = reads.iter().fold(script.to_owned(), |rest, read| rest.replace(read, ""));
    let is_set = [format!("{name}="), format!("${{{name}"), format!("for {name} ")]
        .iter()
        .any(|it| rest.contains(it));
    let is_asked = rest.lines().any(|line| line.contains("read ") && has_word(line, name));
    !is_set && !is_asked && reads.iter().any(|read| has_word(script, read))
}
