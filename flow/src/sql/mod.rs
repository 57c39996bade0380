//! Running statements on a workflow's data sources.

mod load;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
mod statements;
mod surroundings;

use std::time::Duration;

use workchain::Failure;

pub(crate) use self::load::Load;
#[cfg(feature = "mysql")]
pub(crate) use self::mysql::MySql;
#[cfg(feature = "postgres")]
pub(crate) use self::postgres::Postgres;
pub(crate) use self::sqlite::Sqlite;
pub(crate) use self::statements::{
    Part, Statement, check_meaning, check_script, has_own_transaction, quoted_name, split,
};
use crate::run::{Connection, DataSource, Dialect, OnRow, Task, permanent_failure, scheme_of};
use crate::text::{SourceName, Template, ValueKind};

/// A connection for one attempt. A stop of the task reaches the server.
pub(crate) struct Database<'a> {
    task: &'a Task,
    connection: Box<dyn Connection>,
    pub dialect: Dialect,
}

/// The result of a statement.
#[derive(Debug, Default)]
pub(crate) struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    /// The rows that it gave or changed, which can be more than were kept.
    pub count: u64,
    limit: usize,
    bytes: usize,
    pub is_cut: bool,
}

impl Table {
    pub(crate) const USUAL_LIMIT: usize = 10_000;
    pub(crate) const MAX_BYTES: usize = 8 << 20;

    pub(crate) fn up_to(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    fn add(&mut self, columns: &[String], row: Vec<Option<String>>) {
        if self.columns.is_empty() {
            self.columns = columns.to_vec();
        }
        self.bytes += row.iter().flatten().map(String::len).sum::<usize>();
        self.is_cut |= self.rows.len() == self.limit || self.bytes > Self::MAX_BYTES;
        if !self.is_cut {
            self.rows.push(row);
        }
    }
}

impl<'a> Database<'a> {
    pub(crate) async fn connect(task: &'a Task, source: &SourceName) -> Result<Self, Failure> {
        Self::connect_for(task, source, None).await
    }

    /// A SQLite file that is missing is made only if its source says so, or the script starts with `create`.
    pub(crate) async fn connect_for(
        task: &'a Task,
        source: &SourceName,
        script: Option<&Template>,
    ) -> Result<Self, Failure> {
        let (settings, name) = (&task.run_context.settings, source.as_str());
        let url = task.location(
            settings
                .sources
                .get(name)
                .ok_or_else(|| permanent_failure(format!("there is no source `{name}`")))?,
        )?;
        let scheme = scheme_of(&url).unwrap_or_else(|| "sqlite".into());
        let source = task.shared.registry.sources.get(&scheme);
        let source = source.ok_or_else(|| {
            permanent_failure(format!("this worker has no data source for {scheme}://"))
        })?;
        let statements = script.and_then(|it| split(&parts(task, it).ok()?, Dialect::Sqlite).ok());
        let creates = statements.is_some_and(|all| Statement::starts_by_creating(&all));
        let own = Sqlite {
            creates: creates || settings.created_sources.contains(name) || !task.is_current(),
            takes_names_for_strings: !task.is_current(),
        };
        let is_own = (&**source as &dyn std::any::Any).is::<Sqlite>();
        let source: &dyn DataSource = if is_own { &own } else { &**source };
        let connecting = async {
            tokio::time::timeout(Duration::from_secs(30), source.connect(&url, &settings.dir))
                .await?
        };
        let connection = task.unless_stopped(connecting).await;
        let connection = connection.map_err(|failure| {
            failure.map_message(|cause| format!("could not connect to `{name}`: {cause}"))
        })?;
        task.begin();
        Ok(Self { task, connection, dialect: source.dialect() })
    }

