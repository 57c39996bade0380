//! Changes of so much work that they take many commits. The model test compares their results with
//! those of one commit; these tests are about what happens in between.

use crate::support::*;

const MANY: u64 = 10_000;

fn many(label: &str) -> Vec<Work> {
    let mut works = vec![job(label); MANY as usize];
    works[0] = job(label).tag("first");
    works
}

fn long_chain() -> Chain {
    many("link").into_iter().fold(Chain::default(), |chain, work| chain.then(work))
}

async fn count(queue: &Queue, run: RunId, state: State) -> u64 {
    queue.counts(run).await.unwrap().of(state)
}

/// A watch by a tag goes on through a retry.
async fn until_first_is(queue: &Queue, state: State) {
    let mut changes = queue.watch(Filter::all().tag("first"));
    while changes.next().await.unwrap().state() != state {}
}

/// Returns once the first step of the change is stored, and drops the call.
async fn midway(queue: &Queue, state: State, change: impl AsyncFnOnce(Queue) -> Result<u64>) {
    tokio::select! {
        outcome = change(queue.clone()) => panic!("it took one commit: {outcome:?}"),
        _ = until_first_is(queue, state) => {}
    }
}

#[tokio::test]
async fn other_writes_go_on_during_a_large_cancel_and_retry() {
    let fan_out = Chain::begin_with(job("first").tag("first")).then(many("leaf")).then(job("join"));
    for chain in [Chain::begin_with(many("leaf")), long_chain(), fan_out] {
        let rig = Rig::idle().await;
        let receipt = rig.enqueue(chain).await.unwrap();
        let (run, size) = (receipt.run(), receipt.works().len() as u64);
        let other_write = async |state| {
            until_first_is(&rig, state).await;
            rig.enqueue(Work::named("bystander")).await.unwrap();
            // It is stored while the change is half done, and the queue is sound then.
            let cancelled = count(&rig, run, State::Cancelled).await;
            rig.check().await.unwrap();
            cancelled
        };
        let (aimed_at, seen) = tokio::join!(rig.cancel(run), other_write(State::Cancelled));
        assert_eq!((aimed_at.unwrap(), seen < size), (size, true));
        assert_eq!(count(&rig, run, State::Cancelled).await, size);
        assert_eq!(rig.run_state(receipt).await, State::Cancelled);

        let (revived, seen) = tokio::join!(rig.retry(run), other_write(State::Blocked));
        assert_eq!((revived.unwrap(), seen > 0), (size, true));
        assert_eq!(rig.counts(run).await.unwrap().unfinished(), size);
        rig.check().await.unwrap();
    }
}

#[tokio::test]
async fn after_a_crash_the_first_read_finds_all_of_it_done() {
    let mut rig = Rig::idle().await;
    let receipt = rig.enqueue(long_chain()).await.unwrap();
    let (run, first) = (receipt.run(), receipt.works().next().unwrap());
    // The others fall with the first.
    midway(&rig, State::Cancelled, async |queue| queue.cancel(first).await).await;
    rig.crash().await;
    assert_eq!(count(&rig, run, State::Cancelled).await, MANY);
    assert_eq!(rig.get(receipt.work()).await.unwrap().unwrap().cause(), Some(first));

    midway(&rig, State::Blocked, async |queue| queue.retry(first).await).await;
    rig.crash().await;
    let counts = rig.counts(run).await.unwrap();
    assert_eq!((counts.of(State::Enqueued), counts.of(State::Blocked)), (1, MANY - 1));
    rig.check().await.unwrap();
}

#[tokio::test]
async fn a_worker_starts_none_of_what_a_half_done_cancel_is_aimed_at() {
    let mut rig = Rig::idle().await;
    let receipt = rig.enqueue(Chain::begin_with(many("doomed"))).await.unwrap();
    rig.enqueue(job("kept")).await.unwrap();
    let run = receipt.run();
    midway(&rig, State::Cancelled, async |queue| queue.cancel(run).await).await;
    rig.crash().await;
    rig.start().await;
    assert_eq!(rig.order(), "kept");
    assert_eq!(count(&rig, run, State::Cancelled).await, MANY);
}

