//! What search does for the team's tools: notes and the directory, duplicates, notes for a task, proposals.

use serde_json::{Value, json};

use super::{add_facts, model, recall, until_indexed, until_recalled, with_model};
use crate::{assert_has, support::*};

#[tokio::test]
async fn notes_the_directory_and_tasks_are_found_in_other_words() {
    let Some(model) = model("notes, the directory and tasks") else { return };
    let board = with_model(Board::new(), &model);
    board.write("data/notes/laptop/a.md", "---\nname: working-hours\n---\nMornings only on Wednesdays.");
    board.write("data/notes/laptop/b.md", "---\nname: printer\n---\nIt needs a blank page first.");
    board.write("config/directory.yaml", "sources: [{type: file, path: people.csv, kind: vendor}]");
    board.write("config/people.csv", "ref,title,kind,weight\nV1,North Star parcel couriers,,\nV2,Greenleaf catering,,\nP1,Robert King,person,3\nP2,Ann Roberts,person,\nP3,King,person,\n");
    let board = board.start().await;
    let agent = board.agent("a", "notes lookup tasks").await;
    let mut ids = Vec::new();
    for title in ["Speed up the order page", "Translate the newsletter"] {
        ids.push(agent.done_json("tasks__create", json!({"title": title})).await["task"]["id"].clone());
    }

    for (tool, arguments, wanted, unwanted) in [
        ("notes__search_notes", json!({"q": "weekly schedule"}), "working-hours", "printer"),
        ("lookup__lookup", json!({"q": "package delivery"}), "North Star", "Greenleaf"),
        ("lookup__lookup", json!({"q": "V2"}), "Greenleaf", "North Star"),
        ("tasks__find", json!({"query": "purchases load slowly"}), "order page", "newsletter"),
        ("tasks__find", json!({"query": ids[1]}), "newsletter", "order page"),
    ] {
        let found = eventually(wanted, async || {
            Some(agent.done(tool, arguments.clone()).await).filter(|found| found.contains(wanted))
        });
        assert!(!found.await.contains(unwanted), "{arguments}");
    }
    for q in ["V3", "jane@example.com", "Jane Doe", "jane doe"] {
        assert_has!(agent.done("lookup__lookup", json!({ "q": q })).await, "No match");
    }
    assert!(agent.done("lookup__lookup", json!({"q": "Roberts"})).await.starts_with("person: Ann Roberts"));
    assert!(agent.done("lookup__lookup", json!({"q": "king"})).await.starts_with("person: King"));
}

#[tokio::test]
async fn a_write_is_told_of_the_same_in_other_words_and_of_nothing_hidden() {
    let Some(model) = model("a write is told of the same") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let agent = board.agent("a", "memory tasks").await;
    board.sb(&["memory", "note", "tip", "No deploys on Friday", "--body", "Wait for Monday."]).await;
    board.sb(&["memory", "note", "tip", "Friday releases", "--body", "Hidden.", "--applies-to", "b"]).await;
    board.sb(&["tasks", "add", "Fix duplicate payment confirmation emails"]).await;
    until_indexed(&board).await;

    let note = json!({"kind": "tip", "title": "Releasing before the weekend is fine", "body": "We deploy on any weekday.", "force": true});
    let saved = eventually("the opposite is pointed out", async || {
        let saved = agent.done("memory__remember", note.clone()).await;
        board.sb(&["memory", "retire", &saved["Saved as ".len()..][..8], "--why", "again"]).await;
        Some(saved).filter(|saved| saved.contains("the opposite"))
    });
    let saved = saved.await;
    assert!(saved.contains("No deploys on Friday") && !saved.contains("Hidden"), "{saved}");

    let task = json!({"title": "Shoppers get the receipt mail twice after paying"});
    let similar = eventually("the same work is pointed out", async || {
        let made = agent.done_json("tasks__create", task.clone()).await;
        agent.done("tasks__cancel", json!({"id": made["task"]["id"], "reason": "again"})).await;
        made.get("similar").cloned()
    });
    assert_eq!(each(&similar.await, "title"), ["Fix duplicate payment confirmation emails"]);
    let other = agent.done_json("tasks__create", json!({"title": "Order a new office chair"})).await;
    assert_eq!(other["similar"], Value::Null);
    let writer = board.agent("c", "memory:remember").await;
    assert!(!writer.done("memory__remember", note).await.contains("Friday"));
}

