//! The options of opening a queue that concern the store.

use std::time::Duration;

use super::EncryptionKey;
use crate::host::Clock;

/// What an acknowledged write survives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// A power cut: each commit is synced to the disk before anyone hears of it.
    #[default]
    PowerLoss,
    /// A crash of the process. After a power cut, or a crash of a PostgreSQL server, the queue is
    /// sound, but the latest enqueues may be gone and the latest finished work may run again.
    ProcessCrash,
}

#[derive(Debug, Clone)]
pub(crate) struct StoreOptions {
    pub durability: Durability,
    pub busy_timeout: Duration,
    pub allows_network: bool,
    pub allows_full_disk: bool,
    pub must_exist: bool,
    pub encryption_key: Option<EncryptionKey>,
    #[cfg(feature = "postgres")]
    pub lease: Duration,
    pub clock: Clock,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            busy_timeout: Duration::from_secs(30),
            allows_network: false,
            allows_full_disk: false,
            must_exist: false,
            encryption_key: None,
            #[cfg(feature = "postgres")]
            lease: Duration::from_secs(24),
            clock: Clock::system(),
        }
    }
}
