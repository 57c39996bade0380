//! Waiting for messages.
//!
//! Those who have just been answered or started tend to come straight back. Going to sleep and
//! being woken would cost more than they take, and the first back would get a commit to itself.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::Message;

/// Bounds a commit, so that the first in it are not kept waiting by a flood.
const MOST_MESSAGES: usize = 4096;
/// How long the writer stays awake for the next of those whom it expects.
const PATIENCE: Duration = Duration::from_micros(100);
/// How long the first of them waits for the rest.
const LONGEST_GATHERING: Duration = Duration::from_micros(500);

pub(super) struct Inbox {
    messages: Receiver<Message>,
    /// Rounds to go before staying awake is tried again, after it was in vain.
    discouraged: u32,
    misses: u32,
}

impl Inbox {
    pub(super) fn new(messages: Receiver<Message>) -> Self {
        Self { messages, discouraged: 0, misses: 0 }
    }

    /// Whatever waits; or if nothing does, the first thing to come within `pause`. With one
    /// `expected`, that one does not wait for company.
    pub(super) fn gather(&mut self, expected: usize, pause: Option<Duration>) -> Vec<Message> {
        let mut gathered: Vec<Message> = self.messages.try_iter().take(MOST_MESSAGES).collect();
        if pause == Some(Duration::ZERO) {
            return gathered;
        }
        if expected > 0 && self.discouraged > 0 {
            self.discouraged -= 1;
        } else if expected > 0 {
            let came = self.stay_awake(expected, &mut gathered);
            self.misses = if came { 0 } else { (self.misses + 1).min(6) };
            self.discouraged = (1 << self.misses) / 4;
        }
        if gathered.is_empty() {
            gathered.extend(pause.map_or_else(
                || self.messages.recv().ok(),
                |pause| self.messages.recv_timeout(pause).ok(),
            ));
            gathered.extend(self.messages.try_iter().take(MOST_MESSAGES));
        }
        gathered
    }

    /// Returns whether anyone came.
    fn stay_awake(&self, expected: usize, gathered: &mut Vec<Message>) -> bool {
        let is_expected =
            |message: &Message| matches!(message, Message::Request(_) | Message::Ended(..));
        let mut came = gathered.iter().filter(|message| is_expected(message)).count();
        let began = Instant::now();
        let mut last = began;
        while came < expected && last.elapsed() < PATIENCE && began.elapsed() < LONGEST_GATHERING {
            let known = gathered.len();
            gathered.extend(self.messages.try_iter().take(MOST_MESSAGES));
            match gathered[known..].iter().filter(|message| is_expected(message)).count() {
                // The one we wait for may need this very core.
                0 => std::thread::yield_now(),
                more => (came, last) = (came + more, Instant::now()),
            }
        }
        came > 0
    }
}
