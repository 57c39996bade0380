//! Intervals, missed and overlapping slots, wrong clocks, and backfills.

use std::time::SystemTime;

use crate::support::*;

fn hourly() -> Schedule {
    Schedule::every("s", hours(1)).chain(job("A"))
}

async fn with(schedule: Schedule) -> Rig {
    let rig = Rig::new().await;
    rig.schedule(schedule).await.unwrap();
    rig.drain().await.unwrap();
    rig
}

fn minutes_in(rig: &Rig, time: SystemTime) -> i64 {
    time.duration_since(rig.began)
        .map_or_else(|early| -(early.duration().as_secs() as i64), |late| late.as_secs() as i64)
        / 60
}

/// The slot of each call of `A`, in minutes from the start of the test.
fn slots(rig: &Rig) -> Vec<i64> {
    rig.calls("A").iter().map(|call| minutes_in(rig, call.slot.unwrap())).collect()
}

async fn skips(rig: &Rig) -> Vec<(SlotOutcome, i64, i64)> {
    let schedule = &rig.schedules().await.unwrap()[0];
    let skipped =
        schedule.history().filter(|record| !matches!(record.outcome(), SlotOutcome::Started(_)));
    skipped
        .map(|it| {
            (it.outcome().clone(), minutes_in(rig, it.slot()), minutes_in(rig, it.last_slot()))
        })
        .collect()
}

/// Cases 47 to 49. DEPARTURE: there is no floor, nothing is clamped, and intervals do not drift.
#[tokio::test]
async fn intervals_start_now_or_in_their_flex_and_do_not_drift() {
    let began = Rig::idle().await.began;
    let cases = [
        (hourly(), vec![0, 60, 120]),
        (hourly().flex(mins(10)), vec![50, 110]),
        (hourly().flex(mins(10)).starting(began + mins(5)), vec![55, 115]),
        (hourly().starting(began - mins(10)), vec![50, 110]),
        (Schedule::every("s", mins(4)).chain(job("A")).ending(began + mins(8)), vec![0, 4, 8]),
    ];
    for (schedule, expected) in cases {
        let rig = Rig::new().await;
        rig.takes("A", mins(3));
        rig.schedule(schedule).await.unwrap();
        rig.pass(hours(2)).await;
        assert_eq!(slots(&rig), expected);
    }
    let rig = Rig::idle().await;
    assert_says(rig.schedule(hourly().flex(hours(2))).await, "longer than the interval");
    assert_says(
        rig.schedule(Schedule::every("s", secs(0)).chain(job("A"))).await,
        "invalid interval",
    );
    assert_says(
        rig.schedule(Schedule::every("s", secs(1))).await,
        "give it a chain or a definition",
    );
    assert_says(
        rig.schedule(hourly().starting(began).ending(began - MILLI)).await,
        "ends before it starts",
    );
    assert_says(rig.schedule(hourly().missed(Missed::All(1001))).await, "the limit is 1000");
}

/// Cases 50 to 52. DEPARTURE: each slot is a run of any chain, which keeps its own result.
#[tokio::test]
async fn each_slot_is_a_run_with_its_own_attempts_and_outcome() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        if ctx.attempt() == 1 { Err("not yet".into()) } else { panic!("boom") }
    });
    rig.schedule(hourly().chain(job("A").max_attempts(2).then(job("B")))).await.unwrap();
    rig.pass(mins(30)).await;
    rig.outputs("A", json!(1));
    rig.pass(mins(30)).await;
    assert_eq!((rig.times("A"), slots(&rig)), (vec![0, 30, 3600], vec![0, 0, 60]));
    assert_eq!(rig.states().await, "A:failed B:failed A:succeeded B:succeeded");
    let run = rig.wait(rig.work("B").await.run()).await.unwrap();
    assert_eq!((run.schedule(), run.scheduled_for()), (Some("s"), Some(rig.now())));
}

