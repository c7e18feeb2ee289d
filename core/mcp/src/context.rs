//! A request that is being answered, with its `params` opened.

use std::sync::Arc;

use bytes::Bytes;
use switchboard_gateway::Gateway;
use switchboard_model::{Error, ErrorCode, Services, identity::Caller, mcp::meta};
use switchboard_process::text::clip;
use switchboard_proto::{
    budget::Hold,
    json::{self, Object},
    jsonrpc,
    limits::TOO_MUCH_OPEN,
    v1::{Fault, Message},
};

use crate::{McpServer, Replies, error::RpcError};

/// The members of `params` that decide what a request does.
const MEANINGFUL_PARAMS: [&str; 9] =
    ["name", "arguments", "uri", "ref", "_meta", "requestState", "inputResponses", "task", "taskId"];
/// The most keys in `params`, and in its `_meta`. Both are copied several times on their way.
const MAX_PARAMS: usize = 1000;
const OWN_META: [&str; 5] = [
    meta::PROGRESS_TOKEN,
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    meta::LOG_LEVEL,
];

pub(super) struct Context<'a> {
    pub server: &'a McpServer,
    pub gateway: &'a Arc<Gateway>,
    pub caller: Arc<Caller>,
    pub replies: &'a Replies,
    pub id: &'a str,
    pub method: &'a str,
    /// Without `_meta`.
    pub params: Object,
    /// Without the keys that are for us.
    pub meta: Object,
    pub progress_token: Option<Bytes>,
    /// The agent's room for the request's values.
    _parsed: Hold,
}

impl<'a> Context<'a> {
    /// `identify` sees the `params` and the whole `_meta`, and completes the caller from them.
    pub(super) async fn open(
        server: &'a McpServer,
        mut caller: Caller,
        message: &'a Message,
        replies: &'a Replies,
        identify: impl FnOnce(&mut Caller, &Object, &Object) -> Result<(), RpcError>,
    ) -> Result<Self, RpcError> {
        let copy = message.clone();
        let (params, mut meta, values) =
            json::off_thread_if_heavy(copy.body.len(), move || open_params(&copy)).await?;
        let _parsed =
            replies.account.admit_values(values).ok_or_else(|| Error::new(ErrorCode::Busy, TOO_MUCH_OPEN))?;
        identify(&mut caller, &params, &meta)?;
        let progress_token = meta.get(meta::PROGRESS_TOKEN).filter(|token| jsonrpc::is_id(token)).cloned();
        meta.retain(|key| !OWN_META.contains(&key));
        let (gateway, caller, id, method) = (&server.gateway, Arc::new(caller), &message.id, &message.method);
        Ok(Self { server, gateway, caller, replies, id, method, params, meta, progress_token, _parsed })
    }

    pub(super) fn services(&self) -> &Services {
        &self.gateway.services
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.caller.client.revision.is_stateless()
    }

    pub(super) fn endpoint(&self) -> Option<&str> {
        self.caller.origin.endpoint.as_deref()
    }

    pub(super) fn string(&self, key: &str) -> Result<String, RpcError> {
        self.params
            .string(key)
            .ok_or_else(|| RpcError::invalid_params(format_args!("{key:?} must be a string")))
    }
}

/// `params`, its `_meta` and how many values they hold. They are refused if they are past a limit,
/// or if a server could read them differently from us.
fn open_params(request: &Message) -> Result<(Object, Object, usize), RpcError> {
    let values = request
        .check_limits()
        .map_err(|malformed| RpcError::new(malformed.code, malformed.text).with_fault(Fault::BadRequest))?;
    let open = |json: &Bytes, what: &str, meaningful: &[&str]| {
        let object = Object::parse_optional(json)
            .map_err(|_| RpcError::invalid_params(format_args!("{what} must be an object")))?;
        if object.len() > MAX_PARAMS {
            return Err(RpcError::invalid_params(format_args!("{what} has more than {MAX_PARAMS} keys")));
        }
        match object.ambiguous_key(meaningful) {
            Some(key) => Err(RpcError::invalid_params(format_args!(
                "{what} has {:?} twice or in the wrong case",
                clip(key, 40)
            ))),
            None => Ok(object),
        }
    };
    let mut params = open(&request.body, "params", &MEANINGFUL_PARAMS)?;
    let meta = open(&params.remove("_meta").unwrap_or_default(), "_meta", &OWN_META)?;
    Ok((params, meta, values))
}
