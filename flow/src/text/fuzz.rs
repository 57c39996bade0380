//! What must hold for any text that a parser is given, and tests of that on random text.
//! `WORKCHAIN_SEED` repeats a round, and `WORKCHAIN_LONG` makes it a hundred times longer.

use std::sync::LazyLock;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use super::*;

/// A leap day in UTC, the end of the calendar, and the hour after the clocks change.
static BASES: LazyLock<[ZonedDateTime; 3]> = LazyLock::new(|| {
    ["2024-02-29T23:59[UTC]", "9999-12-29T00:00[UTC]", "2026-03-08T03:00[America/Los_Angeles]"]
        .map(|base| base.parse().unwrap())
});

/// A template is stored as text that reads back the same.
pub(crate) fn check_template(text: &str) {
    let literal = Template::literal(text).to_string().parse::<Template>().unwrap();
    assert_eq!(literal.as_literal(), Some(text));
    if let Ok(template) = text.parse::<Template>() {
        assert_eq!(template.to_string().parse(), Ok(template.clone()));
        assert!(template.names().into_iter().all(is_name));
        drop((template.check_times(), template.fill(&BASES[0], &mut |_| Ok("1".into()))));
    }
}

/// Tries the text as a time expression, a length, a moment and a window.
pub(crate) fn check_times(text: &str) {
    check_time_expression(text);
    if let Ok(length) = text.parse::<Length>() {
        assert_eq!(length.to_string().parse(), Ok(length));
    }
    if let Ok(moment) = text.parse::<Moment>() {
        assert!(moment.start(&TimeZone::UTC).unwrap() <= moment.end(&TimeZone::UTC).unwrap());
    }
    let Ok(window) = Window::try_from(text.to_owned()) else { return };
    for base in BASES.iter() {
        let Some(periods) = window.periods(base) else { continue };
        assert!(periods.iter().all(|(start, end)| start < end));
        assert!(periods.windows(2).all(|pair| pair[0].1 == pair[1].0));
        let back = base.timestamp().as_second() - periods[0].0.as_second();
        assert!(back <= i64::try_from(window.reach().as_secs()).unwrap());
    }
}

fn check_time_expression(text: &str) {
    let [in_utc, ..] = BASES.each_ref().map(|base| time_expression::evaluate(text, base));
    drop(time_expression::check_meaning(text));
    let evaluate = |text: &str| time_expression::evaluate(text, &BASES[0]);
    // In UTC every day has 24 hours.
    let explicit = with_explicit_days(text).filter(|_| !text.contains(['(', ')']));
    if let (Ok(time), Some(Ok(same))) = (in_utc, explicit.as_deref().map(evaluate)) {
        assert_eq!(same, time);
    }
    if let Some(days @ -100_000..=100_000) = arithmetic::evaluate(text)
        && let Ok(moved) = evaluate(&format!("yyyy-MM-dd+({text})"))
    {
        let expected = BASES[0].date().checked_add(jiff::Span::new().days(days)).unwrap();
        assert_eq!(moved, expected.to_string());
    }
    if !text.is_empty()
        && !text.contains('\'')
        && let Ok(printed) = date_format::format(&format!("'{text}'"), &BASES[0])
    {
        assert_eq!(printed, text);
    }
}

/// A file is stored as JSON that reads back the same.
pub(crate) fn check_yaml(text: &str) {
    match parse_yaml(text, &mut 0) {
        Ok(node) => assert_eq!(Node::from_json(&node.to_json()).to_json(), node.to_json()),
        Err(mistake) => check_mistake(&mistake, text),
    }
}

/// A mistake lies within its file, and can be shown.
pub(crate) fn check_mistake(mistake: &Mistake, text: &str) {
    let span = mistake.span.clone().unwrap_or_default();
    assert!(span.start.max(span.end) <= text.len(), "{mistake:?}");
    assert!(render(mistake, "f.yaml", text, false).starts_with("error"));
}

/// A condition is stored as text that reads back the same.
pub(crate) fn check_condition(text: &str) {
    if let Ok(expression) = text.parse::<Expression>() {
        assert_eq!(expression.text().parse(), Ok(expression.clone()));
        drop((expression.check_types(), expression.holds(|_| Some("1".into()), None)));
    }
}

#[cfg(test)]
pub(crate) fn each_text(words: &[&str], check: impl Fn(&str) + std::panic::RefUnwindSafe) {
    let seed = std::env::var("WORKCHAIN_SEED").map_or(1, |seed| seed.parse().unwrap());
    let rounds = if std::env::var_os("WORKCHAIN_LONG").is_some() { 500_000 } else { 5000 };
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..rounds {
        let word = |random: &mut fastrand::Rng| match random.u8(..20) {
            0 => random.char(..).to_string(),
            _ => words[random.usize(..words.len())].to_owned(),
        };
        let text: String = (0..random.usize(..14)).map(|_| word(&mut random)).collect();
        assert!(std::panic::catch_unwind(|| check(&text)).is_ok(), "seed {seed}: {text:?}");
    }
}

#[test]
fn a_template_is_stored_as_text_that_reads_back_the_same() {
    let words = [
        "$",
        "${",
        "$[",
        "}",
        "]",
        "[",
        "a",
        "é",
        "yyyy",
        "-1",
        "setValue(",
        " ",
        "${a}",
        "$${",
        "'",
    ];
    each_text(&words, check_template);
}

#[test]
fn times_lengths_and_windows_keep_their_meaning() {
    let words = [
        "yyyy",
        "MMdd",
        "HHmmss",
        "-",
        "+",
        "*",
        "/",
        "(",
        ")",
        ",",
        "0",
        "1",
        "24",
        "9999999",
        "9223372036854775807",
        "'",
        " ",
        "add_months(",
        "timestamp(",
        "year_week(",
        "week_end(",
        "month_last_day(",
        "é",
        "s",
        "h",
        ".",
        "d",
    ];
    each_text(&words, check_times);
}

#[test]
fn no_yaml_panics_and_every_mistake_can_be_shown() {
    let words = [
        "a", ": ", "\n", "\r\n", "  ", "- ", "[", "]", "{", "}", ", ", "&x ", "*x", "<<: ", "|",
        "\"", "'", "#", "---\n", "\t", "é", "! ", "? ", "1.10",
    ];
    each_text(&words, check_yaml);
}

#[test]
fn no_condition_panics() {
    let words = [
        "a", " | int", " > ", "==", "1", "'", "(", ")", " and ", " not ", "[", "]", "é", " * ",
        "99999", ".",
    ];
    each_text(&words, check_condition);
}
