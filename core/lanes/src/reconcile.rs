//! The first half of a pass: telling the board how each worker is doing.

use std::fs;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use switchboard_proto::{ErrorCode, v1::TaskRun};

use crate::{
    Runner,
    api::ApiError,
    limits::{PAUSE, Pause},
    local,
    outcome::Outcome,
    receipt::Report,
    state::{Card, now},
    transcript::{Interruption, Transcript},
    worker::{self, Exit},
    worktree,
};

/// `watch` may pass many times a second, and the shortest claim lasts five minutes.
const RENEW_SECONDS: f64 = 60.0;
pub const SENT_BACK: &str = "sent back";
const MARK: &str = "[lane-runner]";

/// One call that ends a run's claim.
struct Ending {
    /// For the journal and the run's record.
    event: &'static str,
    detail: String,
    tool: &'static str,
    arguments: Value,
}

impl Ending {
    fn release(why: &str) -> Self {
        let arguments = json!({ "reason": format!("{MARK} {why}") });
        Self { event: "released", detail: why.to_owned(), tool: "release", arguments }
    }

    /// A task in review cannot be blocked, so the operator gets to review it.
    fn stop(card: &Card, event: &'static str, why: &str, evidence: &str) -> Self {
        let reason = format!("{MARK} {why}\n\n{}", evidence.trim_start());
        let kind = if event == "cancelled" { "transient" } else { "needs_input" };
        let (event, tool) =
            if card.is_review { ("handed to the operator", "release") } else { (event, "block") };
        let arguments = if card.is_review {
            json!({ "reason": reason })
        } else {
            json!({ "reason": reason, "kind": kind })
        };
        Self { event, detail: why.to_owned(), tool, arguments }
    }
}

impl Runner {
    pub(crate) async fn reconcile(&mut self, card: Card) -> Result<()> {
        if card.pid.is_none() {
            let release = card.with_claim(Ending::release("no worker was started").arguments);
            return match self.api.call("release", release).await {
                Err(error) if !error.means_claim_is_gone() => Err(error.into()),
                _ => self.close(&card, "released", "no worker was started", &Transcript::default()),
            };
        }
        match worker::exit(&card) {
            Some(exit) => {
                worker::kill(&card);
                self.report(card, exit).await
            }
            None => self.renew(card).await,
        }
    }

