//! `workchain check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use workchain_flow::{Error, Flow, Problem, counted};

use crate::app::{App, Exit};
use crate::target::Params;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The workflow files to check
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    params: Params,
}

impl Arguments {
    pub fn run(self, app: &App) -> Result<Exit> {
        let (flow, mut problems) = (Flow::new(), Vec::new());
        for file in &self.files {
            match flow.load_given(file, self.params.names()) {
                Ok(workflow) => app.out.line(format_args!(
                    "{} is valid: {}",
                    file.display(),
                    counted(workflow.tasks().len(), "task")
                )),
                Err(error) => {
                    let error = anyhow::Error::from(error);
                    match error.downcast_ref() {
                Some(Error::InvalidWorkflow(all)) => problems.extend(all.iter().map(as_json)),
                _ => problems.push(json!({ "file": file.to_string_lossy(), "message": format!("{error:#}") })),
            }
                    app.out.error(&error);
                }
            }
        }
        if app.out.is_json {
            app.out.json(&json!({ "valid": problems.is_empty(), "problems": problems }))?;
        }
        Ok(if problems.is_empty() { Exit::Done } else { Exit::Refused })
    }
}

fn as_json(problem: &Problem) -> Value {
    let (line, column) = problem.place();
    json!({ "file": problem.path().to_string_lossy(), "line": line, "column": column, "message": problem.message(), "help": problem.help() })
}
