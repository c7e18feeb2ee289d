//! What a run that has ended comes to.

use crate::{receipt::Report, state::Card, transcript::Interruption, worker::Exit};

/// After this many, the failures are taken to be the task's, which would otherwise hold up its lane.
const MAX_INTERRUPTIONS: u32 = 3;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Passed,
    /// The worker's receipt says that the work is not done, or not good.
    Declined,
    /// The text says what went wrong.
    Failed(String),
    Cancelled,
    /// It is no fault of the task, which returns to its lane.
    Interrupted(Interruption),
}

impl Outcome {
    /// `interruptions` counts those that may have been the task's doing, this run's too.
    pub fn of(card: &Card, exit: Exit, report: &Report, interruptions: u32) -> Self {
        match (exit, report.transcript.interruption.clone()) {
            (Exit::Cancelled, _) => Self::Cancelled,
            (_, Some(Interruption::Service(why))) if interruptions >= MAX_INTERRUPTIONS => {
                Self::Failed(format!("the model's service failed in {MAX_INTERRUPTIONS} runs of it: {why}"))
            }
            (_, Some(Interruption::Budget))
                if card.budget_usd.is_none() || report.transcript.usage.cost_usd < card.budget_usd =>
            {
                Self::Failed("the worker reached the budget that its command sets".to_owned())
            }
            (_, Some(interruption)) => Self::Interrupted(interruption),
            (Exit::Failed(how), _) => Self::Failed(format!("the worker {how}")),
            _ if report.receipt.is_some() && report.is_failure => Self::Declined,
            _ if report.is_failure => Self::Failed("the worker reported an error".to_owned()),
            _ if report.receipt.is_some() || (card.may_omit_receipt && !card.is_review) => Self::Passed,
            _ => Self::Failed("the worker gave no receipt, so the task is not done".to_owned()),
        }
    }
}
