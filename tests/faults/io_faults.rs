//! A disk that fails or is full, and another program that keeps the write lock.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::disk::{Disk, Fault};
use crate::round::*;
use crate::support::*;
use crate::workload::{self, Order};

const FOR_GOOD: Range<usize> = 0..usize::MAX;

/// One failure is hidden by the writer's second try, two reach the caller, and more its back-off.
const BURSTS: [usize; 3] = [1, 2, 5];

const FAULTS: [Fault; 3] = [Fault::Full, Fault::Broken, Fault::DoneButDenied];

#[tokio::test]
async fn whichever_write_or_sync_fails_nothing_is_lost_or_run_again() {
    let changes = fail_each(&FAULTS, Life::Short, 1).await;
    assert!(changes > 50, "the disk saw only {changes} changes");
}

#[tokio::test]
async fn whichever_write_of_a_checkpoint_fails_nothing_is_lost_or_run_again() {
    let changes = fail_each(&FAULTS, Life::PastACheckpoint, quick_or_long(7, 1)).await;
    assert!(changes > 20, "the disk saw only {changes} changes");
}

/// A claim in such a commit has no handler, and an enqueue in it must not be applied again.
#[tokio::test]
async fn whichever_commit_fails_and_lands_all_the_same_nothing_is_stranded_or_stored_twice() {
    let commits = fail_each(&[Fault::Unconfirmed], Life::Short, 1).await;
    assert!(commits > 8, "the disk saw only {commits} commits");
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    /// Faults are counted from the making of the file, and go on until it is closed.
    Short,
    /// They are counted from the queue's own first checkpoint, until the log has started over.
    PastACheckpoint,
}

/// Fails every `stride`th change, each in a life of its own. Returns how many changes a life has.
async fn fail_each(faults: &[Fault], life: Life, stride: usize) -> usize {
    let mut random = seeded();
    let mut ways: Vec<_> = faults.iter().flat_map(|&it| BURSTS.map(|burst| (it, burst))).collect();
    let mut first = 0;
    loop {
        random.shuffle(&mut ways);
        let mut was_reached = false;
        for &(fault, burst) in &ways[..quick_or_long(1, ways.len())] {
            eprintln!("{fault:?} for {burst} from change {first}");
            was_reached |= live_through(life, fault, first..first + burst, &mut random).await;
        }
        if !was_reached {
            return first;
        }
        first += stride;
    }
}

/// A program's whole life, from making the file to closing it. Returns whether it met the fault.
async fn live_through(life: Life, fault: Fault, changes: Range<usize>, random: &mut Rng) -> bool {
    let (_folder, path) = new_path();
    let disk = Disk::under(&path);
    if life == Life::Short {
        disk.fail(fault, changes.clone());
    }
    let (witness, events) = workload::notebook();

    let queue = insist(fault, async || Queue::open(&path).await).await;
    let start = async || workload::worker(&queue, &witness, Duration::ZERO).start().await;
    let worker = insist(fault, start).await;
    let mut shapes = (0..Order::SHAPES).cycle();
    let mut place_and_finish = async || {
        let shape = shapes.next().unwrap();
        let place = async || Order::of_shape(shape, random).place(&queue, &witness).await;
        let runs = insist(fault, place).await;
        workload::see_finished(&queue, runs, &witness).await;
    };
    if life == Life::Short {
        for _ in 0..quick_or_long(2, Order::SHAPES) {
            place_and_finish().await;
        }
    } else {
        disk.fail_from_checkpoint(fault, changes);
        workload::outlast_a_log(&disk, place_and_finish).await;
        disk.mend();
    }
    if fault == Fault::Unconfirmed {
        let works = queue.list(Listing::new(Filter::all()).limit(usize::MAX)).await.unwrap();
        let runs = works.iter().map(WorkInfo::run).collect();
        workload::see_finished(&queue, runs, &witness).await;
    }
    unless_hung(worker.shutdown()).await.unwrap();
    drop(queue);

    disk.mend();
    let (queue, mut events) = (Queue::open(&path).await.unwrap(), events.lock().unwrap().clone());
    if fault == Fault::Unconfirmed {
        workload::adopt_refused_orders(&queue, &mut events).await;
    }
    let was_reached = disk.failures() > 0;
    workload::assert_all_done_once(&queue, &events).await;
    workload::assert_no_call_was_repeated(&queue, &events).await;
    was_reached
}

