//! One request for one connector.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde_json::Value;
use switchboard_proto::{
    json::{self, Object},
    limits,
};

use crate::identity::Caller;

/// Longer arguments are opened afresh each time, since their keys could take megabytes for as long
/// as the call is held or runs.
const MAX_CACHED_BYTES: usize = 64 << 10;

/// The way in builds it once. The stages, the audit line and the connector then share it in an `Arc`,
/// and a stage that changes it gets a copy from `Arc::make_mut`.
#[derive(Clone, Debug)]
pub struct Call {
    pub caller: Arc<Caller>,
    pub connector: String,
    pub method: Cow<'static, str>,
    /// For `tools/call`: the tool's real name.
    pub tool: Option<String>,
    /// For a request about a tool's task or app: that tool, whose grant covers the request.
    pub on_behalf_of: Option<String>,
    /// Without `_meta`. To change its `arguments`, use [`Self::set_arguments`].
    pub params: Object,
    /// What is left of `_meta` once the protocol's own keys are taken out.
    pub meta: Object,
    pub wants_progress: bool,
    /// The id of the held call that this one resumes.
    pub resumes: Option<String>,
    members: OnceLock<Option<Object>>,
}

impl Call {
    pub fn new(
        caller: &Arc<Caller>,
        connector: impl Into<String>,
        method: impl Into<Cow<'static, str>>,
        params: Object,
    ) -> Self {
        Self {
            caller: caller.clone(),
            connector: connector.into(),
            method: method.into(),
            tool: None,
            on_behalf_of: None,
            params,
            meta: Object::default(),
            wants_progress: false,
            resumes: None,
            members: OnceLock::new(),
        }
    }

    /// `arguments` is a JSON object.
    pub fn of_tool(caller: &Arc<Caller>, connector: &str, tool: &str, arguments: Bytes) -> Self {
        let params = Object::default().with("name", tool).with_raw("arguments", arguments);
        Self { tool: Some(tool.to_owned()), ..Self::new(caller, connector, "tools/call", params) }
    }

    /// The tool that it calls, or whose task or app it is about.
    pub fn related_tool(&self) -> Option<&str> {
        self.tool.as_deref().or(self.on_behalf_of.as_deref())
    }

    pub fn is_about_a_task(&self) -> bool {
        crate::mcp::TASK_METHODS.contains(&&*self.method)
    }

    /// The arguments as JSON; `{}` if there are none.
    pub fn arguments(&self) -> Bytes {
        let given = self.params.get("arguments").filter(|arguments| *arguments != "null");
        given.cloned().unwrap_or(Bytes::from_static(b"{}"))
    }

    /// The top level of the arguments, parsed once for all stages. `None` if they are not an object.
    pub fn argument_members(&self) -> Option<Cow<'_, Object>> {
        let arguments = self.arguments();
        let parse = || Object::parse(&arguments).ok();
        match arguments.len() <= MAX_CACHED_BYTES {
            true => self.members.get_or_init(parse).as_ref().map(Cow::Borrowed),
            false => parse().map(Cow::Owned),
        }
    }

    pub fn set_arguments(&mut self, arguments: Bytes) {
        self.params.set_raw("arguments", arguments);
        self.members = OnceLock::new();
    }

    /// The same however a client orders their keys. For comparing only: a huge number may be rounded.
    pub fn sorted_arguments(&self) -> Bytes {
        parse_whole(&self.arguments()).map_or(self.arguments(), |mut value| {
            value.sort_all_objects();
            json::encode(&value)
        })
    }

    pub fn size(&self) -> usize {
        self.params.iter().chain(self.meta.iter()).map(|(key, value)| key.len() + value.len()).sum()
    }
}

/// `None` also if it has too many values to be built in memory.
pub(crate) fn parse_whole(json: &[u8]) -> Option<Value> {
    limits::check_parsable(json).ok()?;
    serde_json::from_slice(json).ok()
}
