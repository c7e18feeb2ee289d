//! Switchboard's own tools. Each is a file here and an entry of [`TOOLS`].
//!
//! They need no grant, because none reaches a connector by itself: one that runs a connector's
//! tool hands back a call, which then takes the pipeline like any other.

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
use switchboard_model::{
    Error, Services,
    call::Call,
    identity::{Agent, Caller},
};
use switchboard_process::text::clip;
use switchboard_proto::json::{self, Object};

use crate::{
    Gateway,
    catalog::{View, YIELDING, own_name},
};

static TOOLS: &[&OwnTool] = &[&find_tools::TOOL, &call_tool::TOOL, &read_result::TOOL, &resume_call::TOOL];

/// Stands where REST, gRPC and the audit log want a connector's name.
pub const CONNECTOR: &str = "switchboard";

pub struct OwnTool {
    name: &'static str,
    /// Whether the agent's settings need it.
    is_listed: fn(&Agent) -> bool,
    /// Whether other agents may call it all the same.
    works_unlisted: bool,
    /// Its definition, without the name. `None` where it would be of no use.
    describe: fn(&View) -> Option<Value>,
    /// An error is told to the model, as a result.
    run: fn(Invocation) -> BoxFuture<'static, Result<Outcome, Error>>,
}

struct Invocation {
    gateway: Arc<Gateway>,

    /// The one connector that the caller is addressing, if it is.
    scope: Option<String>,
    arguments: Object,
    /// As the client sent it, but with its agent's present settings.
    call: Call,
}

enum Outcome {
    Answer(Object),
    /// A call of a connector's tool, not yet authorized.
    Forward(Call),
    /// Another of our tools, with these arguments.
    Instead(&'static OwnTool, Bytes),
}

/// What is left to do once one of our tools has run.
pub enum Handled {
    /// Reply with this result, which has been audited.
    Answered(Object),
    /// Take this through the pipeline.
    Forward(Call),
}

impl Invocation {
    /// `kind` says what a `T` is, for the error.
    fn optional<T: DeserializeOwned>(&self, key: &str, kind: &str) -> Result<Option<T>, Error> {
        let Some(json) = self.arguments.get(key) else { return Ok(None) };
        // Models write numbers as text, and blanks for what they leave unset.
        let given = serde_json::from_slice(json).or_else(|error| match self.arguments.string(key) {
            Some(text) if text.trim().is_empty() => Ok(None),
            Some(text) => serde_json::from_str(&text),
            None => Err(error),
        });
        given.map_err(|_| Error::invalid_arguments(format_args!("{key:?} must be {kind}")))
    }

    fn text(&self, key: &str) -> Result<String, Error> {
        let text = self.optional::<String>(key, "a string")?.filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| Error::invalid_arguments(format_args!("{key:?} is required")))
    }
}

pub(crate) fn has_name(name: &str) -> bool {
    TOOLS.iter().any(|tool| tool.name == name)
}

/// The tool of ours that `name` means, when it is sent to `connector` or to none.
pub fn find(
    services: &Services,
    caller: &Caller,
    connector: Option<&str>,
    name: &str,
) -> Option<&'static OwnTool> {
    let agent = &caller.agent;
    let plain = name.strip_prefix(YIELDING).unwrap_or(name);
    let tool = TOOLS.iter().copied().find(|tool| tool.name == plain)?;
    let is_reached = connector.is_none_or(|name| name == CONNECTOR || services.policy().reaches(agent, name));
    let is_offered = tool.works_unlisted || (tool.is_listed)(agent);
    (is_reached && is_offered && own_name(services, caller, connector, plain) == name).then_some(tool)
}

/// The definitions of those that the view's agent needs, named as they are beside `connector`.
pub fn definitions(services: &Services, view: &View, connector: Option<&str>) -> Vec<Object> {
    let definition = |tool: &&OwnTool| {
        let mut definition =
            Object::default().with("name", own_name(services, &view.caller, connector, tool.name));
        for (key, value) in (tool.describe)(view)?.as_object().into_iter().flatten() {
            definition.set(key, value);
        }
        Some(definition)
    };
    TOOLS.iter().filter(|tool| (tool.is_listed)(&view.agent)).filter_map(definition).collect()
}

/// Runs one of our tools. With a `scope`, it sees that connector alone.
pub async fn run(
    gateway: &Arc<Gateway>,
    mut tool: &'static OwnTool,
    scope: Option<&str>,
    mut call: Call,
) -> Result<Handled, Error> {
    loop {
        (call.connector, call.tool) = (CONNECTOR.to_owned(), Some(tool.name.to_owned()));
        let shared = Arc::new(call.clone());
        let mut record = gateway.audit.open_call(&shared).await;
        let Some(agent) = call.caller.renewed(&gateway.policy().registry).cloned() else {
            record.failed(&Error::unauthenticated());
            return Err(Error::unauthenticated());
        };
        call.caller = Arc::new(call.caller.with_agent(agent));
        let arguments = json::off_thread_if_heavy(call.size(), move || arguments_of(&shared)).await;
        let invocation = arguments.map(|arguments| Invocation {
            gateway: gateway.clone(),
            scope: scope.map(str::to_owned),
            arguments,
            call: call.clone(),
        });
        let result = match async { (tool.run)(invocation?).await }.await {
            Ok(Outcome::Answer(result)) => result,
            Err(error) => error.to_tool_result(),
            // The line that counts is the real tool's.
            Ok(Outcome::Forward(call)) => {
                record.discard();
                return Ok(Handled::Forward(call));
            }
            Ok(Outcome::Instead(other, arguments)) => {
                record.discard();
                call.set_arguments(arguments);
                tool = other;
                continue;
            }
        };
        record.trace("");
        record.answered(result.to_bytes().len(), &result);
        return Ok(Handled::Answered(result));
    }
}

fn arguments_of(call: &Call) -> Result<Object, Error> {
    let arguments =
        call.argument_members().ok_or_else(|| Error::invalid_arguments("the arguments must be an object"))?;
    match arguments.ambiguous_key(&["name", "arguments"]) {
        Some(key) => Err(Error::invalid_arguments(format_args!(
            "the arguments have {:?} twice or in the wrong case",
            clip(key, 40)
        ))),
        None => Ok(arguments.into_owned()),
    }
}
