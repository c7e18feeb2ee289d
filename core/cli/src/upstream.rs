//! The Switchboard that `sb stdio` and the hooks talk to: this machine's core, or another's edge.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::{RequestBuilder, StatusCode, header};
use switchboard_process::git;
use switchboard_proto::{
    ErrorCode, bridge,
    budget::Budget,
    json::Object,
    limits::MAX_UNREAD_BYTES,
    link::{Exchange, Link, LinkError, Receipts, Reply},
    v1::{Caller, Elsewhere, Fault, LocalFacts, Message, Open, Refusal, open::RequestKind},
};
use url::Url;

use crate::join;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An edge says something every 15 s, and answers a handshake within 45.
const SILENCE: Duration = Duration::from_secs(60);
/// What waits for the network is tried again this seldom.
const OFFLINE_PAUSE: Duration = Duration::from_secs(2);
const SESSION_HEADER: &str = "mcp-session-id";

#[derive(Clone)]
pub enum Upstream {
    Here(Link),
    There(Edge),
}

/// The replies to one request. Dropping them cancels it.
pub enum Replies {
    Here(Box<Exchange>),
    There(BoxStream<'static, Reply>),
}

impl Upstream {
    pub async fn open(&self, caller: Caller, kind: RequestKind) -> Replies {
        match self {
            Self::Here(link) => Replies::Here(Box::new(
                link.open(Open { caller: Some(caller), request_kind: Some(kind), ..Open::default() }).await,
            )),
            Self::There(edge) => Replies::There(edge.open(caller, kind)),
        }
    }
}

impl Replies {
    /// An edge confirms for itself what it has written, and holds back what is not read.
    fn here(self, set: impl FnOnce(Exchange) -> Exchange) -> Self {
        if let Self::Here(exchange) = self { Self::Here(Box::new(set(*exchange))) } else { self }
    }

    pub fn within(self, unread: &Budget) -> Self {
        self.here(|exchange| exchange.within(unread, MAX_UNREAD_BYTES))
    }

    pub fn leaving_receipt_in(self, receipts: &Receipts) -> Self {
        self.here(|exchange| exchange.leaving_receipt_in(Some(receipts)))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Reply {
        match self {
            Self::Here(exchange) => exchange.next().await,
            Self::There(replies) => replies
                .next()
                .await
                .unwrap_or_else(|| broken("The connection to Switchboard was lost".into(), true)),
        }
    }
}

fn broken(why: String, may_have_run: bool) -> Reply {
    Reply::Broken(LinkError::Elsewhere { why, may_have_run })
}

/// The innermost cause is the one that says what is wrong.
pub fn cause_of(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

#[derive(Clone)]
pub struct Edge {
    /// Without a slash at its end.
    pub url: String,
    client: reqwest::Client,
}

impl Edge {
    /// The one that `--url` names, or else the one that this machine has joined, if it has no home.
    pub fn chosen(url: Option<&str>) -> Result<Option<Self>> {
        let joined = if url.is_none() { join::without_a_home()? } else { None };
        url.or(joined.as_deref()).map(Self::new).transpose()
    }

    /// It takes the address that MCP clients are given, too.
    pub fn new(url: &str) -> Result<Self> {
        let advice =
            || format!("{url} is not the address of a Switchboard, such as https://switchboard.example.com");
        let parsed = Url::parse(url).with_context(advice)?;
        let is_plain = parsed.query().is_none() && parsed.fragment().is_none() && parsed.password().is_none();
        ensure!(matches!(parsed.scheme(), "http" | "https") && is_plain, advice());
        let url = parsed.as_str().trim_end_matches('/');
        let url = url.strip_suffix("/mcp").filter(|_| parsed.path() != "/").unwrap_or(url).to_owned();
        // A connection that was kept while a laptop slept is dead, and a call on it "may have run".
        let client =
            reqwest::Client::builder().pool_max_idle_per_host(0).redirect(reqwest::redirect::Policy::none());
        Ok(Self { url, client: client.connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE).build()? })
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).header(header::CONTENT_TYPE, "application/json")
    }

    fn request(
        &self,
        step: &str,
        Caller { credential, connector, session, window, local, .. }: Caller,
    ) -> RequestBuilder {
        let slash = if connector.is_empty() { "" } else { "/" };
        let request = self.post(&format!("{}{step}{slash}{connector}", bridge::PATH)).bearer_auth(credential);
        let request = request.header(header::ACCEPT, "application/json, text/event-stream");
        request
            .header(SESSION_HEADER, session)
            .header(bridge::HEADER, bridge::to_header(&window, local.map(as_seen_elsewhere)))
    }

