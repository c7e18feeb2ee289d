//! What no real connector can be made to do.

use std::{path::Path, sync::Arc};

use futures::{StreamExt, future::BoxFuture};
use serde_json::json;
use sha2::{Digest, Sha256};
use switchboard_audit::{Audit, notices::Notices};
use switchboard_config::{agents::Agents, yaml::Document};
use switchboard_gateway::Gateway;
use switchboard_model::{
    Services,
    catalog::Catalog,
    connector::{Answer, Connector, ConnectorError},
    events::Events,
    identity::{AgentRegistry, Caller},
    policy::Permit,
    sessions::Peer,
};
use switchboard_proto::{
    frames::Outbox,
    jsonrpc::{self, code},
    v1::{self, ConnectorStatus, Message, core_frame::Frame, open::RequestKind},
};
use switchboard_store::Store;

use crate::{McpServer, Replies};

struct Panicking;

impl Connector for Panicking {
    fn catalog(&self, _: &Caller) -> Option<Arc<Catalog>> {
        None
    }

    fn catalogs(&self) -> Vec<Arc<Catalog>> {
        Vec::new()
    }

    fn call(self: Arc<Self>, _: Permit, _: Events) -> BoxFuture<'static, Result<Answer, ConnectorError>> {
        Box::pin(async { panic!("a bug after the call has had its effect") })
    }

    fn status(&self) -> ConnectorStatus {
        ConnectorStatus::default()
    }
}

#[tokio::test]
async fn a_panic_in_a_call_is_answered_as_may_have_run() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    let (services, notices) =
        (Services::load(Store::open(&dir.join("db")).unwrap()).await.unwrap(), Notices::default());
    let gateway = Gateway::load(services, Audit::open_dir(dir, notices.clone()), notices).await.unwrap();
    let server = McpServer::load(gateway.clone()).await.unwrap();
    gateway.services.connectors.replace([("c".to_owned(), Arc::new(Panicking) as Arc<dyn Connector>)].into());
    let agent = json!({"token_sha256": hex::encode(Sha256::digest("key")), "grants": {"*": "*"}});
    let file = Document::parse(Path::new("f"), &json!({"agents": {"a": agent}}).to_string()).unwrap();
    gateway.set_agents(AgentRegistry::new(&Agents::read(&file, "operator").unwrap(), "operator"));
    let caller = v1::Caller { credential: "key".into(), connector: "c".into(), ..Default::default() };
    let (authenticated, (outbox, frames)) = (server.admit(caller, Peer::Owner).unwrap(), Outbox::new());

    let replies = Replies::new(outbox, 1, None, gateway.accounts.of("a"), None);
    let call = Message::request("7", "tools/call", r#"{"name":"x"}"#.into());
    server.serve(authenticated, RequestKind::Message(call), replies).await;

    let frames: Vec<_> = frames.map(|frame| frame.frame).collect().await;
    let [Some(Frame::Message(error))] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!((&*error.id, jsonrpc::error_code(&error.body)), ("7", Some(code::SERVER_ERROR)));
    assert!(jsonrpc::error_text(&error.body).ends_with("may have run"));
}
