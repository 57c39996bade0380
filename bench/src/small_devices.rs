//! What matters on a small device: bytes written, the size of programs, and idle memory.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::contenders::{build, figure, run_in, scratch, target, three_digits};
use crate::flow;

/// For a folder on a disk that nothing else writes to, so that what the device itself gets can be counted too.
const QUIET_FOLDER: &str = "WORKCHAIN_BENCH_QUIET_FOLDER";
const ENQUEUES: u64 = 1000;
const COMMANDS: u64 = 200;

pub fn report() -> Result<()> {
    ["workchain", "raw"].into_iter().try_for_each(build)?;
    let program = flow::build()?;
    println!(
        "\n### Small devices\n\n| KB written | by the process | by the device |\n|---|--:|--:|"
    );
    for (contender, title) in [("workchain", "a lone enqueue"), ("raw", "the same in raw SQL")] {
        let folder = new_folder()?;
        let scenario = format!("enqueue-slowly:{ENQUEUES}");
        print_written(title, &folder, ENQUEUES, || {
            run_in(&folder, contender, &scenario, "full").map(drop)
        })?;
    }
    let folder = new_folder()?;
    let call = |words: &str| {
        let mut command = Command::new(&program);
        command.current_dir(&folder).args(["--db", "q.db"]).args(words.split(' '));
        // `add` stores the environment, so that must be the same everywhere.
        command.env_clear().env("PATH", "/usr/bin:/bin").env("FILLER", "x".repeat(2000));
        ensure!(
            command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(),
            "{words} failed"
        );
        Ok(())
    };
    print_written("`workchain add true`", &folder, COMMANDS, || {
        (0..COMMANDS).try_for_each(|_| call("add true"))
    })?;
    print_written("running that command", &folder, COMMANDS, || call("worker --until-idle -j 1"))?;

    let (with, without) = (small_program("queue")?, small_program("no-queue")?);
    let idle = |path: &Path| -> Result<f64> {
        let output = Command::new(path).arg(scratch()?.path().join("jobs.db")).output()?;
        figure(&serde_json::from_slice(&output.stdout)?, "resident")
    };
    println!(
        "\n| MiB | |\n|---|--:|\n| the `workchain` program | {} |",
        three_digits(mebibytes(&program)?)
    );
    println!(
        "| what the library adds to a program | {} |",
        three_digits(mebibytes(&with)? - mebibytes(&without)?)
    );
    println!(
        "| what an idle worker adds to its memory | {} |",
        three_digits(idle(&with)? - idle(&without)?)
    );
    Ok(())
}

fn new_folder() -> Result<TempDir> {
    std::env::var_os(QUIET_FOLDER).map_or_else(scratch, |folder| Ok(tempfile::tempdir_in(folder)?))
}

fn print_written(
    title: &str,
    folder: &TempDir,
    count: u64,
    act: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let read = || anyhow::Ok([written_by_children()?, written_to_device(folder.path())?]);
    let before = read()?;
    act()?;
    let after = read()?;
    let [process, device] =
        [0, 1].map(|it| three_digits((after[it] - before[it]) / count as f64 / 1000.0));
    println!(
        "| {title} | {process} | {} |",
        if std::env::var_os(QUIET_FOLDER).is_some() { &device } else { "–" }
    );
    Ok(())
}

/// Linux adds a child's counts to its parent's when it has ended. What was deleted before it was written does not count.
fn written_by_children() -> Result<f64> {
    let text = std::fs::read_to_string("/proc/self/io")?;
    let field = |name| {
        anyhow::Ok(text.lines().find_map(|it| it.strip_prefix(name)).context(name)?.parse::<f64>()?)
    };
    Ok(field("write_bytes: ")? - field("cancelled_write_bytes: ")?)
}

/// It includes the file system's own journal.
fn written_to_device(folder: &Path) -> Result<f64> {
    if std::env::var_os(QUIET_FOLDER).is_none() {
        return Ok(0.0);
    }
    Command::new("sync").arg("--file-system").arg(folder).status()?;
    // The device counts a write when it has ended.
    std::thread::sleep(Duration::from_millis(100));
    let number = Command::new("stat").args(["--format", "%Hd:%Ld"]).arg(folder).output()?.stdout;
    let counts = std::fs::read_to_string(format!(
        "/sys/dev/block/{}/stat",
        String::from_utf8(number)?.trim()
    ))?;
    Ok(counts.split_whitespace().nth(6).context("no count of sectors")?.parse::<f64>()? * 512.0)
}

/// As an application would build it: with cargo's own release settings, and stripped.
fn small_program(name: &str) -> Result<std::path::PathBuf> {
    build("small-program")?;
    let (built, stripped) =
        (target().join("release").join(name), target().join(format!("{name}-stripped")));
    ensure!(
        Command::new("strip").arg(built).arg("-o").arg(&stripped).status()?.success(),
        "strip failed"
    );
    Ok(stripped)
}

fn mebibytes(file: &Path) -> Result<f64> {
    Ok(file.metadata()?.len() as f64 / f64::from(1 << 20))
}
