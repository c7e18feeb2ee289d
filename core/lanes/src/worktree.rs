//! A task's worktree: made or found before a run, and summed up after it.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use switchboard_process::files::create_private_dir;
use switchboard_proto::{
    limits::MAX_DIFF_BYTES,
    v1::{TaskWorktree, task_worktree::State},
};
use tokio::io::AsyncReadExt;

use crate::{
    api::Task,
    git::{Git, full_name},
};

const SLUG_CHARS: usize = 40;
/// For the commits that the runner makes itself.
const IDENTITY: [&str; 6] =
    ["-c", "user.name=Switchboard", "-c", "user.email=switchboard@localhost", "-c", "commit.gpgSign=false"];

fn branch_name(task: &Task) -> String {
    let title = task.title.to_lowercase();
    let mut name = format!("task/{}", task.id);
    let longest = name.len() + SLUG_CHARS;
    for word in title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if name.len() + word.len() >= longest {
            break;
        }
        name = format!("{name}-{word}");
    }
    name
}

/// A task that has been run before goes on where it was. A new branch starts from the task's
/// `branch` if there is such, or else from the checkout's, and takes in its parents' unmerged work.
pub async fn prepare(
    repository: &Path,
    path: &Path,
    task: &Task,
    parents: &[TaskWorktree],
) -> Result<TaskWorktree> {
    let git = Git::at(repository);
    let earlier = match &task.worktree {
        Some(earlier) if git.tip(&earlier.branch).await.is_some() => Some(earlier.clone()),
        _ => None,
    };
    let is_new = earlier.is_none();
    let mut worktree = match earlier {
        Some(earlier) => earlier,
        None => begin(git, path, task).await?,
    };
    (worktree.repository, worktree.state) = (repository.display().to_string(), State::Open.into());
    check_out(git, &mut worktree).await?;
    let is_untouched = git.tip(&worktree.branch).await.as_ref() == Some(&worktree.start)
        && Git::at(&worktree.path).without_hooks().is_clean().await?;
    for parent in parents.iter().filter(|parent| is_new && parent.state() != State::Merged) {
        if git.tip(&parent.branch).await.is_some() {
            let own = Git::at(&worktree.path).without_hooks();
            if let Err(error) =
                own.run(&[&IDENTITY[..], &["merge", "--no-edit", &full_name(&parent.branch)]].concat()).await
            {
                let _ = own.run(&["merge", "--abort"]).await;
                // The next try must start from the base as it is then.
                if is_untouched {
                    git.run(&["worktree", "remove", &worktree.path]).await?;
                    git.run(&["branch", "--delete", "--force", &worktree.branch]).await?;
                }
                bail!("cannot take in its parent's branch {}. Merge that first. {error}", parent.branch);
            }
        }
    }
    Ok(worktree)
}

async fn begin(git: Git<'_>, path: &Path, task: &Task) -> Result<TaskWorktree> {
    let base = match &task.branch {
        Some(asked) if git.tip(asked).await.is_some() => Some(asked.clone()),
        _ => git.branch().await,
    };
    let start = git.commit_of(&base.as_deref().map_or("HEAD".into(), full_name)).await;
    let start = start.context("the repository has no commit to start from")?;
    // A runner that stopped half way has left the branch, perhaps under an earlier title.
    let pattern = full_name(&format!("task/{}*", task.id));
    let left = git.run(&["for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", &pattern]).await?;
    let branch = if left.is_empty() { branch_name(task) } else { left.clone() };
    if left.is_empty() {
        git.run(&["branch", "--no-track", &branch, &start]).await?;
    }
    Ok(TaskWorktree { path: path.display().to_string(), branch, base, start, ..TaskWorktree::default() })
}

async fn check_out(git: Git<'_>, worktree: &mut TaskWorktree) -> Result<()> {
    let path = PathBuf::from(&worktree.path);
    match git.checkout_of(&worktree.branch).await?.filter(|found| found.exists()) {
        Some(found) => ensure!(
            path.canonicalize().ok() == found.canonicalize().ok(),
            "its branch {} is checked out in {}. Switch away from it there.",
            worktree.branch,
            found.display()
        ),
        None if path.join(".git").exists() => bail!(
            "its worktree has left the branch. Save what you want of it, and run `git -C {} switch {}`.",
            path.display(),
            worktree.branch
        ),
        None => {
            create_private_dir(path.parent().unwrap_or(&path))?;
            // Forced, since Git still lists a worktree whose folder was deleted.
            git.run(&["worktree", "add", "--quiet", "--force", &worktree.path, &worktree.branch]).await?;
        }
    }
    // After the repository has moved, the worktree points to where it was.
    git.run(&["worktree", "repair", &worktree.path]).await.map(drop)
}

