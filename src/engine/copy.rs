//! Copying a whole queue from one store to another, and checking the copy.

use std::path::Path;

use super::check::check;
use super::off_thread::off_thread;
use super::workers::liveness;
use super::{Engine, Txn, recover};
use crate::host::{CoordinationDir, Liveness};
use crate::model::{
    Attempt, Edge, Filter, Json, Registration, RunRow, StepInfo, StoredSignal, ValueField, WorkId,
    WorkRow, minute_of,
};
use crate::store::{
    ALL_IDS, Admin, Connection, Database, Durability, Location, NO_LIMIT, Section, Snapshot,
    StoreOptions, Transaction,
};
use crate::{Error, Result};

const PAGE: usize = 2048;

impl Engine {
    /// Holds the queue's write lock throughout, so nothing is stored here that is not there.
    pub(crate) async fn move_to(&self, to: &Path) -> Result<()> {
        let (to, mut options, engine) =
            (Location::parse(to)?, self.options_of_copy(), self.clone());
        options.encryption_key.take_if(|_| !matches!(to, Location::File(_)));
        // Before the target is made, so that a refusal leaves none. And in a commit of its own, so
        // that a move which is repeated copies the very same.
        let coordination = self.coordination().clone();
        self.write(0, move |txn| txn.recover_all(&coordination)).await?;
        let (address, mut there) = off_thread(move || match Database::open(&to, &options)? {
            (database, _) if database.is_same_as(engine.database()) => {
                Err(Error::invalid("move", "the queue is there already"))
            }
            (database, connection) => Ok((database.address(), connection)),
        })
        .await?;
        self.write(0, move |txn| {
            txn.flush()?;
            txn.store.lock_all()?;
            txn.store.workers()?.first().map_or(Ok(()), |worker| Err(still_working(worker)))?;
            // A failure over there is not one of this store, and must not be tried again as such.
            let copied = copy_to(txn.store, &mut *there, &address);
            if copied.is_ok() {
                txn.store.mark_moved(&address)?;
                txn.moved_to = Some(address.clone());
            }
            Ok(copied)
        })
        .await?
    }

    pub(crate) async fn back_up(&self, to: &Path) -> Result<()> {
        #[cfg_attr(not(feature = "postgres"), expect(irrefutable_let_patterns))]
        let Location::File(to) = Location::parse(to)? else {
            return Err(Error::invalid("backup path", "a backup is a file, not a URL"));
        };
        // So that a restore keeps the idempotency keys. A queue that cannot be written is still copied.
        if self.read(recover::stored_queue_id).await.is_ok_and(|id| id.is_none()) {
            let _ = self.write(0, |txn| txn.queue_id()).await;
        }
        let options = self.options_of_copy();
        let key = options.encryption_key.clone();
        let fill = move |database: &Database, draft: &Path| match database {
            Database::Sqlite(database) => database.back_up(draft),
            #[cfg(feature = "postgres")]
            server => server.read(|store| {
                store.extend_timeouts()?;
                let (draft, mut there) = Database::open(&Location::File(draft.into()), &options)?;
                copy_to(store, &mut *there, &draft.address())
            }),
        };
        #[cfg(not(feature = "postgres"))]
        drop(options);
        self.with_reader(move |database| {
            crate::store::write_backup(&to, key.as_ref(), |draft| fill(database, draft))
        })
        .await
    }

    fn options_of_copy(&self) -> StoreOptions {
        let clock = self.clock().afresh();
        StoreOptions {
            must_exist: false,
            allows_full_disk: false,
            durability: Durability::PowerLoss,
            clock,
            ..self.store_options().clone()
        }
    }
}

impl Txn<'_> {
    /// Refuses if any worker lives.
    fn recover_all(&mut self, coordination: &CoordinationDir) -> Result<()> {
        for worker in self.store.workers()? {
            match self.store.locked_worker(worker.id)? {
                Some(worker) if liveness(&worker, coordination) == Liveness::Alive => {
                    return Err(still_working(&worker));
                }
                Some(dead) => self.recover(dead.id, dead.record.is_leaving)?,
                None => {}
            }
        }
        Ok(())
    }
}

