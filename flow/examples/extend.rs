//! Adds a task type, an alert channel, a resource store and a data source, and runs a workflow that
//! uses all four.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use workchain::{Failure, Queue, State};
use workchain_flow::{
    Alert, AlertChannel, Bound, Canceller, Connection, DataSource, Dialect, Flow, OnRow,
    ResourceStore, Task, TaskType, Template, Url, async_trait,
};

const WORKFLOW: &str = r#"
sources: { mirror: "echo://" }
tasks:
  fetch:
    resources: [{ from: "motto:///haste makes waste", as: motto }]
    shell: cp "$WORKCHAIN_SCRATCH/motto" motto.txt
  count: { needs: fetch, words: motto.txt, outputs: words }
  store: { needs: count, sql: { source: mirror, query: "select ${words}" }, outputs: echoed }
alerts:
  - { on: success, append: report.txt, message: "the motto has ${echoed} words" }
"#;

/// Counts the words of a file.
#[derive(Deserialize, JsonSchema)]
struct Words {
    file: Template,
}

impl TaskType for Words {
    const NAME: &'static str = "words";

    async fn run(self, task: &Task) -> Result<(), Failure> {
        let text = tokio::fs::read_to_string(task.path(&self.file)?).await?;
        task.set_output("words", &text.split_whitespace().count().to_string());
        Ok(())
    }
}

/// Adds the alert to a file.
#[derive(Deserialize, JsonSchema)]
struct Append(Template);

impl AlertChannel for Append {
    const NAME: &'static str = "append";

    async fn send(self, alert: Alert, task: &Task) -> Result<(), Failure> {
        let mut file =
            std::fs::OpenOptions::new().append(true).create(true).open(task.path(&self.0)?)?;
        Ok(std::io::Write::write_all(&mut file, format!("{}\n", alert.message).as_bytes())?)
    }
}

/// A resource whose content is its own path.
struct Motto;

#[async_trait]
impl ResourceStore for Motto {
    fn settings(&self) -> Option<&[&str]> {
        Some(&[])
    }

    async fn fetch(
        &self,
        from: &Url,
        _: &BTreeMap<String, String>,
        to: &Path,
    ) -> Result<(), Failure> {
        Ok(tokio::fs::write(to, from.path()[1..].replace("%20", " ")).await?)
    }
}

/// A database that answers each statement with its parameters, one to a row.
struct Echo;

#[async_trait]
impl DataSource for Echo {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn connect(&self, _: &str, _: &Path) -> Result<Box<dyn Connection>, Failure> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Connection for Echo {
    async fn run(
        &mut self,
        _: &str,
        params: &[Bound],
        on_row: Option<OnRow<'_>>,
    ) -> Result<u64, Failure> {
        if let Some(on_row) = on_row {
            params.iter().try_for_each(|param| {
                on_row(&["echoed".to_owned()], vec![Some(param.text.clone())])
            })?;
        }
        Ok(params.len() as u64)
    }

    fn canceller(&self) -> Canceller {
        Box::pin(async { Ok(()) })
    }
}

async fn report() -> anyhow::Result<String> {
    let flow = Flow::new()
        .task_type::<Words>()
        .alert_channel::<Append>()
        .resource_store(["motto"], Motto)
        .data_source(["echo"], Echo);
    let (folder, queue) = (tempfile::tempdir()?, Queue::temporary().await?);
    std::fs::write(folder.path().join("motto.yaml"), WORKFLOW)?;
    let receipt = queue
        .enqueue(flow.load(folder.path().join("motto.yaml"))?.chain(&BTreeMap::new())?)
        .await?;
    flow.worker(&queue).await?.run_until_idle().await?;
    anyhow::ensure!(queue.wait(receipt.run()).await?.state() == State::Succeeded, "the run failed");
    Ok(std::fs::read_to_string(folder.path().join("report.txt"))?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    print!("{}", report().await?);
    Ok(())
}

#[tokio::test]
#[cfg_attr(windows, ignore = "its first task needs bash")]
async fn all_four_additions_work() {
    assert_eq!(report().await.unwrap(), "the motto has 3 words\n");
}
