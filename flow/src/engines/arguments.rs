//! The command line of a system's client. Every value is one argument, and never an option.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use workchain::Failure;

use crate::run::{Task, permanent_failure};
use crate::text::{Piece, Template};

pub(super) struct Arguments<'a> {
    task: &'a Task,
    pub words: Vec<String>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(task: &'a Task, words: &[&str]) -> Self {
        Self { task, words: words.iter().map(|word| (*word).to_owned()).collect() }
    }

    pub(super) fn add(&mut self, words: impl IntoIterator<Item = impl Into<String>>) {
        self.words.extend(words.into_iter().map(Into::into));
    }

    pub(super) fn path(&mut self, flag: &str, path: &Path) {
        self.add([flag, &path.to_string_lossy()]);
    }

    /// Where the client looks for options.
    pub(super) fn plain<'t>(
        &mut self,
        templates: impl IntoIterator<Item = &'t Template>,
    ) -> Result<(), Failure> {
        for template in templates {
            let pieces = self.task.pieces(template)?;
            let first = pieces.iter().find(|piece| !piece.as_str().is_empty());
            if matches!(first, Some(Piece::Value(value)) if value.starts_with('-')) {
                return Err(permanent_failure(format!(
                    "`{template}` starts with `-`, and would be taken for an option"
                )));
            }
            self.words.push(pieces.iter().map(Piece::as_str).collect());
        }
        Ok(())
    }

    /// A flag that ends in `=` is joined to its value.
    pub(super) fn option(&mut self, flag: &str, value: &Option<Template>) -> Result<(), Failure> {
        match value {
            Some(value) if flag.ends_with('=') => {
                self.add([flag.to_owned() + &self.task.fill(value)?])
            }
            Some(value) => {
                self.add([flag]);
                self.plain([value])?;
            }
            None => {}
        }
        Ok(())
    }

    /// The flag and `name=value`, for each.
    pub(super) fn pairs(
        &mut self,
        flag: &str,
        pairs: &BTreeMap<String, Template>,
    ) -> Result<(), Failure> {
        for (name, value) in pairs {
            self.add([flag.to_owned(), format!("{name}={}", self.task.fill(value)?)]);
        }
        Ok(())
    }
}

/// In `bin` under the parameter or environment variable `home`, or else on the path.
pub(super) fn program(task: &Task, home: &str, name: &str) -> PathBuf {
    let home = task.inherits(home).map(PathBuf::from);
    let home = home.filter(|home| !home.as_os_str().is_empty());
    home.map_or_else(|| name.into(), |home| task.dir().join(home).join("bin").join(name))
}
