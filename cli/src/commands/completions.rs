//! `workchain completions`.

use anyhow::Result;

use crate::app::{App, Exit};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Arguments {
    pub fn run(self, app: &App) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut <super::Arguments as clap::CommandFactory>::command(),
            "workchain",
            &mut script,
        );
        app.out.bytes(&script);
        Ok(Exit::Done)
    }
}
