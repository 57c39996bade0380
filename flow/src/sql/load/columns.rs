//! Asking a database for the columns of a table.

use workchain::Failure;

use crate::run::{Bound, Dialect};
use crate::sql::{Database, Statement, Table, quoted_name};

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
}

/// What a column holds, as far as that decides how a value is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Whole,
    Number,
    Boolean,
    Date,
    Timestamp,
    /// A timestamp that is in the server's zone unless it has an offset from UTC.
    ZonedTimestamp,
    /// A column of SQLite with no type, which keeps what it is given.
    Untyped,
    /// A column of SQLite with a type such as `string`, which turns all that it can into a number.
    Numeric,
}

const OF_POSTGRES: &str = "SELECT attname::text, \
    CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END \
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// The columns of the table, of which there is at least one.
pub(super) async fn of(database: &mut Database<'_>, table: &str) -> Result<Vec<Column>, Failure> {
    let dialect = database.dialect;
    let text = |text: &str| Bound {
        text: text.to_owned(),
        is_quoted: true,
        is_null: false,
        is_compared: false,
    };
    let statement = match dialect {
        Dialect::Postgres => {
            Statement::bound(OF_POSTGRES.into(), vec![text(&quoted_name(table, dialect))])
        }
        Dialect::MySql => {
            Statement::plain(&format!("SHOW COLUMNS FROM {}", quoted_name(table, dialect)))
        }
        Dialect::Sqlite => {
            let parts = Vec::from_iter(table.rsplitn(2, '.').map(|it| text(it.trim_matches('"'))));
            let marks = vec!["?"; parts.len()].join(", ");
            Statement::bound(format!("SELECT name, type FROM pragma_table_info({marks})"), parts)
        }
    };
    let mut found = Table::up_to(Table::USUAL_LIMIT);
    match database.query(&statement, &mut found).await {
        Err(failure) if !failure.to_string().contains("doesn't exist") => return Err(failure),
        _ if found.rows.is_empty() => {
            return Err(format!(
                "there is no table `{table}`; to make it, give the `load` a `before: create table if not exists ...`"
            )
            .into());
        }
        _ => {}
    }
    let column = |row: Vec<Option<String>>| {
        let mut cells = row.into_iter().map(Option::unwrap_or_default);
        let name = cells.next().unwrap_or_default();
        Column { name, kind: Kind::of(&cells.next().unwrap_or_default().to_lowercase(), dialect) }
    };
    Ok(found.rows.into_iter().map(column).collect())
}

impl Kind {
    fn of(declared: &str, dialect: Dialect) -> Self {
        let is_sqlite = dialect == Dialect::Sqlite;
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        let size = declared.split(['(', ')']).nth(1).map(|it| it.replace(' ', ""));
        let has_no_decimals = size.is_some_and(|it| it.ends_with(",0") || !it.contains(','));
        match declared.split([' ', '(']).next().unwrap_or_default() {
            _ if declared.ends_with(']') => Self::Text,
            "bool" | "boolean" => Self::Boolean,
            "tinyint" if declared.starts_with("tinyint(1)") => Self::Boolean,
            "int" | "integer" | "tinyint" | "smallint" | "mediumint" | "bigint" => Self::Whole,
            "numeric" | "decimal" if has_no_decimals && !is_sqlite => Self::Whole,
            "numeric" | "decimal" | "number" | "money" | "real" | "float" | "double" => {
                Self::Number
            }
            "date" => Self::Date,
            "timestamp" if dialect == Dialect::MySql => Self::ZonedTimestamp,
            "timestamp" if !is_sqlite && has(&["with time zone"]) => Self::ZonedTimestamp,
            "timestamp" | "timestamptz" | "datetime" => Self::Timestamp,
            _ if !is_sqlite => Self::Text,
            // SQLite takes any name for a type, and goes by these parts of it.
            _ if has(&["int"]) => Self::Whole,
            _ if has(&["char", "clob", "text", "blob"]) => Self::Text,
            _ if has(&["real", "floa", "doub"]) => Self::Number,
            "" => Self::Untyped,
            _ => Self::Numeric,
        }
    }
}
