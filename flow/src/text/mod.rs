//! The small languages of a workflow file. Nothing here does I/O or reads a clock.

mod arithmetic;
mod date_format;
mod expression;
mod length;
mod mistake;
mod moment;
mod node;
mod passwords;
mod pattern;
mod plural;
mod quoting;
mod reader;
mod template;
mod time_expression;
mod value;
mod window;
mod yaml;

pub use expression::Expression;
pub use length::Length;
pub use mistake::Mistake;
pub use moment::Moment;
pub use passwords::without_passwords;
pub use plural::counted;
pub use quoting::{native_quoted, posix_quoted};
pub use reader::SourceName;
pub use template::{JsonTemplate, Piece, Template};

pub(crate) use mistake::{did_you_mean, render};
pub(crate) use moment::system_time;
pub(crate) use node::{Form, Node, Span, same_word};
pub(crate) use passwords::passwords_in;
pub(crate) use pattern::{has_wildcard, looks_like_pattern, pattern_of};
pub(crate) use plural::noun_for;
pub(crate) use quoting::native_command;
pub(crate) use reader::{Reader, Reference, ReferenceKind};
pub(crate) use template::{HOME, has_word, is_name};
pub(crate) use time_expression::with_explicit_days;
pub(crate) use value::{TaskValue, ValueKind, as_paths};
pub(crate) use window::Window;
pub(crate) use yaml::parse_yaml;

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
