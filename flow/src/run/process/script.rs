//! Whether a bash, PowerShell or Python script uses a variable, as far as its text shows.

use crate::text::has_word;

fn plain_reads(name: &str) -> [String; 5] {
    [
        format!("${name}"),
        format!("${{{name}}}"),
        format!("$env:{name}"),
        format!("environ[\"{name}\"]"),
        format!("environ['{name}']"),
    ]
}

/// Whether the script reads the variable in any way, including `${name:-default}`.
pub(crate) fn mentions(script: &str, name: &str) -> bool {
    plain_reads(name).iter().chain([&format!("${{{name}")]).any(|read| has_word(script, read))
}

/// Whether the script assigns a variable of this name.
pub(crate) fn sets_itself(script: &str, name: &str) -> bool {
    const SETTERS: [&str; 8] =
        ["for ", "read ", "mapfile ", "readarray ", "printf -v ", "getopts ", "declare ", "local "];
    let rest =
        plain_reads(name).iter().fold(script.to_owned(), |rest, read| rest.replace(read, ""));
    let is_word_start =
        |start: usize| rest[..start].chars().next_back().is_none_or(|it| " \t\n;(".contains(it));
    let is_assigned = rest
        .match_indices(&format!("{name}="))
        .any(|(start, _)| is_word_start(start) && !rest[..start].ends_with("echo "));
    let sets = |line: &str| {
        SETTERS.iter().any(|it| line.contains(it)) && has_word(line, &format!(" {name}"))
    };
    is_assigned || rest.lines().any(sets)
}

/// Whether the script reads the variable without giving it a default or assigning it.
pub(crate) fn relies_on(script: &str, name: &str) -> bool {
    let has_default =
        [":", "-", "=", "+"].iter().any(|sign| script.contains(&format!("${{{name}{sign}")));
    !has_default
        && !sets_itself(script, name)
        && plain_reads(name).iter().any(|read| has_word(script, read))
}
