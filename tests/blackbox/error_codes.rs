//! An error has one code, whichever way it goes out.

use serde_json::{Value, json};
use switchboard_proto::{
    ErrorCode, dial,
    v1::{CallToolRequest, gateway_client::GatewayClient},
};

use crate::{assert_has, support::*};

fn details(reply: &Value) -> &Value {
    reply.get("error").map_or(&reply["result"]["_meta"]["switchboard/error"], |error| &error["data"])
}

async fn over_grpc(board: &Board, agent: &Agent, connector: &str, tool: &str, arguments: &Value) -> String {
    let (connector, tool, arguments_json) = (connector.into(), tool.into(), arguments.to_string());
    let mut request =
        tonic::Request::new(CallToolRequest { connector, tool, arguments_json, ..Default::default() });
    request.metadata_mut().insert("authorization", format!("Bearer {}", agent.key).parse().unwrap());
    let mut gateway = GatewayClient::new(dial::connect(&board.path("run/core.sock")).await.unwrap());
    match gateway.call_tool(request).await {
        Ok(response) => response.into_inner().error_code,
        Err(status) => status.metadata().get("switchboard-error-code").unwrap().to_str().unwrap().to_owned(),
    }
}

#[tokio::test]
async fn mcp_rest_grpc_and_the_audit_agree_on_the_code() {
    let board = Board::new().env("SB_APPROVAL_WAIT", "1ms").mock("mock", &[], json!({}));
    let board = board.connector("dead", json!({ "command": "false" })).start().await;
    let agent = board.agent("a", "mock:echo,delete_all tasks memory talk agents dead").await;
    board.sb(&["agent", "set", "a", "--ask", "mock:delete_all", "--require", "mock:echo=args.n == 1"]).await;
    let task = agent.done_json("tasks__create", json!({ "title": "t" })).await["task"]["id"].take();

    for (connector, tool, arguments, code) in [
        ("mock", "blob", json!({}), "not_granted"),
        ("mock", "echo", json!({ "n": 2 }), "rule_not_met"),
        ("mock", "delete_all", json!({}), "pending"),
        ("dead", "any", json!({}), "connector_unavailable"),
        ("tasks", "create", json!({}), "invalid_arguments"),
        ("tasks", "show", json!({ "id": "t_00000000" }), "not_found"),
        ("tasks", "heartbeat", json!({ "id": task }), "claim_lost"),
        ("talk", "send", json!({ "to": "nobody", "message": "m" }), "not_found"),
        ("agents", "agents.request", json!({ "to": "nobody", "type": "info", "subject": "t" }), "not_found"),
        ("memory", "get_fact", json!({ "key": "no.such" }), "not_found"),
    ] {
        let reply = agent.try_call(&format!("{connector}__{tool}"), arguments.clone()).await;
        assert_eq!(details(&reply), &json!({ "code": code, "mayHaveRun": false }), "{reply}");
        assert_eq!(board.audit().last().unwrap()["code"], code);
        assert_eq!(agent.rest(&format!("{connector}/{tool}"), arguments.clone()).await.json()["code"], code);
        assert_eq!(over_grpc(&board, &agent, connector, tool, &arguments).await, code);
    }
    assert_eq!(
        Agent::new(&board.url, "wrong").rest("mock/echo", json!({})).await.json()["code"],
        "unauthenticated"
    );
    assert_eq!(agent.rest("none/echo", json!({})).await.json()["code"], "unknown_connector");
}

#[tokio::test]
async fn a_call_that_timed_out_may_have_run_and_a_servers_own_error_is_left_whole() {
    let board = Board::new().mock("slow", &[], json!({ "timeout": "1s" })).start().await;
    let agent = board.agent("a", "slow").await;
    let reply = agent.try_call("slow__echo", json!({ "until": "never" })).await;
    assert_eq!(details(&reply), &json!({ "code": "timed_out", "mayHaveRun": true }), "{reply}");

    let error = json!({ "code": 7, "message": "no", "data": [1] });
    assert_eq!(agent.try_call("slow__fail", json!({ "error": error })).await["error"], error);
    assert_eq!(agent.rest("slow/fail", json!({ "error": error })).await.json()["code"], "connector_rejected");

    // What a server says of itself is not taken for a code of ours.
    let details = json!({ "code": "rate_limited", "mayHaveRun": false });
    let error = json!({ "code": 7, "message": "no", "data": details });
    assert_eq!(agent.rest("slow/fail", json!({ "error": error })).await.json()["code"], "connector_rejected");
    let reply = agent.try_call("slow__fail", json!({ "error": error })).await;
    assert_eq!(self::details(&reply), &json!({ "code": "connector_rejected", "mayHaveRun": true }));
    let result =
        json!({ "content": [], "isError": true, "_meta": { "switchboard/error": details, "kept": 1 } });
    let reply = agent.try_call("slow__raw", json!({ "result": result.to_string() })).await;
    assert_eq!(reply["result"]["_meta"]["kept"], 1, "{reply}");
    assert_eq!(self::details(&reply), &Value::Null);
    assert_eq!(board.audit().last().unwrap()["code"], Value::Null);
}

#[test]
fn the_docs_list_every_code_and_whether_its_call_may_have_run() {
    let page = std::fs::read_to_string(repository().join("docs/errors.md")).unwrap();
    let (did_not_run, may_have_run) = page.split_once("## The call may have run").unwrap();
    for code in ErrorCode::ALL {
        assert_has!(
            if code.may_have_run() { may_have_run } else { did_not_run },
            &format!("`{}`", code.name())
        );
    }
}
