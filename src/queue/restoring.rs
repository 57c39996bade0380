//! Restoring a backup, which is done while the queue is closed.

use std::path::{Path, PathBuf};

use super::{Queue, QueueBuilder};
#[cfg(doc)]
use crate::Error;
use crate::{Result, engine};

impl Queue {
    /// Replaces the queue in a file with a [`backup`](Self::backup). The file can be damaged or missing.
    ///
    /// A copy of the backup is [checked](Self::check) first, and the backup itself is not changed. The restored queue
    /// is on disk when this call returns.
    ///
    /// The whole file is replaced, including any tables of your application. The old file and its write-ahead log are
    /// kept in a new folder beside it, such as `jobs.db-replaced-1`. The call returns that folder, or `None` if there
    /// was nothing to keep.
    ///
    /// The queue keeps the [wake-up](Self::register_wake_up) that this user has registered for its path, and the
    /// system's timer is set for the restored jobs.
    ///
    /// With a `postgres://` URL, the schema must hold no queue yet, as for [`move_to`](Self::move_to).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let (path, backup) = (folder.path().join("jobs.db"), folder.path().join("monday.db"));
    /// use workchain::Queue;
    ///
    /// let queue = Queue::open(&path).await?;
    /// queue.backup(&backup).await?;
    /// drop(queue);
    ///
    /// if let Some(kept) = Queue::restore(&backup, &path).await? {
    ///     println!("the old files are in {}", kept.display());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// - [`Error::InUse`] if any connection has the file open, even one in this process.
    /// - [`Error::NoQueue`] or [`Error::NotADatabase`] if the backup holds no queue.
    /// - [`Error::Invalid`] if the backup is damaged or is the queue's own file, or if the schema holds another queue.
    /// - Any error of [`open`](Self::open).
    ///
    /// A restore that is refused leaves the queue unchanged.
    pub async fn restore(
        backup: impl AsRef<Path>,
        path_or_url: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>> {
        Self::builder().restore(backup, path_or_url).await
    }
}

impl QueueBuilder {
    /// Restores a backup with these options. See [`Queue::restore`].
    ///
    /// # Errors
    /// Fails with the same errors as [`Queue::restore`].
    pub async fn restore(
        self,
        backup: impl AsRef<Path>,
        path_or_url: impl AsRef<Path>,
    ) -> Result<Option<PathBuf>> {
        engine::restore(backup.as_ref(), path_or_url.as_ref(), self.config).await
    }
}
