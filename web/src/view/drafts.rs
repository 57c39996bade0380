//! A workflow's text in the editor. The browser keeps the text, and sends it with each change.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use workchain_flow::operations::Time;
use workchain_flow::{DraftTask, Error, Input, Mistake, Source, Workflow};

use super::definitions::UNTITLED;
use super::{NEXT_SLOTS, file_name};
use crate::app::App;
use crate::error::{ApiError, Result};

/// The deployed version that a text is based on. It supplies the workflow's folder, and the files
/// that the text includes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Base {
    pub name: String,
    pub version: u32,
}

/// A workflow's text to check, and optionally one edit to make first.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DraftRequest {
    pub text: String,
    pub base: Option<Base>,
    /// The name of the file that the text came from. A workflow without a `name` is named after it.
    pub file: Option<String>,
    pub edit: Option<Edit>,
    /// The task whose form fields to return. Without it, the workflow's own fields are returned.
    pub task: Option<String>,
}

/// One edit to a workflow's text. The rest of the text is not changed.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Edit {
    Add {
        #[serde(rename = "type")]
        task_type: String,
        /// A task that the new task will need.
        after: Option<String>,
    },
    Remove {
        task: String,
    },
    Rename {
        task: String,
        to: String,
    },
    Connect {
        from: String,
        to: String,
    },
    Disconnect {
        from: String,
        to: String,
    },
    /// Sets a field to the text that the user typed. An empty text removes the field's key.
    Set {
        task: Option<String>,
        key: String,
        value: String,
    },
}

/// A workflow's text, with what an editor shows about it.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Draft {
    pub text: String,
    /// The name that the workflow would be deployed under, if the text can be read.
    pub name: Option<String>,
    /// The name to give the workflow's file.
    pub file: String,
    /// The next five times at which the workflow's schedule would start a run.
    pub next_slots: Vec<Time>,
    pub tasks: Vec<DraftTask>,
    /// The task that `fields` belong to.
    pub task: Option<String>,
    pub fields: Vec<Field>,
    /// The first 20 problems. If there are none, the text can be saved.
    pub problems: Vec<Problem>,
}

/// A form field for one key of a task or of the workflow.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Field {
    pub key: String,
    pub description: String,
    /// The kind of input: `line`, `text`, `list` (one item on each line), `choice` or `yaml`.
    pub input: &'static str,
    pub choices: Vec<String>,
    pub value: String,
    pub required: bool,
}

/// One problem in a workflow's text.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    pub message: String,
    pub help: Option<String>,
    /// The included file that has the problem, if it is not in the text itself.
    pub file: Option<String>,
    pub line: usize,
    pub column: usize,
    pub task: Option<String>,
    pub key: Option<String>,
}

pub(crate) async fn source_of(
    app: &App,
    text: &str,
    base: Option<&Base>,
    file: Option<&str>,
) -> Result<Source> {
    let source = match base {
        Some(Base { name, version }) => super::source(app, name, *version).await?,
        None => Source::new(
            std::path::absolute(app.folder.join(UNTITLED)).map_err(ApiError::internal)?,
            "",
        ),
    };
    match file {
        None => Ok(source.with_text(text)),
        Some(file) if Path::new(file).file_name().is_some_and(|name| name == file) => {
            Ok(source.with_file(file, text))
        }
        Some(_) => Err(ApiError::invalid("file", "give its name alone, with no folder")),
    }
}

pub(crate) async fn refuse_if_taken(app: &App, field: &str, name: &str) -> Result<()> {
    let why =
        format!("there is a definition {name:?} already; choose another name, or edit that one");
    app.queue.definition(name).await?.map_or(Ok(()), |_| Err(ApiError::conflict(field, why)))
}

/// Refuses a save under this name if it would overwrite a version that the client has not seen.
pub(crate) async fn refuse_if_stale(app: &App, name: &str, base: Option<&Base>) -> Result<()> {
    let Some(base) = base.filter(|base| base.name == name) else {
        return refuse_if_taken(app, "name", name).await;
    };
    match super::saved(app, name).await?.version {
        current if current == base.version => Ok(()),
        current => Err(ApiError::conflict(
            "base",
            format_args!(
                "{name:?} has gone from version {} to {current} since this was opened; download your text, and open it again",
                base.version
            ),
        )),
    }
}

