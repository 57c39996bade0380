//! Opening a queue on a server: what is refused, and what is made.
//!
//! To change the format, edit `schema-postgres.sql` and raise the version in it, and add the
//! statements that lead there to [`MIGRATIONS`].

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::config::TargetSessionAttrs;

use super::errors::{column, denied};
use super::link::{Link, QueueLink};
use super::session::{Memory, Purpose, Session};
use super::url::checked_schema;
use super::wire::sql;
use super::{Server, Url};
use crate::store::Terms;
use crate::{Error, Result};

const SCHEMA: &str = include_str!("../../../schema-postgres.sql");

/// The first leads from format 1 to format 2, and so on.
const MIGRATIONS: &[&str] = &[];

pub(super) const FORMAT: i64 = 1 + MIGRATIONS.len() as i64;

pub(super) fn open(url: &Url, terms: &Terms) -> Result<QueueLink> {
    if !(Duration::from_secs(1)..=Duration::from_secs(86_400)).contains(&terms.lease) {
        return Err(Error::invalid("lease", "it is from a second to a day"));
    }
    let (url, terms) = (with_defaults(url.clone()), terms.clone());
    let mut link = Link::connect(&url)?;
    let schema = look_around(&mut link, &url)?;
    let (identity, keeper) = (String::new(), fastrand::i64(1..));
    let mut server = Server { url, terms, schema, identity, lock_class: 0, keeper };
    match stored_format(&mut link, &server)? {
        None if server.terms.must_exist => return Err(Error::NoQueue(server.url.to_string())),
        Some(FORMAT) => {}
        _ => bring_up_to_date(&mut link, &server)?,
    }
    check_tables(&mut link, &server)?;
    let sql = server.qualified("SELECT identity, tableoid::integer FROM workchain_format");
    for row in link.query(&sql!(sql))? {
        // It goes into the name of a folder.
        server.identity =
            column::<&str>(&row, 0)?.replace(|it: char| !it.is_ascii_alphanumeric(), "");
        server.lock_class = column(&row, 1)?;
    }
    let server = Arc::new(server);
    let mut link = QueueLink::new(link, server.clone())?;
    // From here on the queue's clock is the server's.
    drop(Session::begin(&mut link, &server, &mut Memory::default(), Purpose::Read)?);
    Ok(link)
}

/// So that a network which has gone is noticed in seconds, and not in hours.
fn with_defaults(mut url: Url) -> Url {
    let config = &mut url.config;
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(8));
    }
    if config.get_keepalives_interval().is_none() {
        config.keepalives_idle(Duration::from_secs(4)).keepalives_interval(Duration::from_secs(1));
        config.keepalives_retries(4);
    }
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    url
}

/// Refuses a server that cannot hold a queue, and returns the queue's schema.
fn look_around(link: &mut Link, url: &Url) -> Result<String> {
    let rows = link.query(&sql!(
        "SELECT current_setting('server_version_num')::integer, current_setting('server_encoding'), \
         current_schema()::text"
    ))?;
    let row = rows.first().ok_or(Error::Closed)?;
    let (version, encoding): (i32, &str) = (column(row, 0)?, column(row, 1)?);
    if version < 130_000 {
        return Err(denied(
            url,
            format!("it is PostgreSQL {}, and 13 is the oldest", version / 10_000),
        ));
    }
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        return Err(denied(url, format!("its encoding is {encoding}, and a queue needs UTF8")));
    }
    let schema = url.schema().or(column(row, 2)?);
    let none = || denied(url, "its search path has no schema to use: add ?schema=NAME".into());
    Ok(checked_schema(schema.ok_or_else(none)?)?.to_owned())
}

/// `None` if the schema has no queue. It refuses a newer format, and writes nothing.
fn stored_format(link: &mut Link, server: &Server) -> Result<Option<i64>> {
    let tables = sql!(
        "SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 \
         AND tablename IN ('workchain_format', 'workchain_works')",
        server.schema.clone()
    );
    if link.query(&tables)?.is_empty() {
        return Ok(None);
    }
    let rows = link.query(&sql!(server.qualified("SELECT version FROM workchain_format")))?;
    match rows.first().map_or(Ok(0), |row| column(row, 0))? {
        found if found > FORMAT => Err(Error::NewerFormat { found, known: FORMAT }),
        found @ 1.. => Ok(Some(found)),
        found => Err(Error::Corrupt(format!("there was never a format {found}"))),
    }
}

/// All in one transaction, so a failure leaves the old format whole.
fn bring_up_to_date(link: &mut Link, server: &Server) -> Result<()> {
    let schema = &server.schema;
    // Taken before the transaction, which then sees all that another has made. It ends with the
    // connection, if anything fails.
    link.query(&sql!(
        "SELECT pg_advisory_lock(hashtext('workchain'), hashtext($1))",
        schema.clone()
    ))?;
    link.execute("BEGIN")?;
    // `IF NOT EXISTS` would need the privilege to create it, even if it exists.
    if link
        .query(&sql!("SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1", schema.clone()))?
        .is_empty()
    {
        link.execute(&format!("CREATE SCHEMA \"{schema}\""))?;
    }
    let found = stored_format(link, server)?;
    link.execute(&format!("SET LOCAL search_path = \"{schema}\""))?;
    match found {
        None => link.execute(SCHEMA)?,
        Some(FORMAT) => {}
        Some(found) => {
            // Every transaction reads this table first, so none is open during the change.
            link.execute("LOCK workchain_format")?;
            MIGRATIONS[found as usize - 1..].iter().try_for_each(|sql| link.execute(sql))?;
            link.execute(&format!("UPDATE workchain_format SET version = {FORMAT}"))?;
        }
    }
    link.execute("COMMIT; SELECT pg_advisory_unlock_all()")
}

/// Otherwise a lost table or index, or a privilege that is lacking, would show much later.
fn check_tables(link: &mut Link, server: &Server) -> Result<()> {
    let made =
        SCHEMA.lines().filter(|line| line.starts_with("CREATE") && !line.contains("FUNCTION"));
    let names = made.filter_map(|line| line.split([' ', ';']).nth(2)).map(str::to_owned);
    let rows = link.query(&sql!(
        "SELECT name, c.oid IS NOT NULL, \
             (SELECT string_agg(needed, ', ') FROM unnest(CASE c.relkind WHEN 'r' \
                  THEN '{SELECT,INSERT,UPDATE,DELETE}'::text[] WHEN 'S' THEN '{UPDATE}' END) needed \
              WHERE NOT has_table_privilege(c.oid, needed)) \
         FROM unnest($2) name LEFT JOIN (pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n \
             ON n.oid = c.relnamespace AND n.nspname = $1) ON c.relname = name",
        server.schema.clone(),
        Vec::from_iter(names),
    ))?;
    for row in &rows {
        let name = format!("{}.{}", server.schema, column::<&str>(row, 0)?);
        if !column::<bool>(row, 1)? {
            return Err(Error::Corrupt(format!("{name} is missing")));
        }
        if let Some(lacking) = column::<Option<&str>>(row, 2)? {
            return Err(denied(&server.url, format!("the role lacks {lacking} on {name}")));
        }
    }
    Ok(())
}
