//! A workflow's text in the editor. The browser keeps the text, and sends it with each change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use workchain_flow::{Input, Mistake, Source};

use crate::app::App;
use crate::refusal::{Refusal, Result};

/// The version that a text began as. It gives the folder, and the files that the text includes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Base {
    pub name: String,
    pub version: u32,
}

/// A text to check, and at most one change to make first.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DraftRequest {
    pub text: String,
    pub base: Option<Base>,
    pub edit: Option<Edit>,
    /// The task whose fields to give. Without it, they are the workflow's.
    pub task: Option<String>,
}

/// One change. It rewrites nothing else in the text.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Edit {
    Add {
        #[serde(rename = "type")]
        task_type: String,
        /// A task for the new one to need.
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
    /// Gives a field what was typed into it. Nothing removes its key.
    Set {
        task: Option<String>,
        key: String,
        value: String,
    },
}

/// A text as an editor shows it.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Draft {
    pub text: String,
    pub tasks: Vec<DraftTask>,
    /// The task that `fields` are of.
    pub task: Option<String>,
    pub fields: Vec<Field>,
    /// The first 20. With none, it can be saved.
    pub problems: Vec<Problem>,
}

/// A task of a text that need not be valid.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct DraftTask {
    pub name: String,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    pub needs: Vec<String>,
}

/// One key of a task or of the workflow.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Field {
    pub key: String,
    pub description: String,
    /// `line`, `text`, `list` (an item on each line), `choice` or `yaml`.
    pub input: &'static str,
    pub choices: Vec<String>,
    pub value: String,
    pub required: bool,
}

/// One thing that is wrong.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    pub message: String,
    pub help: Option<String>,
    /// Set if it is in a file that the text includes.
    pub file: Option<String>,
    pub line: usize,
    pub column: usize,
    pub task: Option<String>,
    pub key: Option<String>,
}

pub(crate) async fn source_of(app: &App, text: &str, base: Option<&Base>) -> Result<Source> {
    Ok(match base {
        Some(Base { name, version }) => super::source(app, name, *version).await?.with_text(text),
        None => Source::new(
            std::path::absolute(app.folder.join("untitled.yaml")).map_err(Refusal::internal)?,
            text,
        ),
    })
}

impl Edit {
    /// Returns the task to show, if that is another now.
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
        let source = source_of(app, &request.text, request.base.as_ref()).await?;
        app.compute(move |app| {
            let (mut draft, mut task) = (app.flow.draft(&request.text), request.task);
            if let Some(edit) = &request.edit {
                task = edit
                    .apply(&mut draft)
                    .map_err(|mistake| Refusal::invalid("edit", mistake))?
                    .or(task);
            }
            let tasks = draft.tasks();
            let task = task.filter(|name| tasks.iter().any(|task| task.name == *name));
            let view = |task: workchain_flow::DraftTask| DraftTask {
                name: task.name,
                task_type: task.task_type,
                needs: task.needs,
            };
            Ok(Self {
                text: draft.text().to_owned(),
                tasks: tasks.into_iter().map(view).collect(),
                fields: draft
                    .fields(task.as_deref())
                    .into_iter()
                    .flatten()
                    .map(Field::from)
                    .collect(),
                problems: problems(app, &draft, source.with_text(draft.text()))?,
                task,
            })
        })
        .await?
    }
}

fn problems(app: &App, draft: &workchain_flow::Draft, source: Source) -> Result<Vec<Problem>> {
    let own = source.path().to_owned();
    let problems = match app.flow.load_source(source) {
        Ok(_) => return Ok(Vec::new()),
        Err(workchain_flow::Error::InvalidWorkflow(problems)) => problems,
        Err(error) => return Err(Refusal::from(error).of("text")),
    };
    let view = |(problem, (task, key)): (&workchain_flow::Problem, _)| Problem {
        message: problem.message().to_owned(),
        help: problem.help().map(str::to_owned),
        file: (problem.path() != own).then(|| problem.path().display().to_string()),
        line: problem.place().0,
        column: problem.place().1,
        task,
        key,
    };
    Ok(problems.iter().zip(draft.locate(problems.iter())).map(view).collect())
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
