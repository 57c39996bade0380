//! Calls of the library's objects, for a thread that blocks and for an event loop.

use std::sync::Mutex;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyException, PyRuntimeError, PyTimeoutError};
use pyo3::prelude::*;
use workchain_binding::{self as binding, Call, Error};

use crate::waking::{self, Woken, lock};

/// How often the main thread looks for a signal, such as that of Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pyo3::create_exception!(
    workchain._native,
    NativeError,
    PyException,
    "Its arguments are the kind of error, the message, and the error as an object."
);

type Reply = (String, Option<Object>);

fn converted(reply: Result<binding::Reply, Error>) -> PyResult<Reply> {
    match reply {
        Ok(reply) => Ok((reply.json, reply.object.map(Object))),
        Err(error) => {
            Err(NativeError::new_err((error.kind(), error.to_string(), Object(error.into()))))
        }
    }
}

/// A queue, a worker, a chain or another object of the library.
#[pyclass(frozen, module = "workchain._native")]
pub struct Object(binding::Object);

impl Object {
    fn begin(&self, request: String, others: &[Py<Self>]) -> Call {
        self.0.call(request, others.iter().map(|other| other.get().0.clone()).collect())
    }
}

#[pymethods]
impl Object {
    #[new]
    fn new() -> Self {
        Self(binding::Object::default())
    }

    /// Makes a call, and blocks until its reply. Only the main thread `handles_signals`.
    fn call(
        &self,
        py: Python<'_>,
        request: String,
        others: Vec<Py<Self>>,
        timeout: Option<f64>,
        handles_signals: bool,
    ) -> PyResult<Reply> {
        let (mut call, waker) = (self.begin(request, &others), waking::of_this_thread());
        let mut poll = || call.as_mut().poll(&mut Context::from_waker(&waker));
        // Giving up the interpreter can cost a turn behind every other thread.
        if !self.0.may_block()
            && let Poll::Ready(reply) = poll()
        {
            return converted(reply);
        }
        let timeout = timeout.and_then(|it| Duration::try_from_secs_f64(it.max(0.0)).ok());
        let end = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let next_look = handles_signals.then(|| Instant::now() + SIGNAL_INTERVAL);
            let until = end.into_iter().chain(next_look).min();
            if let Some(reply) = py.detach(|| wait(&mut poll, until)) {
                return converted(reply);
            }
            py.check_signals()?;
            if end.is_some_and(|end| end <= Instant::now()) {
                return Err(PyTimeoutError::new_err("the time to wait has passed"));
            }
        }
    }

    /// Makes a call that an event loop polls.
    fn start(&self, request: String, others: Vec<Py<Self>>) -> Pending {
        Pending(Mutex::new(Some(self.begin(request, &others))))
    }
}

fn wait<T>(mut poll: impl FnMut() -> Poll<T>, until: Option<Instant>) -> Option<T> {
    loop {
        if let Poll::Ready(reply) = poll() {
            return Some(reply);
        }
        match until {
            Some(until) => std::thread::park_timeout(until.checked_duration_since(Instant::now())?),
            None => std::thread::park(),
        }
    }
}

/// A call that is under way.
#[pyclass(frozen, module = "workchain._native")]
pub struct Pending(Mutex<Option<Call>>);

#[pymethods]
impl Pending {
    /// Gives the reply if it has come. Otherwise `woken` gets the number when the call can go on.
    fn poll(&self, woken: &Woken, number: u64) -> PyResult<Option<Reply>> {
        let (mut call, waker) = (lock(&self.0), woken.waker(number));
        let running = call.as_mut().ok_or_else(|| PyRuntimeError::new_err("the call has ended"))?;
        match running.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Pending => Ok(None),
            Poll::Ready(reply) => {
                *call = None;
                converted(reply).map(Some)
            }
        }
    }

    /// Gives up the wait.
    fn close(&self) {
        lock(&self.0).take();
    }
}
