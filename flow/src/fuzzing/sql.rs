//! The splitting of SQL into statements, in every dialect.

use crate::run::Dialect;
use crate::sql::{Part, Statement, check_meaning, check_script, has_own_transaction, split};
use crate::text::{Piece, TaskValue, Template};

/// Marks the text of a value.
const MARK: char = '\u{e000}';

pub(super) fn check(script: &str) {
    let template = script.parse::<Template>().ok();
    for dialect in [Dialect::Sqlite, Dialect::Postgres, Dialect::MySql] {
        no_text_is_lost(script, dialect);
        template.iter().for_each(|template| values_are_bound(script, template, dialect));
    }
    if let Some(template) = &template {
        drop((check_script(template), check_meaning(template), has_own_transaction(template)));
    }
}

fn statements_of(script: &str, dialect: Dialect) -> Option<Vec<Statement>> {
    split(&[Piece::Text(script.to_owned()).into()], dialect).ok()
}

fn no_text_is_lost(script: &str, dialect: Dialect) {
    let Some(statements) = statements_of(script, dialect) else { return };
    let mut rest = script;
    for statement in &statements {
        assert!(!statement.sql.is_empty() && statement.params.is_empty());
        rest = rest.split_once(&statement.sql).expect("a statement is not in the script").1;
        // In MySQL, what follows `--` decides whether it starts a comment.
        if let Some(alone) = statements_of(&statement.sql, dialect)
            && !statement.sql.ends_with("--")
        {
            assert_eq!(alone, std::slice::from_ref(statement), "{dialect:?}");
        }
    }
    // A comment with no statement is left out.
    if !["--", "#", "/*"].iter().any(|sign| script.contains(sign)) {
        let code = |text: &str| text.replace(|it: char| it.is_whitespace() || it == ';', "");
        let joined = String::from_iter(statements.iter().map(|it| it.sql.as_str()));
        assert_eq!(code(&joined), code(script), "{dialect:?}");
    }
}

/// The name of a value decides its shape.
fn value_named(name: &str) -> TaskValue {
    let text = format!("{MARK}'); DROP TABLE t; -- \\");
    match name {
        "list" => TaskValue::list(&[TaskValue::single(text), TaskValue::cell(None)]),
        "empty" => TaskValue::from_json("[]"),
        "null" => TaskValue::cell(None),
        "lines" => format!("{text}\n{text}").into(),
        _ => TaskValue::single(text),
    }
}

fn values_are_bound(script: &str, template: &Template, dialect: Dialect) {
    let base = "2026-01-02T00:00[UTC]".parse().unwrap();
    let Ok(pieces) = template.pieces(&base, &mut |_| Ok(MARK.to_string().into())) else { return };
    let part = |(piece, name): (Piece, Option<&str>)| {
        name.map_or_else(|| Part::from(piece), |name| value_named(name).into())
    };
    let parts = Vec::from_iter(pieces.into_iter().zip(template.names_of_pieces()).map(part));
    for Statement { sql, params, .. } in split(&parts, dialect).unwrap_or_default() {
        assert!(script.contains(MARK) || !sql.contains(MARK), "{dialect:?}: {sql}");
        if dialect != Dialect::Postgres && !script.contains('?') {
            assert_eq!(sql.matches('?').count(), params.len(), "{dialect:?}: {sql}");
        }
    }
}

#[test]
fn no_random_script_loses_text_or_lets_a_value_into_it() {
    #[rustfmt::skip]
    let words = [
        "'", "\"", "`", "${a}", "${list}", "${empty}", " in (", ")", "$[yyyy]", ";", "--", "/*", "*/",
        "\n", " ", "$$", "E", "\\", "#", "é", "create trigger ", "begin ", "end ",
    ];
    crate::text::fuzz::each_text(&words, check);
}
