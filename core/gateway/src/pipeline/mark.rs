//! The stage that remembers who has read untrusted content.

use std::sync::Arc;

use jiff::Timestamp;
use switchboard_model::{
    Services,
    call::Call,
    connector::{Answer, ConnectorError},
};
use switchboard_process::text::clip;
use switchboard_proto::{
    json,
    v1::{Mark, UntrustedRead},
};

use crate::Gateway;

/// They bring a model nothing to read.
const SILENT_METHODS: [&str; 4] =
    ["resources/subscribe", "resources/unsubscribe", "logging/setLevel", "completion/complete"];
/// Longer arguments are not shown, since a part of them could be a part of a credential.
const MAX_SHOWN_BYTES: usize = 300;
const MAX_NAME_CHARS: usize = 128;

/// What reading anything that this call brings back amounts to. `None` if its connector is trusted.
pub(crate) fn of(services: &Services, call: &Call) -> Option<Mark> {
    let connector = services.connectors.get(&call.connector).ok()?;
    if connector.is_built_in()
        || connector.definition().is_some_and(|it| it.declarations.trusts(call.related_tool()))
        || SILENT_METHODS.contains(&&*call.method)
    {
        return None;
    }
    let given = call.params.get("uri").cloned().unwrap_or_else(|| call.arguments());
    let shown = (given.len() <= MAX_SHOWN_BYTES && given != "{}").then(|| services.redactor.json(given));
    let read = UntrustedRead {
        connector: call.connector.clone(),
        tool: clip(call.related_tool().unwrap_or(&call.method), MAX_NAME_CHARS).to_owned(),
        at: Timestamp::now().into(),
        reader: call.caller.session_name().unwrap_or(&call.caller.agent.name).to_owned(),
        via: None,
        arguments: shown.map(|json| json::to_text(&json)).unwrap_or_default(),
    };
    Some(Mark { reads: vec![read], has_more: false })
}

/// A server's error is its words too, and so is what it printed as it died.
pub(super) async fn on_answer(services: &Services, call: &Call, answer: &Result<Answer, ConnectorError>) {
    if matches!(answer, Ok(_) | Err(ConnectorError::Rejected(_) | ConnectorError::Lost(_)))
        && let Some(mark) = of(services, call)
    {
        services.marks.record(&call.caller, mark).await;
    }
}

/// Marks a call's caller when its server sends progress, a log line or a question.
pub(super) struct OnEvent(pub Arc<Gateway>, pub Arc<Call>);

impl OnEvent {
    pub(super) fn mark(&self) {
        let services = &self.0.services;
        if of(services, &self.1).is_some_and(|mark| services.marks.add(&self.1.caller, mark)) {
            drop(services.marks.settle());
        }
    }
}
