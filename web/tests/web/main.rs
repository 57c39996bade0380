//! The router, called in this process. Every answer of the API is checked against its OpenAPI document.

mod api;
mod definitions;
mod guard;
mod pages;
mod search;
mod steps;
mod support;
mod triggers;

/// This same binary again, with its queues on the server.
#[test]
#[ignore = "needs PostgreSQL"]
fn all_of_it_holds_on_postgres() {
    let server = std::env::var("WORKCHAIN_TEST_POSTGRES").expect("run it under .ci/servers");
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(again.env("WORKCHAIN_TEST_STORE", server).status().unwrap().success());
}
