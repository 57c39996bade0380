//! Three look-ups in parallel, then a cache, then an upload.
//!
//! It shows both built-in mergers, a retry, and how `AppendOrReplace` gets past a failure.
//!
//!     cargo run --example plants

use std::time::Duration;

use serde::{Deserialize, Serialize};
use workchain::{Backoff, Chain, Context, Existing, Failure, Job, Merger, Queue, Verdict, Work};

#[derive(Serialize, Deserialize)]
struct FindPlant {
    bed: u32,
}

#[derive(Serialize)]
struct Plant {
    name: &'static str,
}

/// `Merger::Arrays` gathers the `name` of each parent.
#[derive(Deserialize)]
struct Cache {
    name: Vec<String>,
}

#[derive(Serialize)]
struct Cached {
    summary: String,
}

/// `Merger::Overwrite`, the default, keeps `garden` and takes `summary` from the parent.
#[derive(Serialize, Deserialize)]
struct Upload {
    garden: String,
    summary: String,
}

impl Job for FindPlant {
    const KIND: &'static str = "find-plant";
    type Output = Plant;
}

impl Job for Cache {
    const KIND: &'static str = "cache";
    type Output = Cached;
}

impl Job for Upload {
    const KIND: &'static str = "upload";
    type Output = String;
}

async fn find_plant(_: Context, job: FindPlant) -> Result<Plant, Failure> {
    match ["basil", "mint", "sage"].get(job.bed as usize) {
        Some(name) => Ok(Plant { name }),
        None => Err(Verdict::fail(format!("there is no bed {}", job.bed)).into()),
    }
}

async fn upload(ctx: Context, job: Upload) -> Result<String, Failure> {
    if ctx.attempt() == 1 {
        return Err("the server is busy".into());
    }
    Ok(format!("{}: {}", job.garden, job.summary))
}

fn sync(beds: [u32; 3]) -> Chain {
    let upload = Upload { garden: "kitchen garden".into(), summary: "nothing yet".into() };
    Chain::begin_with(beds.map(|bed| Work::new(&FindPlant { bed })))
        .then(Work::of::<Cache>().merger(Merger::Arrays))
        .then(Work::new(&upload).backoff(Backoff::fixed(Duration::from_millis(100))))
        .unique("garden-sync", Existing::AppendOrReplace)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let queue = Queue::temporary().await?;
    let worker = queue
        .worker()
        .handle(find_plant)
        .handle(|_: Context, job: Cache| async move { Ok(Cached { summary: job.name.join(", ") }) })
        .handle(upload)
        .start()
        .await?;

    // The first run fails. Under `Append` the second would fail with it; here it starts afresh.
    for beds in [[0, 1, 9], [0, 1, 2]] {
        let receipt = queue.enqueue(sync(beds)).await?;
        let run = queue.wait(receipt.run()).await?;
        println!("beds {beds:?}: {}", run.state());
        for work in queue.list(receipt.run()).await? {
            println!("  {:<10} {:<9} attempts: {}", work.kind(), work.state(), work.attempts());
        }
        match queue.output::<String>(receipt.work()).await {
            Ok(uploaded) => println!("  uploaded {uploaded:?}"),
            Err(error) => println!("  {error}"),
        }
    }
    Ok(worker.shutdown().await?)
}
