//! `require`, `rate` and `expires`, their flags, and `sb explain`.

use serde_json::json;

use crate::{assert_has, support::*};

const OWNER: &str = r#"mock:ec*=args.owner == "acme""#;

#[tokio::test]
async fn a_rule_lets_through_only_the_arguments_that_meet_it_on_every_way_in() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    board.sb(&["agent", "set", "a", "--require", OWNER, "--tools", "both"]).await;

    assert_eq!(json_of(&agent.call("mock__echo", json!({ "owner": "acme" })).await)["tool"], "echo");
    for arguments in
        [json!({ "owner": "private-value" }), json!({}), json!({ "owner": "acme", "Owner": "x" })]
    {
        assert_has!(text_of(&agent.call("mock__echo", arguments.clone()).await), "args.owner");
        assert_eq!(agent.rest("mock/echo", arguments.clone()).await.status, 403);
        assert_eq!(
            agent.call("call_tool", json!({ "name": "mock__echo", "arguments": arguments })).await["isError"],
            true
        );
    }
    let large = |owner| json!({ "owner": owner, "text": "x".repeat(1 << 20) });
    assert_eq!(agent.rest("mock/echo", large("other")).await.status, 403);
    assert_eq!(agent.rest("mock/echo", large("acme")).await.status, 200);
    assert_has!(agent.at("mock").rpc("vendor/hello", json!({})).await["error"], "unrestricted grant");
    assert_eq!(board.seen_by("mock", "tools/call").len(), 2);
    assert!(!json!(board.audit()).to_string().contains("private-value"));
}

#[tokio::test]
async fn a_rate_refuses_one_agents_excess_and_says_when_to_come_back() {
    let board = Board::with_mock().await;
    let (limited, other) = (board.agent("limited", "mock").await, board.agent("other", "mock").await);
    board.sb(&["agent", "set", "limited", "--rate", "3/h"]).await;

    let answers = futures::future::join_all((0..10).map(|_| limited.rest("mock/echo", json!({})))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 3);
    assert_eq!(answers.iter().filter(|answer| answer.status == 429).count(), 7);
    board.sb(&["reload"]).await;
    assert_has!(text_of(&limited.call("mock__echo", json!({})).await), "try again in");
    assert_eq!(other.rest("mock/echo", json!({})).await.status, 200);
    assert_eq!(board.seen_by("mock", "tools/call").len(), 4);
}

#[tokio::test]
async fn an_agent_expires_by_itself_open_streams_included() {
    let board = Board::with_mock().await;
    let agent = board.agent("guest", "mock").await;
    let mut stream = agent.listen().await;
    board.sb(&["agent", "set", "guest", "--expires", "2s"]).await;

    assert_eq!(stream.next().await, None);
    assert_eq!(agent.rest("mock/echo", json!({})).await.status, 401);
    assert_has!(board.sb(&["explain", "guest", "mock", "echo"]).await, "expires: ");
    board.sb(&["agent", "set", "guest", "--expires", "2999-01-01"]).await;
    assert_eq!(agent.rest("mock/echo", json!({})).await.status, 200);
}

#[tokio::test]
async fn explain_names_the_rule_that_decides_with_nothing_running() {
    let board = Board::new().mock("mock", &[], json!({}));
    let flags =
        ["--grant", "mock:e*,d*,page", "--deny", "mock:env*", "--ask", "mock:delete_*", "--require", OWNER];
    board.sb(&[&["agent", "add", "a"], &flags[..]].concat()).await;

    for (tool, arguments, decision, rule) in [
        ("page", "{}", "allow", "grants: mock:page"),
        ("blob", "{}", "deny", "grants"),
        ("environment", "{}", "deny", "deny: mock:env*"),
        ("delete_all", "{}", "ask", "ask: mock:delete_*"),
        ("echo", r#"{"owner":"acme"}"#, "allow", "grants: mock:e*"),
        ("echo", "{}", "deny", r#"require: "mock:ec*": args.owner == "acme""#),
    ] {
        let explained = board.sb_json(&["explain", "a", "mock", tool, arguments]).await;
        assert_eq!((&explained["decision"], &explained["rule"]), (&json!(decision), &json!(rule)));
    }
    assert_has!(board.try_sb(&["explain", "b", "mock", "echo"]).await.failed(), "unknown agent");
}

#[tokio::test]
async fn every_setting_has_a_flag_and_a_wrong_value_changes_nothing() {
    let board = Board::new();
    board.sb(&["agent", "add", "a", "--deny", "mail:send", "--lanes", "x,y", "--compact"]).await;
    board.sb(&["agent", "set", "a", "--deny", "mail:delete", "--unset", "compact"]).await;
    let listed = board.sb_json(&["agent", "list"]).await;
    assert_eq!(listed[0]["deny"], json!(["mail:send,delete"]));
    assert!(!board.read("config/agents.yaml").contains("compact"));

    let before = board.read("config/agents.yaml");
    for (flag, value, said) in [
        ("--rate", "fast", "600/min"),
        ("--expires", "soon", "2027-01-31"),
        ("--require", "mail=args.to ==", "CEL"),
        ("--unset", "denny", "has no denny"),
    ] {
        assert_has!(board.try_sb(&["agent", "set", "a", flag, value]).await.failed(), said);
    }
    assert_eq!(board.read("config/agents.yaml"), before);

    let schema = std::fs::read(repository().join("config/schemas/agents.schema.json")).unwrap();
    let schema: serde_json::Value = serde_json::from_slice(&schema).unwrap();
    let help = board.sb(&["agent", "add", "--help"]).await;
    let by_commands = ["token_sha256", "enabled", "created", "revoked", "enabled_at", "copy_of", "grants"];
    for key in schema["$defs"]["Agent"]["properties"].as_object().unwrap().keys() {
        assert!(
            by_commands.contains(&key.as_str()) || help.contains(&format!("--{} ", key.replace('_', "-"))),
            "{key}"
        );
    }
}

#[tokio::test]
async fn a_guard_on_a_connector_that_does_not_exist_is_pointed_out() {
    let board = Board::with_mock().await;
    board.agent("a", "mock").await;
    let ran = board.try_sb(&["agent", "set", "a", "--require", "mock__echo=false"]).await;
    assert_has!(ran.stderr, "no connector is named mock__echo");
    board.set("a", &["ask: {mok: '*'}"]).await;
    assert_has!(board.status().await.unwrap()["problems"], "agents.a.ask: no connector is named mok");
}