/// Tries until the fault has passed. Each error must be of the fault's own type.
async fn insist<T>(fault: Fault, mut call: impl AsyncFnMut() -> Result<T>) -> T {
    for _ in 0..=BURSTS[2] {
        match unless_hung(call()).await {
            Ok(value) => return value,
            Err(Error::DiskFull) if fault == Fault::Full => {}
            Err(Error::Storage { source, .. }) if source.to_string().contains("I/O") => {}
            Err(error) => panic!("{fault:?} came out as {error:?}"),
        }
    }
    panic!("calls still fail after the fault has passed");
}

/// A worker whose first job `A` has started, and ends when the latch is opened.
pub struct Midway {
    pub queue: Queue,
    pub latch: Latch,
    receipt: Receipt,
    calls: tokio::sync::mpsc::UnboundedReceiver<String>,
    _worker: Worker,
}

impl Midway {
    pub async fn on(queue: Queue) -> Self {
        let (latch, (log, mut calls)) = (Latch::default(), tokio::sync::mpsc::unbounded_channel());
        let waiting = latch.clone();
        let handler = |ctx: Context, _: Value| async move {
            log.send(ctx.label().to_owned())?;
            waiting.opened().await;
            ctx.progress("nearly")?;
            // Too large for whatever room is left in the log.
            Ok(json!({ "result": "x".repeat(500_000) }))
        };
        let worker = queue.worker().handle_named("job", handler).start().await.unwrap();
        let receipt = queue.enqueue(job("A").max_attempts(1).then(job("B"))).await.unwrap();
        assert_eq!(unless_hung(calls.recv()).await.unwrap(), "A");
        Self { queue, latch, receipt, calls, _worker: worker }
    }

    pub async fn assert_reads_still_work(&self) {
        let first = self.receipt.works().next().unwrap();
        assert_eq!(self.queue.get(first).await.unwrap().unwrap().state(), State::Running);
    }

    /// It only reads until the run has finished, since a call to the writer would wake it.
    pub async fn assert_it_resumes_by_itself(mut self) {
        assert_eq!(unless_hung(self.calls.recv()).await.unwrap(), "B", "A's result was kept");
        let run = unless_hung(self.queue.wait(self.receipt.run())).await.unwrap();
        assert_eq!(run.state(), State::Succeeded);
        assert_eq!(self.queue.counts(Filter::all()).await.unwrap().total(), 2, "no refused work");
        self.queue.check().await.unwrap();
    }
}

/// Leaves the fault in place for a time. A slow machine tries less often, so it cannot fail this.
async fn assert_no_spin(disk: &Disk, length: Duration, most_tries_a_second: f64) {
    let (began, before) = (Instant::now(), disk.refusals());
    tokio::time::sleep(length).await;
    let rate = (disk.refusals() - before) as f64 / began.elapsed().as_secs_f64();
    assert!(rate <= most_tries_a_second, "it spins: {rate:.0} tries a second");
}

#[tokio::test]
async fn on_a_full_or_broken_disk_callers_are_told_results_wait_and_work_resumes() {
    for fault in [Fault::Full, Fault::Broken] {
        let (_folder, path) = new_path();
        let disk = Disk::under(&path);
        let midway = Midway::on(Queue::open(&path).await.unwrap()).await;
        disk.fail(fault, FOR_GOOD);
        tokio::join!(biased; disk.until_it_refuses(), async { midway.latch.open() });
        assert_no_spin(&disk, quick_or_long(secs(1), secs(40)), 100.0).await;

        let queue = &midway.queue;
        let errors = [
            queue.enqueue(job("refused")).await.unwrap_err(),
            queue.cancel(Filter::all()).await.unwrap_err(),
            queue.pause(Scope::All).await.unwrap_err(),
            queue.worker().start().await.unwrap_err(),
            queue.backup(path.with_file_name("backup.db")).await.unwrap_err(),
        ];
        for error in errors {
            match (fault, &error) {
                (Fault::Full, Error::DiskFull) | (Fault::Broken, Error::Storage { .. }) => {}
                _ => panic!("{fault:?} came out as {error:?}"),
            }
        }
        let mut files = std::fs::read_dir(disk.folder()).unwrap().map(|it| it.unwrap().file_name());
        let stray = files.find(|name| !name.to_string_lossy().starts_with("jobs.db"));
        assert_eq!(stray, None, "the failed backup left a file");
        midway.assert_reads_still_work().await;
        disk.mend();
        midway.assert_it_resumes_by_itself().await;
    }
}

