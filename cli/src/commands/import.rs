//! `workchain import`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use workchain_flow::{CrontabForm, Flow, Imported, native_quoted};

use crate::app::{App, Exit};

const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A crontab, or a JSON file that DolphinScheduler 3 exported. `-` means standard input, as in
    /// `crontab -l | workchain import -`
    file: PathBuf,
    /// The folder to write the workflow files to
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// The form of the crontab. /etc/crontab and the files in /etc/cron.d have the system form
    #[arg(long)]
    form: Option<Form>,
    /// Replace existing files
    #[arg(long)]
    force: bool,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Form {
    /// Each line has the times and then the command
    User,
    /// Each line has a user name between the times and the command
    System,
}

impl Arguments {
    pub fn run(self, app: &App) -> Result<Exit> {
        let is_piped = self.file == Path::new("-");
        let origin = if is_piped { Path::new("standard input") } else { &self.file };
        let path = origin.display();
        let mut bytes = Vec::new();
        let mut read = |from: &mut dyn Read| from.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        let length = match is_piped {
            true => read(&mut io::stdin()),
            false => std::fs::File::open(&self.file).and_then(|mut file| read(&mut file)),
        };
        if length.with_context(|| format!("could not read {path}"))? as u64 > MAX_BYTES {
            bail!("{path} is over {} MiB", MAX_BYTES >> 20);
        }
        // A crontab can have any bytes in its comments, and each other line with such bytes is reported.
        let text = String::from_utf8_lossy(&bytes);
        let is_json = self.file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
            || text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '[']);
        let is_crontab = self.form.is_some() || !is_json;
        let form = self.form.map(|form| match form {
            Form::User => CrontabForm::User,
            Form::System => CrontabForm::System,
        });
        let all = match is_crontab {
            true => Flow::new().import_crontab(origin, &text, form)?,
            false => {
                let text =
                    str::from_utf8(&bytes).with_context(|| format!("could not read {path}"))?;
                Flow::new().import(text).with_context(|| format!("could not import {path}"))?
            }
        };
        self.write(&all)?;
        self.report(app, &all, is_crontab).map(|()| Exit::Done)
    }

    fn write(&self, all: &[Imported]) -> Result<()> {
        let secrets = BTreeMap::from_iter(all.iter().flat_map(|it| &it.secret_files));
        let workflows = || all.iter().map(|it| (&it.file_name, &it.text));
        for (name, text) in workflows().chain(secrets.clone()).filter(|_| !self.force) {
            let file = self.out.join(name);
            if file.exists() && std::fs::read_to_string(&file).ok().as_ref() != Some(text) {
                bail!(
                    "{} is there already, so nothing was written; `--force` replaces it",
                    file.display()
                );
            }
        }
        std::fs::create_dir_all(&self.out)
            .with_context(|| format!("could not make {}", self.out.display()))?;
        let failure = |name| format!("could not write {}", self.out.join(name).display());
        for (name, value) in secrets {
            write_private(&self.out.join(name), value).with_context(|| failure(name))?;
        }
        workflows().try_for_each(|(name, text)| {
            std::fs::write(self.out.join(name), text).with_context(|| failure(name))
        })
    }

    fn report(&self, app: &App, all: &[Imported], is_crontab: bool) -> Result<()> {
        let (mut written, mut files, mut shown) = (Vec::new(), Vec::new(), BTreeSet::new());
        for Imported { name, file_name, notes, .. } in all {
            let file = self.out.join(file_name).to_string_lossy().into_owned();
            app.out.line(format_args!("wrote {file}"));
            // A note on a crontab's variable is the same for all the jobs below that.
            for note in notes.iter().filter(|note| !is_crontab || shown.insert(*note)) {
                app.out.line(format_args!("  {note}"));
            }
            files.push(native_quoted(&file));
            written.push(json!({ "name": name, "file": file, "notes": notes }));
        }
        app.out.line(match is_crontab {
            true => "Take these jobs out of cron, so that none runs twice, and deploy them:",
            false => "Go through the notes, if there are any, and deploy the workflows:",
        });
        let suggest = |words: &str| app.out.line(format_args!("  {}", app.command(words)));
        suggest(&format!("deploy {}", files.join(" ")));
        app.out.line(
            "They run only while a worker runs. Start one, or have the system keep one running:",
        );
        suggest("worker");
        suggest("service install");
        if app.out.is_json { app.out.json(&written) } else { Ok(()) }
    }
}

/// Writes a file that only its owner can read. An earlier one may be open to others, so it is removed.
fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let _ = std::fs::remove_file(path);
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)?.write_all(text.as_bytes())
}
