//! `sb usage`.

use serde_json::{Value, json};

use crate::{
    assert_has,
    shaping::{agent_with, last_call},
    support::*,
};

fn counts(row: &Value) -> [u64; 3] {
    ["calls", "errors", "denied"].map(|key| row["totals"][key].as_u64().unwrap())
}

#[tokio::test]
async fn usage_counts_calls_and_weighs_lists_with_the_core_up_or_down() {
    let mut board = Board::with_mock().await;
    let agent =
        agent_with(&board, "a", "mock", &["max_result_kb: 1", "tools: search", "deny: {mock: delete_all}"])
            .await;
    let idle = board.agent("idle", "mock").await;
    agent.call("mock__delete_all", json!({})).await;
    agent.try_call("mock__fail", json!({"error": {"code": 1, "message": "no"}})).await;
    agent.call("mock__blob", json!({"bytes": 5000})).await;
    agent.call("call_tool", json!({"name": "mock__blob", "arguments": {"bytes": 5000}})).await;
    let blob = last_call(&board);
    let listed =
        async |agent: &Agent| agent.rpc("tools/list", json!({})).await["result"]["tools"].to_string().len();
    let (short, long) = (listed(&agent).await, listed(&idle).await);

    let report = board.sb_json(&["usage"]).await;

    assert_eq!(each(&report, "agent"), ["a", "idle"]);
    assert_eq!((counts(&report[0]), counts(&report[1])), ([4, 1, 1], [0; 3]));
    assert_eq!(each(&report[0]["tools"], "tool"), ["blob", "delete_all", "fail"]);
    let totals = &report[0]["tools"][0]["totals"];
    assert_eq!(totals["bytes"], 2 * blob["bytes"].as_u64().unwrap());
    assert_eq!(totals["sent_bytes"], 2 * blob["sent"].as_u64().unwrap());
    assert_eq!(
        (&report[0]["list"], &report[0]["full_list"]["tools"]),
        (&json!({"tools": 3, "bytes": short}), &json!(8))
    );
    assert_eq!(report[1]["list"], json!({"tools": 9, "bytes": long}));
    assert_has!(board.sb(&["usage"]).await, "  mock/blob  ");
    assert_eq!(board.sb_json(&["usage", "--agent", "idle"]).await, json!([report[1]]));
    assert_has!(board.try_sb(&["usage", "--agent", "nobody"]).await.failed(), "sb agent list");
    board.stop().await;
    assert_eq!(board.sb_json(&["usage"]).await, report);
}

#[tokio::test]
async fn usage_reads_a_long_log_back_to_since_and_skips_torn_lines() {
    let board = Board::new().mock("mock", &[], json!({}));
    let then = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(72);
    let line = json!({"ts": then, "agent": "gone", "server": "c", "method": "tools/call", "tool": "t\u{1b}[2J", "ms": 7, "ok": true, "bytes": 10});
    board.write(
        &format!("logs/audit-{}.jsonl", then.strftime("%F")),
        format!("{line}\r\n{{\"ts\":\n").repeat(5000),
    );

    assert_eq!(board.sb_json(&["usage"]).await, json!([]));
    let report = board.sb_json(&["usage", "--since", "7d"]).await;
    assert_eq!((counts(&report[0]), &report[0]["totals"]["p95_ms"]), ([5000, 0, 0], &json!(7)));
    assert!(report[0]["list"].is_null() && !board.sb(&["usage", "--since", "7d"]).await.contains('\u{1b}'));
}