#[tokio::test]
async fn while_another_program_keeps_the_write_lock_callers_are_told_and_results_wait() {
    if let Some((_, path)) = child::role() {
        let db = rusqlite::Connection::open(path).unwrap();
        db.execute_batch("BEGIN IMMEDIATE").unwrap();
        child::say("locked");
        return child::until_dismissed().await;
    }
    let (_folder, path) = new_path();
    let disk = Disk::under(&path);
    // The long round keeps the default of 30 seconds.
    let builder = quick_or_long(Queue::builder().busy_timeout(200 * MILLI), Queue::builder());
    let midway = Midway::on(builder.open(&path).await.unwrap()).await;
    let mut other = child::Child::spawn("locks", &path);
    assert_eq!(other.hear().unwrap(), "locked");
    tokio::join!(biased; disk.until_it_refuses(), async { midway.latch.open() });

    let (refused, ()) = tokio::join!(
        unless_hung(midway.queue.enqueue(job("refused"))),
        assert_no_spin(&disk, quick_or_long(secs(3), mins(1)), 3000.0),
    );
    assert!(matches!(refused, Err(Error::Busy)), "{refused:?}");
    midway.assert_reads_still_work().await;
    Queue::open(&path).await.unwrap().check().await.unwrap();
    other.kill();
    midway.assert_it_resumes_by_itself().await;
}

/// An effect that outgrows SQLite's cache meets the disk itself, and may pass the error on in any form.
#[tokio::test]
async fn a_full_disk_under_commit_with_costs_the_handler_no_attempt() {
    let forms: [fn(rusqlite::Error) -> Result<(), Failure>; 3] = [
        |error| Err(error.into()),
        |error| Err(error.to_string().into()),
        |error| panic!("{error}"),
    ];
    for pass_on in forms {
        let (_folder, path) = new_path();
        let disk = Disk::under(&path);
        let queue = Queue::open(&path).await.unwrap();
        connect(&queue).execute("CREATE TABLE photos (bytes)", []).unwrap();
        let receipt = queue.enqueue(job("A").max_attempts(1)).await.unwrap();
        let filling = disk.clone();
        let handler = move |ctx: Context, ()| async move {
            filling.fail(Fault::Full, FOR_GOOD);
            ctx.commit_with(move |db| {
                let stored = db.execute_batch("INSERT INTO photos VALUES (zeroblob(12000000))");
                // The second try is the one that decides whose fault it is.
                if filling.failures() >= 2 {
                    filling.mend();
                }
                stored.or_else(pass_on)
            });
            Ok(())
        };
        let _worker = queue.worker().handle_named("job", handler).start().await.unwrap();
        unless_hung(queue.wait(receipt.run())).await.unwrap();
        queue.output::<()>(receipt.work()).await.unwrap();
        assert!(disk.failures() >= 2);
        assert_eq!(number(&connect(&queue), "SELECT count(*) FROM photos"), 1);
    }
}

/// A full disk can roll the transaction back, as `OR ROLLBACK` does here.
#[tokio::test]
async fn an_effect_that_goes_on_after_a_rollback_commits_nothing_by_itself() {
    let rig = Rig::new().await;
    connect(&rig).execute("CREATE TABLE bills (amount NOT NULL)", []).unwrap();
    rig.on("A", |ctx| async move {
        ctx.commit_with(|db| {
            let _ = db.execute("INSERT OR ROLLBACK INTO bills VALUES (NULL)", []);
            Ok(db.execute_batch("INSERT INTO bills VALUES (7)")?)
        });
        Ok(Value::Null)
    });
    rig.run(job("A").max_attempts(1)).await;
    assert_eq!(rig.states().await, "A:failed");
    assert_eq!(number(&connect(&rig), "SELECT count(*) FROM bills"), 0);
}
