//! What it takes to be a built-in: a list of tools, and a function that answers them.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use futures::future::BoxFuture;
use jiff::Timestamp;
use rmcp::model::{Tool, ToolAnnotations};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use switchboard_model::{
    Error, ErrorCode,
    call::Call,
    catalog::{Catalog, Description},
    connector::{Answer, Connector, ConnectorError},
    delivery::Delivery,
    events::Events,
    identity::{Caller, Via},
    mcp::Revision,
    policy::Permit,
    time::iso_time,
};
use switchboard_process::text::clip;
use switchboard_proto::{
    json,
    json::Object,
    jsonrpc::code,
    tool_result::{empty_result, error_result, text_block, text_result},
    v1::{ConnectorStatus, Mark},
};

use crate::{Context, arguments, hint, marks::Shown, secrets};

/// No tool stores more than a few pages, so longer arguments are refused unread.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

const ID_ARGUMENTS: [&str; 2] = ["id_or_key", "request_id"];

pub trait BuiltIn: Send + Sync + 'static {
    const NAME: &'static str;
    /// One or two sentences that tell a model when to use it.
    const INSTRUCTIONS: &'static str;
    /// Arguments that its schemas leave out, and that call for no warning.
    const UNLISTED: &'static [&'static str] = &[];

    /// The tools that most sessions need, which `tools: common` lists.
    const COMMON: &'static [&'static str] = &[];
    /// Whether an error puts the name of a missing argument in quotes.
    const QUOTES_NAMES: bool = false;

    fn tools() -> Vec<Tool>;

    /// The text of a result with `isError`. Some tools keep the wording of those that they replace.
    fn error_text(error: &Error) -> String {
        format!("Switchboard: {error}")
    }

    /// The same, for arguments that are refused before [`Self::call`].
    fn bad_arguments_text(error: &Error) -> String {
        format!("Switchboard: {error}")
    }

    /// `call.tool` is one of [`Self::tools`]. The future is dropped if the caller goes away.
    fn call(&self, call: ToolCall) -> impl Future<Output = Result<Reply, Error>> + Send;
}

/// One authorized call. Identity is the caller's, never an argument's.
pub struct ToolCall {
    pub caller: Arc<Caller>,
    pub tool: String,
    /// In the types of the tool's schema, without those that were blank.
    pub arguments: Map<String, Value>,
    /// The names among them that the tool does not take. The reply will say so.
    pub ignored: Vec<String>,
    /// What the caller has read, for a tool that stores its words.
    pub mark: Option<Mark>,
    /// The tool's required arguments, each with its name in an error.
    required: Vec<(String, String)>,
}

impl ToolCall {
    /// One that did not come in as a call. Its arguments have their types already.
    pub(crate) fn new(caller: Arc<Caller>, tool: &str, arguments: Map<String, Value>) -> Self {
        Self {
            caller,
            tool: tool.to_owned(),
            arguments,
            ignored: Vec::new(),
            mark: None,
            required: Vec::new(),
        }
    }

    /// The arguments as a `T`. The error names the argument that is wrong.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let missing = self.required.iter().find(|(name, _)| !self.arguments.contains_key(name));
        serde_path_to_error::deserialize(&self.arguments).map_err(|error| match missing {
            Some((_, missing)) if error.path().iter().next().is_none() => {
                error!(InvalidArguments, "{missing} is required")
            }
            _ => error!(InvalidArguments, "{}: {}", error.path(), clip(&error.inner().to_string(), 200)),
        })
    }
}

pub enum Reply {
    /// One text block.
    Text(String),
    /// The same, and marked for programs as saying nothing.
    Empty(&'static str),
    /// The same, and remarks in blocks of their own.
    Remarked(String, Vec<String>),
    /// An object, as indented JSON text alone.
    JsonText(Value),
    /// An object, as compact JSON text and as `structuredContent`.
    Json(Value),
    /// One that marks something as read, told or claimed.
    IfDelivered(Box<Reply>, Delivery),
}

impl Reply {
    /// In an object it goes under `member`, and beside a text after `label`.
    fn with_remark(self, member: &str, label: &str, remark: &str) -> Self {
        let added = |mut value: Value| {
            if let Some(members) = value.as_object_mut() {
                let earlier =
                    members.get(member).and_then(Value::as_str).map(|earlier| format!("{earlier} "));
                members.insert(member.into(), (earlier.unwrap_or_default() + remark).into());
            }
            value
        };
        let block = vec![format!("{label}: {remark}")];
        match self {
            Self::Text(text) => Self::Remarked(text, block),
            Self::Empty(text) => Self::Remarked(text.to_owned(), block),
            Self::Remarked(text, earlier) => Self::Remarked(text, [earlier, block].concat()),
            Self::Json(value) => Self::Json(added(value)),
            Self::JsonText(value) => Self::JsonText(added(value)),
            Self::IfDelivered(reply, delivery) => {
                Self::IfDelivered(Box::new(reply.with_remark(member, label, remark)), delivery)
            }
        }
    }

