//! A folder, a test queue and a worker; and a web server that answers as the test says.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use workchain::State;
use workchain::testing::TestQueue;
use workchain::{Listing, RunId, WorkInfo, Worker};
pub use workchain_flow::Flow;
use workchain_flow::{Plan, Role, Start, Workflow, outputs_of};

pub struct Rig {
    pub worker: Option<Worker>,
    pub queue: TestQueue,
    pub folder: tempfile::TempDir,
}

pub struct Run<'a> {
    rig: &'a Rig,
    pub id: RunId,
}

impl Rig {
    pub async fn new() -> Self {
        let queue = TestQueue::new().await.unwrap();
        let worker =
            Flow::new().worker(&queue).await.unwrap().concurrency(8).start().await.unwrap();
        Self { worker: Some(worker), queue, folder: tempfile::tempdir().unwrap() }
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    pub fn load(&self, yaml: &str) -> Workflow {
        Flow::new().load(self.write("w.yaml", yaml)).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Enqueues, and does not wait.
    pub async fn start(&self, yaml: &str, params: &[(&str, &str)]) -> Run<'_> {
        let params =
            params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.at(self.queue.enqueue(self.load(yaml).chain(&params).unwrap()).await.unwrap().run())
    }

    pub fn at(&self, id: RunId) -> Run<'_> {
        Run { rig: self, id }
    }

    pub async fn run_with(&self, yaml: &str, params: &[(&str, &str)]) -> Run<'_> {
        let run = self.start(yaml, params).await;
        self.queue.drain().await.unwrap();
        self.queue.check().await.unwrap();
        run
    }

    pub async fn run(&self, yaml: &str) -> Run<'_> {
        self.run_with(yaml, &[]).await
    }

    pub async fn plan(&self, yaml: &str, start: &Start) -> workchain_flow::Result<Plan> {
        Flow::new().plan(Some(&self.queue), &self.load(yaml), start).await
    }

    pub async fn run_plan(&self, plan: &Plan) -> Run<'_> {
        let run = self.queue.enqueue(plan.chain()).await.unwrap().run();
        self.queue.drain().await.unwrap();
        self.queue.check().await.unwrap();
        self.at(run)
    }

    pub async fn pass(&self, seconds: u64) {
        self.queue.advance(Duration::from_secs(seconds)).await.unwrap();
    }

    /// A named pipe in the folder, by which a task says that it has got somewhere.
    pub fn pipe(&self, name: &str) -> impl Future<Output = String> + use<> {
        let path = self.folder.path().join(name);
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        async { tokio::fs::read_to_string(path).await.unwrap() }
    }
}

impl Run<'_> {
    pub async fn tasks(&self) -> Vec<WorkInfo> {
        let all = self.rig.queue.list(Listing::new(self.id).limit(usize::MAX)).await.unwrap();
        all.into_iter().filter(|work| Role::of(work) != Role::Plumbing).collect()
    }

    pub async fn task(&self, name: &str) -> WorkInfo {
        self.tasks()
            .await
            .into_iter()
            .rfind(|task| task.label() == name)
            .unwrap_or_else(|| panic!("there is no task {name}"))
    }

    pub async fn state(&self) -> State {
        self.rig.queue.get_run(self.id).await.unwrap().unwrap().state()
    }

    /// Like `a:succeeded b:skipped`.
    pub async fn states(&self) -> String {
        self.tasks()
            .await
            .iter()
            .map(|task| format!("{}:{}", task.label(), task.state()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub async fn succeeded(self) -> Self {
        assert_eq!(self.state().await, State::Succeeded, "{:?}", self.tasks().await);
        self
    }

    pub async fn log(&self, name: &str) -> String {
        let log = self.rig.queue.log(self.task(name).await.id(), 0, u64::MAX).await.unwrap();
        String::from_utf8_lossy(&log).into_owned()
    }

    pub async fn outputs(&self, name: &str) -> BTreeMap<String, String> {
        let task = self.task(name).await;
        assert_eq!(task.state(), State::Succeeded, "{task:?}");
        outputs_of(&self.rig.queue.outputs([task.id()]).await.unwrap()[0])
    }

    /// Like `a=1 b=2`.
    pub async fn shown_outputs(&self, name: &str) -> String {
        self.outputs(name)
            .await
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub async fn error(&self, name: &str) -> String {
        self.task(name).await.error().unwrap_or_else(|| panic!("{name} has no error")).to_owned()
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, words: &str) {
    assert!(text.as_ref().contains(words), "{words:?} is not in:\n{}", text.as_ref());
}

#[track_caller]
pub fn server(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run this under .ci/servers"))
}

/// Gives each answer in turn, and the last one from then on.
pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Web {
    /// Each answer is a status, any headers on further lines, and after `|` the body.
    pub fn new(answers: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, requests) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Arc::<Mutex<Vec<String>>>::default(),
        );
        let (answers, seen): (Vec<String>, _) =
            (answers.iter().map(|it| it.to_string()).collect(), requests.clone());
        std::thread::spawn(move || {
            for (count, stream) in listener.incoming().enumerate() {
                let (mut stream, mut request) = (BufReader::new(stream.unwrap()), String::new());
                while stream.read_line(&mut request).unwrap() > 0 && !request.ends_with("\r\n\r\n")
                {
                }
                let length = request
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: "))
                    .map_or(0, |it| it.parse().unwrap());
                stream.by_ref().take(length).read_to_string(&mut request).unwrap();
                seen.lock().unwrap().push(request);
                let answer = &answers[count.min(answers.len() - 1)];
                let (head, body) = answer.split_once('|').unwrap_or((answer, ""));
                let head = head.replacen('\n', " X\n", 1).replace('\n', "\r\n");
                let _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    pub fn bodies(&self) -> Vec<serde_json::Value> {
        self.requests()
            .iter()
            .map(|request| serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap())
            .collect()
    }
}
