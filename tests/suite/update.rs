//! Changing work that is stored.

use crate::support::*;

/// Case 57.
#[tokio::test]
async fn a_new_delay_counts_from_the_old_start() {
    let rig = Rig::new().await;
    let longer = rig.run(job("A").delay(mins(10))).await.work();
    let shorter = rig.run(job("B").delay(mins(10))).await.work();
    rig.pass(mins(5)).await;
    assert_eq!(
        rig.update(longer, job("A").delay(mins(20)).input(2)).await.unwrap(),
        Updated::Applied
    );
    rig.update(shorter, job("B").delay(mins(1))).await.unwrap();
    assert_eq!(rig.work("A").await.generation(), 1);
    rig.pass(hours(1)).await;
    assert_eq!((rig.times("A"), rig.input("A"), rig.times("B")), (vec![1200], json!(2), vec![300]));
}

/// Case 58.
#[tokio::test]
async fn a_running_attempt_goes_on_as_it_began() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        ctx.sleep(secs(1)).await?;
        Ok(json!(ctx.tags()))
    });
    let id = rig.run(job("A").tag("old")).await.work();
    for moved in [job("A").queue("q"), job("A").key("k")] {
        assert_says(rig.update(id, moved).await, "cannot change");
    }
    assert_eq!(
        rig.update(id, Work::named("other").label("A").tag("new")).await.unwrap(),
        Updated::AppliedToNextAttempt
    );
    assert_eq!(
        [rig.labels(Filter::all().tag("old")).await, rig.labels(Filter::all().tag("new")).await],
        ["", "A"]
    );
    rig.pass(secs(1)).await;
    assert_eq!(rig.output::<Value>(id).await.unwrap(), json!(["old"]));
    assert_eq!(rig.counts(Filter::all().kind("other")).await.unwrap().of(State::Succeeded), 1);
    assert_eq!(rig.counts(Filter::all()).await.unwrap().total(), 1);
}

/// Case 59.
#[tokio::test]
async fn state_edges_name_and_attempts_are_kept() {
    let rig = Rig::new().await;
    rig.errs("A");
    rig.run(job("A").then(job("B")).unique("n", Existing::Keep)).await;
    rig.update(rig.id("A").await, Work::named("other").label("A2").input("x".repeat(1000)))
        .await
        .unwrap();
    rig.update(rig.id("B").await, job("B2")).await.unwrap();
    assert_eq!(
        (rig.states().await, rig.parents("B2").await),
        ("A2:enqueued B2:blocked".into(), "A2".into())
    );
    rig.pass(secs(30)).await;
    assert_eq!(
        (rig.calls("A2")[0].attempt, rig.times("A2"), rig.input("A2")),
        (2, vec![30], json!("x".repeat(1000)))
    );
    assert_eq!(rig.labels(Filter::all().unique_name("n").state(State::Succeeded)).await, "A2 B2");
}

/// Case 60.
#[tokio::test]
async fn finished_or_unknown_work_is_not_updated() {
    let rig = Rig::new().await;
    let id = rig.run(job("A")).await.work();
    assert_eq!(rig.update(id, job("B")).await.unwrap(), Updated::TooLate);
    assert!(matches!(rig.update(99.into(), job("B")).await, Err(Error::UnknownWork(_))));
    assert_says(rig.update(id, job("B").after(id)).await, "`after` cannot be used");
    assert_says(rig.update(id, job("B").max_attempts(0)).await, "invalid max_attempts");
    assert_eq!(rig.states().await, "A:succeeded");
}

/// Case 61.
#[tokio::test]
async fn an_update_or_a_failed_attempt_clears_progress() {
    let mut rig = Rig::new().await;
    let report = |ctx: Context| async move {
        ctx.progress(1)?;
        ctx.sleep(if ctx.label() == "errs" { secs(1) } else { days(1) }).await?;
        Err("again".into())
    };
    rig.on("stopped", report);
    rig.on("errs", report);
    rig.run(Chain::begin_with(jobs("stopped errs"))).await;
    rig.pass(secs(1)).await;
    rig.stop().await;
    assert_eq!(rig.work("errs").await.progress::<u8>().unwrap(), None);
    assert_eq!(rig.work("stopped").await.progress().unwrap(), Some(1));
    rig.update(rig.id("stopped").await, job("stopped")).await.unwrap();
    assert_eq!(rig.work("stopped").await.progress::<u8>().unwrap(), None);
}

#[tokio::test]
async fn dropping_a_condition_or_a_key_lets_the_work_run() {
    let rig = Rig::new().await;
    rig.takes("holder", days(1));
    rig.run(Chain::begin_with([
        job("holder").key("k"),
        job("A").key("k"),
        job("B").requires("never"),
    ]))
    .await;
    rig.update(rig.id("A").await, job("A")).await.unwrap();
    rig.update(rig.id("B").await, job("B").key("k")).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(rig.states().await, "holder:running A:succeeded B:enqueued");
}