    fn show(&self, shown: &mut Shown) {
        match self {
            Self::Text(text) | Self::Remarked(text, _) => shown.add_text(text),
            Self::Json(value) | Self::JsonText(value) => shown.add_json(value),
            Self::IfDelivered(reply, _) => reply.show(shown),
            Self::Empty(_) => {}
        }
    }

    fn is_json(&self) -> bool {
        match self {
            Self::IfDelivered(reply, _) => reply.is_json(),
            other => matches!(other, Self::Json(_) | Self::JsonText(_)),
        }
    }

    pub(crate) fn with(self, delivery: Option<Delivery>) -> Self {
        match delivery {
            Some(delivery) => Self::IfDelivered(Box::new(self), delivery),
            None => self,
        }
    }
}

/// A [`BuiltIn::error_text`] that says "Switchboard:" only of what is no fault of the call.
pub(crate) fn plain_error_text(error: &Error) -> String {
    if error.code == ErrorCode::StorageFailed { format!("Switchboard: {error}") } else { error.to_string() }
}

/// What a tool does to the team's data. Clients decide by it whether to ask their user first.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Adds, or changes with the earlier state kept.
    Writes,
    /// Takes something away for good.
    Destroys,
}

/// A tool whose input schema is that of `Arguments`; its doc comments describe the parameters.
pub fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str, effect: Effect) -> Tool {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut generated = settings.into_generator().into_root_schema_for::<Arguments>().to_value();
    let mut properties = generated["properties"].as_object().cloned().unwrap_or_default();
    properties.values_mut().filter_map(Value::as_object_mut).for_each(plain_parameter);
    let mut schema =
        Map::from_iter([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    if generated["required"].is_array() {
        schema.insert("required".into(), generated["required"].take());
    }
    let hints =
        ToolAnnotations::new().read_only(effect == Effect::Reads).destructive(effect == Effect::Destroys);
    Tool::new(name, description, schema).annotate(hints.open_world(false))
}

/// An optional parameter is left out, not `null`; and Rust's number formats mean nothing to a model.
fn plain_parameter(parameter: &mut Map<String, Value>) {
    parameter.retain(|keyword, value| !matches!(&**keyword, "format" | "writeOnly") && !value.is_null());
    for keyword in ["type", "enum"] {
        if let Some(Value::Array(choices)) = parameter.get_mut(keyword) {
            choices.retain(|choice| !choice.is_null() && choice != "null");
            if let ("type", [only]) = (keyword, &choices[..]) {
                parameter[keyword] = only.clone();
            }
        }
    }
}

struct Adapter<B> {
    built_in: Arc<B>,
    tools: Vec<Tool>,
    catalog: Arc<Catalog>,
    since: Timestamp,
    calls: AtomicU32,
    context: Context,
}

pub(crate) fn connector<B: BuiltIn>(built_in: Arc<B>, context: &Context) -> (String, Arc<dyn Connector>) {
    let tools = B::tools();
    let description = Description {
        revision: Revision::LATEST_STATEFUL,
        server_info: Object::default().with("name", format!("switchboard-{}", B::NAME)).with("version", "1"),
        capabilities: Object::default().with("tools", json!({})),
        instructions: Some(B::INSTRUCTIONS.to_owned()),
        lists: [tools.iter().map(json::encode).collect(), vec![], vec![], vec![]],
    };
    let mut catalog = Catalog::new(B::NAME, description);
    catalog.is_built_in = true;
    catalog.tools.iter_mut().for_each(|tool| tool.is_rare = !B::COMMON.contains(&&*tool.name));
    let adapter = Adapter {
        built_in,
        tools,
        catalog: Arc::new(catalog),
        since: Timestamp::now(),
        calls: AtomicU32::new(0),
        context: context.clone(),
    };
    (B::NAME.to_owned(), Arc::new(adapter))
}

impl<B: BuiltIn> Adapter<B> {
    /// The checks that every built-in's arguments get.
    fn read(&self, call: &Call, tool: &str) -> Result<ToolCall, Error> {
        let arguments = call.arguments();
        let Some(Tool { input_schema: schema, annotations, .. }) =
            self.tools.iter().find(|known| known.name == tool)
        else {
            return Err(error!(UnknownTool, "unknown tool {:?}", clip(tool, 100)));
        };
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(error!(TooLarge, "the arguments are over the limit of 1 MiB"));
        }
        let mut arguments = arguments::read(schema, &arguments).map_err(Error::invalid_arguments)?;
        let ignored =
            arguments::ignored(schema, &arguments, B::UNLISTED).map_err(Error::invalid_arguments)?;
        let writes = annotations.as_ref().is_none_or(|hints| hints.read_only_hint != Some(true));
        let mark = writes.then(|| self.context.services.marks.of(&call.caller)).flatten();
        if writes {
            secrets::refuse_known(&self.context.services.redactor, &mut arguments)
                .map_err(Error::invalid_arguments)?;
        }
        let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
        let shown = |name: &str| if B::QUOTES_NAMES { format!("{name:?}") } else { name.to_owned() };
        let required =
            required.filter_map(Value::as_str).map(|name| (name.to_owned(), shown(name))).collect();
        Ok(ToolCall {
            caller: call.caller.clone(),
            tool: tool.to_owned(),
            arguments,
            ignored,
            mark,
            required,
        })
    }

    async fn answer(&self, call: &Call, tool: &str) -> Answer {
        let failed = |error: &Error, text: String| {
            Answer::new(error_result(error.code, &text).to_bytes(), Revision::LATEST_STATEFUL)
        };
        let call = match self.read(call, tool) {
            Ok(call) => call,
            Err(error) => return failed(&error, B::bad_arguments_text(&error)),
        };
        let warning = (!call.ignored.is_empty())
            .then(|| format!("{tool} does not take, and ignored: {}", call.ignored.join(", ")));
        let (caller, mut shown) = (call.caller.clone(), Shown::default());
        // A reply need not repeat the id that it was asked for.
        ID_ARGUMENTS.iter().filter_map(|name| call.arguments.get(*name)).for_each(|id| shown.add_json(id));
        let outcome = self.built_in.call(call).await;
        match &outcome {
            Ok(reply) => reply.show(&mut shown),
            Err(error) => shown.add_text(&error.message),
        }
        shown.mark_reader(&self.context, &caller, B::NAME, tool).await;
        match outcome {
            Ok(reply) => {
                let reply = warning
                    .iter()
                    .fold(reply, |reply, warning| reply.with_remark("warning", "Warning", warning));
                // REST joins the blocks of a text, which a program may parse.
                let takes_hint = tool != "check_in" && (caller.origin.via != Via::Rest || reply.is_json());
                let hint = if takes_hint { hint::of(&self.context, &caller, B::NAME).await } else { None };
                answer(hint.iter().fold(reply, |reply, hint| reply.with_remark("news", "News", hint)))
            }
            Err(error) => failed(&error, B::error_text(&error)),
        }
    }
}

fn answer(reply: Reply) -> Answer {
    let result = match reply {
        Reply::Text(text) => text_result(&text),
        Reply::Empty(text) => empty_result(text),
        Reply::Remarked(text, remarks) => Object::default().with_raw(
            "content",
            json::array([&text].into_iter().chain(&remarks).map(|text| text_block(text))),
        ),
        Reply::JsonText(value) => text_result(&json_text(&value)),
        Reply::Json(value) => text_result(&value.to_string()).with("structuredContent", value),
        Reply::IfDelivered(reply, delivery) => return Answer { delivery: Some(delivery), ..answer(*reply) },
    };
    Answer::new(result.to_bytes(), Revision::LATEST_STATEFUL)
}

struct Counted<'a>(&'a AtomicU32);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<B: BuiltIn> Connector for Adapter<B> {
    fn catalog(&self, _caller: &Caller) -> Option<Arc<Catalog>> {
        Some(self.catalog.clone())
    }

