//! One subscription at the server for each resource, however many clients want it, renewed after
//! a restart. A stateless server gets one `subscriptions/listen` for them all, and for its list changes.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bytes::Bytes;
use futures::future::{BoxFuture, pending};
use switchboard_model::{
    catalog::List,
    connector::{Answer, ConnectorError},
};
use switchboard_proto::{json::Object, jsonrpc::code};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    restart::Backoff,
    session::Session,
    upstream::{Outgoing, Peer as _},
};

const MAX_PER_PROCESS: usize = 4096;
const CONFIRM_WAIT: Duration = Duration::from_secs(10);

/// How the server took each URI that it has been asked for.
pub(crate) type Confirmed = HashMap<String, Result<(), ConnectorError>>;

/// How many holders each URI has.
#[derive(Clone, Default)]
pub(crate) struct Wanted(watch::Sender<BTreeMap<String, usize>>);

struct Hold(Wanted, String);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|wanted| {
            wanted.entry(self.1.clone()).and_modify(|holders| *holders -= 1);
            wanted.get(&self.1) == Some(&0) && wanted.remove(&self.1).is_some()
        });
    }
}

impl Wanted {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Answers an agent's `resources/subscribe`, once the server has the subscription.
    pub(crate) async fn subscribe(&self, session: &Session, uri: String) -> Result<Answer, ConnectorError> {
        if self.0.borrow().len() >= MAX_PER_PROCESS {
            return Err(ConnectorError::NotSent(format!("it has {MAX_PER_PROCESS} subscriptions")));
        }
        self.0.send_if_modified(|wanted| {
            *wanted.entry(uri.clone()).and_modify(|holders| *holders += 1).or_insert(1) == 1
        });
        let hold = Hold(self.clone(), uri);
        let mut confirmed = session.confirmed.subscribe();
        let outcome =
            async { confirmed.wait_for(|all| all.contains_key(&hold.1)).await.ok()?.get(&hold.1).cloned() };
        timeout(CONFIRM_WAIT, outcome)
            .await
            .ok()
            .flatten()
            .unwrap_or(Err(ConnectorError::TimedOut(CONFIRM_WAIT)))?;
        let answer = Answer::new(Bytes::from_static(b"{}"), session.catalog().description.revision);
        Ok(Answer { subscription: Some(Box::new(hold)), ..answer })
    }

    /// Keeps the server's subscriptions equal to what is wanted.
    pub(crate) async fn maintain(&self, session: &Session) -> ! {
        if session.catalog().description.revision.is_stateless() {
            self.listen(session).await
        } else {
            self.reconcile(session).await
        }
    }

    async fn reconcile(&self, session: &Session) -> ! {
        let (mut changes, revision) = (self.0.subscribe(), session.catalog().description.revision);
        let tell = async |method, uri: &str| {
            let _turn = session.take_turn("").await;
            let request =
                session.peer.request(Outgoing::own(method, Object::default().with("uri", uri), revision));
            timeout(CONFIRM_WAIT, request)
                .await
                .unwrap_or(Err(ConnectorError::TimedOut(CONFIRM_WAIT)))
                .map(drop)
        };
        loop {
            let (wanted, confirmed) =
                (changes.borrow_and_update().clone(), session.confirmed.borrow().clone());
            session.confirmed.send_modify(|all| all.retain(|uri, _| wanted.contains_key(uri)));
            for (uri, outcome) in &confirmed {
                if outcome.is_ok() && !wanted.contains_key(uri) {
                    let _ = tell("resources/unsubscribe", uri).await;
                }
            }
            for uri in wanted.into_keys() {
                if !confirmed.contains_key(&uri) {
                    let outcome = tell("resources/subscribe", &uri).await;
                    session.confirmed.send_modify(|all| drop(all.insert(uri, outcome)));
                }
            }
            let _ = changes.changed().await;
        }
    }

    async fn listen(&self, session: &Session) -> ! {
        let (mut changes, description) = (self.0.subscribe(), session.catalog().description.clone());
        let announced: Vec<List> = List::ALL
            .into_iter()
            .filter(|list| description.has(list.capability(), Some("listChanged")))
            .collect();
        let (mut backoff, mut stream): (_, BoxFuture<Result<Bytes, ConnectorError>>) =
            (Backoff::default(), Box::pin(pending()));
        loop {
            let uris: Vec<String> = changes.borrow_and_update().keys().cloned().collect();
            let mut filter = Object::default();
            announced.iter().for_each(|list| filter.set(&format!("{}ListChanged", list.capability()), true));
            let subscribes = description.has("resources", Some("subscribe"));
            if subscribes && !uris.is_empty() {
                filter.set("resourceSubscriptions", &uris);
            }
            // The old stream stays until the new one is acknowledged, so that nothing falls between.
            let (began, previous) = (Instant::now(), std::mem::replace(&mut stream, Box::pin(pending())));
            let mut outcome = Ok(());
            if !filter.is_empty() {
                let (events, mut acknowledged) = mpsc::channel(1);
                let params = Object::default().with_raw("notifications", filter.to_bytes());
                let request = Outgoing::own("subscriptions/listen", params, description.revision);
                stream = Box::pin(session.peer.exchange(None, Some(events), |_| request));
                outcome = tokio::select! {
                    Some(_) = acknowledged.recv() => Ok(()),
                    ended = &mut stream => ended.and(Err(ConnectorError::Lost("it ended the subscription".into()))),
                    () = sleep(CONFIRM_WAIT) => Err(ConnectorError::TimedOut(CONFIRM_WAIT)),
                };
            }
            drop(previous);
            if outcome.is_err() {
                stream = Box::pin(async { Ok(Bytes::new()) });
            }
            let unsupported = Object::default()
                .with("code", code::METHOD_NOT_FOUND)
                .with("message", "This connector has no subscriptions");
            let outcome =
                if subscribes { outcome } else { Err(ConnectorError::Rejected(unsupported.to_bytes())) };
            session.confirmed.send_replace(uris.into_iter().map(|uri| (uri, outcome.clone())).collect());
            let broken = async {
                let _ = (&mut stream).await;
                stream = Box::pin(pending());
                sleep(backoff.after_failure(began.elapsed())).await;
                announced.iter().for_each(|list| session.peer.inbox.mark_stale(*list));
            };
            tokio::select! {
                _ = changes.changed() => {}
                () = broken => {}
            }
        }
    }
}
