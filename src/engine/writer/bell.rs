//! Hearing of other processes' commits: by a side file, or by a server's lookout.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;

use super::Message;
use super::tether::Tether;
use crate::host::{Doorbell, Ring, SideFiles};
use crate::store::{Connection, Lookout, News};

#[derive(Default)]
pub(super) struct Bell {
    has_warned: bool,
    doorbell: Option<Doorbell>,
    lookout: Option<Lookout>,
    /// Set while a ring is in the inbox, so that a burst of them sends one message.
    ringing: Arc<AtomicBool>,
    pub tether: Tether,
}

impl Bell {
    pub(super) fn answer(&self) {
        self.ringing.store(false, Ordering::SeqCst);
    }

    /// Call it just before a commit. A server's connection rings by itself, afterwards.
    pub(super) fn ring(&self, side: &SideFiles) {
        if !side.is_of_server() && !self.doorbell.as_ref().is_some_and(Doorbell::is_alone) {
            side.ring();
        }
    }

    /// Returns whether it can hear.
    pub(super) fn listen(
        &mut self,
        connection: &dyn Connection,
        side: &SideFiles,
        outbox: &Sender<Message>,
    ) -> bool {
        if self.lookout.is_some() || (self.doorbell.is_some() && side.has_bell()) {
            return true;
        }
        let (inbox, ringing) = (outbox.clone(), self.ringing.clone());
        let ring = move |ring| {
            if !ringing.swap(true, Ordering::SeqCst) || ring == Ring::Removal {
                let _ = inbox.send(Message::Ring(ring));
            }
        };
        let (inbox, tether, also_ring) = (outbox.clone(), self.tether.clone(), ring.clone());
        let hear = move |news| match news {
            News::Ring => also_ring(Ring::Bell),
            _ => {
                tether.hear(news);
                let _ = inbox.send(Message::Lease(news));
            }
        };
        self.doorbell = None;
        let listened = match connection.lookout(Box::new(hear)) {
            Some(lookout) => lookout.map(|it| self.lookout = Some(it)).map_err(|it| it.to_string()),
            None => {
                side.listen(ring).map(|it| self.doorbell = Some(it)).map_err(|it| it.to_string())
            }
        };
        if let Err(error) = &listened
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                error,
                "cannot watch for other processes' commits, so looking at intervals"
            );
        }
        listened.is_ok()
    }
}
