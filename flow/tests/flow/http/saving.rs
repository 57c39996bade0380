//! `http` with `save`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use tokio::sync::oneshot;

use crate::support::*;

/// Answers one request with these bytes, and says when they are sent. If it `stalls`, it keeps the
/// connection open for as long as the client does.
fn serve(head: &str, body: &[u8], stalls: bool) -> (String, oneshot::Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = [format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n").as_bytes(), body].concat();
    let (sender, sent) = oneshot::channel();
    std::thread::spawn(move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        stream.by_ref().lines().map(Result::unwrap).find(String::is_empty);
        stream.get_mut().write_all(&answer).unwrap();
        let _ = sender.send(());
        if stalls {
            let _ = stream.read(&mut [0]);
        }
    });
    (url, sent)
}

fn files(rig: &Rig, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(rig.folder.path().join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn an_answer_is_saved_byte_for_byte_and_still_gives_outputs() {
    let rig = Rig::new().await;
    let large = Vec::from_iter((0..9 << 20).map(|it: u32| (it % 251) as u8));
    let (url, _) = serve(&format!("content-length: {}", large.len()), &large, false);
    let (packed, _) = serve("content-encoding: gzip\r\ncontent-length: 3", b"\x1f\x8b\x08", false);
    let small = Web::new(&[r#"200|{"id": 7}"#]);
    let yaml = r#"
params: { url: , packed: , small: }
tasks:
  large: { http: { url: "${url}", save: new/folder/large.bin }, outputs: status }
  packed: { http: { url: "${packed}", save: rows.csv.gz } }
  small: { http: { url: "${small}", save: small.json, expect: { contains: id } }, outputs: id }
"#;
    rig.write("small.json", "earlier");
    let params = [("url", &*url), ("packed", &packed), ("small", &small.url)];
    let run = rig.run_with(yaml, &params).await.succeeded().await;
    let read = |name| std::fs::read(rig.folder.path().join(name)).unwrap();
    assert!(read("new/folder/large.bin") == large);
    assert_eq!(files(&rig, "new/folder"), ["large.bin"]);
    assert_eq!(read("rows.csv.gz"), b"\x1f\x8b\x08");
    assert_eq!(rig.read("small.json"), r#"{"id": 7}"#);
    assert_eq!(run.shown_outputs("large").await, "status=200");
    assert_eq!(run.shown_outputs("small").await, "id=7");
}

#[tokio::test]
async fn only_a_whole_success_replaces_the_earlier_file() {
    let rig = Rig::new().await;
    let (cut, _) = serve("content-length: 100", b"a part", false);
    let (ok, gone) = (Web::new(&["200|an error"]), Web::new(&["404|gone"]));
    let yaml = r#"
params: { cut: , ok: , gone: }
tasks:
  cut: { http: { url: "${cut}", save: in/a.csv } }
  status: { http: { url: "${gone}", save: in/a.csv } }
  allowed: { http: { url: "${gone}", save: in/a.csv, expect: [200, 404] } }
  expect: { http: { url: "${ok}", save: in/a.csv, expect: { lacks: error } } }
  output: { http: { url: "${ok}", save: in/a.csv }, outputs: id }
  folder: { http: { url: "${ok}", save: in } }
"#;
    rig.write("in/a.csv", "earlier");
    let run = rig.run_with(yaml, &[("cut", &cut), ("ok", &ok.url), ("gone", &gone.url)]).await;
    for (task, words) in [
        ("cut", "did not arrive whole"),
        ("status", "404"),
        ("expect", "holds \"error\""),
        ("output", "`id`"),
        ("folder", "needs the name of a file"),
    ] {
        assert_contains(run.error(task).await, words);
    }
    assert_eq!(run.task("allowed").await.state(), State::Succeeded);
    assert_eq!((rig.read("in/a.csv"), files(&rig, "in")), ("earlier".into(), vec!["a.csv".into()]));
}

/// More is sent than the system's buffers hold, so the task has begun to write by then.
#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_leaves_the_earlier_file_and_nothing_else() {
    let rig = Rig::new().await;
    let (url, sent) = serve("content-length: 999999999", &vec![0; 64 << 20], true);
    rig.write("in/a.csv", "earlier");
    let yaml = format!("tasks: {{ a: {{ http: {{ url: '{url}', save: in/a.csv }} }} }}");
    let run = rig.start(&yaml, &[]).await;
    sent.await.unwrap();
    assert_eq!((rig.read("in/a.csv"), files(&rig, "in").len()), ("earlier".into(), 2));
    rig.queue.cancel(run.id).await.unwrap();
    assert_eq!(rig.queue.wait(run.id).await.unwrap().state(), State::Cancelled);
    assert_eq!((rig.read("in/a.csv"), files(&rig, "in")), ("earlier".into(), vec!["a.csv".into()]));
}
