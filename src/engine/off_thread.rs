//! Making a blocking call from async code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::model::panic_message;
use crate::{Error, Result};

/// Keeps blocking calls off an async runtime's threads. Without a runtime, the caller blocks anyway.
pub(super) async fn off_thread<T: Send + 'static>(
    task: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let task = move || {
        catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|panic| {
            Err(Error::Aborted(format!("the queue panicked: {}", panic_message(&*panic))))
        })
    };
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(task).await.unwrap_or(Err(Error::Closed)),
        Err(_) => task(),
    }
}
