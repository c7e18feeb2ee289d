//! The HTTP+SSE transport of 2024-11-05: one stream carries all that the server says, and its
//! first event names where to post.

use std::{sync::Arc, time::Duration};

use reqwest::StatusCode;
use switchboard_proto::v1::Message;
use tokio::{sync::Mutex, time::sleep};
use url::Url;

use super::{
    endpoint::{Endpoint, OUTAGE_PAUSES},
    messages,
};
use crate::http::{HttpError, HttpResult};

#[derive(Clone)]
pub(super) struct Sse {
    endpoint: Arc<Endpoint>,
    post_to: Url,
    /// Held by the task that waits for an outage to end.
    watching: Arc<Mutex<()>>,
}

impl Sse {
    pub(super) async fn open(endpoint: Arc<Endpoint>) -> HttpResult<Self> {
        let unusable = |why: &str| HttpError::Refused(why.to_owned());
        let mut events = endpoint.events(endpoint.open_stream(endpoint.get()).await?);
        let named = loop {
            match events.next().await {
                Ok(Some(event)) if event.event.as_deref() == Some("endpoint") => break event.data,
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => return Err(unusable("no MCP server answers at its `url`")),
            }
        };
        let post_to = named
            .and_then(|named| endpoint.url.join(named.trim()).ok())
            .filter(|url| url.origin() == endpoint.url.origin())
            .ok_or_else(|| unusable("it asks for messages at another origin than its `url`"))?;
        let router = endpoint.router.clone();
        endpoint.spawn(async move {
            let why = loop {
                match events.next().await {
                    Ok(Some(event)) => {
                        if let Some(json) = messages::message_in(event) {
                            messages::deliver(&router, json, None).await;
                        }
                    }
                    Ok(None) => break "it closed its event stream".to_owned(),
                    Err(failure) => break failure.text(),
                }
            };
            router.close(&why);
        });
        Ok(Self { endpoint, post_to, watching: Arc::default() })
    }

    pub(super) async fn post(&self, message: &Message) -> HttpResult<()> {
        let outcome = self.endpoint.send(self.endpoint.post(&self.post_to, message)).await;
        let is_forgotten = match outcome.as_ref().err().and_then(HttpError::refusal) {
            Some(StatusCode::NOT_FOUND) => true,
            Some(_) => self.ping().await.is_some_and(|failure| failure.refusal().is_some()),
            None => false,
        };
        if is_forgotten {
            self.endpoint.router.close("it forgot its session");
        } else if outcome.as_ref().is_err_and(HttpError::is_outage) {
            self.endpoint.spawn(self.clone().disconnect_if_outage_lasts());
        }
        outcome.map(drop)
    }

    async fn disconnect_if_outage_lasts(self) {
        let Ok(_alone) = self.watching.try_lock() else { return };
        let mut why = String::new();
        for seconds in OUTAGE_PAUSES {
            sleep(Duration::from_secs(seconds)).await;
            let Some(failure) = self.ping().await.filter(HttpError::is_outage) else { return };
            why = failure.text();
        }
        self.endpoint.disconnect_if_down(&HttpError::Down(why));
    }

    /// Sends a ping, and returns its failure, if any.
    async fn ping(&self) -> Option<HttpError> {
        // No request has the id 0, so its answer is dropped.
        let ping = self.endpoint.post(&self.post_to, &Message::request("0", "ping", Default::default()));
        let sent = tokio::time::timeout(self.endpoint.connect_timeout(), self.endpoint.send(ping)).await;
        sent.ok()?.err()
    }
}
