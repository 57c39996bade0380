//! What the file system tells of a file without its being read.

use std::fs::Metadata;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    /// When it was last written, in nanoseconds since 1970. A program can set this to any time.
    pub modified: i64,
    /// When it was last written, moved or given another time. On Windows it is the later of when it was written and made.
    pub changed: i64,
}

pub(crate) fn nanoseconds(time: SystemTime) -> i64 {
    let count = |length: Duration| i64::try_from(length.as_nanos()).unwrap_or(i64::MAX);
    time.duration_since(UNIX_EPOCH).map_or_else(|before| -count(before.duration()), count)
}

impl Stamp {
    pub(crate) fn of(file: &Metadata) -> Self {
        let modified = file.modified().map_or(0, nanoseconds);
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec())
        };
        #[cfg(not(unix))]
        let changed = file.created().map_or(0, nanoseconds).max(modified);
        Self { size: file.len(), modified, changed }
    }

    /// Whether any later change of the file will give another stamp. The clock that stamps files moves in steps, so this
    /// waits for its next step, unless that is far off.
    pub(crate) fn settles(&self) -> bool {
        const MILLISECOND: i64 = 1_000_000;
        // FAT keeps only even seconds.
        let step = if self.changed % (10 * MILLISECOND) == 0 { 2000 * MILLISECOND } else { 0 };
        for _ in 0..40 {
            match self.changed.saturating_add(step).saturating_sub(file_clock()) {
                ..0 => return true,
                ahead if ahead > 30 * MILLISECOND => return false,
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        false
    }
}

/// The earliest time that a file could get if it were changed now.
fn file_clock() -> i64 {
    #[cfg(target_os = "linux")]
    if let Ok(now) = nix::time::ClockId::CLOCK_REALTIME_COARSE.now() {
        return nanoseconds(UNIX_EPOCH + Duration::from(now));
    }
    nanoseconds(SystemTime::now() - Duration::from_millis(if cfg!(windows) { 16 } else { 1 }))
}
