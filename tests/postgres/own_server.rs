//! A server of one test's own, for what would disturb the shared one. It needs root.

use std::path::PathBuf;
use std::process::Command;

use crate::server::*;

#[track_caller]
pub fn shell(script: &str) {
    let ended = Command::new("bash").args(["-euc", script]).current_dir("/").output().unwrap();
    assert!(ended.status.success(), "{script}: {}", String::from_utf8_lossy(&ended.stderr));
}

pub struct OwnServer {
    pub folder: tempfile::TempDir,
    /// A command to put in front of the server's.
    wrapper: String,
}

impl OwnServer {
    /// `prepare` is a script that is run in its data folder. Its superuser can use its socket.
    pub fn start(wrapper: &str, settings: &str, rules: &str, prepare: &str) -> Self {
        let server = Self { folder: tempfile::tempdir().unwrap(), wrapper: wrapper.into() };
        let (folder, data) = (server.folder.path().display(), server.data());
        shell(&format!("chown postgres {folder}"));
        server.run("initdb --no-sync --encoding UTF8 --locale C");
        let settings = format!("unix_socket_directories = '{folder}'\n{settings}\n");
        std::fs::write(data.join("postgresql.auto.conf"), settings).unwrap();
        std::fs::write(data.join("pg_hba.conf"), format!("local all postgres trust\n{rules}\n"))
            .unwrap();
        shell(&format!("cd {}\n{prepare}\nchown -R postgres .", data.display()));
        server.run(&format!("pg_ctl start --log {folder}/log"));
        server
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn socket_url(&self, port: u16) -> String {
        format!("postgres://postgres@/postgres?host={}&port={port}", self.folder.path().display())
    }

    pub async fn superuser(&self, port: u16) -> Client {
        self.socket_url(port).parse::<Url>().unwrap().connect().await.unwrap()
    }

    /// With no checkpoint, as after a crash.
    pub fn restart(&self) {
        self.run(&format!(
            "pg_ctl restart --mode immediate --log {}/log",
            self.folder.path().display()
        ));
    }

    fn run(&self, command: &str) {
        shell(&self.script(command));
    }

    fn script(&self, command: &str) -> String {
        let programs = "$(find /usr/lib/postgresql -maxdepth 2 -name bin | sort -V | tail -1)";
        let (wrapper, data) = (&self.wrapper, self.data());
        format!(
            "{wrapper} runuser -u postgres -- {programs}/{command} --pgdata {} >/dev/null",
            data.display()
        )
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        shell(&format!("{} || true", self.script("pg_ctl stop --mode immediate")));
    }
}
