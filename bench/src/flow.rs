//! The `workchain` program on workflow files: beside `xargs`, as files grow, and under a flood of output.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::contenders::{Samples, scratch, target, three_digits};

const ROUNDS: usize = 7;
const AT_ONCE: &str = "4";

pub fn report() -> Result<()> {
    let program = build()?;
    println!(
        "| 1,000 tasks, {AT_ONCE} at a time | workchain, ms | xargs -P, ms | ratio |\n|---|--:|--:|--:|"
    );
    for (task, peer) in [("command: [true]", "true"), ("shell: 'true'", "bash -c true")] {
        let (yaml, xargs) =
            (tasks(1000, |_| task.into()), format!("seq 1000 | xargs -P {AT_ONCE} -n 1 {peer}"));
        compare(
            &format!("`{task}`"),
            || run(&program, &yaml),
            || time(Command::new("sh").args(["-c", &xargs])),
        )?;
    }

    println!("\n| | 10,000 tasks, ms | 1,000 tasks, ms | ratio |\n|---|--:|--:|--:|");
    let link = |place: usize| match place {
        0 => "command: [echo, '#{setValue(first=1)}'], outputs: first".to_owned(),
        _ => format!(
            "needs: t{}, command: [echo, '#{{setValue(n=${{first}})}}'], outputs: n",
            place - 1
        ),
    };
    let [wide, long] = [&(|_| "command: [true]".into()) as &dyn Fn(usize) -> String, &link]
        .map(|task| [10_000, 1000].map(|count| tasks(count, task)));
    compare(
        "check a chain",
        || call(&program, "check", &long[0]),
        || call(&program, "check", &long[1]),
    )?;
    compare("run, side by side", || run(&program, &wide[0]), || run(&program, &wide[1]))?;
    compare(
        "run a chain that passes outputs on",
        || run(&program, &long[0]),
        || run(&program, &long[1]),
    )?;

    println!(
        "\nMost memory of the worker while a task prints 1 GiB: {} MiB",
        three_digits(flood(&program)?)
    );
    Ok(())
}

pub fn build() -> Result<PathBuf> {
    let root = target().join("../..");
    let built = Command::new(env!("CARGO"))
        .current_dir(&root)
        .args(["build", "--release", "--locked", "--quiet", "--bin", "workchain"])
        .status()?;
    ensure!(built.success(), "the program does not build");
    Ok(root.join("target/release/workchain"))
}

fn tasks(count: usize, task: impl Fn(usize) -> String) -> String {
    (0..count).fold("tasks:\n".into(), |yaml, place| {
        yaml + &format!("  t{place}: {{ {} }}\n", task(place))
    })
}

/// In turns, so that a slow spell of the machine falls on both.
fn compare(
    name: &str,
    first: impl Fn() -> Result<f64>,
    second: impl Fn() -> Result<f64>,
) -> Result<()> {
    let (mut firsts, mut seconds) = (Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        firsts.push(first()?);
        seconds.push(second()?);
    }
    let ratio = firsts
        .median()
        .zip(seconds.median())
        .map(|(first, second)| first / second)
        .context("no samples")?;
    println!("| {name} | {} | {} | {ratio:.1} |", firsts.show(), seconds.show());
    Ok(())
}

/// The whole command, on a new queue with default settings. It exits with 0 only if every task succeeded.
fn run(program: &Path, yaml: &str) -> Result<f64> {
    call(program, &format!("run --concurrency {AT_ONCE}"), yaml)
}

fn call(program: &Path, words: &str, yaml: &str) -> Result<f64> {
    let folder = scratch()?;
    std::fs::write(folder.path().join("w.yaml"), yaml)?;
    time(
        Command::new(program)
            .current_dir(folder.path())
            .args(words.split(' '))
            .args(["w.yaml", "--db", "q.db"]),
    )
}

fn time(command: &mut Command) -> Result<f64> {
    Command::new("sync").status()?;
    let began = Instant::now();
    ensure!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}

/// One line with no end, beside a secret to mask. A later task reads its parent's peak.
fn flood(program: &Path) -> Result<f64> {
    let folder = scratch()?;
    let peak = folder.path().join("peak");
    let yaml = format!(
        "secrets: [HOME]
tasks:
  flood: {{ shell: head -c 1G /dev/zero | tr '\\0' x }}
  pause: {{ needs: flood, wait: 1s }}
  peak: {{ needs: pause, shell: 'grep VmHWM /proc/$PPID/status > {}' }}",
        peak.display()
    );
    run(program, &yaml)?;
    let kibibytes: f64 =
        std::fs::read_to_string(peak)?.split_whitespace().nth(1).context("no figure")?.parse()?;
    Ok(kibibytes / 1024.0)
}
