//! A step whose code the language runs, between two requests.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};

use serde::Deserialize;
use workchain::{Context, Failure};

use crate::error::{Error, Result};
use crate::object::{Call, Inner, Json, Object, Reply};
use crate::waiting::lock;

type Running = Pin<Box<dyn Future<Output = Result<Json, Failure>> + Send>>;

pub(crate) struct Step {
    /// The library's step, until it ends.
    running: Mutex<Option<Running>>,
    code: Arc<Mutex<Code>>,
}

/// What stands in for the step's code. It acts on what it finds here whenever the step is polled.
#[derive(Default)]
struct Code {
    has_begun: bool,
    /// A call that the code has made, and the outcome of its first poll.
    call: Option<(Call, Poll<Result<Reply>>)>,
    result: Option<Result<Json, Failure>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// A request of the step's code to the attempt, which is the first of the other objects.
    Within(Json),
    /// Gives the result as it has been recorded.
    Succeed(Json),
    Fail(()),
}

impl Code {
    fn poll(&mut self, waker: &mut task::Context<'_>) -> Poll<Result<Json, Failure>> {
        self.has_begun = true;
        if let Some((call, outcome)) = &mut self.call {
            *outcome = call.as_mut().poll(waker);
        }
        self.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Step {
    pub(crate) async fn begin(context: Context, name: String) -> Result<Reply> {
        let code = Arc::new(Mutex::new(Code::default()));
        let own = code.clone();
        let mut running: Running = Box::pin(async move {
            context.step(name, || poll_fn(|waker| lock(&own).poll(waker))).await
        });
        let recorded = poll_fn(|waker| match running.as_mut().poll(waker) {
            Poll::Pending if lock(&code).has_begun => Poll::Ready(None),
            polled => polled.map(Some),
        });
        match recorded.await {
            Some(recorded) => Reply::value(recorded.map_err(|it| Error::of_failure(&it))?),
            None => Reply::object(Inner::Step(Self { running: Mutex::new(Some(running)), code })),
        }
    }

    pub(crate) async fn serve(&self, request: Request, mut others: Vec<Object>) -> Result<Reply> {
        let ended = || Error::Invalid("the step has ended".into());
        let result = match request {
            Request::Within(_) if others.is_empty() => return Err(ended()),
            Request::Within(request) => {
                let call = others.remove(0).call(request.get().to_owned(), others);
                return match self.poll_within(call).ok_or_else(ended)? {
                    (_, Poll::Ready(reply)) => reply,
                    (call, Poll::Pending) => call.await,
                };
            }
            Request::Succeed(value) => Ok(value),
            Request::Fail(()) => Err("its code has failed".into()),
        };
        let (running, has_failed) =
            (lock(&self.running).take().ok_or_else(ended)?, result.is_err());
        lock(&self.code).result = Some(result);
        match running.await {
            Err(_) if has_failed => Reply::value(()),
            recorded => Reply::value(recorded.map_err(|it| Error::of_failure(&it))?),
        }
    }

    /// The library knows that a call belongs to a step by its being made while that step is polled.
    fn poll_within(&self, call: Call) -> Option<(Call, Poll<Result<Reply>>)> {
        let mut running = lock(&self.running);
        let running = running.as_mut()?;
        lock(&self.code).call = Some((call, Poll::Pending));
        let _ = running.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
        lock(&self.code).call.take()
    }
}
