//! Having work run while the application is closed.

use std::time::SystemTime;

use super::Queue;
#[cfg(doc)]
use crate::Error;
use crate::model::time;
use crate::{Result, Service};

/// A queue's wake-up. From [`Queue::wake_up`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WakeUpInfo {
    name: String,
    next_at: Option<SystemTime>,
}

impl WakeUpInfo {
    /// The name of its [`Service`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The time that the system's timer is set for. With none, only a login starts the program.
    pub fn next_at(&self) -> Option<SystemTime> {
        self.next_at
    }
}

impl Queue {
    /// Has the system start this program whenever the queue has work due and no worker, and at each login. The program
    /// should then call [`run_woken`](crate::WorkerBuilder::run_woken). [The guide](crate::guide::background) has an example.
    ///
    /// The queue remembers it, so from now on every process of this user that changes the queue also keeps the
    /// system's timer set. A queue has one wake-up. Call this at each start, in case the program has moved.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a service that the manager cannot be given, and for a queue that is temporary or on a server.
    /// [`Error::Storage`] with what the system said, as when this user has no service manager.
    pub async fn register_wake_up(&self, service: Service) -> Result<()> {
        self.engine.register_wake_up(service).await
    }

    /// Undoes [`register_wake_up`](Self::register_wake_up), and returns whether there was one.
    ///
    /// # Errors
    /// [`Error::Storage`] with what the system said.
    pub async fn remove_wake_up(&self) -> Result<bool> {
        self.engine.remove_wake_up().await
    }

    /// The wake-up that this user has [registered](Self::register_wake_up) for the queue.
    ///
    /// # Errors
    /// Only those of any call.
    pub async fn wake_up(&self) -> Result<Option<WakeUpInfo>> {
        let record = self.engine.wake_up().await?;
        Ok(record
            .map(|it| WakeUpInfo { name: it.entry.name, next_at: it.at.map(time::system_time) }))
    }
}
