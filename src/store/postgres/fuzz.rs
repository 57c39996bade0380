//! What must hold for any URL and any password file. The fuzzer and the tests share these checks.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::password_file::{Login, find};
use super::url::{Endpoint, Url};

/// Checks an input, which is a URL or a password file, and then a password after a `¦`.
pub fn check(input: &str) {
    let (text, password) = input.split_once('¦').unwrap_or((input, "secret"));
    shown_url_names_the_same_place(text);
    password_changes_nothing_that_is_shown(text, password);
    first_matching_line_gives_the_password(text, password);
}

fn shown_url_names_the_same_place(text: &str) {
    let Ok(url) = text.parse::<Url>() else { return };
    let again: Url = url.to_string().parse().unwrap();
    let hosts = |url: &Url| {
        Vec::from_iter(url.hosts.iter().map(|it: &Endpoint| (it.name(), it.address, it.port)))
    };
    assert_eq!(again.to_string(), url.to_string());
    assert_eq!(again.config.get_password(), None);
    assert_eq!(again.config.get_dbname(), url.config.get_dbname());
    assert_eq!((hosts(&again), again.schema()), (hosts(&url), url.schema()));
}

fn password_changes_nothing_that_is_shown(text: &str, password: &str) {
    let encoded = utf8_percent_encode(password, NON_ALPHANUMERIC).to_string();
    let place = text.rsplit('@').next().unwrap().trim_start_matches("postgres://");
    let options = text.split_once('?').map_or("", |it| it.1);
    for (before, sign, usual, given) in
        [("postgres://app:", '@', "db", place), ("postgres://db?password=", '&', "", options)]
    {
        let url =
            |password: &str, rest: &str| format!("{before}{password}{sign}{rest}").parse::<Url>();
        let shown = |password| url(password, given).map(|it| it.to_string());
        let shown = |password| shown(password).map_err(|error| error.to_string());
        assert_eq!(shown(encoded.as_str()), shown("other"));
        let url = url(&encoded, usual).unwrap();
        assert_eq!(url.config.get_password().unwrap_or_default(), password.as_bytes());
    }
}

fn first_matching_line_gives_the_password(text: &str, password: &str) {
    let login = Login { host: "::1", port: 5432, database: "shop", user: "app" };
    assert_ne!(find(text.as_bytes(), &login), Some(Vec::new()));
    if !password.is_empty() && !password.contains(['\n', '\r']) {
        let escaped = password.replace('\\', r"\\").replace(':', r"\:");
        let file = format!("other:*:*:*:wrong\n\\:\\:1:5432:*:{escaped}:{escaped}\r\n{text}");
        let found = find(file.as_bytes(), &Login { user: password, ..login });
        assert_eq!(found.unwrap(), password.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_checks_hold_for_the_fuzzers_seeds() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/urls.txt");
        std::fs::read_to_string(path).unwrap().trim_end().split("\n%%\n").for_each(super::check);
    }
}
