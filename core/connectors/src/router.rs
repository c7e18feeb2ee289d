//! Routes each message from a server to the request that it belongs to. Every request has a fresh id, which
//! is also its progress token. A message that cannot be tied to one caller reaches no agent.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use AttributionError::{AmbiguousCaller, CancelledCallRunning};
use bytes::Bytes;
use parking_lot::Mutex;
use switchboard_config::connections::Isolate;
use switchboard_model::{
    catalog::List,
    changes::News,
    connector::ConnectorError,
    events::{Event, Events, MAX_OPEN_QUESTIONS, Question},
    identity::Caller,
    mcp::meta,
};
use switchboard_proto::{
    json::Object,
    jsonrpc::code,
    v1::{Message, message::Kind},
};
use tokio::{
    sync::{Semaphore, mpsc, oneshot, watch},
    time::Instant,
};

use crate::{
    cancelled::{Cancelled, CancelledCall},
    scope::Scope,
    state::ConnectorState,
};

const MAX_NOTIFICATION_BYTES: usize = 1 << 20;
/// Our answers and cancellations waiting for a server that is not reading.
const QUEUED_POSTS: usize = 4096;
const REMEDY: &str = "Set `serialize: true`, `isolate: agent` or `interactive: true` on it.";

type Outcome = Result<Bytes, ConnectorError>;

/// The caller of a request, and when its `timeout` ends.
pub(crate) struct CallOwner {
    pub caller: Arc<Caller>,
    pub deadline: Instant,
}

/// Why a message from the server reaches no agent.
#[derive(Clone, Copy)]
enum AttributionError {
    AmbiguousCaller,
    /// There is one caller, but another's cancelled call may have sent it.
    CancelledCallRunning,
}

struct Pending {
    reply: oneshot::Sender<Outcome>,
    events: Option<Events>,
    /// Absent for our own requests.
    owner: Option<CallOwner>,
}

#[derive(Default)]
struct Requests {
    last_id: u64,
    /// How many answers and progress notifications have arrived.
    activity_count: u64,
    /// A call was abandoned since the last of those arrived.
    has_abandoned_call: bool,
    pending: BTreeMap<u64, Pending>,
    cancelled: Cancelled,
}

/// The lists that the server says have changed, and since when.
#[derive(Clone, Copy, Default)]
pub(crate) struct StaleLists {
    pub lists: [bool; 4],
    pub since: Option<Instant>,
}

pub(crate) struct Router {
    pub connector: Arc<ConnectorState>,
    pub scope: Arc<Scope>,
    pub stale: watch::Sender<StaleLists>,
    /// The pid of a local server's keeper, once that runs.
    pub keeper: OnceLock<u32>,
    requests: Mutex<Requests>,
    posts: mpsc::Sender<Message>,
    question_slots: Arc<Semaphore>,
    /// Why the connection ended, once it has.
    closed: watch::Sender<Option<String>>,
}

impl Router {
    /// Also returns the messages that must go back to the server.
    pub(crate) fn new(
        connector: Arc<ConnectorState>,
        scope: Arc<Scope>,
    ) -> (Arc<Self>, mpsc::Receiver<Message>) {
        let (posts, to_send) = mpsc::channel(QUEUED_POSTS);
        let question_slots = Arc::new(Semaphore::new(MAX_OPEN_QUESTIONS));
        let (stale, keeper, requests, closed) = Default::default();
        (Arc::new(Self { connector, scope, stale, keeper, requests, posts, question_slots, closed }), to_send)
    }

    /// Allocates an id for a request that is about to be sent.
    pub(crate) fn register(
        &self,
        owner: Option<CallOwner>,
        events: Option<Events>,
    ) -> Result<(u64, oneshot::Receiver<Outcome>), ConnectorError> {
        let mut requests = self.requests.lock();
        if let Some(why) = self.closed.borrow().clone() {
            return Err(ConnectorError::NotSent(why));
        }
        requests.last_id += 1;
        let (id, (reply, outcome)) = (requests.last_id, oneshot::channel());
        requests.pending.insert(id, Pending { reply, events, owner });
        Ok((id, outcome))
    }

    /// Gives up on a request, and says whether it was still unanswered.
    pub(crate) fn abandon(&self, id: u64, may_be_running: bool) -> bool {
        let mut requests = self.requests.lock();
        let Some(pending) = requests.pending.remove(&id) else { return false };
        requests.has_abandoned_call |= pending.owner.is_some();
        if let Some(CallOwner { caller, deadline }) = pending.owner.filter(|_| may_be_running) {
            // A call that has just timed out is probably still running, so it counts for one more
            // `timeout`.
            let timeout = self.connector.definition.timeout;
            let expires = if Instant::now() < deadline { deadline } else { deadline + timeout };
            let (agent, session) = (caller.agent.name.clone(), caller.window.to_string());
            requests.cancelled.add(id, CancelledCall { agent, session, deadline, expires });
        }
        true
    }

