//! Finding the header of a CSV file and its separator, by the names of the table's columns.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::columns::Column;
use super::records::{CsvFile, Fault, Record, Records};
use crate::text::did_you_mean;

const SEPARATORS: [u8; 4] = *b",;\t|";

/// How many records can be a title or notes above the header.
const MAX_ABOVE: usize = 50;

pub(super) struct Header {
    pub record: Record,
    pub separator: u8,
    /// Where each column of the file goes.
    pub targets: Vec<Target>,
    /// What is left out, or not filled.
    pub remarks: Vec<String>,
}

pub(super) enum Target {
    Column(Column),
    LeftOut,
    /// It has no name, and so must have no values.
    Empty,
}

/// The table's columns, by the names that a header can have for them.
struct Names<'a> {
    exact: HashMap<&'a str, Option<&'a Column>>,
    loose: HashMap<String, Option<&'a Column>>,
}

/// A name without its letter case, its spaces and the signs that stand for spaces.
fn loose(name: &str) -> String {
    name.to_lowercase().replace(|it: char| it.is_whitespace() || "_-\u{feff}".contains(it), "")
}

impl<'a> Names<'a> {
    fn new(
        columns: &'a [Column],
        renamed: &'a BTreeMap<String, Option<String>>,
    ) -> Result<Self, Fault> {
        let mut names = Self { exact: HashMap::new(), loose: HashMap::new() };
        columns.iter().for_each(|column| names.add(&column.name, Some(column)));
        let target = |wanted: &String| {
            names.get(wanted).flatten().ok_or_else(|| {
                let help = did_you_mean(wanted, columns.iter().map(|it| it.name.as_str()));
                let help = help.map(|help| format!("; {help}")).unwrap_or_default();
                Fault::Whole(format!("`columns` names `{wanted}`, which the table lacks{help}"))
            })
        };
        let targets = renamed.values().map(|wanted| wanted.as_ref().map(target).transpose());
        let targets = targets.collect::<Result<Vec<_>, _>>()?;
        renamed.keys().zip(targets).for_each(|(name, column)| names.add(name, column));
        Ok(names)
    }

    fn add(&mut self, name: &'a str, column: Option<&'a Column>) {
        self.exact.insert(name, column);
        self.loose.insert(loose(name), column);
    }

    /// `None` for a name that is unknown, and `Some(None)` for one that is to be left out.
    fn get(&self, name: &str) -> Option<Option<&'a Column>> {
        self.exact.get(name).or_else(|| self.loose.get(&loose(name))).copied()
    }

    fn count_in(&self, record: &Record) -> usize {
        let names = record.cells.iter().filter(|name| !name.is_empty());
        names.filter(|name| self.get(name).flatten().is_some()).count()
    }
}

impl Header {
    /// The header is the record near the top that names the most columns, with any separator. Also
    /// returns the records after it.
    pub(super) fn find(
        file: &CsvFile,
        columns: &[Column],
        renamed: &BTreeMap<String, Option<String>>,
    ) -> Result<(Self, Records), Fault> {
        let names = Names::new(columns, renamed)?;
        let (mut best, mut most, mut is_empty, mut garbled) = (None, 0, true, None);
        for separator in SEPARATORS {
            let mut records = file.records(separator)?;
            for above in 0..=MAX_ABOVE {
                match records.next_record() {
                    Ok(Some(record)) => {
                        let count = names.count_in(&record);
                        if count > most {
                            (best, most) = (Some((separator, above)), count);
                        }
                        is_empty = false;
                    }
                    Ok(None) => break,
                    Err(fault @ Fault::Unreadable(_)) => return Err(fault),
                    // A quote can be out of place just because the separator is another.
                    Err(fault) => {
                        garbled = garbled.or(records.is_garbled.then_some(fault));
                        is_empty = false;
                        break;
                    }
                }
            }
        }
        let Some((separator, above)) = best else {
            return Err(garbled.unwrap_or_else(|| missing(is_empty, columns)));
        };
        let mut records = file.records(separator)?;
        for _ in 0..above {
            records.next_record()?;
        }
        let record = records.next_record()?.ok_or_else(|| missing(true, columns))?;
        let mut header = Self::of(record, separator, columns, &names)?;
        if above > 0 {
            let line = header.record.line;
            header
                .remarks
                .insert(0, format!("what is above the header on line {line} is left out"));
        }
        Ok((header, records))
    }

    fn of(
        record: Record,
        separator: u8,
        columns: &[Column],
        names: &Names<'_>,
    ) -> Result<Self, Fault> {
        let (mut targets, mut filled, mut unknown) = (Vec::new(), HashSet::new(), Vec::new());
        for name in &record.cells {
            targets.push(match names.get(name) {
                Some(Some(column)) if !filled.insert(&column.name) => {
                    let message = format!("the header names the column `{}` twice", column.name);
                    return Err(Fault::At(record.line, message));
                }
                Some(Some(column)) => Target::Column(column.clone()),
                Some(None) => Target::LeftOut,
                None if name.trim().is_empty() => Target::Empty,
                None => {
                    unknown.push(name);
                    Target::LeftOut
                }
            });
        }
        let unfilled = columns.iter().filter(|column| !filled.contains(&column.name));
        let unfilled = Vec::from_iter(unfilled.map(|column| column.name.as_str()));
        let remarks = match (unknown.first(), unfilled.is_empty()) {
            (None, true) => None,
            (None, false) => Some(format!("it has no values for {}", listed(&unfilled))),
            (Some(_), true) => Some(format!("the table has no place for {}", listed(&unknown))),
            // One may be another name for the other.
            (Some(name), false) => {
                let message = format!(
                    "the table has no column `{name}`, and the file has none for {}; write `columns: {{ {name:?}: COLUMN }}` to load it, or `columns: {{ {name:?}: }}` to leave it out",
                    listed(&unfilled)
                );
                return Err(Fault::At(record.line, message));
            }
        };
        Ok(Self { record, separator, targets, remarks: Vec::from_iter(remarks) })
    }

    /// The table's columns that the file fills, each with its place in a record.
    pub(super) fn columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.targets.iter().enumerate().filter_map(|(place, target)| match target {
            Target::Column(column) => Some((place, column)),
            _ => None,
        })
    }
}

fn missing(is_empty: bool, columns: &[Column]) -> Fault {
    let names = listed(&Vec::from_iter(columns.iter().map(|column| column.name.as_str())));
    Fault::Whole(match is_empty {
        true => "it is empty, without even a header".into(),
        false => format!(
            "it has no header that names any of the table's columns, which are {names}; give it one, or say under `columns` what its names stand for"
        ),
    })
}

fn listed(names: &[&str]) -> String {
    format!("`{}`", names.join("`, `"))
}
