//! Quoting the words of a command that a person is to type.

/// Quotes one word for this system's own shell.
///
/// On Windows, both cmd and PowerShell read the result. If no quoting suits both, it is PowerShell's.
pub fn native_quoted(word: &str) -> String {
    match cfg!(windows) {
        true => windows_quoted(word),
        false => posix_quoted(word),
    }
}

/// Quotes one word for a POSIX shell, even on Windows.
pub fn posix_quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or(word.into()).into_owned()
}

/// The line that runs a program with its arguments in this system's own shell.
pub(crate) fn native_command(words: &[String]) -> String {
    let line = Vec::from_iter(words.iter().map(|word| native_quoted(word))).join(" ");
    // PowerShell would take a quoted program for a text to print.
    if cfg!(windows) && line.starts_with(['"', '\'']) { format!("& {line}") } else { line }
}

fn windows_quoted(word: &str) -> String {
    // cmd knows no single quotes, and neither it nor PowerShell gives a backslash a meaning.
    let is_plain = |it: char| it.is_alphanumeric() || r"\/:._-".contains(it);
    let begins_variable = |it: char| it.is_alphanumeric() || "_{(?^:".contains(it);
    let has_variable = word.split('$').skip(1).any(|rest| rest.starts_with(begins_variable));
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else if has_variable || word.contains("$$") || word.contains(['"', '`', '“', '”', '„'])
    {
        // PowerShell takes typographic quotes for plain ones.
        let doubled = |text: String, quote: &str| text.replace(quote, &quote.repeat(2));
        format!("'{}'", ["'", "‘", "’", "‚", "‛"].into_iter().fold(word.to_owned(), doubled))
    } else {
        format!("\"{word}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_for_windows_is_quoted_so_that_its_shell_changes_nothing() {
        for (word, expected) in [
            (r"C:\jobs\a.yaml", r"C:\jobs\a.yaml"),
            (r"C:\my jobs\it's", r#""C:\my jobs\it's""#),
            (r"\\host\c$\q.db", r#""\\host\c$\q.db""#),
            ("", r#""""#),
            ("it’s $5, isn't it", "'it’’s $5, isn''t it'"),
            (r#"say "a""#, r#"'say "a"'"#),
        ] {
            assert_eq!(windows_quoted(word), expected);
        }
    }
}
