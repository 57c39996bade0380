//! Telling a note below the table, such as "Exported on 31 January", from a row.

use super::records::{Fault, Record};

/// A spreadsheet pads a note with separators, so it has the shape of a row with one value. It is taken for a note if no
/// row above has only one value, no row below has several, and it is longer than the first value of every row above:
/// by two words, or by one if it has a colon.
#[derive(Default)]
pub(super) struct Footer {
    /// The most words in the first value of a row that has several values.
    most_words: usize,
    has_rows_of_one_value: bool,
    /// The first line of the note.
    line: Option<u64>,
}

impl Footer {
    pub(super) fn see(&mut self, Record { cells, line }: &Record) {
        let mut values = cells.iter().filter(|cell| !cell.is_empty());
        let first = values.next().unwrap_or_default();
        let words = first.split_ascii_whitespace().count();
        if values.next().is_some() {
            self.most_words = self.most_words.max(words);
            self.has_rows_of_one_value |= self.line.take().is_some();
        } else if self.line.is_none() && !self.has_rows_of_one_value {
            let is_prose = words > self.most_words + 1 || first.contains(": ");
            match self.most_words > 0 && words > self.most_words && is_prose {
                true => self.line = Some(*line),
                false => self.has_rows_of_one_value = true,
            }
        }
    }

    /// Fails if the records so far end with a note.
    pub(super) fn refuse(&self) -> Result<(), Fault> {
        const REASON: &str = "it has only one value, and looks like a note below the table; delete it, or if it is a row, give `sparse_rows: true`";
        self.line.map_or(Ok(()), |line| Err(Fault::At(line, REASON.into())))
    }
}
