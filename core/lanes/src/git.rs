//! Running Git.

use std::{
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use switchboard_process::text::clip;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(600);
/// They would point Git at the repository of whoever started us.
const LOCATING_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

#[derive(Clone, Copy)]
pub struct Git<'a> {
    folder: &'a Path,
    runs_hooks: bool,
}

impl<'a> Git<'a> {
    pub fn at(folder: &'a (impl AsRef<Path> + ?Sized)) -> Self {
        Self { folder: folder.as_ref(), runs_hooks: true }
    }

    /// For a folder that a worker has written to. A hook there would run outside its sandbox.
    pub fn without_hooks(self) -> Self {
        Self { runs_hooks: false, ..self }
    }

    pub fn command(self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.arg("-C").arg(self.folder).stdin(Stdio::null()).kill_on_drop(true);
        if !self.runs_hooks {
            command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]);
        }
        LOCATING_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        command.args(args);
        command
    }

    pub async fn output(self, args: &[&str]) -> Result<Output> {
        let ran = tokio::time::timeout(TIMEOUT, self.command(args).output()).await;
        ran.with_context(|| format!("git {} did not end within ten minutes", args[0]))?
            .context("cannot run git")
    }

    /// What it printed, trimmed. It must succeed.
    pub async fn run(self, args: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } = self.output(args).await?;
        let [stdout, stderr] =
            [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        let said = if stderr.is_empty() { &stdout } else { &stderr };
        ensure!(status.success(), "git failed in {}: {}", self.folder.display(), clip(said, 2000));
        Ok(stdout)
    }

    /// `None` if there is no such commit.
    pub async fn commit_of(self, revision: &str) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")])
            .await
            .ok()
    }

    pub async fn tip(self, branch: &str) -> Option<String> {
        self.run(&["show-ref", "--verify", "--hash", &full_name(branch)]).await.ok()
    }

    /// `None` while HEAD is detached.
    pub async fn branch(self) -> Option<String> {
        self.run(&["symbolic-ref", "--quiet", "HEAD"])
            .await
            .ok()?
            .strip_prefix("refs/heads/")
            .map(str::to_owned)
    }

    pub async fn contains(self, descendant: &str, ancestor: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", ancestor, descendant]).await.is_ok()
    }

    pub async fn is_clean(self) -> Result<bool> {
        Ok(self.run(&["status", "--porcelain", "--untracked-files=normal"]).await?.is_empty())
    }

    /// The working tree that has the branch checked out.
    pub async fn checkout_of(self, branch: &str) -> Result<Option<PathBuf>> {
        let (listed, wanted) =
            (self.run(&["worktree", "list", "--porcelain"]).await?, format!("branch {}", full_name(branch)));
        let entry = listed.split("\n\n").find(|entry| entry.lines().any(|line| line == wanted));
        Ok(entry.and_then(|entry| entry.lines().next()?.strip_prefix("worktree ")).map(PathBuf::from))
    }
}

/// No tag can be taken for it, and no option.
pub fn full_name(branch: &str) -> String {
    format!("refs/heads/{branch}")
}
