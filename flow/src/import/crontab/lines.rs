//! Reading the lines of a crontab as Vixie's cron, Debian's and cronie do.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::times::{self, Times};
use crate::import::NoteKind;
use crate::text::{Mistake, Span};

/// The `PATH` that cron gives a job.
pub(super) const PATH: &str = "/usr/bin:/bin";

const BLANKS: [char; 2] = [' ', '\t'];

/// The words that start a command, and are not programs.
const OF_THE_SHELL: [&str; 15] = [
    "case", "cd", "command", "eval", "exec", "export", "for", "if", "set", "source", "time",
    "trap", "ulimit", "umask", "while",
];

/// What is known of a crontab's form.
pub(super) enum Reading {
    /// It has no column for the user. Its owner is given if its path tells.
    User(Option<String>),
    System,
    /// It is read as a user's, unless a line seems to name a user.
    Unknown,
}

/// One line with times and a command.
pub(super) struct Job {
    pub line: usize,
    pub span: Span,
    pub times: Times,
    pub command: String,
    /// What follows the first `%`.
    pub input: String,
    pub settings: Settings,
    /// The comment just above it.
    pub description: String,
    pub notes: Vec<(NoteKind, String)>,
}

/// All but its command that decides how a job runs.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Settings {
    pub user: Option<String>,
    /// The variables that were set above it.
    pub variables: Rc<BTreeMap<String, Variable>>,
    /// It has the option `-n`.
    pub mails_only_failures: bool,
    /// It has the option `-s`.
    pub runs_singly: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Variable {
    pub value: String,
    pub line: usize,
}

impl Settings {
    /// The value of a variable, unless it is empty.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|it| it.value.as_str()).filter(|it| !it.is_empty())
    }
}

/// The jobs, or else the mistake of each line that has one. The lines end in line feeds.
pub(super) fn read(text: &str, reading: &Reading) -> Result<Vec<Job>, Vec<Mistake>> {
    let (mut jobs, mut mistakes, mut comments) = (Vec::new(), Vec::new(), Vec::new());
    let (mut variables, mut end) = (Rc::<BTreeMap<String, Variable>>::default(), 0);
    for (whole, number) in text.split('\n').zip(1..) {
        let line = whole.trim_start_matches(BLANKS);
        let span = end + whole.len() - line.len()..end + whole.len();
        end += whole.len() + 1;
        if let Some(comment) = line.strip_prefix('#') {
            comments.push(comment.trim_matches(['#', ' ', '\t']));
            continue;
        }
        let comments = std::mem::take(&mut comments);
        let read = match assignment(line) {
            _ if line.trim().is_empty() => continue,
            _ if line.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
                Err(Mistake::new("this is not text in UTF-8").help("save the file as UTF-8"))
            }
            Some(assignment) => assignment.map(|(name, value)| {
                let variable = Variable { value: value.to_owned(), line: number };
                Rc::make_mut(&mut variables).insert(name.to_owned(), variable);
            }),
            None => {
                let settings = Settings { variables: variables.clone(), ..Settings::default() };
                let job = job(line, (number, span.clone()), settings, reading);
                job.map(|job| jobs.push(Job { description: description(&comments), ..job }))
            }
        };
        mistakes.extend(read.err().map(|mistake| mistake.at(span)));
    }
    if mistakes.is_empty() { Ok(jobs) } else { Err(mistakes) }
}

/// The name and the value, if the line sets a variable. Either can be in quotes, and nothing in them
/// is expanded.
fn assignment(line: &str) -> Option<Result<(&str, &str), Mistake>> {
    let (name, value) = line.split_once('=')?;
    let (name, value) = (name.trim_end_matches(BLANKS), value.trim_matches(BLANKS));
    if name.split_once(BLANKS).is_some_and(|(first, _)| first == "export") {
        return Some(Err(Mistake::new("a crontab has no `export`").help("write `NAME=value`")));
    }
    let name = unquoted(name).filter(|_| !name.is_empty() && !name.contains(BLANKS))?;
    let Some(value) = unquoted(value) else {
        let mistake = Mistake::new("a value that starts with a quote must end at the next one");
        return Some(Err(mistake.help("put all of it in quotes, and any comment on its own line")));
    };
    let is_zone = name == "CRON_TZ" && !value.is_empty();
    Some(if is_zone { times::check("@daily", value) } else { Ok(()) }.map(|()| (name, value)))
}

fn unquoted(text: &str) -> Option<&str> {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            text[1..].strip_suffix(quote).filter(|it| !it.contains(quote))
        }
        _ => Some(text),
    }
}

/// Takes the first word off the text, and the blanks after it.
fn take_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    *text = rest.trim_start_matches(BLANKS);
    word
}

