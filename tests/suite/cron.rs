//! What cron expressions mean, checked by hand and against the `croner` crate.

use std::time::SystemTime;

use chrono::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

/// The next slots, as local times without the year's first digits.
fn next(expression: &str, zone: &str, after: &str, count: usize) -> String {
    let slots = Schedule::cron("s", expression, zone).slots_after(at(after)).unwrap().take(count);
    let local = |slot: SystemTime| {
        let seconds = slot.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64;
        let offset =
            jiff::tz::TimeZone::get(zone).unwrap().to_offset(slot.try_into().unwrap()).seconds();
        let offset = chrono::FixedOffset::east_opt(offset).unwrap();
        offset.timestamp_opt(seconds, 0).unwrap().format("%y-%m-%d %a %H:%M%:::z").to_string()
    };
    slots.map(local).collect::<Vec<_>>().join(", ")
}

fn weekdays(field: &str) -> String {
    let week = Schedule::cron("s", format!("0 12 * * {field}"), "UTC")
        .slots_after(at("2030-01-07T00:00Z"))
        .unwrap();
    let day =
        |slot: SystemTime| slot.duration_since(at("2030-01-07T00:00Z")).unwrap().as_secs() / 86400;
    week.map(day)
        .take_while(|&day| day < 7)
        .map(|day| ["Mo", "Tu", "We", "Th", "Fr", "Sa", "Su"][day as usize])
        .collect()
}

/// A report: `1-5` ran from Sunday to Thursday.
#[test]
fn weekdays_are_numbered_as_in_a_crontab_and_named_in_any_case() {
    let cases = [
        ("1-5", "MoTuWeThFr"),
        ("MON-fri", "MoTuWeThFr"),
        ("0", "Su"),
        ("7", "Su"),
        ("5-7", "FrSaSu"),
        ("Sat-Sun", "SaSu"),
        ("0-2", "MoTuSu"),
        ("Wednesday,tues", "TuWe"),
        ("*/3", "WeSaSu"),
        ("?", "MoTuWeThFrSaSu"),
    ];
    for (field, expected) in cases {
        assert_eq!(weekdays(field), expected, "{field}");
    }
}

#[test]
fn the_day_fields_are_ored_unless_one_starts_with_a_star() {
    let start = "2030-01-07T00:00Z";
    assert_eq!(
        next("0 0 13 * fri", "UTC", start, 2),
        "30-01-11 Fri 00:00+00, 30-01-13 Sun 00:00+00"
    );
    assert_eq!(
        next("0 0 */2 * fri", "UTC", start, 2),
        "30-01-11 Fri 00:00+00, 30-01-25 Fri 00:00+00"
    );
}

#[test]
fn nicknames_seconds_odd_spacing_and_distant_years_work() {
    let start = "2030-01-07T00:00Z";
    let cases = [
        ("@DAILY", "30-01-08 Tue 00:00"),
        (" @midnight\r\n", "30-01-08 Tue 00:00"),
        ("@hourly", "30-01-07 Mon 01:00"),
        ("@weekly", "30-01-13 Sun 00:00"),
        ("@monthly", "30-02-01 Fri 00:00"),
        ("@Annually", "31-01-01 Wed 00:00"),
        ("05/15\t02  *  MAR * ", "30-03-01 Fri 02:05"),
        ("0 30 2 * * *", "30-01-07 Mon 02:30"),
        ("0 0 29 feb *", "32-02-29 Sun 00:00"),
    ];
    for (expression, expected) in cases {
        assert_eq!(next(expression, "utc", start, 1), format!("{expected}+00"), "{expression}");
    }
    assert_eq!(next("0 0 29 2 *", "UTC", "2096-03-01T00:00Z", 1), "04-02-29 Fri 00:00+00");
}

