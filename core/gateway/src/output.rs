//! What comes out of the pipeline.

use bytes::Bytes;
use switchboard_audit::Shaped;
use switchboard_model::{
    connector::{Answer, ConnectorError, Subscription},
    delivery::Delivery,
    mcp::Revision,
};
use switchboard_proto::{
    json::{self, Object},
    limits::{MAX_JSON_ITEMS, MAX_JSON_KEYS},
    tool_result,
};

/// A connector's result, with its top level opened.
pub struct Output {
    /// As the connector wrote it, unless it was shaped.
    pub raw: Bytes,
    pub members: Object,
    pub revision: Revision,
    pub subscription: Option<Subscription>,
    pub delivery: Option<Delivery>,
    pub shaped: Option<Shaped>,
}

impl Output {
    pub(crate) fn open(answer: Answer) -> Result<Self, ConnectorError> {
        let Answer { result: raw, revision, subscription, delivery } = answer;
        let members = members_of(&raw).map_err(ConnectorError::Lost)?;
        Ok(Self { raw, members, revision, subscription, delivery, shaped: None })
    }

    /// For a server's result, which cannot speak for Switchboard on whether the call ran.
    pub(crate) fn drop_error_code(&mut self) {
        if tool_result::remove_error_code(&mut self.members) {
            self.raw = self.members.to_bytes();
        }
    }

    /// Whether a stateless server asks for a retry with input, instead of answering.
    pub fn needs_input(&self) -> bool {
        self.is_of_type("input_required")
    }

    /// Whether a stateless server has started a task, instead of answering.
    pub fn is_task(&self) -> bool {
        self.is_of_type("task")
    }

    fn is_of_type(&self, result_type: &str) -> bool {
        self.revision.is_stateless() && self.members.string("resultType").as_deref() == Some(result_type)
    }
}

fn members_of(result: &Bytes) -> Result<Object, String> {
    let members = Object::split(result).ok_or_else(|| match result.starts_with(b"{") {
        true => format!("its result has more than {MAX_JSON_KEYS} keys"),
        false => "its result is not a JSON object".to_owned(),
    })?;
    // Later stages would take a list that they cannot open for an empty one.
    let is_too_long = |list: &Bytes| {
        list.len() > 2 * MAX_JSON_ITEMS
            && list.starts_with(b"[")
            && memchr::memchr_iter(b',', list).count() >= MAX_JSON_ITEMS
            && json::parse_array(list).is_err()
    };
    match members.get("content").is_some_and(is_too_long) {
        true => Err(format!("its result has more than {MAX_JSON_ITEMS} content blocks")),
        false => Ok(members),
    }
}