    fn open(&self, caller: Caller, kind: RequestKind) -> BoxStream<'static, Reply> {
        let (step, body, is_lasting) = match kind {
            RequestKind::Message(message) => {
                ("message", message.to_json(), message.method == "subscriptions/listen")
            }
            RequestKind::Check(_) => ("check", Vec::new(), false),
            RequestKind::Listen(_) => ("listen", Vec::new(), true),
            RequestKind::Attach(_) => ("attach", Vec::new(), true),
        };
        self.send(self.request(step, caller).body(body), step != "message", is_lasting)
    }

    pub fn await_wake(&self, caller: Caller, can_wake: bool, from_now: bool) -> Replies {
        let flags = [can_wake.then_some("can_wake"), from_now.then_some("from_now")];
        let step = format!("wake?{}", Vec::from_iter(flags.into_iter().flatten()).join("&"));
        Replies::There(self.send(self.request(&step, caller), false, can_wake))
    }

    /// With `begins_accepted`, the start of a stream is a reply of its own.
    fn send(
        &self,
        request: RequestBuilder,
        begins_accepted: bool,
        is_lasting: bool,
    ) -> BoxStream<'static, Reply> {
        let url = self.url.clone();
        let replies = async move {
            let reply = match request.send().await {
                Ok(response) if is_stream(&response) => return events(response, begins_accepted),
                Ok(response) => whole(response, &url).await,
                Err(error) => {
                    let may_have_run = !error.is_connect() && !error.is_builder();
                    broken(
                        format!("Switchboard at {url} cannot be reached ({})", cause_of(error)),
                        may_have_run,
                    )
                }
            };
            if is_lasting && matches!(reply, Reply::Broken(_)) {
                tokio::time::sleep(OFFLINE_PAUSE).await;
            }
            stream::iter([reply]).boxed()
        };
        stream::once(replies).flatten().fuse().boxed()
    }
}

/// The server cannot look at this machine's folders, so it is told what they say.
fn as_seen_elsewhere(local: LocalFacts) -> LocalFacts {
    let real = |folder: &Path| folder.canonicalize().ok();
    let checkout = real(local.folder.as_ref()).and_then(|folder| {
        git::checkout_of(&folder, std::env::home_dir().and_then(|home| real(&home)).as_deref())
    });
    let elsewhere = Some(Elsewhere {
        machine: join::machine_name(),
        remote: checkout.as_ref().and_then(git::origin_of),
        branch: checkout.as_ref().and_then(|checkout| git::branch_of(&checkout.top)),
    });
    let folder = checkout.map_or(local.folder, |checkout| checkout.top.to_string_lossy().into_owned());
    LocalFacts { folder, elsewhere, ..local }
}

fn is_stream(response: &reqwest::Response) -> bool {
    let media_type = response.headers().get(header::CONTENT_TYPE);
    response.status().is_success()
        && media_type.is_some_and(|given| given.as_bytes().starts_with(b"text/event-stream"))
}

fn reply_of(message: Message, session: String) -> Reply {
    if message.is_response() {
        Reply::Final { message, session, fault: Fault::None }
    } else {
        Reply::Interim(message)
    }
}

fn events(response: reqwest::Response, begins_accepted: bool) -> BoxStream<'static, Reply> {
    let events = sse_stream::SseStream::from_bytes_stream(response.bytes_stream())
        .take_while(|event| std::future::ready(event.is_ok()));
    let replies = events.filter_map(async |event| {
        Some(reply_of(Message::parse(&event.ok()?.data?.into()).ok()?, String::new()))
    });
    stream::iter(begins_accepted.then_some(Reply::Accepted)).chain(replies).boxed()
}

async fn whole(response: reqwest::Response, url: &str) -> Reply {
    let (status, session) = (response.status(), response.headers().get(SESSION_HEADER));
    let session = session.and_then(|id| id.to_str().ok()).unwrap_or_default().to_owned();
    let body: Bytes = match response.bytes().await {
        Ok(_) if status == StatusCode::ACCEPTED => return Reply::Accepted,
        Ok(body) => body,
        Err(error) => {
            return broken(
                format!("The answer of Switchboard at {url} was cut off ({})", cause_of(error)),
                true,
            );
        }
    };
    let members = Object::parse(&body).unwrap_or_default();
    let code =
        members.string("code").and_then(|code| ErrorCode::parse(&code)).filter(|_| !status.is_server_error());
    match (Message::parse(&body), code, members.string("error")) {
        // One that listens would take an error for the end.
        (Ok(message), ..) if !status.is_server_error() => reply_of(message, session),
        (_, Some(code), Some(text)) => Reply::Refused(Refusal::new(code, text)),
        // A proxy's page, or a core that is away.
        (.., text) => {
            let may_have_run = !status.is_client_error()
                && !status.is_redirection()
                && status != StatusCode::SERVICE_UNAVAILABLE;
            broken(
                format!(
                    "Switchboard at {url} answered {status}{}",
                    text.map(|text| format!(" ({text})")).unwrap_or_default()
                ),
                may_have_run,
            )
        }
    }
}
