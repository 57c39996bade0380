//! Finding a program. On Windows the standard library finds only `.exe` files, and looks in the
//! system's folder before the path.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub(super) const NO_BASH: &str =
    "install Git for Windows, which has bash, or use a `powershell` or `cmd` task";

/// `path` is the task's `PATH`, and `dir` its folder.
pub(crate) fn find(program: &Path, path: Option<&OsStr>, dir: &Path) -> Option<PathBuf> {
    let on_path =
        |name: &Path| which::which_in_all(name.to_owned(), path, dir).into_iter().flatten();
    if !cfg!(windows) || !is_unix_shell(program) {
        return on_path(program).next();
    }
    // Git's installer puts only its `cmd` folder on the path. The shell in its `bin` sets up the rest.
    let beside_git =
        on_path("git".as_ref()).filter_map(|git| Some(git.parent()?.parent()?.to_owned()));
    let usual = [("ProgramFiles", "Git"), ("LOCALAPPDATA", r"Programs\Git")];
    let usual = usual
        .into_iter()
        .filter_map(|(root, git)| Some(Path::new(&std::env::var_os(root)?).join(git)));
    let of_git =
        beside_git.chain(usual).map(|git| git.join("bin").join(program).with_extension("exe"));
    of_git
        .filter(|shell| shell.is_file())
        .chain(on_path(program).filter(|shell| !is_of_wsl(shell)))
        .next()
}

pub(super) fn is_unix_shell(program: &Path) -> bool {
    ["bash", "sh", "bash.exe", "sh.exe"]
        .iter()
        .any(|name| program.as_os_str().eq_ignore_ascii_case(name))
}

/// That bash runs in Linux, where it has neither the task's paths nor its variables.
fn is_of_wsl(shell: &Path) -> bool {
    let folder = shell.parent().and_then(Path::file_name).unwrap_or_default();
    ["System32", "WindowsApps"].iter().any(|name| folder.eq_ignore_ascii_case(name))
}
