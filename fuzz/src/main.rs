//! The fuzzer. `WORKCHAIN_FUZZ_TARGET` names its target, and `.ci/fuzz` builds and runs it.
//!
//! The checks are in the crates that they test, where `cargo test` runs them on the seeds. In a file of
//! `seeds/`, a line `%%` stands between two inputs. In an input, `¦` stands between its parts.

#![no_main]

#[path = "../../tests/faults/cron_checks.rs"]
mod cron_checks;

use std::sync::LazyLock;

use workchain_flow::fuzzing;

static CHECK: LazyLock<fn(&str)> = LazyLock::new(|| {
    let name = std::env::var("WORKCHAIN_FUZZ_TARGET").expect("WORKCHAIN_FUZZ_TARGET is not set");
    match name.as_str() {
        "cron" => cron_checks::check,
        "urls" => urls,
        name => fuzzing::target(name).expect("there is no such target"),
    }
});

fn urls(input: &str) {
    workchain::fuzzing::check(input);
    fuzzing::hidden_passwords(input);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    CHECK(&String::from_utf8_lossy(bytes));
});
