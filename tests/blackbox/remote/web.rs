//! A web server that a test scripts, and that remembers every request.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use crate::support::until;

#[derive(Clone, Debug)]
pub struct Seen {
    /// The JSON-RPC method; `answer`; or, for what is not JSON-RPC, as in `GET /mcp`.
    pub what: String,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// JSON, a form or the query.
    pub body: Value,
}

impl Seen {
    fn new(method: &Method, uri: Uri, headers: HeaderMap, body: &[u8]) -> Self {
        let form = if body.is_empty() { uri.query().unwrap_or_default().as_bytes() } else { body };
        let form = || url::form_urlencoded::parse(form).collect::<Value>();
        let body = serde_json::from_slice(body).unwrap_or_else(|_| form());
        let what = match body["method"].as_str() {
            Some(method) => method.to_owned(),
            None if body["jsonrpc"].is_string() => "answer".to_owned(),
            None => format!("{method} {}", uri.path()),
        };
        Self { what, uri, headers, body }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn argument(&self, name: &str) -> &str {
        self.body["params"]["arguments"][name].as_str().unwrap_or_default()
    }

    pub fn result(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }

    pub fn text(&self, text: &str) -> Value {
        self.result(json!({"content": [{"type": "text", "text": text}]}))
    }

    /// What a plain server of 2025-11-25 with the one tool `work` answers.
    pub fn as_usual(&self) -> Response {
        let capabilities = json!({"tools": {"listChanged": true}});
        match self.what.as_str() {
            "initialize" => {
                let hello = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "web", "version": "1"}});
                ([("mcp-session-id", "first")], Json(self.result(hello))).into_response()
            }
            "tools/list" => {
                reply(self.result(json!({"tools": [{"name": "work", "inputSchema": {"type": "object"}}]})))
            }
            "tools/call" => reply(self.text("done")),
            "ping" => reply(self.result(json!({}))),
            "server/discover" => status(400),
            _ if self.body["jsonrpc"].is_string() => status(202),
            _ => status(405),
        }
    }
}

pub fn reply(json: Value) -> Response {
    Json(json).into_response()
}

pub fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

/// Drops the connection.
pub fn hang_up() -> Response {
    Body::from_stream(futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("hung up"))]))
        .into_response()
}

/// A body that ends when the sender is dropped.
pub fn open_body(content_type: &'static str) -> (mpsc::Sender<String>, Response) {
    let (sender, mut parts) = mpsc::channel::<String>(16);
    let parts =
        futures::stream::poll_fn(move |cx| parts.poll_recv(cx).map(|part| part.map(Ok::<_, Infallible>)));
    (sender, ([("content-type", content_type)], Body::from_stream(parts)).into_response())
}

/// The event streams that a server has opened, each with its request.
#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<Vec<Stream>>>);

#[derive(Clone)]
pub struct Stream {
    pub request: Seen,
    pub sender: mpsc::Sender<String>,
}

impl Stream {
    pub async fn send(&self, message: Value) {
        self.sender.send(format!("data: {message}\n\n")).await.unwrap();
    }
}

impl Streams {
    pub fn open(&self, request: &Seen) -> Response {
        let (sender, response) = open_body("text/event-stream");
        self.0.lock().push(Stream { request: request.clone(), sender });
        response
    }

    /// Waits for the next one.
    pub async fn take(&self, what: &str) -> Stream {
        let take = async || self.0.lock().extract_if(.., |stream| stream.request.what == what).next();
        crate::support::eventually(&format!("{what} has its stream"), take).await
    }
}

pub struct Web {
    /// `http://127.0.0.1:PORT`
    pub origin: String,
    pub router: Router,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Web {
    pub async fn start(answer: impl FnMut(&Seen) -> Response + Send + 'static) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), answer)
    }

    pub fn on(listener: TcpListener, answer: impl FnMut(&Seen) -> Response + Send + 'static) -> Self {
        let (seen, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(answer)));
        let journal = seen.clone();
        let router =
            Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
                let request = Seen::new(&method, uri, headers, &body);
                journal.lock().push(request.clone());
                std::future::ready(answer.lock()(&request))
            });
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router.clone()).into_future());
        Self { origin, router, seen }
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    pub fn all(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub fn seen(&self, what: &str) -> Vec<Seen> {
        self.all().into_iter().filter(|seen| seen.what == what).collect()
    }

    pub async fn until_seen(&self, what: &str, count: usize) -> Seen {
        until(&format!("the server has seen {count} of {what}"), async || self.seen(what).len() >= count)
            .await;
        self.seen(what).swap_remove(count - 1)
    }
}
