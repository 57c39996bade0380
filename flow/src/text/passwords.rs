//! Finding and hiding the passwords of the URLs in a text.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A password in quotes, which can hold spaces, slashes and `&`.
const QUOTED: &str = r#"(?:\\?'[^\s,'][^'\n]*'|\\?"[^\s,"][^"\n]*")"#;
/// What stands between two quoted texts of a list or an object, as in `["one","two"]`.
const NEXT_TEXT: &str = r#"\\?["'][\])}]*,[\[({]*\\?["']"#;
/// The end of a value in a query, with the quote and the punctuation that may close the URL.
const VALUE_END: &str = r#"(?:\\?["']["'\])}>,;:.]*)?(?:[\s&]|$)"#;

/// A quote can be part of a password, or can end the text that holds the URL. It counts as part of
/// the password unless what follows it shows otherwise. The first form that matches applies.
static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let forms = [
        // These two keep an `@` in the next text from being taken for the end of a login.
        format!(r"://[\w.@-]*(?::\d+)?{NEXT_TEXT}"),
        format!(r"://[^\s/:]*:([^\s/]+?)@[\w.:-]*{NEXT_TEXT}"),
        format!(r"://[^\s/:]*:({QUOTED}?[^\s/]*)@"),
        format!(r"[?&]password=({QUOTED}?[^\s&]*?)(?:{NEXT_TEXT}|{VALUE_END})"),
    ];
    Regex::new(&format!("(?i-u){}", forms.join("|"))).ok()
});

/// Returns the place of each password in the text.
pub(crate) fn passwords_in(text: &[u8]) -> Vec<Range<usize>> {
    let (mut places, mut from) = (Vec::new(), 0);
    while let Some(parts) = PATTERN.as_ref().and_then(|pattern| pattern.captures_at(text, from)) {
        let password = parts.iter().skip(1).flatten().next();
        // The `&` that ends one password can begin the next.
        from = password.or(parts.get(0)).map_or(text.len(), |found| found.end());
        places.extend(password.filter(|it| is_secret(it.as_bytes())).map(|it| it.range()));
    }
    places
}

/// An empty password reveals nothing, and nor does a reference such as `${key}`.
fn is_secret(password: &[u8]) -> bool {
    match password {
        [b'\'', inner @ .., b'\''] | [b'"', inner @ .., b'"'] | inner => {
            !matches!(inner, [] | [b'$', b'{', .., b'}'])
        }
    }
}

/// Returns the text with the password of each URL in it replaced by `***`.
pub fn without_passwords(text: &str) -> String {
    let (mut shown, mut from) = (String::new(), 0);
    for password in passwords_in(text.as_bytes()) {
        shown.extend([&text[from..password.start], "***"]);
        from = password.end;
    }
    shown + &text[from..]
}
