//! A mutation fuzzer for cron expressions. What is accepted joins the corpus.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use crate::cron_checks::{Tried, check, next_change, try_one};
use crate::round::*;
use crate::support::*;

const CORPUS: [&str; 14] = [
    "* * * * *",
    "*/15 0-6,22 * * 1-5",
    "30 2 * * 0",
    "0 0 29 2 *",
    "0 0 29 2 */7",
    "59 59 23 31 12 ?",
    "10-50/20 5,35 1-3 13 * 5",
    "0 12 */2 3/4 6-7",
    "*/20 * 0 1,31 * *",
    "0 9 * jan-MAR,december sat-sun",
    "30 2 L-3,15W,LW * *",
    "0 0 * 2,10 5L,sun#5",
    "@weekly",
    "@hourly",
];

#[rustfmt::skip]
const PIECES: [&str; 36] = [
    "*", "?", "/", "-", ",", " ", "\t", "\n", "\0", "@", "#", "+", "L", "W", "0", "1", "2", "7", "12",
    "23", "29", "30", "31", "59", "60", "4294967296", "99999999999999999999", "feb", "Sun", "friday",
    "é", "İ", "٣", "\u{a0}", "\u{202e}", "🕛",
];

/// Among them a day that was skipped, changes at midnight, of half an hour and of two hours.
const ZONES: [&str; 8] = [
    "Europe/Berlin",
    "America/Santiago",
    "America/Havana",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Africa/Casablanca",
    "Africa/Monrovia",
    "Antarctica/Troll",
];

#[test]
fn any_expression_is_refused_with_a_reason_or_gives_the_right_slots() {
    let mut random = seeded();
    let mut corpus = CORPUS.map(String::from).to_vec();
    let (cases, mut compared) = (quick_or_long(6000, 1_000_000), 0);
    for _ in 0..cases {
        let mut expression = pick(&mut random, &corpus);
        for _ in 0..random.usize(1..4) {
            expression = mutate(&expression, &corpus, &mut random);
        }
        let zone = match random.u16(..500) {
            0 => mutate(pick(&mut random, &ZONES), &corpus, &mut random),
            1..250 => pick(&mut random, &ZONES).to_string(),
            _ => "UTC".to_owned(),
        };
        let start = start_in(&zone, &mut random);
        let tried = std::panic::catch_unwind(|| try_one(&expression, &zone, start));
        match tried.unwrap_or_else(|_| panic!("{expression:?} in {zone:?} after {start:?}")) {
            Tried::Refused => continue,
            Tried::Consistent => {}
            Tried::Compared => compared += 1,
        }
        // The first few stay, so that it does not drift away from them.
        let place = random.usize(CORPUS.len()..200);
        match corpus.get_mut(place) {
            Some(old) => *old = expression,
            None => corpus.push(expression),
        }
    }
    assert!(compared > cases / 100, "only {compared} were valid enough to compare");
}

#[test]
fn the_checks_hold_for_the_fuzzers_seeds() {
    include_str!("../../fuzz/seeds/cron.txt").trim_end().split("\n%%\n").for_each(check);
}

fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}

fn mutate(text: &str, corpus: &[String], random: &mut Rng) -> String {
    let letters: Vec<char> = text.chars().collect();
    let from = random.usize(..=letters.len());
    let to = letters.len().min(from + random.usize(..3));
    let middle = match random.u8(..20) {
        0..3 => String::new(),
        3..9 => pick(random, &PIECES).to_string(),
        9..12 => random.u8(..32).to_string(),
        12 => random.char(..).to_string(),
        13 => String::from_iter(&letters[from..to]).repeat(random.usize(..600)),
        _ => {
            let mut fields: Vec<&str> = text.split(' ').collect();
            let others: Vec<&str> = corpus[random.usize(..corpus.len())].split(' ').collect();
            let place = random.usize(..fields.len());
            fields[place] = pick(random, &others);
            return fields.join(" ");
        }
    };
    String::from_iter(&letters[..from]) + &middle + &String::from_iter(&letters[to..])
}

/// Any time until the year 6000, and often just before the zone's clocks change.
fn start_in(zone: &str, random: &mut Rng) -> SystemTime {
    let years = pick(random, &[1, 70, 70, 140, 4000]);
    let start = UNIX_EPOCH + Duration::from_millis(random.u64(..years * 365 * 86_400_000));
    match next_change(zone, start) {
        Some(change) if random.bool() => change - secs(random.u64(..7200)),
        _ => start,
    }
}
