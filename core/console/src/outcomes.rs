//! The outcomes of the latest actions, so that one whose answer was lost is not done again.

use std::{collections::VecDeque, sync::Arc};

use axum::http::StatusCode;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::server::{CUT_OFF, HttpError};

const MAX_KEPT: usize = 64;

type Outcome = Result<Value, HttpError>;

struct Kept {
    id: String,
    digest: [u8; 32],
    outcome: Shared<BoxFuture<'static, Outcome>>,
}

#[derive(Clone, Default)]
pub struct Outcomes(Arc<Mutex<VecDeque<Kept>>>);

impl Outcomes {
    /// The work runs to its end, even if the page goes. A refusal is not kept, so a form can be mended.
    pub async fn once(
        &self,
        id: String,
        request: &Value,
        work: impl Future<Output = Outcome> + Send + 'static,
    ) -> Outcome {
        let digest: [u8; 32] = Sha256::digest(request.to_string()).into();
        let (outcome, is_same) = {
            let mut all = self.0.lock();
            match all.iter().find(|kept| kept.id == id) {
                Some(kept) => (kept.outcome.clone(), kept.digest == digest),
                None => {
                    let (outcomes, own) = (self.clone(), id.clone());
                    let task = tokio::spawn(async move {
                        match work.await {
                            Err((CUT_OFF, why)) => Err((
                                CUT_OFF,
                                format!("It may have been done, since {why} Close this, and look."),
                            )),
                            outcome => {
                                outcome.inspect_err(|_| outcomes.0.lock().retain(|kept| kept.id != own))
                            }
                        }
                    });
                    let failed = |error: tokio::task::JoinError| {
                        Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
                    };
                    let outcome = task.map(move |ended| ended.unwrap_or_else(failed)).boxed().shared();
                    all.truncate(MAX_KEPT - 1);
                    all.push_front(Kept { id, digest, outcome: outcome.clone() });
                    (outcome, true)
                }
            }
        };
        let answer = outcome.await?;
        let late = "This was done already, as you first sent it. What you have changed since was not saved.";
        if is_same { Ok(answer) } else { Err((StatusCode::CONFLICT, late.into())) }
    }
}
