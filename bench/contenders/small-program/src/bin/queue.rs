//! The least program that uses a queue. It runs one job, and prints its memory once its worker is idle.

use workchain::blocking::Queue;
use workchain::{Context, Work};

fn main() -> anyhow::Result<()> {
    let queue = Queue::open(std::env::args().nth(1).unwrap_or_default())?;
    let _worker = queue.worker().handle_named_blocking("job", |_: Context, ()| Ok(())).start()?;
    queue.wait(queue.enqueue(Work::named("job"))?.run())?;
    println!(r#"{{ "resident": {} }}"#, harness::host::peak_resident_mib()?);
    Ok(())
}
