//! `sb tasks`: the tools of `tasks`, called as the operator.

use anyhow::Result;
use serde_json::{Value, json};
use switchboard_process::output::{self, Output};
use switchboard_proto::{admin::AdminApi, operator_tasks::OperatorTasks, v1::AddBoardRequest};

use crate::{
    location, review,
    table::{self, Gap, Left},
};

/// The most that the `list` tool gives at once.
const PAGE: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// In this project instead of this folder's, or '*' for all
    #[arg(long, global = true)]
    project: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the boards
    Boards,
    /// Add a board
    BoardAdd {
        slug: String,
        #[arg(long)]
        name: Option<String>,
    },
    /// List tasks: highest priority first, then oldest
    List(ListArgs),
    /// Show a task with its comments and history
    Show { id: String },
    /// Add a task
    Add(AddArgs),
    /// Change an open task
    Edit(EditArgs),
    /// Add a comment, which its creator and its holder hear of
    Comment { id: String, body: String },
    /// End anyone's claim on a task, so that it is ready again
    Release {
        id: String,
        #[arg(long, default_value = "released by the operator")]
        reason: String,
    },
    /// Bring back a blocked or parked task
    Unpark {
        id: String,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Answer a blocked task's question, which makes it ready again
    Answer { id: String, answer: String },
    /// Show what a task's branch changes
    Diff { id: String },
    /// Accept a task that is in review, and offer to merge its branch
    Accept {
        id: String,
        #[arg(long)]
        comment: Option<String>,
        #[command(flatten)]
        merging: review::Merging,
    },
    /// Send a task that is in review back to its lane
    SendBack {
        id: String,
        /// What must change
        comment: String,
    },
    /// Merge a finished task's branch, and remove the worktree and branch that a lane made
    Merge {
        id: String,
        /// Instead of the branch that it began from
        #[arg(long, value_name = "BRANCH")]
        into: Option<String>,
    },
    /// Close a task undone. A lane stops its run, and keeps what was made
    Cancel {
        id: String,
        #[arg(long, default_value = "cancelled by the operator")]
        reason: String,
    },
    /// Bring back a done or cancelled task
    Reopen {
        id: String,
        /// What is still to do
        #[arg(long, default_value = "reopened by the operator")]
        reason: String,
    },
    /// Mark a task as done, such as one of the human lane
    Complete {
        id: String,
        #[arg(long, default_value = "done")]
        result: String,
    },
}

