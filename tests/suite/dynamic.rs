//! Graphs that handlers shape: branches and expansions.

use crate::support::*;

fn chooses(rig: &Rig, brancher: &str, labels: &'static [&'static str]) {
    rig.on(brancher, move |ctx| async move {
        ctx.branch(labels.iter().copied());
        Ok(Value::Null)
    });
}

fn expands(rig: &Rig, label: &str, chain: impl Into<Chain>) {
    let chain = chain.into();
    rig.on(label, |ctx| async move {
        ctx.expand(chain)?;
        Ok(json!({ "own": 1, "k": "own" }))
    });
}

#[tokio::test]
async fn a_branch_skips_the_others_and_the_join_runs_once() {
    let rig = Rig::new().await;
    chooses(&rig, "if", &["yes"]);
    let start = Chain::begin_with(job("if"));
    let arms = [start.then(job("yes")), start.then(job("no")).then(job("no2"))];
    let receipt = rig.run(Chain::combine(arms).then(job("join"))).await;
    assert_eq!(
        rig.states().await,
        "if:succeeded yes:succeeded no:skipped no2:skipped join:succeeded"
    );
    assert_eq!(
        (rig.order(), rig.work("no").await.cause()),
        ("if yes join".into(), Some(rig.id("if").await))
    );
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

#[tokio::test]
async fn a_child_is_skipped_whatever_its_other_parents_unless_it_descends_from_a_chosen_one() {
    let rig = Rig::new().await;
    chooses(&rig, "if", &["yes"]);
    rig.takes("slow", secs(5));
    let mut graph = Graph::new();
    let (brancher, slow) = (graph.add(job("if"), []), graph.add(job("slow"), []));
    let yes = graph.add(job("yes"), [brancher]);
    let between = graph.add(job("between"), [yes]);
    graph.add(job("both"), [brancher, between]);
    let no = graph.add(job("no").when(When::AllFinished), [brancher, slow]);
    graph.add(job("tidy").when(When::AllFinished), [no]);
    rig.run(graph).await;
    assert_eq!(
        rig.states().await,
        "if:succeeded slow:running yes:succeeded between:succeeded both:succeeded no:skipped tidy:blocked"
    );
    rig.pass(secs(5)).await;
    assert_eq!(rig.times("tidy"), [5]);
}

#[tokio::test]
async fn an_unknown_label_fails_the_brancher_and_names_the_nearest() {
    let rig = Rig::new().await;
    chooses(&rig, "if", &["pubilsh"]);
    rig.run(job("if").then(jobs("publish complain"))).await;
    assert_eq!(rig.states().await, "if:failed publish:failed complain:failed");
    let error = r#"there is no child labelled "pubilsh"; did you mean "publish"?"#;
    assert_eq!(rig.work("if").await.error(), Some(error));
}

#[tokio::test]
async fn a_branch_leaves_other_runs_alone_and_outlasts_a_retry_of_another_parent() {
    let rig = Rig::new().await;
    chooses(&rig, "if", &[]);
    rig.fails("other");
    rig.run(Chain::begin_with([job("if").delay(secs(1)), job("other")]).then(job("no"))).await;
    rig.run(job("outside").after(rig.id("if").await)).await;
    rig.pass(secs(1)).await;
    rig.succeeds("other");
    rig.retry_work("other").await.unwrap();
    assert_eq!(rig.states().await, "if:succeeded other:succeeded no:skipped outside:succeeded");
}

#[tokio::test]
async fn a_brancher_that_runs_again_chooses_again() {
    let rig = Rig::new().await;
    rig.fails("A");
    chooses(&rig, "if", &["bad"]);
    rig.run(job("A").then(job("if").when(When::AllFinished)).then(jobs("good bad"))).await;
    rig.succeeds("A");
    chooses(&rig, "if", &["good"]);
    rig.retry_work("A").await.unwrap();
    assert_eq!(rig.order(), "A if bad A if good");
}

#[tokio::test]
async fn an_expanded_job_holds_no_slot_and_takes_its_leaves_outputs() {
    let mut rig = Rig::idle().await;
    rig.outputs("before", json!(0));
    rig.outputs("inner", json!({ "hidden": 1 }));
    rig.outputs_after("x", secs(1), json!({ "k": "x" }));
    rig.on("y", |ctx| async move {
        Ok(json!(ctx.ancestors().await?.iter().map(Parent::label).collect::<Vec<_>>()))
    });
    expands(&rig, "J", job("inner").then(jobs("x y")));
    rig.start_with(|worker| worker.concurrency(1)).await;
    let receipt = rig.run(job("before").then(job("J")).then(job("after"))).await;
    assert_eq!(
        rig.states().await,
        "before:succeeded J:blocked after:blocked inner:succeeded x:running y:enqueued"
    );
    assert_eq!(rig.why_not("J").await, [Waiting::Expansion]);
    assert_eq!(rig.labels(receipt.run()).await, "before J after inner x y");
    assert_eq!(rig.work("x").await.expanded_from(), Some(rig.id("J").await));
    rig.pass(secs(1)).await;
    assert_eq!(rig.input("after"), json!({ "own": 1, "k": "x", "y": ["before", "inner"] }));
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

#[tokio::test]
async fn a_failed_expansion_fails_its_job_and_a_retry_resumes_it() {
    for target in ["J", "bad"] {
        let rig = Rig::new().await;
        rig.fails("bad");
        expands(&rig, "J", job("K"));
        expands(&rig, "K", Chain::begin_with(jobs("good bad")));
        let receipt = rig.run(job("J").then(job("after"))).await;
        assert_eq!(rig.states().await, "J:failed after:failed K:failed good:succeeded bad:failed");
        assert_eq!(rig.work("after").await.cause(), Some(rig.id("bad").await));
        assert_eq!(rig.run_state(receipt).await, State::Failed);
        rig.succeeds("bad");
        assert_eq!(rig.retry_work(target).await.unwrap(), 4);
        assert_eq!(rig.run_state(receipt).await, State::Succeeded);
        assert_eq!(["J", "K", "good", "bad"].map(|label| rig.calls(label).len()), [1, 1, 1, 2]);
    }
}

#[tokio::test]
async fn may_fail_works_within_an_expansion_and_on_its_job() {
    let rig = Rig::new().await;
    rig.fails("bad");
    expands(&rig, "lenient", job("bad").may_fail());
    expands(&rig, "optional", job("bad"));
    let receipt = rig.run(Chain::begin_with([job("lenient"), job("optional").may_fail()])).await;
    assert_eq!(rig.states().await, "lenient:succeeded optional:failed bad:failed bad:failed");
    assert_eq!(rig.run_state(receipt).await, State::Succeeded);
}

#[tokio::test]
async fn cancelling_the_job_cancels_its_expansion_and_clean_ups_wait_for_that() {
    let rig = Rig::new().await;
    let latch = rig.hangs("inner");
    expands(&rig, "J", job("inner").then(job("next")));
    let receipt = rig.enqueue(job("J").then(job("tidy").when(When::AllFinished))).await.unwrap();
    rig.started("inner").await;
    rig.cancel(rig.id("J").await).await.unwrap();
    assert_eq!(rig.states().await, "J:cancelled tidy:blocked inner:stopping next:cancelled");
    latch.open();
    assert_eq!(rig.wait(receipt.run()).await.unwrap().state(), State::Cancelled);
    assert_eq!(rig.states().await, "J:cancelled tidy:succeeded inner:cancelled next:cancelled");
}

#[tokio::test]
async fn a_deadline_covers_the_expansion() {
    let rig = Rig::new().await;
    rig.takes("inner", days(1));
    expands(&rig, "J", job("inner"));
    rig.run(job("J").deadline(mins(1))).await;
    rig.pass(mins(1)).await;
    assert_eq!(rig.states().await, "J:failed inner:cancelled");
}

#[tokio::test]
async fn an_expansion_is_stored_only_with_a_success_and_cannot_name_or_follow() {
    let rig = Rig::new().await;
    rig.on("J", |ctx| async move {
        assert_says(ctx.expand(job("x").unique("n", Existing::Keep)), "`unique` cannot be used");
        assert_says(ctx.expand(job("x").after(ctx.id())), "`after` cannot be used");
        assert!(matches!(ctx.expand(Chain::default()), Err(Error::EmptyChain)));
        ctx.expand(job("x"))?;
        assert_says(ctx.expand(job("y")), "combine the chains");
        if ctx.attempt() == 1 { Err("not yet".into()) } else { Ok(Value::Null) }
    });
    rig.run(job("J")).await;
    assert_eq!(
        (rig.states().await, rig.work("J").await.error()),
        ("J:enqueued".into(), Some("not yet"))
    );
    rig.pass(secs(30)).await;
    assert_eq!(rig.states().await, "J:succeeded x:succeeded");
}

#[tokio::test]
async fn expansions_nest_without_using_the_stack() {
    let mut rig = Rig::idle().await;
    let down = |ctx: Context, left: u32| async move {
        if left > 0 {
            ctx.expand(Work::named("down").input(left - 1))?;
        }
        Ok(json!({ "deepest": left }))
    };
    rig.start_with(|worker| worker.handle_named("down", down)).await;
    let receipt = rig.run(Work::named("down").input(3000)).await;
    assert_eq!(rig.output::<Value>(receipt.work()).await.unwrap(), json!({ "deepest": 0 }));
    assert_eq!(rig.prune(std::time::Duration::ZERO).await.unwrap(), 1);
    assert_eq!(rows_in(&rig, "workchain_runs").await, 0);
}

#[tokio::test]
async fn a_child_of_two_branchers_needs_the_consent_of_both() {
    let rig = Rig::new().await;
    rig.fails("A");
    chooses(&rig, "first", &[]);
    chooses(&rig, "second", &[]);
    let branchers =
        [job("A").then(job("first").when(When::AllFinished)), job("second").delay(secs(1)).into()];
    rig.run(Chain::combine(branchers).then(job("X"))).await;
    rig.pass(secs(1)).await;
    rig.succeeds("A");
    chooses(&rig, "first", &["X"]);
    rig.retry_work("A").await.unwrap();
    assert_eq!(rig.states().await, "A:succeeded first:succeeded second:succeeded X:skipped");
}
