//! The server that `.ci/servers` has started.

use std::sync::{Arc, Mutex};

pub use workchain::postgres::Url;
pub use workchain::postgres::tokio_postgres::{Client, IsolationLevel};

pub use crate::support::*;

pub fn url() -> String {
    std::env::var("WORKCHAIN_TEST_POSTGRES").expect("run it under .ci/servers")
}

pub async fn rig() -> Rig {
    Rig::idle_on(Some(&url())).await
}

pub fn schema(queue: &Queue) -> String {
    queue.address().parse::<Url>().unwrap().schema().unwrap().to_owned()
}

/// With the password, which its address lacks.
pub fn url_of(queue: &Queue) -> String {
    format!("{}?schema={}", url(), schema(queue))
}

/// The application's own connection, with its tables in the queue's schema.
pub async fn client(queue: &Queue) -> Client {
    let client = url().parse::<Url>().unwrap().connect().await.unwrap();
    client.batch_execute(&format!("SET search_path = {}", schema(queue))).await.unwrap();
    client
}

pub async fn count(client: &Client, sql: &str) -> i64 {
    client.query_one(sql, &[]).await.unwrap().get(0)
}

/// A queue on the real clock, and three more handles that each write as another machine would.
pub async fn machines() -> (Queue, [Queue; 3]) {
    let first = Queue::builder().temporary_on(&url()).await.unwrap();
    let url = url_of(&first);
    let open =
        async || Queue::builder().durability(Durability::ProcessCrash).open(&url).await.unwrap();
    let others = [open().await, open().await, open().await];
    (first, others)
}

/// What handlers on any of them have noted.
pub type Notes<T> = Arc<Mutex<Vec<T>>>;

pub async fn start_all<F>(
    machines: &[Queue],
    concurrency: usize,
    handler: impl FnOnce(Context, Value) -> F + Clone + Send + Sync + 'static,
) -> Vec<Worker>
where
    F: Future<Output = Result<Value, Failure>> + Send + 'static,
{
    let mut workers = Vec::new();
    for (number, queue) in machines.iter().enumerate() {
        let worker =
            queue.worker().concurrency(concurrency).condition(format!("machine {number}"), true);
        workers.push(worker.handle_named("job", handler.clone()).start().await.unwrap());
    }
    workers
}

pub fn on_machine(number: usize, work: Work) -> Work {
    work.requires(format!("machine {number}"))
}

/// Turns a hang into a failure.
pub async fn unless_hung<T>(waiting: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(secs(100), waiting).await.expect("what was waited for never came")
}