#[derive(clap::Args, serde::Serialize)]
pub struct ListArgs {
    #[arg(long)]
    board: Option<String>,
    /// By default, all that are open
    #[arg(long)]
    status: Option<String>,
    #[arg(long, visible_alias = "lane")]
    assignee: Option<String>,
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

#[derive(clap::Args, serde::Serialize)]
pub struct AddArgs {
    title: String,
    /// By default the project's, or `default` outside one
    #[arg(long)]
    board: Option<String>,
    #[arg(long)]
    body: Option<String>,
    /// The lane that should do it; without one it waits in triage
    #[arg(long, visible_alias = "lane")]
    assignee: Option<String>,
    /// Higher goes first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// A task that must be done first; may be repeated
    #[arg(long = "parent", value_name = "ID")]
    parents: Vec<String>,
    /// Who must accept the result: operator, or a lane
    #[arg(long)]
    reviewer: Option<String>,
    /// File a copy on this cron schedule, such as '0 9 * * MON' or @daily
    #[arg(long, value_name = "SCHEDULE")]
    repeat: Option<String>,
    /// The branch from which a lane's work on it starts
    #[arg(long)]
    branch: Option<String>,
}

#[derive(clap::Args, serde::Serialize)]
pub struct EditArgs {
    id: String,
    #[arg(long)]
    title: Option<String>,
    #[arg(long)]
    body: Option<String>,
    #[arg(long, visible_alias = "lane")]
    assignee: Option<String>,
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i64>,
    /// Replaces the tasks that must be done first; may be repeated
    #[arg(long = "parent", value_name = "ID")]
    parents: Vec<String>,
    #[arg(long)]
    reviewer: Option<String>,
    #[arg(long, value_name = "SCHEDULE")]
    repeat: Option<String>,
    /// Empty a field; may be repeated
    #[arg(long, value_name = "FIELD", value_parser = ["body", "assignee", "parents", "reviewer", "repeat"])]
    clear: Vec<String>,
}

pub async fn run(Args { project, command }: Args, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let tasks = OperatorTasks { core: &core, local: location::of_command(), project };
    let changed = match command {
        Command::Boards => {
            let boards = items(tasks.call("boards", json!({})).await?, "boards");
            return output.report(&boards, |boards| {
                for board in boards {
                    let name = board["name"].as_str().unwrap_or_default();
                    table::row(&[Left(20)], &[&text(&board["slug"]), &name]);
                }
            });
        }
        Command::BoardAdd { slug, name } => {
            let added = core.tasks().add_board(AddBoardRequest { slug, name }).await?;
            return output.report(added.get_ref(), |board| say!("Board {} ready.", board.slug));
        }
        Command::List(args) => return list(&tasks, args, output).await,
        Command::Show { id } => {
            output::write_json(&format!("{:#}", tasks.call("show", json!({ "id": id })).await?));
            return Ok(());
        }
        Command::Edit(args) => tasks.call("edit", json!(args)).await?,
        Command::Comment { id, body } => {
            let added = tasks.call("comment", json!({ "id": id, "body": body })).await?;
            return output.report(&added, |_| say!("Commented on {id}."));
        }
        Command::Add(args) => tasks.call("create", json!(args)).await?,
        Command::Release { id, reason } => {
            tasks.call("release", json!({ "id": id, "reason": reason })).await?
        }
        Command::Unpark { id, reason } => tasks.call("unpark", json!({ "id": id, "reason": reason })).await?,
        Command::Answer { id, answer } => tasks.call("answer", json!({ "id": id, "answer": answer })).await?,
        Command::SendBack { id, comment } => {
            tasks.call("review", json!({ "id": id, "verdict": "send_back", "comment": comment })).await?
        }
        Command::Cancel { id, reason } => tasks.call("cancel", json!({ "id": id, "reason": reason })).await?,
        Command::Reopen { id, reason } => tasks.call("reopen", json!({ "id": id, "reason": reason })).await?,
        Command::Diff { id } => return review::diff(&id, output).await,
        Command::Accept { id, comment, merging } => {
            return output.report(&review::accept(&id, comment, merging, output).await?, |_| {});
        }
        Command::Merge { id, into } => {
            return output.report(&review::merge(&id, into, output).await?, |_| {});
        }
        Command::Complete { id, result } => tasks.complete(&id, &result, None).await?,
    };
    changed["warning"].as_str().into_iter().for_each(output::warn);
    output.report(&changed["task"], print_task)
}

async fn list(client: &OperatorTasks<'_>, args: ListArgs, output: Output) -> Result<()> {
    let (mut arguments, mut tasks) = (json!(args), Vec::new());
    while tasks.len() < args.limit {
        (arguments["offset"], arguments["limit"]) =
            (tasks.len().into(), PAGE.min(args.limit - tasks.len()).into());
        let page = client.call("list", arguments.clone()).await?;
        let (total, page) = (page["total"].as_u64().unwrap_or_default() as usize, items(page, "tasks"));
        if page.is_empty() {
            break;
        }
        tasks.extend(page);
        if tasks.len() >= total {
            break;
        } else if tasks.len() >= args.limit {
            output::warn(&format!("these are {} of {total}. Give --limit for more.", tasks.len()));
        }
    }
    output.report(&tasks, |tasks| tasks.iter().for_each(print_task))
}

fn items(mut result: Value, list: &str) -> Vec<Value> {
    serde_json::from_value(result[list].take()).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

fn print_task(task: &Value) {
    let [id, board, status, lane, title] =
        ["id", "board", "status", "assignee", "title"].map(|key| text(&task[key]));
    table::row(&[Left(0), Gap, Left(14), Left(9), Left(10)], &[&id, &board, &status, &lane, &title]);
}
