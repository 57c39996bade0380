//! The requests and replies through which other languages use workchain.
//!
//! A language holds [`Object`]s, such as a queue or an attempt, and [calls](Object::call) them with requests in JSON. A
//! call is a future that needs no runtime, so the language's own threads can wait for it, and no thread of the library
//! ever enters the language. Lengths of time are seconds, and times are seconds since 1970.

mod attempt;
mod building;
mod error;
mod object;
mod options;
mod queue;
mod step;
mod time;
mod views;
mod waiting;
mod worker;

pub use error::Error;
pub use object::{Call, Object, Reply};
pub use waiting::{Pending, Woken, wait};