    pub(crate) fn settle(&self, id: u64, outcome: Outcome) {
        let mut requests = self.requests.lock();
        match requests.pending.remove(&id) {
            Some(pending) => drop(pending.reply.send(outcome)),
            None => requests.cancelled.answered(id),
        }
    }

    /// The id of the earliest cancelled call that is unanswered and within its `timeout`.
    pub(crate) fn oldest_cancelled_call(&self) -> Option<u64> {
        self.requests.lock().cancelled.oldest(Instant::now())
    }

    /// Whether the server waits for an answer of ours.
    pub(crate) fn has_open_question(&self) -> bool {
        self.question_slots.available_permits() < MAX_OPEN_QUESTIONS || self.posts.capacity() < QUEUED_POSTS
    }

    /// A number that changes whenever the server sends an answer or reports progress.
    pub(crate) fn activity_count(&self) -> u64 {
        self.requests.lock().activity_count
    }

    fn count_activity(&self) {
        let mut requests = self.requests.lock();
        (requests.activity_count, requests.has_abandoned_call) = (requests.activity_count + 1, false);
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.requests.lock().last_id
    }

    /// The id of the earliest call that a caller still waits for.
    pub(crate) fn oldest_call(&self) -> Option<u64> {
        self.requests.lock().pending.iter().find(|(_, call)| call.owner.is_some()).map(|(id, _)| *id)
    }

    pub(crate) fn awaits_answer(&self) -> bool {
        self.oldest_call().is_some() || self.requests.lock().has_abandoned_call
    }

    /// Ends the connection, and every request on it. `why` continues "connector <name>: ".
    pub(crate) fn close(&self, why: &str) {
        let why: &str = &self.connector.redactor.text(why.to_owned());
        let mut requests = self.requests.lock();
        self.closed.send_if_modified(|closed| closed.is_none() && closed.insert(why.to_owned()) == why);
        for (_, pending) in std::mem::take(&mut requests.pending) {
            let _ = pending.reply.send(Err(ConnectorError::Lost(why.to_owned())));
        }
    }

