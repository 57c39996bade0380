//! An offline-first photo uploader: conditions, caps, checkpoints, and progress through `watch`.
//!
//! Uploads wait for an unmetered network, go two at a time, and resume where they stopped. Here
//! the program plays a Wi-Fi that drops for a moment; leave out `flaky_wifi`, and the device
//! itself is asked.
//!
//!     cargo run --example photos

use std::time::Duration;

use serde::{Deserialize, Serialize};
use workchain::{Chain, Condition, Context, Failure, Job, Queue, Work};

const CHUNKS: u32 = 4;

#[derive(Serialize, Deserialize)]
struct Upload {
    photo: String,
}

impl Job for Upload {
    const KIND: &'static str = "upload";
    type Output = String;
}

async fn upload(ctx: Context, job: Upload) -> Result<String, Failure> {
    for chunk in ctx.last_checkpoint()?.unwrap_or(0)..CHUNKS {
        // Stands for sending one chunk. It ends early if the network goes.
        ctx.sleep(Duration::from_millis(150)).await?;
        ctx.checkpoint(chunk + 1).await?;
        ctx.progress(100 * (chunk + 1) / CHUNKS)?;
    }
    Ok(format!("https://photos.example/{}", job.photo))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let queue = Queue::temporary().await?;
    let uploads = ["beach.jpg", "birthday.jpg", "cat.jpg"].map(|photo| {
        Work::new(&Upload { photo: photo.into() }).label(photo).requires(Condition::Unmetered)
    });
    let album = queue.enqueue(Chain::begin_with(uploads)).await?;
    let worker = queue.worker().handle(upload).cap_kind(Upload::KIND, 2).start().await?;

    let flaky_wifi = async {
        for is_up in [true, false, true] {
            println!("-- Wi-Fi is {}", if is_up { "up" } else { "down" });
            worker.set_condition(Condition::Unmetered, is_up);
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
        anyhow::Ok(())
    };
    let show_progress = async {
        let mut changes = queue.watch(album.run());
        let mut left = album.works().len();
        while left > 0 {
            let work = changes.next().await?;
            let percent = work.progress::<u32>()?.map(|percent| format!("{percent}%"));
            let why = queue.why(work.id()).await?.first().map(ToString::to_string);
            println!(
                "{:<13} {:<9} {}",
                work.label(),
                work.state(),
                why.or(percent).unwrap_or_default()
            );
            left -= usize::from(work.state().is_finished());
        }
        anyhow::Ok(())
    };
    tokio::try_join!(flaky_wifi, show_progress)?;
    Ok(worker.shutdown().await?)
}
