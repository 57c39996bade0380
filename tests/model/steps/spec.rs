//! What the manual says of steps, sleeps, signals and calls. Times are in milliseconds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use workchain::{Signalled, State};

/// One step of a handler, which is named after its index.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    Code,
    /// Code that fails for good unless the gate is open.
    Gate,
    Sleep(u64),
    Wait {
        signals: Vec<String>,
        timeout: Option<u64>,
    },
    /// With `is_strict`, the handler passes a child's failure on.
    Call {
        children: Vec<Vec<Action>>,
        is_strict: bool,
    },
}

/// How a step has ended.
#[derive(Debug, Clone, PartialEq)]
pub enum Ended {
    Done,
    Received(u32),
    TimedOut,
    Called(Vec<State>),
}

#[derive(Debug)]
pub struct Job {
    program: Vec<Action>,
    pub state: State,
    pub steps: Vec<Ended>,
    /// The next step has begun, and is due at this time if it has one.
    pending: Option<Option<u64>>,
    signals: Vec<(String, u32, u64)>,
    keys: BTreeSet<u8>,
}

/// Jobs go by their labels. That of a child is its caller's, the index of the call, and its own index.
#[derive(Debug, Default)]
pub struct Model {
    pub jobs: BTreeMap<String, Job>,
    pub now: u64,
    pub is_gate_open: bool,
    /// The code that has run to its end, by job and step.
    pub ran: Vec<(String, usize)>,
}

pub fn child_label(caller: &str, step: usize, child: usize) -> String {
    format!("{caller}.{step}.{child}")
}

fn has_failed_child(step: &Ended) -> bool {
    matches!(step, Ended::Called(ends) if ends.iter().any(|end| *end != State::Succeeded))
}

impl Job {
    pub fn is_dead(&self) -> bool {
        matches!(self.state, State::Failed | State::Cancelled)
    }
}

impl Model {
    pub fn enqueue(&mut self, label: String, program: Vec<Action>) {
        let (steps, signals, keys) = Default::default();
        self.jobs.insert(
            label,
            Job { program, state: State::Blocked, steps, pending: None, signals, keys },
        );
    }

    fn job(&mut self, label: &str) -> &mut Job {
        self.jobs.get_mut(label).unwrap()
    }

    pub fn signal(&mut self, label: &str, name: &str, payload: u32, key: Option<u8>) -> Signalled {
        let (now, job) = (self.now, self.job(label));
        if key.is_some_and(|key| job.keys.contains(&key)) {
            return Signalled::Duplicate;
        }
        if job.state.is_finished() {
            return Signalled::TooLate;
        }
        job.keys.extend(key);
        job.signals.push((name.to_owned(), payload, now));
        // Without a worker, a wait can still take a signal at the very time of its timeout. A signal
        // of another name makes the queue notice the timeout first.
        if let Some(Action::Wait { signals, .. }) = job.program.get(job.steps.len())
            && job.pending == Some(Some(now))
            && !job.signals.iter().any(|(name, ..)| signals.contains(name))
        {
            job.pending = None;
            job.steps.push(Ended::TimedOut);
        }
        Signalled::Stored
    }

    /// The children of the call that the job has begun and not ended.
    fn awaited(&self, label: &str) -> Vec<String> {
        let job = &self.jobs[label];
        match job.pending.and(job.program.get(job.steps.len())) {
            Some(Action::Call { children, .. }) => (0..children.len())
                .map(|child| child_label(label, job.steps.len(), child))
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn cancel(&mut self, label: &str) {
        if !self.job(label).state.is_finished() {
            self.job(label).state = State::Cancelled;
            self.awaited(label).iter().for_each(|child| self.cancel(child));
        }
    }

    pub fn retry(&mut self, label: &str) {
        let job = self.job(label);
        if !job.is_dead() {
            return;
        }
        job.state = State::Blocked;
        if let Some(Action::Wait { .. }) = job.program.get(job.steps.len()) {
            job.pending = None;
        }
        if job.pending.is_none() && job.steps.pop_if(|last| has_failed_child(last)).is_some() {
            job.pending = Some(None);
        }
        self.awaited(label).iter().for_each(|child| self.retry(child));
    }

    /// Lets time pass with a worker at hand.
    pub fn pass(&mut self, length: u64) {
        let end = self.now + length;
        loop {
            let live = self.jobs.values().filter(|job| !job.state.is_finished());
            let Some(due) = live.filter_map(|job| job.pending?).min().filter(|&due| due <= end)
            else {
                break;
            };
            self.now = due;
            self.work();
        }
        self.now = end;
    }

    /// Takes every job as far as it can go.
    pub fn work(&mut self) {
        while Vec::from_iter(self.jobs.keys().cloned()).iter().any(|label| self.take_step(label)) {}
    }

    /// Returns whether anything has changed.
    fn take_step(&mut self, label: &str) -> bool {
        let (now, is_gate_open, job) = (self.now, self.is_gate_open, self.job(label));
        let index = job.steps.len();
        if job.state.is_finished() {
            return false;
        }
        if job.steps.last().is_some_and(has_failed_child)
            && matches!(job.program[index - 1], Action::Call { is_strict: true, .. })
        {
            job.state = State::Failed;
            return true;
        }
        let ended = match (job.program.get(index).cloned(), job.pending) {
            (None, _) => {
                job.state = State::Succeeded;
                return true;
            }
            (Some(Action::Gate), _) if !is_gate_open => {
                job.state = State::Failed;
                return true;
            }
            (Some(Action::Code | Action::Gate), _) => {
                self.ran.push((label.to_owned(), index));
                Some(Ended::Done)
            }
            (Some(action), None) => {
                self.begin(label, action);
                return true;
            }
            (Some(Action::Sleep(_)), Some(due)) => (due <= Some(now)).then_some(Ended::Done),
            (Some(Action::Wait { signals, .. }), Some(due)) => {
                let earliest = job.signals.iter().position(|(name, ..)| signals.contains(name));
                match earliest.filter(|&place| due.is_none_or(|due| job.signals[place].2 <= due)) {
                    Some(place) => Some(Ended::Received(job.signals.remove(place).1)),
                    None => due.is_some_and(|due| due <= now).then_some(Ended::TimedOut),
                }
            }
            (Some(Action::Call { .. }), Some(_)) => {
                let ends =
                    Vec::from_iter(self.awaited(label).iter().map(|child| self.jobs[child].state));
                ends.iter().all(|end| end.is_finished()).then_some(Ended::Called(ends))
            }
        };
        let Some(ended) = ended else { return false };
        self.job(label).pending = None;
        self.job(label).steps.push(ended);
        true
    }

    fn begin(&mut self, label: &str, action: Action) {
        let (now, index) = (self.now, self.job(label).steps.len());
        self.job(label).pending = Some(match action {
            Action::Sleep(length) => Some(now + length),
            Action::Wait { timeout, .. } => timeout.map(|timeout| now + timeout),
            _ => None,
        });
        if let Action::Call { children, .. } = action {
            for (child, program) in children.into_iter().enumerate() {
                self.enqueue(child_label(label, index, child), program);
            }
        }
    }
}
