//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// libpq looks for `localhost` when it uses its default socket folder, which is one of these.
const USUAL_SOCKET_FOLDERS: [&str; 3] = ["/tmp", "/run/postgresql", "/var/run/postgresql"];

/// The file that is read if the URL names none.
pub(super) fn of_environment() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    variable("PGPASSFILE").or_else(|| match cfg!(windows) {
        true => variable("APPDATA").map(|folder| folder.join("postgresql").join("pgpass.conf")),
        false => std::env::home_dir().map(|home| home.join(".pgpass")),
    })
}

pub(super) struct Login<'a> {
    /// A name, an address, or the folder of a socket.
    pub host: &'a str,
    pub port: u16,
    pub database: &'a str,
    pub user: &'a str,
}

/// The error says why a file that exists is ignored.
pub(super) fn look_up(path: &Path, login: &Login<'_>) -> Result<Option<Vec<u8>>, String> {
    let metadata = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata.map_err(|error| error.to_string())?,
    };
    if !metadata.is_file() {
        return Err("it is not a plain file".into());
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err("other users have access to it; run chmod 600 on it".into());
    }
    Ok(find(&std::fs::read(path).map_err(|error| error.to_string())?, login))
}

/// The first line that matches decides, even if its password is empty.
pub(super) fn find(text: &[u8], login: &Login<'_>) -> Option<Vec<u8>> {
    let is_usual_socket = USUAL_SOCKET_FOLDERS.contains(&login.host);
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    let password = lines.map(fields).find_map(|fields| {
        let [host, port, database, user, password, ..] = fields.as_slice() else { return None };
        let is_match = (host.matches(login.host) || is_usual_socket && host.matches("localhost"))
            && port.matches(&login.port.to_string())
            && database.matches(login.database)
            && user.matches(login.user);
        is_match.then(|| password.text.clone())
    });
    password.filter(|it| !it.is_empty())
}

#[derive(Default)]
struct Field {
    text: Vec<u8>,
    has_escape: bool,
}

impl Field {
    fn matches(&self, value: &str) -> bool {
        self.text == value.as_bytes() || self.text == b"*" && !self.has_escape
    }
}

fn fields(mut line: &[u8]) -> Vec<Field> {
    while let Some(shorter) = line.strip_suffix(b"\r") {
        line = shorter;
    }
    let (mut fields, mut field, mut bytes) = (Vec::new(), Field::default(), line.iter().copied());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => fields.push(std::mem::take(&mut field)),
            b'\\' => {
                field.text.push(bytes.next().unwrap_or(byte));
                field.has_escape = true;
            }
            _ => field.text.push(byte),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn password(text: &str, host: &str) -> Option<String> {
        let login = Login { host, port: 5432, database: "shop", user: "app" };
        find(text.as_bytes(), &login).map(|it| String::from_utf8(it).unwrap())
    }

    #[test]
    fn localhost_stands_for_a_socket_only_in_a_usual_folder() {
        assert_eq!(password("localhost:*:*:*:a", "/run/postgresql").unwrap(), "a");
        assert_eq!(password("localhost:*:*:*:a", "/srv/sockets"), None);
    }

    #[test]
    fn a_file_that_was_saved_on_windows_is_read() {
        assert_eq!(password("\u{feff}db:*:*:*:a\r\n", "db").unwrap(), "a");
    }

    #[test]
    fn an_empty_password_ends_the_search_and_a_last_backslash_is_kept() {
        assert_eq!(password("db:*:*:*:\n*:*:*:*:a", "db"), None);
        assert_eq!(password(r"\:\:1:*:*:*:a\", "::1").unwrap(), r"a\");
    }
}