fn still_working(worker: &Registration) -> Error {
    let (host, process) = (&worker.record.host, worker.record.process);
    let reason = format!("process {process} on {host} runs a worker on the queue; stop it first");
    Error::invalid("move", reason)
}

/// Commits only a copy that reads back as the original does.
fn copy_to(from: &mut dyn Admin, connection: &mut dyn Connection, address: &str) -> Result<()> {
    let mut copy = connection.begin(false)?;
    copy.lock_all()?;
    let was_empty = is_empty(&mut *copy)?;
    if was_empty {
        copy_all(from, &mut *copy)?;
    }
    copy.integrity_check()?;
    // One that is the same is left from a move which ended before it had marked the original.
    match difference(from, &mut *copy)? {
        None if was_empty => check_copy(from, &mut *copy)?,
        None => {}
        Some(what) if was_empty => {
            return Err(Error::Corrupt(format!(
                "the copy of {what} differs, so nothing was moved"
            )));
        }
        Some(_) => return Err(Error::invalid("move", format!("{address} holds another queue"))),
    }
    copy.commit()?;
    connection.notify_peers();
    Ok(())
}

fn check_copy(from: &mut dyn Snapshot, copy: &mut dyn Admin) -> Result<()> {
    let counts = |store: &mut dyn Snapshot| super::look::counts(store, &Filter::all());
    if counts(from)? != counts(copy)? {
        return Err(Error::Corrupt("the counts of the copy differ, so nothing was moved".into()));
    }
    check(copy)
}

fn is_empty(store: &mut dyn Snapshot) -> Result<bool> {
    for section in Section::ALL {
        if !store.records(section)?.is_empty() {
            return Ok(false);
        }
    }
    Ok(store.find(&Filter::all(), ALL_IDS, false, 1)?.is_empty())
}

/// Calls `visit` for each job in the order of ids, with its run or expansion if it is the first of that.
fn each_work(
    store: &mut dyn Snapshot,
    mut visit: impl FnMut(&mut dyn Snapshot, WorkRow, Option<RunRow>) -> Result<()>,
) -> Result<()> {
    let mut from = 0;
    loop {
        let page = store.find(&Filter::all(), from..=i64::MAX, false, PAGE)?;
        let ids = Vec::from_iter(page.into_iter().map(|(id, _)| id));
        let Some(last) = ids.last() else { return Ok(()) };
        from = last.0 + 1;
        store.expect(&ids, &[])?;
        for id in ids {
            let Some(row) = store.work(id)? else { continue };
            let is_first = row.group().work(0) == id;
            let group = if is_first { store.run(row.group())? } else { None };
            visit(store, row, group)?;
        }
    }
}

fn copy_all(from: &mut dyn Admin, to: &mut dyn Transaction) -> Result<()> {
    let (id, turn) = from.next_id_and_turn()?;
    to.skip_to(id, turn)?;
    each_work(from, |from, mut row, group| {
        row.is_alone = group.as_ref().is_some_and(|run| !run.needs_row());
        if let Some(run) = group {
            to.insert_run(&run, params(from, &run)?.as_ref())?;
            if let Some(name) = &run.details().name {
                to.set_generation(name, from.generation(name)?)?;
            }
        }
        let original = row.clone();
        (row.lane, row.changed) = (to.lane_with(from.lane(row.lane)?.key.as_ref().clone())?, 0);
        for field in ValueField::OF_WORK {
            to.set_value(&mut row, field, from.value(&original, field)?.as_ref())?;
        }
        let extras = Extras::of(from, &original)?;
        extras
            .attempts
            .iter()
            .rev()
            .try_for_each(|attempt| to.add_attempt(row.id, attempt, false))?;
        super::running::store_log(to, row.id, 0, &extras.log)?;
        extras.steps.iter().try_for_each(|step| to.add_step(row.id, step))?;
        extras.signals.iter().try_for_each(|signal| to.add_signal(row.id, signal))?;
        extras.signal_keys.iter().try_for_each(|key| to.add_signal_key(row.id, key))?;
        to.insert_work(row, &extras.parents)
    })?;
    for section in Section::ALL.into_iter().chain([Section::Housekeeping]) {
        for (name, record) in from.records(section)? {
            to.set_record(section, &name, Some(&record))?;
        }
    }
    for (name, record) in from.schedules(None)? {
        to.set_schedule(&name, Some(&record))?;
    }
    let activity = from.activity(minute_of(0))?;
    to.add_activity(&activity, 0)?;
    // In a backup they are found dead, and their jobs are recovered.
    from.workers()?.iter().try_for_each(|worker| to.set_worker(worker.id, Some(&worker.record)))
}