fn job(
    text: &str,
    (line, span): (usize, Span),
    mut settings: Settings,
    reading: &Reading,
) -> Result<Job, Mistake> {
    // With a `-` at its start, cronie keeps a job out of the system's log.
    let mut rest = text.strip_prefix('-').unwrap_or(text);
    if !rest.starts_with(|it: char| it.is_ascii_digit() || "*@~".contains(it)) {
        return Err(Mistake::new("this is not a job, a variable or a comment")
            .help("a job is one line: five times or a nickname such as `@daily`, and a command"));
    }
    let count = if rest.starts_with('@') { 1 } else { 5 };
    let fields = Vec::from_iter((0..count).map(|_| take_word(&mut rest)));
    if rest.is_empty() {
        return Err(Mistake::new("the line ends before its command")
            .help("give the minute, the hour, the day, the month, the weekday and a command"));
    }
    let seed = text.bytes().fold(0_u64, |seed, it| seed.wrapping_mul(31).wrapping_add(it.into()));
    let (times, note) = times::read(&fields, seed)?;
    if rest.starts_with(['*', '?']) {
        return Err(Mistake::new("there are more than five times").help("a crontab has no seconds"));
    }
    settings.user = user(&mut rest, reading)?;
    while rest.starts_with('-') {
        match take_word(&mut rest) {
            "-n" => settings.mails_only_failures = true,
            "-s" => settings.runs_singly = true,
            "-q" => {}
            other => return Err(Mistake::new(format!("cron has no option `{other}`"))),
        }
    }
    let (command, input) = command_and_input(rest);
    if command.is_empty() {
        return Err(Mistake::new("the line has no command"));
    }
    let (description, notes) = (String::new(), Vec::from_iter(note));
    Ok(Job { line, span, times, command, input, settings, description, notes })
}

/// The user of a job. It is taken off the rest of the line if it stands there.
fn user(rest: &mut &str, reading: &Reading) -> Result<Option<String>, Mistake> {
    let mut after = *rest;
    let word = take_word(&mut after);
    let is_name = word.starts_with(|it: char| it.is_alphanumeric() || it == '_')
        && word.chars().all(|it| it.is_alphanumeric() || "_-.@$".contains(it));
    let next = after.split(BLANKS).next().unwrap_or_default();
    let is_only_user = || word == "root" || (is_account(word) && !is_command(word));
    let may_be_user = || is_account(word) || !is_command(word);
    let may_follow_user = || next.contains(['/', '=', '[', '(']) || next == "." || is_command(next);
    match reading {
        Reading::User(owner) => Ok(owner.clone()),
        Reading::System if is_name && !after.is_empty() => {
            *rest = after;
            Ok(Some(word.to_owned()))
        }
        Reading::System => {
            Err(Mistake::new("a line of a system crontab has a user, and then a command")
                .help("if this crontab has no users, say `--form user`"))
        }
        Reading::Unknown if !is_name || after.is_empty() || next.starts_with('-') => Ok(None),
        Reading::Unknown if is_only_user() || (may_be_user() && may_follow_user()) => {
            Err(Mistake::new(format!("`{word}` could be a user or a program")).help(
                "say `--form system` if a user follows the times of each line, or else `--form user`",
            ))
        }
        Reading::Unknown => Ok(None),
    }
}

#[cfg(all(unix, not(fuzzing)))]
fn is_account(word: &str) -> bool {
    matches!(nix::unistd::User::from_name(word), Ok(Some(_)))
}

/// The fuzzer asks nothing of the machine, so that a finding repeats anywhere.
#[cfg(any(not(unix), fuzzing))]
fn is_account(_: &str) -> bool {
    false
}

/// Whether this machine has the account, and lacks its home folder.
pub(super) fn lacks_home(user: &str) -> bool {
    #[cfg(all(unix, not(fuzzing)))]
    return matches!(nix::unistd::User::from_name(user), Ok(Some(it)) if !it.dir.is_dir());
    #[cfg(any(not(unix), fuzzing))]
    {
        let _ = user;
        false
    }
}

/// The name of the account that imports the crontab.
pub(super) fn own_account() -> Option<String> {
    #[cfg(all(unix, not(fuzzing)))]
    return Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.name);
    #[cfg(any(not(unix), fuzzing))]
    None
}

fn is_command(word: &str) -> bool {
    let is_in = |folder: &str| std::path::Path::new(folder).join(word).is_file();
    let is_installed = || PATH.split(':').any(is_in) || which::which(word).is_ok();
    OF_THE_SHELL.contains(&word) || (!cfg!(fuzzing) && is_installed())
}

/// The first `%` ends the command, and each later one is a line break in its input. `\%` is a plain
/// `%`, and any other backslash stays, with the character after it.
fn command_and_input(text: &str) -> (String, String) {
    let (mut all, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '%' => all.push('\n'),
            '\\' => match letters.next() {
                Some('%') => all.push('%'),
                other => all.extend(['\\'].into_iter().chain(other)),
            },
            other => all.push(other),
        }
    }
    let (command, input) = all.split_once('\n').unwrap_or((&all, ""));
    let line_end = if input.is_empty() || input.ends_with('\n') { "" } else { "\n" };
    let trimmed = command.trim_end_matches(BLANKS);
    // A backslash makes the blank after it part of a word.
    let command = if trimmed.ends_with('\\') { command } else { trimmed };
    (command.to_owned(), format!("{input}{line_end}"))
}

/// The comments that describe a job. Those are the ones after any legend of the fields, and any line
/// that is turned off.
fn description(comments: &[&str]) -> String {
    let is_prose = |comment: &&&str| {
        let words = Vec::from_iter(comment.split_whitespace());
        let is_time =
            |word: &&str| word.chars().all(|it| it.is_ascii_digit() || "*/,-".contains(it));
        comment.contains(char::is_alphabetic)
            && !comment.starts_with(['@', '|', '*'])
            && !comment.contains('=')
            && !words.iter().take(2).all(is_time)
            && !words.contains(&"dow")
    };
    let count = comments.iter().rev().take_while(is_prose).count();
    comments[comments.len() - count..].join(" ").replace(char::is_control, " ")
}