/// Cases 53 to 55. DEPARTURE: saving is always an update, and schedules have names of their own.
#[tokio::test]
async fn saving_again_changes_nothing_and_a_new_interval_counts_from_the_last_slot() {
    let rig = with(Schedule::every("s", mins(15)).chain(job("A"))).await;
    rig.run(job("unrelated").unique("s", Existing::Keep)).await;
    rig.pass(mins(5)).await;
    let before = rows_in(&rig, "workchain_commits").await;
    rig.schedule(Schedule::every("s", mins(15)).chain(job("A"))).await.unwrap();
    assert_eq!(rows_in(&rig, "workchain_commits").await, before);

    rig.schedule(Schedule::every("s", mins(30)).chain(job("A").input(2))).await.unwrap();
    rig.pass(mins(60)).await;
    assert_eq!((slots(&rig), rig.input("A")), (vec![0, 30, 60], json!(2)));

    assert!(rig.remove_schedule("s").await.unwrap() && !rig.remove_schedule("s").await.unwrap());
    rig.schedule(hourly()).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(slots(&rig), [0, 30, 60, 65]);
}

/// Case 56, DEPARTURE: there is no override; the next slot is moved by saving a start.
#[tokio::test]
async fn a_new_start_moves_the_next_slot() {
    let rig = with(hourly()).await;
    rig.schedule(hourly().starting(rig.began + mins(200))).await.unwrap();
    rig.pass(mins(260)).await;
    assert_eq!(slots(&rig), [0, 200, 260]);
}

#[tokio::test]
async fn exactly_these_retires_the_others() {
    let rig = Rig::new().await;
    let named = |name: &str| Schedule::every(name, hours(1)).chain(job(name));
    rig.set_schedules([named("A"), named("B")]).await.unwrap();
    assert_says(rig.set_schedules([named("C"), named("C")]).await, "two are named");
    assert_says(
        rig.set_schedules([named("C"), named("D").definition("none", ())]).await,
        "no definition",
    );
    rig.pass(mins(30)).await;
    rig.set_schedules([named("A"), named("C")]).await.unwrap();
    rig.pass(mins(30)).await;
    assert_eq!(
        [rig.times("A"), rig.times("B"), rig.times("C")],
        [vec![0, 3600], vec![0], vec![1800]]
    );
}

