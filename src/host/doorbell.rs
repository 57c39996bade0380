//! Wake-ups across processes: a side file that writers touch and listeners watch.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::sync::atomic::Ordering;

use notify::event::{ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::SideFiles;
use super::audience::Presence;
use super::liveness::DRAFT;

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
    presence: Presence,
}

impl Doorbell {
    /// Whether a ring would reach no other listener. Ask while holding the write lock: one who
    /// comes later begins by taking that lock.
    pub(crate) fn is_alone(&self) -> bool {
        self.presence.is_alone()
    }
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

    /// Whether the latest listener can still hear. A watch stays with a folder that was deleted or
    /// moved, and knows nothing of a new one of the same name.
    pub(crate) fn has_bell(&self) -> bool {
        !self.has_lost_bell.load(Ordering::SeqCst) && self.bell.exists()
    }

    pub(crate) fn listen(&self, hear: impl Fn(Ring) + Send + 'static) -> io::Result<Doorbell> {
        self.has_lost_bell.store(false, Ordering::SeqCst);
        self.create(&self.bell)?;
        let presence = Presence::at(&self.bell)?;
        let side = self.clone();
        let on_event = move |event: notify::Result<Event>| {
            if let Some(ring) = event.map_or(Some(Ring::Bell), |event| side.ring_for(&event)) {
                hear(ring);
            }
        };
        let kinds = EventKindMask::MODIFY_DATA | EventKindMask::MODIFY_NAME | EventKindMask::REMOVE;
        let config = Config::default().with_event_kinds(kinds);
        let mut watcher = RecommendedWatcher::new(on_event, config).map_err(io::Error::other)?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        Ok(Doorbell { _watcher: watcher, presence })
    }

    fn ring_for(&self, event: &Event) -> Option<Ring> {
        if !matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
            return Some(Ring::Bell);
        }
        if event.paths.iter().any(|path| *path == self.bell || *path == self.folder) {
            self.has_lost_bell.store(true, Ordering::SeqCst);
        }
        // Each new lock is renamed into place, which is no news.
        let is_new_lock = matches!(event.kind, EventKind::Modify(ModifyKind::Name(RenameMode::To)))
            || event.paths.iter().any(|path| path.extension() == Some(DRAFT.as_ref()));
        (!is_new_lock).then_some(Ring::Removal)
    }
}
