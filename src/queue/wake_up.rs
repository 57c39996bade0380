//! Running jobs while the application is closed.

use std::time::SystemTime;

use super::Queue;
#[cfg(doc)]
use crate::Error;
use crate::model::time;
use crate::{Result, Service};

/// The wake-up that is registered for a queue. [`Queue::wake_up`] returns it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WakeUpInfo {
    name: String,
    next_at: Option<SystemTime>,
}

impl WakeUpInfo {
    /// Returns the name of the wake-up's [`Service`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the time that the system's timer is set for. If it is `None`, only a login starts the program.
    pub fn next_at(&self) -> Option<SystemTime> {
        self.next_at
    }
}

impl Queue {
    /// Asks the operating system to start this program at each login, and whenever a job is due while the queue has no
    /// worker.
    ///
    /// When it is started in this way, the program should call [`run_woken`](crate::WorkerBuilder::run_woken).
    /// [The guide](crate::guide::background) has an example.
    ///
    /// The wake-up is stored in the queue. From now on, every process of this user that changes the queue also keeps
    /// the system's timer up to date. A queue has at most one wake-up. Call this each time your program starts, in case
    /// the program has moved.
    ///
    /// # Errors
    /// Returns [`Error::Invalid`] if the service manager cannot accept this service, or if the queue is temporary or on
    /// PostgreSQL. Returns [`Error::Storage`] with the system's own message if the system refuses, for example because
    /// this user has no service manager.
    pub async fn register_wake_up(&self, service: Service) -> Result<()> {
        self.engine.register_wake_up(service).await
    }

    /// Removes the wake-up that [`register_wake_up`](Self::register_wake_up) registered, and returns whether there was
    /// one.
    ///
    /// # Errors
    /// Returns [`Error::Storage`] with the system's own message if the system refuses.
    pub async fn remove_wake_up(&self) -> Result<bool> {
        self.engine.remove_wake_up().await
    }

    /// Says whether the queue needs a running worker even while no job is due, for example to watch a folder.
    ///
    /// While it does, the [wake-up](Self::register_wake_up) starts the program whenever the queue has no worker, and
    /// the program should keep its worker running. The setting is stored, so it also applies to a wake-up that is
    /// registered later. On PostgreSQL, the call does nothing.
    ///
    /// # Errors
    /// Fails only with the errors that any call on a queue can return.
    pub async fn set_worker_needed(&self, is_needed: bool) -> Result<()> {
        self.engine.set_worker_needed(is_needed).await
    }

    /// Returns the wake-up that this user has [registered](Self::register_wake_up) for the queue, if there is one.
    ///
    /// # Errors
    /// Fails only with the errors that any call on a queue can return.
    pub async fn wake_up(&self) -> Result<Option<WakeUpInfo>> {
        let record = self.engine.wake_up().await?;
        Ok(record
            .map(|it| WakeUpInfo { name: it.entry.name, next_at: it.at.map(time::system_time) }))
    }
}
