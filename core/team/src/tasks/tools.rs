//! The tools as a model sees them.

use rmcp::model::Tool;
use schemars::JsonSchema;

use super::arguments::*;
use crate::{
    arguments::clearable,
    builtin::{
        Effect::{Reads, Writes},
        tool,
    },
    scope::InProject,
};

#[derive(JsonSchema)]
struct Nothing {}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct OfTask<T> {
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    rest: T,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Claiming<T> {
    #[serde(flatten)]
    rest: T,
    /// If other sessions share your key: a random word of your own. Repeat it in later calls.
    claim_token: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Holding<T> {
    #[serde(flatten)]
    rest: T,
    /// If you claimed with one.
    claim_token: Option<String>,
}

pub fn all() -> Vec<Tool> {
    vec![
        tool::<InProject<Nothing>>("boards", "List the task boards.", Reads),
        tool::<InProject<Nothing>>(
            "active",
            "See which sessions are open, who is working on what, which paths are reserved, and what is blocked or in review.",
            Reads,
        ),
        tool::<InProject<List>>("list", "List tasks: highest priority first, then oldest.", Reads),
        tool::<InProject<Find>>(
            "find",
            "Search tasks. Call it before you create or start one, to avoid double work.",
            Reads,
        ),
        tool::<Show>("show", "Read one task in full, with its comments and history.", Reads),
        tool::<InProject<Create>>(
            "create",
            "File a task for later or for someone else. To do it now, use start.",
            Writes,
        ),
        tool::<InProject<Claiming<Start>>>(
            "start",
            "Create a task and claim it, for work that you begin now.",
            Writes,
        ),
        tool::<InProject<Claiming<Next>>>(
            "next",
            "Claim the best ready task in your lanes, and wait for one if asked. task is null if there is none.",
            Writes,
        ),
        tool::<Claiming<OfTask<Claim>>>(
            "claim",
            "Claim a ready task before you work on it. It lasts while your session is active.",
            Writes,
        ),
        tool::<Holding<OfTask<Heartbeat>>>(
            "heartbeat",
            "Note progress, and extend your claim if you have no session.",
            Writes,
        ),
        tool::<OfTask<Comment>>("comment", "Add a comment to any task.", Writes),
        tool::<Holding<OfTask<Complete>>>(
            "complete",
            "Finish a task that you hold. Tasks that waited for it become ready.",
            Writes,
        ),
        tool::<Holding<OfTask<Release>>>("release", "Give back a task that you hold, unfinished.", Writes),
        tool::<Holding<OfTask<Block>>>("block", "Stop a task that you hold and cannot go on with.", Writes),
        clearable(
            tool::<Holding<OfTask<Edit>>>(
                "edit",
                "Change an open task. A running one only if you hold it.",
                Writes,
            ),
            &["body", "assignee", "parents", "reviewer", "repeat"],
        ),
        tool::<OfTask<Park>>("park", "Set aside an open task that is not running.", Writes),
        tool::<OfTask<Unpark>>("unpark", "Bring back a parked or blocked task.", Writes),
        tool::<OfTask<Answer>>(
            "answer",
            "Answer a blocked task's question, which makes it ready again.",
            Writes,
        ),
        tool::<Holding<OfTask<Review>>>(
            "review",
            "Accept a task that waits for your lane's review, or send it back.",
            Writes,
        ),
        tool::<Holding<OfTask<Cancel>>>("cancel", "Close a task that you created or hold, undone.", Writes),
        tool::<OfTask<Reopen>>("reopen", "Bring back a done or cancelled task.", Writes),
        tool::<Holding<Reserve>>(
            "reserve",
            "Reserve paths in a repository before you edit them. Refused, with the holder's name, on overlap.",
            Writes,
        ),
        tool::<Holding<Unreserve>>("unreserve", "Give back paths that you reserved.", Writes),
    ]
}
