//! A command-line tool with no async runtime: it enqueues, exits, and resumes on its next start.
//!
//!     cargo run --example remind -- 5 "stretch your legs"    # in five seconds
//!     cargo run --example remind                             # shows what has come due

use std::time::{Duration, SystemTime};

use workchain::blocking::Queue;
use workchain::{Context, Work};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::open("reminders.db")?;
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => {}
        [seconds, text] => {
            let delay = Duration::from_secs(seconds.parse()?);
            queue.enqueue(Work::named("remind").input(text).delay(delay))?;
        }
        _ => return Err("usage: remind [SECONDS TEXT]".into()),
    }

    let remind = |_: Context, text: String| {
        println!("Reminder: {text}");
        Ok(())
    };
    let remaining = queue.worker().handle_named_blocking("remind", remind).run_until_idle()?;
    if let Some(due) = remaining.next_due() {
        let wait = due.duration_since(SystemTime::now()).unwrap_or_default();
        println!("{} waiting, the next in {:.0} s.", remaining.unfinished(), wait.as_secs_f64());
    }
    Ok(())
}
