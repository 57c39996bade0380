//! The hiding of passwords in URLs.

use crate::run::without_password;
use crate::text::without_passwords;

const KNOWN: &str = "known-password";

/// Checks an input, which is any text, and then a password after a `¦`.
pub fn check(input: &str) {
    let (text, password) = input.split_once('¦').unwrap_or((input, "secret"));
    let shown = without_passwords(text);
    let location = without_password(text);
    if url::Url::parse(text).is_ok_and(|url| url.password().is_some())
        && let Ok(url) = url::Url::parse(&location)
    {
        assert!(matches!(url.password(), None | Some("***")), "{url}");
    }
    // A URL has these only in their percent-encoded form, and `${` starts a reference.
    let password = password.replace(|it: char| it.is_whitespace() || "/&\"'$".contains(it), "");
    if password.is_empty() {
        return;
    }
    for (before, after) in [("db://app:", "@host/shop"), ("db://host/shop?password=", "&a=1")] {
        assert_eq!(
            without_passwords(&format!("{text}\n{before}{password}{after}\n{text}")),
            format!("{shown}\n{before}***{after}\n{shown}")
        );
        // Within a line, an open quote in one URL's password can hide more than that, but never less.
        let line = without_passwords(&format!("{text} {before}{KNOWN}{after} {text}"));
        assert!(text.contains(KNOWN) || !line.contains(KNOWN), "{line}");
    }
}
