//! One exchange from start to end: who is asking, in which revision, for what.

use std::{panic::AssertUnwindSafe, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use serde_json::json;
use switchboard_process::text::clip;
use switchboard_proto::{
    json,
    json::Object,
    jsonrpc,
    jsonrpc::code,
    limits::TOO_MUCH_OPEN,
    v1,
    v1::{Fault, HttpFacts, Message, Refusal, message::Kind, open::Ask, refusal::Reason},
};

use super::{
    Client, Replies, Revision,
    client::{self, Level},
    error::{HEADER_MISMATCH, RpcError, UNSUPPORTED_VERSION},
    forward, handshake, listen, lists, meta, mirrors, route,
};
use crate::{
    Gateway,
    catalog::{List, check_offered},
    identity::{Caller, Credential, Origin, Via},
    pipeline::{CallError, PANICKED},
    sessions::{LocateError, Location, Peer},
};

/// The members of `params` that decide what a request does.
const MEANINGFUL_PARAMS: [&str; 8] =
    ["name", "arguments", "uri", "ref", "_meta", "requestState", "inputResponses", "task"];
/// The most keys in `params`, and in its `_meta`. Both are copied several times on their way.
const MAX_PARAMS: usize = 1000;
const OWN_META: [&str; 5] = [
    meta::PROGRESS_TOKEN,
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    meta::LOG_LEVEL,
];

/// A caller that has been let in, before its message is read.
pub struct Visit {
    caller: Caller,
    /// Present for MCP over HTTP, whose headers must agree with the body.
    http: Option<HttpFacts>,
    location: Location,
}

impl Visit {
    pub fn agent(&self) -> &str {
        &self.caller.agent.name
    }
}

/// A request that is being answered.
pub(super) struct Context<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub caller: Arc<Caller>,
    pub replies: &'a Replies,
    pub id: &'a str,
    pub method: &'a str,
    /// Without `_meta`.
    pub params: Object,
    /// Without the keys that are for us.
    pub meta: Object,
    pub progress_token: Option<Bytes>,
}

impl Context<'_> {
    pub(super) fn is_new(&self) -> bool {
        self.caller.client.revision.is_new()
    }

    pub(super) fn endpoint(&self) -> Option<&str> {
        self.caller.origin.endpoint.as_deref()
    }

    pub(super) fn string(&self, key: &str) -> Result<String, RpcError> {
        self.params
            .string(key)
            .ok_or_else(|| RpcError::invalid_params(format_args!("{key:?} must be a string")))
    }
}

impl Gateway {
    /// Checks the credential and the endpoint. Only the edge is believed about HTTP.
    pub fn admit(&self, claims: v1::Caller, peer: Peer) -> Result<Visit, Refusal> {
        let from_edge = peer == Peer::Edge;
        let via = match claims.via() {
            v1::Via::Mcp if from_edge => Via::Mcp,
            v1::Via::Rest if from_edge => Via::Rest,
            v1::Via::Stdio => Via::Stdio,
            _ => Via::Grpc,
        };
        let mut http = claims.http.filter(|_| from_edge).unwrap_or_default();
        let given = |text: String| (!text.is_empty()).then_some(text);
        let origin = Origin {
            via,
            endpoint: given(claims.connector),
            address: given(std::mem::take(&mut http.address)),
        };
        let request = if http.request.is_empty() { "Exchange" } else { &http.request };
        let mut caller =
            self.authenticate(Credential::bearer(&claims.credential), origin, request).map_err(|error| {
                match error {
                    CallError::TooManyGuesses => Refusal::new(Reason::Busy, error),
                    _ => Refusal::new(Reason::Unauthenticated, error),
                }
            })?;
        let is_ours = |name: &&String| via == Via::Rest && *name == crate::own::CONNECTOR;
        if let Some(name) = caller.origin.endpoint.as_ref().filter(|name| !is_ours(name)) {
            self.connector(name).map_err(|error| Refusal::new(Reason::UnknownConnector, error))?;
            // A REST call is refused later, when its tool can be named.
            if via != Via::Rest && !self.policy().reaches(&caller.agent, name) {
                let text = format!("{} is not granted {name}", caller.agent.name);
                self.audit.open(&Arc::new(caller.clone()), name, request, None).denied(&text);
                return Err(Refusal::new(Reason::Forbidden, text));
            }
        }
        let (window, client) = Client::from_session(&claims.session).unwrap_or_default();
        caller.window =
            clip(if claims.window.is_empty() { window } else { &claims.window }, client::MAX_WINDOW_BYTES)
                .to_owned();
        caller.client = client;
        let location = Location { peer, local: claims.local, project: claims.project };
        Ok(Visit { caller, http: (via == Via::Mcp).then_some(http), location })
    }

