//! The requests to a worker.

use serde::Deserialize;
use workchain::{Condition, Worker};

use crate::attempt::Attempt;
use crate::error::Result;
use crate::object::{Inner, Reply};
use crate::time::Seconds;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Gives the next attempt and its kind, or nothing once the worker has stopped.
    Next(()),
    SetCondition(Condition, bool),
    /// Gives the number of unfinished works.
    LeaveWhenIdle(()),
    /// Lets the handlers go on for this long, and then tells them to stop.
    ShutDown(Seconds),
    Stopped(()),
}

pub(crate) async fn serve(worker: &Worker, request: Request) -> Result<Reply> {
    match request {
        Request::Next(()) => match worker.next().await? {
            Some(work) => {
                let context = work.context().clone();
                Reply::both(context.kind(), Inner::Attempt(Attempt::new(work)))
            }
            None => Reply::value(()),
        },
        Request::SetCondition(condition, met) => {
            worker.set_condition(condition, met);
            Reply::value(())
        }
        Request::LeaveWhenIdle(()) => Reply::value(worker.leave_when_idle().await?.unfinished()),
        Request::ShutDown(limit) => Reply::value(worker.graceful_shutdown(limit.0).await?),
        Request::Stopped(()) => Reply::value(worker.stopped().await?),
    }
}
