//! The resources that clients have subscribed to. The server gets one subscription for each URI,
//! however many clients share it.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use switchboard_model::connector::{ConnectorError, Subscription};
use tokio::{sync::watch, time::timeout};

const MAX_PER_PROCESS: usize = 4096;
pub(crate) const CONFIRM_WAIT: Duration = Duration::from_secs(10);

/// The server's answer to the subscription for each URI.
pub(crate) type Confirmations = HashMap<String, Result<(), ConnectorError>>;

/// How many subscribers each URI has.
#[derive(Clone, Default)]
pub(crate) struct Subscriptions(watch::Sender<BTreeMap<String, usize>>);

/// Counts as one subscriber until it is dropped.
struct Subscriber(Subscriptions, String);

impl Drop for Subscriber {
    fn drop(&mut self) {
        let Self(Subscriptions(counts), uri) = self;
        counts.send_if_modified(|counts| {
            counts.entry(uri.clone()).and_modify(|count| *count -= 1);
            counts.get(uri) == Some(&0) && counts.remove(uri).is_some()
        });
    }
}

impl Subscriptions {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<BTreeMap<String, usize>> {
        self.0.subscribe()
    }

    /// Adds a subscriber, and waits until the server has confirmed the subscription.
    pub(crate) async fn subscribe(
        &self,
        uri: String,
        mut confirmed: watch::Receiver<Confirmations>,
    ) -> Result<Subscription, ConnectorError> {
        if self.0.borrow().len() >= MAX_PER_PROCESS {
            return Err(ConnectorError::NotSent(format!("it has {MAX_PER_PROCESS} subscriptions")));
        }
        self.0.send_if_modified(|all| *all.entry(uri.clone()).and_modify(|n| *n += 1).or_insert(1) == 1);
        let subscriber = Subscriber(self.clone(), uri.clone());
        let outcome = async {
            let all = confirmed.wait_for(|all| all.contains_key(&uri)).await;
            all.map_err(|_| ConnectorError::TimedOut(CONFIRM_WAIT))?[&uri].clone()
        };
        confirm_in_time(outcome).await?;
        Ok(Box::new(subscriber))
    }
}

pub(crate) async fn confirm_in_time<T>(
    answer: impl Future<Output = Result<T, ConnectorError>>,
) -> Result<T, ConnectorError> {
    timeout(CONFIRM_WAIT, answer).await.unwrap_or(Err(ConnectorError::TimedOut(CONFIRM_WAIT)))
}
