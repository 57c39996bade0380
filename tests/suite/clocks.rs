//! Devices that start with a wrong clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::support::*;

const YEAR: Duration = days(365);

/// The process ends, and the next one finds this time on the clock.
async fn boot_at(rig: &mut Rig, time: SystemTime) {
    rig.stop().await;
    rig.crash().await;
    rig.set_clock(time).await.unwrap();
    rig.start().await;
}

#[tokio::test]
async fn a_boot_with_a_wrong_clock_prunes_no_history() {
    let began = Rig::idle().await.began;
    let [ahead, further] = [began + 5 * YEAR, began + 9 * YEAR];
    for wrong in [&[ahead][..], &[UNIX_EPOCH], &[ahead, further, ahead], &[UNIX_EPOCH, ahead]] {
        let mut rig = Rig::new().await;
        rig.run(job("before")).await;
        for &time in wrong {
            boot_at(&mut rig, time).await;
            rig.run(job("during")).await;
            rig.pass(mins(5)).await;
            assert_eq!(rig.prune_expired().await.unwrap(), 0);
        }
        boot_at(&mut rig, began + hours(1)).await;
        rig.pass(mins(1)).await;
        assert_eq!(rig.all(Filter::all()).await.len(), 1 + wrong.len(), "{wrong:?}");
        rig.pass(days(8)).await;
        assert!(!rig.states().await.contains("before"), "pruning goes on after {wrong:?}");
    }
}

#[tokio::test]
async fn after_years_in_a_drawer_history_goes_once_the_clock_has_run_for_the_retention() {
    let mut rig = Rig::new().await;
    rig.run(job("A")).await;
    let later = rig.began + 3 * YEAR;
    boot_at(&mut rig, later).await;
    rig.pass(days(6)).await;
    assert_eq!(rig.states().await, "A:succeeded");
    rig.pass(days(2)).await;
    assert_eq!(rig.states().await, "");
}

#[tokio::test]
async fn waits_that_began_while_the_clock_was_ahead_keep_their_length() {
    for step in [hours(3), 5 * YEAR] {
        let mut rig = Rig::new().await;
        let began = rig.began;
        boot_at(&mut rig, began + step).await;
        rig.errs("backoff");
        rig.on("snooze", |_| async { Err(Verdict::snooze(mins(20)).into()) });
        rig.on("deadline", |_| async { Err(Verdict::snooze(days(9)).into()) });
        let works = [
            job("backoff").backoff(Backoff::fixed(mins(10))),
            job("snooze"),
            job("delay").delay(mins(30)),
            job("deadline").deadline(mins(40)),
        ];
        rig.run(Chain::begin_with(works)).await;
        rig.succeeds("backoff");
        rig.succeeds("snooze");

        boot_at(&mut rig, began).await;
        rig.pass(hours(1)).await;
        let finished = rig.all(Filter::all()).await.into_iter().map(|work| work.finished_at());
        assert!(finished.eq([10, 20, 30, 40].map(|it| Some(began + mins(it)))), "{step:?}");
    }
}

#[tokio::test]
async fn a_boot_in_1970_strands_no_wait_and_the_right_time_ends_none_early() {
    let mut rig = Rig::new().await;
    let began = rig.began;
    rig.errs("backoff");
    rig.run(job("backoff")).await;
    rig.run(job("before").delay(days(3))).await;
    rig.succeeds("backoff");

    boot_at(&mut rig, UNIX_EPOCH).await;
    rig.run(job("during").delay(days(2))).await;
    rig.pass(mins(5)).await;
    assert_eq!(rig.states().await, "backoff:succeeded before:enqueued during:enqueued");

    rig.set_clock(began + mins(5)).await.unwrap();
    rig.pass(days(4)).await;
    assert_eq!((rig.times("during"), rig.times("before")), (vec![2 * 86_400], vec![3 * 86_400]));
}

