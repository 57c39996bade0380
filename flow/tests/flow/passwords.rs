//! Hiding the passwords of URLs.

use workchain_flow::operations::without_passwords;

#[test]
fn a_password_is_hidden_whatever_quotes_it_holds_or_stands_in() {
    for (text, expected) in [
        ("pg://me:it's@db/x", "pg://me:***@db/x"),
        ("pg://me:a\"b@db/x", "pg://me:***@db/x"),
        ("pg://me:a','b@db/x", "pg://me:***@db/x"),
        ("pg://me:'hunter2'@db", "pg://me:***@db"),
        ("pg://me:\"a b/c\"@db", "pg://me:***@db"),
        ("pg://o'neil:hunter2@db", "pg://o'neil:***@db"),
        ("pg://'me':'hunter2'@db", "pg://'me':***@db"),
        ("smtp://me@example.org:hunter2@mail", "smtp://me@example.org:***@mail"),
        (r"psql 'pg://me:it'\''s@db' -q", "psql 'pg://me:***@db' -q"),
        (r#"["pg://me:it's@db","me@example.org"]"#, r#"["pg://me:***@db","me@example.org"]"#),
        ("h?password=it's&a=1&password=é'é", "h?password=***&a=1&password=***"),
        ("h?password=a&password=b", "h?password=***&password=***"),
        ("h?password='a b&c'&a=1", "h?password=***&a=1"),
        (r#""h?password=\"a b\"""#, r#""h?password=***""#),
        (r"curl 'h?password=it'\''s' -s", "curl 'h?password=***' -s"),
        (r#"{"a":"h?password=it's","b":1}"#, r#"{"a":"h?password=***","b":1}"#),
        ("get('h?password=hunter2');", "get('h?password=***');"),
    ] {
        assert_eq!(without_passwords(text), expected);
    }
}

#[test]
fn quoted_text_that_has_no_password_stays_as_it_is() {
    for text in [
        r#"["http://host:80","me@example.org"]"#,
        "{'url':'http://host','to':'me@example.org'}",
        "'pg://me:${key}@db' pg://me:\"${key}\"@db 'h?password=${key}'",
        "'h?password=' + 'x'",
        "pg://me:@db ssh://git@host:22/x",
    ] {
        assert_eq!(without_passwords(text), text);
    }
}