    fn catalogs(&self) -> Vec<Arc<Catalog>> {
        vec![self.catalog.clone()]
    }

    fn call(
        self: Arc<Self>,
        permit: Permit,
        _events: Events,
    ) -> BoxFuture<'static, Result<Answer, ConnectorError>> {
        Box::pin(async move {
            let no_method = || json!({ "code": code::METHOD_NOT_FOUND, "message": "Method not found" });
            let tool = permit
                .call()
                .tool
                .as_ref()
                .ok_or_else(|| ConnectorError::Rejected(json::encode(&no_method())))?;
            self.calls.fetch_add(1, Relaxed);
            let _counted = Counted(&self.calls);
            Ok(self.answer(permit.call(), tool).await)
        })
    }

    fn is_built_in(&self) -> bool {
        true
    }

    fn status(&self) -> ConnectorStatus {
        ConnectorStatus {
            name: B::NAME.to_owned(),
            up: true,
            state: "up".to_owned(),
            builtin: true,
            inflight: self.calls.load(Relaxed),
            since: Some(iso_time(self.since)),
            tools: self.catalog.tools.len() as u32,
            ..ConnectorStatus::default()
        }
    }
}

/// Indented, and all ASCII.
pub(crate) fn json_text(value: &Value) -> String {
    let escape = |unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("{value:#}").encode_utf16().map(escape).collect()
}