#[tokio::test]
async fn a_retry_during_a_cancel_waits_for_it_and_so_revives_all() {
    let rig = Rig::idle().await;
    let receipt = rig.enqueue(Chain::begin_with(many("leaf"))).await.unwrap();
    let run = receipt.run();
    midway(&rig, State::Cancelled, async |queue| queue.cancel(run).await).await;
    assert_eq!(rig.retry(receipt.work()).await.unwrap(), 1);
    assert_eq!(rig.retry(run).await.unwrap(), MANY - 1);
}

#[tokio::test]
async fn work_that_is_appended_during_a_retry_comes_back_with_its_parent() {
    let rig = Rig::idle().await;
    let receipt = rig.enqueue(Chain::begin_with(many("leaf"))).await.unwrap();
    let run = receipt.run();
    rig.cancel(run).await.unwrap();
    midway(&rig, State::Blocked, async |queue| queue.retry(run).await).await;
    let late = rig.enqueue(job("late").after(receipt.work())).await.unwrap();
    rig.drain().await.unwrap();
    assert_eq!(rig.get(late.work()).await.unwrap().unwrap().state(), State::Blocked);
    rig.check().await.unwrap();
}

#[tokio::test]
async fn a_large_pause_and_run_now_take_effect_as_a_whole() {
    let mut rig = Rig::idle().await;
    let delayed = many("leaf").into_iter().map(|work| work.delay(days(1)));
    let receipt = rig.enqueue(Chain::begin_with(delayed)).await.unwrap();
    assert_eq!(rig.run_now(receipt.run()).await.unwrap(), MANY);
    rig.pause(receipt.run()).await.unwrap();
    rig.start().await;
    assert_eq!(rig.order(), "");
    rig.check().await.unwrap();
    rig.resume(receipt.run()).await.unwrap();
    assert_eq!(rig.wait(receipt.run()).await.unwrap().state(), State::Succeeded);
}

#[tokio::test]
async fn a_batch_or_a_unique_enqueue_during_a_change_sees_all_of_it() {
    let mut rig = Rig::idle().await;
    let tidy = job("tidy").when(When::AllFinished);
    let parts = [Chain::begin_with(many("leaf")), job("last").then(tidy)];
    let receipt = rig.enqueue(Chain::combine(parts).unique("sync", Existing::Keep)).await.unwrap();
    let run = receipt.run();
    rig.cancel(run).await.unwrap();

    midway(&rig, State::Blocked, async |queue| queue.retry(run).await).await;
    let mut batch = Batch::new();
    let cancelled = batch.cancel(run);
    rig.commit(batch).await.unwrap();
    assert_eq!(cancelled.take().unwrap(), MANY + 2);

    for existing in [Existing::Replace, Existing::Keep] {
        rig.cancel(Filter::all().tag("new")).await.unwrap();
        let named = Chain::begin_with(many("leaf")).unique("sync", Existing::Keep);
        let run = rig.enqueue(named).await.unwrap().run();
        run_is_half_cancelled(&rig, run).await;
        rig.crash().await;
        let new = rig.enqueue(job("new").tag("new").unique("sync", existing)).await.unwrap();
        assert_eq!(new.outcome(), Enqueued::Stored);
        rig.check().await.unwrap();
    }
}

async fn run_is_half_cancelled(queue: &Queue, run: RunId) {
    let first = queue.get_run(run).await.unwrap().unwrap().works().next().unwrap();
    tokio::select! {
        outcome = queue.cancel(run) => panic!("it took one commit: {outcome:?}"),
        _ = until(queue, first, is(State::Cancelled)) => {}
    }
}

#[tokio::test]
async fn the_expansion_of_a_target_does_not_start_during_the_cancel() {
    let mut rig = Rig::new().await;
    rig.on("owner", |ctx| async move {
        ctx.expand(Chain::begin_with(vec![job("part").queue("parts"); 50]))?;
        Ok(Value::Null)
    });
    rig.pause(Scope::queue("parts")).await.unwrap();
    let later = many("leaf").into_iter().map(|work| work.delay(days(1)).tag("doomed"));
    rig.enqueue(Chain::begin_with(later)).await.unwrap();
    rig.run(job("owner").tag("doomed")).await;
    rig.stop().await;
    rig.resume(Scope::queue("parts")).await.unwrap();
    midway(&rig, State::Cancelled, async |queue| queue.cancel(Filter::all().tag("doomed")).await)
        .await;
    rig.crash().await;
    rig.start().await;
    assert_eq!(rig.order(), "owner");
    assert_eq!(rig.work("part").await.cause(), Some(rig.id("owner").await));
}

