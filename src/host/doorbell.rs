//! Wake-ups across processes: a side file that writers touch and listeners watch.

use std::fs::OpenOptions;
use std::io::{self, Write};

use notify::{Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::SideFiles;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ring {
    /// Someone is committing.
    Bell,
    /// A side file has gone, perhaps the bell itself.
    Removal,
}

/// Listens until it is dropped.
pub(crate) struct Doorbell {
    _watcher: RecommendedWatcher,
}

impl SideFiles {
    /// Call it while holding the write lock. Whoever wakes then takes that lock, and so sees the
    /// commit; and a crash cannot fall between the commit and the ring.
    pub(crate) fn ring(&self) {
        // There is no bell until someone has listened, and listeners look now and then anyway.
        let _ = OpenOptions::new()
            .write(true)
            .open(&self.bell)
            .and_then(|mut bell| bell.write_all(b"!"));
    }

    pub(crate) fn has_bell(&self) -> bool {
        self.bell.exists()
    }

    pub(crate) fn listen(&self, hear: impl Fn(Ring) + Send + 'static) -> io::Result<Doorbell> {
        self.create(&self.bell)?;
        let on_event =
            move |event: notify::Result<notify::Event>| match event.map(|event| event.kind) {
                Ok(EventKind::Remove(_)) => hear(Ring::Removal),
                _ => hear(Ring::Bell),
            };
        let config =
            Config::default().with_event_kinds(EventKindMask::MODIFY_DATA | EventKindMask::REMOVE);
        let mut watcher = RecommendedWatcher::new(on_event, config).map_err(io::Error::other)?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        Ok(Doorbell { _watcher: watcher })
    }
}