    /// Finds out where the caller works, and whether its endpoint is offered there.
    async fn locate(&self, caller: &mut Caller, location: Location) -> Result<(), Refusal> {
        self.sessions.locate(caller, location).await.map_err(|error| match error {
            LocateError::UnknownProject(_) => Refusal::new(Reason::Forbidden, error),
            LocateError::NoFolder | LocateError::TooLong => Refusal::new(Reason::Invalid, error),
            _ => Refusal::new(Reason::Busy, error),
        })?;
        // A REST call is refused later, when its tool can be named.
        let Some(name) = caller.origin.endpoint.as_ref().filter(|_| caller.origin.via != Via::Rest) else {
            return Ok(());
        };
        let Ok(connector) = self.connector(name) else { return Ok(()) };
        check_offered(caller, name, &*connector).map_err(|denial| {
            self.audit.open(&Arc::new(caller.clone()), name, "Exchange", None).denied(&denial.to_string());
            Refusal::new(Reason::Forbidden, denial)
        })
    }

    /// Answers one exchange. Dropping the future cancels it.
    pub async fn serve(self: Arc<Self>, visit: Visit, ask: Ask, replies: Replies) {
        let Visit { mut caller, http, location } = visit;
        if let Err(refusal) = self.locate(&mut caller, location).await {
            return replies.refuse(refusal).await;
        }
        let message = match ask {
            Ask::Message(message) => message,
            Ask::Check(_) => return replies.accept().await,
            Ask::Listen(_) => return Box::pin(listen::to_old_client(&self, caller, &replies)).await,
            Ask::Attach(_) => return Box::pin(listen::attach(&self, caller, &replies)).await,
        };
        match message.kind() {
            Kind::Request => {
                let mut session = String::new();
                let answer = AssertUnwindSafe(self.answer(caller, http, &message, &replies, &mut session));
                let answer = answer.catch_unwind().await.unwrap_or_else(|_| {
                    Err(RpcError::new(code::SERVER_ERROR, format_args!("Switchboard: {PANICKED}")))
                });
                match answer {
                    Ok(result) => {
                        replies.send(Message::result(&message.id, result), session, Fault::None).await;
                    }
                    Err(RpcError::Error(error, fault)) => {
                        replies.send(Message::raw_error(&message.id, error), session, fault).await;
                    }
                    Err(RpcError::Refused(refusal)) => replies.refuse(refusal).await,
                }
                return;
            }
            Kind::Notification if message.method == "notifications/cancelled" => {
                if let Some(id) = Object::parse(&message.body).unwrap_or_default().get("requestId") {
                    self.running.cancel(&caller, &json::to_text(id));
                }
            }
            // No other notification from one of many clients means anything to a shared server.
            Kind::Notification => {}
            Kind::Result | Kind::Error => {
                self.mcp.questions.settle(&caller, Box::pin(checked_answer(message)).await)
            }
        }
        replies.accept().await;
    }

    async fn answer(
        self: &Arc<Self>,
        mut caller: Caller,
        http: Option<HttpFacts>,
        message: &Message,
        replies: &Replies,
        session: &mut String,
    ) -> Result<Bytes, RpcError> {
        let (copy, method) = (message.clone(), message.method.as_str());
        let (params, mut meta, values) =
            json::off_thread_if_heavy(copy.body.len(), move || open_params(&copy)).await?;
        let _parsed = replies
            .account
            .admit_values(values)
            .ok_or_else(|| RpcError::Refused(Refusal::new(Reason::Busy, TOO_MUCH_OPEN)))?;
        self.identify(&mut caller, http.as_ref(), method, &params, &meta)?;
        let progress_token = meta.get(meta::PROGRESS_TOKEN).filter(|token| jsonrpc::is_id(token)).cloned();
        meta.retain(|key| !OWN_META.contains(&key));
        let caller = Arc::new(caller);
        let context =
            Context { gateway: self, caller, replies, id: &message.id, method, params, meta, progress_token };

        if method == "tools/call" {
            return route::call_tool(&context, http.as_ref()).await;
        }
        // Boxed, so that the common call above does not carry the state of all the others.
        Box::pin(answer_other(&context, session)).await
    }

