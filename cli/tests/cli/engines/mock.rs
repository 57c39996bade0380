//! A web server on loopback, whose answers come from a function with a state.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

pub struct Request {
    /// Such as `GET /path?query`.
    pub line: String,
    /// That line and the headers, as they came.
    pub head: String,
    pub body: String,
}

/// A status with any headers on further lines, and a body.
pub type Answer = (String, String);

pub fn answer(status: impl ToString, body: impl ToString) -> Answer {
    (status.to_string(), body.to_string())
}

pub struct Mock<S> {
    pub url: String,
    state: Arc<Mutex<S>>,
}

impl<S: Default + Send + 'static> Mock<S> {
    pub fn new(respond: fn(&mut S, &Request) -> Answer) -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<S>>::default());
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: state.clone(),
        };
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, mut head, mut body) =
                    (BufReader::new(stream.unwrap()), String::new(), String::new());
                while stream.read_line(&mut head).unwrap_or(0) > 0 && !head.ends_with("\r\n\r\n") {}
                let length = head
                    .lines()
                    .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok())
                    .unwrap_or(0);
                // Its worker may have been killed in the middle.
                let read = stream.by_ref().take(length).read_to_string(&mut body);
                if head.ends_with("\r\n\r\n") && read.is_ok_and(|read| read as u64 == length) {
                    let line = head.split(" HTTP/").next().unwrap().to_owned();
                    let (status, body) =
                        respond(&mut state.lock().unwrap(), &Request { line, head, body });
                    let (status, length) =
                        (status.replacen('\n', " X\n", 1).replace('\n', "\r\n"), body.len());
                    let _ = write!(
                        stream.get_mut(),
                        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                    );
                }
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }
}
