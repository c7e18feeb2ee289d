//! `sb model`: the local model with which search finds by meaning.

mod catalog;
mod fetch;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use catalog::{MODELS, Pinned};
use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};
use switchboard_process::{
    embedding::{self, CONFIG, MANIFEST, Manifest, POOLING, TOKENIZER, WEIGHTS},
    files::cannot_write,
    home::variable,
    output::Output,
};
use switchboard_proto::{
    admin::{AdminApi, exit_message, stop_ephemeral},
    v1::{Empty, ModelStatus},
};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fetch a model or take one from a folder, and index what exists
    Install {
        /// english, multilingual, or a folder with a BERT model of sentence-transformers
        #[arg(default_value = MODELS[0].name)]
        model: String,
    },
    /// Show the model, and how much is indexed
    Status,
    /// Delete the model and its vectors; search is then by words
    Remove,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let status = match command {
        Command::Install { model } => install(&model).await?,
        Command::Status => status().await?,
        Command::Remove => {
            let folder = PathBuf::from(status().await?.folder);
            for folder in [staging_of(&folder), folder].iter().filter(|folder| folder.exists()) {
                fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
            }
            AdminApi::any().await?.search().reload_model(Empty {}).await?.into_inner()
        }
    };
    output.report(&status, describe)
}

fn staging_of(folder: &Path) -> PathBuf {
    folder.with_added_extension("new")
}

async fn status() -> Result<ModelStatus> {
    Ok(AdminApi::any().await?.search().read_model(Empty {}).await?.into_inner())
}

fn describe(status: &ModelStatus) {
    let Some(name) = &status.name else {
        return say!("Search is by words only. `sb model install` adds search by meaning.");
    };
    let counts: Vec<_> =
        status.indexed.iter().map(|(collection, count)| format!("{collection} {count}")).collect();
    let indexed = if counts.is_empty() { "nothing yet".to_owned() } else { counts.join(", ") };
    let waiting = if status.waiting > 0 { format!("; {} to go", status.waiting) } else { String::new() };
    match &status.failure {
        None => say!("Search finds by meaning, with {name}. Indexed: {indexed}{waiting}."),
        Some(why) => say!("Search is by words only, until {name} works again: {why}"),
    }
}

/// For `sb setup`. Nothing is fetched without a yes to this question, or `is_asked_for`.
pub async fn offer(is_asked_for: bool, may_ask: bool, output: Output) -> Result<()> {
    if status().await?.name.is_some() {
        return Ok(());
    }
    let size = DecimalBytes(MODELS[0].bytes());
    let question = format!(
        "Let search find by meaning? That fetches {size} from Hugging Face, and no text leaves this machine."
    );
    let is_wanted = is_asked_for || may_ask && crate::consent::offer(&question, output).await?;
    let status = if is_wanted { install(MODELS[0].name).await? } else { ModelStatus::default() };
    if !output.json {
        describe(&status);
    }
    Ok(())
}

/// On a terminal's standard error; elsewhere it prints nothing.
fn progress_bar(total: u64, template: &str) -> ProgressBar {
    let bar = if variable("HF_HUB_DISABLE_PROGRESS_BARS").is_some() {
        ProgressBar::hidden()
    } else {
        ProgressBar::new(total)
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}

/// The model in use stays until the new one has been fetched whole, and has run.
async fn install(source: &str) -> Result<ModelStatus> {
    let folder = PathBuf::from(status().await?.folder);
    stop_ephemeral().await;
    let staged = staging_of(&folder);
    let lock = fs::File::open(folder.parent().unwrap_or(&folder))?;
    lock.try_lock().ok().context("another `sb model install` is running")?;
    let _ = fs::remove_dir_all(&staged);
    if let Err(error) = stage(source, &folder, &staged).await {
        let _ = fs::remove_dir_all(&staged);
        return Err(error);
    }
    let _ = fs::remove_dir_all(&folder);
    fs::rename(&staged, &folder).with_context(|| cannot_write(&folder))?;

    let mut search = AdminApi::any().await?.search();
    let mut status = search.reload_model(Empty {}).await?.into_inner();
    let progress = progress_bar(status.waiting, "Indexing {wide_bar} {pos}/{len} ({eta})");
    while status.waiting > 0 && status.failure.is_none() {
        progress.set_position(progress.length().unwrap_or_default().saturating_sub(status.waiting));
        tokio::time::sleep(POLL).await;
        status = search.read_model(Empty {}).await?.into_inner();
    }
    match &status.failure {
        Some(why) => bail!("the model is installed, but the indexing has failed: {why}"),
        None => Ok(status),
    }
}

async fn stage(source: &str, installed: &Path, staged: &Path) -> Result<()> {
    const FETCHING: &str = "Fetching {wide_bar} {decimal_bytes}/{decimal_total_bytes} ({eta})";
    let (name, digests) = match Pinned::named(source) {
        Some(model) => {
            let progress = progress_bar(model.bytes(), FETCHING);
            for file in &model.files {
                fetch::pinned(model, file, installed, &staged.join(file.name), &progress).await?;
            }
            (model.short_name().to_owned(), model.files.iter().map(|file| file.sha256.to_owned()).collect())
        }
        None => {
            let from = Path::new(source).canonicalize().ok().filter(|from| from.is_dir());
            let from =
                from.with_context(|| format!("{source} is no folder, and neither english nor multilingual"))?;
            let names = [CONFIG, TOKENIZER, WEIGHTS]
                .into_iter()
                .chain(from.join(POOLING).exists().then_some(POOLING));
            let sizes = names.clone().map(|name| {
                from.join(name)
                    .metadata()
                    .map(|file| file.len())
                    .with_context(|| format!("{} has no {name}", from.display()))
            });
            let progress = progress_bar(sizes.sum::<Result<u64>>()?, FETCHING);
            let digests: Result<Vec<_>> =
                names.map(|name| fetch::copy(&from.join(name), &staged.join(name), &progress)).collect();
            (from.file_name().unwrap_or_default().to_string_lossy().into_owned(), digests?)
        }
    };
    let tried = embedding::helper(staged)?
        .stdin(Stdio::null())
        .output()
        .context("cannot run sb-embed, which belongs beside sb")?;
    ensure!(
        tried.status.success(),
        "the model cannot be used, so nothing was installed: {}",
        exit_message(&tried)
    );
    let manifest = Manifest { name, id: hex::encode(Sha256::digest(digests.join(" "))) };
    fs::write(staged.join(MANIFEST), serde_json::to_vec(&manifest)?).with_context(|| cannot_write(staged))
}
