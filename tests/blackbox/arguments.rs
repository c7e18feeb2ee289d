//! The team's tools take arguments as models send them, and keep text whole or refuse it.

use serde_json::{Value, json};

use crate::{assert_has, support::*};

async fn pair() -> (Board, Agent, Agent) {
    let board = Board::new().start().await;
    let (a, b) = (board.agent("a", "*").await, board.agent("b", "*").await);
    (board, a, b)
}

async fn start(agent: &Agent, arguments: Value) -> Value {
    agent.done_json("tasks__start", arguments).await["task"]["id"].take()
}

#[tokio::test]
async fn a_blank_leaves_a_field_as_it_is_and_clear_empties_it() {
    let (board, a, _) = pair().await;
    let parent = start(&a, json!({"title": "parent"})).await;
    let new =
        json!({"title": "old", "body": "the body", "assignee": "codex", "parents": [parent], "priority": 3});
    let id = a.done_json("tasks__create", new).await["task"]["id"].take();
    let fields = async || {
        let task = a.done_json("tasks__show", json!({"id": id, "board": "", "page": 0})).await["task"].take();
        json!([task["title"], task["body"], task["assignee"], task["parents"], task["priority"]])
    };
    for blank in [json!(""), json!(" "), json!(null), json!([]), json!("null")] {
        let edit = json!({"id": id, "title": "new", "body": blank, "assignee": blank, "parents": blank, "priority": blank, "clear": blank});
        a.done("tasks__edit", edit).await;
        assert_eq!(fields().await, json!(["new", "the body", "codex", [parent], 3]), "{blank}");
    }
    assert_has!(
        a.refusal("tasks__edit", json!({"id": id, "body": "x", "clear": ["body"]})).await,
        "one or the other"
    );
    assert_has!(a.refusal("tasks__edit", json!({"id": id, "clear": "title"})).await, "is not one of");
    a.done("tasks__edit", json!({"id": id, "clear": "body, assignee, parents"})).await;
    assert_eq!(fields().await, json!(["new", null, null, null, 3]));
    assert_has!(a.done("tasks__show", json!({"id": id, "page": 1})).await, r#""before":{"body":"the body"}"#);

    let note = json!({"kind": "Tip", "title": "t", "body": "b", "topics": "[\"x\", \"y\"]", "force": "", "everywhere": "true"});
    let id = a.done("memory__remember", note).await["Saved as ".len()..][..8].to_owned();
    a.done(
        "memory__update",
        json!({"id": id, "why": "w", "title": "", "body": "c", "topics": "", "version": 0}),
    )
    .await;
    let note = board.sb_json(&["memory", "get", &id]).await;
    assert_eq!([&note["title"], &note["body"], &note["topics"]], ["t", "c", "x, y"]);
    a.done("memory__update", json!({"id": id, "why": "w", "clear": ["topics"]})).await;
    assert_eq!(board.sb_json(&["memory", "get", &id]).await["topics"], "");

    a.done("agents__agents.update_profile", json!({"operator": "ops", "capabilities": "['mail']"})).await;
    let blanks = json!({"display_name": "A", "operator": "", "capabilities": [], "contact_policy": ""});
    let profile = a.done_json("agents__agents.update_profile", blanks).await["profile"].take();
    assert_eq!([&profile["operator"], &profile["capabilities"]], [&json!("ops"), &json!(["mail"])]);
}

/// So a tool that is added later is covered too.
#[tokio::test]
async fn every_tool_reads_blanks_as_unset_and_numbers_and_booleans_as_text() {
    let (_board, a, _) = pair().await;
    for tool in a.rpc("tools/list", json!({})).await["result"]["tools"].as_array().unwrap() {
        let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        for as_text in [false, true] {
            let argument = |(key, parameter): (&String, &Value)| {
                let is_required =
                    schema["required"].as_array().is_some_and(|keys| keys.contains(&json!(key)));
                let value = match parameter["type"].as_str().unwrap() {
                    _ if is_required => parameter["enum"][0].as_str().unwrap_or("some.thing"),
                    _ if key.ends_with("seconds") => "0",
                    "integer" | "number" if as_text => "1",
                    "boolean" if as_text => "false",
                    _ => "",
                };
                (key.clone(), json!(value))
            };
            let result =
                a.call(name, schema["properties"].as_object().unwrap().iter().map(argument).collect()).await;
            let text = text_of(&result);
            assert!(
                !["invalid type", "expected", "unknown variant"].iter().any(|sign| text.contains(sign)),
                "{name}: {text}"
            );
        }
    }
}

#[tokio::test]
async fn paths_as_text_are_read_as_a_list_or_refused() {
    let (_board, a, b) = pair().await;
    let reserve = |paths: &str| json!({"repo": "shop", "paths": paths});
    for paths in [r#"["a.py", "b.py"]"#, "['a.py', 'b.py']", "a.py, b.py", "a.py\nb.py"] {
        assert_eq!(a.done_json("tasks__reserve", reserve(paths)).await["reserved"], json!(["a.py", "b.py"]));
        assert_has!(b.refusal("tasks__reserve", reserve("a.py")).await, "a has reserved");
        a.done("tasks__unreserve", reserve(paths)).await;
    }
    for paths in ["a.py b.py", r#"["a.py", "b.py""#] {
        assert_has!(a.refusal("tasks__reserve", reserve(paths)).await, "paths: expected a list");
    }
    assert_has!(
        b.refusal("talk__check", json!({"auto_ack": "later"})).await,
        "auto_ack: expected true or false"
    );
}

#[tokio::test]
async fn long_text_is_kept_whole_or_refused_before_anything_changes() {
    let (_board, a, _) = pair().await;
    let started = a.done_json("tasks__start", json!({"title": "t", "description": "d"})).await;
    assert_eq!(started["warning"], "start does not take, and ignored: description");
    let id = &started["task"]["id"];
    for (tool, field) in [
        ("complete", "result"),
        ("block", "reason"),
        ("release", "reason"),
        ("comment", "body"),
        ("heartbeat", "note"),
    ] {
        let refusal =
            a.refusal(&format!("tasks__{tool}"), json!({"id": id, field: "é".repeat(20_001)})).await;
        assert_has!(refusal, format!("{field} is over 20000 characters"));
    }
    a.done("tasks__complete", json!({"id": id, "result": "é".repeat(9000)})).await;
    let shown = a.done_json("tasks__show", json!({"id": id})).await;
    assert_eq!([&shown["task"]["result"], &shown["comments"]], [&json!("é".repeat(9000)), &json!([])]);
}

#[tokio::test]
async fn a_secret_is_refused_in_every_field_that_others_read() {
    let (board, a, _) = pair().await;
    let (token, id) =
        (["ghp_", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"].concat(), start(&a, json!({"title": "t"})).await);
    for (tool, arguments) in [
        ("tasks__start", json!({"title": format!("Rotate {token}")})),
        ("tasks__create", json!({"title": "t", "body": token})),
        ("tasks__create", json!({"title": "t", "branch": token})),
        ("tasks__edit", json!({"id": id, "append_body": token})),
        ("tasks__comment", json!({"id": id, "body": token})),
        ("tasks__heartbeat", json!({"id": id, "note": token})),
        ("tasks__block", json!({"id": id, "reason": token})),
        ("tasks__complete", json!({"id": id, "result": "r", "summary": token})),
        ("tasks__complete", json!({"id": id, "result": "r", "metadata": {"a": [token]}})),
        ("tasks__reserve", json!({"repo": "shop", "paths": ["a.py"], "reason": token})),
        ("tasks__reserve", json!({"repo": "shop", "paths": [token]})),
        ("talk__send", json!({"to": "b", "message": "m", "namespace": token})),
    ] {
        let refusal = a.refusal(tool, arguments).await;
        assert!(refusal.contains("seems to hold a secret") && !refusal.contains(&token), "{refusal}");
    }
    assert!(!board.sb(&["export"]).await.contains(&token));
}

#[tokio::test]
async fn an_unknown_argument_is_named_and_one_that_would_do_harm_is_refused() {
    let (board, a, b) = pair().await;
    let sent = a.call("talk__send", json!({"to": "b", "message": "m", "subject": "s"})).await;
    assert_eq!(json_of(&sent)["status"], "sent");
    assert_has!(json_of(&sent)["warning"], "does not take, and ignored: subject");
    assert_eq!(
        sent["content"].as_array().unwrap().len(),
        1,
        "REST joins the blocks, and the text must stay JSON"
    );

    let note = |key: &str, value: &str| json!({"kind": "rule", "title": "t", "body": "b", key: value});
    assert_has!(a.refusal("memory__remember", note("sensitivty", "restricted")).await, "mean sensitivity?");
    assert_has!(
        a.done_locally(&board, "memory__remember", note("applies_to", "codx")).await,
        "No agent sees it"
    );
    a.done_locally(
        &board,
        "memory__remember",
        json!({"kind": "rule", "title": "Be brief", "body": "b", "applies_to": "Everyone"}),
    )
    .await;
    assert_has!(b.done("tasks__check_in", json!({})).await, "Be brief");

    a.done("tasks__reserve", json!({"repo": "shop", "paths": ["one.py", "two.py"]})).await;
    for name in ["path", "file", "task_id"] {
        a.refusal("tasks__unreserve", json!({name: "one.py"})).await;
    }
    assert_has!(b.done("tasks__active", json!({})).await, "two.py");

    for title in ["first", "second"] {
        let made = a
            .done_json("tasks__create", json!({"title": title, "body": "None", "idempotency_key": "None"}))
            .await;
        let task = a.done_json("tasks__show", json!({"id": made["task"]["id"]})).await["task"].take();
        assert_eq!([&task["title"], &task["body"]], [title, "None"]);
    }
}
