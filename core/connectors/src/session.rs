//! A server after its handshake: sends its calls, and keeps its catalog current.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use switchboard_model::{
    catalog::{Catalog, List},
    connector::{Answer, ConnectorError},
    events::Events,
    policy::Permit,
};
use switchboard_proto::json::Object;
use tokio::{
    sync::{RwLock, watch},
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    backoff::Backoff, catalogs, handshake, outgoing::Outgoing, peer::Peer, router::CallOwner,
    subscriptions::Confirmations, tasks::Tasks,
};

/// The longest that a client's listing waits for a stale list to be read again.
const FRESHEN_WAIT: Duration = Duration::from_secs(1);
/// The pause between reads, which limits the cost of a server that announces changes constantly.
const REREAD_PAUSE: Duration = Duration::from_millis(100);
/// A server that announces no changes is read again when a client lists after this long.
const UNANNOUNCED_FOR: Duration = Duration::from_secs(30);
/// How long a start waits for the lists other than the tools'.
const SIDE_LIST_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Session {
    pub peer: Arc<Peer>,
    pub since: Timestamp,
    pub confirmed: watch::Sender<Confirmations>,
    pub tasks: Tasks,
    catalog: Mutex<(Arc<Catalog>, [Instant; 4])>,
    /// Under `serialize`, held for each request. tokio's mutex is first come, first served.
    turn: Option<tokio::sync::Mutex<()>>,
    /// Each agent's calls queue here first, so that agents take turns however many each has waiting.
    queues: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Each call that has been sent holds a read lock, so that a stop can wait for them all.
    sent: RwLock<()>,
}

impl Session {
    pub(crate) async fn open(peer: Arc<Peer>, probe: handshake::Probe) -> Result<Self, ConnectorError> {
        let connector = &peer.router.connector;
        let mut description = handshake::perform(&peer, probe).await?;
        let has_log_level = !description.revision.is_stateless() && description.has("logging", None);
        if has_log_level && connector.takes_questions() {
            // Each client's own level is applied on the way out.
            let params = Object::default().with("level", "debug");
            let request = Outgoing::own("logging/setLevel", params, description.revision);
            let _ = timeout(SIDE_LIST_WAIT, peer.request(request)).await;
        }
        let mut warnings = Vec::new();
        for list in List::ALL {
            let wait = if list == List::Tools { Duration::MAX } else { SIDE_LIST_WAIT };
            match timeout(wait, handshake::read_list(&peer, &description, list, &mut warnings)).await {
                Ok(Ok(items)) => description.lists[list as usize] = items,
                Ok(Err(failure)) => {
                    if list == List::Tools && !matches!(failure, ConnectorError::Rejected(_)) {
                        return Err(failure);
                    }
                    warnings.push(format!("{} failed: {}", list.method(), failure.cause()));
                    peer.router.mark_stale(list);
                }
                Err(_) => peer.router.mark_stale(list),
            }
        }
        let catalog = catalogs::build(&connector.name, description, warnings).await;
        let catalog = Mutex::new((catalog, [Instant::now(); 4]));
        let turn = connector.definition.serialize.then(Default::default);
        let (confirmed, tasks, queues, sent) = Default::default();
        Ok(Self { peer, since: Timestamp::now(), confirmed, tasks, catalog, turn, queues, sent })
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.catalog.lock().0.clone()
    }

    pub(crate) async fn take_turn(&self, agent: &str) -> Option<impl Send> {
        let turn = self.turn.as_ref()?;
        let queue = {
            let mut queues = self.queues.lock();
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            queues.entry(agent.to_owned()).or_default().clone()
        };
        let first_in_line = queue.lock_owned().await;
        Some((turn.lock().await, first_in_line))
    }

    /// Under `serialize`, the caller must hold the guard from [`Self::take_turn`].
    pub(crate) async fn call(
        &self,
        permit: &Permit,
        events: Events,
        deadline: Instant,
    ) -> Result<Answer, ConnectorError> {
        let _sent = self.sent.try_read().map_err(|_| ConnectorError::NotSent("it is stopping".into()))?;
        let catalog = self.catalog();
        let review = &self.peer.router.connector.review;
        // The pipeline checked the last known catalog, but this process may list different tools.
        if permit.call().tool.as_ref().is_some_and(|tool| review.blocks(&catalog, tool)) {
            return Err(ConnectorError::ToolHeld);
        }
        self.tasks.check_owner(permit.call())?;
        let build = |id| Outgoing::permitted(permit, &catalog, id, &self.peer.router.scope.definition);
        let owner = CallOwner { caller: permit.call().caller.clone(), deadline };
        let result = self.peer.exchange(Some(owner), Some(events), build).await?;
        if permit.call().caller.client.takes_tasks() && catalog.description.revision.is_stateless() {
            Box::pin(self.tasks.observe(permit.call(), result.clone())).await;
        }
        Ok(Answer::new(result, catalog.description.revision))
    }