#[test]
fn l_w_and_hash_name_days_by_their_place_in_the_month() {
    // June 2030 begins on a Saturday and ends on a Sunday.
    let cases = [
        ("L * *", "30-06-30 Sun, 30-07-31 Wed"),
        ("l feb ?", "31-02-28 Fri, 32-02-29 Sun"),
        ("L-3 * *", "30-06-27 Thu, 30-07-28 Sun"),
        ("L-30 * *", "30-07-01 Mon, 30-08-01 Thu"),
        ("LW * *", "30-06-28 Fri, 30-07-31 Wed"),
        ("L-3w * *", "30-06-27 Thu, 30-07-29 Mon"),
        ("L-29W * *", "30-06-03 Mon, 30-07-02 Tue"),
        ("1W * *", "30-06-03 Mon, 30-07-01 Mon"),
        ("15w,16W * *", "30-06-14 Fri, 30-06-17 Mon"),
        ("31W * *", "30-07-31 Wed, 30-08-30 Fri"),
        ("15,L * *", "30-06-15 Sat, 30-06-30 Sun"),
        ("* * 5L", "30-06-28 Fri, 30-07-26 Fri"),
        ("? * 7l", "30-06-30 Sun, 30-07-28 Sun"),
        ("* jul WednesdayL", "30-07-31 Wed, 31-07-30 Wed"),
        ("* * FRI#2", "30-06-14 Fri, 30-07-12 Fri"),
        ("* feb mon#5", "44-02-29 Mon, 72-02-29 Mon"),
        ("L * 0#1", "30-06-02 Sun, 30-06-30 Sun"),
        ("*/2 * fri#2", "30-08-09 Fri, 30-09-13 Fri"),
    ];
    for (date, expected) in cases {
        let slots = next(&format!("0 0 {date}"), "UTC", "2030-05-31T12:00Z", 2);
        assert_eq!(slots.replace(" 00:00+00", ""), expected, "{date}");
    }
    assert_eq!(next("0 0 * feb mon#5", "UTC", "2072-03-01T00:00Z", 1), "12-02-29 Mon 00:00+00");
    assert_eq!(
        next("30 2 * mar,oct sunL", "Europe/Berlin", "2027-01-01T00:00Z", 3),
        "27-03-28 Sun 03:00+02, 27-10-31 Sun 02:30+02, 28-03-26 Sun 03:00+02"
    );
}

/// A report: a daily job was skipped in spring and doubled in autumn.
#[test]
fn a_fixed_time_fires_at_the_jump_of_a_gap_and_once_in_a_fold() {
    let zone = "America/New_York";
    assert_eq!(
        next("30 2 * * *", zone, "2027-03-13T12:00Z", 2),
        "27-03-14 Sun 03:00-04, 27-03-15 Mon 02:30-04"
    );
    assert_eq!(
        next("30 1 * * *", zone, "2027-11-06T12:00Z", 2),
        "27-11-07 Sun 01:30-04, 27-11-08 Mon 01:30-05"
    );
    assert_eq!(next("30 1 * * *", zone, "2027-11-07T01:10-05", 1), "27-11-08 Mon 01:30-05");
    assert_eq!(
        next("0,30 2,3 * * *", zone, "2027-03-13T12:00Z", 2),
        "27-03-14 Sun 03:00-04, 27-03-14 Sun 03:30-04"
    );
    assert_eq!(next("@daily", "America/Santiago", "2027-09-04T12:00Z", 1), "27-09-05 Sun 01:00-03");
    assert_eq!(
        next("*/40 * * * *", zone, "2027-11-07T00:50-04", 4),
        "27-11-07 Sun 01:00-04, 27-11-07 Sun 01:40-04, 27-11-07 Sun 01:00-05, 27-11-07 Sun 01:40-05"
    );
}

#[test]
fn an_expression_with_an_open_minute_or_hour_fires_in_both_halves_of_a_fold() {
    let in_fold = |expression| next(expression, "America/New_York", "2027-11-07T00:59-04", 2);
    assert_eq!(in_fold("30 * * * *"), "27-11-07 Sun 01:30-04, 27-11-07 Sun 01:30-05");
    assert_eq!(in_fold("*/60 1 * * *"), "27-11-07 Sun 01:00-04, 27-11-07 Sun 01:00-05");
}

