//! The options of opening a queue.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Queue;
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::engine::{BulkSizes, Config, Engine, Scratch};
use crate::store::{Durability, EncryptionKey, Location, StoreOptions};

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
        Self {
            config: Config {
                store_options: StoreOptions::default(),
                seed: None,
                scratch: None,
                bulk_sizes: BulkSizes::USUAL,
            },
            gives: PhantomData,
        }
    }

    /// What an acknowledged write survives. The default is a power cut.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.config.store_options.durability = durability;
        self
    }

    /// How long a call waits while another connection holds a lock or a server cannot be reached,
    /// before it fails with [`Error::Busy`] or [`Error::Unreachable`]. The default is 30 seconds. A handler's result waits for as long as it takes.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.config.store_options.busy_timeout = timeout;
        self
    }

    /// On PostgreSQL, how long after this process's workers were last heard of their work goes to
    /// others. They tell their handlers to stop after two thirds of it. The default is 24 seconds,
    /// and it can be from a second to a day.
    #[cfg(feature = "postgres")]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.store_options.lease = lease;
        self
    }

    /// Opens the file even if it is on a network file system. That is safe only while every process
    /// that has it open is on one machine.
    pub fn allow_network_file_system(mut self) -> Self {
        self.config.store_options.allows_network = true;
        self
    }

    /// Opens the file for reading alone if its disk has no room for what a writer needs, where
    /// opening would fail with [`Error::DiskFull`]: for a tool that looks at a queue or backs it up.
    /// Changes then fail with that error, and this process cannot write to the file until
    /// it has closed this queue.
    pub fn allow_full_disk(mut self) -> Self {
        self.config.store_options.allows_full_disk = true;
        self
    }

    /// Fails with [`Error::NoQueue`] where opening would create the file or the queue's tables: for
    /// a tool that looks at a queue, and must not make one of a mistyped path.
    pub fn must_exist(mut self) -> Self {
        self.config.store_options.must_exist = true;
        self
    }

    /// [Encrypts](crate::guide::encryption) a new file with this key, and opens one that has it. Backups get
    /// the same key. It needs the feature `sqlcipher`.
    ///
    /// Opening then fails with [`Error::WrongKey`] if the file has another, and with [`Error::Invalid`]
    /// if the file is not encrypted, the build cannot encrypt, or the queue is on a server.
    pub fn encryption_key(mut self, key: EncryptionKey) -> Self {
        self.config.store_options.encryption_key = Some(key);
        self
    }

    pub(crate) async fn open_at(self, place: &Path) -> Result<Queue> {
        let engine = Engine::open(Location::parse(place)?, self.config).await?;
        Ok(Queue { engine, middleware: Default::default() })
    }

    pub(crate) async fn open_scratch(mut self, server: Option<&str>) -> Result<Queue> {
        let (scratch, location) = Scratch::new(server)?;
        self.config.scratch = Some(Arc::new(scratch));
        self.config.store_options.durability = Durability::ProcessCrash;
        Ok(Queue {
            engine: Engine::open(location, self.config).await?,
            middleware: Default::default(),
        })
    }
}

impl QueueBuilder {
    /// See [`Queue::open`].
    ///
    /// # Errors
    /// Those of [`Queue::open`].
    pub async fn open(self, path_or_url: impl AsRef<Path>) -> Result<Queue> {
        self.open_at(path_or_url.as_ref()).await
    }

    /// See [`Queue::temporary`]. Nothing in it outlives the process, so commits are not synced.
    ///
    /// # Errors
    /// Those of [`Queue::open`].
    pub async fn temporary(self) -> Result<Queue> {
        self.open_scratch(None).await
    }

    /// A queue in a new schema on this PostgreSQL server, which is dropped when the queue closes.
    ///
    /// # Errors
    /// Those of [`Queue::open`] for a URL.
    pub async fn temporary_on(self, url: &str) -> Result<Queue> {
        self.open_scratch(Some(url)).await
    }
}
