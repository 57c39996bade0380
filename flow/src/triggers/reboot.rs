//! The trigger `reboot`.

use serde::{Deserialize, Serialize};
use sysinfo::System;
use workchain::{Batch, Existing, Queue};

use super::Starters;
use crate::{Mistake, Result, digest};

const SECOND: i64 = 1_000_000_000;

#[derive(Debug, Serialize, Deserialize)]
struct Boot {
    /// Only Linux has one.
    boot_id: Option<String>,
    /// In seconds since 1970. It moves when the clock is set.
    time: u64,
}

/// Starts a run unless this boot of the machine has had one, or came before the workflow had the trigger.
pub(super) async fn fire(queue: &Queue, workflow: &str, starters: &Starters) -> Result<usize> {
    let Some(since) = starters.reboot_since else { return Ok(0) };
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let time = System::boot_time()
        .map_err(|error| Mistake::new(format!("the time of the boot is not known: {error}")))?;
    let boot = Boot { boot_id, time };
    if i64::try_from(boot.time).is_ok_and(|time| time < since / SECOND) {
        return Ok(0);
    }
    // A machine's name can change with its network, and only a server has several machines.
    let machine = System::host_name().ok().filter(|_| queue.path().is_none());
    let name = starters.records_of("reboot") + &digest::of(&machine);
    let last: Option<Boot> = queue.record(&name).await?;
    let is_same = |last: &Boot| match &boot.boot_id {
        Some(_) => last.boot_id == boot.boot_id,
        None => last.time.abs_diff(boot.time) < 60,
    };
    if last.as_ref().is_some_and(is_same) {
        return Ok(0);
    }
    let mut batch = Batch::new();
    batch.require_record(&name, last.as_ref());
    batch.set_record(&name, &boot);
    batch.enqueue(queue.chain_of_definition(workflow, ()).await?.unique(name, Existing::Replace));
    match queue.commit(batch).await {
        Err(workchain::Error::Changed { .. }) => Ok(0),
        committed => Ok(committed.map(|()| 1)?),
    }
}
