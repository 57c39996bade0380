//! Files that are deleted, linked, copied or damaged.

use std::fs;
use std::path::{Path, PathBuf};

use crate::round::*;
use crate::support::child::{Child, role, say, until_dismissed};
use crate::support::*;

/// In a child: a worker that says the label of each job, and never finishes `hangs`.
async fn hang_in_a_job(path: PathBuf) {
    let handler = |ctx: Context, _: Value| async move {
        say(ctx.label());
        if ctx.label() == "hangs" {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let queue = Queue::open(path).await.unwrap();
    let _worker = queue.worker().concurrency(2).handle_named("job", handler).start().await.unwrap();
    until_dismissed().await;
}

/// Leaves three works: one succeeded, one running in the child, and one blocked.
async fn child_at_work(queue: &Queue, its_path: &Path) -> Child {
    queue.enqueue(job("first").then(job("hangs")).then(job("last"))).await.unwrap();
    let mut child = Child::spawn("works", its_path);
    assert_eq!([child.hear().unwrap(), child.hear().unwrap()], ["first", "hangs"]);
    child
}

/// Runs all that a new worker may, and returns how many works have succeeded by then.
async fn take_what_is_free(queue: &Queue) -> u64 {
    let worker = queue.worker().handle_named("job", |_: Context, _: Value| async { Ok(()) });
    let remaining = unless_hung(worker.run_until_idle()).await.unwrap();
    queue.check().await.unwrap();
    remaining.counts().of(State::Succeeded)
}

/// In one step, since a live worker would make its files again under a slow `remove_dir_all`.
fn delete_side_files(database: &Path) {
    let bin = database.with_file_name("bin");
    fs::rename(beside(database, "-workchain"), &bin).unwrap();
    fs::remove_dir_all(bin).unwrap();
}

#[tokio::test]
#[cfg_attr(windows, ignore = "Windows moves no folder that has an open file")]
async fn a_live_worker_keeps_its_work_however_often_its_side_files_are_deleted() {
    if let Some((_, path)) = role() {
        return hang_in_a_job(path).await;
    }
    let (_folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    let mut child = child_at_work(&queue, &path).await;
    for deletion in 1..=4 {
        if deletion % 2 == 1 {
            delete_side_files(&path);
        } else {
            // As a desktop does, into its bin.
            fs::rename(beside(&path, "-workchain"), path.with_file_name(deletion.to_string()))
                .unwrap();
        }
        // This worker makes the folder and the watched file again before the child has looked.
        assert_eq!(
            take_what_is_free(&queue).await,
            1,
            "it was taken for dead at deletion {deletion}"
        );
    }
    queue.enqueue(job("heard")).await.unwrap();
    assert_eq!(child.hear().unwrap(), "heard");
}

#[tokio::test]
async fn a_dead_workers_work_is_recovered_without_its_side_files() {
    if let Some((_, path)) = role() {
        return hang_in_a_job(path).await;
    }
    let (_folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    let mut child = child_at_work(&queue, &path).await;
    drop(queue);
    child.kill();
    delete_side_files(&path);
    fs::remove_file(beside(&path, "-shm")).unwrap();
    assert_eq!(take_what_is_free(&Queue::open(&path).await.unwrap()).await, 3);
}

#[tokio::test]
async fn workers_that_reach_the_file_by_different_links_see_each_other() {
    if let Some((_, path)) = role() {
        return hang_in_a_job(path).await;
    }
    let ((_folder, path), (links, _)) = (new_path(), new_path());
    symlink(&path, links.path().join("file")).unwrap();
    symlink(path.parent().unwrap(), links.path().join("folder")).unwrap();
    drop(Queue::open(&path).await.unwrap());
    let queue = Queue::open(links.path().join("folder/jobs.db")).await.unwrap();
    let mut child = child_at_work(&queue, &links.path().join("file")).await;
    assert_eq!(take_what_is_free(&queue).await, 1);
    child.kill();
    assert_eq!(take_what_is_free(&queue).await, 3);
    assert_eq!(fs::read_dir(links.path()).unwrap().count(), 2, "files were made beside a link");
}

#[tokio::test]
async fn links_to_a_file_that_is_not_there_yet_are_followed() {
    let (folder, path) = new_path();
    let link = |name: &str| folder.path().join(name);
    symlink("data/jobs.db", link("inner")).unwrap();
    symlink("inner", link("outer")).unwrap();
    let queue = Queue::open(link("outer")).await.unwrap();
    assert_eq!(queue.path().unwrap(), path.with_file_name("data/jobs.db"));

    symlink("loop", link("loop")).unwrap();
    assert_says(Queue::open(link("loop")).await, "could not open");
}

#[tokio::test]
async fn a_copy_made_while_work_runs_finishes_that_work_and_leaves_the_original_alone() {
    if let Some((_, path)) = role() {
        return hang_in_a_job(path).await;
    }
    let (folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    let _child = child_at_work(&queue, &path).await;
    for with_side_files in [true, false] {
        let (other, copy) = new_path();
        for entry in
            walkdir::WalkDir::new(folder.path()).min_depth(1).into_iter().map(Result::unwrap)
        {
            let to = other.path().join(entry.path().strip_prefix(folder.path()).unwrap());
            // Windows lets nobody read what is locked.
            let is_locked =
                entry.path().extension().is_some_and(|it| it == "lock" || it == "db-shm");
            match entry.file_type().is_dir() {
                true => fs::create_dir(to).unwrap(),
                false if cfg!(windows) && is_locked => fs::write(to, "").unwrap(),
                false => copy_in_use(entry.path(), &to),
            }
        }
        if !with_side_files {
            delete_side_files(&copy);
        }
        assert_eq!(take_what_is_free(&Queue::open(&copy).await.unwrap()).await, 3);
        assert_eq!(take_what_is_free(&queue).await, 1);
    }
}

/// A closed file with work of many sorts, and no log.
async fn whole_file() -> Vec<u8> {
    let (_folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    let chain = |n: usize| {
        let first =
            job("A").tag("tag").key(n.to_string()).input(json!({ "text": "x".repeat(n * n * 9) }));
        first.then(jobs("B C")).then(job("D")).unique((n % 7).to_string(), Existing::Append)
    };
    queue.enqueue_all((0..10).map(chain)).await.unwrap();
    let spread = |ctx: Context, depth: u32| {
        let inner = Work::named(if depth < 2 { "spread" } else { "no worker" }).input(depth + 1);
        Ok(ctx.expand_in_turn(job("E").then([inner.clone(), inner]), 1)?)
    };
    queue.enqueue(Work::named("spread").input(0).then(job("F"))).await.unwrap();
    let worker = queue.worker().handle_named_blocking("spread", spread);
    worker
        .handle_named_blocking("job", |_: Context, _: Value| Ok(()))
        .run_until_idle()
        .await
        .unwrap();
    queue.check().await.unwrap();
    queue.enqueue_all((25..35).map(chain)).await.unwrap();
    queue.schedule(Schedule::cron("nightly", "@daily", "UTC").chain(job("A"))).await.unwrap();
    drop(queue);
    assert!(!beside(&path, "-wal").exists());
    fs::read(path).unwrap()
}

#[track_caller]
fn assert_names_damage(error: &Error) {
    assert!(matches!(error, Error::Corrupt(_) | Error::NotADatabase(_)), "{error:?}");
}

#[tokio::test]
async fn a_truncated_file_is_refused_and_left_as_it_is() {
    let (mut random, whole) = (seeded(), whole_file().await);
    let edges = [1, 99, 100, 511, 512, 513, whole.len() / 2, whole.len() - 512, whole.len() - 1];
    let anywhere = std::iter::repeat_with(|| random.usize(1..whole.len()));
    for length in edges.into_iter().chain(anywhere.take(quick_or_long(100, 5000))) {
        let (_folder, path) = new_path();
        fs::write(&path, &whole[..length]).unwrap();
        let opened = Queue::open(&path).await;
        assert_names_damage(&opened.expect_err(&format!("{length} of {} bytes", whole.len())));
        assert!(fs::read(&path).unwrap() == whole[..length], "cut to {length}, it was changed");
    }
}

/// After a crash the latest commits are only in the log, which may be all that can be saved.
#[tokio::test]
async fn the_log_of_a_ruined_file_is_left_as_it_is_too() {
    let ((_folder, original), whole) = (new_path(), whole_file().await);
    fs::write(&original, &whole).unwrap();
    let queue = Queue::open(&original).await.unwrap();
    queue.enqueue(job("only in the log")).await.unwrap();
    let log = fs::read(beside(&original, "-wal")).unwrap();
    let mut scrambled = whole.clone();
    scrambled[100..].fill(0xa5);
    for ruin in [&[][..], &whole[..1], &whole[..512], &whole[..whole.len() / 4], &scrambled] {
        let (_folder, path) = new_path();
        fs::write(&path, ruin).unwrap();
        fs::write(beside(&path, "-wal"), &log).unwrap();
        // As it would be: the log was written to after the file was made.
        let written = fs::File::options().write(true).open(beside(&path, "-wal")).unwrap();
        written.set_modified(std::time::SystemTime::now() + secs(1)).unwrap();
        assert_names_damage(&Queue::open(&path).await.expect_err(&format!("{} bytes", ruin.len())));
        assert!(fs::read(&path).unwrap() == ruin, "the file of {} bytes was changed", ruin.len());
        assert!(fs::read(beside(&path, "-wal")).unwrap() == log);
    }
}

/// Whoever deletes the database to start afresh seldom thinks of its log.
#[tokio::test]
async fn a_log_whose_database_was_deleted_does_not_stand_in_the_way() {
    let ((_folder, original), (_other, path)) = (new_path(), new_path());
    let queue = Queue::open(&original).await.unwrap();
    queue.enqueue(job("A")).await.unwrap();
    fs::copy(beside(&original, "-wal"), beside(&path, "-wal")).unwrap();
    let fresh = Queue::open(&path).await.unwrap();
    assert_eq!(fresh.counts(Filter::all()).await.unwrap().total(), 0);
}

#[tokio::test]
async fn a_backup_is_not_put_beside_the_log_of_another_database() {
    let ((_folder, original), (_other, copy)) = (new_path(), new_path());
    let queue = Queue::open(&original).await.unwrap();
    fs::copy(beside(&original, "-wal"), beside(&copy, "-wal")).unwrap();
    queue.enqueue(job("A")).await.unwrap();
    assert_says(queue.backup(&copy).await, "jobs.db-wal is left from another database");
}

#[tokio::test]
async fn a_queue_that_lacks_a_table_is_called_damaged_and_not_made_anew() {
    let whole = whole_file().await;
    for index in 0.. {
        let (_folder, path) = new_path();
        fs::write(&path, &whole).unwrap();
        let db = rusqlite::Connection::open(&path).unwrap();
        let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'workchain_*' LIMIT 1 OFFSET ?";
        let Ok(table) = db.query_row(sql, [index], |row| row.get::<_, String>(0)) else {
            return assert!(index > 0);
        };
        db.execute(&format!("DROP TABLE {table}"), []).unwrap();
        drop(db);
        let before = fs::read(&path).unwrap();
        assert_names_damage(&Queue::open(&path).await.expect_err(&table));
        assert!(fs::read(&path).unwrap() == before, "without {table}, it was changed");
    }
}

/// SQLite has no checksums, so some damage goes unseen. What is seen must be called damage.
#[tokio::test]
async fn random_damage_gives_clear_errors_and_never_a_panic_a_hang_or_a_wiped_file() {
    let (mut random, whole) = (seeded(), whole_file().await);
    let mut noticed = 0;
    for case in 0..quick_or_long(150, 5000) {
        let mut damaged = whole.clone();
        let at = std::iter::repeat_with(|| random.usize(..whole.len()))
            .find(|&at| whole[at] != 0)
            .unwrap();
        let end = whole.len().min(at + [1, 1, 8, 512, 4096][random.usize(..5)]);
        match random.u8(..3) {
            0 => damaged[at..end].fill(0),
            1 => random.fill(&mut damaged[at..end]),
            _ => damaged[at] ^= 1 << random.u8(..8),
        }
        eprintln!("case {case}: bytes {at}..{end}");
        let (_folder, path) = new_path();
        fs::write(&path, &damaged).unwrap();
        let builder = Queue::builder().durability(Durability::ProcessCrash).busy_timeout(secs(0));
        let errors = match builder.open(&path).await {
            Ok(queue) => unless_hung(errors_in_use(queue)).await,
            Err(error) => {
                assert!(fs::read(&path).unwrap() == damaged, "it was refused, and changed");
                vec![error]
            }
        };
        noticed += usize::from(!errors.is_empty());
        errors.iter().filter(|error| !damage_can_mimic(error)).for_each(assert_names_damage);
        // With this flag of the header cleared, SQLite gives every free page back at each commit.
        let least = if damaged[64..68] == [0; 4] { whole.len() / 4 } else { whole.len() };
        assert!(fs::metadata(&path).unwrap().len() >= least as u64, "it was wiped");
    }
    assert!(noticed > 0);
}

#[tokio::test]
async fn text_that_is_not_utf8_is_called_damage_in_whatever_column() {
    let whole = whole_file().await;
    let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c \
        WHERE t.type = 'table' AND c.type = 'TEXT' LIMIT 1 OFFSET ?";
    let mut noticed = 0;
    for index in 0.. {
        let (_folder, path) = new_path();
        fs::write(&path, &whole).unwrap();
        let db = rusqlite::Connection::open(&path).unwrap();
        let names = |row: &rusqlite::Row<'_>| <(String, String)>::try_from(row);
        let Ok((table, column)) = db.query_row(sql, [index], names) else { break };
        let spoil = format!("UPDATE {table} SET {column} = {column} || CAST(x'ff' AS TEXT)");
        db.execute(&spoil, []).unwrap();
        drop(db);
        eprintln!("{spoil}");
        let errors = match Queue::open(&path).await {
            Ok(queue) => unless_hung(errors_in_use(queue)).await,
            Err(error) => vec![error],
        };
        noticed += usize::from(!errors.is_empty());
        errors.iter().for_each(assert_names_damage);
    }
    assert!(noticed > 5, "{noticed}");
}

/// Every walk through the queue ends because these lead one way.
#[tokio::test]
async fn a_link_that_leads_the_wrong_way_is_called_damage_and_not_followed_for_ever() {
    let whole = whole_file().await;
    for spoil in [
        "UPDATE workchain_edges SET child = parent, position = 100 * child + position WHERE NOT appended",
        "UPDATE workchain_works SET run = id + 1000",
        "UPDATE workchain_works SET standing = json_replace(standing, '$.within', id + 1)",
        "UPDATE workchain_works SET standing = json_replace(standing, '$.expanded_into', run)",
        "UPDATE workchain_runs SET details = json_replace(details, '$.in_turn_of', id)",
        "UPDATE workchain_runs SET details = json_replace(details, '$.owner.group', id)",
        "UPDATE workchain_runs SET size = 4000000000",
        "UPDATE workchain_runs SET details = json_set(details, '$.displaced_by', id)",
    ] {
        let (_folder, path) = new_path();
        fs::write(&path, &whole).unwrap();
        rusqlite::Connection::open(&path).unwrap().execute(spoil, []).unwrap();
        let errors = unless_hung(errors_in_use(Queue::open(&path).await.unwrap())).await;
        errors.iter().for_each(assert_names_damage);
        assert_says(errors.into_iter().next().map_or(Ok(()), Err), "the wrong way");
    }
}

#[tokio::test]
async fn a_run_whose_size_is_damaged_does_not_take_its_neighbours_along_when_it_is_pruned() {
    let (_folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    queue.enqueue(job("A").then(job("B"))).await.unwrap();
    take_what_is_free(&queue).await;
    let waiting = queue.enqueue(job("C")).await.unwrap().work();
    drop(queue);
    let spoil = "UPDATE workchain_runs SET size = size + 2";
    rusqlite::Connection::open(&path).unwrap().execute(spoil, []).unwrap();
    let queue = Queue::open(&path).await.unwrap();
    assert_names_damage(&queue.prune(secs(0)).await.unwrap_err());
    assert!(queue.get(waiting).await.unwrap().is_some());
}

/// Or it would go on trying to write beside the backup that is put in the file's place.
#[tokio::test]
async fn a_worker_that_is_dropped_lets_go_of_a_damaged_file() {
    let (_folder, path) = new_path();
    let queue = Queue::open(&path).await.unwrap();
    queue.enqueue(job("A").then(job("B"))).await.unwrap();
    let spoil = "UPDATE workchain_edges SET child = parent";
    rusqlite::Connection::open(&path).unwrap().execute(spoil, []).unwrap();
    let (kept, mut is_let_go) = tokio::sync::mpsc::channel::<()>(1);
    let handler = move |_: Context, _: Value| Ok(kept.is_closed());
    let ended = queue.worker().handle_named_blocking("job", handler).run_until_idle().await;
    assert_names_damage(&ended.unwrap_err());
    assert_eq!(unless_hung(is_let_go.recv()).await, None);
}

/// A damaged format number or header reads as a later version's, a damaged length as a huge value,
/// and a damaged edge as one from pruned work.
fn damage_can_mimic(error: &Error) -> bool {
    match error {
        Error::NewerFormat { .. } | Error::ReadOnly(_) | Error::NotRetryable { .. } => true,
        Error::Storage { source, .. } => {
            ["string or blob too big", "out of memory"].contains(&&*source.to_string())
        }
        _ => false,
    }
}

async fn errors_in_use(queue: Queue) -> Vec<Error> {
    let worker = queue.worker().handle_named("job", |_: Context, _: Value| async { Ok(()) });
    let outcomes = [
        queue.check().await,
        queue.list(Listing::new(Filter::all()).limit(usize::MAX)).await.map(drop),
        queue.list_runs(workchain::RunListing::new().limit(usize::MAX)).await.map(drop),
        queue.backlog().await.map(drop),
        queue.schedules().await.map(drop),
        queue.enqueue(job("new").unique("3", Existing::Append)).await.map(drop),
        worker.run_until_idle().await.map(drop),
        queue.cancel(Filter::all()).await.map(drop),
        queue.retry(Filter::all().state(State::Cancelled)).await.map(drop),
        queue.prune(secs(0)).await.map(drop),
    ];
    outcomes.into_iter().filter_map(Result::err).collect()
}
