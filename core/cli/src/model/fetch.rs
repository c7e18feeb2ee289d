//! Getting a model's files: from a folder, from Hugging Face's cache on this machine, or from the hub.

use std::{
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};
use switchboard_process::{
    files::cannot_write,
    home::{path_variable, variable},
};

use super::catalog::{File, Pinned};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const TRIES: usize = 3;

/// Returns the SHA-256 of what it copied.
pub fn copy(from: &Path, to: &Path, progress: &ProgressBar) -> Result<String> {
    let mut source = fs::File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    let (mut sink, mut buffer) = (Sink::create(to, progress)?, vec![0; 1 << 20]);
    loop {
        match source.read(&mut buffer).with_context(|| format!("cannot read {}", from.display()))? {
            0 => return sink.finish(),
            count => sink.write(&buffer[..count])?,
        }
    }
}

struct Sink<'a> {
    path: &'a Path,
    file: fs::File,
    digest: Sha256,
    bytes: u64,
    progress: &'a ProgressBar,
}

impl<'a> Sink<'a> {
    fn create(path: &'a Path, progress: &'a ProgressBar) -> Result<Self> {
        let created = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::File::create(path));
        Ok(Self {
            path,
            file: created.with_context(|| cannot_write(path))?,
            digest: Sha256::new(),
            bytes: 0,
            progress,
        })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.digest.update(bytes);
        self.bytes += bytes.len() as u64;
        self.progress.inc(bytes.len() as u64);
        self.file.write_all(bytes).with_context(|| cannot_write(self.path))
    }

    fn finish(self) -> Result<String> {
        self.file.sync_all().with_context(|| cannot_write(self.path))?;
        Ok(hex::encode(self.digest.finalize()))
    }
}

fn hub_home() -> Option<PathBuf> {
    let cache = || path_variable("XDG_CACHE_HOME").or_else(|| Some(path_variable("HOME")?.join(".cache")));
    path_variable("HF_HOME").or_else(|| Some(cache()?.join("huggingface")))
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

/// `installed` may have it already.
pub async fn pinned(
    model: &Pinned,
    file: &File,
    installed: &Path,
    to: &Path,
    progress: &ProgressBar,
) -> Result<()> {
    let cache = path_variable("HF_HUB_CACHE").or_else(|| Some(hub_home()?.join("hub")));
    let snapshot = format!("models--{}/snapshots/{}", model.repository.replace('/', "--"), model.commit);
    let start = progress.position();
    for folder in [installed.to_owned()].into_iter().chain(cache.map(|cache| cache.join(snapshot))) {
        let local = folder.join(file.name);
        if local.metadata().is_ok_and(|found| found.len() == file.bytes)
            && copy(&local, to, progress)? == file.sha256
        {
            return Ok(());
        }
        progress.set_position(start);
    }
    ensure!(
        !is_set("HF_HUB_OFFLINE"),
        "HF_HUB_OFFLINE is set, and Hugging Face's cache lacks {} of {}",
        file.name,
        model.repository
    );
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
    let url = format!(
        "{}/{}/resolve/{}/{}",
        endpoint.trim_end_matches('/'),
        model.repository,
        model.commit,
        file.name
    );
    let mut sink = Sink::create(to, progress)?;
    let mut tries = 1;
    while let Err(error) = download(&url, file, &mut sink).await {
        if tries == TRIES || error.downcast_ref().is_none_or(reqwest::Error::is_status) {
            let way_out = "Try again, set HF_ENDPOINT to a mirror, or give a folder";
            return Err(
                error.context(format!("cannot fetch {} of {}. {way_out}", file.name, model.repository))
            );
        }
        tries += 1;
    }
    ensure!(
        sink.finish()? == file.sha256,
        "{} of {} does not have its pinned checksum, so nothing was installed",
        file.name,
        model.repository
    );
    Ok(())
}

/// It goes on after what `sink` has.
async fn download(url: &str, file: &File, sink: &mut Sink<'_>) -> Result<()> {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
    let timeout = seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs);
    let mut request =
        reqwest::Client::builder().connect_timeout(timeout).read_timeout(timeout).build()?.get(url);
    if let Some(token) = variable("HF_TOKEN").filter(|_| !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        request = request.bearer_auth(token);
    }
    if sink.bytes > 0 {
        request = request.header("range", format!("bytes={}-", sink.bytes));
    }
    let mut response = request.send().await?.error_for_status()?;
    let mut to_skip =
        if response.status() == reqwest::StatusCode::PARTIAL_CONTENT { 0 } else { sink.bytes as usize };
    while let Some(chunk) = response.chunk().await? {
        let skipped = to_skip.min(chunk.len());
        to_skip -= skipped;
        sink.write(&chunk[skipped..])?;
        if sink.bytes > file.bytes {
            bail!("it is longer than the pinned file");
        }
    }
    Ok(())
}
