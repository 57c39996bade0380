//! Waiting for calls, on a thread that blocks or in an event loop. No waker enters a language, which may be exiting.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Instant;

use crate::error::Result;
use crate::object::{Call, Reply};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks until the call has ended, or gives `None` at this time. It polls the call at least once.
pub fn wait(call: &mut Call, until: Option<Instant>) -> Option<Result<Reply>> {
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        if let Poll::Ready(reply) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(reply);
        }
        match until {
            Some(until) => std::thread::park_timeout(until.checked_duration_since(Instant::now())?),
            None => std::thread::park(),
        }
    }
}

/// The numbers of the calls that an event loop should poll again.
pub struct Woken {
    numbers: Mutex<Vec<u64>>,
    notify: Box<dyn Fn() + Send + Sync>,
}

struct AddNumber(Arc<Woken>, u64);

impl Wake for AddNumber {
    fn wake(self: Arc<Self>) {
        let mut numbers = lock(&self.0.numbers);
        numbers.push(self.1);
        let is_first = numbers.len() == 1;
        drop(numbers);
        if is_first {
            (self.0.notify)();
        }
    }
}

impl Woken {
    /// `notify` is called, on any thread, when it gets its first number since they were taken.
    pub fn new(notify: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { numbers: Mutex::default(), notify: Box::new(notify) })
    }

    /// Takes the numbers.
    pub fn take(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.numbers))
    }
}

/// A call that an event loop polls.
pub struct Pending(Mutex<Option<Call>>);

impl Pending {
    /// Nothing happens until it is polled.
    pub fn new(call: Call) -> Self {
        Self(Mutex::new(Some(call)))
    }

    /// Gives the reply, once, if it has come. Otherwise `woken` gets the number when the call can go on.
    pub fn poll(&self, woken: &Arc<Woken>, number: u64) -> Option<Result<Reply>> {
        let (mut call, waker) = (lock(&self.0), Arc::new(AddNumber(woken.clone(), number)).into());
        let Poll::Ready(reply) = call.as_mut()?.as_mut().poll(&mut Context::from_waker(&waker))
        else {
            return None;
        };
        *call = None;
        Some(reply)
    }

    /// Gives up the wait.
    pub fn close(&self) {
        lock(&self.0).take();
    }
}
