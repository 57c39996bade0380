//! Changing a workflow's text one part at a time, and leaving every other byte as it was.
//!
//! Each change is made on the text and then read back. Unless the file then means just what was
//! asked for, the change is refused.

mod draft;
mod form;
mod splice;
mod syntax;
mod write;

pub use draft::{Draft, DraftTask};
pub use form::{Field, Input};

pub(crate) use write::entry;
