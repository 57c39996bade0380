//! Saving an answer to a file, which appears whole or not at all.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use reqwest::Response;
use tempfile::{TempDir, TempPath};
use tokio::fs;
use tokio::io::AsyncWriteExt;
use workchain::Failure;

use crate::run::Task;

/// An answer that is on the disk, and not yet in its place. Dropping it removes it.
pub(super) struct Download {
    part: TempPath,
    folder: TempDir,
    target: PathBuf,
    length: u64,
}

impl Download {
    /// The file that is to be replaced, which is what the path links to if it is a link.
    pub(super) async fn target(path: PathBuf) -> Result<PathBuf, Failure> {
        let is_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        match fs::metadata(&path).await {
            Ok(found) if found.is_file() => Ok(dunce::canonicalize(&path)?),
            Err(_) if !is_folder => Ok(path),
            _ => {
                let path = path.display();
                Err(format!("`save` needs the name of a file, and {path} is not one").into())
            }
        }
    }

    /// Writes the whole body beside the target, and also returns its first `wanted` bytes.
    pub(super) async fn receive(
        task: &Task,
        response: &mut Response,
        target: &Path,
        wanted: usize,
    ) -> Result<(Self, Vec<u8>), Failure> {
        let (mut download, mut file) =
            Self::begin(task, target).await.with_context(|| not_saved(target))?;
        let mut start = Vec::new();
        while let Some(chunk) = (response.chunk().await.map_err(reqwest::Error::without_url))
            .context("the answer did not arrive whole")?
        {
            start.extend_from_slice(&chunk[..chunk.len().min(wanted - start.len())]);
            file.write_all(&chunk).await.with_context(|| not_saved(target))?;
            download.length += chunk.len() as u64;
        }
        file.flush().await.with_context(|| not_saved(target))?;
        file.sync_all().await.with_context(|| not_saved(target))?;
        Ok((download, start))
    }

    /// The folder is named after the task, so that the attempt after a crash removes what was left.
    /// The file's name is random, so that no attempt can put another's file in place.
    async fn begin(task: &Task, target: &Path) -> io::Result<(Self, fs::File)> {
        let parent = target.parent().unwrap_or(target);
        let name = format!(".workchain-{}.part", task.context().idempotency_key());
        fs::create_dir_all(parent).await?;
        let _ = fs::remove_dir_all(parent.join(&name)).await;
        let folder = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir_in(parent)?;
        let made = tempfile::Builder::new().make_in(&folder, |it| std::fs::File::create_new(it))?;
        let (file, part) = made.into_parts();
        if let Ok(earlier) = target.metadata() {
            file.set_permissions(earlier.permissions())?;
        }
        Ok((Self { part, folder, target: target.to_owned(), length: 0 }, file.into()))
    }

    /// Puts the file in its place.
    pub(super) async fn keep(self, task: &Task) -> Result<(), Failure> {
        let Self { part, folder, target, length } = self;
        let path = target.clone();
        let kept = tokio::task::spawn_blocking(move || {
            part.persist(&path)?;
            drop(folder);
            // Only Unix can sync a folder, and there not every file system.
            let _ = path.parent().map(|it| std::fs::File::open(it)?.sync_all());
            io::Result::Ok(())
        });
        kept.await?.with_context(|| not_saved(&target))?;
        task.log(format_args!("saved {length} bytes as {}", target.display()));
        Ok(())
    }
}

fn not_saved(target: &Path) -> String {
    format!("could not save {}", target.display())
}