#[tokio::test]
async fn a_run_that_has_the_label_of_its_first_work_follows_it() {
    let rig = Rig::idle().await;
    let same = rig.enqueue(Chain::from(job("old")).label("old")).await.unwrap();
    let own = rig.enqueue(Chain::from(job("old")).label("own")).await.unwrap();
    rig.define(Definition::new("old", job("old"))).await.unwrap();
    let defined = Queue::start(&rig, "old", ()).await.unwrap();
    for (receipt, label) in [(same, "new"), (own, "own"), (defined, "old")] {
        rig.edit(receipt.work(), |work| work.label("new")).await.unwrap();
        let listed = rig.list_runs(RunListing::new().label(label)).await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(RunInfo::id)), [receipt.run()]);
    }
}

#[tokio::test]
async fn due_work_is_moved_among_that_of_its_queue() {
    let mut rig = Rig::idle().await;
    rig.enqueue_all([job("A"), job("B").key("key"), job("C"), job("D").priority(3)]).await.unwrap();
    let paused = rig.enqueue(Chain::from(job("E")).paused()).await.unwrap();
    let [a, b, c, d] = [rig.id("A").await, rig.id("B").await, rig.id("C").await, rig.id("D").await];
    let delayed = rig.enqueue(job("delayed").delay(days(1))).await.unwrap().work();
    let apart =
        rig.enqueue(Chain::from(job("apart").queue("other")).paused()).await.unwrap().work();
    assert_says(rig.reorder(delayed, Position::First).await, "until it is due");
    assert_says(
        rig.reorder(a, Position::Behind(apart)).await,
        "not another job of the named queue",
    );
    assert_says(rig.reorder(a, Position::Behind(a)).await, "not another job of the named queue");

    rig.reorder(c, Position::First).await.unwrap();
    rig.reorder(d, Position::Last).await.unwrap();
    rig.reorder(paused.work(), Position::AheadOf(b)).await.unwrap();
    rig.reorder(a, Position::Behind(b)).await.unwrap();
    let upcoming = rig.upcoming(3).await.unwrap();
    assert_eq!(Vec::from_iter(upcoming.iter().map(WorkInfo::label)), ["C", "B", "A"]);
    rig.resume(paused.run()).await.unwrap();
    rig.start_with(|worker| worker.concurrency(1)).await;
    rig.pass(mins(1)).await;
    assert_eq!(rig.order(), "C E B A D");
    assert_says(rig.reorder(a, Position::First).await, "has finished");
    rig.check().await.unwrap();
}

#[tokio::test]
async fn a_paused_chain_waits_for_its_resume_and_cannot_be_scheduled() {
    let rig = Rig::new().await;
    let chain = Chain::combine([Chain::from(job("A")).paused(), job("B").into()]);
    let run = rig.run(chain.unique("name", Existing::Keep)).await.run();
    assert_eq!(rig.why_not("B").await, [Waiting::Paused(run.into())]);
    rig.resume(run).await.unwrap();
    assert_eq!(rig.wait(run).await.unwrap().state(), State::Succeeded);
    let schedule = Schedule::every("often", mins(1)).chain(chain);
    assert_says(rig.schedule(schedule).await, "`paused` cannot be used");
}

#[tokio::test]
async fn a_run_follows_the_label_of_its_first_job_unless_it_has_its_own() {
    let rig = Rig::idle().await;
    rig.define(Definition::new("A", job("A"))).await.unwrap();
    let two = || job("A").then(job("A"));
    for (receipt, place, label) in [
        (rig.enqueue(two().label("A")).await, 0, "new"),
        (rig.enqueue(two().label("A")).await, 1, "A"),
        (rig.enqueue(two().label("own")).await, 0, "own"),
        (rig.queue.start("A", ()).await, 0, "A"),
    ] {
        let receipt = receipt.unwrap();
        rig.edit(receipt.works().nth(place).unwrap(), |work| work.label("new")).await.unwrap();
        assert_eq!(rig.get_run(receipt.run()).await.unwrap().unwrap().label(), Some(label));
    }
}

#[tokio::test]
async fn upcoming_jobs_of_all_kinds_are_in_the_order_in_which_they_would_start() {
    let rig = Rig::idle().await;
    let other = |label| Work::named("other").label(label);
    let all = [job("A"), other("B"), job("C"), other("D").priority(1)];
    let receipts = rig.enqueue_all(all).await.unwrap();
    let upcoming = async |most| {
        let works = rig.upcoming(most).await.unwrap();
        Vec::from_iter(works.iter().map(WorkInfo::label)).join(" ")
    };
    assert_eq!([upcoming(9).await, upcoming(2).await], ["D A B C", "D A"]);
    rig.reorder(receipts[0].work(), Position::Last).await.unwrap();
    rig.reorder(receipts[2].work(), Position::Behind(receipts[3].work())).await.unwrap();
    assert_eq!(upcoming(9).await, "D C B A");
}
