//! The native module of the npm package. It passes requests on, and has the event loop poll for the replies.
//! `lib/native.ts` has the same as types.

use std::sync::Arc;
use std::time::{Duration, Instant};

use napi::bindgen_prelude::{ClassInstance, Function, Result};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;
use workchain_binding::{self as binding, Call};

/// The kind of error if the call has failed, the value or the message, and an object.
type Reply = (Option<String>, String, Option<LibraryObject>);

fn converted(reply: std::result::Result<binding::Reply, binding::Error>) -> Reply {
    match reply {
        Ok(reply) => (None, reply.json, reply.object.map(LibraryObject)),
        Err(error) => (Some(error.kind()), error.to_string(), Some(LibraryObject(error.into()))),
    }
}

/// A queue, a worker, a chain or another object of the library.
#[napi]
#[derive(Default)]
pub struct LibraryObject(binding::Object);

#[napi]
impl LibraryObject {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    fn begin(&self, request: String, others: &[ClassInstance<'_, Self>]) -> Call {
        self.0.call(request, others.iter().map(|other| other.0.clone()).collect())
    }

    /// Makes a call, and blocks for up to this many milliseconds until its reply.
    #[napi]
    pub fn call(
        &self,
        request: String,
        others: Vec<ClassInstance<'_, LibraryObject>>,
        timeout: u32,
    ) -> Option<Reply> {
        let until = Instant::now() + Duration::from_millis(timeout.into());
        binding::wait(&mut self.begin(request, &others), Some(until)).map(converted)
    }

    /// Makes a call that the event loop polls.
    #[napi]
    pub fn start(&self, request: String, others: Vec<ClassInstance<'_, LibraryObject>>) -> Pending {
        Pending(binding::Pending::new(self.begin(request, &others)))
    }

    /// Lets go of the object now, since the garbage collector may never do so.
    #[napi]
    pub fn release(&mut self) {
        self.0 = binding::Object::default();
    }
}

/// A call that is under way.
#[napi]
pub struct Pending(binding::Pending);

#[napi]
impl Pending {
    /// Gives the reply if it has come. Otherwise `woken` gets the number when the call can go on.
    #[napi]
    pub fn poll(&self, woken: &Woken, number: i64) -> Option<Reply> {
        self.0.poll(&woken.0, number.cast_unsigned()).map(converted)
    }

    /// Gives up the wait.
    #[napi]
    pub fn close(&self) {
        self.0.close();
    }
}

/// The numbers of the calls that the event loop should poll again. It does not keep the process alive.
#[napi]
pub struct Woken(Arc<binding::Woken>);

#[napi]
impl Woken {
    #[napi(constructor)]
    pub fn new(notify: Function<'_, (), ()>) -> Result<Self> {
        let notify = notify.build_threadsafe_function::<()>().weak::<true>().build()?;
        let mode = ThreadsafeFunctionCallMode::NonBlocking;
        Ok(Self(binding::Woken::new(move || _ = notify.call((), mode))))
    }

    #[napi]
    pub fn take(&self) -> Vec<i64> {
        self.0.take().into_iter().map(u64::cast_signed).collect()
    }
}
