//! Plain gRPC on the three sockets.

use futures::StreamExt;
use serde_json::json;
use switchboard_proto::{
    dial,
    v1::{admin_client::AdminClient, gateway_client::GatewayClient, *},
};
use tonic::{Code, Request};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{assert_has, support::*};

fn keyed<T>(message: T, key: &str) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
    request
}

fn call(tool: &str, arguments: &str) -> CallToolRequest {
    CallToolRequest {
        connector: "mock".into(),
        tool: tool.into(),
        arguments_json: arguments.into(),
        ..Default::default()
    }
}

#[tokio::test]
async fn typed_calls_take_the_same_pipeline_on_either_socket() {
    let board = Board::with_mock().await;
    let key = board.agent("a", "mock:blob").await.key;
    for socket in ["run/core.sock", "run/edge.sock"] {
        let channel = dial::connect(&board.path(socket)).await.unwrap();
        let mut gateway = GatewayClient::new(channel.clone());

        let tools =
            gateway.list_tools(keyed(ListToolsRequest::default(), &key)).await.unwrap().into_inner().tools;
        assert_eq!(tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["blob"]);
        assert_eq!(
            gateway.call_tool(keyed(call("blob", r#"{"bytes":2}"#), &key)).await.unwrap().into_inner().text,
            "xx"
        );
        assert_eq!(
            gateway.call_tool(keyed(call("echo", ""), &key)).await.unwrap_err().code(),
            Code::PermissionDenied
        );
        assert_eq!(
            gateway.call_tool(keyed(call("blob", "[]"), &key)).await.unwrap_err().code(),
            Code::InvalidArgument
        );
        assert_eq!(gateway.call_tool(call("blob", "")).await.unwrap_err().code(), Code::Unauthenticated);
        assert_eq!(
            AdminClient::new(channel.clone()).status(Empty {}).await.unwrap_err().code(),
            Code::Unimplemented
        );
        assert_eq!(
            HealthClient::new(channel)
                .check(HealthCheckRequest::default())
                .await
                .unwrap()
                .into_inner()
                .status,
            1
        );
    }
    let denied = board.audit().into_iter().find(|line| line["tool"] == "echo").unwrap();
    assert_eq!((&denied["via"], &denied["denied"]), (&json!("grpc"), &json!(true)));
}

#[tokio::test]
async fn only_the_edge_is_believed_about_a_callers_address() {
    let board = Board::with_mock().await;
    let http = Some(HttpFacts { address: "192.0.2.1".into(), ..HttpFacts::default() });
    let caller = Caller {
        credential: board.agent("a", "mock").await.key,
        via: Via::Mcp.into(),
        http,
        ..Caller::default()
    };
    let ask =
        open::RequestKind::Message(Message::request("1", "tools/call", r#"{"name":"mock__echo"}"#.into()));
    let frame = ClientFrame {
        tag: 1,
        frame: Some(client_frame::Frame::Open(Open {
            caller: Some(caller),
            request_kind: Some(ask),
            ..Open::default()
        })),
    };

    for (socket, via, ip) in
        [("run/core.sock", "grpc", json!(null)), ("run/edge.sock", "mcp-combined", json!("192.0.2.1"))]
    {
        let mut gateway = GatewayClient::new(dial::connect(&board.path(socket)).await.unwrap());
        let frames = gateway.exchange(futures::stream::iter([frame.clone()])).await.unwrap().into_inner();
        assert_eq!(in_time("the stream to end", frames.count()).await, 1);
        let line = board.audit().pop().unwrap();
        assert_eq!((&line["via"], &line["ip"], &line["ok"]), (&json!(via), &ip, &json!(true)));
    }
}

#[tokio::test]
async fn the_operator_can_follow_events() {
    let board = Board::with_mock().await;
    let mut admin = AdminClient::new(dial::connect(&board.path("run/admin.sock")).await.unwrap());
    let mut events = admin.events(Empty {}).await.unwrap().into_inner();
    board.sb(&["reload"]).await;
    while in_time("an event", events.message()).await.unwrap().unwrap().name != "reloaded" {}
}

#[tokio::test]
async fn the_admin_socket_asks_the_kernel_who_is_there() {
    use std::os::unix::fs::PermissionsExt;
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return skip("the admin socket's peer check", "only root can be a second user").unwrap_or(());
    }
    let board = Board::new().start().await;
    for path in [board.scratch(""), board.path(""), board.path("run"), board.path("run/admin.sock")] {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    // The build folder may be closed to other users. `cp` writes, so that no test's fork holds the copy open.
    Ran::of(tokio::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_sb")).arg(board.scratch("sb")))
        .await
        .ok();
    let mut as_nobody = tokio::process::Command::new(board.scratch("sb"));
    as_nobody.arg("status").env_clear().env("SB_HOME", board.path("")).uid(NOBODY).gid(NOBODY);

    assert_has!(Ran::of(&mut as_nobody).await.failed(), "SB_ADMIN_UIDS");
    board.write("config/secrets.env", format!("SB_ADMIN_UIDS=1, {NOBODY}"));
    board.sb(&["reload"]).await;
    Ran::of(&mut as_nobody).await.ok();
}
