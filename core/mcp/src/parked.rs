//! Calls to stateful servers that stay open while a stateless client goes away to find an answer.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use switchboard_gateway::{
    accounts::REQUEST_BYTES,
    handles::Handles,
    pipeline::{MAX_UNRELAYED_BYTES, RunningCall},
};
use switchboard_model::{events::Question, random::random_token};
use switchboard_proto::{budget::Budget, limits::MAX_OPEN_REQUEST_BYTES};
use tokio::sync::oneshot;

/// How long a client has to come back with an answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Asks the task that runs a parked call to hand it over.
type Claim = oneshot::Sender<oneshot::Sender<(RunningCall, Question)>>;

/// A parked call counts among its agent's open calls while it runs.
#[derive(Clone)]
pub(super) struct Parked(Arc<Mutex<Handles<Claim>>>);

impl Default for Parked {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Handles::new(TIMEOUT))))
    }
}

impl Parked {
    /// Returns the handle, which works once. A call that `requests` has no room for is ended.
    pub(super) fn park(
        &self,
        agent: &str,
        mut call: RunningCall,
        question: Question,
        requests: &Budget,
    ) -> String {
        let (handle, bytes) =
            (random_token::<18>(), REQUEST_BYTES + MAX_UNRELAYED_BYTES + question.params.len());
        let Some(mut hold) = requests.admit(bytes) else { return handle };
        let (claim, claimed) = oneshot::channel();
        self.0.lock().insert(handle.clone(), agent, bytes, claim, Timestamp::now());
        let (parked, key) = (self.clone(), handle.clone());
        tokio::spawn(async move {
            // The call goes on meanwhile, so that its timeout and a revocation still end it.
            let run = async {
                if hold.try_grow(call.settle().await, MAX_OPEN_REQUEST_BYTES) {
                    std::future::pending::<()>().await;
                }
            };
            let taker = tokio::select! {
                taker = tokio::time::timeout(TIMEOUT, claimed) => taker.ok().and_then(Result::ok),
                () = run => None,
            };
            parked.0.lock().remove(&key);
            if let Some(taker) = taker {
                let _ = taker.send((call, question));
            }
        });
        handle
    }

    pub(super) async fn take(&self, agent: &str, handle: &str) -> Option<(RunningCall, Question)> {
        let (taker, taken) = oneshot::channel();
        {
            let mut parked = self.0.lock();
            parked.get(agent, handle, Timestamp::now())?;
            parked.remove(handle)?.value.send(taker).ok()?;
        }
        taken.await.ok()
    }
}
