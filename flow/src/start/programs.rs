//! Finding the programs that a task would start and that this machine lacks.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::run::{PYTHON, find_program};
use crate::text::Node;

/// Words after which bash expects a command.
const BEFORE_COMMAND: [&str; 11] =
    ["!", "{", "do", "elif", "else", "exec", "if", "then", "time", "until", "while"];
const BUILT_INS: &str = ". : [ [[ } alias break builtin case cd command continue declare dirs disown done echo esac eval \
    exit export false fi for function getopts hash jobs kill let local mapfile popd printf pushd pwd read readarray \
    readonly return select set shift shopt source test trap true type typeset ulimit umask unset wait";

/// Each missing program, with a sentence about it. `spec` has its values filled in, and `path` is the task's `PATH`.
pub(super) fn missing(
    task_type: &str,
    spec: &Value,
    dir: &Path,
    path: Option<&str>,
) -> Vec<(String, String)> {
    let spec = Node::from_json(spec);
    let programs = match (task_type, spec.key().trim_start().strip_prefix("#!")) {
        ("command", _) => Vec::from_iter(spec.items().first().map(|word| word.key().to_owned())),
        ("python", _) => vec![spec.get("interpreter").map_or(PYTHON, Node::key).to_owned()],
        ("shell", Some(rest)) if !rest.lines().next().is_some_and(|it| it.contains("sh")) => {
            Vec::from_iter(rest.split_whitespace().next().map(str::to_owned))
        }
        ("shell", _) => ["bash".to_owned()].into_iter().chain(commands_in(spec.key())).collect(),
        ("java", _) if std::env::var_os("JAVA_HOME").is_none() => vec!["java".into()],
        ("powershell", _) if !cfg!(windows) => vec!["pwsh".into()],
        ("cmd", _) => vec!["cmd".into()],
        _ => Vec::new(),
    };
    let path = path.map(Into::into).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    // A relative folder on the path counts from the folder of the task.
    let path = std::env::join_paths(std::env::split_paths(&path).map(|it| dir.join(it))).ok();
    let is_missing = |program: &String| {
        !program.contains(['<', '$'])
            && find_program(program.as_ref(), path.as_deref(), dir).is_none()
    };
    let with_sentence = |program: String| {
        let sentence = match program.contains('/') && dir.join(&program).is_file() {
            true => format!("`{program}` is not executable"),
            false => format!("there is no program `{program}`"),
        };
        (program, sentence)
    };
    programs.into_iter().filter(is_missing).map(with_sentence).collect()
}

/// The plain words that a bash script runs as commands. It stops where the script could change what a word means.
fn commands_in(script: &str) -> BTreeSet<String> {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let word = r#"(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\{[^}]*\}|\$?\(\([^)]*\)\)|=\([^)]*\)|[<>]&|&>|[^\s;&|()'"\\])+"#;
        Regex::new(&format!(r"(?s)#[^\n]*|\\\n|\(\s*\)|{word}|[\n;&|()]")).ok()
    });
    let tokens =
        Vec::from_iter(TOKEN.iter().flat_map(|it| it.find_iter(script)).map(|it| it.as_str()));
    let is_function = |word: &str| {
        tokens.windows(2).any(|pair| {
            pair == ["function", word]
                || (pair[0] == word && pair[1].starts_with('(') && pair[1].len() > 1)
        })
    };
    let (mut commands, mut expects_command, mut is_in_test) = (BTreeSet::new(), true, false);
    for &token in &tokens {
        is_in_test = (is_in_test || token == "[[") && token != "]]";
        let changes_meaning =
            expects_command && [".", "source", "case", "alias", "eval"].contains(&token);
        match token {
            _ if changes_meaning || token.starts_with("PATH=") || token.contains("<<") => break,
            _ if is_in_test || token.starts_with('#') || token == "\\\n" => {}
            "\n" | ";" | "&" | "|" | "(" => expects_command = true,
            // The body of a function follows.
            _ if token.starts_with('(') && !token.starts_with("((") => expects_command = true,
            _ if !expects_command || BEFORE_COMMAND.contains(&token) || token.contains('=') => {}
            word => {
                expects_command = false;
                let is_plain = word.chars().all(|it| it.is_alphanumeric() || "_-+./".contains(it));
                // After a `cd`, a relative path would count from elsewhere.
                let is_moved =
                    word.contains('/') && tokens.iter().any(|it| ["cd", "pushd"].contains(it));
                if is_plain
                    && !is_moved
                    && !BUILT_INS.split(' ').any(|it| it == word)
                    && !is_function(word)
                {
                    commands.insert(word.to_owned());
                }
            }
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_words_that_bash_would_run_are_taken_for_programs() {
        for (script, expected) in [
            ("A=1 one -x 2>&1 | two 'x; no' \"y | no\" && three \\\n  no", "one three two"),
            ("rows=$(one < a)\nfiles=(no no)\n# no\nif two; then echo; fi", "one two"),
            ("greet() { one; }\ngreet\nfor no in a b; do two \"$no\"; done", "one two"),
            ("[[ -e a && no ]] || one\nn=$((no + 1)); \"$tool\" no", "one"),
            ("one\ncat <<END\nno\nEND", "cat one"),
            ("one; . venv/bin/activate; no", "one"),
            ("cd a && ./no", ""),
        ] {
            assert_eq!(Vec::from_iter(super::commands_in(script)).join(" "), expected, "{script}");
        }
    }
}
