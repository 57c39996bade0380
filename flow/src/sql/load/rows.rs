//! Turning the records below a header into batches of rows.

use super::cells::{Spelling, could_be_thousands};
use super::columns::Kind;
use super::footer::Footer;
use super::header::{Header, Target};
use super::records::{Fault, Record, Records};
use crate::run::Bound;

/// The size at which a batch is full. It is well within what each database takes in one statement.
const BATCH_VALUES: usize = 4000;
const BATCH_BYTES: usize = 512 << 10;

const TOTALS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

pub(super) struct Row {
    pub line: u64,
    pub values: Vec<Bound>,
}

pub(super) struct Rows {
    header: Header,
    spelling: Spelling,
    /// The number of cells in the first row.
    width: Option<usize>,
    /// For each column of the file, the sum of its numbers so far.
    sums: Vec<f64>,
    /// For each column of the file, the number of its values so far.
    filled: Vec<u64>,
    count: u64,
    /// Whether a point is known to be the decimal mark.
    has_decimal_points: bool,
    /// The fault of the first number whose point may be a thousands separator. It counts if the
    /// rest of the file does not settle that.
    doubt: Option<Fault>,
    /// `None` if the user has said that the file has no note below the table.
    footer: Option<Footer>,
}

impl Rows {
    pub(super) fn new(header: Header, spelling: Spelling, has_sparse_rows: bool) -> Self {
        // Where the comma is the decimal mark, spreadsheets use another separator.
        let has_decimal_points = spelling.decimal.is_some() || header.separator == b',';
        let sums = vec![0.0; header.targets.len()];
        let filled = vec![0; sums.len()];
        Self {
            header,
            spelling,
            width: None,
            sums,
            filled,
            count: 0,
            has_decimal_points,
            doubt: None,
            footer: (!has_sparse_rows).then(Footer::default),
        }
    }

    /// Gives each batch to `take`, for as long as that returns true. Returns the number of the last
    /// line if that holds the totals, and so was left out.
    pub(super) fn read(
        mut self,
        mut records: Records,
        mut take: impl FnMut(Vec<Row>) -> bool,
    ) -> Result<Option<u64>, Fault> {
        let (mut batch, mut bytes, mut totals) = (Vec::new(), 0, None);
        let mut next = records.next_record()?;
        while let Some(record) = next {
            next = records.next_record()?;
            if next.is_none() && self.holds_totals(&record) {
                totals = Some(record.line);
                break;
            }
            if let Some(footer) = &mut self.footer {
                footer.see(&record);
            }
            bytes += record.cells.as_slice().len();
            batch.push(self.row(&record)?);
            if batch.len() * self.sums.len() >= BATCH_VALUES || bytes >= BATCH_BYTES {
                bytes = 0;
                if !take(std::mem::take(&mut batch)) {
                    return Ok(None);
                }
            }
        }
        if let Some(doubt) = self.doubt.filter(|_| !self.has_decimal_points) {
            return Err(doubt);
        }
        self.footer.as_ref().map_or(Ok(()), Footer::refuse)?;
        if !batch.is_empty() {
            take(batch);
        }
        Ok(totals)
    }

    fn row(&mut self, record: &Record) -> Result<Row, Fault> {
        self.check_shape(record).map_err(|message| Fault::At(record.line, message))?;
        let mut values = Vec::with_capacity(self.sums.len());
        for (place, column) in self.header.columns() {
            let cell = record.cells.get(place).unwrap_or_default();
            self.filled[place] += u64::from(!cell.is_empty());
            let fault = |reason: &str| {
                let shown = if cell.len() > 80 { "the value".into() } else { format!("`{cell}`") };
                Fault::At(record.line, format!("{shown} in the column `{}` {reason}", column.name))
            };
            let value = self.spelling.read(cell, column.kind).map_err(|reason| fault(&reason))?;
            if matches!(column.kind, Kind::Whole | Kind::Number | Kind::Untyped) {
                self.sums[place] += value.text.parse().unwrap_or(0.0);
            }
            if column.kind == Kind::Number && !self.has_decimal_points && value.text.contains('.') {
                match could_be_thousands(&value.text) {
                    true => _ = self.doubt.get_or_insert_with(|| fault(Spelling::UNCLEAR_POINT)),
                    false => self.has_decimal_points = true,
                }
            }
            values.push(value);
        }
        self.count += 1;
        Ok(Row { line: record.line, values })
    }

    /// Refuses a record whose values may not stand under their names.
    fn check_shape(&mut self, Record { cells, .. }: &Record) -> Result<(), String> {
        let targets = &self.header.targets;
        let has_no_name = |place| matches!(targets.get(place), None | Some(Target::Empty));
        let named = (0..targets.len()).rfind(|&place| !has_no_name(place)).map_or(0, |it| it + 1);
        let stray =
            cells.iter().enumerate().find(|(at, cell)| has_no_name(*at) && !cell.is_empty());
        let width = *self.width.get_or_insert(cells.len());
        let is_wider = cells.len().max(width) > targets.len() && cells.len() != width;
        let count = cells.len();
        match stray {
            _ if cells.iter().eq(&self.header.record.cells) => {
                Err("the header is there a second time; load each part as a file of its own".into())
            }
            Some((place, _)) if place < named => Err(format!(
                "column {} has a value, and no name in the header; name it, or write `columns: {{ \"\": }}` to leave it out",
                place + 1
            )),
            None if count < named => {
                Err(format!("it has only {count} of the header's {named} columns"))
            }
            None if !is_wider => Ok(()),
            None if count <= targets.len() => Err(format!(
                "it has {count} values, and the first row has {width}; a value that holds the separator must be in quotes"
            )),
            _ => Err(format!(
                "it has {count} values, and the header has {named} names; a value that holds the separator must be in quotes"
            )),
        }
    }

    /// Whether the record calls itself the total and has the sum of a column, or has only sums and lacks a value that
    /// every row has.
    fn holds_totals(&self, Record { cells, .. }: &Record) -> bool {
        let is_label = |cell: &str| TOTALS.contains(&&*cell.trim_end_matches(':').to_lowercase());
        let has_sum = |(place, _)| {
            let value = cells.get(place).and_then(|it| self.spelling.read(it, Kind::Number).ok());
            let (number, sum) = (value.and_then(|it| it.text.parse().ok()), self.sums[place]);
            number.is_some_and(|number: f64| sum != 0.0 && (number / sum - 1.0).abs() < 1e-6)
        };
        let is_empty = |place: usize| cells.get(place).is_none_or(str::is_empty);
        let is_always_filled = |place: usize| self.count > 1 && self.filled[place] == self.count;
        let has_only_sums = self.header.columns().all(|it| is_empty(it.0) || has_sum(it))
            && self.header.columns().any(|(place, _)| is_empty(place) && is_always_filled(place));
        (has_only_sums || cells.iter().any(is_label)) && self.header.columns().any(has_sum)
    }
}
