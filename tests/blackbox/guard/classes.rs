//! `@read` and `@write`.

use super::*;

async fn names(agent: &Agent) -> Vec<String> {
    agent.at("mail").tool_names().await
}

#[tokio::test]
async fn a_class_follows_the_declarations_and_a_tool_gains_nothing_until_its_change_is_accepted() {
    let mut board = with_mail(json!({})).await;
    let (reader, denied) = (board.agent("reader", "mail:@read").await, board.agent("denied", "mail").await);
    board.sb(&["agent", "set", "denied", "--deny", "*:@write"]).await;
    assert_has!(
        board.try_sb(&["agent", "set", "denied", "--deny", "mail:@writes"]).await.failed(),
        "@read or @write"
    );
    let expect = async |expected: &[&str]| {
        for agent in [&reader, &denied] {
            assert_eq!(names(agent).await, expected);
            for tool in ["read", "send", "peek"] {
                let result = agent.call(&format!("mail__{tool}"), json!({})).await;
                assert_eq!(result["isError"] != true, expected.contains(&tool), "{tool}: {result}");
            }
        }
    };
    expect(&["read", "contacts", "search_web"]).await;

    let read_only = json!({ "readOnlyHint": true });
    let changed = json!([tool("read", json!({})), tool("send", read_only.clone()), tool("peek", read_only)]);
    std::fs::write(board.scratch("tools.json"), changed.to_string()).unwrap();
    board.sb(&["restart", "mail"]).await;
    expect(&[]).await;
    board.replace("sb-core", Signal::TERM).await;
    board.settled().await;
    expect(&[]).await;
    board.sb(&["changes", "accept"]).await;
    expect(&["send", "peek"]).await;

    let file = board.scratch("tools.json");
    let corrections = json!({ "read_only": ["re*", "send"], "writes": "send" });
    board.declare("mail", board.mock_definition("mail", &["--tools", file.to_str().unwrap()], corrections));
    board.sb(&["reload"]).await;
    board.settled().await;
    expect(&["read", "peek"]).await;
    assert_has!(board.sb(&["explain", "denied", "mail", "send"]).await, "deny: *:@write");
}

#[tokio::test]
async fn the_first_call_of_a_lazy_connector_is_judged_by_its_declarations() {
    let board = with_mail(json!({ "start": "lazy" })).await;
    let agent = board.agent("reader", "mail:@read").await;
    assert_eq!(agent.rest("mail/read", json!({})).await.json()["ok"], true);
    assert_eq!(agent.rest("mail/send", json!({})).await.status, 403);

    board.write("config/agents.yaml", "agents:\n  a:\n    grants: { mail: @read }\n");
    assert_has!(board.try_sb(&["reload"]).await.failed(), "needs quotes");
}
