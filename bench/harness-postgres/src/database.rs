//! Databases that last for one measurement. The calls block, so keep them out of async code.

use anyhow::{Context, Result};
use postgres::{Client, NoTls};
use url::Url;

/// The variable that holds the server's URL. Its role needs `CREATEDB`.
pub const SERVER: &str = "WORKCHAIN_TEST_POSTGRES";

/// Without TLS, so that the figures compare queues and not their TLS libraries.
pub fn url(database: Option<&str>) -> Result<String> {
    let given = std::env::var(SERVER).ok().with_context(|| {
        format!("set {SERVER} to postgres://USER:PASSWORD@HOST:PORT/DATABASE, a role with CREATEDB")
    })?;
    let given = Url::parse(&given).with_context(|| format!("{SERVER} is not a URL"))?;
    let mut url = given.clone();
    if let Some(database) = database {
        url.set_path(database);
    }
    let others = given.query().unwrap_or_default().split('&');
    let others = others.filter(|pair| !pair.is_empty() && !pair.starts_with("sslmode="));
    url.set_query(Some(&others.chain(["sslmode=disable"]).collect::<Vec<_>>().join("&")));
    Ok(url.into())
}

pub fn connect(database: Option<&str>) -> Result<Client> {
    Client::connect(&url(database)?, NoTls).with_context(|| format!("cannot connect to {SERVER}"))
}

/// Dropping it drops the database.
pub struct Database {
    name: String,
    server: Client,
}

impl Database {
    pub fn empty(label: &str) -> Result<Self> {
        Self::create(connect(None)?, label, "")
    }

    pub fn copy_of(template: &str) -> Result<Self> {
        let mut server = connect(None)?;
        let version = "SELECT current_setting('server_version_num')::int";
        let version: i32 = server.query_one(version, &[])?.get(0);
        // From 15 on, the default puts the whole copy in the WAL and leaves it to be written later.
        let strategy = if version >= 150_000 { "STRATEGY FILE_COPY" } else { "" };
        let template = template.replace('"', "\"\"");
        Self::create(server, "copy", &format!("TEMPLATE \"{template}\" {strategy}"))
    }

    fn create(mut server: Client, label: &str, options: &str) -> Result<Self> {
        let name = format!("bench_{}_{label}", std::process::id());
        server.batch_execute(&format!("CREATE DATABASE {name} {options}"))?;
        Ok(Self { name, server })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `WITH (FORCE)` would fail whenever autovacuum is at work, which a plain role may not stop.
    fn remove(&mut self) -> Result<()> {
        let Self { name, server } = self;
        server.batch_execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"))?;
        server.batch_execute(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = '{name}' AND usename = current_user"
        ))?;
        Ok(server.batch_execute(&format!("DROP DATABASE {name}"))?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("the database {} is left on the server: {error:#}", self.name);
        }
    }
}
