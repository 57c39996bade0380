//! A test queue whose one handler does what the test says for each label, and keeps a log.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use workchain::testing::TestQueue;

use super::*;

pub fn job(label: &str) -> Work {
    Work::named("job").label(label)
}

/// One work for each word.
pub fn jobs(labels: &str) -> Vec<Work> {
    labels.split(' ').map(job).collect()
}

type Running = Pin<Box<dyn Future<Output = Result<Value, Failure>> + Send>>;
type Script = Arc<dyn Fn(Context) -> Running + Send + Sync>;

#[derive(Debug, Clone)]
pub struct Call {
    pub label: String,
    pub input: Value,
    pub attempt: u32,
    pub at: SystemTime,
    pub slot: Option<SystemTime>,
}

pub struct Rig {
    pub queue: TestQueue,
    pub worker: Option<Worker>,
    pub began: SystemTime,
    scripts: Arc<Mutex<HashMap<String, Script>>>,
    calls: watch::Sender<Vec<Call>>,
}

impl std::ops::Deref for Rig {
    type Target = TestQueue;

    fn deref(&self) -> &TestQueue {
        &self.queue
    }
}

impl Rig {
    /// With no worker yet, on the store that is under test.
    pub async fn idle() -> Self {
        Self::idle_on(store_under_test().as_deref()).await
    }

    /// For a test about SQLite itself.
    pub async fn idle_on_file() -> Self {
        Self::idle_on(None).await
    }

    pub async fn on_file() -> Self {
        let mut rig = Self::idle_on_file().await;
        rig.start().await;
        rig
    }

    pub async fn idle_on(server: Option<&str>) -> Self {
        let queue = match server {
            Some(url) => TestQueue::on(url).await.unwrap(),
            None => TestQueue::new().await.unwrap(),
        };
        Self {
            began: queue.now(),
            queue,
            worker: None,
            scripts: Arc::default(),
            calls: watch::Sender::default(),
        }
    }

    pub async fn new() -> Self {
        let mut rig = Self::idle().await;
        rig.start().await;
        rig
    }

    /// A worker for the kinds `job` and `other`.
    pub fn builder(&self) -> WorkerBuilder {
        let (scripts, calls) = (self.scripts.clone(), self.calls.clone());
        let handler = move |ctx: Context, input: Value| async move {
            let label = ctx.label().to_owned();
            let script = scripts.lock().unwrap().get(&label).cloned();
            let call = Call {
                label,
                input,
                attempt: ctx.attempt(),
                at: ctx.now(),
                slot: ctx.scheduled_for(),
            };
            calls.send_modify(|calls| calls.push(call));
            match script {
                Some(script) => script(ctx).await,
                None => Ok(Value::Null),
            }
        };
        self.queue
            .worker()
            .concurrency(16)
            .handle_named("job", handler.clone())
            .handle_named("other", handler)
    }

    pub async fn start(&mut self) {
        self.start_with(|builder| builder).await;
    }

    pub async fn start_with(&mut self, options: impl FnOnce(WorkerBuilder) -> WorkerBuilder) {
        self.worker = Some(options(self.builder()).start().await.unwrap());
        self.drain().await.unwrap();
    }

    pub async fn stop(&mut self) {
        self.worker.take().unwrap().shutdown().await.unwrap();
    }

    pub async fn crash(&mut self) {
        self.queue.crash().await.unwrap();
        self.worker = None;
    }

    pub fn on<F>(
        &self,
        label: &str,
        script: impl FnOnce(Context) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        self.scripts
            .lock()
            .unwrap()
            .insert(label.into(), Arc::new(move |ctx| Box::pin(script.clone()(ctx))));
    }

    pub fn outputs(&self, label: &str, output: Value) {
        self.outputs_after(label, Duration::ZERO, output);
    }

    pub fn outputs_after(&self, label: &str, length: Duration, output: Value) {
        self.on(label, move |ctx| async move {
            if !length.is_zero() {
                ctx.sleep(length).await?;
            }
            Ok(output)
        });
    }

    pub fn succeeds(&self, label: &str) {
        self.outputs(label, Value::Null);
    }

    pub fn takes(&self, label: &str, length: Duration) {
        self.outputs_after(label, length, Value::Null);
    }

