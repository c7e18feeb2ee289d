//! `sb backup`, `sb restore` and `sb export`.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use serde_json::Value;
use switchboard_process::{environment::sibling, files::cannot_write, output::Output};
use switchboard_proto::{
    admin::{AdminApi, exit_message},
    v1::{BackupFile, Empty, FilePart},
};
use tempfile::NamedTempFile;
use tonic::{Code, Status, Streaming};

/// How the name of a file starts while it is written. The id of its writer follows.
const UNFINISHED: &str = ".sb-unfinished-";

pub async fn back_up(file: Option<PathBuf>, output: Output) -> Result<()> {
    let mut backups = AdminApi::any().await?.backups();
    let written = match file {
        Some(file) => {
            let mut file = NewFile::begin(&file)?;
            match file.receive(backups.download(Empty {}).await?.into_inner()).await {
                Err(error) if error.downcast_ref().is_some_and(is_out_of_space) => {
                    let path = file.draft.path().display().to_string();
                    backups.backup_into(BackupFile { path, bytes: 0 }).await?;
                }
                received => received?,
            }
            file.finish()?
        }
        None => backups.backup(Empty {}).await?.into_inner(),
    };
    output.report(&written, |written| say!("{}", written.path))
}

fn is_out_of_space(status: &Status) -> bool {
    status.code() == Code::ResourceExhausted
}

pub async fn export(file: Option<PathBuf>, output: Output) -> Result<()> {
    let mut parts = AdminApi::any().await?.backups().export(Empty {}).await?.into_inner();
    if let Some(file) = file {
        let mut file = NewFile::begin(&file)?;
        file.receive(parts).await?;
        return output.report(&file.finish()?, |written| say!("{}", written.path));
    }
    while let Some(part) = parts.message().await? {
        if std::io::stdout().write_all(&part.data).is_err() {
            break;
        }
    }
    Ok(())
}

/// A file that appears whole and private, or not at all.
struct NewFile {
    path: PathBuf,
    draft: NamedTempFile,
}

impl NewFile {
    fn begin(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        ensure!(!path.exists(), "{} exists already. Name a new file.", path.display());
        let folder = path.parent().with_context(|| cannot_write(&path))?;
        drop_abandoned(folder);
        let prefix = format!("{UNFINISHED}{}-", std::process::id());
        let draft = NamedTempFile::with_prefix_in(prefix, folder).with_context(|| cannot_write(&path))?;
        Ok(Self { path, draft })
    }

    async fn receive(&mut self, mut parts: Streaming<FilePart>) -> Result<()> {
        while let Some(part) = parts.message().await? {
            self.draft.write_all(&part.data).with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }

    fn finish(self) -> Result<BackupFile> {
        let Self { path, draft } = self;
        draft.as_file().sync_all().with_context(|| cannot_write(&path))?;
        let file = draft.persist(&path).with_context(|| cannot_write(&path))?;
        Ok(BackupFile { path: path.display().to_string(), bytes: file.metadata()?.len() })
    }
}

/// Removes what an `sb` that was killed had begun in this folder.
fn drop_abandoned(folder: &Path) {
    let writer = |name: &str| {
        Pid::from_raw(name.strip_prefix(UNFINISHED)?.split_once('-')?.0.parse::<u32>().ok()?.try_into().ok()?)
    };
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        if writer(&file.file_name().to_string_lossy())
            .is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
        {
            let _ = fs::remove_file(file.path());
        }
    }
}

pub async fn restore(file: PathBuf, output: Output) -> Result<()> {
    ensure!(
        AdminApi::find().await?.is_none(),
        "Switchboard is running. Stop it, restore, and start it again."
    );
    let ran = tokio::process::Command::new(sibling("sb-core")?).arg("--restore").arg(file).output().await?;
    ensure!(ran.status.success(), "{}", exit_message(&ran));
    output.report(&serde_json::from_slice::<Value>(&ran.stdout)?, |report| {
        say!("Restored.");
        if let Some(path) = report["replaced"].as_str() {
            say!("The database that it replaces is now {path}.");
        }
    })
}
