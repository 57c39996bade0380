//! The crashes that the test kit asks for.

use std::sync::Mutex;
use std::time::Duration;

use super::Engine;
use crate::Result;
use crate::engine::off_thread::off_thread;
use crate::engine::writer::Message;
use crate::host::lock;

impl Engine {
    pub(crate) async fn crash(&self) -> Result<()> {
        let engine = self.clone();
        off_thread(move || {
            engine.0.writer.stop(Message::Crash, Duration::MAX);
            Ok(())
        })
        .await
    }

    pub(crate) fn crash_after_steps(&self, count: u64) {
        self.0.crash.get_or_init(|| Mutex::new((count, None)));
    }

    /// Call it once for each step that an attempt has recorded.
    pub(crate) fn must_crash_after(&self, step: &str) -> bool {
        let Some(mut crash) = self.0.crash.get().map(lock).filter(|it| it.0 > 0) else {
            return false;
        };
        crash.0 -= 1;
        crash.1 = (crash.0 == 0).then(|| step.to_owned());
        crash.0 == 0
    }

    pub(crate) fn crashed_after(&self) -> Option<String> {
        lock(self.0.crash.get()?).1.clone()
    }
}