    /// For good.
    pub fn fails(&self, label: &str) {
        self.on(label, |_| async { Err(Verdict::fail("no good").into()) });
    }

    pub fn fails_after(&self, label: &str, length: Duration) {
        self.on(label, move |ctx| async move {
            ctx.sleep(length).await?;
            Err(Verdict::fail("no good").into())
        });
    }

    /// Each attempt fails, and may be retried.
    pub fn errs(&self, label: &str) {
        self.on(label, |_| async { Err("try again".into()) });
    }

    /// The handler ignores any stop, and succeeds when the latch is opened. Nothing can drain
    /// until then.
    pub fn hangs(&self, label: &str) -> Latch {
        let latch = Latch::default();
        let waiting = latch.clone();
        self.on(label, |_| async move {
            waiting.opened().await;
            Ok(json!("late"))
        });
        latch
    }

    /// Enqueues, and drains.
    pub async fn run(&self, chain: impl Into<Chain>) -> Receipt {
        let receipt = self.enqueue(chain).await.unwrap();
        self.drain().await.unwrap();
        receipt
    }

    pub async fn pass(&self, length: Duration) {
        self.advance(length).await.unwrap();
    }

    pub async fn started(&self, label: &str) {
        self.calls
            .subscribe()
            .wait_for(|calls| calls.iter().any(|call| call.label == label))
            .await
            .unwrap();
    }

    pub fn calls(&self, label: &str) -> Vec<Call> {
        self.calls.borrow().iter().filter(|call| call.label == label).cloned().collect()
    }

    /// The input of the latest call.
    pub fn input(&self, label: &str) -> Value {
        self.calls(label).pop().unwrap_or_else(|| panic!("{label} never ran")).input
    }

    /// When each call began, in seconds from the start of the test.
    pub fn times(&self, label: &str) -> Vec<u64> {
        self.calls(label)
            .iter()
            .map(|call| call.at.duration_since(self.began).unwrap().as_secs())
            .collect()
    }

    /// The labels in the order in which they were called.
    pub fn order(&self) -> String {
        self.calls.borrow().iter().map(|call| call.label.as_str()).collect::<Vec<_>>().join(" ")
    }

    pub async fn all(&self, filter: impl Into<Filter>) -> Vec<WorkInfo> {
        self.list(Listing::new(filter).limit(usize::MAX)).await.unwrap().to_vec()
    }

    pub async fn labels(&self, filter: impl Into<Filter>) -> String {
        self.all(filter).await.iter().map(WorkInfo::label).collect::<Vec<_>>().join(" ")
    }

    /// Like `A:succeeded B:blocked`, for all work in the order of ids. It checks the file too.
    pub async fn states(&self) -> String {
        self.check().await.unwrap();
        let state =
            |work: &WorkInfo| if work.is_stopping() { "stopping" } else { work.state().as_str() };
        let all = self.all(Filter::all()).await;
        all.iter()
            .map(|work| format!("{}:{}", work.label(), state(work)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The latest work with this label.
    pub async fn id(&self, label: &str) -> WorkId {
        self.all(Filter::all()).await.iter().rfind(|work| work.label() == label).unwrap().id()
    }

    pub async fn work(&self, label: &str) -> WorkDetail {
        self.get(self.id(label).await).await.unwrap().unwrap()
    }

    pub async fn parents(&self, label: &str) -> String {
        self.labels(Filter::all().ids(self.work(label).await.parents().iter().copied())).await
    }

    pub async fn why_not(&self, label: &str) -> Vec<Waiting> {
        self.why(self.id(label).await).await.unwrap()
    }

    pub async fn run_state(&self, receipt: Receipt) -> State {
        self.get_run(receipt.run()).await.unwrap().unwrap().state()
    }

    /// Cancels, and drains.
    pub async fn cancel_work(&self, label: &str) {
        self.cancel(self.id(label).await).await.unwrap();
        self.drain().await.unwrap();
    }

    /// Retries, and drains.
    pub async fn retry_work(&self, label: &str) -> Result<u64> {
        let revived = self.retry(self.id(label).await).await?;
        self.drain().await.map(|()| revived)
    }
}

/// Opens once, and stays open.
#[derive(Clone, Default)]
pub struct Latch(watch::Sender<bool>);

impl Latch {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }

    pub fn block_until_open(&self) {
        pollster::block_on(self.opened());
    }
}
