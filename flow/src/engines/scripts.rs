//! Values in the scripts of systems that bind no parameters. Each stays one string or one word.

use crate::text::{Mistake, Piece};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "http"), expect(dead_code))]
pub(super) enum Language {
    /// Also Spark's SQL.
    Hive,
    Flink,
    Hocon,
}

impl Language {
    /// Each opener and its closer, longest first, and whether a value can be escaped between them.
    fn enclosures(self) -> &'static [(&'static str, &'static str, bool)] {
        match self {
            Self::Hive => &[
                ("--", "\n", false),
                ("/*", "*/", false),
                ("`", "`", false),
                ("'", "'", true),
                ("\"", "\"", true),
            ],
            Self::Flink => {
                &[("--", "\n", false), ("/*", "*/", false), ("`", "`", false), ("'", "'", true)]
            }
            Self::Hocon => &[
                ("\"\"\"", "\"\"\"", false),
                ("//", "\n", false),
                ("#", "\n", false),
                ("\"", "\"", true),
            ],
        }
    }

    /// Hive's clients split at `;` and expand `${` without regard to quotes, so only letters that
    /// mean nothing to them stay as they are.
    fn escape(self, value: &str) -> Option<String> {
        if self == Self::Flink {
            // Its client reads a line at a time.
            return (!value.contains(char::is_control)).then(|| value.replace('\'', "''"));
        }
        let escaped = |letter: char| match letter {
            _ if letter.is_ascii_alphanumeric() || " _.,:/=@%+".contains(letter) => {
                letter.to_string()
            }
            '-' if !value.contains("--") => letter.to_string(),
            _ if !letter.is_ascii() && !letter.is_control() && !letter.is_whitespace() => {
                letter.to_string()
            }
            _ => format!("\\u{:04X}", u32::from(letter)),
        };
        Some(value.chars().map(escaped).collect())
    }
}

/// Outside a string, a value must be a number or a dotted name.
pub(super) fn fill(pieces: &[Piece], language: Language) -> Result<String, Mistake> {
    let (mut script, mut open) = (String::new(), None::<(&str, bool)>);
    let mut is_after_backslash = false;
    for piece in pieces {
        match (piece, open) {
            (Piece::Value(value), Some((_, true))) if !is_after_backslash => {
                script += &language.escape(value).ok_or_else(|| refusal(value, "a string"))?;
            }
            (Piece::Value(value), _) if is_word(value) && !is_after_backslash => {
                // A space, or `5 -${n}` could start a comment.
                if value.starts_with('-') && script.ends_with('-') {
                    script.push(' ');
                }
                script += value;
            }
            (Piece::Value(value), _) => {
                return Err(refusal(value, "this part of the script")
                    .help("outside quotes, a value can only be a number or a name"));
            }
            (Piece::Text(text) | Piece::Time(text), _) => {
                script += text;
                let mut rest = text.as_str();
                while let Some(letter) = rest.chars().next() {
                    let mut length = letter.len_utf8();
                    match open {
                        _ if std::mem::take(&mut is_after_backslash) => {}
                        Some((_, true)) if letter == '\\' && language != Language::Flink => {
                            is_after_backslash = true
                        }
                        Some((closer, _)) if rest.starts_with(closer) => {
                            (open, length) = (None, closer.len())
                        }
                        Some(_) => {}
                        None => {
                            let found =
                                language.enclosures().iter().find(|it| rest.starts_with(it.0));
                            if let Some(&(opener, closer, escapes)) = found {
                                (open, length) = (Some((closer, escapes)), opener.len());
                            }
                        }
                    }
                    rest = &rest[length..];
                }
            }
        }
    }
    Ok(script)
}

fn is_word(value: &str) -> bool {
    let unsigned = value.strip_prefix('-').filter(|it| it.parse::<f64>().is_ok()).unwrap_or(value);
    !unsigned.is_empty() && unsigned.chars().all(|it| it.is_alphanumeric() || "_.".contains(it))
}

fn refusal(value: &str, place: &str) -> Mistake {
    // Unquoted and whole, so that a secret is found and masked.
    Mistake::new(format!("the value `{value}` cannot stand in {place}"))
}

#[cfg(test)]
mod tests {
    use super::Language::*;
    use super::*;

    fn filled(language: Language, script: &str, value: &str) -> Option<String> {
        let (before, after) = script.split_once('@').unwrap();
        let pieces =
            [Piece::Text(before.into()), Piece::Value(value.into()), Piece::Text(after.into())];
        fill(&pieces, language).ok()
    }

    #[test]
    fn a_value_stays_one_string_or_one_word() {
        for (language, script, value, expected) in [
            (
                Hive,
                "x = '@'",
                "o'k; ${env:A}\n",
                Some(r"x = 'o\u0027k\u003B \u0024\u007Benv:A\u007D\u000A'"),
            ),
            (Hive, r#"'\'' "%@""#, "2026-01-02 é", Some(r#"'\'' "%2026-01-02 é""#)),
            (Hive, "from @.t", "db_1", Some("from db_1.t")),
            (Hive, "5 -@", "-1.5", Some("5 - -1.5")),
            (Hive, "x = @", "1 or 1=1", None),
            (Hive, "x = @", "2026-01-02", None),
            (Hive, "-- it's\nx = @", "a b", None),
            (Hive, "-- '@'", "a\ndrop table t", None),
            (Hive, r"'\@'", "x", None),
            (Flink, r"'\', 'a''@'", "o'k", Some(r"'\', 'a''o''k'")),
            (Flink, "'@'", "a\n", None),
            (Hocon, r#"url = "http://h/@" # "#, r#"a"b"#, Some(r#"url = "http://h/a\u0022b" # "#)),
            (Hocon, r#"q = """@""""#, "a b", None),
        ] {
            assert_eq!(filled(language, script, value).as_deref(), expected, "{script}");
        }
    }
}
