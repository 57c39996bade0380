//! The time from SIGKILL until the killed worker's job starts again.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use harness::{Setup, Value, json};
use workchain::{Context, Work};

use crate::open;

struct WorkerProcess(Child, BufReader<ChildStdout>);

impl WorkerProcess {
    fn spawn(setup: &Setup) -> Result<Self> {
        let mut child = setup.command("worker", &setup.path)?.stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Self(child, lines))
    }

    fn until(&mut self, word: &str) -> Result<()> {
        let said = (&mut self.1).lines().map_while(Result::ok).find(|line| line == word);
        said.map(drop).context("the worker ended")
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub async fn tell_of_starts(setup: &Setup) -> Result<Value> {
    let hang = |_: Context, ()| async {
        println!("started");
        std::future::pending::<Result<(), workchain::Failure>>().await
    };
    let _worker =
        open(setup, &setup.path).await?.worker().handle_named("job", hang).start().await?;
    println!("ready");
    std::future::pending().await
}

/// The worst of ten, in milliseconds, for a worker that is started after the kill and for one that
/// was already running. The first includes starting the program.
pub async fn measure(setup: &Setup) -> Result<Value> {
    let queue = open(setup, &setup.path).await?;
    let mut worst = [Duration::ZERO; 2];
    for turn in 0..20 {
        let run = queue.enqueue(Work::named("job")).await?.run();
        let mut victim = WorkerProcess::spawn(setup)?;
        victim.until("started")?;
        let mut survivor = (turn % 2 == 1).then(|| WorkerProcess::spawn(setup)).transpose()?;
        if let Some(survivor) = &mut survivor {
            survivor.until("ready")?;
            std::thread::sleep(Duration::from_millis(50 * turn));
        }
        let killed = Instant::now();
        drop(victim);
        let mut heir = survivor.map_or_else(|| WorkerProcess::spawn(setup), Ok)?;
        heir.until("started")?;
        worst[turn as usize % 2] = worst[turn as usize % 2].max(killed.elapsed());
        drop(heir);
        queue.cancel(run).await?;
        queue.wait(run).await?;
    }
    Ok(
        json!({ "restarted": worst[0].as_secs_f64() * 1e3, "survivor": worst[1].as_secs_f64() * 1e3 }),
    )
}