    /// Resolves when no call is at the server.
    pub(crate) async fn calls_finished(&self) {
        drop(self.sent.write().await);
    }

    pub(crate) async fn freshen(&self, list: List) {
        let (catalog, read_at) = self.catalog.lock().clone();
        let router = &self.peer.router;
        let is_silent = catalog.description.has(list.capability(), None)
            && !catalog.description.has(list.capability(), Some("listChanged"));
        // Resources change with the server's data, so the listing waits for them. Other lists are refreshed
        // in the background.
        if is_silent && (list == List::Resources || read_at[list as usize].elapsed() > UNANNOUNCED_FOR) {
            router.mark_stale(list);
            if list != List::Resources {
                return;
            }
        }
        let mut stale = router.stale.subscribe();
        let since =
            stale.borrow().since.filter(|_| self.turn.as_ref().is_none_or(|turn| turn.try_lock().is_ok()));
        if let Some(since) = since {
            let _ = timeout_at(since + FRESHEN_WAIT, stale.wait_for(|stale| stale.since.is_none())).await;
        }
    }

    /// Reads stale lists again, and publishes each new catalog.
    pub(crate) async fn keep_current(&self) -> ! {
        let router = &self.peer.router;
        let (mut watched, mut backoff, mut retry_in) = (router.stale.subscribe(), Backoff::default(), None);
        loop {
            let became_stale = watched.wait_for(|stale| stale.lists.contains(&true));
            let _ = timeout(retry_in.unwrap_or(Duration::MAX), became_stale).await;
            let mut lists = [false; 4];
            router.stale.send_modify(|stale| lists = std::mem::take(&mut stale.lists));
            lists[List::Tools as usize] |= retry_in.is_some();
            let before = self.catalog();
            if let Some(catalog) = self.read_again(&mut lists).await {
                match router.scope.owner {
                    // An isolated process's changed catalog is shown only to its owner, and is not stored.
                    Some(_) => {
                        router.connector.context.services.changes.lists_may_differ();
                        router.connector.review_tools(&catalog, Some(&before)).await;
                    }
                    None => router.connector.record_catalog("", catalog).await,
                }
            }
            router.stale.send_if_modified(|stale| {
                !stale.lists.contains(&true) && std::mem::take(stale).since.is_some()
            });
            // A server announces a change only once, so a failed read of its tools is retried.
            retry_in = lists[List::Tools as usize].then(|| backoff.after_failure(Duration::ZERO));
            sleep(REREAD_PAUSE).await;
        }
    }

    /// Returns the new catalog, if it differs. Lists that could not be read stay set in `lists`, and keep
    /// their entries.
    async fn read_again(&self, lists: &mut [bool; 4]) -> Option<Arc<Catalog>> {
        let (connector, before) = (&self.peer.router.connector, self.catalog());
        let (mut description, mut warnings) = (before.description.clone(), Vec::new());
        for (list, is_stale) in List::ALL.into_iter().zip(lists).filter(|(_, is_stale)| **is_stale) {
            let turn = self.take_turn("").await;
            let reading = handshake::read_list(&self.peer, &before.description, list, &mut warnings);
            // Under `serialize`, all calls wait while this list is read.
            let is_blocking_calls = turn.is_some() && list != List::Tools;
            let limit = if is_blocking_calls { SIDE_LIST_WAIT } else { connector.definition.connect_timeout };
            if let Ok(Ok(items)) = timeout(limit, reading).await {
                (description.lists[list as usize], *is_stale) = (items, false);
            }
            self.catalog.lock().1[list as usize] = Instant::now();
        }
        if description == before.description {
            return None;
        }
        let catalog = catalogs::build(&connector.name, description, warnings).await;
        self.catalog.lock().0 = catalog.clone();
        Some(catalog)
    }
}
