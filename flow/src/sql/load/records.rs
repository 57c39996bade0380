//! Reading the records of a CSV file, each with the number of its line.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use csv::{ByteRecord, StringRecord};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// This bounds the memory that a quote which is never closed can take.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// Why a file cannot be loaded.
#[derive(Debug)]
pub(super) enum Fault {
    Unreadable(io::Error),
    Whole(String),
    At(u64, String),
}

pub(super) struct CsvFile {
    pub path: PathBuf,
    pub encoding: Option<&'static Encoding>,
}

pub(super) struct Record {
    /// The line on which it starts.
    pub line: u64,
    pub cells: StringRecord,
}

/// The records of a file that have any value.
pub(super) struct Records {
    reader: csv::Reader<Tidy<DecodeReaderBytes<File, Vec<u8>>>>,
    is_decoded: bool,
    /// The number of bytes and of cells in the last record.
    size: (usize, usize),
    /// It has met text that is not in the file's encoding.
    pub is_garbled: bool,
}

impl CsvFile {
    pub(super) fn records(&self, separator: u8) -> Result<Records, Fault> {
        // A pipe would keep the reader waiting, and could not be read twice.
        if !self.path.metadata().map_err(Fault::Unreadable)?.is_file() {
            return Err(Fault::Whole("it is not a file".into()));
        }
        let encoding = self.encoding.filter(|it| *it != UTF_8);
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(File::open(&self.path).map_err(Fault::Unreadable)?);
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(Tidy::new(text, separator));
        Ok(Records { reader, is_decoded: encoding.is_some(), size: (0, 0), is_garbled: false })
    }
}

impl Records {
    pub(super) fn next_record(&mut self) -> Result<Option<Record>, Fault> {
        let mut bytes = ByteRecord::with_capacity(self.size.0, self.size.1);
        while bytes.as_slice().is_empty() {
            match self.reader.read_byte_record(&mut bytes) {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                Err(error) => {
                    let fault = self.reader.get_mut().fault.take();
                    return Err(fault.unwrap_or_else(|| Fault::Unreadable(error.into())));
                }
            }
        }
        self.size = (bytes.as_slice().len(), bytes.len());
        // The reader's own position of a record is that of any blank lines before it.
        let breaks = memchr::memchr_iter(b'\n', bytes.as_slice()).count() as u64;
        let line = self.reader.position().line().saturating_sub(breaks + 1);
        let is_clean = |cells: &StringRecord| {
            let text = cells.as_slice();
            !(text.contains('\0')
                || (self.is_decoded && text.contains(char::REPLACEMENT_CHARACTER)))
        };
        let Some(cells) = StringRecord::from_byte_record(bytes).ok().filter(is_clean) else {
            self.is_garbled = true;
            let wanted = if self.is_decoded { "the `encoding` that is given" } else { "UTF-8" };
            return Err(Fault::At(
                line,
                format!(
                    "this has a NUL, or is not text in {wanted}; save the file as CSV in UTF-8, or name its encoding, as in `encoding: windows-1252` or `utf-16le`"
                ),
            ));
        };
        Ok(Some(Record { line, cells }))
    }
}

/// Prepares text for the CSV reader, which accepts any quotes, cannot tell a space in quotes from
/// one outside, and counts only line feeds. It ends each line with a line feed, drops the spaces
/// around values, and refuses a quote that is out of place.
struct Tidy<R> {
    text: R,
    separator: u8,
    place: Place,
    line: u64,
    /// The line of the last opening quote.
    quote_line: u64,
    record_bytes: usize,
    /// The spaces that are kept only if more of the value follows.
    spaces: usize,
    follows_return: bool,
    has_ended: bool,
    ready: io::Cursor<Vec<u8>>,
    /// It is reported once all that came before it has been read.
    fault: Option<Fault>,
}

/// Where a byte stands within a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    Plain,
    Quoted,
    AfterQuote,
}

impl<R: Read> Tidy<R> {
    fn new(text: R, separator: u8) -> Self {
        Self {
            text,
            separator,
            place: Place::Start,
            line: 1,
            quote_line: 1,
            record_bytes: 0,
            spaces: 0,
            follows_return: false,
            has_ended: false,
            ready: io::Cursor::default(),
            fault: None,
        }
    }

    fn fill(&mut self) -> Result<(), Fault> {
        let mut chunk = [0; 16 << 10];
        let length = self.text.read(&mut chunk).map_err(Fault::Unreadable)?;
        self.has_ended = length == 0;
        self.record_bytes += length;
        match self.place {
            Place::Quoted if self.has_ended || self.record_bytes > MAX_RECORD_BYTES => {
                Err(Fault::At(self.quote_line, "a quote is never closed".into()))
            }
            _ if self.record_bytes > MAX_RECORD_BYTES => {
                Err(Fault::At(self.line, format!("it is over {} MiB", MAX_RECORD_BYTES >> 20)))
            }
            _ if self.has_ended => self.add(b'\n'),
            _ => chunk[..length].iter().try_for_each(|&byte| self.add(byte)),
        }
    }

    fn add(&mut self, byte: u8) -> Result<(), Fault> {
        if std::mem::replace(&mut self.follows_return, byte == b'\r') && byte == b'\n' {
            return Ok(());
        }
        let byte = if byte == b'\r' { b'\n' } else { byte };
        let ready = self.ready.get_mut();
        self.place = match (self.place, byte) {
            (Place::Quoted, b'"') => Place::AfterQuote,
            (Place::Quoted, _) => Place::Quoted,
            (_, b' ') => {
                self.spaces += 1;
                return Ok(());
            }
            (_, b'\n') => {
                self.record_bytes = 0;
                Place::Start
            }
            _ if byte == self.separator => Place::Start,
            (Place::Start, b'"') => {
                self.quote_line = self.line;
                Place::Quoted
            }
            (Place::Start, _) => Place::Plain,
            (Place::Plain, _) => {
                ready.resize(ready.len() + self.spaces, b' ');
                Place::Plain
            }
            (Place::AfterQuote, b'"') if self.spaces == 0 => Place::Quoted,
            // The record is refused for its encoding, which is the likelier cause.
            (Place::AfterQuote, 0) => Place::Plain,
            (Place::AfterQuote, _) => {
                let message =
                    "a value goes on after its closing quote; within quotes, write a quote twice";
                return Err(Fault::At(self.quote_line, message.into()));
            }
        };
        self.spaces = 0;
        self.line += u64::from(byte == b'\n');
        ready.push(byte);
        Ok(())
    }
}

impl<R: Read> Read for Tidy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.ready.read(buffer)? {
                0 if self.fault.is_some() => return Err(io::ErrorKind::InvalidData.into()),
                0 if !self.has_ended && !buffer.is_empty() => {
                    self.ready.get_mut().clear();
                    self.ready.set_position(0);
                    self.fault = self.fill().err();
                }
                length => return Ok(length),
            }
        }
    }
}
