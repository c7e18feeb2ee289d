//! `sb backup`, `sb restore` and `sb export`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use switchboard_proto::v1::{BackupFile, Empty, FilePart, backups_client::BackupsClient};
use tonic::Streaming;

use crate::{
    core::{self, Core},
    output::Output,
};

pub async fn back_up(file: Option<PathBuf>, output: Output) -> Result<()> {
    let mut backups = BackupsClient::new(Core::any().await?.channel);
    let written = match file {
        Some(file) => save(backups.download(Empty {}).await?.into_inner(), &file).await?,
        None => backups.backup(Empty {}).await?.into_inner(),
    };
    output.report(&written, |written| say!("{}", written.path))
}

pub async fn export(file: Option<PathBuf>, output: Output) -> Result<()> {
    let mut parts = BackupsClient::new(Core::any().await?.channel).export(Empty {}).await?.into_inner();
    if let Some(file) = file {
        return output.report(&save(parts, &file).await?, |written| say!("{}", written.path));
    }
    while let Some(part) = parts.message().await? {
        if std::io::stdout().write_all(&part.data).is_err() {
            break;
        }
    }
    Ok(())
}

/// The file appears whole and private, or not at all.
async fn save(mut parts: Streaming<FilePart>, path: &Path) -> Result<BackupFile> {
    let (path, mut bytes) = (std::path::absolute(path)?, 0);
    let cannot = || format!("cannot write {}", path.display());
    ensure!(!path.exists(), "{} exists already. Name a new file.", path.display());
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().with_context(cannot)?).with_context(cannot)?;
    while let Some(part) = parts.message().await? {
        file.write_all(&part.data).with_context(cannot)?;
        bytes += part.data.len() as u64;
    }
    file.as_file().sync_all().with_context(cannot)?;
    file.persist(&path).with_context(cannot)?;
    Ok(BackupFile { path: path.display().to_string(), bytes })
}

pub async fn restore(file: PathBuf, output: Output) -> Result<()> {
    ensure!(Core::find().await?.is_none(), "Switchboard is running. Stop it, restore, and start it again.");
    let ran =
        tokio::process::Command::new(core::sibling("sb-core")?).arg("--restore").arg(file).output().await?;
    ensure!(ran.status.success(), "{}", core::last_words(&ran));
    output.report(&serde_json::from_slice::<Value>(&ran.stdout)?, |report| {
        say!("Restored.");
        report["replaced"]
            .as_str()
            .iter()
            .for_each(|path| say!("The database that it replaces is now {path}."));
    })
}
