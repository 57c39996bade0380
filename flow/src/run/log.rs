//! A task's log: a file with a cap, which keeps the start and the end of what was written.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use super::files::{private_file, private_folders};

/// Up to here, a log is written as it comes.
const HEAD: u64 = 8 << 20;
/// Past that, this much of each attempt's end is kept, and written when the attempt ends.
const TAIL: usize = 1 << 20;

pub(super) struct Log {
    path: PathBuf,
    /// With the room that is left in its head. It is made at the first write, as most tasks have none.
    file: Option<(File, u64)>,
    tail: VecDeque<u8>,
    left_out: u64,
    is_at_line_start: bool,
    has_failed: bool,
}

impl Log {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            tail: VecDeque::new(),
            left_out: 0,
            is_at_line_start: true,
            has_failed: false,
        }
    }

    /// A log that cannot be written does not fail its task.
    pub(super) fn write(&mut self, bytes: &[u8]) {
        if let (false, Some(&last)) = (self.has_failed, bytes.last()) {
            self.is_at_line_start = last == b'\n';
            if let Err(error) = self.try_write(bytes) {
                tracing::warn!(%error, path = %self.path.display(), "could not write a task's log");
                self.has_failed = true;
            }
        }
    }

    pub(super) fn line(&mut self, line: &str) {
        let start = if self.is_at_line_start { "" } else { "\n" };
        self.write(format!("{start}{line}\n").as_bytes());
    }

    fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (file, room) = match &mut self.file {
            Some(open) => open,
            none => {
                self.path.parent().map_or(Ok(()), private_folders)?;
                let mut file = private_file().append(true).create(true).open(&self.path)?;
                let length = file.metadata()?.len();
                if length > 0 {
                    file.write_all(b"[workchain] started again\n")?;
                }
                none.insert((file, HEAD.saturating_sub(length)))
            }
        };
        let (head, rest) = bytes.split_at(bytes.len().min(*room as usize));
        file.write_all(head)?;
        *room -= head.len() as u64;
        self.tail.extend(rest);
        let over = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..over);
        self.left_out += over as u64;
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some((file, _)) = &mut self.file {
            if self.left_out > 0 {
                let _ = writeln!(file, "\n[workchain] {} bytes were left out here", self.left_out);
            }
            let _ = file.write_all(self.tail.make_contiguous());
        }
    }
}
