//! One round of the writer: a transaction, and what to do if it fails.

use std::time::{Duration, Instant};

use super::upkeep::Findings;
use super::{Request, State};
use crate::engine::finish::Report;
use crate::engine::{Ending, Txn};
use crate::host::Doorbell;
use crate::model::{Retry, Setback, error_chain};
use crate::store::{Connection, Store};
use crate::{Error, Result};

/// What goes into one transaction.
#[derive(Default)]
struct Batch {
    requests: Vec<(Instant, Box<dyn Request>)>,
    reports: Vec<Report>,
    /// Recovery, due work, claims and so on.
    upkeep: bool,
    /// The error of a commit that may have landed all the same, and the version before it.
    doubt: Option<(Error, i64)>,
}

/// Why a transaction was not committed.
enum Mishap {
    /// It could not begin, which is no part's fault.
    NotBegun(Error),
    Failed(Error),
}

pub(super) fn run(connection: &mut Connection, state: &mut State) {
    let (requests, reports) =
        (std::mem::take(&mut state.requests), std::mem::take(&mut state.reports));
    let mut batch = Batch { requests, reports, upkeep: true, doubt: None };
    state.owed.round = false;
    let failure = match commit(connection, state, &mut batch) {
        Ok(()) => None,
        Err(Mishap::NotBegun(error)) => Some(state.put_back(batch, error)),
        Err(Mishap::Failed(_)) => commit_apart(connection, state, batch),
    };
    match failure {
        None if state.failing_since.take().is_some() => tracing::info!("the queue can write again"),
        None => {}
        Some(error) => state.back_off(&error),
    }
    state.seats.iter_mut().for_each(super::Seat::release_dropper);
}

/// Gives each part a transaction of its own, so that a bad one fails alone.
fn commit_apart(connection: &mut Connection, state: &mut State, mut batch: Batch) -> Option<Error> {
    // A result that is applied again changes nothing, but an enqueue would store its work twice.
    if let Some((error, before)) = batch.doubt.take().filter(|_| !batch.requests.is_empty())
        && !connection.begin().is_ok_and(|store| store.version() == before)
    {
        batch.requests.drain(..).for_each(|(_, request)| request.answer(Err(error.clone())));
    }
    let requests =
        batch.requests.into_iter().map(|one| Batch { requests: vec![one], ..Batch::default() });
    let reports =
        batch.reports.into_iter().map(|one| Batch { reports: vec![one], ..Batch::default() });
    let mut failure = None;
    for mut part in reports.chain(requests).chain([Batch { upkeep: true, ..Batch::default() }]) {
        let error = match &failure {
            Some(Error::Busy) => Error::Busy,
            _ => match commit(connection, state, &mut part) {
                Ok(()) => continue,
                Err(Mishap::NotBegun(error) | Mishap::Failed(error)) => error,
            },
        };
        if let (Some(report), false) = (part.reports.first_mut(), error.is_storage()) {
            report.ending = Ending::Failed(Setback::new(Retry::Backoff, error.to_string()));
        }
        let is_callers_own = !part.requests.is_empty() && !matches!(error, Error::Busy);
        let is_mended = !part.reports.is_empty() && !error.is_storage();
        let error = state.put_back(part, error);
        if !is_callers_own && !is_mended {
            failure = Some(error);
        }
    }
    failure
}

fn commit(connection: &mut Connection, state: &mut State, batch: &mut Batch) -> Result<(), Mishap> {
    let mut store = connection.begin().map_err(Mishap::NotBegun)?;
    if state.version != Some(store.version()) {
        (state.memo, state.owed.foreign) = (Default::default(), true);
    }
    // Until the commit, what is remembered may be ahead of the file.
    state.version = None;
    let (mut memo, mut random) = (std::mem::take(&mut state.memo), state.random.clone());
    let mut txn = Txn::new(&mut store, &mut memo, &mut random, state.clock.now());
    let findings = apply(&mut txn, state, batch).map_err(Mishap::Failed)?;
    let finished = std::mem::take(&mut txn.finished_runs);
    let wrote = store.writes() > 0;
    if wrote && !state.bell.listener.as_ref().is_some_and(Doorbell::is_alone) {
        state.side.ring();
    }
    let before = store.version();
    if let Err(error) = store.commit() {
        state.owed.read_back = true;
        batch.doubt = matches!(error, Error::Storage { .. }).then(|| (error.clone(), before));
        return Err(Mishap::Failed(error));
    }
    let version = store.version();
    drop(store);
    (state.version, state.memo, state.random) = (Some(version), memo, random);

    batch.reports.drain(..).for_each(|report| state.attempts.forget(report.token));
    match findings {
        Some(findings) => state.act_on(findings),
        None => state.owed.runs_to_check.extend(finished),
    }
    state.expected += batch.requests.len();
    batch.requests.drain(..).for_each(|(_, request)| request.answer(Ok(())));
    state
        .commits
        .send_if_modified(|known| std::mem::replace(known, Ok(version)).ok() != Some(version));
    if wrote {
        connection.trim_log();
    }
    connection.read_ahead();
    Ok(())
}

fn apply(txn: &mut Txn<'_>, state: &mut State, batch: &mut Batch) -> Result<Option<Findings>> {
    for report in &batch.reports {
        // An interrupted attempt keeps its progress, so the very latest is stored first.
        if let (Some(_), Some(progress)) =
            (&report.stop, state.attempts.last_progress(report.token))
        {
            txn.progress(report.token, progress.as_ref())?;
        }
        txn.finish(report)?;
    }
    for (_, request) in &mut batch.requests {
        let before = txn.changes();
        match request.apply(txn) {
            // Most refusals come before any write, and cost the others nothing.
            Err(error) if error.is_storage() || txn.changes() != before => return Err(error),
            _ => {}
        }
    }
    let findings = batch.upkeep.then(|| state.upkeep(txn)).transpose()?;
    txn.flush()?;
    Ok(findings)
}

impl State {
    /// Results are kept for another try. Callers are told, unless they can still wait for a lock.
    fn put_back(&mut self, batch: Batch, error: Error) -> Error {
        self.reports.extend(batch.reports);
        self.owed.round |= batch.upkeep && self.is_watching();
        for (arrived, request) in batch.requests {
            if matches!(error, Error::Busy) && arrived.elapsed() < self.busy_timeout {
                self.requests.push((arrived, request));
            } else {
                request.answer(Err(error.clone()));
            }
        }
        error
    }

    fn back_off(&mut self, error: &Error) {
        let is_first = self.failing_since.is_none();
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let pause = match error {
            // The lock was waited for already, and is worth taking the moment that it is free.
            Error::Busy if failing_for < Duration::from_secs(2) => Duration::ZERO,
            Error::Busy => Duration::from_millis(200),
            _ => (failing_for / 2).clamp(Duration::from_millis(10), Duration::from_secs(1)),
        };
        self.timers.retry = Some(Instant::now() + pause);
        let is_news = match error {
            Error::Busy => {
                !pause.is_zero() && !std::mem::replace(&mut self.has_warned_of_lock, true)
            }
            _ => is_first,
        };
        if is_first {
            self.has_warned_of_lock = false;
        }
        if is_news {
            let error = error_chain(error).join(": ");
            tracing::error!(%error, results_kept = self.reports.len(), "the queue cannot write, and will keep trying");
        }
        match error {
            Error::NewerFormat { .. } => self.give_up(error),
            Error::Corrupt(_) => self.fail_waiters(error),
            _ if failing_for >= self.busy_timeout => self.fail_idlers(error),
            _ => {}
        }
    }
}
