//! The options of opening a queue.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Queue;
use crate::engine::{Config, Engine};
use crate::host::Clock;
use crate::store::Durability;
use crate::{Error, Result};

/// Options for opening a [`Queue`]. They concern this process alone; what all processes must agree
/// on, such as retention and limits, is stored in the queue.
///
/// `Q` is what opening gives: a [`Queue`], or a [`blocking::Queue`](crate::blocking::Queue).
#[derive(Debug, Clone)]
#[must_use]
pub struct QueueBuilder<Q = Queue> {
    pub(crate) config: Config,
    gives: PhantomData<fn() -> Q>,
}

impl<Q> QueueBuilder<Q> {
    pub(crate) fn new() -> Self {
        let config = Config {
            durability: Durability::default(),
            busy_timeout: Duration::from_secs(30),
            allows_network: false,
            must_exist: false,
            clock: Clock::system(),
            seed: None,
            scratch: None,
        };
        Self { config, gives: PhantomData }
    }

    /// What an acknowledged write survives. The default is a power cut.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.config.durability = durability;
        self
    }

    /// How long a call waits while another connection holds the write lock, before it fails with
    /// [`Error::Busy`]. The default is 30 seconds. A handler's result waits for as long as it takes.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.config.busy_timeout = timeout;
        self
    }

    /// Opens the file even if it is on a network file system. That is safe only while every process
    /// that has it open is on one machine.
    pub fn allow_network_file_system(mut self) -> Self {
        self.config.allows_network = true;
        self
    }

    /// Fails with [`Error::NoQueue`] where opening would create the file or the queue's tables: for
    /// a tool that looks at a queue, and must not make one of a mistyped path.
    pub fn must_exist(mut self) -> Self {
        self.config.must_exist = true;
        self
    }

    pub(crate) async fn open_file(self, path: &Path) -> Result<Queue> {
        Ok(Queue { engine: Engine::open(path, self.config).await? })
    }

    pub(crate) async fn open_scratch(mut self) -> Result<Queue> {
        let folder = tempfile::Builder::new().prefix("workchain-").tempdir();
        let folder = folder.map_err(|error| Error::io("make a temporary folder", error))?;
        let path = folder.path().join("queue.db");
        self.config.scratch = Some(Arc::new(folder));
        self.durability(Durability::ProcessCrash).open_file(&path).await
    }
}

impl QueueBuilder {
    /// See [`Queue::open`].
    pub async fn open(self, path: impl AsRef<Path>) -> Result<Queue> {
        self.open_file(path.as_ref()).await
    }

    /// See [`Queue::temporary`]. Nothing in it outlives the process, so commits are not synced.
    pub async fn temporary(self) -> Result<Queue> {
        self.open_scratch().await
    }
}
