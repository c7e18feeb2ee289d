//! Switchboard's own tools. Each is a file here and an entry of [`TOOLS`].
//!
//! They need no grant, because none reaches a connector by itself: one that runs a connector's
//! tool hands back a request, which then takes the pipeline like any other.

mod call_tool;
mod find_tools;
mod read_result;
mod resume_call;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;
use switchboard_process::text::clip;
use switchboard_proto::{json, json::Object};

use crate::{
    Gateway,
    catalog::View,
    identity::{Agent, Caller},
    logs::argument_shapes,
    pipeline::CallError,
    policy::Request,
    shape::text_result,
};

static TOOLS: &[&OwnTool] = &[&find_tools::TOOL, &call_tool::TOOL, &read_result::TOOL, &resume_call::TOOL];

/// Stands where REST, gRPC and the audit log want a connector's name.
pub const CONNECTOR: &str = "switchboard";
/// Goes before our tool's name beside a connector that has a tool of that name.
const YIELDING: &str = "switchboard_";

pub struct OwnTool {
    name: &'static str,
    /// Whether the agent's settings need it.
    is_listed: fn(&Agent) -> bool,
    /// Whether other agents may call it all the same.
    works_unlisted: bool,
    /// Its definition, without the name.
    describe: fn(&View) -> Value,
    /// An error is told to the model, as a result.
    run: fn(Invocation) -> BoxFuture<'static, Result<Outcome, String>>,
}

struct Invocation {
    gateway: Arc<Gateway>,
    /// With its agent's present settings.
    caller: Arc<Caller>,
    /// The one connector that the caller is addressing, if it is.
    scope: Option<String>,
    arguments: Object,
    /// As the client sent it, with its `_meta` and round-trip state.
    request: Request,
}

enum Outcome {
    Answer(Object),
    /// A call of a connector's tool, not yet authorized.
    Forward(Request),
    /// Another of our tools, with these arguments.
    Instead(&'static OwnTool, Bytes),
}

/// What is left to do once one of our tools has run.
pub enum Handled {
    /// Reply with this result, which has been audited.
    Answered(Object),
    /// Take this through the pipeline.
    Forward(Request),
}

impl Invocation {
    /// `kind` says what a `T` is, for the error.
    fn optional<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<Option<T>, String> {
        let Some(json) = self.arguments.get(key) else { return Ok(None) };
        // Models write numbers as text, and blanks for what they leave unset.
        let given = serde_json::from_slice(json).or_else(|error| match self.arguments.string(key) {
            Some(text) if text.trim().is_empty() => Ok(None),
            Some(text) => serde_json::from_str(&text),
            None => Err(error),
        });
        given.map_err(|_| format!("{key:?} must be {kind}"))
    }

    fn text(&self, key: &str) -> Result<String, String> {
        let text = self.optional::<String>(key, "a string")?.filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| format!("{key:?} is required"))
    }
}

impl Gateway {
    /// The tool of ours that `name` means, when it is sent to `connector` or to none.
    pub fn own_tool(&self, caller: &Caller, connector: Option<&str>, name: &str) -> Option<&'static OwnTool> {
        let agent = &caller.agent;
        let plain = name.strip_prefix(YIELDING).unwrap_or(name);
        let tool = TOOLS.iter().copied().find(|tool| tool.name == plain)?;
        let is_reached = connector.is_none_or(|name| name == CONNECTOR || self.policy().reaches(agent, name));
        let is_offered = tool.works_unlisted || (tool.is_listed)(agent);
        (is_reached && is_offered && self.own_name(caller, connector, plain) == name).then_some(tool)
    }

    /// What our tool is called beside this connector's, which keep their names.
    pub(crate) fn own_name(&self, caller: &Caller, connector: Option<&str>, name: &str) -> String {
        let is_taken = connector.is_some_and(|connector| {
            let offer = self.connector(connector).ok().and_then(|connector| connector.offer(caller));
            offer.is_some_and(|offer| offer.tool(name).is_some())
                && self.policy().may_use(&caller.agent, connector, name)
        });
        if is_taken { format!("{YIELDING}{name}") } else { name.to_owned() }
    }

    /// The definitions of those that the view's agent needs, named as they are beside `connector`.
    pub fn own_definitions(&self, view: &View, connector: Option<&str>) -> Vec<Object> {
        let definition = |tool: &&OwnTool| {
            let mut definition =
                Object::default().with("name", self.own_name(&view.caller, connector, tool.name));
            for (key, value) in (tool.describe)(view).as_object().into_iter().flatten() {
                definition.set(key, value);
            }
            definition
        };
        TOOLS.iter().filter(|tool| (tool.is_listed)(&view.agent)).map(definition).collect()
    }

    /// Runs one of our tools. With a `scope`, it sees that connector alone.
    pub async fn call_own(
        self: &Arc<Self>,
        mut tool: &'static OwnTool,
        caller: &Arc<Caller>,
        scope: Option<&str>,
        mut request: Request,
    ) -> Result<Handled, CallError> {
        loop {
            let mut record = self.audit.open(caller, CONNECTOR, "tools/call", Some(tool.name));
            let Some(agent) = caller.renewed(&self.policy().roster).cloned() else {
                record.failed(&CallError::Unauthenticated);
                return Err(CallError::Unauthenticated);
            };
            let (json, arguments) = (request.arguments(), request.arguments());
            let (shapes, arguments) =
                json::off_thread_if_heavy(json.len(), move || (argument_shapes(&json), open(&arguments)))
                    .await;
            record.args = shapes;
            let invocation = arguments.map(|arguments| Invocation {
                gateway: self.clone(),
                caller: Arc::new(caller.with_agent(agent)),
                scope: scope.map(str::to_owned),
                arguments,
                request: request.clone(),
            });
            let result = match async { (tool.run)(invocation?).await }.await {
                Ok(Outcome::Answer(result)) => result,
                Err(why) => text_result(&format!("Switchboard: {why}")).with("isError", true),
                // The line that counts is the real tool's.
                Ok(Outcome::Forward(request)) => {
                    record.discard();
                    return Ok(Handled::Forward(request));
                }
                Ok(Outcome::Instead(other, arguments)) => {
                    record.discard();
                    request.params.set_raw("arguments", arguments);
                    tool = other;
                    continue;
                }
            };
            record.answered(result.to_bytes().len(), result.read("isError") == Some(true));
            return Ok(Handled::Answered(result));
        }
    }
}

fn open(arguments: &Bytes) -> Result<Object, String> {
    let arguments = Object::parse(arguments).map_err(|_| "the arguments must be an object")?;
    match arguments.ambiguous_key(&["name", "arguments"]) {
        Some(key) => Err(format!("the arguments have {:?} twice or in the wrong case", clip(key, 40))),
        None => Ok(arguments),
    }
}
