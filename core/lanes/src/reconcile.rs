//! The first half of a pass: telling the board how each worker is doing.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Runner,
    api::ApiError,
    receipt::Report,
    state::{Card, now},
    worker::{self, Exit},
};

/// `watch` may pass many times a second, and the shortest claim lasts five minutes.
const RENEW_SECONDS: f64 = 60.0;
/// The supervisor keeps the time limit; the runner steps in if it has not, this much later.
const OVERTIME_GRACE_SECONDS: f64 = 5.0;

impl Runner {
    pub(crate) async fn reconcile(&mut self, mut card: Card) -> Result<()> {
        if card.pid.is_none() {
            let release = card.with_claim(json!({ "reason": "[lane-runner] no worker was started" }));
            return match self.api.call("release", release).await {
                Err(error) if !error.means_claim_is_gone() => Err(error.into()),
                _ => self.close(&card, "released", "no worker was started"),
            };
        }
        let limit = self.config.max_runtime_minutes;
        let exit = match (card.pending_reason.clone(), worker::exit(&card)) {
            (Some(reason), _) => Exit::Failed(reason),
            (None, Some(exit)) => exit,
            (None, None) if now() - card.started <= 60.0 * limit + OVERTIME_GRACE_SECONDS => {
                return self.renew(card).await;
            }
            (None, None) => {
                card.pending_reason = Some(worker::timed_out(limit));
                self.save_card(&card)?;
                Exit::Failed(worker::timed_out(limit))
            }
        };
        worker::kill(&card);
        self.report(&card, exit).await
    }

    async fn renew(&mut self, mut card: Card) -> Result<()> {
        if now() - card.renewed < RENEW_SECONDS {
            let shown = self.api.call("show", card.with_claim(json!({}))).await?;
            if shown["task"]["status"] == "running" {
                return Ok(());
            }
        }
        if self.as_holder(&card, "heartbeat", json!({ "ttl_minutes": self.config.claim_ttl_minutes })).await?
        {
            card.renewed = now();
            self.state.cards.insert(card.card.clone(), card);
        }
        Ok(())
    }

    async fn report(&mut self, card: &Card, exit: Exit) -> Result<()> {
        let Report { receipt, is_failure, tail } = Report::of(card, &self.api.key);
        let evidence = format!("{tail}\n\nLog: {}", card.log_file.display());
        let error = match exit {
            Exit::Failed(how) => format!("the worker {how}"),
            Exit::Succeeded if is_failure => {
                format!("the worker reported {}", receipt.as_deref().unwrap_or("an error"))
            }
            Exit::Succeeded => {
                let complete = json!({ "result": evidence, "summary": receipt, "withhold_secrets": true });
                if self.as_holder(card, "complete", complete).await? {
                    let detail = receipt.as_deref().unwrap_or("exit code 0, and no receipt");
                    self.close(card, "completed", detail)?;
                }
                return Ok(());
            }
        };
        let reason = format!("[lane-runner] {error}\n\n{}", evidence.trim_start());
        let block = json!({ "reason": reason, "kind": "needs_input", "withhold_secrets": true });
        if self.as_holder(card, "block", block).await? {
            self.close(card, "blocked", &error)?;
        }
        Ok(())
    }

    /// Makes a call that needs the claim. If that is gone, it ends the worker and says false.
    async fn as_holder(&mut self, card: &Card, tool: &str, arguments: Value) -> Result<bool> {
        let arguments = card.with_claim(arguments);
        let mut outcome = self.api.call(tool, arguments.clone()).await;
        if outcome.as_ref().is_err_and(ApiError::means_claim_is_gone) && self.claim_again(card).await? {
            outcome = self.api.call(tool, arguments).await;
        }
        match outcome {
            Ok(_) => Ok(true),
            Err(error) if error.means_claim_is_gone() => {
                worker::kill(card);
                self.close(card, "lost", &error.to_string()).map(|()| false)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A claim that merely lapsed, as when the machine slept, is taken again if nothing has happened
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

    fn close(&mut self, card: &Card, outcome: &'static str, detail: &str) -> Result<()> {
        self.state.close(card, outcome);
        self.save()?;
        self.journal.record(outcome, &card.card, &card.lane, detail);
        Ok(())
    }
}