    async fn renew(&mut self, mut card: Card) -> Result<()> {
        if now() - card.renewed < RENEW_SECONDS {
            let shown = self.api.call("show", card.with_claim(json!({}))).await?;
            if !shown["task"]["claimed_by"].is_null() {
                return Ok(());
            }
        }
        match self
            .as_holder(&card, "heartbeat", json!({ "ttl_minutes": self.config.claim_ttl_minutes }))
            .await
        {
            Ok(()) => {
                card.renewed = now();
                self.state.cards.insert(card.card.clone(), card);
                Ok(())
            }
            Err(error) if error.means_claim_is_gone() => {
                worker::kill(&card);
                let transcript = self.read_report(&card).transcript;
                self.record(&card, "lost", &transcript).await?;
                self.close(&card, "lost", &error.to_string(), &transcript)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn read_report(&self, card: &Card) -> Report {
        Report::of(card, [self.api.key(), &fs::read_to_string(card.key_file()).unwrap_or_default()])
    }

    async fn report(&mut self, card: Card, exit: Exit) -> Result<()> {
        let report = self.read_report(&card);
        // While the service is known to be failing, a run that did nothing says nothing of its task.
        let counts = report.transcript.has_acted || !Pause::of(&self.config, &card.lane).is_unresolved();
        let interruptions =
            self.state.interrupted.get(&card.card).copied().unwrap_or_default() + u32::from(counts);
        let mut outcome = Outcome::of(&card, exit, &report, interruptions);
        if let (Outcome::Passed, Some(worktree), false) = (&outcome, &card.worktree, card.is_review)
            && let Err(error) = worktree::commit_rest(worktree, &card.card).await
        {
            outcome = Outcome::Failed(format!("the worker reported PASS, but {error:#}"));
        }
        if let (Some(before), Some(worktree)) = (&card.fingerprint, &card.worktree)
            && *before != worktree::fingerprint(worktree).await
        {
            outcome = Outcome::Failed("the reviewing worker changed the work".to_owned());
        }
        let ending = ending(&card, &outcome, &report);
        if let Outcome::Interrupted(Interruption::Service(why)) = &outcome {
            self.pause(&card.lane, &format!("the model's service failed: {why}")).await?;
        } else if report.receipt.is_some() {
            Pause::of(&self.config, &card.lane).end();
        }
        self.end(&card, ending, &report.transcript).await?;
        match outcome {
            Outcome::Interrupted(Interruption::Budget) => {}
            Outcome::Interrupted(_) => {
                if !report.transcript.has_acted {
                    self.state.uncount_run(&card.lane);
                }
                self.state.interrupted.insert(card.card, interruptions);
            }
            _ => _ = self.state.interrupted.remove(&card.card),
        }
        Ok(())
    }

    /// For a task that has been claimed, and cannot be run.
    pub(crate) async fn give_up(&mut self, card: &Card, why: &str) -> Result<()> {
        self.end(
            &Card { run_id: None, ..card.clone() },
            Ending::stop(card, "blocked", why, ""),
            &Transcript::default(),
        )
        .await
    }

    /// For a lane that cannot run any task.
    pub(crate) async fn pause_before_start(&mut self, card: &Card, why: &str) -> Result<()> {
        self.pause(&card.lane, why).await?;
        self.end(card, Ending::release(&format!("the lane is paused: {why}")), &Transcript::default()).await
    }

    async fn pause(&mut self, lane: &str, why: &str) -> Result<()> {
        let retry =
            format!("It tries again in {} minutes, or after `sb lanes resume {lane}`", PAUSE.as_secs() / 60);
        self.journal.record("paused", "-", lane, &format!("{why}. {retry}."));
        if Pause::of(&self.config, lane).begin(why)? {
            local::notify(format!("The lane {lane} is paused; `sb lanes status` says why. {retry}.")).await;
        }
        Ok(())
    }

    /// The record goes first, so that whoever hears of the result finds the diff.
    async fn end(&mut self, card: &Card, mut ending: Ending, transcript: &Transcript) -> Result<()> {
        self.record(card, ending.event, transcript).await?;
        ending.arguments["withhold_secrets"] = true.into();
        let calls = async {
            if card.is_review && ending.tool == "release" && ending.event != "released" {
                self.as_holder(card, "edit", json!({ "reviewer": "operator" })).await?;
            }
            self.as_holder(card, ending.tool, ending.arguments).await
        };
        match calls.await {
            Ok(()) => self.close(card, ending.event, &ending.detail, transcript),
            Err(error) if error.means_claim_is_gone() => {
                self.record(card, "lost", transcript).await?;
                self.close(card, "lost", &error.to_string(), transcript)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn record(&self, card: &Card, outcome: &str, transcript: &Transcript) -> Result<(), ApiError> {
        let Some(mut record) = card.record() else { return Ok(()) };
        record.run = record.run.map(|run| TaskRun {
            ended: Some(Timestamp::now().into()),
            outcome: Some(outcome.to_owned()),
            cost_usd: transcript.usage.cost_usd,
            input_tokens: transcript.usage.input_tokens,
            output_tokens: transcript.usage.output_tokens,
            refused: transcript.refused.clone(),
            ..run
        });
        if let Some(worktree) = &mut record.worktree {
            // The branch is gone if the operator has merged it meanwhile, and what is stored stands.
            match worktree::changes(worktree).await {
                Ok((summary, diff)) => (worktree.changes, record.diff) = (Some(summary), Some(diff)),
                Err(_) => record.worktree = None,
            }
        }
        local::record(record).await
    }

    /// Makes a call that needs the claim.
    async fn as_holder(&self, card: &Card, tool: &str, arguments: Value) -> Result<(), ApiError> {
        let arguments = card.with_claim(arguments);
        let mut outcome = self.api.call(tool, arguments.clone()).await;
        if outcome.as_ref().is_err_and(ApiError::means_claim_is_gone) && self.claim_again(card).await? {
            outcome = self.api.call(tool, arguments).await;
        }
        match outcome {
            // Somebody else has closed it or reviewed it.
            Err(ApiError::Refused(Some(ErrorCode::Conflict | ErrorCode::NotAllowed), why)) => {
                Err(ApiError::Refused(Some(ErrorCode::ClaimLost), why))
            }
            outcome => outcome.map(drop),
        }
    }

    /// A claim that merely lapsed, as when the runner was stopped, is taken again if nothing has happened
    /// to the task since. Otherwise the work would be run a second time.
    async fn claim_again(&self, card: &Card) -> Result<bool, ApiError> {
        let attempt = async {
            let shown = self.api.call("show", card.with_claim(json!({}))).await?;
            let mut events =
                shown["recent_events"].as_array().into_iter().flatten().map(|event| &event["kind"]);
            if events.rfind(|kind| *kind != "commented").is_none_or(|kind| kind != "claim_expired") {
                return Ok(false);
            }
            let claim = card.with_claim(json!({ "ttl_minutes": self.config.claim_ttl_minutes }));
            self.api.call("claim", claim).await.map(|_| true)
        };
        match attempt.await {
            Err(ApiError::Refused(_, _) | ApiError::NotGranted(_)) => Ok(false),
            outcome => outcome,
        }
    }

    fn close(
        &mut self,
        card: &Card,
        outcome: &'static str,
        detail: &str,
        transcript: &Transcript,
    ) -> Result<()> {
        self.state.close(card, outcome, transcript.usage);
        self.save()?;
        let _ = fs::remove_file(card.key_file());
        self.journal.record(outcome, &card.card, &card.lane, detail);
        Ok(())
    }
}

fn ending(card: &Card, outcome: &Outcome, report: &Report) -> Ending {
    let evidence = format!("{}\n\nLog: {}", report.tail, card.log_file.display());
    let detail = report.receipt.clone().unwrap_or_else(|| "exit code 0, and no receipt".to_owned());
    let review = |event, verdict: &str| {
        let arguments = json!({ "verdict": verdict, "comment": report.tail });
        Ending { event, detail: detail.clone(), tool: "review", arguments }
    };
    match outcome {
        Outcome::Passed if card.is_review => review("accepted", "accept"),
        Outcome::Passed => {
            let mut arguments = json!({ "result": evidence, "summary": report.receipt });
            if card.worktree.is_some() {
                arguments["reviewer"] = "operator".into();
            }
            let event = if card.worktree.is_some() || card.has_reviewer { "in review" } else { "completed" };
            Ending { event, detail, tool: "complete", arguments }
        }
        Outcome::Declined if card.is_review && report.question.is_none() && !card.is_last_review => {
            review(SENT_BACK, "send_back")
        }
        Outcome::Declined => {
            let mut ending =
                Ending::stop(card, "blocked", &format!("the worker reported {detail}"), &evidence);
            // The inbox lists the first line.
            if let Some(question) = report.question.as_ref().filter(|question| !question.is_empty()) {
                ending.arguments["reason"] =
                    format!("{question}\n\n{}", ending.arguments["reason"].as_str().unwrap_or_default())
                        .into();
            }
            ending
        }
        Outcome::Failed(why) => Ending::stop(card, "blocked", why, &evidence),
        Outcome::Cancelled => Ending::stop(card, "cancelled", "the operator cancelled the run", &evidence),
        Outcome::Interrupted(Interruption::Budget) => Ending::release("the lane's budget for today is spent"),
        Outcome::Interrupted(Interruption::Service(why)) => {
            Ending::release(&format!("the model's service failed: {why}"))
        }
    }
}
