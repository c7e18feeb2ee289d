//! A task's changes, and merging just those that the operator saw.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use switchboard_lanes::{
    merge,
    review::{Subject, call},
};
use switchboard_proto::v1::task::Status;

use crate::diff::Diff;

fn digest(diff: &str) -> String {
    hex::encode(Sha256::digest(diff))
}

pub async fn changes(id: &str) -> Result<Value> {
    let Subject { branch, stored_diff, .. } = Subject::load(id).await?;
    let stored = stored_diff.as_deref().map(Diff::of_unified);
    let Some(branch) = branch else { return Ok(json!({ "diff": stored })) };
    Ok(match merge::diff(&branch).await {
        Ok(diff) => json!({
            "diff": Diff::of_unified(&diff), "digest": digest(&diff),
            "has_uncommitted": merge::has_uncommitted_changes(&branch).await, "branch": branch,
        }),
        Err(error) => json!({ "diff": stored, "error": format!("{error:#}") }),
    })
}

/// A task in review is accepted too. The merge goes first: if it fails, the task stays in review.
pub async fn merge(id: &str, version: Option<i64>, seen: &str) -> Result<Value> {
    let subject = Subject::load(id).await?;
    let branch =
        subject.branch.as_ref().with_context(|| format!("{id} has no branch that is still to merge"))?;
    let is_as_seen = subject.task.version == version && digest(&merge::diff(branch).await?) == seen;
    ensure!(
        is_as_seen,
        "{id} or its branch has changed since you saw it, so nothing was done. Look at it again."
    );
    let status = subject.task.status();
    ensure!(
        matches!(status, Status::Review | Status::Done),
        "{id} is {status}, and its work is not finished"
    );
    merge::merge(branch).await?;
    if status == Status::Review {
        let accepted =
            call("review", json!({ "id": id, "verdict": "accept", "seen_version": version })).await;
        accepted.context("its branch is merged, but the task is not accepted")?;
    }
    Ok(json!({ "text": subject.tidy(branch).await? }))
}
