//! Describes an HTTP request to the core, and turns the core's refusals into HTTP responses.

use futures::FutureExt;
use http::{HeaderName, StatusCode, header, request::Parts};
use switchboard_process::text::clip;
use switchboard_proto::{
    bridge,
    limits::MAX_UNREAD_BYTES,
    link::{Exchange, LinkError, Reply},
    v1::{
        Caller, Empty, Header, HttpFacts, LocalFacts, Open, Refusal, Via, open::RequestKind, refusal::Reason,
    },
};

use crate::{
    Edge,
    accounts::Account,
    peer::{Peer, bearer_token, header_text},
    respond::{self, Response},
};

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
pub static SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
pub static PROJECT_HEADER: HeaderName = HeaderName::from_static("switchboard-project");
static TRACEPARENT_HEADER: HeaderName = HeaderName::from_static("traceparent");
static TRACESTATE_HEADER: HeaderName = HeaderName::from_static("tracestate");
pub static VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");

pub struct RequestContext<'a> {
    pub account: Account,
    edge: &'a Edge,
    peer: &'a Peer,
    head: &'a Parts,
    via: Via,
    connector: &'a str,
}

impl<'a> RequestContext<'a> {
    pub fn new(edge: &'a Edge, peer: &'a Peer, head: &'a Parts, via: Via, connector: &'a str) -> Self {
        Self { account: edge.accounts.account(&head.headers), edge, peer, head, via, connector }
    }

    fn header(&self, name: impl header::AsHeaderName) -> &str {
        header_text(&self.head.headers, name).unwrap_or_default()
    }

    pub fn credential(&self) -> &str {
        match bearer_token(&self.head.headers) {
            "" if self.via == Via::Rest => self.header("x-api-key").trim(),
            credential => credential,
        }
    }

    /// From the header, or from `?project=` for clients that cannot set headers.
    fn project(&self) -> String {
        let query = self.head.uri.query().unwrap_or_default();
        let in_query = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "project");
        let in_header =
            self.head.headers.get(&PROJECT_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
        clip(&in_header.or(in_query.map(|(_, name)| name)).unwrap_or_default(), 200).to_owned()
    }

    /// The window of a bridge on another machine, and where it works.
    pub fn session(&self) -> Option<(String, Option<LocalFacts>)> {
        (self.via == Via::Bridge).then(|| bridge::from_header(self.header(bridge::HEADER)))?
    }

    pub fn has_credential(&self) -> bool {
        !self.credential().is_empty()
    }

    pub fn open(&self, request_kind: RequestKind) -> impl Future<Output = Exchange> {
        let is_routing_header =
            |name: &str| matches!(name, "mcp-method" | "mcp-name") || name.starts_with("mcp-param-");
        let routing_headers = self.head.headers.iter().filter(|(name, _)| is_routing_header(name.as_str()));
        // A value that is not ASCII should have been encoded, and must match nothing.
        let routing_headers = routing_headers.map(|(name, value)| Header {
            name: name.to_string(),
            value: value.to_str().unwrap_or("=?base64?!?=").to_owned(),
        });
        let (window, local) = self.session().unwrap_or_default();
        let caller = Caller {
            credential: self.credential().to_owned(),
            via: self.via.into(),
            connector: clip(self.connector, 200).to_owned(),
            session: self.header(&SESSION_HEADER).to_owned(),
            window,
            local,
            project: self.project(),
            http: Some(HttpFacts {
                address: self.peer.remote_address(),
                request: [clip(self.head.method.as_str(), 20), " ", clip(self.head.uri.path(), 200)].concat(),
                protocol_version: self.header(&VERSION_HEADER).to_owned(),
                mirrors: routing_headers.collect(),
                traceparent: self.header(&TRACEPARENT_HEADER).to_owned(),
                tracestate: self.header(&TRACESTATE_HEADER).to_owned(),
            }),
        };
        self.edge
            .link
            .open(Open { caller: Some(caller), request_kind: Some(request_kind), ..Open::default() })
            .map(|exchange| exchange.within(&self.account.replies, MAX_UNREAD_BYTES))
            .map(|exchange| exchange.leaving_receipt_in(self.head.extensions.get()))
    }

    /// Has the core check the caller's credential, without sending it a payload.
    pub async fn check(&self) -> Result<(), Response> {
        // Boxed: most requests never need it, and would carry its state.
        Box::pin(async { self.accepted(self.open(RequestKind::Check(Empty {})).await.next().await).await })
            .await
    }

    /// Turns a refusal or a failed link into its response. For requests that run no tool.
    pub async fn accepted(&self, first: Reply) -> Result<(), Response> {
        match first {
            Reply::Refused(refusal) => Err(self.refused(&refusal).await),
            Reply::Broken(error) => {
                Err(respond::refusal(StatusCode::SERVICE_UNAVAILABLE, error.code(), &error.to_string()))
            }
            _ => Ok(()),
        }
    }

    /// Returns `response` to an authenticated caller, and the core's refusal to any other.
    pub async fn reject(&self, response: Response) -> Response {
        self.check().await.err().unwrap_or(response)
    }

    pub async fn refused(&self, refusal: &Refusal) -> Response {
        let status = match refusal.reason() {
            Reason::Unauthenticated if self.via == Via::Rest => {
                return respond::coded_error(
                    StatusCode::UNAUTHORIZED,
                    &refusal.code,
                    "invalid or missing API key",
                );
            }
            Reason::Unauthenticated => return self.challenge(refusal).await,
            Reason::Invalid => StatusCode::BAD_REQUEST,
            Reason::UnknownConnector => StatusCode::NOT_FOUND,
            Reason::Forbidden => StatusCode::FORBIDDEN,
            Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Reason::Busy => StatusCode::TOO_MANY_REQUESTS,
            Reason::Restarting => StatusCode::SERVICE_UNAVAILABLE,
        };
        respond::coded_error(status, &refusal.code, &refusal.text)
    }

    async fn challenge(&self, refusal: &Refusal) -> Response {
        let base = self.peer.base_url(&self.head.headers, &self.edge.settings).await;
        let path = self.head.uri.path().trim_end_matches('/');
        let metadata = format!("{base}{RESOURCE_METADATA}{path}").replace(['"', '\\'], "");
        // This tells a signed-in client that a refresh may help.
        let error = if self.credential().starts_with("sbo_") { r#", error="invalid_token""# } else { "" };
        let challenge = format!(r#"Bearer resource_metadata="{metadata}"{error}"#);
        let response = respond::coded_error(StatusCode::UNAUTHORIZED, &refusal.code, &refusal.text);
        respond::with_header(response, header::WWW_AUTHENTICATE, challenge)
    }
}

/// 503 invites a retry, so it is only for a call that certainly did not run.
pub fn status_of(error: &LinkError) -> StatusCode {
    if error.may_have_run() { StatusCode::BAD_GATEWAY } else { StatusCode::SERVICE_UNAVAILABLE }
}
