//! Showing the values of an argument in the help and the completions, while a function of ours reads it.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};

/// A parser, and the values that are offered. Unlike clap's own list, it leaves the parser to accept
/// other spellings, and to say why it refuses a value.
#[derive(Clone)]
pub struct Offering<P>(pub P, pub &'static [&'static str]);

impl<P: TypedValueParser> TypedValueParser for Offering<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        self.0.parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.1.iter().map(PossibleValue::new)))
    }
}
