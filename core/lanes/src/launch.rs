//! The second half of a pass: starting work.

use anyhow::Result;
use serde_json::json;
use switchboard_process::random::random_hex;
use switchboard_proto::ErrorCode;
use tokio::io::AsyncWriteExt;

use crate::{
    Runner,
    api::{ApiError, Comment, Task, member},
    config::Lane,
    eligibility::skip_reason,
    prompt,
    state::{Card, Skip, now},
    worker,
};

const PAGE: usize = 50;

impl Runner {
    /// Starts the lane's best task that may run, if the lane has room.
    pub(crate) async fn start_one(&mut self, lane: &Lane) -> Result<bool> {
        let running = self.state.cards.values().filter(|card| card.lane == lane.name).count();
        if running >= lane.concurrency || self.state.runs_today(&lane.name) >= lane.daily_cap {
            if self.is_dry {
                let detail =
                    format!("{running} running, {} started today", self.state.runs_today(&lane.name));
                self.journal.record("full", "-", &lane.name, &detail);
            }
            return Ok(false);
        }
        for offset in (0..).step_by(PAGE) {
            let page = json!({ "assignee": lane.name, "status": "ready", "limit": PAGE, "offset": offset, "project": "*" });
            let tasks: Vec<Task> = member(&self.api.call("list", page).await?, "tasks")?;
            for task in &tasks {
                if !self.state.cards.contains_key(&task.id) && self.consider(lane, task).await? {
                    return Ok(true);
                }
            }
            if tasks.len() < PAGE {
                break;
            }
        }
        Ok(false)
    }

    async fn consider(&mut self, lane: &Lane, listed: &Task) -> Result<bool> {
        if let Some(reason) = skip_reason(&self.config, listed) {
            return self.skip(lane, listed, reason).await;
        }
        let shown = self.api.call("show", json!({ "id": listed.id, "board": listed.board })).await?;
        let task: Task = member(&shown, "task")?;
        if let Some(reason) = skip_reason(&self.config, &task) {
            self.skip(lane, &task, reason).await
        } else if self.is_dry {
            self.journal.record("would start", &task.id, &lane.name, &task.title);
            Ok(true)
        } else {
            self.launch(lane, &task, &member::<Vec<Comment>>(&shown, "comments")?).await
        }
    }

    async fn skip(&mut self, lane: &Lane, task: &Task, reason: String) -> Result<bool> {
        if self.is_dry {
            self.journal.record("would skip", &task.id, &lane.name, &reason);
        } else if self.state.skipped.get(&task.id).is_none_or(|skip| skip.reason != reason) {
            let body = format!("[lane-runner] Not run automatically: {reason}.");
            self.api.call("comment", json!({ "id": task.id, "board": task.board, "body": body })).await?;
            self.journal.record("skipped", &task.id, &lane.name, &reason);
        }
        self.state.skipped.insert(task.id.clone(), Skip { reason, at: now().into() });
        Ok(false)
    }

    async fn launch(&mut self, lane: &Lane, task: &Task, comments: &[Comment]) -> Result<bool> {
        // Saved first, so that a claim whose answer is lost is released in the next pass.
        let mut card = self.new_card(lane, task)?;
        self.save_card(&card)?;
        let claim = card.with_claim(json!({ "ttl_minutes": self.config.claim_ttl_minutes }));
        let task: Task = match self.api.call("claim", claim).await {
            Ok(claimed) => member(&claimed, "task")?,
            Err(error @ ApiError::Outage(_)) => return Err(error.into()),
            Err(error) => {
                self.state.cards.remove(&card.card);
                self.save()?;
                let is_lost_race = matches!(&error, ApiError::Refused(Some(ErrorCode::Conflict), _));
                return if is_lost_race { Ok(false) } else { Err(error.into()) };
            }
        };
        // Only its holder can edit it now, so this is the text that runs.
        if skip_reason(&self.config, &task).is_some() || task.assignee.as_ref() != Some(&lane.name) {
            return self.reconcile(card).await.map(|()| false);
        }
        let prompt = prompt::write(&self.config, &task, comments);
        let mut supervisor =
            worker::spawn(&mut card, lane, &prompt, self.config.max_runtime_minutes, &self.api.key)?;
        (card.started, card.renewed) = (now(), now());
        self.state.count_run(&lane.name);
        self.state.skipped.remove(&card.card);
        self.save_card(&card)?;
        if let Some(mut go) = supervisor.stdin.take() {
            // If it has died, the next pass finds a crash.
            let _ = go.write_all(b"\n").await;
        }
        tokio::spawn(async move { supervisor.wait().await });
        self.journal.record("started", &task.id, &lane.name, &task.title);
        Ok(true)
    }

    fn new_card(&self, lane: &Lane, task: &Task) -> Result<Card> {
        let file = |extension| self.config.runs_dir.join(format!("{}.{extension}", task.id));
        Ok(Card {
            lane: lane.name.clone(),
            card: task.id.clone(),
            board: task.board.clone(),
            title: task.title.clone(),
            claim_token: Some(random_hex::<12>()),
            log_file: file("log"),
            exit_file: file("exit"),
            ..Card::default()
        })
    }

    pub(crate) fn save_card(&mut self, card: &Card) -> Result<()> {
        self.state.cards.insert(card.card.clone(), card.clone());
        self.save()
    }
}
