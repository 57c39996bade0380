//! `workchain serve` as a process. The crate `workchain-web` has the tests of what it serves.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;

use crate::support::*;

/// With the address, the token and the path of its link.
fn serve(home: &Home, variables: &[(&str, &str)]) -> (Running, String, String, String) {
    let mut command = home.command(PROGRAM);
    let mut server = Running::of(
        command
            .args(["serve", "--port", "0", "--work"])
            .envs(variables.iter().copied())
            .spawn()
            .unwrap(),
    );
    let mut link = String::new();
    BufReader::new(server.child().stdout.as_mut().unwrap()).read_line(&mut link).unwrap();
    let (place, token) =
        link.trim().strip_prefix("http://").unwrap().split_once("?token=").unwrap();
    let (address, path) = place.split_at(place.find('/').unwrap());
    (server, address.to_owned(), token.to_owned(), path.to_owned())
}

fn ask(address: &str, token: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "GET {path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n"
    )
    .unwrap();
    stream
}

fn get(address: &str, token: &str, path: &str) -> String {
    std::io::read_to_string(ask(address, token, path)).unwrap()
}

#[test]
fn it_listens_on_loopback_with_a_new_token_each_time_and_stops_with_a_page_open() {
    let home = Home::new();
    let [(server, address, token, _), (_other, _, other_token, _)] =
        [(); 2].map(|()| serve(&home, &[]));
    assert!(address.starts_with("127.0.0.1:"));
    assert_holds(get(&address, &other_token, "/api/runs"), "401 Unauthorized");
    assert_holds(get(&address, &token, "/api/runs"), r#"{"runs":[],"next":null}"#);
    home.refuses(
        &format!("serve --port {}", address.rsplit(':').next().unwrap()),
        "could not listen",
    );
    home.refuses("serve --host https://example.org", "no scheme or port");

    let mut events = ask(&address, &token, "/api/events");
    events.read_exact(&mut [0; 12]).unwrap();
    let ended = server.signal(Signal::SIGTERM);
    assert_eq!(ended.code, 0);
    assert_holds(ended.errors, "can only look: http://127.0.0.1:");
}

#[test]
fn a_token_from_the_environment_is_kept_out_of_the_logs_of_its_tasks() {
    let (home, token) = (Home::new(), "a-token-that-is-kept");
    let (_server, address, printed, _) = serve(&home, &[("WORKCHAIN_TOKEN", token)]);
    assert_eq!(printed, token);
    home.write("leak", &format!("WORKCHAIN_TOKEN={token}\n"));
    home.ok("add -- cat leak");
    home.ok("wait 1");
    assert_holds(get(&address, token, "/api/tasks/2/log"), "WORKCHAIN_TOKEN=***\n");
    let ended = Running::of(
        home.command(PROGRAM).arg("serve").env("WORKCHAIN_TOKEN", "short").spawn().unwrap(),
    )
    .end();
    assert_holds(ended.errors, "WORKCHAIN_TOKEN will not do");
}

#[test]
fn the_cookie_of_a_link_is_only_for_a_path_that_takes_the_token_to_know() {
    let (home, token) = (Home::new(), "a-token-that-is-kept");
    let [(_server, address, _, path), (_again, _, _, same)] =
        [(); 2].map(|()| serve(&home, &[("WORKCHAIN_TOKEN", token)]));
    let (_other, _, _, other) = serve(&home, &[]);
    assert!(path == same && path != other && path.len() > 16, "{path} {same} {other}");
    let welcome = get(&address, "", &format!("{path}?token={token}"));
    assert_holds(&welcome, &format!("; Path={path}\r\n"));
    assert_holds(&welcome, &format!("location: {path}/overview\r\n"));
    assert_holds(get(&address, token, &format!("{path}/overview")), "200 OK");
    for (typed, rest) in [("/", ""), (&format!("{path}/"), ""), ("/runs", "/runs")] {
        let onward = get(&address, "", &format!("{typed}?token={token}"));
        assert_holds(&onward, &format!("location: {path}{rest}?token={token}\r\n"));
        assert!(!onward.contains("set-cookie"), "{onward}");
    }
    assert_holds(get(&address, "", &format!("{path}/")), &format!("location: {path}\r\n"));
    for path in ["/", "/overview", "/nothing", "/assets/nothing"] {
        assert!(!get(&address, "", path).contains(&same));
    }
}
