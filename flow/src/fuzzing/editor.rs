//! The changes that an editor makes to a workflow's text.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::Value;

use super::{FLOW, problems_of};
use crate::text::{Mistake, parse_yaml, same_word};
use crate::{Draft, Input};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| FLOW.schema());

/// An input has three parts between `¦`: a workflow, three characters that choose a change, a task
/// and a field, and the text that is typed. Each character counts from `0`.
pub(super) fn check(input: &str) {
    let mut parts = input.splitn(3, '¦');
    let [text, choices, typed] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let mut choices = choices.bytes().map(|byte| usize::from(byte.wrapping_sub(b'0')));
    let [change, task, other] = std::array::from_fn(|_| choices.next().unwrap_or_default());
    let mut draft = Draft::new(SCHEMA.clone(), text);
    let before = draft.text().to_owned();
    let Ok(value) = read(&before) else { return };
    // A file with two spellings of `tasks` does not say which of them to change.
    let keys = value.as_object().into_iter().flat_map(|entries| entries.keys());
    if keys.filter(|key| same_word(key, "tasks")).count() > 1 {
        return;
    }
    let mut names = names_of(&draft);
    // The choice `0` is the workflow itself.
    let nth = |place: usize| names.iter().nth((place % (names.len() + 1)).checked_sub(1)?).cloned();
    let outcome = match (change % 8, nth(task), nth(other)) {
        (1, Some(task), _) => draft.rename_task(&task, typed).map(|()| {
            names.remove(&task);
            names.insert(typed.trim().to_owned());
        }),
        (2, Some(task), _) => draft.remove_task(&task).map(|()| _ = names.remove(&task)),
        (3, ..) => draft.add_task("shell").map(|name| assert!(names.insert(name))),
        (4, Some(task), Some(other)) => (draft.connect(&other, &task))
            .map(|()| only_key_differs(&value, &draft, Some(&task), "needs")),
        (5, Some(task), Some(other)) => (draft.disconnect(&other, &task))
            .map(|()| only_key_differs(&value, &draft, Some(&task), "needs")),
        (6, ..) => {
            let problems = problems_of(&before);
            let places = draft.locate(problems.iter().flatten());
            assert_eq!(places.len(), problems.iter().flatten().count());
            drop((draft.name(), draft.schedule_alone()));
            Ok(())
        }
        (_, task, _) => set(&mut draft, &value, task.as_deref(), other, typed),
    };
    let after = draft.text();
    if outcome.is_err() {
        return assert_eq!(after, before, "a refused change has changed the text");
    }
    assert!(read(after).is_ok(), "{after}");
    assert_eq!(names_of(&draft), names, "{after}");
    let is_json = |text| serde_json::from_str::<Value>(text).is_ok();
    assert!(is_json(after) || !is_json(&before), "{after}");
}

fn read(text: &str) -> Result<Value, Mistake> {
    parse_yaml(text, &mut 0).map(|root| root.to_json())
}

fn names_of(draft: &Draft) -> BTreeSet<String> {
    draft.tasks().into_iter().map(|task| task.name).collect()
}

/// Sets the field at this place of the form. A text then reads back as it was typed.
fn set(
    draft: &mut Draft,
    before: &Value,
    task: Option<&str>,
    place: usize,
    typed: &str,
) -> Result<(), Mistake> {
    let fields = draft.fields(task)?;
    let field = &fields[place % fields.len()];
    draft.set(task, &field.key, typed)?;
    only_key_differs(before, draft, task, field.key.split('.').next().unwrap());
    if matches!(field.input, Input::Line | Input::Text) && !typed.trim().is_empty() {
        let again = draft.fields(task).unwrap().into_iter().find(|it| it.key == field.key);
        assert_eq!(again.unwrap().value, typed.replace("\r\n", "\n"), "{}", draft.text());
    }
    Ok(())
}

fn only_key_differs(before: &Value, draft: &Draft, task: Option<&str>, key: &str) {
    let rest = |mut whole: Value| {
        let owner = match task {
            Some(task) => {
                let mut entries = whole.as_object_mut().unwrap().iter_mut();
                &mut entries.find(|(key, _)| same_word(key, "tasks")).unwrap().1[task]
            }
            None => &mut whole,
        };
        // A task that has no keys gets its first.
        let mut entries = owner.as_object().cloned().unwrap_or_default();
        entries.retain(|name, _| !same_word(name, key));
        *owner = entries.into();
        whole
    };
    assert_eq!(rest(read(draft.text()).unwrap()), rest(before.clone()), "{}", draft.text());
}
