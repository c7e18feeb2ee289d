//! A task, and its two views.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_process::text::clip;
use switchboard_proto::v1::TaskWorktree;
pub use switchboard_proto::v1::task::{Question, SentBack, Status};

/// The statuses of tasks that are not finished.
pub const OPEN: [&str; 7] = ["triage", "todo", "ready", "running", "review", "blocked", "scheduled"];
pub const MAX_BODY_CHARS: usize = 20_000;
const PREVIEW_CHARS: usize = 200;
/// Before an agent's name in a claim, to tell it from the claims of Hermes' own workers.
pub const LOCK_PREFIX: &str = "switchboard/";

/// As a task's reviewer, whatever the operator's name is.
pub const OPERATOR: &str = "operator";

/// Serializes as the full view.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Task {
    pub id: String,
    pub board: String,
    pub title: String,
    pub status: Status,
    pub assignee: Option<String>,
    pub priority: i64,
    pub created_by: Option<String>,
    pub created_at: Option<Timestamp>,
    pub claimed_by: Option<String>,
    pub claim_expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    pub body: Option<String>,
    pub result: Option<String>,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub workspace_path: Option<String>,
    pub block_kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<String>,
    /// [`OPERATOR`], or a lane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reviewer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<String>,
    /// The recurring task that filed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
    /// The latest one. Like `sent_back`, it stays until the task is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_back: Option<SentBack>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<TaskWorktree>,
    /// Everyone who has changed what it says, or whether and where it runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub editors: Vec<String>,
}

impl Task {
    pub fn short(&self) -> Value {
        let mut view = json!({
            "id": self.id,
            "board": self.board,
            "title": self.title,
            "status": self.status,
            "assignee": self.assignee,
            "priority": self.priority,
            "created_by": self.created_by,
            "created_at": self.created_at,
            "claimed_by": self.claimed_by,
            "claim_expires": self.claim_expires,
        });
        for (name, text) in [("branch", &self.branch), ("reviewer", &self.reviewer), ("repeat", &self.repeat)]
        {
            if let Some(text) = text {
                view[name] = text.as_str().into();
            }
        }
        if let Some(body) = &self.body {
            view["body_preview"] = clip(body, PREVIEW_CHARS).into();
        }
        view
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.status, Status::Done | Status::Archived | Status::Cancelled)
    }

    /// The agent that has the claim.
    pub fn holder(&self) -> Option<&str> {
        self.claimed_by.as_deref()?.strip_prefix(LOCK_PREFIX)
    }

    pub fn edited_by(&mut self, agent: &str) {
        if !self.editors.iter().any(|editor| editor == agent) {
            self.editors.push(agent.to_owned());
        }
    }

    /// For refusals.
    pub fn state(&self) -> String {
        let until = self.claim_expires.map(|time| format!(" until {time}")).unwrap_or_default();
        format!(
            "status={}, claimed_by={}{until}",
            self.status,
            self.claimed_by.as_deref().unwrap_or("nobody")
        )
    }
}