#[tokio::test]
async fn nothing_is_pruned_from_under_a_retry() {
    let rig = Rig::idle().await;
    rig.enqueue_all(many("single")).await.unwrap();
    rig.cancel(Filter::all()).await.unwrap();
    rig.jump(days(2)).await.unwrap();
    midway(&rig, State::Enqueued, async |queue| queue.retry(Filter::all()).await).await;
    assert_eq!(rig.prune(days(1)).await.unwrap(), 0);
    assert_eq!(rig.counts(Filter::all()).await.unwrap().of(State::Enqueued), MANY);
}

#[tokio::test]
async fn close_finishes_the_change_and_another_handle_writes_meanwhile() {
    let rig = Rig::idle().await;
    let other = rig.open_again().await.unwrap();
    let run = rig.enqueue(Chain::begin_with(many("leaf"))).await.unwrap().run();
    run_is_half_cancelled(&rig, run).await;
    other.enqueue(job("bystander")).await.unwrap();
    assert!(count(&other, run, State::Cancelled).await < MANY);
    rig.close().await.unwrap();
    assert_eq!(rows_in(&other, "workchain_catalog WHERE section = 'marks'").await, 0);
    assert_eq!(count(&other, run, State::Cancelled).await, MANY);
}

/// A run that fails fast, in which `owner` has expanded into many jobs that no worker takes.
async fn run_with_large_expansion(rig: &Rig, sibling: Work) -> RunId {
    rig.on("owner", |ctx| async move {
        ctx.expand(Chain::begin_with(vec![Work::named("part"); 3000]))?;
        Ok(Value::Null)
    });
    let chain = Chain::begin_with([job("owner").tag("first"), sibling]).fail_fast();
    rig.enqueue(chain).await.unwrap().run()
}

#[tokio::test]
async fn a_run_that_fails_fast_again_during_its_retry_leaves_no_expansion_going() {
    let rig = Rig::new().await;
    rig.fails_after("outsider", secs(1));
    let outsider = rig.enqueue(job("outsider")).await.unwrap().work();
    rig.fails("parent");
    let parent = rig.enqueue(job("parent").delay(secs(2))).await.unwrap().work();
    let run = run_with_large_expansion(&rig, job("sibling").after(outsider).after(parent)).await;
    rig.pass(secs(3)).await;
    assert_eq!(count(&rig, run, State::Cancelled).await, 3001);

    // The sibling comes back with one of its parents, and at once fails again with the other.
    rig.pause(Scope::All).await.unwrap();
    rig.retry(outsider).await.unwrap();
    assert_eq!(rig.counts(run).await.unwrap().unfinished(), 0);
    rig.check().await.unwrap();
}

#[tokio::test]
async fn an_expansion_is_not_revived_if_its_owner_is_cancelled_during_the_retry() {
    let rig = Rig::new().await;
    let latch = Latch::default();
    let opened = latch.clone();
    rig.on("sibling", move |_| {
        let latch = opened.clone();
        async move {
            latch.opened().await;
            Err(Verdict::fail("broken").into())
        }
    });
    let run = run_with_large_expansion(&rig, job("sibling")).await;
    rig.started("owner").await;
    let owner = rig.id("owner").await;
    until(&rig, owner, is(State::Blocked)).await;
    rig.cancel(owner).await.unwrap();

    let fail_midway = async {
        until_first_is(&rig, State::Blocked).await;
        latch.open();
        until(&rig, owner, is(State::Cancelled)).await
    };
    tokio::join!(rig.retry(owner), fail_midway).0.unwrap();
    assert_eq!(rig.counts(run).await.unwrap().unfinished(), 0);
    rig.check().await.unwrap();
}
