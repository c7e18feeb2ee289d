//! One `sb-embed` process.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use switchboard_process::{
    embedding::{self, Ready},
    text::clip,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LINE_BYTES: u64 = 4 << 20;
const MAX_ERROR_BYTES: u64 = 1000;
const MAX_DIMENSIONS: usize = 4096;
/// More than the helper reads of a text.
const MAX_TEXT_CHARS: usize = 1000;

/// Dropping it ends the process.
pub(super) struct Helper {
    pipes: Pipes,
    pub ready: Ready,
}

struct Pipes {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Pipes {
    async fn exchange<T: DeserializeOwned>(&mut self, request: &[u8]) -> Result<T> {
        let mut line = Vec::new();
        let talking = async {
            // If it has ended, its standard error says why.
            let _ = self.input.write_all(request).await;
            (&mut self.output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
            if line.is_empty() {
                let mut said = Vec::new();
                self.process
                    .stderr
                    .take()
                    .context("no pipe")?
                    .take(MAX_ERROR_BYTES)
                    .read_to_end(&mut said)
                    .await?;
                bail!(
                    "sb-embed has ended ({}). {}",
                    self.process.wait().await?,
                    String::from_utf8_lossy(&said).trim()
                );
            }
            Ok(())
        };
        timeout(TIMEOUT, talking).await.context("sb-embed did not answer within a minute")??;
        serde_json::from_slice(&line).context("sb-embed's answer cannot be read")
    }
}

impl Helper {
    pub async fn start(folder: &Path) -> Result<Self> {
        let mut command = Command::from(embedding::helper(folder)?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        // Ctrl-C at a terminal is for the core, which then ends it.
        let mut process =
            command.process_group(0).spawn().context("cannot run sb-embed, which belongs beside sb-core")?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("no pipe")?;
        let mut pipes = Pipes { process, input, output: BufReader::new(output) };
        let ready: Ready = pipes.exchange(b"").await?;
        ensure!(
            (1..=MAX_DIMENSIONS).contains(&ready.dimensions) && ready.baseline < 1.0,
            "the model's vectors are of no use"
        );
        Ok(Self { pipes, ready })
    }

    pub fn pid(&self) -> Option<u32> {
        self.pipes.process.id()
    }

    pub async fn ended(&mut self) {
        let _ = self.pipes.process.wait().await;
    }

    pub async fn embed(&mut self, texts: &[&str]) -> Result<Vec<Vec<i8>>> {
        let clipped: Vec<&str> = texts.iter().map(|text| clip(text, MAX_TEXT_CHARS)).collect();
        let vectors: Vec<Vec<i8>> =
            self.pipes.exchange((serde_json::to_string(&clipped)? + "\n").as_bytes()).await?;
        let fits = vectors.len() == texts.len()
            && vectors.iter().all(|vector| vector.len() == self.ready.dimensions);
        ensure!(fits, "sb-embed's answer does not fit the request");
        Ok(vectors)
    }
}