#[tokio::test]
async fn time_spent_disabled_is_not_missed_time() {
    let rig = with(hourly().missed(Missed::All(10))).await;
    rig.set_schedule_enabled("s", false).await.unwrap();
    rig.schedule(hourly().missed(Missed::All(20))).await.unwrap();
    rig.pass(mins(330)).await;
    rig.set_schedule_enabled("s", true).await.unwrap();
    rig.pass(mins(30)).await;
    assert_eq!((slots(&rig), skips(&rig).await), (vec![0, 360], vec![]));
    assert_says(rig.set_schedule_enabled("z", true).await, r#"did you mean "s"?"#);
}

#[tokio::test]
async fn missed_slots_follow_their_policy_and_skips_are_recorded() {
    let cases = [
        (Missed::Latest, vec![0, 300, 360], 240),
        (Missed::All(3), vec![0, 180, 240, 300, 360], 120),
        (Missed::None, vec![0, 360], 300),
    ];
    for (missed, expected, last_skipped) in cases {
        let mut rig = with(hourly().missed(missed)).await;
        rig.crash().await;
        rig.jump(mins(310)).await.unwrap();
        rig.schedule(hourly().missed(missed)).await.unwrap();
        rig.takes("A", mins(1));
        rig.start().await;
        assert!(rig.counts(Filter::all()).await.unwrap().of(State::Running) <= 1);
        rig.pass(mins(50)).await;
        assert_eq!(
            (slots(&rig), skips(&rig).await),
            (expected, vec![(SlotOutcome::Missed, 60, last_skipped)])
        );
    }
}

#[tokio::test]
async fn overlapping_slots_follow_their_policy() {
    let cases = [
        (Overlap::Skip, vec![0, 120], "A:succeeded A:running"),
        (Overlap::Wait, vec![0, 90], "A:succeeded A:running A:enqueued"),
        (Overlap::Replace, vec![0, 60, 120], "A:cancelled A:cancelled A:running"),
        (Overlap::Parallel, vec![0, 60, 120], "A:succeeded A:running A:running"),
    ];
    for (overlap, starts, states) in cases {
        let rig = Rig::new().await;
        rig.takes("A", mins(90));
        rig.schedule(hourly().overlap(overlap)).await.unwrap();
        rig.pass(mins(120)).await;
        let minutes: Vec<u64> = rig.times("A").iter().map(|seconds| seconds / 60).collect();
        assert_eq!((minutes, rig.states().await), (starts, states.into()), "{overlap:?}");
        assert_eq!(
            skips(&rig).await == [(SlotOutcome::Overlapped, 60, 60)],
            overlap == Overlap::Skip
        );
    }
}

/// Two reports: after a sleep, schedules stopped for days, or fired twice.
#[tokio::test]
async fn after_a_suspend_one_slot_fires_and_the_long_job_is_still_alive() {
    let rig = with(Schedule::cron("s", "0 3 * * *", "UTC").chain(job("A"))).await;
    rig.takes("long", days(9));
    rig.run(job("long").timeout(days(3))).await;
    rig.set_clock(rig.began + days(4)).await.unwrap();
    rig.pass(days(1)).await;
    assert_eq!(slots(&rig), [3 * 1440 + 180, 4 * 1440 + 180]);
    assert_eq!((rig.calls("long").len(), rig.work("long").await.state()), (1, State::Running));
}

/// A report: a clock step flooded jobs, or stalled them.
#[tokio::test]
async fn a_clock_set_back_repeats_no_slot_and_stalls_no_ready_work() {
    let rig = with(hourly().starting(at("2030-01-07T00:00Z"))).await;
    rig.pass(hours(3)).await;
    rig.pause(Scope::All).await.unwrap();
    rig.run(job("ready")).await;
    rig.set_clock(rig.now() - days(1)).await.unwrap();
    rig.resume(Scope::All).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(rig.calls("ready").len(), 1);
    rig.pass(hours(25)).await;
    assert_eq!(slots(&rig), [0, 60, 120, 180, 240]);
}

#[tokio::test]
async fn a_day_forward_and_back_again_fires_each_slot_once() {
    let rig = with(hourly()).await;
    rig.set_clock(rig.began + days(1)).await.unwrap();
    rig.pass(hours(1)).await;
    rig.set_clock(rig.began + mins(30)).await.unwrap();
    rig.pass(hours(26)).await;
    let mut fired = slots(&rig);
    fired.sort_unstable();
    assert_eq!(fired, (0..=26).map(|hour| hour * 60).collect::<Vec<_>>());
}

/// A report: a clock set a century ahead listed every missed slot, and ran out of memory.
#[tokio::test]
async fn one_boot_in_the_far_future_neither_floods_nor_silences_a_schedule() {
    for schedule in
        [Schedule::every("s", secs(1)), Schedule::cron("s", "* * * * * *", "America/New_York")]
    {
        let mut rig = with(schedule.chain(job("A")).missed(Missed::All(50))).await;
        rig.crash().await;
        rig.set_clock(at("2200-06-01T00:00Z")).await.unwrap();
        rig.errs("A");
        rig.start().await;
        assert_eq!(rig.counts(Filter::all().unfinished()).await.unwrap().total(), 50);
        rig.crash().await;
        rig.set_clock(rig.began + hours(1)).await.unwrap();
        rig.succeeds("A");
        rig.start().await;
        rig.pass(secs(3)).await;
        assert_eq!(rig.times("A")[2..], [3601, 3602, 3603]);
    }
}

#[tokio::test]
async fn a_backfill_runs_every_slot_of_a_range_oldest_first_some_at_a_time() {
    let rig = with(hourly().starting(at("2030-01-07T00:00Z"))).await;
    rig.set_schedule_enabled("s", false).await.unwrap();
    rig.on("A", |ctx| async move {
        let is_slow = ctx.scheduled_for() == Some(at("2030-01-06T20:00Z"));
        Ok(json!(ctx.sleep(secs(if is_slow { 100 } else { 10 })).await?))
    });
    let receipts = rig.backfill("s", rig.began - hours(4), rig.began, 2).await.unwrap();
    assert_eq!(receipts.len(), 5);
    rig.pass(mins(5)).await;
    let mut calls: Vec<(i64, u64)> = slots(&rig).into_iter().zip(rig.times("A")).skip(1).collect();
    calls.sort_unstable();
    assert_eq!(calls, [(-240, 0), (-180, 0), (-120, 10), (-60, 20), (0, 30)]);

    assert_says(rig.backfill("s", rig.began, rig.began - MILLI, 1).await, "ends before it starts");
    assert_says(rig.backfill("s", rig.began, rig.began, 0).await, "at least 1");
    assert_says(
        rig.backfill("s", rig.began - days(7300), rig.began, 1).await,
        "the limit is 100000",
    );
}

#[tokio::test]
async fn a_slot_fires_once_among_many_processes() {
    let first = Queue::temporary().await.unwrap();
    let mut workers = Vec::new();
    for _ in 0..3 {
        let queue = Queue::open(first.path().unwrap()).await.unwrap();
        let slot = |ctx: Context, ()| async move { Ok(ctx.scheduled_for()) };
        workers.push(queue.worker().handle_named("job", slot).start().await.unwrap());
    }
    let start = SystemTime::now() + 200 * MILLI;
    let schedule = Schedule::every("s", 10 * MILLI)
        .starting(start)
        .missed(Missed::All(1000))
        .overlap(Overlap::Parallel);
    first.schedule(schedule.chain(job("A"))).await.unwrap();
    let mut finished = first.watch(Filter::all().state(State::Succeeded));
    let mut slots = std::collections::BTreeSet::new();
    for _ in 0..30 {
        assert!(slots.insert(
            first.output::<SystemTime>(finished.next().await.unwrap().id()).await.unwrap()
        ));
    }
}

#[tokio::test]
async fn a_changed_interval_owes_at_most_one_slot_and_none_for_disabled_time() {
    let every = |interval| Schedule::every("s", interval).chain(job("A")).missed(Missed::All(100));
    let rig = with(every(days(1))).await;
    rig.pass(mins(602)).await;
    rig.schedule(every(mins(5))).await.unwrap();
    rig.pass(mins(3)).await;
    assert_eq!(slots(&rig), [0, 600, 605]);

    rig.set_schedule_enabled("s", false).await.unwrap();
    rig.pass(mins(601)).await;
    rig.set_schedule_enabled("s", true).await.unwrap();
    rig.schedule(every(mins(100))).await.unwrap();
    rig.pass(mins(100)).await;
    assert_eq!(slots(&rig), [0, 600, 605, 1305]);
}

#[tokio::test]
async fn a_slot_that_is_owed_survives_a_change_of_the_expression() {
    let mut rig = Rig::idle().await;
    let cron = |expression| Schedule::cron("s", expression, "UTC").chain(job("A"));
    rig.schedule(cron("0 2 * * *")).await.unwrap();
    rig.jump(hours(9)).await.unwrap();
    rig.schedule(cron("0 2,14 * * *")).await.unwrap();
    rig.start().await;
    assert_eq!(slots(&rig), [120]);
}

#[tokio::test]
async fn a_catch_up_waits_for_the_run_that_the_downtime_interrupted() {
    let mut rig = Rig::new().await;
    rig.takes("A", mins(1));
    rig.schedule(hourly().missed(Missed::All(10))).await.unwrap();
    rig.drain().await.unwrap();
    rig.stop().await;
    rig.jump(mins(190)).await.unwrap();
    rig.start().await;
    rig.pass(mins(10)).await;
    assert_eq!(slots(&rig), [0, 0, 60, 120, 180]);
}

#[tokio::test]
async fn a_start_that_was_read_a_moment_ago_keeps_its_slot() {
    let rig = Rig::new().await;
    rig.pass(5 * MILLI).await;
    rig.schedule(hourly().starting(rig.began)).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(slots(&rig), [0]);
}

#[tokio::test]
async fn downtime_over_a_slot_that_a_wrong_clock_has_fired_does_not_fire_it_again() {
    let rig = with(hourly()).await;
    rig.set_clock(rig.began + days(1)).await.unwrap();
    rig.drain().await.unwrap();
    rig.set_clock(rig.began + mins(30)).await.unwrap();
    rig.jump(days(1)).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(slots(&rig), [0, 1440, 1380]);
}

#[tokio::test]
async fn a_run_that_has_not_started_is_replaced_when_what_its_schedule_starts_changes() {
    let (old, new) = (Work::named("old-kind"), job("A"));
    for by_definition in [false, true] {
        let rig = Rig::new().await;
        let save = async |work: &Work| {
            let mut schedule = hourly().chain(work.clone());
            if by_definition {
                rig.define(Definition::new("d", work.clone())).await.unwrap();
                schedule = schedule.definition("d", ());
            }
            rig.schedule(schedule).await.unwrap();
            rig.drain().await.unwrap();
        };
        save(&old).await;
        save(&old).await;
        let waiting = rig.work("old-kind").await.run();
        rig.pass(mins(10)).await;
        save(&new).await;
        assert_eq!(rig.states().await, "old-kind:cancelled A:succeeded");
        assert_eq!(rig.wait(waiting).await.unwrap().state(), State::Succeeded);
        rig.pass(hours(1)).await;
        assert_eq!(slots(&rig), [0, 60]);
    }
}

#[tokio::test]
async fn a_run_that_has_started_gives_way_to_a_slot_once_nothing_can_take_its_renamed_kind() {
    for overlap in [Overlap::Skip, Overlap::Wait] {
        let rig = with(hourly().overlap(overlap).chain(job("B").then(Work::named("old")))).await;
        rig.pass(hours(1)).await;
        assert_eq!(rig.counts(Filter::all().state(State::Cancelled)).await.unwrap().total(), 0);
        rig.schedule(hourly().overlap(overlap)).await.unwrap();
        rig.pass(hours(2)).await;
        assert!(slots(&rig).ends_with(&[120, 180]), "{overlap:?}: {:?}", slots(&rig));
    }
}

#[tokio::test]
async fn a_slot_brings_a_backoff_forward_but_not_a_wait_that_the_handler_asked_for() {
    for overlap in [Overlap::Skip, Overlap::Wait] {
        let rig = Rig::new().await;
        rig.errs("A");
        rig.schedule(Schedule::every("s", mins(5)).chain(job("A")).overlap(overlap)).await.unwrap();
        rig.pass(mins(131)).await;
        let times = rig.times("A");
        assert!(times.windows(2).all(|two| two[1] - two[0] <= 300), "{overlap:?}: {times:?}");
        assert!(times.contains(&(130 * 60)), "{overlap:?}: {times:?}");
    }
    let asked: [fn() -> Verdict; 2] =
        [|| Verdict::snooze(mins(90)), || Verdict::retry_after(mins(90), "rate limited")];
    for verdict in asked {
        let rig = Rig::new().await;
        rig.on("A", move |_| async move { Err(verdict().into()) });
        rig.schedule(hourly()).await.unwrap();
        rig.pass(mins(100)).await;
        assert_eq!(rig.times("A"), [0, 90 * 60]);
    }
}

#[tokio::test]
async fn a_slot_that_comes_while_the_last_run_hangs_raises_an_event() {
    let Some(events) = Events::in_own_process() else { return };
    for overlap in [Overlap::Skip, Overlap::Wait] {
        let rig = Rig::new().await;
        rig.takes("A", days(9));
        rig.schedule(hourly().overlap(overlap)).await.unwrap();
        rig.pass(hours(2)).await;
        let (run, events) = (rig.all(Filter::all()).await[0].run(), events.take());
        let is_about_it = |line: &&str| {
            line.contains("WARN") && line.contains(&format!(r#"schedule="s" run={run}"#))
        };
        assert_eq!(events.lines().filter(is_about_it).count(), 2, "{events}");
    }
}

#[tokio::test]
async fn a_list_of_schedules_leaves_one_that_was_saved_alone() {
    let rig = Rig::idle().await;
    let named = |name: &str| Schedule::every(name, hours(1)).chain(job(name));
    rig.set_schedules([named("dropped"), named("moved-out")]).await.unwrap();
    rig.schedule(named("alone")).await.unwrap();
    rig.schedule(named("moved-out")).await.unwrap();
    rig.set_schedules([named("listed")]).await.unwrap();
    assert_eq!(names(&rig).await, ["alone", "listed", "moved-out"]);
}

async fn names(queue: &Queue) -> Vec<String> {
    queue.schedules().await.unwrap().iter().map(|it| it.name().to_owned()).collect()
}

#[tokio::test]
async fn two_programs_on_one_file_keep_each_others_schedules() {
    let named = |name: &str| Schedule::every(name, hours(1)).chain(job(name));
    if let Some((list, path)) = child::role() {
        let queue = Queue::open(path).await.unwrap();
        return queue.set_schedules(list.split(' ').map(named)).await.unwrap();
    }
    let rig = Rig::idle_on_file().await;
    let folder = tempfile::tempdir().unwrap();
    let as_other_program = |list| {
        child::Child::spawn_named("other", folder.path(), list, rig.path().unwrap()).succeed();
    };
    rig.set_schedules([named("ours"), named("both")]).await.unwrap();
    as_other_program("theirs old both");
    as_other_program("theirs");
    assert_eq!(names(&rig).await, ["both", "ours", "theirs"]);
    rig.set_schedules([]).await.unwrap();
    assert_eq!(names(&rig).await, ["theirs"]);
}

#[test]
fn whole_days_in_a_zone_keep_their_time_of_day() {
    let zone = jiff::tz::TimeZone::get("America/New_York").unwrap();
    let slots = |interval, start: &str| {
        let start =
            SystemTime::try_from(zone.to_timestamp(start.parse().unwrap()).unwrap()).unwrap();
        let schedule = Schedule::every("s", interval).days_in("America/New_York").starting(start);
        let shown = |slot| {
            zone.to_datetime(jiff::Timestamp::try_from(slot).unwrap()).strftime("%d %R").to_string()
        };
        Vec::from_iter(schedule.slots_after(start).unwrap().take(4).map(shown)).join(", ")
    };
    assert_eq!(slots(days(1), "2026-10-30T00:00"), "31 00:00, 01 00:00, 02 00:00, 03 00:00");
    assert_eq!(slots(days(7), "2026-10-20T09:00"), "27 09:00, 03 09:00, 10 09:00, 17 09:00");
    assert_eq!(slots(days(1), "2026-03-06T02:30"), "07 02:30, 08 03:30, 09 02:30, 10 02:30");
    assert_eq!(slots(hours(12), "2026-10-31T00:00"), "31 12:00, 01 00:00, 01 11:00, 01 23:00");
}

#[tokio::test]
async fn each_streak_of_skipped_slots_starts_its_chain_once() {
    let rig = Rig::new().await;
    rig.takes("A", mins(200));
    rig.schedule(hourly().on_skip(job("told"))).await.unwrap();
    rig.pass(hours(7)).await;
    assert_eq!(rig.times("told"), [3600, 5 * 3600]);
}

#[tokio::test]
async fn a_slot_that_ends_a_backoff_is_recorded_as_a_retry() {
    let rig = Rig::new().await;
    rig.errs("A");
    rig.schedule(hourly().chain(job("A").backoff(Backoff::fixed(hours(5))))).await.unwrap();
    rig.pass(hours(1)).await;
    assert_eq!(skips(&rig).await, [(SlotOutcome::Retried(rig.work("A").await.run()), 60, 60)]);
}

#[tokio::test]
async fn a_change_that_keeps_the_timing_keeps_the_next_slot_even_before_the_first() {
    let flexible = || hourly().flex(mins(10));
    let rig = with(flexible()).await;
    rig.pass(mins(20)).await;
    rig.schedule(flexible().overlap(Overlap::Wait)).await.unwrap();
    rig.pass(mins(35)).await;
    assert_eq!(slots(&rig), [50]);
}
