//! The importers of crontabs and of DolphinScheduler's exports.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{FLOW, problems_in};
use crate::{CrontabForm, Imported, Source};

/// An input is an export, a crontab, or a task's type with its text after a `¦`.
pub(super) fn check(input: &str) {
    if let Some((task_type, text)) = input.split_once('¦') {
        FLOW.import(&export_with(task_type, text).to_string()).iter().for_each(|all| loads(all));
    } else if input.starts_with(['[', '{']) {
        FLOW.import(input).iter().for_each(|all| loads(all));
    } else {
        for form in [None, Some(CrontabForm::User), Some(CrontabForm::System)] {
            match FLOW.import_crontab("/crontab", input, form) {
                Ok(all) => loads(&all),
                Err(error) => drop(problems_in(error)),
            }
        }
    }
}

/// An export of one task. The text is its parameters in JSON, or else its script. With the type
/// `QUARTZ` the text is the schedule, and with `PARAM` it is the value of a parameter.
fn export_with(task_type: &str, text: &str) -> Value {
    let (task_type, params, quartz, value) = match (task_type, serde_json::from_str(text)) {
        ("QUARTZ", _) => ("SHELL", json!({ "rawScript": "true" }), text, "1"),
        ("PARAM", _) => ("SHELL", json!({ "rawScript": "echo ${v}" }), "0 0 0 * * ?", text),
        (_, Ok(params @ Value::Object(_))) => (task_type, params, "0 0 0 * * ?", "1"),
        _ => {
            let params = match task_type {
                "SQL" => json!({ "type": "POSTGRESQL", "datasource": 1, "sql": text }),
                "SWITCH" => {
                    json!({ "switchResult": { "dependTaskList": [{ "condition": text, "nextNode": 2 }] } })
                }
                _ => json!({ "rawScript": text }),
            };
            (task_type, params, "0 0 0 * * ?", "1")
        }
    };
    let globals = [("v", value, "VARCHAR"), ("a.b", "x", "VARCHAR"), ("n", "2", "INTEGER")].map(
        |(name, value, kind)| json!({ "prop": name, "value": value, "direct": "IN", "type": kind }),
    );
    json!({
        "processDefinition": { "code": 1, "name": "w", "globalParamList": globals },
        "processTaskRelationList": [{ "preTaskCode": 1, "postTaskCode": 2 }],
        "taskDefinitionList": [
            { "code": 1, "name": "a", "taskType": task_type, "taskParams": params },
            { "code": 2, "name": "b", "taskType": "SHELL", "taskParams": { "rawScript": "true" } },
        ],
        "schedule": { "crontab": quartz, "timezoneId": "UTC" },
    })
}

/// Each file has a plain name of its own, and is a valid workflow.
fn loads(all: &[Imported]) {
    let mut names = HashSet::new();
    for Imported { file_name, secret_files, .. } in all {
        assert!(names.insert(file_name.to_lowercase()), "two files are named {file_name}");
        for name in secret_files.keys().chain([file_name]) {
            assert_eq!(Path::new(name).file_name(), Some(name.as_ref()));
        }
    }
    // The files can include each other.
    let folder = (all.len() > 1).then(|| tempfile::tempdir().unwrap());
    let path =
        |name: &str| folder.as_ref().map_or(Path::new("/"), |folder| folder.path()).join(name);
    for file in all.iter().filter(|_| folder.is_some()) {
        std::fs::write(path(&file.file_name), &file.text).unwrap();
    }
    for file in all {
        if let Err(error) = FLOW.load_source(Source::new(path(&file.file_name), &file.text)) {
            panic!("an imported file does not load: {error}\n{}", file.text);
        }
    }
}
