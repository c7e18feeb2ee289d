//! A task whose work is on a branch, as the operator reviews and merges it.

use anyhow::Result;
use serde_json::Value;
use switchboard_proto::{
    admin::AdminApi,
    operator_tasks::OperatorTasks,
    v1::{
        BranchSettlement, Task, TaskId, TaskReport, TaskRequest, TaskRun, TaskWorktree, task_report::Comment,
        task_worktree::State,
    },
};

use crate::merge;

/// A task, and the branch with its work.
pub struct Subject {
    pub task: Task,
    pub runs: Vec<TaskRun>,
    pub last_comment: Option<Comment>,
    pub stored_diff: Option<String>,
    pub branch: Option<TaskWorktree>,
}

/// Each call finds the core anew, since an ephemeral one is stopped while a question waits.
pub async fn call(tool: &str, arguments: Value) -> Result<Value> {
    OperatorTasks::anywhere(&AdminApi::any().await?).call(tool, arguments).await
}

impl Subject {
    pub async fn load(id: &str) -> Result<Self> {
        let core = AdminApi::any().await?;
        let TaskReport { task, runs, diff, mut comments, .. } =
            core.console().read_task(TaskRequest { id: id.into(), page: None }).await?.into_inner();
        let (task, root) = (
            task.unwrap_or_default(),
            core.tasks().locate_task(TaskId { id: id.into() }).await?.into_inner().root,
        );
        let branch = match (task.worktree.clone(), root, &task.branch) {
            // The project may have moved since the run.
            (Some(own), root, _) => {
                Some(TaskWorktree { repository: root.unwrap_or(own.repository.clone()), ..own })
            }
            (None, Some(root), Some(branch)) => merge::of_branch(&root, branch).await,
            _ => None,
        };
        Ok(Self {
            task,
            runs,
            last_comment: comments.pop(),
            stored_diff: diff,
            branch: branch.filter(|branch| branch.state() != State::Merged),
        })
    }

    pub async fn settle(&self, state: State) -> Result<()> {
        if self.task.worktree.is_some() {
            let settlement = BranchSettlement { id: self.task.id.clone(), state: state.into() };
            AdminApi::any().await?.tasks().settle_branch(settlement).await?;
        }
        Ok(())
    }

    /// For a branch that has been merged. Only what a lane made is removed. Returns what to tell.
    pub async fn tidy(&self, branch: &TaskWorktree) -> Result<Option<String>> {
        self.settle(State::Merged).await?;
        Ok(match self.task.worktree {
            Some(_) => Some(merge::tidy(branch).await.map_or_else(
                |error| format!("Its worktree and branch are kept: {error:#}."),
                |()| "Its worktree and branch are removed.".to_owned(),
            )),
            None => None,
        })
    }
}
