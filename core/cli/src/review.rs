//! The operator's review of a task: its result and diff, accepting it, and merging its branch.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use switchboard_lanes::{
    merge,
    review::{Subject, call},
};
use switchboard_process::{
    output::{self, Output},
    text::printable_lines,
};
use switchboard_proto::v1::{TaskWorktree, task::Status, task_worktree::State};

#[derive(clap::Args, Default)]
pub struct Merging {
    /// Merge its branch without asking
    #[arg(long)]
    merge: bool,
    /// Keep its branch unmerged, and do not ask again
    #[arg(long, conflicts_with_all = ["merge", "into"])]
    no_merge: bool,
    /// Merge into this branch, instead of the one that it began from
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
}

pub async fn diff(id: &str, output: Output) -> Result<()> {
    let subject = Subject::load(id).await?;
    let diff = match &subject.branch {
        Some(branch) => {
            if merge::has_uncommitted_changes(branch).await {
                output::warn(&format!("{} also has changes that are not committed", branch.path));
            }
            merge::diff(branch).await?
        }
        None => {
            subject.stored_diff.with_context(|| format!("{id} has no branch in its project's repository"))?
        }
    };
    output.report(&json!({ "diff": diff }), |_| match diff.is_empty() {
        true => say!("(nothing committed)"),
        false => output::write(&(printable_lines(&diff) + "\n")),
    })
}

/// All that a decision on the task needs, for people.
pub async fn describe(id: &str) -> Result<()> {
    let Subject { task, runs, branch, last_comment, .. } = Subject::load(id).await?;
    let section = |head: &str, text: &str| {
        say!("{head}");
        text.lines().for_each(|line| say!("    {line}"));
    };
    section(&format!("{id}  [{}] {}  ({})", task.board, task.title, task.status()), task.body());
    match task.question.as_ref().filter(|_| task.status() == Status::Blocked) {
        Some(question) => section(&format!("{} asks:", question.asked_by), &question.text),
        None => section(&format!("Result, from {}:", task.submitted_by()), task.result()),
    }
    if let Some(comment) = last_comment.filter(|_| task.status() == Status::Review) {
        section(&format!("Latest comment, by {}:", comment.author()), &comment.body);
    }
    for run in &runs {
        let cost = run.cost_usd.map(|cost| format!(", ${cost:.2}")).unwrap_or_default();
        let tokens =
            run.input_tokens.map(|input| format!(", {input} tokens in and {} out", run.output_tokens()));
        let outcome = run.outcome.as_deref().unwrap_or("running");
        say!(
            "Run by {} at {:.0}: {outcome}{cost}{}",
            run.lane,
            run.started.get(),
            tokens.unwrap_or_default()
        );
        run.refused.iter().for_each(|action| say!("    refused {action}"));
    }
    if let Some(branch) = branch {
        let changes = branch.changes.as_ref().map(|changes| format!(": {changes}")).unwrap_or_default();
        say!("Branch {}{changes}. `sb tasks diff {id}` shows it.", branch.branch);
    }
    Ok(())
}

async fn agrees_to_merge(branch: &TaskWorktree, output: Output) -> Result<bool> {
    crate::consent::offer(&format!("Merge {} into {}?", branch.branch, branch.base()), output).await
}

/// The merge goes first: if it fails the task stays in review, and its children start from merged work.
pub async fn accept(id: &str, comment: Option<String>, merging: Merging, output: Output) -> Result<Value> {
    let mut subject = Subject::load(id).await?;
    ensure!(subject.task.status() == Status::Review, "{id} is not in review, but {}", subject.task.status());
    let branch = subject
        .branch
        .take()
        .map(|branch| TaskWorktree { base: merging.into.clone().or(branch.base.clone()), ..branch });
    let (mut said, mut is_merged) = (vec![format!("Accepted {id}.")], false);
    if let Some(branch) = branch.as_ref().filter(|_| !merging.no_merge) {
        is_merged = merge::is_merged(branch).await;
        if !is_merged && (merging.merge || merging.into.is_some() || agrees_to_merge(branch, output).await?) {
            merge::merge(branch).await.with_context(|| format!("{id} is not merged, and stays in review"))?;
            said.push(format!("Merged {} into {}.", branch.branch, branch.base()));
            is_merged = true;
        }
    }
    let mut accepted =
        call("review", json!({ "id": id, "verdict": "accept", "comment": comment })).await?["task"].take();
    match &branch {
        Some(branch) if is_merged => said.extend(subject.tidy(branch).await?),
        Some(branch) => {
            if merging.no_merge {
                subject.settle(State::Kept).await?;
            }
            said.push(format!(
                "Its branch {} is not merged. `sb tasks merge {id}` does that.",
                branch.branch
            ));
        }
        None => {}
    }
    if !output.json {
        say!("{}", said.join(" "));
    }
    accepted["merged"] = is_merged.into();
    Ok(accepted)
}

pub async fn merge(id: &str, into: Option<String>, output: Output) -> Result<Value> {
    let mut subject = Subject::load(id).await?;
    ensure!(
        subject.task.status() != Status::Review,
        "{id} is in review. Run `sb tasks accept {id} --merge`."
    );
    let is_closed = matches!(subject.task.status(), Status::Done | Status::Cancelled);
    ensure!(is_closed, "{id} is {}, and its work is not finished", subject.task.status());
    let mut branch =
        subject.branch.take().with_context(|| format!("{id} has no branch that is still to merge"))?;
    branch.base = into.or(branch.base);
    merge::merge(&branch).await?;
    let tidied = subject.tidy(&branch).await?.unwrap_or_default();
    if !output.json {
        say!("Merged {} into {}. {tidied}", branch.branch, branch.base());
    }
    Ok(json!({ "id": id, "merged": true }))
}