    pub(crate) async fn closed(&self) -> String {
        let mut closed = self.closed.subscribe();
        closed.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()).unwrap_or_default()
    }

    /// Queues a notification or an answer for the server.
    pub(crate) fn post(&self, message: Message) {
        let _ = self.posts.try_send(message);
    }

    pub(crate) fn mark_stale(&self, list: List) {
        self.stale.send_modify(|stale| {
            stale.lists[list as usize] = true;
            stale.since.get_or_insert_with(Instant::now);
        });
    }

    /// `during` is the request on whose own response stream the message came, if it has one.
    pub(crate) fn receive(&self, mut message: Message, during: Option<u64>) {
        // The pipeline redacts answers. Requests and notifications may belong to no call, so they are
        // redacted here.
        if matches!(message.kind(), Kind::Request | Kind::Notification) {
            message.body = self.connector.redactor.json(message.body);
        }
        match message.kind() {
            Kind::Result | Kind::Error => {
                self.count_activity();
                match parse_id(message.id.as_bytes()).or(during.filter(|_| message.id.is_empty())) {
                    Some(id) if during.is_some_and(|during| during != id) => {}
                    Some(id) if message.kind() == Kind::Result => self.settle(id, Ok(message.body)),
                    Some(id) => self.settle(id, Err(ConnectorError::Rejected(message.body))),
                    None => self.connector.log.note("an answer to no request", &message.body),
                }
            }
            Kind::Request => self.answer(message, during),
            Kind::Notification if message.body.len() > MAX_NOTIFICATION_BYTES => {
                self.connector.log.note("dropped a notification over 1 MiB", message.method.as_bytes());
            }
            Kind::Notification => self.route(message, during),
        }
    }

    fn route(&self, Message { method, body: params, .. }: Message, during: Option<u64>) {
        let members = || Object::parse(&params).unwrap_or_default();
        match method.as_str() {
            "notifications/progress" => {
                self.count_activity();
                let id = members().get(meta::PROGRESS_TOKEN).and_then(|token| parse_id(token));
                self.send_to(id, Event::Progress(params));
            }
            "notifications/subscriptions/acknowledged" => {
                let id =
                    members().object("_meta").and_then(|meta| parse_id(meta.get(meta::SUBSCRIPTION_ID)?));
                self.send_to(id.or(during), Event::Notification { method, params });
            }
            "notifications/resources/updated" => self.publish(method, params),
            "notifications/message" | "notifications/elicitation/complete" => match self.attribute(during) {
                Ok(events) if method == "notifications/message" => events.send(Event::Log(params)),
                Ok(events) => events.send(Event::Notification { method, params }),
                Err(_) if self.scope.is_private() => self.publish(method, params),
                Err(_) => self.connector.log.note("a log message for no agent", &params),
            },
            _ => List::ALL
                .into_iter()
                .filter(|list| list.changed_notification() == method)
                .for_each(|list| self.mark_stale(list)),
        }
    }

    fn publish(&self, method: String, params: Bytes) {
        let news =
            News { connector: self.connector.name.clone(), owner: self.scope.owner.clone(), method, params };
        self.connector.context.services.changes.publish(news);
    }

    fn send_to(&self, request: Option<u64>, event: Event) {
        if let Some(events) = request.and_then(|id| self.requests.lock().pending.get(&id)?.events.clone()) {
            events.send(event);
        }
    }

    /// Finds the call that a message belongs to. Without `during`, the message itself does not say, so this
    /// succeeds only if the operator has opted in and all calls that may be running come from one client.
    fn attribute(&self, during: Option<u64>) -> Result<Events, AttributionError> {
        let requests = self.requests.lock();
        if let Some(during) = during {
            let call = requests.pending.get(&during).filter(|call| call.owner.is_some());
            return call.and_then(|call| call.events.clone()).ok_or(AmbiguousCaller);
        }
        let mut calls =
            requests.pending.values().filter_map(|call| Some((&call.owner.as_ref()?.caller, &call.events)));
        let (first, events) =
            calls.next().filter(|_| self.connector.trusts_sole_caller()).ok_or(AmbiguousCaller)?;
        if !calls.all(|(other, _)| other.agent.name == first.agent.name && other.window == first.window) {
            return Err(AmbiguousCaller);
        }
        // A session's own process has no other caller to confuse it with.
        if self.connector.definition.isolate != Isolate::Session
            && !requests.cancelled.are_all_from(&first.agent.name, &first.window, Instant::now())
        {
            return Err(CancelledCallRunning);
        }
        events.clone().ok_or(AmbiguousCaller)
    }

    fn answer(&self, request: Message, during: Option<u64>) {
        let refuse = |text: &str| self.post(Message::error(&request.id, code::METHOD_NOT_FOUND, text));
        let is_refused =
            request.method == "sampling/createMessage" && self.connector.definition.refuses_sampling;
        match request.method.as_str() {
            "ping" => self.post(Message::result(&request.id, Bytes::from_static(b"{}"))),
            // A stateful server keeps roots for the whole process, so it never gets an agent's.
            "roots/list" => match self.scope.roots() {
                Some(roots) => self.post(Message::result(&request.id, roots)),
                None => refuse("No roots are set for this connector"),
            },
            "elicitation/create" | "sampling/createMessage" if !is_refused => {
                if let Err(why) = self.forward_question(&request, during) {
                    self.refuse_question(&request, why);
                }
            }
            _ => refuse("Method not found"),
        }
    }

    fn forward_question(&self, request: &Message, during: Option<u64>) -> Result<(), AttributionError> {
        let events = self.attribute(during)?;
        let slot = self.question_slots.clone().try_acquire_owned().map_err(|_| AmbiguousCaller)?;
        let (answer, answered) = oneshot::channel();
        let question = Question { method: request.method.clone(), params: request.body.clone(), answer };
        events.send(Event::Question(question));
        let (posts, id) = (self.posts.clone(), request.id.clone());
        tokio::spawn(async move {
            let _ = posts.try_send(match answered.await {
                Ok(Ok(result)) => Message::result(&id, result),
                Ok(Err(error)) => Message::raw_error(&id, error),
                Err(_) => {
                    Message::error(&id, code::INTERNAL_ERROR, "The call ended before its client answered")
                }
            });
            drop(slot);
        });
        Ok(())
    }

    /// Answers with an error, and tells the operator what to change.
    fn refuse_question(&self, request: &Message, why: AttributionError) {
        let mut reply = "Switchboard cannot tell which of its clients this request is for".to_owned();
        let advice = match why {
            CancelledCallRunning => {
                let advice = format!(
                    "another client's cancelled call may have sent it. \
                     That lasts until the call's `timeout`, or until `sb restart {}`.",
                    self.connector.name
                );
                reply = format!("{reply}: {advice}");
                advice
            }
            AmbiguousCaller if self.connector.trusts_sole_caller() => {
                "it may have been meant for another client's call, running or cancelled. \
                 `isolate: session` keeps them apart."
                    .into()
            }
            AmbiguousCaller => {
                format!("on a shared server it cannot be tied to one agent. {REMEDY}")
            }
        };
        let text = format!("refused its {}: {advice}", request.method);
        self.connector.log.note("refused", text.as_bytes());
        if self.connector.warn(&text) {
            tracing::info!(event = "backend_request_refused", server = self.connector.name, error = text);
        }
        self.post(Message::error(&request.id, code::INTERNAL_ERROR, &reply));
    }
}

/// Some servers give a numeric id back as a string.
pub(crate) fn parse_id(json: &[u8]) -> Option<u64> {
    str::from_utf8(json).ok()?.trim().trim_matches('"').parse().ok()
}
