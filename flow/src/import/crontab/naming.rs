//! Naming jobs after what their commands run.

use std::collections::{HashMap, HashSet};

use crate::import::export::unique;
use crate::run::looks_secret;

/// Commands that only prepare for another, or decide whether it runs.
const PREPARING: [&str; 14] = [
    ".", "[", "[[", "cd", "command", "export", "if", "set", "sleep", "source", "test", "ulimit",
    "umask", "which",
];

/// Programs that run the program or the script which follows.
const RUNNING: [&str; 22] = [
    "bash", "chronic", "dash", "env", "exec", "flock", "ionice", "java", "nice", "node", "nohup",
    "perl", "php", "python", "ruby", "run-one", "setsid", "sh", "sudo", "then", "time", "timeout",
];

const MAX_CHARS: usize = 40;

/// A different name for each command. Commands that run the same program are told apart by an
/// argument, or else by a number.
pub(super) fn names(commands: &[&str]) -> Vec<String> {
    let all = Vec::from_iter(commands.iter().map(|command| words(command)));
    let (mut programs, mut arguments) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for (program, words) in &all {
        *programs.entry(program).or_default() += 1;
        for word in HashSet::<&String>::from_iter(words) {
            *arguments.entry((program, word)).or_default() += 1;
        }
    }
    let (mut taken, mut counts) = (HashSet::new(), HashMap::<_, usize>::new());
    let mut names = Vec::new();
    for (program, words) in &all {
        let is_telling = |word: &&String| arguments.get(&(program, word)) < programs.get(program);
        let wanted = match words.iter().find(is_telling) {
            Some(word) => format!("{program}-{word}"),
            None => program.clone(),
        };
        let count = counts.entry(wanted.clone()).or_default();
        *count += 1;
        let numbered = if *count == 1 { wanted } else { format!("{wanted}-{count}") };
        names.push(unique(&numbered, &mut taken));
    }
    names
}

/// The name of the command's main program, and of each of its plain arguments.
fn words(command: &str) -> (String, Vec<String>) {
    let simple = command.split([';', '&', '|', '(', ')', '{', '}']).map(|part| {
        let words = part.split(['<', '>', '#']).next().unwrap_or_default().split_whitespace();
        words.map(|word| word.trim_matches(['"', '\'']))
    });
    for mut words in simple {
        let mut follows_flock = false;
        let program = words.find(|word| {
            let name = word.rsplit('/').next().unwrap_or_default();
            let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
            let is_option = word.starts_with('-') || word.contains('=');
            let is_amount = word.trim_end_matches(['s', 'm', 'h']).parse::<f64>().is_ok();
            let is_variable = word.starts_with('$') && !word.contains('/');
            if is_option || is_amount || is_variable {
                return false;
            }
            let is_lock_file = std::mem::replace(&mut follows_flock, name == "flock");
            !is_lock_file && !RUNNING.contains(&name)
        });
        let is_main = |word: &&str| !PREPARING.contains(word);
        if let Some(program) = program.filter(is_main).and_then(stem) {
            let arguments = words.filter_map(argument).filter(|_| !has_secret(command));
            return (program, arguments.collect());
        }
    }
    ("job".into(), Vec::new())
}

/// The name of an argument, which for a URL is that of its host. What may be a password has none.
fn argument(word: &str) -> Option<String> {
    let url = url::Url::parse(word).ok();
    let word = url.as_ref().and_then(url::Url::host_str).unwrap_or(word);
    let is_plain =
        !word.contains(['=', '@', '$', ':']) && (!word.starts_with('-') || word.starts_with("--"));
    stem(word).filter(|name| is_plain && !name.contains(|it: char| it.is_ascii_digit()))
}

/// Whether the command seems to have a password or a token in its text.
pub(super) fn has_secret(command: &str) -> bool {
    let is_secret = |before: &str, word: &str| {
        let (name, value) = match (word.split_once('='), word.split_once(": ")) {
            (_, Some(header)) if ["-H", "--header"].contains(&before) => header,
            (Some(assignment), _) => assignment,
            _ if before.starts_with("--") && !word.starts_with('-') => (before, word),
            _ => ("", word),
        };
        let name = name.trim_start_matches('-').replace('-', "_");
        let is_password = name.eq_ignore_ascii_case("authorization")
            || (["-u", "--user"].contains(&before) && word.contains(':'))
            || (command.contains("mysql") && word.starts_with("-p") && word.len() > 2)
            || (command.contains("sshpass -p") && before == "-p")
            || (command.contains("redis-cli") && before == "-a");
        !value.contains('$') && (is_password || looks_secret(&name, value))
    };
    let words = shlex::split(command).unwrap_or_default();
    let befores = [""].into_iter().chain(words.iter().map(String::as_str));
    befores.zip(&words).any(|(before, word)| is_secret(before, word))
}

/// The last part of a path without its ending, as it can stand in a file's name.
fn stem(path: &str) -> Option<String> {
    let name = path.trim_end_matches('/').rsplit('/').next()?;
    let parts = name.rsplit_once('.').filter(|(stem, end)| !stem.is_empty() && end.len() <= 4);
    let name = parts.map_or(name, |(stem, _)| stem);
    let name = String::from_iter(name.to_lowercase().chars().take(MAX_CHARS));
    let parts = name.split(|it: char| !it.is_alphanumeric() && it != '_');
    let name = Vec::from_iter(parts.filter(|part| !part.is_empty())).join("-");
    name.contains(char::is_alphabetic).then_some(name)
}
