//! What must hold for anything that a program prints, or writes to its file of outputs.

use super::{Markers, parse_file};
use crate::text::TaskValue;

pub(crate) fn check(text: &str) {
    check_markers(text);
    check_file(text);
}

fn check_markers(text: &str) {
    let found = |text: &str, size| {
        let mut markers = Markers::default();
        Vec::from_iter(text.as_bytes().chunks(size).flat_map(|chunk| markers.feed(chunk)))
    };
    let whole = found(text, usize::MAX);
    for size in [1, 2 + text.len() % 13] {
        assert_eq!(found(text, size), whole, "in chunks of {size}");
    }
    if !Markers::SIGNS.iter().any(|sign| text.contains(sign)) && text.len() < Markers::MAX_LINES {
        let marker = format!("{text}${{setValue({text})}}{text}");
        assert_eq!(found(&marker, usize::MAX), [Ok(text.replace("\r\n", "\n"))]);
    }
}

fn check_file(text: &str) {
    for value in parse_file(text, |_| None).unwrap_or_default().into_values() {
        let stored = serde_json::to_string(&value).unwrap();
        assert_eq!(serde_json::from_str::<TaskValue>(&stored).unwrap(), value);
    }
    let read = |file: String| parse_file(&file, |_| None).unwrap().remove("a").unwrap().text;
    assert_eq!(read(serde_json::json!({ "a": text }).to_string()), text);
    if !text.contains(['\r', '\n']) {
        assert_eq!(read(format!("a={text}\n")), text);
    }
    if !text.contains('\r') && text.lines().all(|line| line != "END") {
        assert_eq!(read(format!("a<<END\n{text}\nEND\n")), text);
    }
}

#[test]
fn random_output_gives_the_same_markers_whole_and_in_chunks() {
    let words = ["${setValue(", "#{setValue(", ")}", ")", "<<", "$", "{set", "a=", "\n", "é"];
    crate::text::fuzz::each_text(&words, check);
}
