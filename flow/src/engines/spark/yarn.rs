//! An application on YARN, through the `yarn` program, which knows the cluster's settings and logins.

use workchain::Failure;

use crate::engines::arguments::program;
use crate::engines::{failed, going};
use crate::run::{RemoteState, Task};

/// `None` if YARN does not know the application.
async fn ask(task: &Task, words: &[&str]) -> Result<Option<String>, Failure> {
    let (yarn, words) = (program(task, "HADOOP_HOME", "yarn"), [&["application"], words].concat());
    match task.client().await?.answer(yarn, words).await {
        Err(error) if error.to_string().contains("doesn't exist in RM") => Ok(None),
        answer => answer.map(Some),
    }
}

pub(super) async fn find(task: &Task, tag: &str) -> Result<Option<String>, Failure> {
    let list =
        ask(task, &["-list", "-appStates", "ALL", "-appTags", tag]).await?.unwrap_or_default();
    let mut first_words = list.lines().filter_map(|line| line.split_whitespace().next());
    Ok(first_words.find(|word| word.starts_with("application_")).map(str::to_owned))
}

pub(super) async fn poll(task: &Task, id: &str) -> Result<RemoteState, Failure> {
    let Some(report) = ask(task, &["-status", id]).await? else { return Ok(RemoteState::Gone) };
    let field = |name: &str| {
        report
            .lines()
            .find_map(|line| Some(line.trim_start().strip_prefix(name)?.strip_prefix(" :")?.trim()))
    };
    Ok(match (field("State").ok_or("the report of `yarn` has no state")?, field("Final-State")) {
        ("FINISHED", Some("SUCCEEDED")) => RemoteState::Succeeded,
        (state @ ("FINISHED" | "FAILED" | "KILLED"), end) => {
            failed(end.unwrap_or(state), field("Diagnostics"))
        }
        (state, _) => going(state),
    })
}

pub(super) async fn logs(task: &Task, id: &str) -> Result<(), Failure> {
    let words = ["logs", "-applicationId", id, "-am", "-1", "-log_files", "ALL"];
    task.client().await?.run(program(task, "HADOOP_HOME", "yarn"), words).await
}

pub(super) async fn kill(task: &Task, id: &str) -> Result<(), Failure> {
    ask(task, &["-kill", id]).await.map(drop)
}
