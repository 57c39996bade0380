//! A timer on the wall clock. The timers of threads stand still while the machine sleeps, so they
//! are late after a resume. This one fires as soon as the machine is awake and its time has passed.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "macos", windows)), path = "other.rs")]
mod platform;

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use platform::Timer;

pub(crate) struct Alarm {
    /// It is dropped before the timer fires for the last time, which tells the thread to end.
    owner: Option<Arc<()>>,
    timer: Arc<Timer>,
}

impl Alarm {
    /// `on_time` is called on a thread of the alarm's own.
    pub(crate) fn start(on_time: impl Fn() + Send + 'static) -> io::Result<Self> {
        let (owner, timer) = (Arc::new(()), Arc::new(Timer::new()?));
        let (has_owner, same_timer) = (Arc::downgrade(&owner), timer.clone());
        std::thread::Builder::new().name("workchain-alarm".into()).spawn(move || {
            loop {
                match same_timer.wait() {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Ok(()) if has_owner.strong_count() > 0 => on_time(),
                    _ => return,
                }
            }
        })?;
        Ok(Self { owner: Some(owner), timer })
    }

    /// Replaces any earlier setting. It fires once.
    pub(crate) fn set(&self, at: SystemTime) -> io::Result<()> {
        // To some systems, zero means never.
        self.timer
            .set(at.duration_since(UNIX_EPOCH).unwrap_or_default().max(Duration::from_secs(1)))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.owner = None;
        let _ = self.set(UNIX_EPOCH);
    }
}

#[cfg(all(test, any(target_os = "linux", target_os = "macos", windows)))]
mod tests {
    use super::*;

    #[test]
    fn it_fires_once_at_its_latest_setting_and_its_thread_ends_with_it() {
        let (fire, fired) = std::sync::mpsc::channel();
        let alarm = Alarm::start(move || fire.send(SystemTime::now()).unwrap()).unwrap();
        alarm.set(SystemTime::now() + Duration::from_secs(86_400)).unwrap();
        let at = SystemTime::now() + Duration::from_millis(200);
        alarm.set(at).unwrap();
        // Windows rounds to its tick.
        assert!(fired.recv().unwrap() + Duration::from_millis(20) >= at);
        drop(alarm);
        assert!(fired.recv().is_err());
    }
}
