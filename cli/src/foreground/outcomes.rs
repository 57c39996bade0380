//! Printing how runs have ended, and the exit code for them all.

use anyhow::Result;
use serde::Serialize;
use workchain::{Queue, RunInfo};
use workchain_flow::operations::{Operations, RunReport};

use crate::app::{App, Exit};
use crate::report::headline;

pub struct Outcomes<'a> {
    app: &'a App,
    operations: Operations,
    is_one: bool,
    reports: Vec<RunReport>,
    exit: Exit,
}

#[derive(Serialize)]
struct Several {
    runs: Vec<RunReport>,
}

impl<'a> Outcomes<'a> {
    /// `is_one` says that the command line names just one run, whose JSON is then not put in a list.
    pub fn new(app: &'a App, queue: &Queue, is_one: bool) -> Self {
        Self {
            app,
            operations: app.operations(queue),
            is_one,
            reports: Vec::new(),
            exit: Exit::Done,
        }
    }

    /// Prints a line for the run now, or keeps its JSON for the end.
    pub async fn add(&mut self, run: &RunInfo) -> Result<()> {
        if self.app.out.is_json {
            self.reports.push(self.operations.run_report(run).await?);
        } else {
            self.app.out.line(headline(&self.operations, run).await?);
        }
        if self.exit == Exit::Done {
            self.exit = run.state().into();
        }
        Ok(())
    }

    /// The exit code is that of a failure if any run has failed or was cancelled.
    pub fn finish(self) -> Result<Exit> {
        match &self.reports[..] {
            _ if !self.app.out.is_json => {}
            [only] if self.is_one => self.app.out.json(only)?,
            _ => self.app.out.json(&Several { runs: self.reports })?,
        }
        Ok(self.exit)
    }
}
