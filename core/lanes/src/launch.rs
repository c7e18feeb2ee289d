//! The second half of a pass: starting work.

use anyhow::Result;
use serde_json::json;
use switchboard_process::{lane_run::RUNNER, random::random_hex};
use switchboard_proto::{
    ErrorCode,
    v1::{TaskLocation, TaskWorktree},
};
use tokio::io::AsyncWriteExt;

use crate::{
    Runner,
    api::{Api, ApiError, Comment, Task, member},
    config::Lane,
    eligibility::skip_reason,
    limits::{self, Pause},
    local, placement,
    placement::Place,
    prompt,
    reconcile::SENT_BACK,
    state::{Card, Skip, now},
    worker::{self, Job},
    worktree,
};

const PAGE: usize = 50;
/// Two workers could hand a task to each other until the day's runs are spent.
const MAX_SEND_BACKS: usize = 2;

/// A task that is about to be claimed.
struct Candidate {
    task: Task,
    comments: Vec<Comment>,
    location: Option<TaskLocation>,
    place: Place,
    is_review: bool,
    /// How often a reviewing worker has sent it back.
    send_backs: usize,
}

impl Runner {
    /// Starts the lane's best task that may run, if the lane has room. Reviews go first.
    pub(crate) async fn start_one(&mut self, lane: &Lane) -> Result<bool> {
        if let Some(why) = limits::why_not(&self.config, &self.state, lane) {
            if self.is_dry {
                self.journal.record("full", "-", &lane.name, &why);
            }
            return Ok(false);
        }
        // With a key of its own the runner is one agent, which may not review what it handed in.
        let reviews = matches!(self.api, Api::Socket(_)).then(|| (json!({ "status": "review" }), true));
        // After a pause, a task that has not failed shows best whether the service works.
        let (is_probing, mut last_resort) = (Pause::of(&self.config, &lane.name).is_unresolved(), Vec::new());
        for (mut page, is_review) in
            reviews.into_iter().chain([(json!({ "assignee": lane.name, "status": "ready" }), false)])
        {
            for offset in (0..).step_by(PAGE) {
                (page["limit"], page["offset"], page["project"]) = (PAGE.into(), offset.into(), "*".into());
                let tasks: Vec<Task> = member(&self.api.call("list", page.clone()).await?, "tasks")?;
                let is_ours = |task: &Task| {
                    !is_review || (task.reviewer.as_ref() == Some(&lane.name) && task.claimed_by.is_none())
                };
                let is_last_page = tasks.len() < PAGE;
                for task in tasks.into_iter().filter(is_ours) {
                    if self.state.cards.contains_key(&task.id) {
                        continue;
                    } else if is_probing && self.state.interrupted.contains_key(&task.id) {
                        last_resort.push((task, is_review));
                    } else if self.consider(lane, &task, is_review).await? {
                        return Ok(true);
                    }
                }
                if is_last_page {
                    break;
                }
            }
        }
        for (task, is_review) in last_resort {
            if self.consider(lane, &task, is_review).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn consider(&mut self, lane: &Lane, listed: &Task, is_review: bool) -> Result<bool> {
        if let Some(reason) = skip_reason(&self.config, listed) {
            return self.skip(lane, listed, reason).await;
        }
        let shown = self.api.call("show", json!({ "id": listed.id, "board": listed.board })).await?;
        let task: Task = member(&shown, "task")?;
        // What a session has handed in is for a session to review.
        if is_review && task.submitted_by.as_deref() != Some(RUNNER) {
            return Ok(false);
        }
        let location = local::locate(&self.api, &task.id).await?;
        let place = skip_reason(&self.config, &task)
            .map_or_else(|| Place::of(&self.config, lane, &task.id, location.as_ref()), Err);
        match place {
            Err(reason) => self.skip(lane, &task, reason).await,
            Ok(_) if self.is_dry => {
                self.journal.record(
                    if is_review { "would review" } else { "would start" },
                    &task.id,
                    &lane.name,
                    &task.title,
                );
                Ok(true)
            }
            Ok(place) => {
                let runs = shown["runs"].as_array().into_iter().flatten();
                let send_backs = runs.filter(|run| run["outcome"] == SENT_BACK).count();
                self.launch(
                    lane,
                    Candidate {
                        comments: member(&shown, "comments")?,
                        task,
                        location,
                        place,
                        is_review,
                        send_backs,
                    },
                )
                .await
            }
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

    async fn launch(&mut self, lane: &Lane, candidate: Candidate) -> Result<bool> {
        let Candidate { task, comments, location, place, is_review, send_backs } = candidate;
        let parents = self.worktrees_of(&task.parents).await?;
        // Saved first, so that a claim whose answer is lost is released in the next pass.
        let mut card =
            Card { is_review, run_id: location.map(|_| random_hex::<6>()), ..self.new_card(lane, &task) };
        self.save_card(&card)?;
        let claim = card.with_claim(json!({ "ttl_minutes": self.config.claim_ttl_minutes }));
        let (task, status): (Task, _) = match self.api.call("claim", claim).await {
            Ok(claimed) => (member(&claimed, "task")?, claimed["task"]["status"].clone()),
            Err(error @ ApiError::Outage(_)) => return Err(error.into()),
            Err(error) => {
                self.state.cards.remove(&card.card);
                self.save()?;
                let is_lost_race = matches!(&error, ApiError::Refused(Some(ErrorCode::Conflict), _));
                return if is_lost_race { Ok(false) } else { Err(error.into()) };
            }
        };
        // Only its holder can edit it now, so this is the text that runs.
        let lane_now = if is_review { &task.reviewer } else { &task.assignee };
        if skip_reason(&self.config, &task).is_some()
            || lane_now.as_ref() != Some(&lane.name)
            || is_review != (status == "review")
        {
            return self.reconcile(card).await.map(|()| false);
        }

        if card.run_id.is_some() && !lane.agent.is_empty() && !local::is_enabled(&lane.agent).await? {
            let why = format!("its agent {} is revoked, or refused. See `sb agent list`", lane.agent);
            return self.pause_before_start(&Card { run_id: None, ..card }, &why).await.map(|()| false);
        }
        if let Place::Worktree { repository, path } = &place {
            match worktree::prepare(repository, path, &task, &parents).await {
                Ok(worktree) => card.worktree = Some(worktree),
                Err(error) => {
                    return self
                        .give_up(&card, &format!("it got no worktree: {error:#}"))
                        .await
                        .map(|()| false);
                }
            }
        }
        card.is_last_review = send_backs >= MAX_SEND_BACKS;
        (card.started, card.has_reviewer) = (now(), task.reviewer.is_some());
        card.budget_usd =
            lane.daily_budget_usd.map(|budget| budget - self.state.spent_today(&lane.name).cost_usd);
        if let Some(worktree) = card.worktree.as_ref().filter(|_| is_review) {
            card.fingerprint = Some(worktree::fingerprint(worktree).await);
        }
        if let (Some(asked), Some(worktree), None) = (&task.branch, &card.worktree, &task.worktree)
            && worktree.base.as_ref() != Some(asked)
        {
            let body = format!(
                "[lane-runner] The repository has no branch {asked}, so the work starts from {}.",
                worktree.base()
            );
            self.api.call("comment", json!({ "id": task.id, "body": body })).await?;
            self.journal.record("no such branch", &task.id, &lane.name, asked);
        }
        if let Some(record) = card.record() {
            local::record(record).await?;
        }
        let folder = place.folder(lane, card.worktree.as_ref())?;
        let command = match placement::command(lane, &card, folder.as_deref()).await {
            Ok(command) => command,
            Err(error) => return self.pause_before_start(&card, &format!("{error:#}")).await.map(|()| false),
        };
        let write_prompt = if is_review { prompt::for_review } else { prompt::for_work };
        let prompt = write_prompt(&self.config, &task, &comments, card.worktree.as_ref());
        let mut supervisor =
            worker::spawn(&mut card, &self.config, lane, Job { command, folder, prompt }, self.api.key())?;
        card.renewed = now();
        self.state.count_run(&lane.name);
        self.state.skipped.remove(&card.card);
        self.save_card(&card)?;
        if let Some(mut go) = supervisor.stdin.take() {
            // If it has died, the next pass finds a crash.
            let _ = go.write_all(b"\n").await;
        }
        tokio::spawn(async move { supervisor.wait().await });
        self.journal.record(
            if is_review { "reviewing" } else { "started" },
            &task.id,
            &lane.name,
            &task.title,
        );
        Ok(true)
    }

    async fn worktrees_of(&self, tasks: &[String]) -> Result<Vec<TaskWorktree>, ApiError> {
        let mut worktrees = Vec::new();
        for id in tasks {
            worktrees
                .extend(member::<Task>(&self.api.call("show", json!({ "id": id })).await?, "task")?.worktree);
        }
        Ok(worktrees)
    }

    fn new_card(&self, lane: &Lane, task: &Task) -> Card {
        let file = |extension| self.config.runs_dir.join(format!("{}.{extension}", task.id));
        Card {
            lane: lane.name.clone(),
            card: task.id.clone(),
            board: task.board.clone(),
            title: task.title.clone(),
            claim_token: Some(random_hex::<12>()),
            log_file: file("log"),
            exit_file: file("exit"),
            may_omit_receipt: !lane.needs_receipt,
            ..Card::default()
        }
    }

    pub(crate) fn save_card(&mut self, card: &Card) -> Result<()> {
        self.state.cards.insert(card.card.clone(), card.clone());
        self.save()
    }
}
