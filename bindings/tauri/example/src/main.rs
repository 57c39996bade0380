//! Uploads files in parts to the server in `UPLOAD_URL`. An upload goes on where it was after a restart.

#![cfg_attr(not(debug_assertions), windows_subsystem = "windows")]

use std::io::SeekFrom;
use std::path::PathBuf;

use anyhow::Context as _;
use reqwest::{Client, Url};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use workchain::{Context, Job, Verdict};

const PART_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize, Job)]
#[job(kind = "upload", output = String, max_attempts = 20, keep_awake)]
struct Upload {
    path: PathBuf,
}

#[derive(Serialize)]
struct Progress {
    sent: u64,
    size: u64,
}

struct Server {
    client: Client,
    url: Url,
}

async fn upload(ctx: Context, job: Upload) -> anyhow::Result<String> {
    let Server { client, url } = ctx.state()?;
    let mut file = tokio::fs::File::open(&job.path).await.map_err(Verdict::fail)?;
    let (size, mut url) = (file.metadata().await?.len(), url.clone());
    let name = job.path.file_name().unwrap_or_default().to_string_lossy();
    url.path_segments_mut()
        .ok()
        .context("the server's URL has no path")?
        .pop_if_empty()
        .push(&name);

    let mut sent = file.seek(SeekFrom::Start(ctx.last_checkpoint()?.unwrap_or(0))).await?;
    while sent < size {
        ctx.progress(Progress { sent, size })?;
        ctx.bail_if_stopped()?;
        let mut part = Vec::new();
        let length = (&mut file).take(PART_BYTES).read_to_end(&mut part).await? as u64;
        anyhow::ensure!(length > 0, "the file has become shorter");
        let range = format!("bytes {sent}-{}/{size}", sent + length - 1);
        client
            .put(url.clone())
            .header("content-range", range)
            .body(part)
            .send()
            .await?
            .error_for_status()?;
        sent += length;
        ctx.checkpoint(sent).await?;
    }
    Ok(url.into())
}

fn main() -> anyhow::Result<()> {
    let url = std::env::var("UPLOAD_URL").unwrap_or_else(|_| "http://127.0.0.1:8734".into());
    let server = Server { client: Client::new(), url: url.parse()? };
    let jobs = tauri_plugin_workchain::Builder::new(|_, worker| {
        worker.state(server).handle(upload).concurrency(2)
    });
    Ok(tauri::Builder::default()
        .plugin(jobs.job::<Upload>().build())
        .run(tauri::generate_context!())?)
}