fn params(store: &mut dyn Snapshot, run: &RunRow) -> Result<Option<Json>> {
    if run.details().params_of == Some(run.id) { store.params(run.id) } else { Ok(None) }
}

/// What a job has beside its row and its values.
#[derive(Debug)]
struct Extras {
    parents: Vec<Edge>,
    attempts: Vec<Attempt>,
    log: Vec<u8>,
    steps: Vec<StepInfo>,
    signals: Vec<StoredSignal>,
    signal_keys: Vec<String>,
}

impl Extras {
    fn of(store: &mut dyn Snapshot, row: &WorkRow) -> Result<Self> {
        let (id, flags) = (row.id, row.flags);
        let (mut signals, mut signal_keys) = (Vec::new(), Vec::new());
        if flags.has_signals {
            (signals, signal_keys) = (store.signals(id, None)?, store.signal_keys(id, None)?);
        }
        signals.sort_by_key(|signal| signal.number);
        signal_keys.sort();
        Ok(Self {
            steps: if flags.has_steps { store.steps(id, 0, NO_LIMIT)? } else { Vec::new() },
            signals,
            signal_keys,
            parents: if flags.has_parents { store.parents(id)? } else { Vec::new() },
            attempts: if flags.has_history { store.attempts(id, NO_LIMIT)? } else { Vec::new() },
            log: if flags.has_log { super::look::log(store, id, 0, u64::MAX)? } else { Vec::new() },
        })
    }
}

/// The first thing in which the two differ.
fn difference(one: &mut dyn Snapshot, other: &mut dyn Snapshot) -> Result<Option<String>> {
    let (mut differing, mut last) = (None, WorkId(0));
    each_work(one, |one, row, _| {
        last = row.id;
        if differing.is_none() && describe(one, last)? != describe(other, last)? {
            differing = Some(format!("job {last}"));
        }
        Ok(())
    })?;
    if !other.find(&Filter::all(), last.0 + 1..=i64::MAX, false, 1)?.is_empty() {
        return Ok(Some("the latest job".into()));
    }
    for section in Section::ALL {
        if one.records(section)? != other.records(section)? {
            return Ok(Some(format!("the records of {section:?}")));
        }
    }
    let schedules = |store: &mut dyn Snapshot| store.schedules(None).map(|all| format!("{all:?}"));
    Ok(differing.or((schedules(one)? != schedules(other)?).then(|| "the schedules".into())))
}

/// All that is stored of a job and its run, without what is the store's own.
fn describe(store: &mut dyn Snapshot, id: WorkId) -> Result<Option<(String, Vec<u8>)>> {
    let Some(row) = store.work(id)? else { return Ok(None) };
    let values = ValueField::OF_WORK.map(|field| store.value(&row, field));
    let values = values.into_iter().collect::<Result<Vec<_>>>()?;
    let mut group = None;
    if let (true, Some(run)) = (row.group().work(0) == id, store.run(row.group())?) {
        let generation =
            run.details().name.as_ref().map(|name| store.generation(name)).transpose()?;
        group = Some((params(store, &run)?, generation, run));
    }
    let Extras { parents, attempts, log, steps, signals, signal_keys } = Extras::of(store, &row)?;
    let lane = store.lane(row.lane)?.key.clone();
    let row = WorkRow { lane: 0, changed: 0, saved: Default::default(), ..row };
    let all = (row, lane, values, group, parents, attempts, steps, signals, signal_keys);
    Ok(Some((format!("{all:?}"), log)))
}
