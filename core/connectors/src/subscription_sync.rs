//! Keeps a server subscribed to the resources that clients want, also after a restart. A stateless
//! server gets one `subscriptions/listen` for them all, and for its list changes.

use std::future::pending;

use bytes::Bytes;
use futures::future::BoxFuture;
use switchboard_model::{catalog::List, connector::ConnectorError, events::Events};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code},
};
use tokio::time::{Instant, sleep};

use crate::{
    backoff::Backoff,
    outgoing::Outgoing,
    session::Session,
    subscriptions::{CONFIRM_WAIT, Subscriptions, confirm_in_time},
};

/// Keeps the server's subscriptions equal to the clients'.
pub(crate) async fn maintain(subscriptions: &Subscriptions, session: &Session) -> ! {
    if session.catalog().description.revision.is_stateless() {
        listen(subscriptions, session).await
    } else {
        reconcile(subscriptions, session).await
    }
}

async fn reconcile(subscriptions: &Subscriptions, session: &Session) -> ! {
    let (mut changes, revision) = (subscriptions.watch(), session.catalog().description.revision);
    let send = async |method, uri: &str| {
        let _turn = session.take_turn("").await;
        let request = Outgoing::own(method, Object::default().with("uri", uri), revision);
        confirm_in_time(session.peer.request(request)).await.map(drop)
    };
    loop {
        let uris = changes.borrow_and_update().clone();
        let confirmed = session.confirmed.borrow().clone();
        session.confirmed.send_modify(|all| all.retain(|uri, _| uris.contains_key(uri)));
        for (uri, outcome) in &confirmed {
            if outcome.is_ok() && !uris.contains_key(uri) {
                let _ = send("resources/unsubscribe", uri).await;
            }
        }
        for uri in uris.into_keys() {
            if !confirmed.contains_key(&uri) {
                let outcome = send("resources/subscribe", &uri).await;
                session.confirmed.send_modify(|all| drop(all.insert(uri, outcome)));
            }
        }
        let _ = changes.changed().await;
    }
}

async fn listen(subscriptions: &Subscriptions, session: &Session) -> ! {
    let (mut changes, description) = (subscriptions.watch(), session.catalog().description.clone());
    let is_announced = |list: &List| description.has(list.capability(), Some("listChanged"));
    let announced: Vec<List> = List::ALL.into_iter().filter(is_announced).collect();
    let mut backoff = Backoff::default();
    let mut stream: BoxFuture<Result<Bytes, ConnectorError>> = Box::pin(pending());
    loop {
        let uris: Vec<String> = changes.borrow_and_update().keys().cloned().collect();
        let mut filter = Object::default();
        announced.iter().for_each(|list| filter.set(&format!("{}ListChanged", list.capability()), true));
        let subscribes = description.has("resources", Some("subscribe"));
        if subscribes && !uris.is_empty() {
            filter.set("resourceSubscriptions", &uris);
        }
        // The previous stream stays open until the new one is acknowledged, so that no update is missed.
        let (began, previous) = (Instant::now(), std::mem::replace(&mut stream, Box::pin(pending())));
        let mut outcome = Ok(());
        if !filter.is_empty() {
            let acknowledged = Events::default();
            let params = Object::default().with_raw("notifications", filter.to_bytes());
            let request = Outgoing::own("subscriptions/listen", params, description.revision);
            stream = Box::pin(session.peer.exchange(None, Some(acknowledged.clone()), |_| request));
            outcome = tokio::select! {
                _ = acknowledged.next() => Ok(()),
                ended = &mut stream => ended.and(Err(ConnectorError::Lost("it ended the subscription".into()))),
                () = sleep(CONFIRM_WAIT) => Err(ConnectorError::TimedOut(CONFIRM_WAIT)),
            };
        }
        drop(previous);
        if outcome.is_err() {
            stream = Box::pin(async { Ok(Bytes::new()) });
        }
        if !subscribes {
            let error = jsonrpc::error_object(code::METHOD_NOT_FOUND, "This connector has no subscriptions");
            outcome = Err(ConnectorError::Rejected(error.to_bytes()));
        }
        session.confirmed.send_replace(uris.into_iter().map(|uri| (uri, outcome.clone())).collect());
        let broken = async {
            let _ = (&mut stream).await;
            stream = Box::pin(pending());
            sleep(backoff.after_failure(began.elapsed())).await;
            announced.iter().for_each(|list| session.peer.router.mark_stale(*list));
        };
        tokio::select! { _ = changes.changed() => {}, () = broken => {} }
    }
}
