//! Where a run works, and with which command.

use std::path::{Path, PathBuf};

use anyhow::Result;
use switchboard_process::files::create_private_dir;
use switchboard_proto::v1::{TaskLocation, TaskWorktree};

use crate::{
    clients,
    config::{Config, Lane, Program},
    state::Card,
    worktree,
};

pub enum Place {
    /// A worktree of this repository, at this path if it is new.
    Worktree { repository: PathBuf, path: PathBuf },
    /// `None` is the runner's own.
    Folder(Option<PathBuf>),
    /// An empty folder for this task.
    Scratch(PathBuf),
}

impl Place {
    /// The error is the reason to skip the task.
    pub fn of(
        config: &Config,
        lane: &Lane,
        task: &str,
        location: Option<&TaskLocation>,
    ) -> Result<Self, String> {
        let is_built_in = matches!(lane.program, Program::Client { .. });
        let project = location.and_then(|location| location.project.as_ref().zip(location.root.as_ref()));
        match project.map(|(name, root)| (name, Path::new(root))) {
            Some((name, root))
                if root.is_absolute() && (root.join(".git").exists() || root.join("HEAD").is_file()) =>
            {
                Ok(Self::Worktree {
                    repository: root.to_owned(),
                    path: config.worktrees_dir.join(name).join(task),
                })
            }
            Some((name, root)) if root.is_relative() => {
                Err(format!("its project {name} has no checkout on this machine"))
            }
            Some((name, root)) if !root.exists() => Err(format!("the folder of its project {name} is gone")),
            _ if lane.cwd.is_some() || !is_built_in => Ok(Self::Folder(lane.cwd.clone())),
            Some((name, _)) => Err(format!(
                "its project {name} is no Git repository, so a worker could not be kept apart from your files. \
                 Run `git init` and commit there, or give the lane a cwd"
            )),
            None => Ok(Self::Scratch(config.runs_dir.join(task))),
        }
    }

    /// A lane's `cwd` inside the repository means the same folder of the worktree.
    pub fn folder(self, lane: &Lane, worktree: Option<&TaskWorktree>) -> Result<Option<PathBuf>> {
        Ok(match self {
            Self::Worktree { repository, path } => {
                let top = worktree.map_or(path, |worktree| worktree.path.clone().into());
                let below =
                    lane.cwd.as_ref().and_then(|cwd| Some(top.join(cwd.strip_prefix(repository).ok()?)));
                Some(below.filter(|below| below.is_dir()).unwrap_or(top))
            }
            Self::Folder(folder) => folder,
            Self::Scratch(folder) => create_private_dir(&folder).map(|()| Some(folder))?,
        })
    }
}

pub async fn command(lane: &Lane, card: &Card, folder: Option<&Path>) -> Result<Vec<String>> {
    match &lane.program {
        Program::Command(words) => {
            let prompt_file = card.prompt_file().display().to_string();
            Ok(words
                .iter()
                .map(|word| word.replace("{task_id}", &card.card).replace("{prompt_file}", &prompt_file))
                .collect())
        }
        Program::Client { client, args, allow } => {
            let git_dirs = match &card.worktree {
                Some(worktree) => worktree::git_dirs(worktree).await?,
                None => Vec::new(),
            };
            let key_file = card.key_file();
            let run = clients::Run {
                folder: folder.unwrap_or(".".as_ref()),
                repository: card.worktree.as_ref().map(|worktree| worktree.repository.as_ref()),
                git_dirs: &git_dirs,
                key_file: card.run_id.as_ref().map(|_| key_file.as_path()),
                policy_file: &card.log_file.with_extension("policy.toml"),
                budget_usd: card.budget_usd,
                args,
                allow,
            };
            client.command(&run).await
        }
    }
}
