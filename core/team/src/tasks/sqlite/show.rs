//! One task with its comments and events: the latest, or all of them by page.

use serde_json::{Value, json};
use switchboard_store::rusqlite::{self, Row};

use super::{Result, Transaction, queries::without_nulls, rows::time};
use crate::{
    scope::Scope,
    tasks::arguments::{Show, Target},
};

const PAGE: usize = 30;
/// Heartbeat notes are counted apart, so that they push no comment out.
const LATEST_COMMENTS: &str = "
    SELECT author, body, created_at FROM task_comments WHERE id IN (
        SELECT * FROM (SELECT id FROM task_comments WHERE task_id = ?1 AND body NOT GLOB '[[]progress] *' ORDER BY id DESC LIMIT 30)
        UNION ALL
        SELECT * FROM (SELECT id FROM task_comments WHERE task_id = ?1 AND body GLOB '[[]progress] *' ORDER BY id DESC LIMIT 10)
    ) ORDER BY id";
const LATEST_EVENTS: &str = "
    SELECT * FROM (SELECT kind, ts, agent, json_remove(payload, '$.before'), id FROM task_events
                   WHERE task_id = ? ORDER BY id DESC LIMIT 20) ORDER BY id";
const COMMENTS: &str =
    "SELECT author, body, created_at FROM task_comments WHERE task_id = ? ORDER BY id LIMIT ? OFFSET ?";
const EVENTS: &str =
    "SELECT kind, ts, agent, payload FROM task_events WHERE task_id = ? ORDER BY id LIMIT ? OFFSET ?";
const COUNTS: &str = "
    SELECT (SELECT count(*) FROM task_comments WHERE task_id = ?1), (SELECT count(*) FROM task_events WHERE task_id = ?1)";

fn comment(row: &Row) -> rusqlite::Result<Value> {
    let (author, body, at): (String, String, i64) = row.try_into()?;
    Ok(json!({ "author": author, "body": body, "at": time(at) }))
}

fn event(row: &Row) -> rusqlite::Result<Value> {
    let (kind, at, agent, payload): (String, i64, Option<String>, Option<String>) = row.try_into()?;
    let payload: Value = payload.and_then(|json| json.parse().ok()).unwrap_or_default();
    let (fields, before) = (&payload["fields"], &payload["before"]);
    Ok(without_nulls(
        json!({ "kind": kind, "at": time(at), "agent": agent, "fields": fields, "before": before }),
    ))
}

impl Transaction<'_> {
    pub(super) fn show(&self, scope: &Scope, show: &Show) -> Result<Value> {
        let task = self
            .target(scope, &Target { id: show.id.clone(), board: show.board.clone(), seen_version: None })?;
        let (comments, events) = match show.page {
            None => (
                self.rows(LATEST_COMMENTS, [&task.id], comment)?,
                self.rows(LATEST_EVENTS, [&task.id], event)?,
            ),
            Some(page) => {
                let range = (&task.id, PAGE, PAGE * (page as usize).saturating_sub(1));
                (self.rows(COMMENTS, range, comment)?, self.rows(EVENTS, range, event)?)
            }
        };
        let totals: (usize, usize) =
            self.rows(COUNTS, [&task.id], |row| row.try_into())?.pop().unwrap_or_default();
        let is_whole = totals == (comments.len(), events.len());
        let mut shown = json!({ "task": task, "comments": comments, "recent_events": events });
        let runs = self.runs(&task)?;
        if !runs.is_empty() {
            shown["runs"] = runs.into();
        }
        if show.diff && task.worktree.is_some() {
            shown["diff"] = self.diff(&task)?.into();
        }
        if !is_whole {
            shown["comments_total"] = totals.0.into();
            shown["pages"] = totals.0.max(totals.1).div_ceil(PAGE).into();
        }
        Ok(shown)
    }
}
