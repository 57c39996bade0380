//! Loading a CSV file into a table.

mod cells;
mod columns;
mod footer;
mod header;
mod records;
mod rows;

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use workchain::Failure;

use self::cells::{DateOrder, DecimalMark, Spelling};
use self::header::Header;
use self::records::{CsvFile, Fault};
use self::rows::{Row, Rows};
use super::statements::quoted_exactly;
use super::{Database, Statement, quoted_name};
use crate::run::{Dialect, Task, permanent_failure};
use crate::text::{Mistake, Template, counted};

/// A CSV file, and the table to load its rows into. The file's header names the columns.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Load {
    /// The CSV file. Its values can be separated by commas, semicolons, tabs or `|`.
    file: Template,
    /// The table to add the rows to. It must exist, or be created by `before`.
    table: Template,
    /// Statements that run first, such as `create table if not exists ...`.
    pub before: Option<Template>,
    /// With `true`, the table's existing rows are deleted first.
    #[serde(default)]
    replace: bool,
    /// Maps names in the header to columns of the table. A name that is mapped to nothing is ignored.
    #[serde(default)]
    columns: BTreeMap<String, Option<String>>,
    /// The decimal mark. If you give it, numbers can also have thousands separators.
    decimal: Option<DecimalMark>,
    /// How to read a date that does not start with its year.
    dates: Option<DateOrder>,
    /// Texts that mean NULL. An empty value is always NULL.
    #[serde(default)]
    nulls: Vec<String>,
    /// With `true`, a last row that has only one value is loaded even if it looks like a note.
    #[serde(default)]
    sparse_rows: bool,
    /// The file's encoding, such as `windows-1252`. The default is UTF-8, or what the file's byte
    /// order mark says.
    encoding: Option<String>,
}

impl Load {
    pub(crate) fn check(&self) -> Result<(), Mistake> {
        self.encoding().map(drop)
    }

    fn encoding(&self) -> Result<Option<&'static Encoding>, Mistake> {
        let find = |name: &String| {
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                Mistake::new(format!("unknown encoding `{name}`"))
                    .help("give a name such as `windows-1252`, `utf-16le` or `shift_jis`")
            })
        };
        self.encoding.as_ref().map(find).transpose()
    }

    /// Inserts the rows within the caller's transaction, and returns how many there were.
    pub(crate) async fn run(
        &self,
        task: &Task,
        database: &mut Database<'_>,
    ) -> Result<u64, Failure> {
        let (name, dialect) = (task.fill(&self.table)?, database.dialect);
        let (shown, table) = (task.fill(&self.file)?, quoted_name(&name, dialect));
        let file = CsvFile { path: task.path(&self.file)?, encoding: self.encoding()? };
        let failure = |fault| match fault {
            Fault::Unreadable(error) => format!("could not read {shown}: {error}").into(),
            Fault::Whole(message) => permanent_failure(format!("{shown}: {message}")),
            Fault::At(line, message) => {
                permanent_failure(format!("{shown}, line {line}: {message}"))
            }
        };

        let (columns, renamed) = (columns::of(database, &name).await?, self.columns.clone());
        let found = tokio::task::spawn_blocking(move || Header::find(&file, &columns, &renamed));
        let (header, records) = found.await?.map_err(failure)?;
        header.remarks.iter().for_each(|remark| task.warn(format_args!("{shown}: {remark}")));
        let names = header.columns().map(|(_, column)| quoted_exactly(&column.name, dialect));
        let insert = format!("INSERT INTO {table} ({}) VALUES ", Vec::from_iter(names).join(", "));

        if dialect == Dialect::MySql {
            // Otherwise a server can be set to cut a value that does not fit its column.
            let strict =
                "SET sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')";
            database.execute(strict).await?;
        }
        if self.replace {
            database.execute(&format!("DELETE FROM {table}")).await?;
        }
        let spelling = Spelling {
            decimal: self.decimal,
            dates: self.dates,
            nulls: self.nulls.clone(),
            dialect,
        };
        let rows = Rows::new(header, spelling, self.sparse_rows);
        let (sender, mut batches) = mpsc::channel(1);
        let reading = tokio::task::spawn_blocking(move || {
            rows.read(records, |batch| sender.blocking_send(batch).is_ok())
        });
        let mut count = 0;
        while let Some(batch) = batches.recv().await {
            count += batch.len() as u64;
            insert_all(database, &insert, &batch).await.map_err(|(line, failure)| match line {
                Some(line) => failure.map_message(|cause| format!("{shown}, line {line}: {cause}")),
                None => failure,
            })?;
        }
        if let Some(line) = reading.await?.map_err(failure)? {
            task.warn(format_args!("{shown}: line {line} is left out, as it holds the totals"));
        }
        task.log(format_args!("read {} for {name}", counted(count, "row")));
        Ok(count)
    }
}

/// Inserts the rows with one statement. If the database refuses that, they are tried one by one, to
/// find the line that is at fault.
async fn insert_all(
    database: &mut Database<'_>,
    insert: &str,
    rows: &[Row],
) -> Result<(), (Option<u64>, Failure)> {
    let dialect = database.dialect;
    database.execute("SAVEPOINT workchain_load").await.map_err(|it| (None, it))?;
    let Err(failure) = database.run(&statement(insert, rows, dialect), None).await else {
        return database.execute("RELEASE SAVEPOINT workchain_load").await.map_err(|it| (None, it));
    };
    // This fails if the failure has ended the transaction, outside which no row may be inserted.
    if database.execute("ROLLBACK TO SAVEPOINT workchain_load").await.is_ok() {
        for row in rows.chunks(1) {
            let tried = database.run(&statement(insert, row, dialect), None).await;
            tried.map_err(|it| (row.first().map(|row| row.line), it))?;
        }
    }
    Err((None, failure))
}

fn statement(insert: &str, rows: &[Row], dialect: Dialect) -> Statement {
    let (mut sql, mut params) = (insert.to_owned(), Vec::new());
    for row in rows {
        sql += if params.is_empty() { "(" } else { ",(" };
        for value in &row.values {
            params.push(value.clone());
            match dialect {
                Dialect::Postgres => sql += &format!("${},", params.len()),
                _ => sql += "?,",
            }
        }
        sql.pop();
        sql.push(')');
    }
    Statement::bound(sql, params)
}