    /// Works out the revision of this request, and what its client can do.
    fn identify(
        &self,
        caller: &mut Caller,
        http: Option<&HttpFacts>,
        method: &str,
        params: &Object,
        meta: &Object,
    ) -> Result<(), RpcError> {
        let bad = |error: RpcError| Err(error.with_fault(Fault::BadRequest));
        let header = http.map_or("", |http| &http.protocol_version);
        if !meta.has(meta::PROTOCOL_VERSION) {
            match Revision::parse(header) {
                Some(revision) if !revision.is_new() => caller.client.revision = revision,
                _ if method == "server/discover" => return Err(client::missing_meta()),
                _ if header.is_empty() || method == "initialize" => {}
                Some(_) => return Err(client::missing_meta()),
                None => {
                    return bad(RpcError::new(
                        code::SERVER_ERROR,
                        format_args!(
                            "Unsupported protocol version {header:?}; try {}",
                            Revision::NEWEST_OLD.name()
                        ),
                    ));
                }
            }
            caller.client.log_level = Some(self.mcp.windows.log_level(caller).unwrap_or(Level::Debug));
            return Ok(());
        }
        let version = meta.string(meta::PROTOCOL_VERSION).ok_or_else(client::missing_meta)?;
        caller.client = Client::from_meta(meta, Revision::NEWEST)?;
        let mismatch = http.and_then(|http| match header == version {
            true => mirrors::mismatch(&http.mirrors, method, params, &[]),
            false => Some("mcp-protocol-version".to_owned()),
        });
        if let Some(header) = mismatch {
            return Err(header_mismatch(&header));
        }
        if version != Revision::NEWEST.name() {
            let data = json!({ "supported": [Revision::NEWEST.name()], "requested": version });
            return bad(RpcError::with_data(UNSUPPORTED_VERSION, "Unsupported protocol version", data));
        }
        Ok(())
    }
}

pub(super) fn header_mismatch(header: &str) -> RpcError {
    RpcError::new(HEADER_MISMATCH, format_args!("The header {header} is missing or does not match the body"))
        .with_fault(Fault::BadRequest)
}

async fn answer_other(context: &Context<'_>, session: &mut String) -> Result<Bytes, RpcError> {
    if let Some(list) = List::ALL.into_iter().find(|list| list.method() == context.method) {
        return lists::list(context, list).await;
    }
    match (context.method, context.is_new()) {
        ("initialize", false) => handshake::initialize(context, session).await,
        ("server/discover", true) => handshake::discover(context).await,
        ("ping", false) => Ok(Bytes::from_static(b"{}")),
        ("logging/setLevel", false) => listen::set_log_level(context).await,
        ("resources/subscribe", false) => listen::subscribe(context).await,
        ("resources/unsubscribe", false) => listen::unsubscribe(context).await,
        ("subscriptions/listen", true) => listen::to_new_client(context).await,
        ("prompts/get" | "resources/read" | "completion/complete", _) => {
            forward::forward(context, route::request(context).await?).await
        }
        (method, _) => match context.endpoint().filter(|_| is_extension(method)) {
            Some(connector) => forward::forward(context, route::as_sent(context, connector)).await,
            None => Err(RpcError::no_such_method(&context.caller)),
        },
    }
}

/// Whether the method is none of MCP's own. A server's tasks are not told apart by agent, so
/// `tasks/*` is never forwarded.
fn is_extension(method: &str) -> bool {
    const OWN: [&str; 13] = [
        "initialize",
        "ping",
        "server",
        "logging",
        "subscriptions",
        "notifications",
        "tools",
        "resources",
        "prompts",
        "completion",
        "tasks",
        "roots",
        "sampling",
    ];
    let family = method.split('/').next().unwrap_or_default().trim();
    !OWN.iter().any(|own| unicase::eq(*own, family))
}

/// A client's answer to a question, or an error in its place if it may not go to a server.
async fn checked_answer(answer: Message) -> Message {
    json::off_thread_if_heavy(answer.body.len(), move || match answer.check_limits() {
        Err(malformed) => malformed.reply(),
        // Over gRPC it has met no parser, and could otherwise write the rest of its envelope.
        Ok(_) if serde_json::from_slice::<serde::de::IgnoredAny>(&answer.body).is_err() => {
            Message::error(&answer.id, code::PARSE_ERROR, "The client's answer is not JSON")
        }
        Ok(_) => answer,
    })
    .await
}

/// `params`, its `_meta` and how many values they hold. They are refused if they are past a limit,
/// or if a server could read them differently from us.
fn open_params(request: &Message) -> Result<(Object, Object, usize), RpcError> {
    let values = request
        .check_limits()
        .map_err(|malformed| RpcError::new(malformed.code, malformed.text).with_fault(Fault::BadRequest))?;
    let open = |json: &Bytes, what: &str, meaningful: &[&str]| {
        let object = Object::parse_optional(json)
            .map_err(|_| RpcError::invalid_params(format_args!("{what} must be an object")))?;
        if object.len() > MAX_PARAMS {
            return Err(RpcError::invalid_params(format_args!("{what} has more than {MAX_PARAMS} keys")));
        }
        match object.ambiguous_key(meaningful) {
            Some(key) => Err(RpcError::invalid_params(format_args!(
                "{what} has {:?} twice or in the wrong case",
                clip(key, 40)
            ))),
            None => Ok(object),
        }
    };
    let mut params = open(&request.body, "params", &MEANINGFUL_PARAMS)?;
    let meta = open(&params.remove("_meta").unwrap_or_default(), "_meta", &OWN_META)?;
    Ok((params, meta, values))
}
