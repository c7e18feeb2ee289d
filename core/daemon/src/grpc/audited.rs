//! An audit line for each thing that the operator does. Every method of the admin socket gets one,
//! unless its definition says that it has no side effects. The same methods are kept from agents.

use std::sync::{Arc, LazyLock};

use axum::{
    body::{Body, Bytes},
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, ReflectMessage, Value};
use switchboard_proto::{DESCRIPTORS, ErrorCode};
use tonic::{Code, Status, service::Routes, transport::server::UdsConnectInfo};

use super::{MAX_UNARY_BYTES, self_approval};
use crate::core::Core;

/// The text fields that name what is acted on. Any other may hold a secret or somebody's words.
const NAMING: [&str; 14] = [
    "name",
    "agent",
    "agent_or_client",
    "connector",
    "tool",
    "id",
    "ids",
    "client_id",
    "grant_id",
    "reference",
    "key",
    "keys",
    "grants",
    "patterns",
];
/// Its line is the pipeline's.
const CALL_TOOL: &str = "Admin.CallTool";
const GRPC_HEADER_BYTES: usize = 5;

static API: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).unwrap_or_default());

pub(super) fn layer(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.into_axum_router().layer(from_fn_with_state(core.clone(), audit)).into()
}

/// The method, and whether it has side effects.
fn method_at(path: &str) -> Option<(MethodDescriptor, bool)> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    let method = API.get_service_by_name(service)?.methods().find(|method| method.name() == name)?;
    let level =
        method.method_descriptor_proto().options.as_ref().and_then(|options| options.idempotency_level);
    Some((method, level.is_none()))
}

async fn audit(State(core): State<Arc<Core>>, request: Request, next: Next) -> Response {
    let Some((method, is_action)) = method_at(request.uri().path()) else { return next.run(request).await };
    let name = format!("{}.{}", method.parent_service().name(), method.name());
    if !is_action && !self_approval::UNMARKED_READS.contains(&&*name) {
        return next.run(request).await;
    }
    let (head, mut body) = request.into_parts();
    let (mut subject, mut sent) = (Vec::new(), Bytes::new());
    if !method.is_client_streaming() {
        let Ok(frame) = axum::body::to_bytes(body, MAX_UNARY_BYTES).await else {
            return ErrorCode::TooLarge.status("the request is over the limit of 20 MiB").into_http();
        };
        sent = frame.slice(GRPC_HEADER_BYTES.min(frame.len())..);
        let message = DynamicMessage::decode(method.input(), sent.clone());
        message.iter().for_each(|message| name_subject(message, &mut subject));
        body = Body::from(frame);
    }
    let peer = head.extensions.get::<UdsConnectInfo>().and_then(|peer| peer.peer_cred);
    let other_user = peer.map(|peer| peer.uid()).filter(|uid| *uid != rustix::process::geteuid().as_raw());
    subject.extend(other_user.map(|uid| format!("uid={uid}")));

    // An ephemeral core's only caller is its parent.
    let pid = peer
        .map_or_else(|| Some(std::os::unix::process::parent_id()), |peer| peer.pid().map(i32::cast_unsigned));
    let (allowed, request) =
        (self_approval::check(&core, pid, &name, &sent), Request::from_parts(head, body));
    if (name == CALL_TOOL || !is_action) && allowed.is_ok() {
        return next.run(request).await;
    }
    subject.extend(allowed.is_err().then(|| "from_agent=true".to_owned()));
    let record = core.gateway.audit.administered(&core.operator(), &name, &subject.join(" "));
    let response = match allowed {
        Ok(()) => next.run(request).await,
        Err(refusal) => Status::from(refusal).into_http(),
    };
    // Only the code: the text may quote what was sent.
    let code = Status::from_header_map(response.headers())
        .map(|status| status.code())
        .filter(|code| *code != Code::Ok);
    record.done(code.map(|code| format!("{code:?}")).as_deref());
    response
}

fn name_subject(message: &DynamicMessage, words: &mut Vec<String>) {
    for field in message.descriptor().fields() {
        let (name, value) = (field.name(), message.get_field(&field));
        // A denial is an `approve` that was left false, and a held call is the first `kind`.
        if !message.has_field(&field) && !["approve", "kind"].contains(&name) {
            continue;
        }
        for item in value.as_list().unwrap_or(std::slice::from_ref(&*value)) {
            match item {
                // What a setting is set to is no part of the subject.
                _ if ["value", "contact_policy"].contains(&name) => {}
                Value::Message(inner) => {
                    words.extend(field.containing_oneof().map(|_| name.to_owned()));
                    name_subject(inner, words);
                }
                Value::String(text) if NAMING.contains(&name) => words.push(format!("{name}={text}")),
                Value::String(_) | Value::Bytes(_) | Value::Map(_) => {}
                Value::EnumNumber(number) => {
                    let known = field.kind().as_enum().and_then(|values| values.get_value(*number));
                    words.extend(known.map(|value| format!("{name}={}", value.name().to_lowercase())));
                }
                plain => words.push(format!("{name}={plain}")),
            }
        }
    }
}
