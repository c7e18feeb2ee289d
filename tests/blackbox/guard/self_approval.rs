//! An agent with a shell does not act as the operator.

use super::*;

/// Runs each script that the test leaves in `order`, and leaves what it printed in `done`.
const SHELL: &str = r#"(while [ -d "$PWD" ]; do
    if [ -f order ]; then mv order running; sh running >printed 2>&1; echo "exit $?" >>printed; mv printed done; fi
    kill -0 $$ || exit; sleep 0.02
done) </dev/null >/dev/null 2>&1 &"#;

async fn run_in_window(board: &Board, command: &str) -> String {
    let file = |name: &str| board.scratch("shop").join(name);
    std::fs::write(file("next"), format!("\"$SB\" {command}")).unwrap();
    std::fs::rename(file("next"), file("order")).unwrap();
    let printed = eventually("it has run", async || std::fs::read_to_string(file("done")).ok()).await;
    std::fs::remove_file(file("done")).unwrap();
    printed
}

#[tokio::test]
async fn a_sessions_shell_can_look_and_narrow_and_cannot_decide_or_widen() {
    let board = with_mail(json!({})).await;
    let agent = guarded(&board, "scout").await;
    let mut window = Window::running(&board, &agent, SHELL).await;
    window.call("mail__read", json!({})).await;
    let id = held_as(&window.call("mail__send", json!({})).await).unwrap();
    until("it is attached", async || board.sb_json(&["sessions"]).await[0].is_object()).await;

    let agents = board.read("config/agents.yaml");
    for command in [
        &format!("approve {id}"),
        &format!("inbox approve {id} --always"),
        "standing add scout mail send",
        "marks clear scout",
        "agent add second --grant mail",
        "agent grant scout --grant mail",
        "agent rotate scout",
        "agent set scout --guard false",
        "agent set scout --deny talk --unset guard",
        "call mail send",
        "call tasks create '{\"title\":\"x\"}'",
        "talk send scout hello",
        "memory set shop.city Leeds",
        "reload",
        "down",
        "notify",
    ] {
        let printed = run_in_window(&board, command).await;
        assert_has!(printed, "was started from the session scout@");
        assert_has!(printed, "exit 1");
    }
    assert_eq!((board.read("config/agents.yaml"), board.seen_by("mail", "tools/call").len()), (agents, 1));
    assert!(board.audit().iter().any(|line| {
        line["subject"].as_str().is_some_and(|it| it.contains(&id) && it.ends_with("from_agent=true"))
    }));
    for command in ["tasks list", "talk list", "memory list", "connect logs mail"] {
        assert_has!(run_in_window(&board, command).await, "Read the team's data with your tools");
    }
    for command in ["status", "approvals", "marks", "agent set scout --deny talk --guard"] {
        assert_has!(run_in_window(&board, command).await, "exit 0");
    }
    board.sb(&["approve", &id]).await;
    assert_eq!(held_as(&window.call("resume_call", json!({ "id": id })).await), None);
}

#[tokio::test]
async fn nor_can_a_connector() {
    let board = Board::new();
    let (printed, gate) = (board.scratch("printed"), board.scratch("gate"));
    let script = format!(
        "(until [ -f {gate:?} ]; do sleep 0.02; done; {:?} agent add x >{printed:?} 2>&1) & exec {:?}",
        env!("CARGO_BIN_EXE_sb"),
        mock_server()
    );
    let env = json!({ "SB_HOME": board.path("") });
    let board = board
        .connector("shell", json!({ "command": "sh", "args": ["-c", script], "env": env }))
        .start()
        .await;
    board.open_gate("gate");
    let printed = eventually("it has run", async || {
        std::fs::read_to_string(&printed).ok().filter(|it| it.ends_with('\n'))
    })
    .await;
    assert_has!(printed, "was started from the connector shell");
}