/// The folders that a commit on a task's branch writes to.
pub async fn git_dirs(worktree: &TaskWorktree) -> Result<Vec<PathBuf>> {
    let asked = ["rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir"];
    let found = Git::at(&worktree.path).run(&asked).await?;
    let (own, common) = found.split_once('\n').context("git does not say where the repository is")?;
    let shared =
        ["objects", "refs/heads/task", "logs/refs/heads/task"].map(|dir| Path::new(common).join(dir));
    // Packing refs removes the folder, and a repository that keeps them in tables cannot have it.
    let shared = shared.into_iter().filter(|dir| std::fs::create_dir_all(dir).is_ok());
    Ok(shared.chain([own.into()]).collect())
}

/// The branch's commit and the state of the files, to tell whether a run has changed them.
pub async fn fingerprint(worktree: &TaskWorktree) -> String {
    let git = Git::at(&worktree.path).without_hooks();
    let changed = git.run(&["status", "--porcelain", "--untracked-files=no"]).await.unwrap_or_default();
    format!("{} {changed}", git.tip(&worktree.branch).await.unwrap_or_default())
}

/// Commits what the worker has not, so that the diff and the merge have all of its work.
pub async fn commit_rest(worktree: &TaskWorktree, task: &str) -> Result<()> {
    let git = Git::at(&worktree.path).without_hooks();
    // Without its `.git`, the folder would count as part of whatever repository lies above it.
    ensure!(
        Path::new(&worktree.path).join(".git").is_file()
            && git.branch().await.as_ref() == Some(&worktree.branch),
        "{} is no longer on the branch {}",
        worktree.path,
        worktree.branch
    );
    ensure!(
        git.run(&["ls-files", "--unmerged"]).await?.is_empty(),
        "a merge in {} has conflicts",
        worktree.path
    );
    ensure!(git.commit_of("MERGE_HEAD").await.is_none(), "a merge in {} is not finished", worktree.path);
    if !git.is_clean().await? {
        // The hook may be a guard that the user relies on, and only the worker can run it safely.
        let hook = Git::at(&worktree.path)
            .run(&["rev-parse", "--path-format=absolute", "--git-path", "hooks/pre-commit"])
            .await?;
        ensure!(
            !Path::new(&hook).exists(),
            "it left changes uncommitted, which the repository's pre-commit hook has to see"
        );
        git.run(&["add", "--all"]).await?;
        let message = format!("Add what the worker on {task} left uncommitted");
        git.run(&[&IDENTITY[..], &["commit", "--quiet", "--message", &message]].concat()).await?;
    }
    Ok(())
}

/// What the branch has that its base has not, for `git diff`.
pub async fn range(worktree: &TaskWorktree) -> String {
    let git = Git::at(&worktree.repository);
    let base = match &worktree.base {
        Some(base) => git.tip(base).await,
        None => None,
    };
    format!("{}...{}", base.as_ref().unwrap_or(&worktree.start), full_name(&worktree.branch))
}

pub const DIFF: [&str; 4] = ["diff", "--no-ext-diff", "--no-textconv", "--no-color"];

/// Git's summary, and as much of the diff as is stored with a task.
pub async fn changes(worktree: &TaskWorktree) -> Result<(String, String)> {
    const CUT: &str = "(The diff is cut here. `sb tasks diff` has all of it.)\n";
    let (git, range) = (Git::at(&worktree.repository), range(worktree).await);
    let summary = git.run(&["diff", "--shortstat", &range, "--"]).await?;
    let mut differ =
        git.command(&DIFF).args([&range, "--"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut bytes = Vec::new();
    differ
        .stdout
        .take()
        .context("no pipe to git")?
        .take(MAX_DIFF_BYTES as u64)
        .read_to_end(&mut bytes)
        .await?;
    let mut diff = String::from_utf8_lossy(&bytes).into_owned();
    if diff.len() >= MAX_DIFF_BYTES {
        let fitting = &diff[..diff.floor_char_boundary(MAX_DIFF_BYTES - CUT.len())];
        diff = fitting[..fitting.rfind('\n').map_or(0, |end| end + 1)].to_owned() + CUT;
    }
    let has_more = !Git::at(&worktree.path).without_hooks().is_clean().await.unwrap_or(true);
    let summary = if summary.is_empty() { "nothing committed" } else { &summary };
    Ok((format!("{summary}{}", if has_more { "; the worktree has uncommitted changes" } else { "" }), diff))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_is_named_for_its_task_whatever_the_title() {
        for (title, branch) in [
            ("Export invoices as CSV", "task/t_1-export-invoices-as-csv"),
            ("--force ../.. @{u} $(x).lock", "task/t_1-force-u-x-lock"),
            ("日本語", "task/t_1"),
            (&"long ".repeat(50), "task/t_1-long-long-long-long-long-long-long-long"),
        ] {
            assert_eq!(
                branch_name(&Task { id: "t_1".into(), title: title.into(), ..Task::default() }),
                branch
            );
        }
    }
}
