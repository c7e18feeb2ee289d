//! Where each message from a server goes. Every request has a fresh id, which is also its progress
//! token; a message that cannot be tied to one caller reaches no agent.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use switchboard_config::connections::Isolate;
use switchboard_model::{
    catalog::List,
    changes::News,
    connector::{ConnectorError, Event, Events, Question},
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
    state::Setup,
};

const MAX_NOTIFICATION_BYTES: usize = 1 << 20;
const MAX_OPEN_QUESTIONS: usize = 64;

/// Our answers and cancellations waiting for a server that is not reading.
const QUEUED_POSTS: usize = 4096;
const REMEDY: &str = "Set `serialize: true`, `isolate: agent` or `interactive: true` on it.";

type Outcome = Result<Bytes, ConnectorError>;

/// Whose a request is, and when its `timeout` ends.
pub(crate) struct Origin {
    pub caller: Arc<Caller>,
    pub deadline: Instant,
}

/// Why a message from the server reaches no agent.
#[derive(Clone, Copy)]
enum Unattributed {
    NoSoleCaller,
    /// There is one caller, but another's cancelled call may have sent it.
    CancelledCall,
}

struct Pending {
    reply: oneshot::Sender<Outcome>,
    events: Option<Events>,
    /// Absent for our own requests.
    origin: Option<Origin>,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    /// How many answers and reports of progress have come.
    heard: u64,
    /// A call was given up on since the last of them.
    has_given_up: bool,
    pending: BTreeMap<u64, Pending>,
    cancelled: Cancelled,
}

/// The lists that the server says have changed, and since when.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stale {
    pub lists: [bool; 4],
    pub since: Option<Instant>,
}

pub(crate) struct Inbox {
    pub setup: Arc<Setup>,
    pub scope: Arc<Scope>,
    pub stale: watch::Sender<Stale>,
    /// The pid of a local server's keeper, once that runs.
    pub keeper: OnceLock<u32>,

    table: Mutex<Table>,
    posts: mpsc::Sender<Message>,
    question_slots: Arc<Semaphore>,
    /// Why the connection ended, once it has.
    closed: watch::Sender<Option<String>>,
}

impl Inbox {
    /// Also returns the messages that must go back to the server.
    pub(crate) fn new(setup: Arc<Setup>, scope: Arc<Scope>) -> (Arc<Self>, mpsc::Receiver<Message>) {
        let (posts, to_send) = mpsc::channel(QUEUED_POSTS);
        let question_slots = Arc::new(Semaphore::new(MAX_OPEN_QUESTIONS));
        let (stale, keeper, table, closed) = Default::default();
        (Arc::new(Self { setup, scope, stale, keeper, table, posts, question_slots, closed }), to_send)
    }

    /// Takes an id for a request that is about to be sent.
    pub(crate) fn expect(
        &self,
        origin: Option<Origin>,
        events: Option<Events>,
    ) -> Result<(u64, oneshot::Receiver<Outcome>), ConnectorError> {
        let mut table = self.table.lock();
        if let Some(why) = self.closed.borrow().clone() {
            return Err(ConnectorError::NotSent(why));
        }
        table.last_id += 1;
        let (id, (reply, outcome)) = (table.last_id, oneshot::channel());
        table.pending.insert(id, Pending { reply, events, origin });
        Ok((id, outcome))
    }

    /// Gives up on a request, and says whether it was still unanswered.
    pub(crate) fn abandon(&self, id: u64, may_be_running: bool) -> bool {
        let mut table = self.table.lock();
        let Some(pending) = table.pending.remove(&id) else { return false };
        table.has_given_up |= pending.origin.is_some();
        if let Some(Origin { caller, deadline }) = pending.origin.filter(|_| may_be_running) {
            // One that has just timed out is likely still at work, and the next caller is about to begin.
            let expires =
                if Instant::now() < deadline { deadline } else { deadline + self.setup.definition.timeout };
            let (agent, window) = (caller.agent.name.clone(), caller.window.to_string());
            table.cancelled.add(id, CancelledCall { agent, window, deadline, expires });
        }
        true
    }

    pub(crate) fn settle(&self, id: u64, outcome: Outcome) {
        let mut table = self.table.lock();
        match table.pending.remove(&id) {
            Some(pending) => drop(pending.reply.send(outcome)),
            None => table.cancelled.answered(id),
        }
    }

