//! Moving an MCP Talk queue in. It is read here, since the core may run as another user.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use switchboard_process::home;
use switchboard_proto::{
    admin::AdminApi,
    v1::{ImportMailRequest, MailMessage},
};

const MAX_FILE_BYTES: u64 = 4 << 20;
/// A request is sent once it has this many bytes or messages.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_MESSAGES: usize = 1000;

#[derive(Default, Serialize)]
pub struct Imported {
    pub imported: usize,
    pub already_imported: usize,
    pub skipped: Vec<Skipped>,
    /// Their mail waits until an agent has that name or alias.
    pub unknown_recipients: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    pub error: String,
}

impl Imported {
    fn skip(&mut self, path: &Path, error: &anyhow::Error) {
        self.skipped.push(Skipped { file: path.display().to_string(), error: format!("{error:#}") });
    }
}

/// Where MCP Talk keeps its queue unless a client's configuration says otherwise.
pub fn usual_folder() -> Result<PathBuf> {
    let in_home = || Some(std::env::home_dir()?.join(".mcp_talk/q"));
    home::variable("MCP_TALK_QUEUE").map(PathBuf::from).or_else(in_home).context("name the queue's folder")
}

/// Copies what has not been copied before, oldest first. It prints nothing and changes no file.
pub async fn import(core: &AdminApi, dir: &Path) -> Result<Imported> {
    let mut report = Imported::default();
    let mut messages = read_queue(dir, &mut report)?.into_iter().peekable();
    while messages.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(found) = messages.next_if(|_| bytes < BATCH_BYTES && batch.len() < BATCH_MESSAGES) {
            bytes += found.bytes;
            batch.push(found.mail);
        }
        let sent = batch.len();
        let answer = core.mail().import_mail(ImportMailRequest { messages: batch }).await?.into_inner();
        report.imported += answer.added as usize;
        report.already_imported += sent - answer.added as usize;
        report.unknown_recipients.extend(answer.unknown_recipients);
    }
    Ok(report)
}

struct QueuedMail {
    mail: MailMessage,
    created: Timestamp,
    bytes: usize,
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The folder's own files are in the shared namespace, and each subfolder is another.
fn read_queue(dir: &Path, report: &mut Imported) -> Result<Vec<QueuedMail>> {
    let top = entries(dir).with_context(|| format!("cannot read the queue in {}", dir.display()))?;
    let (folders, files): (Vec<_>, Vec<_>) = top.into_iter().partition(|path| path.is_dir());
    let mut namespaces = vec![(String::new(), files)];
    for folder in folders {
        match entries(&folder) {
            Ok(files) => {
                namespaces.push((folder.file_name().unwrap_or_default().display().to_string(), files))
            }
            Err(error) => report.skip(&folder, &error),
        }
    }
    let mut queue = Vec::new();
    for (namespace, files) in namespaces {
        let mut ids = HashSet::new();
        for path in files.iter().filter(|path| path.extension().is_some_and(|ending| ending == "json")) {
            match read_message(path, &namespace) {
                Ok(found) if ids.insert(found.mail.id.clone()) => queue.push(found),
                Ok(found) => report.skip(path, &anyhow::anyhow!("another file has the id {}", found.mail.id)),
                Err(error) => report.skip(path, &error),
            }
        }
    }
    queue.sort_by_key(|found| found.created);
    Ok(queue)
}

#[derive(Deserialize)]
struct MessageFile {
    id: String,
    from: Option<String>,
    to: String,
    r#type: Option<String>,
    created: String,
    message: String,
}

fn read_message(path: &Path, namespace: &str) -> Result<QueuedMail> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over the limit of 4 MiB");
    let text = fs::read_to_string(path)?;
    let value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    ensure!(value.is_object(), "it is not a JSON object");
    let written: MessageFile = serde_path_to_error::deserialize(value)?;
    ensure!(!written.id.is_empty(), "its id is empty");
    let as_utc = |_| TimeZone::UTC.to_timestamp(written.created.parse::<DateTime>()?);
    let created: Timestamp = written.created.parse().or_else(as_utc).context("created")?;
    let mail = MailMessage {
        id: written.id,
        namespace: namespace.to_owned(),
        from: written.from.unwrap_or_else(|| "unknown".into()),
        to: written.to,
        r#type: written.r#type.unwrap_or_else(|| "direct".into()),
        created: created.to_string(),
        message: written.message,
        ..MailMessage::default()
    };
    Ok(QueuedMail { mail, created, bytes: text.len() })
}