    pub(crate) async fn run(
        &mut self,
        statement: &Statement,
        on_row: Option<OnRow<'_>>,
    ) -> Result<u64, Failure> {
        let cancel = self.connection.canceller();
        self.task.bail_if_stopped()?;
        let mut running = self.connection.run(&statement.sql, &statement.params, on_row);
        let reason = tokio::select! {
            outcome = &mut running => return outcome,
            reason = self.task.stopped() => reason,
        };
        // A statement that got through before the cancel has had its effect, and counts.
        match tokio::time::timeout(
            Duration::from_secs(8),
            futures_util::future::join(running, cancel),
        )
        .await
        {
            Ok((Ok(count), _)) => return Ok(count),
            Ok((_, Ok(()))) => {}
            Ok((_, Err(error))) => {
                self.task.warn(format_args!("could not cancel the statement: {error:?}"))
            }
            Err(_) => self.task.warn("the server did not stop the statement in time"),
        }
        Err(reason.into())
    }

    pub(crate) async fn query(
        &mut self,
        statement: &Statement,
        table: &mut Table,
    ) -> Result<(), Failure> {
        let wants_rows = table.limit > 0;
        let mut keep = |columns: &[String], row| {
            table.add(columns, row);
            Ok(())
        };
        table.count = self.run(statement, wants_rows.then_some(&mut keep as OnRow<'_>)).await?;
        Ok(())
    }

    /// Runs each statement, and keeps what the last gives. Several are one transaction if asked,
    /// unless they begin their own.
    pub(crate) async fn script(
        &mut self,
        script: &Template,
        as_transaction: bool,
        table: &mut Table,
    ) -> Result<(), Failure> {
        let statements =
            split(&parts(self.task, script)?, self.dialect).map_err(permanent_failure)?;
        let (last, earlier) =
            statements.split_last().ok_or_else(|| permanent_failure("there is no statement"))?;
        let is_wrapped = as_transaction
            && !earlier.is_empty()
            && statements.iter().all(|statement| statement.leaves_transaction_open().is_none());
        let numbered = |number: usize| {
            move |failure: Failure| {
                if earlier.is_empty() {
                    failure
                } else {
                    failure.map_message(|cause| format!("statement {number}: {cause}"))
                }
            }
        };
        if is_wrapped {
            self.execute("BEGIN").await?;
        }
        for (statement, number) in earlier.iter().zip(1..) {
            self.run(statement, None).await.map_err(numbered(number))?;
        }
        self.query(last, table).await.map_err(numbered(statements.len()))?;
        if is_wrapped {
            self.execute("COMMIT").await?;
        }
        Ok(())
    }

    /// Runs a statement of our own that has no parameters.
    pub(crate) async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.run(&Statement::plain(sql), None).await.map(drop)
    }

    /// Begins a transaction. MySQL commits at a statement such as `create table`, and with this
    /// setting it then begins the next transaction.
    pub(crate) async fn begin(&mut self) -> Result<(), Failure> {
        let is_mysql = self.dialect == Dialect::MySql;
        self.execute(if is_mysql { "SET autocommit = 0" } else { "BEGIN" }).await
    }

    /// Commits what [`begin`](Self::begin) began.
    pub(crate) async fn commit(&mut self) -> Result<(), Failure> {
        self.execute("COMMIT").await?;
        if self.dialect == Dialect::MySql {
            // The changes are stored, so a stop must no longer fail the task.
            let _ = self.execute("SET autocommit = 1").await;
        }
        Ok(())
    }

    /// Builds one statement from our own text and parts of the file.
    pub(crate) fn statement(&self, pieces: &[Part]) -> Result<Statement, Failure> {
        match <[Statement; 1]>::try_from(split(pieces, self.dialect).map_err(permanent_failure)?) {
            Ok([only]) => Ok(only),
            Err(_) => Err(permanent_failure("this must be one statement")),
        }
    }
}

/// The template's pieces, each value with its shape.
pub(crate) fn parts(task: &Task, template: &Template) -> Result<Vec<Part>, Failure> {
    let kind = |name: Option<&str>| match name.and_then(|name| task.shaped(name).ok()) {
        Some(value) if task.is_current() => value.kind,
        _ => ValueKind::Single,
    };
    let pieces = task.pieces(template)?.into_iter().zip(template.names_of_pieces());
    Ok(pieces.map(|(piece, name)| Part(piece, kind(name))).collect())
}

/// Binary data in hexadecimal, as PostgreSQL writes it.
fn hexadecimal(bytes: &[u8]) -> String {
    std::iter::once("\\x".to_owned())
        .chain(bytes.iter().map(|byte| format!("{byte:02x}")))
        .collect()
}