#[tokio::test]
async fn a_queue_that_was_made_in_1970_keeps_its_waits_and_history_when_the_clock_is_set() {
    let mut rig = Rig::idle().await;
    rig.set_clock(UNIX_EPOCH).await.unwrap();
    rig.start().await;
    rig.errs("tries");
    rig.run(job("done")).await;
    rig.run(job("later").delay(days(1))).await;
    rig.run(job("tries").deadline(hours(1))).await;

    rig.set_clock(rig.began).await.unwrap();
    rig.pass(secs(20)).await;
    assert_eq!(rig.states().await, "done:succeeded later:enqueued tries:enqueued");
    rig.pass(days(1)).await;
    assert_eq!(rig.times("later"), [86_400]);
}

#[tokio::test]
async fn after_a_boot_in_1970_a_catch_up_has_only_the_slots_since_the_last_right_time() {
    let mut rig = Rig::new().await;
    let began = rig.began;
    let daily = Schedule::cron("s", "@daily", "UTC").chain(job("A")).missed(Missed::All(50));
    rig.schedule(daily).await.unwrap();
    rig.pass(hours(1)).await;
    boot_at(&mut rig, UNIX_EPOCH + hours(1)).await;
    boot_at(&mut rig, began + days(2) + hours(1)).await;
    let slots: Vec<_> = rig.calls("A").iter().map(|call| call.slot.unwrap()).collect();
    assert_eq!(slots, [began, began + days(1), began + days(2)]);
}

#[tokio::test]
async fn a_running_attempt_keeps_its_deadline_when_the_clock_is_set_from_1970() {
    let mut rig = Rig::idle().await;
    rig.set_clock(UNIX_EPOCH).await.unwrap();
    rig.start().await;
    rig.takes("A", days(1));
    rig.run(job("A").deadline(hours(1))).await;
    rig.set_clock(rig.began).await.unwrap();
    rig.pass(hours(2)).await;
    assert_eq!(rig.work("A").await.finished_at(), Some(rig.began + hours(1)));
}

#[tokio::test]
async fn a_backoff_survives_any_number_of_wrong_boots() {
    let began = Rig::idle().await.began;
    let (unset, ahead) = (UNIX_EPOCH + secs(20), began + 5 * YEAR);
    let [right, later] = [began + mins(1), began + mins(20)];
    let cases = [
        (&[unset][..], &[right, unset + secs(1), later][..]),
        (&[ahead, right], &[ahead + secs(1), later]),
    ];
    for (before, after) in cases {
        let mut rig = Rig::new().await;
        for &time in [began].iter().chain(before) {
            boot_at(&mut rig, time).await;
            rig.run(job("other")).await;
        }
        rig.errs("A");
        rig.run(job("A").backoff(Backoff::fixed(hours(1)))).await;
        rig.succeeds("A");
        for &time in after {
            boot_at(&mut rig, time).await;
        }
        rig.pass(hours(2)).await;
        assert_eq!(rig.calls("A").len(), 2, "{before:?} {after:?}");
    }
}

#[tokio::test]
async fn a_sleeping_step_keeps_its_length_when_the_clock_is_set_back_and_a_time_of_day_stays() {
    let mut rig = Rig::new().await;
    let began = rig.began;
    boot_at(&mut rig, began + hours(3)).await;
    rig.on("length", |ctx| async move { Ok(json!(ctx.sleep_for("nap", mins(20)).await?)) });
    rig.on(
        "time",
        move |ctx| async move { Ok(json!(ctx.sleep_until("nap", began + hours(4)).await?)) },
    );
    rig.run(Chain::begin_with(jobs("length time"))).await;
    boot_at(&mut rig, began).await;
    rig.pass(hours(5)).await;
    let finished = rig.all(Filter::all()).await.into_iter().map(|work| work.finished_at());
    assert_eq!(Vec::from_iter(finished), [Some(began + mins(20)), Some(began + hours(4))]);
}
