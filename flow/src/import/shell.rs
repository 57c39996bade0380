//! A shell script that reads variables where DolphinScheduler pasted values in.

use std::collections::VecDeque;

use super::Converts;
use super::placeholders::{Part, Scope};

#[derive(Debug, Clone, PartialEq, Eq)]
enum Within {
    Parentheses,
    Double,
    /// With what opens it again.
    Single(&'static str),
    Comment,
    Document {
        end: String,
        expands: bool,
    },
}

pub(super) fn rewrite(script: &str, scope: &mut Scope) -> Converts<String> {
    // DolphinScheduler goes on after a command has failed.
    let mut rewritten = "set +e +o pipefail; shopt -u inherit_errexit 2>/dev/null\n".to_owned();
    let mut scanner = Scanner::default();
    for part in scope.split(script) {
        match (part, scanner.open.last()) {
            (Part::Text(text), _) => {
                scanner.pass(text);
                rewritten += text;
            }
            (Part::Placeholder(placeholder), Some(Within::Comment)) => rewritten += placeholder,
            (Part::Placeholder(placeholder), Some(Within::Document { expands: false, .. })) => {
                return Err(format!(
                    "`{placeholder}` is in a quoted here-document, where the shell reads no variable"
                ));
            }
            (Part::Placeholder(placeholder), Some(Within::Single(opener))) => {
                rewritten += &format!("'\"${{{}}}\"{opener}", scope.variable(placeholder));
            }
            (Part::Placeholder(placeholder), _) if scanner.is_escaped => {
                return Err(format!("`{placeholder}` follows a backslash"));
            }
            (Part::Placeholder(placeholder), _) => {
                rewritten += &format!("${{{}}}", scope.variable(placeholder))
            }
        }
        if matches!(part, Part::Placeholder(_)) {
            scanner.line.push('$');
        }
    }
    Ok(rewritten.trim_end().to_owned() + "\n")
}

/// Knows the quoting at the end of what it has passed.
#[derive(Default)]
struct Scanner {
    open: Vec<Within>,
    /// The here-documents that start on the next line.
    announced: VecDeque<Within>,
    line: String,
    is_escaped: bool,
}

impl Scanner {
    fn pass(&mut self, text: &str) {
        for (place, letter) in text.char_indices() {
            if !std::mem::take(&mut self.is_escaped) {
                self.take(letter, &text[place..]);
            }
            if letter == '\n' { self.line.clear() } else { self.line.push(letter) }
        }
    }

    fn take(&mut self, letter: char, rest: &str) {
        let before = self.line.chars().next_back();
        match (self.open.last(), letter) {
            (Some(Within::Document { end, .. }), '\n')
                if self.line.trim_start_matches('\t') == end =>
            {
                self.open.pop();
                self.open.extend(self.announced.pop_front());
            }
            (Some(Within::Comment), '\n') => {
                self.open.pop();
                self.open.extend(self.announced.pop_front());
            }
            (Some(Within::Single(_)), '\'')
            | (Some(Within::Double), '"')
            | (Some(Within::Parentheses), ')') => {
                self.open.pop();
            }
            (Some(Within::Single("'") | Within::Comment | Within::Document { .. }), _) => {}
            (_, '\\') => self.is_escaped = true,
            (Some(Within::Double), '(') if before == Some('$') => {
                self.open.push(Within::Parentheses)
            }
            (Some(Within::Double | Within::Single(_)), _) => {}
            (_, '(') => self.open.push(Within::Parentheses),
            (_, '"') => self.open.push(Within::Double),
            (_, '\'') => {
                self.open.push(Within::Single(if before == Some('$') { "$'" } else { "'" }))
            }
            (_, '#') if before.is_none_or(|it| it.is_whitespace() || it == ';') => {
                self.open.push(Within::Comment)
            }
            (_, '<') if before != Some('<') => self.announced.extend(document(rest)),
            (_, '\n') => self.open.extend(self.announced.pop_front()),
            _ => {}
        }
    }
}

/// The here-document that the text announces, if it starts with `<<`.
fn document(text: &str) -> Option<Within> {
    let rest = text.strip_prefix("<<")?.trim_start_matches(['-', ' ', '\t']);
    let word = rest.split(|it: char| it.is_whitespace() || "<>|;&)".contains(it)).next()?;
    let end = word.replace(['\'', '"', '\\'], "");
    // Not a shift, as in `$((1 << 2))`.
    end.starts_with(|it: char| !it.is_ascii_digit() && it != '$')
        .then(|| Within::Document { expands: end == word, end: end.clone() })
}
