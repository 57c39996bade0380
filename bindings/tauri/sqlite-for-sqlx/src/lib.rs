//! A program can link only one SQLite, and the one that sqlx 0.8 asks for can lose commits. This crate has that
//! one's name and version, links nothing itself, and passes on the newer one.

pub use newer::*;
