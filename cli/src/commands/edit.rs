//! `workchain edit`.

use anyhow::{Context as _, Result, bail};
use workchain::{Condition, Queue, State, Updated, Work, WorkDetail, WorkId};
use workchain_flow::Added;

use crate::app::{App, Exit};
use crate::editor::Editor;
use crate::output::one_line;
use crate::program;
use crate::signals::Signals;
use crate::target::{Target, find};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The run id that `add` printed. With only --priority, it can be the id of any waiting task
    #[arg(value_name = "RUN", value_parser = crate::target::id)]
    id: i64,
    /// The name under which lists show the command
    #[arg(long, value_parser = program::name)]
    name: Option<String>,
    /// The new priority. A higher number starts first
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The new command, written as for `add`. If you give no command and no option, $VISUAL or
    /// $EDITOR opens the current one
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<String>,
}

impl Arguments {
    pub async fn run(self, app: &App) -> Result<Exit> {
        let queue = app.open().await?;
        let target = Target::find(&queue, self.id, None).await?;
        let (run, id) = (target.run.id(), target.one_task(&queue).await?.id());
        let task = waiting(&queue, id).await?;
        match self.priority {
            Some(priority) if self.command.is_empty() && self.name.is_none() => {
                apply(&queue, id, |work| work.priority(priority)).await?;
            }
            _ => {
                let old = Added::of(&queue, &task).await?.with_context(|| {
                    format!("run {run} is not a command that was added, so only its --priority can be changed")
                })?;
                let has_no_change = self.command.is_empty() && self.name.is_none();
                let editor = has_no_change.then(Editor::find).transpose()?;
                // The pause keeps the old command from starting meanwhile, and no signal may skip its end.
                let _signals = Signals::catch()?;
                let hold = app.operations(&queue).hold_for_edit(run).await?;
                if editor.is_some() && hold.is_some() {
                    app.out.note(format_args!("note: run {run} is on hold until the editor ends"));
                }
                let changed = self.change(&queue, id, old, editor).await;
                if let Some(hold) = hold {
                    app.operations(&queue).end_hold(hold).await?;
                }
                changed?;
            }
        }
        let report = app.operations(&queue).run_report(&find(&queue, run).await?).await?;
        let line = format_args!("edited run {run} ({})", one_line(&report.run.name));
        app.out.json_or_line(&report, line).map(|()| Exit::Done)
    }

    async fn change(
        &self,
        queue: &Queue,
        id: WorkId,
        old: Added,
        editor: Option<Editor>,
    ) -> Result<()> {
        let (task, mut new) = (waiting(queue, id).await?, old.clone());
        let words = match editor {
            Some(editor) => tokio::task::block_in_place(|| words_from(&editor, &old))?,
            None => self.command.clone(),
        };
        let unsaved = format!("`{}` is not saved", one_line(&words.join(" ")));
        let stored = waiting(queue, id).await.context(unsaved.clone())?;
        if Added::of(queue, &stored).await?.is_some_and(|now| now.words != old.words) {
            bail!("{unsaved}, since another edit has changed the command meanwhile");
        }
        if !words.is_empty() {
            // The program may be on another machine, or an earlier task may create it.
            let has_group = task.requires().iter().any(|it| matches!(it, Condition::Named { .. }));
            program::set_words(&mut new, words, has_group || task.state() == State::Blocked)
                .context(unsaved)?;
        }
        let follows_text = task.label() == old.name();
        let name = self.name.clone().or_else(|| follows_text.then(|| new.name()));
        apply(queue, id, |work| {
            let work = name.iter().fold(new.rewrite(&task, work), Work::label);
            self.priority.into_iter().fold(work, Work::priority)
        })
        .await
    }
}

/// The words that the user has saved, or none if they are the same as before.
fn words_from(editor: &Editor, old: &Added) -> Result<Vec<String>> {
    let text = old.line();
    let edited = editor.edit(&text)?;
    if edited == text.trim() {
        return Ok(Vec::new());
    }
    let words = shlex::split(&edited).filter(|words| !words.is_empty() && !old.is_shell_line);
    // A program with arguments becomes a shell line only if the new text needs the shell.
    // PowerShell would not read these quotes.
    let is_program = |words: &Vec<String>| {
        cfg!(windows)
            || shlex::try_join(words.iter().map(String::as_str)).is_ok_and(|it| it == edited)
    };
    Ok(words.filter(is_program).unwrap_or_else(|| vec![edited]))
}

async fn waiting(queue: &Queue, id: WorkId) -> Result<WorkDetail> {
    let task = queue.get(id).await?.with_context(|| format!("task {id} has been pruned"))?;
    match task.state() {
        State::Enqueued | State::Blocked => Ok(task),
        State::Running => bail!(
            "task {id} of run {} has started, and only one that waits can be edited",
            task.run()
        ),
        _ => bail!(
            "task {id} of run {} has finished, and only one that waits can be edited",
            task.run()
        ),
    }
}

async fn apply(queue: &Queue, id: WorkId, change: impl FnMut(Work) -> Work) -> Result<()> {
    if queue.edit(id, change).await? == Updated::TooLate {
        bail!("task {id} has finished meanwhile, so nothing is changed");
    }
    Ok(())
}
