//! Merging a task's branch at the operator's word, and removing what is then spare.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use switchboard_proto::v1::TaskWorktree;

use crate::{
    git::{Git, full_name},
    worktree,
};

/// The whole diff of the branch against its base.
pub async fn diff(worktree: &TaskWorktree) -> Result<String> {
    ensure!(!is_its_own_base(worktree), "{} has no other branch to be compared with", worktree.branch);
    let range = worktree::range(worktree).await;
    Git::at(&worktree.repository).run(&[&worktree::DIFF[..], &[&range, "--"]].concat()).await
}

pub async fn has_uncommitted_changes(worktree: &TaskWorktree) -> bool {
    Path::new(&worktree.path).is_dir()
        && !Git::at(&worktree.path).without_hooks().is_clean().await.unwrap_or(true)
}

/// For a branch that no lane has made. Its base is the checkout's branch or, if that is the same one, the default.
pub async fn of_branch(repository: &str, branch: &str) -> Option<TaskWorktree> {
    let git = Git::at(repository);
    git.tip(branch).await?;
    let (mut base, start) = (git.branch().await, git.commit_of("HEAD").await?);
    if base.as_deref() == Some(branch) {
        let of_origin =
            git.run(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]).await.unwrap_or_default();
        for usual in [of_origin.trim_start_matches("refs/remotes/origin/"), "main", "master"] {
            if git.tip(usual).await.is_some() {
                base = Some(usual.to_owned());
                break;
            }
        }
    }
    Some(TaskWorktree {
        repository: repository.into(),
        branch: branch.into(),
        base,
        start,
        ..TaskWorktree::default()
    })
}

fn is_its_own_base(worktree: &TaskWorktree) -> bool {
    worktree.base.as_ref() == Some(&worktree.branch)
}

/// Whether the base has every commit of the branch.
pub async fn is_merged(worktree: &TaskWorktree) -> bool {
    let base = worktree.base.as_deref().map_or(worktree.start.clone(), full_name);
    !is_its_own_base(worktree)
        && Git::at(&worktree.repository).contains(&base, &full_name(&worktree.branch)).await
}

/// Either the merge is made, or every checkout is left as it was.
pub async fn merge(worktree: &TaskWorktree) -> Result<()> {
    let (git, branch) = (Git::at(&worktree.repository), &worktree.branch);
    git.tip(branch).await.with_context(|| format!("{} has no branch {branch}", worktree.repository))?;
    ensure!(
        !is_its_own_base(worktree),
        "{branch} cannot be merged into itself. Name another branch with --into."
    );
    if is_merged(worktree).await {
        return Ok(());
    }
    let base = worktree
        .base
        .as_deref()
        .context("its branch began on a detached HEAD. Name a branch with --into.")?;
    git.tip(base)
        .await
        .with_context(|| format!("there is no branch {base} to merge into. Name one with --into."))?;
    let trial =
        ["merge-tree", "--write-tree", "--name-only", "--no-messages", &full_name(base), &full_name(branch)];
    let trial = git.output(&trial).await?;
    if trial.status.code() == Some(1) {
        let files = String::from_utf8_lossy(&trial.stdout).lines().skip(1).collect::<Vec<_>>().join(", ");
        bail!(
            "{branch} conflicts with {base} in {files}. Send the task back or reopen it, asking it to merge {base}, or do that yourself."
        );
    }
    if let Some(checkout) = git.checkout_of(base).await? {
        return merge_at(&checkout, branch).await;
    }
    // No checkout has the base, so the task's own worktree stands in for one.
    let own = Git::at(&worktree.path);
    ensure!(
        Path::new(&worktree.path).join(".git").is_file() && own.is_clean().await?,
        "{base} is not checked out anywhere. Switch to it, and run this again."
    );
    own.run(&["switch", "--quiet", "--no-guess", base]).await?;
    let merged = merge_at(worktree.path.as_ref(), branch).await;
    own.run(&["switch", "--quiet", "--no-guess", branch]).await.and(merged)
}

/// Git itself refuses to overwrite changes that are not committed.
async fn merge_at(checkout: &Path, branch: &str) -> Result<()> {
    let git = Git::at(checkout);
    ensure!(
        git.commit_of("MERGE_HEAD").await.is_none(),
        "a merge is under way in {}. Finish it first.",
        checkout.display()
    );
    let message = format!("Merge branch '{branch}'");
    let merge = [
        "merge",
        "--no-autostash",
        "--no-overwrite-ignore",
        "--commit",
        "--no-squash",
        "--no-edit",
        "-m",
        &message,
        &full_name(branch),
    ];
    let merged = git.run(&merge).await;
    if merged.is_err() && git.commit_of("MERGE_HEAD").await.is_some() {
        git.run(&["merge", "--abort"]).await?;
    }
    merged.map(drop)
}

/// Removes a lane's worktree and branch. It fails rather than lose a commit or a change.
pub async fn tidy(worktree: &TaskWorktree) -> Result<()> {
    let (git, TaskWorktree { path, branch, .. }) = (Git::at(&worktree.repository), worktree);
    ensure!(is_merged(worktree).await, "{branch} has commits that are not merged");
    if Path::new(path).exists() {
        git.run(&["worktree", "repair", path]).await?;
        let own = Git::at(path).without_hooks();
        ensure!(own.branch().await.as_ref() == Some(branch), "{path} is not on {branch}");
        ensure!(own.is_clean().await?, "{path} has changes that are not committed");
        // Beside commits, ignored files are what a build has left. Alone, they may be the work.
        if git.tip(branch).await.as_ref() == Some(&worktree.start) {
            let ignored = own.run(&["status", "--porcelain", "--ignored"]).await?;
            ensure!(ignored.is_empty(), "{path} has ignored files, and the branch no commit");
        }
    }
    if git.checkout_of(branch).await?.is_some() {
        git.run(&["worktree", "remove", path]).await?;
    }
    git.run(&["branch", "--delete", "--force", branch]).await.map(drop)
}