impl Edit {
    /// Applies the edit, and returns the task to show if that has changed.
    fn apply(
        &self,
        draft: &mut workchain_flow::Draft,
    ) -> std::result::Result<Option<String>, Mistake> {
        match self {
            Self::Add { task_type, after } => {
                let name = draft.add_task(task_type)?;
                after.iter().try_for_each(|after| draft.connect(after, &name))?;
                return Ok(Some(name));
            }
            Self::Rename { task, to } => {
                return draft.rename_task(task, to).map(|()| Some(to.trim().into()));
            }
            Self::Remove { task } => draft.remove_task(task)?,
            Self::Connect { from, to } => draft.connect(from, to)?,
            Self::Disconnect { from, to } => draft.disconnect(from, to)?,
            Self::Set { task, key, value } => draft.set(task.as_deref(), key, value)?,
        }
        Ok(None)
    }
}

impl Draft {
    pub(crate) async fn of(app: &Arc<App>, request: DraftRequest) -> Result<Self> {
        let base = request.base.clone();
        let source = source_of(app, &request.text, base.as_ref(), request.file.as_deref()).await?;
        let (mut view, draft, workflow) =
            app.compute(move |app| Self::read(app, request, source)).await??;
        if let Some(workflow) = workflow {
            view.problems.extend(save_problem(app, &draft, &workflow, base.as_ref()).await?);
        }
        Ok(view)
    }

    /// Builds the part of the view that does not need to read the queue.
    fn read(
        app: &App,
        request: DraftRequest,
        source: Source,
    ) -> Result<(Self, workchain_flow::Draft, Option<Workflow>)> {
        let (mut draft, mut task) = (app.flow.draft(&request.text), request.task);
        if let Some(edit) = &request.edit {
            task = edit.apply(&mut draft).map_err(|it| ApiError::invalid("edit", it))?.or(task);
        }
        let (tasks, source) = (draft.tasks(), source.with_text(draft.text()));
        let task = task.filter(|name| tasks.iter().any(|task| task.name == *name));
        let (workflow, problems) = match app.flow.load_source(source.clone()) {
            Ok(workflow) => (Some(workflow), Vec::new()),
            Err(Error::InvalidWorkflow(problems)) => (None, located(&problems, &draft, &source)),
            Err(error) => return Err(ApiError::from(error).of("text")),
        };
        let scheduled = workflow.clone().or_else(|| {
            app.flow.load_source(source.clone().with_text(&draft.schedule_alone()?)).ok()
        });
        let slots = scheduled.iter().flat_map(|it| it.slots_after(app.queue.now()));
        let view = Self {
            text: draft.text().to_owned(),
            name: workflow.as_ref().map(|workflow| workflow.name().to_owned()),
            file: file_name(&source, draft.name().as_deref().unwrap_or("untitled")),
            next_slots: slots.take(NEXT_SLOTS).map(Time::from).collect(),
            tasks,
            fields: draft.fields(task.as_deref()).into_iter().flatten().map(Field::from).collect(),
            problems,
            task,
        };
        Ok((view, draft, workflow))
    }
}

fn located(
    problems: &workchain_flow::Problems,
    draft: &workchain_flow::Draft,
    source: &Source,
) -> Vec<Problem> {
    let view = |(problem, (task, key)): (&workchain_flow::Problem, _)| Problem {
        message: problem.message().to_owned(),
        help: problem.help().map(str::to_owned),
        file: (problem.path() != source.path()).then(|| problem.path().display().to_string()),
        line: problem.place().0,
        column: problem.place().1,
        task,
        key,
    };
    problems.iter().zip(draft.locate(problems.iter())).map(view).collect()
}

/// The reason why a save of this valid workflow would be refused, if there is one.
async fn save_problem(
    app: &App,
    draft: &workchain_flow::Draft,
    workflow: &Workflow,
    base: Option<&Base>,
) -> Result<Option<Problem>> {
    let mistake = match workflow.check_deploy(&app.queue).await {
        Err(Error::Invalid(mistake)) => mistake,
        Err(error) => return Err(error.into()),
        Ok(()) => match refuse_if_stale(app, workflow.name(), base).await {
            Ok(()) => return Ok(None),
            Err(api_error) if api_error.status.is_server_error() => return Err(api_error),
            Err(ApiError { error, reason, .. }) => {
                Mistake::new(reason.unwrap_or(error)).under("name")
            }
        },
    };
    let ((key, line), message) = (draft.place_of(&mistake), mistake.to_string());
    Ok(Some(Problem { message, help: None, file: None, line, column: 1, task: None, key }))
}

impl From<workchain_flow::Field> for Field {
    fn from(field: workchain_flow::Field) -> Self {
        let (input, choices) = match field.input {
            Input::Line => ("line", Vec::new()),
            Input::Text => ("text", Vec::new()),
            Input::List => ("list", Vec::new()),
            Input::Choice(choices) => ("choice", choices),
            _ => ("yaml", Vec::new()),
        };
        let workchain_flow::Field { key, description, value, is_required: required, .. } = field;
        Self { key, description, input, choices, value, required }
    }
}
