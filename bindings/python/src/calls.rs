//! Calls of the library's objects, for a thread that blocks and for an event loop.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyException, PyTimeoutError};
use pyo3::prelude::*;
use workchain_binding::{self as binding, Call, Error, wait};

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
        let mut call = self.begin(request, &others);
        // Giving up the interpreter can cost a turn behind every other thread.
        if !self.0.may_block()
            && let Some(reply) = wait(&mut call, Some(Instant::now()))
        {
            return converted(reply);
        }
        let timeout = timeout.and_then(|it| Duration::try_from_secs_f64(it.max(0.0)).ok());
        let end = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let next_look = handles_signals.then(|| Instant::now() + SIGNAL_INTERVAL);
            let until = end.into_iter().chain(next_look).min();
            if let Some(reply) = py.detach(|| wait(&mut call, until)) {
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
        Pending(binding::Pending::new(self.begin(request, &others)))
    }
}

/// A call that is under way.
#[pyclass(frozen, module = "workchain._native")]
pub struct Pending(binding::Pending);

#[pymethods]
impl Pending {
    /// Gives the reply if it has come. Otherwise `woken` gets the number when the call can go on.
    fn poll(&self, woken: &Woken, number: u64) -> PyResult<Option<Reply>> {
        self.0.poll(&woken.numbers, number).map(converted).transpose()
    }

    /// Gives up the wait.
    fn close(&self) {
        self.0.close();
    }
}

/// The numbers of the calls that event loops should poll again.
#[pyclass(frozen, module = "workchain._native")]
pub struct Woken {
    numbers: Arc<binding::Woken>,
    notices: Mutex<mpsc::Receiver<()>>,
}

#[pymethods]
impl Woken {
    #[new]
    fn new() -> Self {
        let (sender, notices) = mpsc::channel();
        Self { numbers: binding::Woken::new(move || _ = sender.send(())), notices: notices.into() }
    }

    /// Waits until there are any, and takes them.
    fn take(&self, py: Python<'_>) -> Vec<u64> {
        py.detach(|| drop(self.notices.lock().map(|notices| notices.recv())));
        self.numbers.take()
    }
}