#[tokio::test]
async fn what_is_wrong_is_refused_with_the_cause() {
    let rig = Rig::idle().await;
    let cases = [
        ("* * * *", "has 4 fields"),
        ("0 0 0 * * * 2030", "has 7 fields"),
        ("******", "has 1 field"),
        ("", "it is empty"),
        ("60 * * * *", r#"the minute "60" is not a number from 0 to 59"#),
        ("0 0 0 * *", r#"the day of the month "0" is not a number from 1 to 31"#),
        ("1,,2 * * * *", r#"the minute "" is not a number"#),
        ("*/90 * * * *", "step \"90\" is not from 1 to 60"),
        ("*/0 * * * *", "step \"0\""),
        ("0 22-2 * * *", "write 22-23,0-2"),
        ("0 0 30 2 *", "can never fire"),
        ("0 0 31 apr,jun *", "can never fire"),
        ("0 0 L-30 feb,apr *", "can never fire"),
        ("0 0 30W feb *", "can never fire"),
        ("0 0 */31 * mon#2", "can never fire"),
        ("0 0 L-31 * *", r#"the day of the month "l-31" is not L, L-1 to L-30, 1W to 31W"#),
        ("0 0 W * *", r#""w" is not L,"#),
        ("0 0 0W * *", r#""0w" is not L,"#),
        ("0 0 32W * *", r#""32w" is not L,"#),
        ("0 0 1-5W * *", r#""1-5w" is not L,"#),
        ("0 0 20-L * *", r#""20-l" is not L,"#),
        ("0 0 L/2 * *", r#""l/2" is not L,"#),
        ("0 0 5L * *", "belongs in the weekday"),
        ("0 0 5#2 * *", "belongs in the weekday"),
        ("0 0 * * L", r#"the weekday "l" needs one day before its L or #"#),
        ("0 0 * * mon-fri#1", "needs one day"),
        ("0 0 * * *L", "needs one day"),
        ("0 0 * * 8L", r#"the weekday "8" is not a number from 0 to 7"#),
        ("0 0 * * fir#2", r#"did you mean "fri"?"#),
        ("0 0 * * fri#0", "a number from 1 to 5"),
        ("0 0 * * fri#6", "a number from 1 to 5"),
        ("0 0 * * fri#L", "the month's last is friL"),
        ("0 0 * * 5W", r#"the weekday cannot have "5w" there"#),
        ("0 0 * * 5L/2", "or have a step"),
        ("0 L * * *", r#"the hour cannot have "l" there"#),
        ("0 0 * 1#2 *", r#"the month cannot have "1#2" there"#),
        ("0 0 * * fir", r#"no weekday "fir"; did you mean "fri"?"#),
        ("0 0 * Febuary *", r#"did you mean "february"?"#),
        ("@dayly", r#"did you mean "@daily"?"#),
        ("@every 5m", "Schedule::every"),
        ("@reboot", "names no time"),
    ];
    for (expression, words) in cases {
        assert_says(
            rig.schedule(Schedule::cron("s", expression, "UTC").chain(job("A"))).await,
            words,
        );
    }
    for (zone, nearest) in [("Europe/Berln", "Europe/Berlin"), ("new york", "America/New_York")] {
        let schedule = Schedule::cron("s", "@daily", zone).chain(job("A"));
        assert_says(
            rig.schedule(schedule).await,
            &format!("no time zone {zone:?}; did you mean {nearest:?}?"),
        );
    }
    let far = rig.schedule(Schedule::cron("s", "@daily", "local").chain(job("A"))).await;
    assert_eq!(far.unwrap_err().to_string(), r#"there is no time zone "local""#);
    assert_says(
        rig.schedule(Schedule::cron("s", "@daily", "UTC").flex(secs(1))).await,
        "only an interval has one",
    );
    assert!(rig.schedules().await.unwrap().is_empty());
}

/// The days of both transitions in 2024, which every zone database agrees on.
const TRANSITIONS: [(&str, [&str; 2]); 4] = [
    ("America/New_York", ["2024-03-10T07:00Z", "2024-11-03T06:00Z"]),
    ("Europe/Berlin", ["2024-03-31T01:00Z", "2024-10-27T01:00Z"]),
    ("America/Santiago", ["2024-04-07T03:00Z", "2024-09-08T04:00Z"]),
    ("Australia/Lord_Howe", ["2024-04-06T15:00Z", "2024-10-05T15:30Z"]),
];

/// Those on which croner and crontab agree: one fixed time or every hour, and no day field that
/// is a step from a star.
fn expression() -> impl Strategy<Value = String> {
    let fixed = (prop_oneof![Just(0), Just(30), 0..60], prop_oneof![0..4, Just(23), 0..24]);
    let fixed = fixed.prop_map(|(minute, hour)| format!("{minute} {hour}"));
    let hourly = prop_oneof![
        Just("*".to_owned()),
        (2..31).prop_map(|step| format!("*/{step}")),
        (0..60_u8).prop_map(|n| n.to_string())
    ];
    let range = |min: u32, max: u32| {
        let some = (min..=max, min..=max)
            .prop_map(|(a, b)| if a < b { format!("{a}-{b}") } else { format!("{b},{a}") });
        prop_oneof![3 => Just("*".to_owned()), 1 => some]
    };
    let time = prop_oneof![fixed, hourly.prop_map(|minute| format!("{minute} *"))];
    (time, range(1, 28), range(1, 12), range(0, 6))
        .prop_map(|(time, day, month, weekday)| format!("{time} {day} {month} {weekday}"))
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn slots_agree_with_croner_around_both_transitions(
        expression in expression(),
        zone in 0..4_usize,
        transition in 0..2_usize,
        before in prop_oneof![0..4 * 3600_u64, 0..48 * 3600_u64],
    ) {
        let (zone, transitions) = TRANSITIONS[zone];
        let start = at(transitions[transition]) + hours(2) - secs(before);
        let ours = Schedule::cron("s", &expression, zone).slots_after(start).unwrap();
        let oracle: croner::Cron = expression.parse().unwrap();
        let mut theirs = chrono::DateTime::<chrono::Utc>::from(start).with_timezone(&zone.parse::<chrono_tz::Tz>().unwrap());
        for slot in ours.take(5) {
            theirs = oracle.find_next_occurrence(&theirs, false).unwrap();
            prop_assert_eq!(chrono::DateTime::<chrono::Utc>::from(slot), theirs);
        }
    }

    #[test]
    fn any_text_is_refused_or_gives_rising_slots(
        fields in prop::collection::vec("[*?]|[0-9]{1,2}|[*0-9]([-,/][0-9]{1,2}){1,2}|(?i:mon|dec|l|w)|[lL0-9][-#]?[0-9]{0,2}[wL]?|\\PC{0,3}", 4..8),
        start in 0..200_000_000_000_u64,
    ) {
        let start = SystemTime::UNIX_EPOCH + secs(start % 150_000_000_000);
        if let Ok(slots) = Schedule::cron("s", fields.join(" "), "Europe/Berlin").slots_after(start) {
            let slots: Vec<_> = [start].into_iter().chain(slots.take(3)).collect();
            prop_assert!(slots.is_sorted_by(|earlier, later| earlier < later));
        }
    }
}

/// The three date fields, with `L`, `W` or `#` in one day field or both.
fn relative_date() -> impl Strategy<Value = String> {
    let list = |item: &'static str| prop::collection::vec(item, 1..3).prop_map(|it| it.join(","));
    let day = || list("[Ll][Ww]?|([1-9]|[12][0-9]|3[01])[Ww]|[12][1-8]");
    let weekday = || list("([0-7]|(?i:mon|wed|fri))([Ll]|#[1-5])|[0-6]");
    let any = || Just("*".to_owned());
    let days = prop_oneof![(day(), any()), (any(), weekday()), (day(), weekday())];
    (days, "\\*|[1-9],12|2-3")
        .prop_map(|((day, weekday), month)| format!("{day} {month} {weekday}"))
}

/// From 1970 to about 2220, which is past the years that the `cron` crate knows.
fn any_start() -> impl Strategy<Value = SystemTime> {
    (0..250 * 365 * 86_400_u64).prop_map(|seconds| SystemTime::UNIX_EPOCH + secs(seconds))
}

fn ours(expression: &str, start: SystemTime) -> impl Iterator<Item = SystemTime> + use<> {
    let schedule = Schedule::cron("s", expression, "UTC");
    Vec::from_iter(schedule.slots_after(start).unwrap().take(14)).into_iter()
}

fn croners(expression: &str, start: SystemTime) -> impl Iterator<Item = SystemTime> + use<> {
    let oracle: croner::Cron = expression.parse().unwrap();
    let after = move |time: &SystemTime| {
        let time = chrono::DateTime::<chrono::Utc>::from(*time);
        Some(oracle.find_next_occurrence(&time, false).unwrap().into())
    };
    std::iter::successors(after(&start), after).take(14)
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn l_w_and_hash_agree_with_croner(
        time in "0 0 0|59 59 23|0 30 6,18",
        date in relative_date(),
        start in any_start(),
    ) {
        let expression = format!("{time} {date}");
        prop_assert_eq!(Vec::from_iter(ours(&expression, start)), Vec::from_iter(croners(&expression, start)));
    }

    /// croner has no `L-3`. In months of one length, that is a day with a number.
    #[test]
    fn days_before_the_last_agree_with_croners_numbered_days(
        (months, length) in prop_oneof![Just(("1,3,5,7,8,10,12", 31)), Just(("4,6,9,11", 30))],
        before in 0..30,
        workday in "W?",
        start in any_start(),
    ) {
        let relative = format!("0 0 L-{before}{workday} {months} *");
        let numbered = format!("0 0 {}{workday} {months} *", length - before);
        prop_assert_eq!(Vec::from_iter(ours(&relative, start)), Vec::from_iter(croners(&numbered, start)));
    }
}