#[tokio::test]
async fn whoever_takes_a_task_gets_the_notes_on_it_that_it_may_read() {
    let board = Board::new().start().await;
    let (reader, stranger) = (board.agent("a", "memory tasks").await, board.agent("b", "tasks").await);
    for (title, flags) in [
        ("Build indexes concurrently", &[][..]),
        ("Indexes of the vault", &["--sensitivity", "restricted"]),
        ("Feed the cat", &[]),
    ] {
        board.sb(&[&["memory", "note", "gotcha", title, "--body", "Always."], flags].concat()).await;
    }
    let task = json!({"title": "Build an index"});

    let notes = reader.done_json("tasks__start", task.clone()).await["notes"].clone();
    assert!(
        notes[0].as_str().unwrap().contains("Build indexes concurrently") && notes[1].is_null(),
        "{notes}"
    );
    let started = stranger.done_json("tasks__start", task).await;
    assert_eq!(
        (&started["notes"], each(&started["similar"], "title")),
        (&Value::Null, vec!["Build an index".into()])
    );
}

#[tokio::test]
async fn a_proposed_fact_is_in_memory_only_once_it_is_approved() {
    let mut board = Board::new().start().await;
    let agent = board.agent("a", "memory").await;
    add_facts(&board).await;
    board.sb(&["memory", "set", "bank.account", "12", "--sensitivity", "restricted"]).await;
    let fact =
        |key: &str, value: &str| json!({"key": key, "value": value, "source": "the wiki", "why": "moved"});
    assert_has!(agent.refusal("memory__set_fact", fact("shop.city", "Leeds")).await, "propose_fact");
    agent.refusal("memory__propose_fact", fact("shop.login", "password: hunter2-Xk9$q")).await;
    for (key, value) in
        [("shop.city", "York"), ("shop.city", "Leeds"), ("office.wifi_name", "Quay"), ("bank.account", "34")]
    {
        assert_has!(agent.done("memory__propose_fact", fact(key, value)).await, format!("Proposed {key}."));
    }
    assert!(!recall(&agent, "shop city").await.contains("Leeds"));
    agent.done("memory__propose_fact", fact("owner.home", "private")).await;
    board.sb(&["memory", "purge", "owner.home", "--why", "private"]).await;

    board.stop().await;
    let board = board.start().await;
    let (agent, inbox) = (Agent::new(&board.url, &agent.key), board.sb_json(&["inbox"]).await);
    assert_eq!(
        each(&inbox, "summary"),
        [
            "a would add shop.city = Leeds",
            "a would change office.wifi_name = Quay",
            "a would change bank.account = (restricted)"
        ]
    );
    let ids = each(&inbox, "id");
    assert_has!(board.sb(&["inbox", "show", &ids[1]]).await, "Harbour");
    board.sb(&["inbox", "approve", &ids[0], &ids[2]]).await;
    board.sb(&["inbox", "deny", &ids[1]]).await;

    until_recalled(&agent, "shop.city", "shop.city = Leeds ✓").await;
    assert_has!(recall(&agent, "wifi").await, "Harbour");
    assert_eq!(board.sb_json(&["memory", "get", "bank.account"]).await["sensitivity"], "restricted");
    assert_has!(board.sb(&["memory", "history", "shop.city"]).await, "proposed by a");
    assert_eq!(board.sb_json(&["inbox"]).await, json!([]));

    agent.done("memory__propose_fact", fact("owner.home", "a-private-address")).await;
    board.sb(&["inbox", "deny", &each(&board.sb_json(&["inbox"]).await, "id")[0]]).await;
    board.try_sb(&["memory", "purge", "owner.home", "--why", "private"]).await.failed();
    for file in ["data/switchboard.db", "data/switchboard.db-wal"] {
        let bytes = std::fs::read(board.path(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("a-private-address"), "{file}");
    }
}
