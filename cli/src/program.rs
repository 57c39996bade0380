//! Telling a program from a line for the shell, and finding out early that a program is missing.

use anyhow::{Result, bail};
use workchain_flow::Added;

/// Gives the command these words: a program and its arguments, or one line for the shell.
/// `may_exist_later` lets a program pass that is not there now.
pub fn set_words(added: &mut Added, words: Vec<String>, may_exist_later: bool) -> Result<()> {
    let Some(program) = words.first().filter(|word| !word.trim().is_empty()) else {
        bail!("the command is empty");
    };
    let mut variables = added.environment.iter().flatten();
    let is_path = |name: &str| name == "PATH" || cfg!(windows) && name.eq_ignore_ascii_case("PATH");
    let path = variables.rfind(|(name, _)| is_path(name)).map(|(_, path)| path.into());
    let is_found =
        which::which_in(program, path.or_else(|| std::env::var_os("PATH")), &added.dir).is_ok();
    let is_for_shell =
        |character: char| character.is_whitespace() || "|&;<>$`*".contains(character);
    let is_shell_line = words.len() == 1 && program.contains(is_for_shell) && !is_found;
    // With no environment of its own, it is looked for on the worker's path.
    if !(is_found || is_shell_line || may_exist_later || added.environment.is_none()) {
        match added.dir.join(program).is_file() {
            true if program.contains('/') => bail!("`{program}` is not executable"),
            true => bail!("there is no program `{program}` on the path; write `./{program}`"),
            false if program.contains(' ') => {
                bail!("there is no program `{program}`; give a line for the shell as one argument")
            }
            false => bail!("there is no program `{program}`"),
        }
    }
    (added.words, added.is_shell_line) = (words, is_shell_line);
    Ok(())
}

/// Checks what a command is to be called.
pub fn name(typed: &str) -> Result<String> {
    if typed.trim().is_empty() || typed.contains(char::is_control) {
        bail!("a name is one line of text");
    }
    Ok(typed.to_owned())
}
