//! Building requests in the form that a server's revision needs.

use bytes::Bytes;
use serde_json::{Value, json};
use switchboard_config::connections::Connector;
use switchboard_model::{
    catalog::Catalog,
    mcp::{Client, Revision, meta, routing_headers},
    policy::Permit,
};
use switchboard_proto::{json::Object, v1::Message};

/// A request ready for its transport.
pub struct Outgoing {
    pub method: String,
    pub params: Bytes,
    /// `None` for `initialize`, which has not agreed on one yet.
    pub revision: Option<Revision>,
    /// Routing headers, for a stateless server over HTTP.
    pub headers: Vec<(String, String)>,
}

impl Outgoing {
    /// A request of our own, on no agent's behalf.
    pub fn own(method: &str, params: Object, revision: Revision) -> Self {
        Self::as_client(method, params, revision, &Client::default())
    }

    /// The same, with the capabilities of `client`.
    pub fn as_client(method: &str, mut params: Object, revision: Revision, client: &Client) -> Self {
        let mut headers = Vec::new();
        if revision.is_stateless() {
            headers = routing_headers::headers(method, &params, &[]);
            params.set_raw(
                "_meta",
                stateless_meta(Object::default(), revision, client.capabilities()).to_bytes(),
            );
        }
        Self { method: method.to_owned(), params: params.to_bytes(), revision: Some(revision), headers }
    }

    /// `server/discover`, which only a stateless server answers.
    pub fn discover(client: &Client) -> Self {
        Self::as_client("server/discover", Object::default(), Revision::LATEST, client)
    }

    pub fn to_message(&self, id: u64) -> Message {
        Message::request(id.to_string(), &self.method, self.params.clone())
    }

    /// An agent's request. `token` replaces its progress token, which another agent might also be using.
    pub fn permitted(permit: &Permit, catalog: &Catalog, token: u64, definition: &Connector) -> Self {
        let (call, client, revision) =
            (permit.call(), &permit.call().caller.client, catalog.description.revision);
        let (mut params, mut meta, mut headers) = (permit.params(), call.meta.clone(), Vec::new());
        if call.wants_progress {
            meta.set(meta::PROGRESS_TOKEN, token);
        }
        if revision.is_stateless() {
            let mut capabilities =
                client.clone().with_apps(client.shows_apps() && definition.apps).capabilities();
            if !definition.roots.is_empty() {
                capabilities["roots"] = json!({});
            }
            meta = stateless_meta(meta, revision, capabilities);
            client.log_level.into_iter().for_each(|level| meta.set(meta::LOG_LEVEL, level));
            let tool = call.tool.as_ref().and_then(|tool| catalog.tool(tool));
            let header_arguments = tool.map_or(&[][..], |tool| &tool.header_arguments);
            headers = routing_headers::headers(&call.method, &params, header_arguments);
        } else {
            params.retain(|key| !matches!(key, "inputResponses" | "requestState"));
        }
        if !meta.is_empty() {
            params.set_raw("_meta", meta.to_bytes());
        }
        Self { method: call.method.to_string(), params: params.to_bytes(), revision: Some(revision), headers }
    }
}

pub fn client_info() -> Value {
    json!({ "name": "switchboard", "version": env!("CARGO_PKG_VERSION") })
}

fn stateless_meta(meta: Object, revision: Revision, capabilities: Value) -> Object {
    meta.with(meta::PROTOCOL_VERSION, revision.name())
        .with(meta::CLIENT_CAPABILITIES, capabilities)
        .with(meta::CLIENT_INFO, client_info())
}
