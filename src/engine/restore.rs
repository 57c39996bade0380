//! Putting a backup in a queue's place, once a copy of it has passed every check.

use std::path::{Path, PathBuf};

use super::check::check;
use super::off_thread::off_thread;
use super::wake_up_registration::registered_at;
use super::{Config, Engine};
use crate::store::{Database, Draft, Durability, Location, StoreOptions, Target};
use crate::{Error, Result};

/// Returns the folder that has the files which it replaced.
pub(crate) async fn restore(backup: &Path, to: &Path, config: Config) -> Result<Option<PathBuf>> {
    #[cfg_attr(not(feature = "postgres"), expect(irrefutable_let_patterns))]
    let Location::File(backup) = Location::parse(backup)? else {
        return Err(Error::invalid("backup", "a backup is a file, not a URL"));
    };
    let options = StoreOptions {
        must_exist: true,
        allows_full_disk: false,
        durability: Durability::PowerLoss,
        ..config.store_options
    };
    match Location::parse(to)? {
        Location::File(to) => {
            let (path, config) = (to.clone(), Config { store_options: options.clone(), ..config });
            let replaced = off_thread(move || {
                let target = Target::at(&to, &backup, &options)?;
                target.replace_with(&checked_draft(&backup, target.folder(), &options)?)
            });
            let kept = replaced.await?;
            if let Err(error) = keep_wake_up(path, config).await {
                tracing::error!(%error, "could not set the timer of the restored queue's wake-up");
            }
            Ok(kept)
        }
        #[cfg(feature = "postgres")]
        Location::Server(_) => {
            let config = Config { store_options: options.clone(), ..config };
            let draft = off_thread(move || checked_draft(&backup, &std::env::temp_dir(), &options));
            let draft = draft.await?;
            let copy = Engine::open(Location::File(draft.path().to_owned()), config).await?;
            copy.move_to(to).await.map(|()| None).map_err(|error| match error {
                Error::Invalid { what: "move", reason } => Error::invalid(
                    "restore",
                    format!("{reason}; restore into a new schema, or drop that one first"),
                ),
                error => error,
            })
        }
    }
}

/// The wake-up belongs to the queue's path. The backup may not know of it, and the system's timer was set for the
/// jobs of the queue that has been replaced.
async fn keep_wake_up(path: PathBuf, config: Config) -> Result<()> {
    let Some(record) = off_thread(move || Ok(registered_at(&path))).await? else { return Ok(()) };
    let restored = Engine::open(Location::File(record.path.clone()), config).await?;
    restored.adopt_wake_up(record).await?;
    restored.close().await
}

/// A fault of the backup must not read as one of the queue that it was to replace.
fn checked_draft(backup: &Path, folder: &Path, options: &StoreOptions) -> Result<Draft> {
    let checked = Draft::of(backup, folder, options.encryption_key.as_ref()).and_then(|draft| {
        let (copy, mut writer) = Database::open(&Location::File(draft.path().to_owned()), options)?;
        copy.read(check)?;
        // This fails for what is left of a queue that was moved, which can only be read.
        writer.begin(false)?;
        Ok(draft)
    });
    let refuse = |fault: String| Error::invalid("backup", format!("{} {fault}", backup.display()));
    checked.map_err(|error| match error {
        Error::Corrupt(damage) => refuse(format!("is damaged, so nothing was restored: {damage}")),
        Error::Moved(to) => refuse(format!("was made after the queue had been moved to {to}")),
        error => error,
    })
}
