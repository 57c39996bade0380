//! `workchain graph`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context as _, Result};
use workchain_flow::operations::LinkedTask;
use workchain_flow::{Flow, Workflow};

use crate::app::{App, Exit};
use crate::draw::{self, Vertex};
use crate::target::{Target, definition, is_file};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A workflow file, the name of a deployed workflow, or the id of a run
    #[arg(value_name = "FILE|NAME|RUN")]
    subject: String,
    /// The format of the drawing
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Mermaid,
    Dot,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let (flow, name) = (Flow::new(), &self.subject);
        let graph = if is_file(name) {
            of_workflow(&flow.load(name)?)
        } else if let Ok(id) = name.parse() {
            of_run(app, id).await?
        } else {
            let queue = app.open_to_read().await?;
            let workflow =
                flow.deployed(&queue, name, definition(&queue, name).await?.version()).await?;
            of_workflow(&workflow.with_context(|| {
                format!("a program has defined `{name}`; give the id of one of its runs")
            })?)
        };
        let drawing = match self.format {
            Format::Text => draw::terminal(&graph),
            Format::Mermaid => draw::mermaid(&graph),
            Format::Dot => draw::dot(&graph),
        };
        app.out.json_or_line(&graph, drawing).map(|()| Exit::Done)
    }
}

fn of_workflow(workflow: &Workflow) -> Vec<Vertex> {
    let tasks = workflow.tasks();
    tasks
        .map(|task| Vertex {
            name: task.name.into(),
            task_type: task.task_type.into(),
            state: None,
            needs: task.needs.into(),
        })
        .collect()
}

async fn of_run(app: &App, id: i64) -> Result<Vec<Vertex>> {
    let queue = app.open_to_read().await?;
    let run = Target::find(&queue, id, None).await?.run;
    let tasks = app.operations(&queue).run_graph(run.id()).await?;
    let indexes = HashMap::<_, usize>::from_iter(tasks.iter().map(|it| it.task.id).zip(0..));
    let vertex = |LinkedTask { task, needs, .. }| {
        // The order of the ids depends on which container happened to start first.
        let needs = BTreeSet::from_iter(needs.iter().filter_map(|need| indexes.get(need).copied()));
        Vertex {
            name: task.name,
            task_type: task.task_type,
            state: Some(task.state),
            needs: needs.into_iter().collect(),
        }
    };
    Ok(tasks.into_iter().map(vertex).collect())
}
