//! What a call wakes when it can go on. No waker enters Python, which may be exiting.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};
use std::thread::Thread;

use pyo3::prelude::*;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn of_this_thread() -> Waker {
    Arc::new(Unpark(std::thread::current())).into()
}

/// The numbers of the calls that event loops should poll again.
#[pyclass(frozen, module = "workchain._native")]
pub struct Woken(Arc<Numbers>);

#[derive(Default)]
struct Numbers {
    list: Mutex<Vec<u64>>,
    added: Condvar,
}

struct AddNumber(Arc<Numbers>, u64);

impl Wake for AddNumber {
    fn wake(self: Arc<Self>) {
        lock(&self.0.list).push(self.1);
        self.0.added.notify_one();
    }
}

impl Woken {
    pub fn waker(&self, number: u64) -> Waker {
        Arc::new(AddNumber(self.0.clone(), number)).into()
    }
}

#[pymethods]
impl Woken {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    /// Waits until there are any, and takes them.
    fn take(&self, py: Python<'_>) -> Vec<u64> {
        py.detach(|| {
            let list = self.0.added.wait_while(lock(&self.0.list), |list| list.is_empty());
            std::mem::take(&mut *list.unwrap_or_else(PoisonError::into_inner))
        })
    }
}
