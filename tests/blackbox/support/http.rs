//! An agent that speaks MCP and REST by hand, so that a test can see statuses and say wrong things.

use std::{collections::BTreeMap, sync::LazyLock};

use reqwest::{Client, Method, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};

use super::in_time;

/// No connection is kept, since each test has its own runtime.
static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
});

pub fn message(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

pub fn call_message(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    message(id, "tools/call", json!({ "name": tool, "arguments": arguments }))
}

/// The message as a 2026-07-28 client with these capabilities would send it.
pub fn new_era(mut message: Value, capabilities: Value) -> Value {
    message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities;
    message
}

#[derive(Clone)]
pub struct Agent {
    pub key: String,
    url: String,
    endpoint: String,
    headers: BTreeMap<String, String>,
}

/// A whole response.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = in_time("a response", request.send()).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: in_time("a body", response.text()).await.unwrap() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The body, or the last event of a stream.
    pub fn json(&self) -> Value {
        let last = self.text.lines().rev().find_map(|line| line.strip_prefix("data: "));
        serde_json::from_str(last.unwrap_or(&self.text)).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// A response that is read message by message.
pub struct Events {
    response: Response,
    buffer: Vec<u8>,
}

impl Events {
    async fn of(request: RequestBuilder) -> Self {
        let response = in_time("response headers", request.send()).await.unwrap();
        assert_eq!(response.status(), 200);
        Self { response, buffer: Vec::new() }
    }

    /// `None` at the end of the stream.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                if let Some(data) = self.buffer.drain(..=end).as_slice().strip_prefix(b"data: ") {
                    return Some(serde_json::from_slice(data).unwrap());
                }
            }
            match in_time("an event", self.response.chunk()).await {
                Ok(Some(chunk)) => self.buffer.extend(chunk),
                _ => return serde_json::from_slice(&std::mem::take(&mut self.buffer)).ok(),
            }
        }
    }

    pub async fn expect(&mut self) -> Value {
        self.next().await.expect("the stream ended")
    }
}

impl Agent {
    pub fn new(url: &str, key: &str) -> Self {
        let headers =
            [("accept", "application/json, text/event-stream"), ("content-type", "application/json")];
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let agent = Self { key: key.to_owned(), url: url.to_owned(), endpoint: "/mcp".into(), headers };
        if key.is_empty() { agent } else { agent.with_header("authorization", &format!("Bearer {key}")) }
    }

    /// The same agent on `/mcp/<connector>`.
    pub fn at(&self, connector: &str) -> Self {
        Self { endpoint: format!("/mcp/{connector}"), ..self.clone() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut agent = self.clone();
        agent.headers.insert(name.to_owned(), value.to_owned());
        agent
    }

    /// A window of this agent that has shaken hands.
    pub async fn window(&self, revision: &str, capabilities: Value) -> Self {
        let hello = json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } });
        self.with_header(
            "mcp-session-id",
            self.post(&message(0, "initialize", hello)).await.header("mcp-session-id"),
        )
    }

    pub fn http(&self, method: Method, path: &str) -> RequestBuilder {
        self.headers
            .iter()
            .fold(CLIENT.request(method, format!("{}{path}", self.url)), |request, (name, value)| {
                request.header(name, value)
            })
    }

    /// A 2026-07-28 message gets the headers that mirror it, unless the test has set them.
    fn posting(&self, message: &Value) -> RequestBuilder {
        let params = &message["params"];
        let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
        let name =
            ["name", "uri", "taskId"].into_iter().find_map(|key| params.get(key)).unwrap_or(&Value::Null);
        let mirrors =
            [("mcp-protocol-version", version), ("mcp-method", &message["method"]), ("mcp-name", name)];
        let mirrors = mirrors.into_iter().filter(|(name, value)| {
            version.is_string() && value.is_string() && !self.headers.contains_key(*name)
        });
        let request = self.http(Method::POST, &self.endpoint).body(message.to_string());
        mirrors.fold(request, |request, (name, value)| request.header(name, value.as_str().unwrap()))
    }

    pub async fn post(&self, message: &Value) -> Answer {
        Answer::of(self.posting(message)).await
    }

    pub async fn post_text(&self, body: impl Into<reqwest::Body>) -> Answer {
        Answer::of(self.http(Method::POST, &self.endpoint).body(body)).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::of(self.http(Method::GET, path)).await
    }

    pub async fn stream(&self, message: &Value) -> Events {
        Events::of(self.posting(message)).await
    }

    /// The GET stream of the revisions before 2026-07-28.
    pub async fn listen(&self) -> Events {
        Events::of(self.http(Method::GET, &self.endpoint)).await
    }

    /// The whole JSON-RPC response.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        self.post(&message(1, method, params)).await.json()
    }

    /// The whole JSON-RPC response to a tool call.
    pub async fn try_call(&self, tool: &str, arguments: Value) -> Value {
        self.post(&call_message(1, tool, arguments)).await.json()
    }

    /// The result of a tool call, which may have `isError`.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let response = self.try_call(tool, arguments).await;
        response.get("result").cloned().unwrap_or_else(|| panic!("no result: {response}"))
    }

    /// As [`Self::try_call`], going on while the test does something else.
    pub fn start_call(&self, tool: &str, arguments: Value) -> tokio::task::JoinHandle<Value> {
        let (agent, tool) = (self.clone(), tool.to_owned());
        tokio::spawn(async move { agent.try_call(&tool, arguments).await })
    }

    pub async fn tool_names(&self) -> Vec<String> {
        super::each(&self.rpc("tools/list", json!({})).await["result"]["tools"], "name")
    }

    pub async fn rest(&self, connector_and_tool: &str, arguments: Value) -> Answer {
        Answer::of(
            self.http(Method::POST, &format!("/api/call/{connector_and_tool}")).body(arguments.to_string()),
        )
        .await
    }
}
