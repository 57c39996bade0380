//! Notes that warn the user when the stored tasks differ from what the file says now.

use std::path::Path;

use anyhow::Result;
use workchain::{DefinitionInfo, Queue, RunInfo};
use workchain_flow::operations::Time;
use workchain_flow::{Changes, native_quoted};

use crate::app::App;

/// Prints a note if the file or the definition has changed since the run was stored.
pub async fn note_if_run_outdated(app: &App, queue: &Queue, run: &RunInfo) -> Result<()> {
    let (id, Changes { file, definition, .. }) = (run.id(), Changes::since_run(queue, run).await?);
    let stored = run.definition().map_or(0, |(_, version)| version);
    // The suggested run must have the same logical time.
    let at =
        run.scheduled_for().map(|at| format!(" --at {}", Time::from(at).0)).unwrap_or_default();
    let start = |workflow: &str| app.command(format_args!("run {}{at}", native_quoted(workflow)));
    let (cause, remedy) = match (file, definition) {
        (Some((own, changed)), None) => (differs(&changed), start(&own.to_string_lossy())),
        (Some((own, changed)), Some((name, _))) => {
            (differs(&changed), format!("{} && {}", deploy(app, &own), start(&name)))
        }
        (None, Some((name, current))) if current != stored => {
            (format!("{name} is at version {current}, which differs"), start(&name))
        }
        (None, _) => return Ok(()),
    };
    app.out.note(format_args!(
        "note: {cause} from what will run, which is run {id} as it was stored; to use the new text: {remedy}"
    ));
    Ok(())
}

/// Prints a note if the file has changed since the current version was deployed.
pub async fn note_if_definition_outdated(
    app: &App,
    queue: &Queue,
    saved: &DefinitionInfo,
) -> Result<()> {
    if let Some((own, changed)) = Changes::since_deploy(queue, saved).await?.file {
        app.out.note(format_args!(
            "note: {} from what will run, which is version {} of {}; to use the new text: {}",
            differs(&changed),
            saved.version(),
            saved.name(),
            deploy(app, &own)
        ));
    }
    Ok(())
}

fn differs(file: &Path) -> String {
    format!("{} differs", file.display())
}

fn deploy(app: &App, file: &Path) -> String {
    app.command(format_args!("deploy {}", native_quoted(&file.to_string_lossy())))
}