    /// The id of the earliest cancelled call that is unanswered and within its `timeout`.
    pub(crate) fn oldest_cancelled_call(&self) -> Option<u64> {
        self.table.lock().cancelled.oldest(Instant::now())
    }

    /// Whether the server waits for an answer of ours.
    pub(crate) fn has_open_question(&self) -> bool {
        self.question_slots.available_permits() < MAX_OPEN_QUESTIONS || self.posts.capacity() < QUEUED_POSTS
    }

    /// A number that changes whenever the server shows that it is serving.
    pub(crate) fn heard(&self) -> u64 {
        self.table.lock().heard
    }

    fn note_heard(&self) {
        let mut table = self.table.lock();
        (table.heard, table.has_given_up) = (table.heard + 1, false);
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.table.lock().last_id
    }

    /// The id of the earliest call that a caller still waits for.
    pub(crate) fn oldest_call(&self) -> Option<u64> {
        self.table.lock().pending.iter().find(|(_, call)| call.origin.is_some()).map(|(id, _)| *id)
    }

    pub(crate) fn is_owed_an_answer(&self) -> bool {
        self.oldest_call().is_some() || self.table.lock().has_given_up
    }

    /// Ends the connection, and every request on it. `why` continues "connector <name>: ".
    pub(crate) fn close(&self, why: &str) {
        let why: &str = &self.setup.redactor.text(why.to_owned());
        let mut table = self.table.lock();
        self.closed.send_if_modified(|closed| closed.is_none() && closed.insert(why.to_owned()) == why);
        for (_, pending) in std::mem::take(&mut table.pending) {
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
        // The pipeline scrubs answers. These may belong to no call.
        if matches!(message.kind(), Kind::Request | Kind::Notification) {
            message.body = self.setup.redactor.json(message.body);
        }
        match message.kind() {
            Kind::Result | Kind::Error => {
                self.note_heard();
                match parse_id(message.id.as_bytes()).or(during.filter(|_| message.id.is_empty())) {
                    Some(id) if during.is_some_and(|during| during != id) => {}
                    Some(id) if message.kind() == Kind::Result => self.settle(id, Ok(message.body)),
                    Some(id) => self.settle(id, Err(ConnectorError::Rejected(message.body))),
                    None => self.setup.log.note("an answer to no request", &message.body),
                }
            }
            Kind::Request => self.answer(message, during),
            Kind::Notification if message.body.len() > MAX_NOTIFICATION_BYTES => {
                self.setup.log.note("dropped a notification over 1 MiB", message.method.as_bytes());
            }
            Kind::Notification => self.route(message, during),
        }
    }

    fn route(&self, Message { method, body: params, .. }: Message, during: Option<u64>) {
        let members = || Object::parse(&params).unwrap_or_default();
        match method.as_str() {
            "notifications/progress" => {
                self.note_heard();
                let id = members().get(meta::PROGRESS_TOKEN).and_then(|token| parse_id(token));
                self.tell(id.and_then(|id| self.events_of(id)), Event::Progress(params));
            }
            "notifications/subscriptions/acknowledged" => {
                let id =
                    members().object("_meta").and_then(|meta| parse_id(meta.get(meta::SUBSCRIPTION_ID)?));
                let events = id.or(during).and_then(|id| self.events_of(id));
                self.tell(events, Event::Notification { method, params });
            }
            "notifications/resources/updated" => self.publish(method, params),
            "notifications/message" | "notifications/elicitation/complete" => {
                match self.attribute(during).ok() {
                    events @ Some(_) if method == "notifications/message" => {
                        self.tell(events, Event::Log(params))
                    }
                    events @ Some(_) => self.tell(events, Event::Notification { method, params }),
                    None if self.scope.is_private() => self.publish(method, params),
                    None => self.setup.log.note("a log message for no agent", &params),
                }
            }
            _ => List::ALL
                .into_iter()
                .filter(|list| list.changed_notification() == method)
                .for_each(|list| self.mark_stale(list)),
        }
    }

    /// Some places are kept free, so that a flood of notifications cannot crowd out a question.
    fn tell(&self, events: Option<Events>, event: Event) {
        let Some(events) = events else { return };
        if events.capacity() > MAX_OPEN_QUESTIONS.min(events.max_capacity() - 1) {
            let _ = events.try_send(event);
        }
    }

    fn publish(&self, method: String, params: Bytes) {
        let news =
            News { connector: self.setup.name.clone(), owner: self.scope.owner.clone(), method, params };
        self.setup.context.services.changes.publish(news);
    }

    fn events_of(&self, id: u64) -> Option<Events> {
        self.table.lock().pending.get(&id)?.events.clone()
    }

    /// The call that a message belongs to. With nothing on the wire to say, that is known only if
    /// the operator has opted in, and every call that may be at work is one client's.
    fn attribute(&self, during: Option<u64>) -> Result<Events, Unattributed> {
        let table = self.table.lock();
        if let Some(during) = during {
            let call = table.pending.get(&during).filter(|call| call.origin.is_some());
            return call.and_then(|call| call.events.clone()).ok_or(Unattributed::NoSoleCaller);
        }
        let mut calls =
            table.pending.values().filter_map(|call| Some((&call.origin.as_ref()?.caller, &call.events)));
        let (first, events) =
            calls.next().filter(|_| self.setup.has_sole_callers()).ok_or(Unattributed::NoSoleCaller)?;
        if !calls.all(|(other, _)| other.agent.name == first.agent.name && other.window == first.window) {
            return Err(Unattributed::NoSoleCaller);
        }
        // A session's own process has no other caller to confuse it with.
        if self.setup.definition.isolate != Isolate::Session
            && !table.cancelled.are_all_from(&first.agent.name, &first.window, Instant::now())
        {
            return Err(Unattributed::CancelledCall);
        }
        events.clone().ok_or(Unattributed::NoSoleCaller)
    }

    fn answer(&self, request: Message, during: Option<u64>) {
        let refuse = |code, text: &str| self.post(Message::error(&request.id, code, text));
        match request.method.as_str() {
            "ping" => self.post(Message::result(&request.id, Bytes::from_static(b"{}"))),
            // A stateful server keeps roots for the whole process, so it never gets an agent's.
            "roots/list" => match self.scope.roots() {
                Some(roots) => self.post(Message::result(&request.id, roots)),
                None => refuse(code::METHOD_NOT_FOUND, "No roots are set for this connector"),
            },
            "sampling/createMessage" if self.setup.definition.refuses_sampling => {
                refuse(code::METHOD_NOT_FOUND, "Method not found")
            }
            "elicitation/create" | "sampling/createMessage" => {
                if let Err(why) = self.pass_on(&request, during) {
                    self.refuse_question(&request, why);
                }
            }
            _ => refuse(code::METHOD_NOT_FOUND, "Method not found"),
        }
    }

    fn pass_on(&self, request: &Message, during: Option<u64>) -> Result<(), Unattributed> {
        let events = self.attribute(during)?;
        let slot = self.question_slots.clone().try_acquire_owned().map_err(|_| Unattributed::NoSoleCaller)?;
        let (answer, answered) = oneshot::channel();
        let question = Question { method: request.method.clone(), params: request.body.clone(), answer };
        let _ = events.try_send(Event::Question(question));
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
    fn refuse_question(&self, request: &Message, why: Unattributed) {
        let mut reply = "Switchboard cannot tell which of its clients this request is for".to_owned();
        let advice = match why {
            Unattributed::CancelledCall => {
                let advice = format!(
                    "another client's cancelled call may have sent it. \
                     That lasts until the call's `timeout`, or until `sb restart {}`.",
                    self.setup.name
                );
                reply = format!("{reply}: {advice}");
                advice
            }
            Unattributed::NoSoleCaller if self.setup.has_sole_callers() => {
                "it may have been meant for another client's call, running or cancelled. \
                 `isolate: session` keeps them apart."
                    .into()
            }
            Unattributed::NoSoleCaller => {
                format!("on a shared server it cannot be tied to one agent. {REMEDY}")
            }
        };
        let text = format!("refused its {}: {advice}", request.method);
        self.setup.log.note("refused", text.as_bytes());
        if self.setup.warn(&text) {
            tracing::info!(event = "backend_request_refused", server = self.setup.name, error = text);
        }
        self.post(Message::error(&request.id, code::INTERNAL_ERROR, &reply));
    }
}

/// Some servers give a numeric id back as a string.
pub(crate) fn parse_id(json: &[u8]) -> Option<u64> {
    str::from_utf8(json).ok()?.trim().trim_matches('"').parse().ok()
}
